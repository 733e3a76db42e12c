"""Anthropic's Messages."""

from collections.abc import Iterator

from ..exchange import sse
from ..script import Json, Turn
from .deltas import Event, arguments_text, pieces


def whole(turn: Turn, model: str) -> Json:
    content: list[Json] = []
    if turn.thinking:
        content.append({"type": "thinking", "thinking": turn.thinking, "signature": turn.signature})
    if turn.text:
        content.append({"type": "text", "text": turn.text})
    for index, (name, arguments) in enumerate(turn.calls):
        content.append({"type": "tool_use", "id": f"toolu_{turn.id}{index}", "name": name, "input": arguments})
    return {
        "id": f"msg_{turn.id}1",
        "type": "message",
        "role": "assistant",
        "model": model,
        "content": content,
        "stop_reason": "tool_use" if turn.calls else "end_turn",
        "stop_sequence": None,
        "usage": {"input_tokens": 9, "output_tokens": 12},
    }


def events(turn: Turn, model: str) -> Iterator[Event]:
    message = whole(turn, model)
    yield _event("message_start", message=message | {"content": [], "stop_reason": None})
    yield _event("ping")
    for index, block in enumerate(message["content"]):
        empty, deltas = _streamed(turn, block)
        yield _event("content_block_start", index=index, content_block=block | empty)
        for delta in deltas:
            yield _event("content_block_delta", index=index, delta=delta)._replace(is_text="text" in delta)
        yield _event("content_block_stop", index=index)
    ending = {"stop_reason": message["stop_reason"], "stop_sequence": None}
    yield _event("message_delta", delta=ending, usage={"output_tokens": 12})
    yield _event("message_stop")


def _streamed(turn: Turn, block: Json) -> tuple[Json, list[Json]]:
    """The fields with which a block starts, and the deltas that fill it."""
    if block["type"] == "text":
        return {"text": ""}, [{"type": "text_delta", "text": piece} for piece in pieces(turn, block["text"])]
    if block["type"] == "thinking":
        deltas = [{"type": "thinking_delta", "thinking": piece} for piece in pieces(turn, block["thinking"])]
        return {"thinking": "", "signature": ""}, [*deltas, {"type": "signature_delta", "signature": turn.signature}]
    parts = ["", *pieces(turn, arguments_text(block["input"]))]
    return {"input": {}}, [{"type": "input_json_delta", "partial_json": piece} for piece in parts]


def _event(kind: str, **fields: object) -> Event:
    return Event(sse({"type": kind} | fields, kind))
