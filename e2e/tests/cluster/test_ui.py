"""`kubectl outrider ui` in a real browser, against a real pod."""

import json
import os
import subprocess

import httpx
import pytest
from playwright.sync_api import expect, sync_playwright

from harness import fakes
from harness.programs import binary, tool

POLICY = """
    tools:
      approvalTimeout: 3m
      rules: [{name: writes, tools: ["write_*"], action: Ask}]
"""
MARKUP = '<img src=x onerror="document.title=1">'
TIMEOUT_MS = 60_000
QUIET = ["--disable-background-networking", "--disable-component-update", "--disable-sync", "--disable-quic"]


@pytest.fixture(scope="module")
def agent(shared_namespace):
    shared_namespace.policy(POLICY)
    return shared_namespace.agent()


@pytest.fixture(scope="module")
def address(agent):
    command = [binary("kubectl-outrider"), "ui", "--kubeconfig", agent.cluster.kubeconfig, "-n", agent.namespace]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        yield process.stdout.readline().split()[-1]
        process.terminate()


@pytest.fixture(scope="module")
def page(address):
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=tool("chromium"), args=QUIET)
        page = browser.new_page()
        page.goto(address, timeout=TIMEOUT_MS)
        yield page
        browser.close()


def test_pods_and_live_decisions_are_shown(page, agent, upstream):
    expect(page.locator("#pods")).to_contain_text("Guarded", timeout=TIMEOUT_MS)
    token = fakes.github_token()
    assert agent.curl(upstream.url("/echo"), body={"note": token}).status == 403
    expect(page.locator("#decisions")).to_contain_text(agent.audited(verdict="Block")["id"], timeout=TIMEOUT_MS)
    assert token not in page.content()


def test_a_click_approves_a_call_whose_markup_stays_text(page, agent, upstream):
    params = {"name": "write_file", "arguments": {"path": "/workspace/page.html", "content": MARKUP}}
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    url = upstream.url(f"/mcp/{upstream.mcp()}", "tools")
    with agent.start("curl", "--silent", "--json", call, url) as process:
        expect(page.locator("article")).to_contain_text("<img src=x", timeout=TIMEOUT_MS)
        assert page.locator("img").count() == 0
        if screenshot := os.environ.get("OUTRIDER_SCREENSHOT"):
            page.screenshot(path=screenshot, full_page=True)
        page.get_by_role("button", name="Approve once").click()
        output, _ = process.communicate(timeout=120)
    assert not json.loads(output)["result"].get("isError")
    expect(page.locator("#no-approvals")).to_be_visible(timeout=TIMEOUT_MS)


def write(agent, upstream, server, **arguments):
    params = {"name": "write_file", "arguments": arguments}
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    return agent.start("curl", "--silent", "--json", call, upstream.url(f"/mcp/{server}", "tools"))


def test_every_key_shows_in_the_object_the_command_and_the_page(page, agent, upstream, shared_namespace):
    spelt = r'"path":"/workspace/\u202etxt.sh\u200b"'
    with write(
        agent, upstream, upstream.mcp(), content="word " * 4000, path="/workspace/\u202etxt.sh\u200b"
    ) as process:
        card = page.locator("article", has_text=spelt)
        expect(card).to_contain_text("long values are cut", timeout=TIMEOUT_MS)
        [spec] = [it["spec"] for it in shared_namespace.get("toolapprovals")["items"] if "answer" not in it["spec"]]
        assert spec["truncated"] and spelt in spec["arguments"]
        assert json.loads(spec["arguments"])["content"].endswith(" more bytes)")
        assert spelt in shared_namespace.plugin("approvals").stdout
        card.get_by_role("button", name="Deny").click()
        assert json.loads(process.communicate(timeout=120)[0])["result"]["isError"]


@pytest.mark.parametrize("cause", ["double click", "answered elsewhere"])
def test_a_click_answers_only_the_card_that_was_read(page, agent, upstream, shared_namespace, cause):
    def waiting():
        items = shared_namespace.get("toolapprovals")["items"]
        return [item["metadata"]["name"] for item in items if "answer" not in item["spec"]]

    server, cards = upstream.mcp(), page.locator("article")
    page.mouse.move(0, 0)
    expect(page.locator("#approvals > *")).to_have_count(0, timeout=TIMEOUT_MS)
    with write(agent, upstream, server, path=f"/workspace/1 {cause}", content="a") as first:
        expect(cards).to_have_count(1, timeout=TIMEOUT_MS)
        [read] = waiting()
        with write(agent, upstream, server, path=f"/workspace/2 {cause}", content="a") as second:
            expect(cards).to_have_count(2, timeout=TIMEOUT_MS)
            cards.first.get_by_role("button", name="Approve once").hover()
            if cause == "double click":
                page.mouse.down()
                page.mouse.up()
            else:
                shared_namespace.plugin("approve", read)
            expect(cards).to_have_count(1, timeout=TIMEOUT_MS)
            for clicks in (2, 1):
                page.mouse.down(click_count=clicks)
                page.mouse.up(click_count=clicks)
            first.communicate(timeout=120)
            page.wait_for_timeout(1000)
            [unread] = waiting()
            assert unread != read
            cards.get_by_role("button", name="Deny").click()
            assert json.loads(second.communicate(timeout=120)[0])["result"]["isError"]


def test_other_origins_hosts_and_users_are_refused(address):
    origin, token = address.split("/#")

    def status(**headers):
        return httpx.get(f"{origin}/api/state", headers=headers, timeout=60, trust_env=False).status_code

    assert status(authorization=f"Bearer {token}", origin=origin) == 200
    assert status() == 403
    assert status(authorization=f"Bearer {token}", origin="https://other.example") == 403
    assert status(authorization=f"Bearer {token}", host="rebound.example") == 403
