"""OpenAI's Responses, whose stream repeats each value in its `.done` and `completed` events."""

from collections.abc import Iterator

from ..exchange import sse
from ..script import Json, Turn
from .deltas import Event, arguments_text, pieces

#: By type, the fields of an item before its deltas.
_EMPTY: Json = {
    "reasoning": {"summary": []},
    "message": {"content": []},
    "function_call": {"arguments": ""},
    "custom_tool_call": {"input": ""},
}
_USAGE = {
    "input_tokens": 9,
    "input_tokens_details": {"cached_tokens": 0},
    "output_tokens": 12,
    "output_tokens_details": {"reasoning_tokens": 0},
    "total_tokens": 21,
}


def whole(turn: Turn, model: str) -> Json:
    output: list[Json] = []
    if turn.thinking:
        summary = [{"type": "summary_text", "text": turn.thinking}]
        output.append(
            {"id": f"rs_{turn.id}1", "type": "reasoning", "summary": summary, "encrypted_content": turn.signature}
        )
    if turn.text:
        content = [{"type": "output_text", "text": turn.text, "annotations": []}]
        output.append(
            {"id": f"msg_{turn.id}1", "type": "message", "status": "completed", "role": "assistant", "content": content}
        )
    output += [_call(f"{turn.id}{index}", *call) for index, call in enumerate(turn.calls)]
    return {
        "id": f"resp_{turn.id}1",
        "object": "response",
        "created_at": 1700000000,
        "status": "completed",
        "model": model,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
        "usage": _USAGE,
    }


def events(turn: Turn, model: str) -> Iterator[Event]:
    for message in messages(turn, model):
        yield Event(sse(message, message["type"]), message["type"] == "response.output_text.delta")


def messages(turn: Turn, model: str) -> Iterator[Json]:
    """The events as a WebSocket carries them."""
    for number, (name, fields) in enumerate(_steps(turn, whole(turn, model))):
        yield {"type": f"response.{name}", "sequence_number": number} | fields


def _call(suffix: str, name: str, arguments: Json | str) -> Json:
    call = {"status": "completed", "call_id": f"call_{suffix}", "name": name}
    if isinstance(arguments, str):
        return {"id": f"ctc_{suffix}", "type": "custom_tool_call", **call, "input": arguments}
    return {"id": f"fc_{suffix}", "type": "function_call", **call, "arguments": arguments_text(arguments)}


def _steps(turn: Turn, response: Json) -> Iterator[tuple[str, Json]]:
    started = {"response": response | {"status": "in_progress", "output": []}}
    yield "created", started
    yield "in_progress", started
    for index, item in enumerate(response["output"]):
        at = {"item_id": item["id"], "output_index": index}
        yield (
            "output_item.added",
            {"output_index": index, "item": item | _EMPTY[item["type"]] | {"status": "in_progress"}},
        )
        if item["type"] == "reasoning":
            where = at | {"summary_index": 0}
            yield from _part(turn, "reasoning_summary_part", "reasoning_summary_text", where, item["summary"][0])
        elif item["type"] == "message":
            where = at | {"content_index": 0, "logprobs": []}
            yield from _part(turn, "content_part", "output_text", where, item["content"][0])
        elif item["type"] == "custom_tool_call":
            for piece in pieces(turn, item["input"]):
                yield "custom_tool_call_input.delta", at | {"delta": piece}
            yield "custom_tool_call_input.done", at | {"input": item["input"]}
        else:
            for piece in pieces(turn, item["arguments"]):
                yield "function_call_arguments.delta", at | {"delta": piece}
            yield "function_call_arguments.done", at | {"name": item["name"], "arguments": item["arguments"]}
        yield "output_item.done", {"output_index": index, "item": item}
    yield "completed", {"response": response}


def _part(turn: Turn, part_event: str, text_event: str, at: Json, part: Json) -> Iterator[tuple[str, Json]]:
    yield f"{part_event}.added", at | {"part": part | {"text": ""}}
    for piece in pieces(turn, part["text"]):
        yield f"{text_event}.delta", at | {"delta": piece}
    yield f"{text_event}.done", at | {"text": part["text"]}
    yield f"{part_event}.done", at | {"part": part}
