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
PATIENCE = 60_000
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
        page.goto(address, timeout=PATIENCE)
        yield page
        browser.close()


def test_pods_and_live_decisions_are_shown(page, agent, upstream):
    expect(page.locator("#pods")).to_contain_text("Guarded", timeout=PATIENCE)
    token = fakes.github_token()
    assert agent.curl(upstream.url("/echo"), body={"note": token}).status == 403
    expect(page.locator("#decisions")).to_contain_text(agent.audited(verdict="Block")["id"], timeout=PATIENCE)
    assert token not in page.content()


def test_a_click_approves_a_call_whose_markup_stays_text(page, agent, upstream):
    params = {"name": "write_file", "arguments": {"path": "/workspace/page.html", "content": MARKUP}}
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    url = upstream.url(f"/mcp/{upstream.mcp()}", "tools")
    with agent.start("curl", "--silent", "--json", call, url) as process:
        expect(page.locator("article")).to_contain_text("<img src=x", timeout=PATIENCE)
        assert page.locator("img").count() == 0
        if screenshot := os.environ.get("OUTRIDER_SCREENSHOT"):
            page.screenshot(path=screenshot, full_page=True)
        page.get_by_role("button", name="Approve once").click()
        output, _ = process.communicate(timeout=120)
    assert not json.loads(output)["result"].get("isError")
    expect(page.locator("#no-approvals")).to_be_visible(timeout=PATIENCE)


def test_other_origins_hosts_and_users_are_refused(address):
    origin, token = address.split("/#")

    def status(**headers):
        return httpx.get(f"{origin}/api/state", headers=headers, timeout=60, trust_env=False).status_code

    assert status(authorization=f"Bearer {token}", origin=origin) == 200
    assert status() == 403
    assert status(authorization=f"Bearer {token}", origin="https://other.example") == 403
    assert status(authorization=f"Bearer {token}", host="rebound.example") == 403
