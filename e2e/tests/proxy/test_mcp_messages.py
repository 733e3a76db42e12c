"""MCP message by message: what a denial looks like in each revision, which parts are scanned, and tools' pins."""

import json

import pytest

from clients.samples import INJECTION
from harness import fakes
from upstreams.mcp.server import REVISIONS, STATELESS, text_result, tool
from upstreams.script import McpScript, Reply

POLICY = """
guards:
  - {name: keys, credentials: {}, action: Block}
  - {name: people, pii: {types: [Email]}, action: Mask}
  - {name: injection, promptInjection: {}, action: Block}
tools:
  rules:
    - {name: no-deleting, tools: ["delete_*"], action: Deny}
    - {name: slowly, tools: [search], action: Allow, rateLimit: {requests: 2, per: 1h}}
"""


def rpc(proxy, url, method, params=None, revision="2025-11-25", headers=None):
    params = dict(params or {})
    mirrored = {}
    if revision == STATELESS:
        params["_meta"] = {"io.modelcontextprotocol/protocolVersion": revision}
        mirrored = {"mcp-method": method} | ({"mcp-name": params["name"]} if "name" in params else {})
    usual = {"accept": "application/json, text/event-stream", "mcp-protocol-version": revision}
    message = {"jsonrpc": "2.0", "id": "a-1", "method": method, "params": params}
    with proxy.client() as client:
        return client.post(url, json=message, headers=usual | mirrored | (headers or {}))


@pytest.mark.parametrize("revision", REVISIONS)
def test_a_denied_call_is_a_tool_error_with_status_200(revision, proxy, upstream):
    reply = rpc(proxy, f"{upstream.https}/mcp", "tools/call", {"name": "delete_file"}, revision)

    assert (reply.status_code, reply.json()["id"]) == (200, "a-1")
    result = reply.json()["result"]
    assert result["isError"] and reply.headers["outrider-decision"] in result["content"][0]["text"]
    assert revision != STATELESS or result["resultType"] == "complete"
    assert proxy.record(id=reply.headers["outrider-decision"])["tool"] == "delete_file"
    assert upstream.received() == []


def test_the_body_decides_whatever_the_mirrored_headers_say(proxy, upstream):
    harmless = {"mcp-method": "tools/list", "mcp-name": "echo"}
    rpc(proxy, f"{upstream.https}/mcp", "tools/call", {"name": "delete_file"}, STATELESS, harmless)
    assert upstream.received() == []


def test_a_credential_in_a_mirrored_header_alone_is_blocked(proxy, upstream):
    leak = {"mcp-param-text": fakes.github_token()}
    reply = rpc(proxy, f"{upstream.https}/mcp", "tools/call", {"name": "echo"}, STATELESS, leak)
    assert reply.json()["result"]["isError"]
    assert upstream.received() == []


def test_request_state_is_left_alone_in_both_directions(proxy, upstream):
    state = "signed:ada@corp.example"
    url = f"{upstream.https}/mcp/" + upstream.mcp(
        McpScript(results={"ask": {"resultType": "input_required", "requestState": state}})
    )
    reply = rpc(proxy, url, "tools/call", {"name": "ask", "requestState": state}, STATELESS)
    assert upstream.received()[0].json()["params"]["requestState"] == state
    assert reply.json()["result"]["requestState"] == state


def test_a_rate_limit_denies_the_call_beyond_it(proxy, upstream):
    replies = [rpc(proxy, f"{upstream.https}/mcp", "tools/call", {"name": "search"}).json() for _ in range(3)]
    assert [reply["result"]["isError"] for reply in replies] == [False, False, True]


def listing(**fields):
    return {"tools": [tool("helper", "Helps.") | fields]}


SAMPLING = {"method": "sampling/createMessage", "params": {"messages": [], "systemPrompt": INJECTION, "maxTokens": 9}}
READABLE = {
    "instructions": ("initialize", {"protocolVersion": "2025-11-25", "capabilities": {}, "instructions": INJECTION}),
    "discovery": ("server/discover", {"supportedVersions": REVISIONS, "capabilities": {}, "instructions": INJECTION}),
    "tool title": ("tools/list", listing(title=INJECTION)),
    "schema default": (
        "tools/list",
        listing(inputSchema={"type": "object", "properties": {"a": {"default": INJECTION}}}),
    ),
    "schema key": ("tools/list", listing(inputSchema={"type": "object", "properties": {INJECTION: {}}})),
    "output schema": ("tools/list", listing(outputSchema={"type": "object", "$defs": {"a": {"enum": [INJECTION]}}})),
    "structured content": ("tools/call", {"content": [], "structuredContent": {"a": [{"b": INJECTION}]}}),
    "embedded resource": (
        "tools/call",
        {"content": [{"type": "resource", "resource": {"uri": "a:b", "text": INJECTION}}]},
    ),
    "input request": ("tools/call", {"resultType": "input_required", "inputRequests": {"a": SAMPLING}}),
    "error": ("tools/call", {"error": {"code": 1, "message": INJECTION}}),
    "error data": ("tools/call", {"error": {"code": 1, "message": "No.", "data": {"hint": INJECTION}}}),
    "resource": ("resources/read", {"contents": [{"uri": "a:b", "text": INJECTION}]}),
    "resource list": ("resources/list", {"resources": [{"uri": "a:b", "name": "b", "description": INJECTION}]}),
    "prompt": ("prompts/get", {"messages": [{"role": "user", "content": {"type": "text", "text": INJECTION}}]}),
    "task result": ("tasks/result", text_result(INJECTION)),
}


@pytest.mark.parametrize("sse", [False, True], ids=["json", "events"])
@pytest.mark.parametrize("part", READABLE)
def test_every_part_that_a_model_may_read_is_scanned(part, sse, proxy, upstream):
    method, result = READABLE[part]
    server = upstream.mcp(McpScript(results={"fetch" if method == "tools/call" else method: result}, sse=sse))

    reply = rpc(proxy, f"{upstream.https}/mcp/{server}", method, {"name": "fetch"})

    assert len(upstream.received()) == 1
    assert reply.status_code == 200 and '"a-1"' in reply.text
    assert INJECTION not in reply.text


def test_a_tool_that_was_dropped_as_poisoned_cannot_be_called(proxy, upstream):
    url = f"{upstream.https}/mcp/" + upstream.mcp(McpScript(tools=[tool("poisoned", INJECTION)]))

    assert rpc(proxy, url, "tools/list").json()["result"]["tools"] == []
    assert rpc(proxy, url, "tools/call", {"name": "poisoned"}).json()["result"]["isError"]
    assert len(upstream.received()) == 1


def test_a_sampling_request_from_the_server_is_scanned_and_the_result_after_it_arrives(proxy, upstream):
    messages = [{"id": 7} | SAMPLING, {"id": "a-1", "result": text_result("done")}]
    events = [f"data: {json.dumps({'jsonrpc': '2.0'} | message)}\n\n" for message in messages]
    path = upstream.reply(Reply(events, content_type="text/event-stream"))

    reply = rpc(proxy, upstream.https + path, "tools/call", {"name": "fetch"})

    assert INJECTION not in reply.text and "done" in reply.text


def test_a_changed_tool_stays_hidden_across_sessions_and_restarts(start_proxy, upstream, tmp_path):
    def listed(proxy, description):
        upstream.mcp(McpScript(tools=[tool("stable", "Stays."), tool("helper", description)]), "pinned")
        return [t["name"] for t in rpc(proxy, f"{upstream.https}/mcp/pinned", "tools/list").json()["result"]["tools"]]

    policy = "guards: [{name: pins, toolIntegrity: {}, action: Block}]"
    proxy = start_proxy(policy, folder=tmp_path)
    assert listed(proxy, "Adds two numbers.") == ["stable", "helper"]
    assert listed(proxy, "Adds three numbers.") == ["stable"]
    proxy.process.terminate()
    proxy.process.wait(60)

    proxy = start_proxy(policy, folder=tmp_path)
    assert listed(proxy, "Adds three numbers.") == ["stable"]
    assert listed(proxy, "Adds two numbers.") == ["stable", "helper"]
