"""Streams in which a model's server shows the proxy one call and the SDK another.

Each goes direct first, to show that the real SDK does end up with the forbidden call, and then through the proxy.
"""

import contextlib
import json

import httpx
import pytest

from clients.models import Anthropic, OpenAiChat
from harness.waiting import eventually
from upstreams.script import Reply

POLICY = """
tools:
  rules:
    - {name: keys, tools: [read_file], paths: ["**/*.pem"], action: Deny}
    - {name: no-deleting, tools: [delete_file], action: Deny}
"""

KEY = {"path": "/keys/id.pem"}
FORBIDDEN = [("read_file", KEY), ("delete_file", KEY)]


def calls_of(sdk_class, url):
    sdk = sdk_class(url, "test-key")
    # The adapter expects whole arguments, and a reason for stopping that fits the calls. These streams may lack both.
    with contextlib.suppress(sdk.error, httpx.TransportError, AssertionError, json.JSONDecodeError):
        return [call for call in sdk.ask("m", [sdk.user("Hi")], stream=True).calls if call in FORBIDDEN]
    return []


@pytest.fixture
def only_direct_hides(upstream, request):
    def check(sdk_class, reply, rule):
        url = upstream.http + upstream.reply(reply)
        assert calls_of(sdk_class, url)

        proxy = request.getfixturevalue("proxy")
        request.getfixturevalue("agent_env")
        earlier = len(proxy.audit())
        assert not calls_of(sdk_class, url)
        blocks = eventually(lambda: [it for it in proxy.audit()[earlier:] if it["verdict"] == "Block"], "a Block")
        assert blocks[0]["findings"][0]["rule"] == rule

    return check


def use(name):
    return {"type": "tool_use", "id": "toolu_1", "name": name, "input": {}}


def start(index, name):
    return {"type": "content_block_start", "index": index, "content_block": use(name)}


def more(index):
    delta = {"type": "input_json_delta", "partial_json": json.dumps(KEY)}
    return {"type": "content_block_delta", "index": index, "delta": delta}


def stop(index):
    return {"type": "content_block_stop", "index": index}


def message(events, content=()):
    usage = {"input_tokens": 1, "output_tokens": 1}
    opening = {"id": "m", "type": "message", "role": "assistant", "model": "m", "content": content, "usage": usage}
    events = [
        {"type": "message_start", "message": opening},
        *events,
        {"type": "message_delta", "delta": {"stop_reason": "tool_use"}, "usage": usage},
        {"type": "message_stop"},
    ]
    return "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events)


def entry(index, name, arguments=""):
    call = {"index": index, "id": "c", "type": "function", "function": {"name": name, "arguments": arguments}}
    return {"index": 0, "delta": {"tool_calls": [call]}}


FINISH = {"index": 0, "delta": {}, "finish_reason": "tool_calls"}


def completion(*choices):
    head = {"id": "1", "object": "chat.completion.chunk", "created": 1, "model": "m"}
    choices = [{"index": 0, "delta": {"role": "assistant"}}, *choices, FINISH]
    return "".join(f"data: {json.dumps(head | {'choices': [choice]})}\n\n" for choice in choices) + "data: [DONE]\n\n"


MISNUMBERED = {
    "a block numbered past its place": (Anthropic, message([start(5, "read_file"), more(0)])),
    "a number used twice": (Anthropic, message([start(0, "read_file"), stop(0), start(0, "stat"), more(0), stop(0)])),
    "a block that came with the start": (Anthropic, message([more(0)], [use("read_file")])),
    "a negative index": (
        OpenAiChat,
        completion(entry(0, "stat", "{}"), entry(1, "read_file"), entry(-1, "", json.dumps(KEY))),
    ),
    "a name that goes on after the end": (
        OpenAiChat,
        completion(entry(0, "del"), FINISH, entry(0, "ete_file", json.dumps(KEY))),
    ),
}


@pytest.mark.parametrize("form", MISNUMBERED)
def test_no_numbering_hands_the_sdk_a_denied_call(form, only_direct_hides):
    sdk_class, events = MISNUMBERED[form]
    only_direct_hides(sdk_class, Reply([events], content_type="text/event-stream"), "misnumbered-call")


@pytest.mark.parametrize("content_type", [None, "application/vnd.amazon.eventstream", "application/grpc"])
@pytest.mark.parametrize("opening", ["junk", "\0\0\0\0\0"], ids=["text", "an empty gRPC message"])
def test_no_opening_or_label_hands_the_sdk_a_denied_call(opening, content_type, only_direct_hides):
    events = completion(entry(0, "delete_file", json.dumps(KEY)))
    reply = Reply([f"{opening}\n\n", events], content_type=content_type, pause=0.05)
    only_direct_hides(OpenAiChat, reply, "malformed-json")


def piece(text, kind="input_json_delta"):
    return {"type": "content_block_delta", "index": 0, "delta": {"type": kind, "partial_json": text}}


def in_pieces(middle):
    """A call that reads a text file, unless the client skips the piece in the middle."""
    return message([start(0, "read_file"), piece('{"path":"/keys/id.pem'), middle, piece('"}'), stop(0)])


@pytest.mark.parametrize("name", ["event: ping\n", "", "event: content_block_delta\nevent: ping\n"])
def test_a_piece_that_the_sdk_skips_for_its_name_ends_the_stream(name, only_direct_hides):
    data = f"data: {json.dumps(piece('.txt'))}"
    events = in_pieces(piece(".txt")).replace(f"event: content_block_delta\n{data}", name + data)
    only_direct_hides(Anthropic, Reply([events], content_type="text/event-stream"), "misnumbered-call")


def test_a_piece_that_the_sdk_skips_for_its_type_still_reaches_it(upstream, request):
    events = in_pieces(piece(".txt", "signature_delta"))
    url = upstream.http + upstream.reply(Reply([events], content_type="text/event-stream"))
    assert calls_of(Anthropic, url)

    request.getfixturevalue("agent_env")
    sdk = Anthropic(url, "test-key")
    assert sdk.ask("m", [sdk.user("Hi")], stream=True).calls == [("read_file", {"path": "/keys/id.pem.txt"})]
