"""OpenAI's Chat Completions."""

from collections.abc import Iterator

from ..exchange import sse
from ..script import Json, Turn
from .deltas import Event, arguments_text, pieces

_USAGE = {"prompt_tokens": 9, "completion_tokens": 12, "total_tokens": 21}


def whole(turn: Turn, model: str) -> Json:
    message: Json = {"role": "assistant", "content": turn.text or None, "refusal": None}
    if turn.calls:
        message["tool_calls"] = [_call(i, name, arguments_text(args)) for i, (name, args) in enumerate(turn.calls)]
    choice = {"index": 0, "message": message, "logprobs": None, "finish_reason": _finish(turn)}
    return _envelope("chat.completion", model, [choice]) | {"usage": _USAGE}


def events(turn: Turn, model: str) -> Iterator[Event]:
    def chunk(delta: Json, finish: str | None = None) -> Event:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish}
        return Event(sse(_envelope("chat.completion.chunk", model, [choice])), bool(delta.get("content")))

    yield chunk({"role": "assistant", "content": ""})
    for piece in pieces(turn, turn.text):
        yield chunk({"content": piece})
    for index, (name, arguments) in enumerate(turn.calls):
        yield chunk({"tool_calls": [{"index": index} | _call(index, name, "")]})
        for piece in pieces(turn, arguments_text(arguments)):
            yield chunk({"tool_calls": [{"index": index, "function": {"arguments": piece}}]})
    yield chunk({}, _finish(turn))
    yield Event(sse(_envelope("chat.completion.chunk", model, []) | {"usage": _USAGE}))
    yield Event(b"data: [DONE]\n\n")


def _envelope(kind: str, model: str, choices: list[Json]) -> Json:
    return {"id": "chatcmpl-1", "object": kind, "created": 1700000000, "model": model, "choices": choices}


def _call(index: int, name: str, arguments: str) -> Json:
    return {"id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": arguments}}


def _finish(turn: Turn) -> str:
    return "tool_calls" if turn.calls else "stop"
