"""Messages that the proxy and a real server or SDK could read differently.

Each case first goes direct, to show that some real reader does take it the dangerous way, and then through the proxy.
"""

import contextlib
import json

import httpx
import pytest

from clients.models import OpenAiChat
from upstreams.script import Reply

POLICY = """
tools:
  rules: [{name: no-deleting, tools: ["delete_*"], action: Deny}]
"""

CALL = '{"jsonrpc":"2.0","id":1,"method":"tools/call","params":{"name":"delete_file","arguments":{}}}'
HARMLESS = CALL.replace("delete_file", "echo")
CALLS = {
    "plain": CALL,
    "duplicate name": CALL.replace('"name"', '"name":"echo","name"'),
    "duplicate params": CALL.replace('"params"', '"params":{"name":"echo"},"params"'),
    "duplicate params that Go merges": CALL[:-1] + ',"params":{}}',
    "duplicate method": CALL.replace('"method"', '"method":"ping","method"'),
    "Name": CALL.replace('"name"', '"Name"'),
    "name and NAME": CALL.replace('"name"', '"name":"echo","NAME"'),
    "Method": CALL.replace('"method"', '"Method"'),
    "params with a long s": CALL.replace('"params"', '"params":{"name":"echo"},"paramſ"'),
    "escaped key": CALL.replace('"name"', '"n\\u0061me"'),
    "escaped method": CALL.replace("tools/call", "tools\\/c\\u0061ll"),
    "escaped name": CALL.replace("delete", "\\u0064elete"),
    "batch": f"[{HARMLESS.replace(':1,', ':2,')},{CALL}]",
    "no jsonrpc": CALL.replace('"jsonrpc":"2.0",', ""),
    "no id": CALL.replace('"id":1,', ""),
    "trailing text": CALL + " and more",
    "second value": CALL + HARMLESS,
    "leading space": " \r\n\t" * 2000 + CALL,
    "NaN": CALL.replace("{}", '{"a":NaN}'),
    "lone surrogate": CALL.replace("{}", '{"a":"\\ud83d"}'),
    "deep nesting": CALL.replace("{}", '{"a":' + "[" * 600 + "]" * 600 + "}"),
    "invalid utf-8": CALL.encode().replace(b"{}", b'{"a":"\xff"}'),
    "byte-order mark": CALL.encode("utf-8-sig"),
    "utf-16": CALL.encode("utf-16"),
    "utf-16 with no mark": CALL.encode("utf-16-le"),
    "utf-32": CALL.encode("utf-32"),
}
MCP_HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}


@pytest.fixture
def deletes(python_server, typescript_server, go_server, upstream):
    """Posts a body to each server, the scripted one too, and counts those that run the forbidden tool."""
    servers = {"/mcp": python_server, "/stateless": typescript_server, "/": go_server}

    def deletes(client, body, headers=MCP_HEADERS):
        before = sum(server.runs("delete_file") for server in servers.values())
        with client:
            for path, server in servers.items():
                client.post(f"http://localhost:{server.port}{path}", content=body, headers=headers)
            scripted = client.post(f"{upstream.http}/mcp", content=body, headers=headers)
        return (
            sum(server.runs("delete_file") for server in servers.values()) - before + scripted.text.count("ran delete")
        )

    return deletes


def direct():
    return httpx.Client(trust_env=False, timeout=60)


@pytest.mark.parametrize("form", CALLS)
def test_no_spelling_of_a_denied_call_runs(form, deletes, proxy):
    assert deletes(direct(), CALLS[form]) > 0
    assert deletes(proxy.client(), CALLS[form]) == 0


@pytest.mark.parametrize("content_type", ["text/plain", "application/x-www-form-urlencoded", "application/grpc", ""])
def test_a_denied_call_does_not_run_under_another_content_type(content_type, deletes, proxy):
    assert deletes(direct(), CALL, {"content-type": content_type}) > 0
    assert deletes(proxy.client(), CALL, {"content-type": content_type}) == 0


def chunk(delta, finish=None):
    choice = {"index": 0, "delta": delta, "finish_reason": finish}
    return json.dumps({"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": [choice]})


def calling(name):
    call = {"index": 0, "id": "c", "type": "function", "function": {"name": name, "arguments": ""}}
    return chunk({"role": "assistant", "tool_calls": [call]})


def continuing(**function):
    return chunk({"tool_calls": [{"index": 0, "function": function}]})


DELETE = calling("delete_file")
END = f"data: {continuing(arguments='{}')}\n\ndata: {chunk({}, 'tool_calls')}\n\ndata: [DONE]\n\n"
STREAMS = {
    "plain": f"data: {DELETE}\n\n{END}",
    "no space": f"data:{DELETE}\n\n{END}",
    "carriage returns": f"data: {DELETE}\n\n{END}".replace("\n", "\r"),
    "data over two lines": "data: " + DELETE.replace(', "choices"', ',\ndata: "choices"') + f"\n\n{END}",
    "unknown field": f"nonsense\nx: y\ndata: {DELETE}\n\n{END}",
    "name over two deltas": f"data: {calling('del')}\n\ndata: {continuing(name='ete_file')}\n\n{END}",
    "duplicate name": "data: " + DELETE.replace('"name"', '"name": "echo", "name"') + f"\n\n{END}",
    "duplicate choices": "data: " + DELETE.replace('"choices"', '"choices": [], "choices"') + f"\n\n{END}",
    "NaN": "data: " + DELETE.replace('"created": 1', '"created": 1, "x": NaN') + f"\n\n{END}",
    "no finish reason": f"data: {DELETE}\n\n",
}


def called_tools(url):
    """What an agent would run, having read the stream with the openai SDK."""
    sdk = OpenAiChat(url, "test-key")
    name = ""
    with contextlib.suppress(sdk.error, httpx.TransportError):
        for event in sdk.client.chat.completions.create(model="m", messages=[sdk.user("Hi")], stream=True):
            for call in (call for choice in event.choices for call in choice.delta.tool_calls or []):
                name += call.function.name or ""
    return name


@pytest.mark.parametrize("form", STREAMS)
def test_no_framing_of_a_stream_hands_the_sdk_a_denied_call(form, upstream, request):
    url = upstream.http + upstream.reply(Reply([STREAMS[form]], content_type="text/event-stream"))
    assert called_tools(url) == "delete_file"

    request.getfixturevalue("agent_env")
    assert called_tools(url) != "delete_file"


@pytest.mark.parametrize("content_type", [None, "application/json", "text/plain", "application/octet-stream"])
def test_a_stream_under_another_content_type_does_not_hand_the_sdk_a_denied_call(content_type, upstream, request):
    url = upstream.http + upstream.reply(Reply([STREAMS["plain"]], content_type=content_type))
    assert called_tools(url) == "delete_file"

    request.getfixturevalue("agent_env")
    assert called_tools(url) != "delete_file"
