"""`kubectl outrider ui` in a real browser, against a real pod."""

import json
import re
import signal
import subprocess
from contextlib import contextmanager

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


@contextmanager
def served(agent, *options, kubeconfig=None):
    command = [binary("kubectl-outrider"), "ui", "--kubeconfig", kubeconfig or agent.cluster.kubeconfig]
    with subprocess.Popen([*command, "-n", agent.namespace, *options], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process.stdout.readline().split()[-1]
        finally:
            process.terminate()


@pytest.fixture(scope="module")
def address(agent):
    with served(agent) as address:
        yield address


@pytest.fixture(scope="module")
def browser():
    expect.set_options(timeout=TIMEOUT_MS)
    with (
        sync_playwright() as playwright,
        playwright.chromium.launch(executable_path=tool("chromium"), args=QUIET) as it,
    ):
        yield it


@contextmanager
def opened(browser, address, **options):
    with browser.new_page(**options) as page:
        errors = []
        page.on("pageerror", errors.append)
        page.set_default_timeout(TIMEOUT_MS)
        page.goto(address)
        yield page
        assert not errors


@pytest.fixture(scope="module")
def page(browser, address):
    with opened(browser, address) as page:
        yield page


def test_pods_and_live_decisions_are_shown(page, agent, upstream):
    expect(page.locator("#pods")).to_contain_text("Guarded")
    token = fakes.github_token()
    assert agent.curl(upstream.url("/echo"), body={"note": token}).status == 403
    expect(page.locator("#decisions")).to_contain_text(agent.audited(verdict="Block")["id"])
    assert token not in page.content()


def test_a_click_approves_a_call_whose_markup_stays_text(page, agent, upstream):
    params = {"name": "write_file", "arguments": {"path": "/workspace/page.html", "content": MARKUP}}
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    url = upstream.url(f"/mcp/{upstream.mcp()}", "tools")
    with agent.start("curl", "--silent", "--json", call, url) as process:
        expect(page.locator("article")).to_contain_text("<img src=x")
        assert page.locator("img").count() == 0
        page.get_by_role("button", name="Approve once").click()
        output, _ = process.communicate(timeout=120)
    assert not json.loads(output)["result"].get("isError")
    expect(page.locator("#no-approvals")).to_be_visible()


def write(agent, upstream, server, *options, **arguments):
    params = {"name": "write_file", "arguments": arguments}
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    return agent.start("curl", "--silent", *options, "--json", call, upstream.url(f"/mcp/{server}", "tools"))


def test_every_key_shows_in_the_object_the_command_and_the_page(page, agent, upstream, shared_namespace):
    spelt = r'"path":"/workspace/\u202etxt.sh\u200b"'
    with write(
        agent, upstream, upstream.mcp(), content="word " * 4000, path="/workspace/\u202etxt.sh\u200b"
    ) as process:
        card = page.locator("article", has_text=spelt)
        expect(card).to_contain_text("long values are cut")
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
    expect(page.locator("#approvals > *")).to_have_count(0)
    with write(agent, upstream, server, path=f"/workspace/1 {cause}", content="a") as first:
        expect(cards).to_have_count(1)
        [read] = waiting()
        with write(agent, upstream, server, path=f"/workspace/2 {cause}", content="a") as second:
            expect(cards).to_have_count(2)
            cards.first.get_by_role("button", name="Approve once").hover()
            if cause == "double click":
                page.mouse.down()
                page.mouse.up()
            else:
                shared_namespace.plugin("approve", read)
            expect(cards).to_have_count(1)
            for clicks in (2, 1):
                page.mouse.down(click_count=clicks)
                page.mouse.up(click_count=clicks)
            first.communicate(timeout=120)
            page.wait_for_timeout(1000)
            [unread] = waiting()
            assert unread != read
            cards.get_by_role("button", name="Deny").click()
            assert json.loads(second.communicate(timeout=120)[0])["result"]["isError"]


def test_a_call_is_denied_with_a_reason_by_keyboard_on_a_phone(browser, address, agent, upstream):
    phone = {"viewport": {"width": 360, "height": 740}, "is_mobile": True}
    with (
        opened(browser, address, **phone) as page,
        write(agent, upstream, upstream.mcp(), path="/workspace/" + "phone" * 30, content="a") as process,
    ):
        expect(page.locator("article .countdown")).to_have_text(re.compile(r"The agent waits \d+ \w+ more"))
        expect(page.locator("article .actions")).to_contain_text("write /workspace/phone")
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.keyboard.press("Tab")
        page.keyboard.type("Not on a Friday")
        expect(page.get_by_role("button", name="Deny")).to_be_enabled()
        page.keyboard.press("Tab")
        page.keyboard.press("Enter")
        assert "Not on a Friday" in process.communicate(timeout=120)[0]
        expect(page.locator("#past tr", has_text="Not on a Friday")).to_contain_text("Denied")


def test_a_call_whose_agent_gave_up_says_so_and_its_grant_is_listed(page, agent, upstream):
    server = upstream.mcp()
    with write(agent, upstream, server, "--max-time", "6", path="/workspace/impatient", content="a"):
        card = page.locator("article", has_text="impatient")
        expect(card).to_contain_text("The agent has stopped waiting")
    card.get_by_role("button", name="Approve for 15 minutes").click()
    expect(page.locator("#grants tr", has_text="impatient")).to_contain_text("Any number")
    with write(agent, upstream, server, path="/workspace/impatient", content="a") as retry:
        assert not json.loads(retry.communicate(timeout=120)[0])["result"].get("isError")


def test_an_old_block_is_shown_found_and_explained(browser, agent, upstream):
    assert agent.curl(upstream.url("/echo/buried"), body={"note": fakes.github_token()}).status == 403
    decision = agent.audited(verdict="Block", path="/echo/buried")["id"]
    agent.exec("curl", "--silent", upstream.url("/echo/routine-[1-150]"))
    agent.audited(path="/echo/routine-150")
    with served(agent) as address, opened(browser, address) as page:
        expect(page.locator("#decisions")).to_contain_text("routine-150")
        expect(page.locator("#decisions")).to_contain_text(decision)
        page.get_by_label("Search decisions").fill("block BURIED")
        expect(page.locator("#decisions tr")).to_have_count(1)
        page.get_by_role("button", name=decision).press("Enter")
        expect(page.get_by_role("dialog")).to_contain_text(re.compile("Block by github.*fingerprint", re.DOTALL))


def test_a_block_of_a_pod_that_is_gone_is_found_in_the_archive_and_explained(browser, namespace, upstream):
    agent = namespace.agent()
    agent.curl(upstream.url("/long-ago"), body={"note": fakes.github_token()})
    decision = agent.audited(verdict="Block")["id"]
    namespace.kubectl("delete", "pod", agent.name)
    with served(agent) as address, opened(browser, address) as page:
        page.locator("#search").fill("long-ago")
        page.get_by_role("button", name=decision).click()
        expect(page.locator("#explanation")).to_contain_text("github-token")


def test_a_role_that_lacks_logs_and_approvals_is_told_so(browser, agent, shared_namespace):
    shared_namespace.kubectl("create", "role", "pods", "--verb=list", "--resource=pods,guardreports.outrider.dev")
    shared_namespace.kubectl("create", "rolebinding", "pods", "--role=pods", "--user=dana")
    with served(agent, "--as=dana") as address, opened(browser, address) as page:
        expect(page.locator("#pods")).to_contain_text("Guarded")
        expect(page.locator("#unread")).to_contain_text("pods/log")
        expect(page.locator("#approvals-problem")).to_contain_text("can't list toolapprovals")
        expect(page.locator("#no-approvals")).to_be_hidden()


def test_a_hung_api_server_is_never_shown_as_calm(browser, agent, tmp_path):
    with agent.cluster.spawn("proxy", "--port=0") as relay:
        server = "http://" + relay.stdout.readline().split()[-1]
        config = {
            "current-context": "relay",
            "contexts": [{"name": "relay", "context": {"cluster": "relay"}}],
            "clusters": [{"name": "relay", "cluster": {"server": server}}],
        }
        (tmp_path / "config").write_text(json.dumps(config))
        with served(agent, kubeconfig=tmp_path / "config") as address, opened(browser, address) as page:
            state, calm = page.locator("#pods .Guarded"), page.locator("#no-approvals")
            expect(calm).to_be_visible()
            green = state.evaluate("cell => getComputedStyle(cell).color")
            relay.send_signal(signal.SIGSTOP)
            try:
                expect(page.locator("#pods-problem")).to_contain_text("This is as of")
                expect(calm).to_be_hidden()
                expect(state).not_to_have_css("color", green)
            finally:
                relay.send_signal(signal.SIGCONT)
            expect(calm).to_be_visible()


@pytest.mark.parametrize("mode", ["Audit", "Lockdown"])
def test_a_pod_under_an_override_shows_its_mode(page, shared_namespace, mode):
    shared_namespace.plugin("override", mode.lower(), "--for", "10m", "--reason", "A drill")
    try:
        expect(page.locator("#pods td").nth(1)).to_have_text(mode)
    finally:
        shared_namespace.kubectl("delete", "guardoverrides", "--all")
    expect(page.locator("#pods td").nth(1)).to_have_text("Guarded")


def test_other_origins_hosts_and_users_are_refused(address):
    origin, token = address.split("/#")

    def status(**headers):
        return httpx.get(f"{origin}/api/state", headers=headers, timeout=60, trust_env=False).status_code

    assert status(authorization=f"Bearer {token}", origin=origin) == 200
    assert status() == 403
    assert status(authorization=f"Bearer {token}", origin="https://other.example") == 403
    assert status(authorization=f"Bearer {token}", host="rebound.example") == 403
