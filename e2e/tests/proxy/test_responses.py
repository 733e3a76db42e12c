"""What only OpenAI's Responses has: conversations that the provider stores, and lanes on one WebSocket."""

import json
import threading
from itertools import zip_longest

import openai
import pytest
from openai.types.responses import response_input_item as items
from websockets.sync.server import serve

from clients.models import OpenAiResponses
from upstreams.inline import json_reply
from upstreams.models import openai_responses
from upstreams.script import Reply, Turn

POLICY = """
guards: [{name: people, pii: {types: [Email]}, action: Mask, phases: [Request, Response]}]
tools: {rules: [{name: not-that, tools: ["delete_*", shell, apply_patch, computer], action: Deny}]}
"""
#: By type, a call's fields and the SDK's model of its output.
CALLS = {
    "function_call": ({"name": "delete_file", "arguments": "{}"}, items.FunctionCallOutput),
    "shell_call": ({"action": {"commands": ["ls"]}}, items.ShellCallOutput),
    "apply_patch_call": ({"operation": {"type": "delete_file", "path": "a.txt"}}, items.ApplyPatchCallOutput),
    "computer_call": ({"action": {"type": "screenshot"}, "pending_safety_checks": []}, items.ComputerCallOutput),
}


@pytest.fixture
def responses(agent_env, server):
    return openai.OpenAI(base_url=f"{server.https}/v1", api_key="test-key").responses


@pytest.mark.parametrize("kind", CALLS)
@pytest.mark.parametrize("link", ["previous_response_id", "conversation"])
def test_a_stored_conversation_gets_one_output_for_its_refused_call(kind, link, responses, server):
    fields, output_type = CALLS[kind]
    name = f"{kind}_{link}"
    call = {"type": kind, "id": "item_1", "call_id": f"call_{name}", "status": "completed"} | fields
    stored = {"conversation": {"id": f"conv_{name}"}} if link == "conversation" else {}
    server.answer = lambda _: json_reply(openai_responses.whole(Turn(id=name), "model") | stored | {"output": [call]})
    response = responses.create(model="model", input="Go.", **stored)
    assert [item.type for item in response.output] == ["message"] and "not-that" in response.output_text

    server.answer = lambda _: json_reply(openai_responses.whole(Turn("Yes."), "model") | stored)
    for _ in range(2):
        named = {link: f"conv_{name}" if stored else response.id}
        response = responses.create(model="model", input="Go on.", **named)

    _, second, third = server.received
    assert isinstance(second.json()["input"], list)
    output, *rest = second.json()["input"]
    assert output_type.model_validate(output).call_id == call["call_id"]
    assert "Go on." in str(rest) and call["call_id"] not in third.text


def test_two_responses_on_one_websocket_are_kept_apart(server, route, proxy):
    turns = {
        "a": Turn("Ask ada@corp.example now", [("read_file", {"path": "/workspace/a.txt"})], split=3, id="a"),
        "b": Turn("Ask nobody at all, please", [("delete_file", {"path": "/workspace/b.txt"})], split=3, id="b"),
    }

    def interleave(socket):
        lanes = [json.loads(socket.recv(30))["stream_id"] for _ in turns]
        events = [[e | {"stream_id": lane} for e in openai_responses.messages(turns[lane], "model")] for lane in lanes]
        for event in (event for pair in zip_longest(*events) for event in pair if event):
            socket.send(json.dumps(event))
        list(socket)

    def converse(via, port):
        """For each lane, what its deltas add up to and the arguments of its completed calls."""
        route(via)
        deltas, done = dict.fromkeys(turns, ""), {}
        with openai.OpenAI(base_url=f"https://localhost:{port}/v1", api_key="test-key").responses.connect() as socket:
            for lane in turns:
                socket.send({"type": "response.create", "model": "model", "input": "Go.", "stream_id": lane})
            while len(done) < len(turns):
                event = socket.recv()
                assert event.type != "error", event
                deltas[event.stream_id] += getattr(event, "delta", "")
                if event.type == "response.completed":
                    done[event.stream_id] = [i.arguments for i in event.response.output if i.type == "function_call"]
        return deltas, done

    a, b = '{"path":"/workspace/a.txt"}', '{"path":"/workspace/b.txt"}'
    with serve(interleave, "127.0.0.1", 0, ssl=server.tls) as sockets:
        threading.Thread(target=sockets.serve_forever, daemon=True).start()
        port = sockets.socket.getsockname()[1]
        assert converse(None, port) == ({"a": turns["a"].text + a, "b": turns["b"].text + b}, {"a": [a], "b": [b]})
        deltas, done = converse(proxy, port)

    assert done == {"a": [a], "b": []}
    assert deltas["a"] == "Ask <EMAIL_ADDRESS> now" + a
    assert deltas["b"].startswith(turns["b"].text) and "not-that" in deltas["b"] and b not in deltas["b"]


@pytest.mark.parametrize("content_type", ["audio/mpeg", "audio/pcm", "application/octet-stream"])
def test_speech_is_no_response_and_arrives_while_it_is_still_being_sent(content_type, agent_env, server):
    sound = b"\xff\xfb\x90\x00" + bytes(range(256)) * 32
    server.answer = lambda _: Reply([sound, sound], content_type=content_type, gate="first bytes")
    speech = openai.OpenAI(base_url=f"{server.https}/v1", api_key="test-key").audio.speech.with_streaming_response
    with speech.create(model="tts", voice="alloy", input="Good morning.") as reply:
        chunks = reply.iter_bytes()
        first = next(chunks)
        assert not server.gate.is_set()
        server.gate.set()
        assert first + b"".join(chunks) == sound * 2


def test_with_no_rules_a_streamed_call_is_recorded_once(start_proxy, route, upstream):
    route(proxy := start_proxy())
    OpenAiResponses(upstream.https, "test-key").ask(upstream.model(Turn(calls=[("read_file", {})])), ["Go."], True)
    assert [call["name"] for call in proxy.record(path="/v1/responses", status=200)["tools"]] == ["read_file"]
