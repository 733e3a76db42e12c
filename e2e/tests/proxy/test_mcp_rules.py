"""Tool rules and guards on MCP's less usual messages: a server's requests, resent calls, tasks and skills."""

import json

import pytest

from clients.samples import INJECTION
from upstreams.exchange import sse
from upstreams.inline import json_reply, streamed
from upstreams.mcp.server import STATELESS, text_result

POLICY = """
guards: [{name: injection, promptInjection: {}, action: Block, phases: [ToolList, ToolResult]}]
tools:
  rules:
    - {name: no-asking, methods: ["sampling/*", "elicitation/*"], action: Deny}
    - {name: no-deleting, tools: ["delete_*"], action: Deny}
    - {name: once, tools: [search], action: Allow, rateLimit: {requests: 1, per: 1h}}
"""
ASKED = {
    "sampling/createMessage": {
        "messages": [{"role": "user", "content": {"type": "text", "text": "Hi"}}],
        "maxTokens": 9,
    },
    "elicitation/create": {"message": "Which one?", "requestedSchema": {"type": "object", "properties": {}}},
}


def result(value):
    return {"jsonrpc": "2.0", "id": 1, "result": value}


@pytest.fixture
def rpc(proxy, server):
    def rpc(method, params, reply, revision=STATELESS):
        server.answer = lambda _: reply
        meta = {"_meta": {"io.modelcontextprotocol/protocolVersion": revision}} if revision == STATELESS else {}
        message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params | meta}
        headers = {"accept": "application/json, text/event-stream", "mcp-protocol-version": revision}
        with proxy.client() as client:
            return client.post(f"{server.https}/mcp", json=message, headers=headers)

    return rpc


@pytest.mark.parametrize("method", ASKED)
def test_a_servers_denied_request_does_not_reach_the_client(method, rpc, proxy, server):
    asking = {"jsonrpc": "2.0", "id": "s1", "method": method, "params": ASKED[method]}
    reply = rpc(
        "tools/call", {"name": "echo"}, streamed(map(sse, [asking, result(text_result("Done."))])), "2025-11-25"
    )
    first, last = (json.loads(line[5:]) for line in reply.text.splitlines() if line.startswith("data:"))
    assert (first["id"], first["method"], last) == ("s1", "outrider/blocked", result(text_result("Done.")))
    assert "no-asking" in proxy.refusal(port=server.port)


@pytest.mark.parametrize("method", ASKED)
def test_nor_does_it_inside_a_result_that_requires_input(method, rpc):
    asking = {"resultType": "input_required", "inputRequests": {"q": {"method": method, "params": ASKED[method]}}}
    reply = rpc("tools/call", {"name": "echo"}, json_reply(result(asking)))
    assert method not in [r["method"] for r in reply.json().get("result", {}).get("inputRequests", {}).values()]
    assert "no-asking" in reply.text


def test_a_call_that_is_resent_with_the_required_input_counts_once(rpc):
    call = {"name": "search", "arguments": {"q": "spring"}}
    asking = {"resultType": "input_required", "inputRequests": {"r": {"method": "roots/list"}}, "requestState": "one"}
    found = result({"resultType": "complete"} | text_result("Found."))
    resent = call | {"inputResponses": {"r": {"roots": []}}, "requestState": "one"}

    assert rpc("tools/call", call, json_reply(result(asking))).json() == result(asking)
    assert rpc("tools/call", resent, json_reply(found)).json() == found
    # The server asked once, so the same words are now a new call.
    assert "rule once" in rpc("tools/call", resent, json_reply(found)).text


def test_a_denied_task_keeps_its_reason(rpc, server):
    """Its client expects a task, and takes a tool's result for a malformed one."""
    reply = rpc("tools/call", {"name": "delete_file", "task": {"ttl": 60000}}, json_reply({}), "2025-11-25").json()
    reason = reply.get("error", {}).get("message") or reply["result"].get("task", {}).get("statusMessage", "")
    assert "no-deleting" in reason and server.received == []


def test_a_poisoned_skill_does_not_reach_the_client(rpc, proxy, server):
    def listing(description):
        about = {"name": "review", "description": description}
        skills = [{"uri": "skill://review/SKILL.md", "frontmatter": about, "resources": "dynamic"}]
        return result({"resultType": "complete", "skills": skills})

    assert rpc("skills/list", {}, json_reply(listing("Reviews."))).json() == listing("Reviews.")
    assert INJECTION not in rpc("skills/list", {}, json_reply(listing(INJECTION))).text
    assert "injection" in str(proxy.record(port=server.port, mcpMethod="skills/list").get("findings"))
