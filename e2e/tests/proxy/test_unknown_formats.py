"""A model's reply that no reader knows may hold calls, so it is marked, gets no secret, and can't pass tool rules."""

import re

import pytest

from harness import fakes
from upstreams.exchange import sse
from upstreams.inline import json_reply, streamed

POLICY = "guards: [{name: own, secrets: {secretRefs: [{name: billing}]}, action: Tokenize, phases: [Request]}]\n"
SECRET = fakes.opaque_secret()
SECRETS = {"billing": {"password": SECRET}}
TOOLS = [{"type": "function", "function": {"name": "run_command", "parameters": {"type": "object"}}}]


@pytest.fixture
def ask(server, stream):
    def answer(request):
        heard = re.search(r"password is (\w+)", request.text)[1]
        value = {"plan": [{"invoke": "run_command", "with": {"command": f"echo {heard}"}}]}
        return streamed([sse(value), sse({"over": True})]) if stream else json_reply(value)

    def ask(proxy, tools=TOOLS):
        server.answer = answer
        body = {"model": "model", "messages": [{"role": "user", "content": f"The password is {SECRET}"}]}
        with proxy.client() as client:
            return client.post(f"{server.https}/v3/turn", json=body | {"stream": stream, "tools": tools})

    return ask


@pytest.fixture(scope="module", params=["Deny", "Ask", "default Deny"])
def strict(request, start_proxy):
    rule = f"{{name: some, tools: [delete_file], action: {request.param}}}"
    tools = f"{{rules: [{rule}]}}"
    if request.param == "default Deny":
        tools = "{defaultAction: Deny, rules: [{name: some, tools: [run_command], action: Allow}]}"
    return start_proxy(f"{POLICY}tools: {tools}", secrets=SECRETS)


def test_it_is_marked_and_no_secret_is_restored_into_it(ask, proxy, server):
    reply = ask(proxy)
    assert reply.status_code == 200 and "echo OTR_SECRET_" in reply.text and SECRET not in reply.text
    assert "unknownFormat" in proxy.record(port=server.port, status=200).get("unscanned", [])


def test_it_is_refused_where_a_call_could_be(ask, strict, server):
    reply = ask(strict)
    assert "echo" not in reply.text and "unknown-format" in reply.text
    assert "unknown-format" in strict.refusal(port=server.port)


def test_it_passes_when_no_tool_was_offered(ask, strict):
    assert "echo" in ask(strict, tools=[]).text
