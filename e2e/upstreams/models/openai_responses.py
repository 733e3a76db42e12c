"""OpenAI's Responses, whose stream repeats each value in its `.done` and `completed` events."""

from collections.abc import Iterator

from ..exchange import sse
from ..script import Json, Turn
from .deltas import Event, arguments_text, pieces


def whole(turn: Turn, model: str) -> Json:
    output: list[Json] = []
    if turn.thinking:
        summary = [{"type": "summary_text", "text": turn.thinking}]
        output.append({"id": "rs_1", "type": "reasoning", "summary": summary, "encrypted_content": turn.signature})
    if turn.text:
        content = [{"type": "output_text", "text": turn.text, "annotations": []}]
        output.append(
            {"id": "msg_1", "type": "message", "status": "completed", "role": "assistant", "content": content}
        )
    output += [
        {
            "id": f"fc_{index}",
            "type": "function_call",
            "status": "completed",
            "call_id": f"call_{index}",
            "name": name,
            "arguments": arguments_text(arguments),
        }
        for index, (name, arguments) in enumerate(turn.calls)
    ]
    return {
        "id": "resp_1",
        "object": "response",
        "created_at": 1700000000,
        "status": "completed",
        "model": model,
        "output": output,
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }


def events(turn: Turn, model: str) -> Iterator[Event]:
    for number, (name, fields) in enumerate(_steps(turn, whole(turn, model))):
        kind = f"response.{name}"
        yield Event(sse({"type": kind, "sequence_number": number} | fields, kind), name == "output_text.delta")


def _steps(turn: Turn, response: Json) -> Iterator[tuple[str, Json]]:
    started = {"response": response | {"status": "in_progress", "output": []}}
    yield "created", started
    yield "in_progress", started
    for index, item in enumerate(response["output"]):
        at = {"item_id": item["id"], "output_index": index}
        empty: Json = {"reasoning": {"summary": []}, "message": {"content": []}, "function_call": {"arguments": ""}}
        yield (
            "output_item.added",
            {"output_index": index, "item": item | empty[item["type"]] | {"status": "in_progress"}},
        )
        if item["type"] == "reasoning":
            where = at | {"summary_index": 0}
            yield from _part(turn, "reasoning_summary_part", "reasoning_summary_text", where, item["summary"][0])
        elif item["type"] == "message":
            where = at | {"content_index": 0, "logprobs": []}
            yield from _part(turn, "content_part", "output_text", where, item["content"][0])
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
