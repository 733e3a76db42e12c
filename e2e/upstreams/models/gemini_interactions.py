"""Gemini's Interactions, whose answer is a list of steps."""

from collections.abc import Iterator, Sequence

from ..exchange import sse
from ..inline import json_reply, streamed
from ..script import Json, Received, Reply, Turn
from .deltas import arguments_text, pieces


def respond(request: Received, turn: Turn, annotations: Sequence[Json] = ()) -> Reply:
    text = {"type": "text", "text": turn.text} | ({"annotations": annotations} if annotations else {})
    steps: list[Json] = [{"type": "model_output", "content": [text]}] if turn.text else []
    for index, (name, arguments) in enumerate(turn.calls):
        steps.append({"type": "function_call", "id": f"call_{index}", "name": name, "arguments": arguments})
    status = "requires_action" if turn.calls else "completed"
    head = {"id": "v1_one", "object": "interaction", "model": request.json()["model"], "status": status}
    if not request.json().get("stream"):
        return json_reply(head | {"steps": steps})
    events = [sse(fields | {"event_type": kind}, kind) for kind, fields in _events(turn, head, steps, annotations)]
    return streamed([*events, b"event: done\ndata: [DONE]\n\n"])


def _events(turn: Turn, head: Json, steps: list[Json], annotations: Sequence[Json]) -> Iterator[tuple[str, Json]]:
    yield "interaction.created", {"interaction": head | {"status": "in_progress"}}
    yield "interaction.status_update", {"interaction_id": head["id"], "status": "in_progress"}
    for index, step in enumerate(steps):
        start: Json
        deltas: list[Json]
        if step["type"] == "function_call":
            start = step | {"arguments": {}}
            arguments = pieces(turn, arguments_text(step["arguments"]))
            deltas = [{"type": "arguments_delta", "arguments": piece} for piece in arguments]
        else:
            start = {"type": "model_output"}
            deltas = [{"type": "text", "text": piece} for piece in pieces(turn, turn.text)]
            deltas += [{"type": "text_annotation_delta", "annotations": annotations}] if annotations else []
        yield "step.start", {"index": index, "step": start}
        for delta in deltas:
            yield "step.delta", {"index": index, "delta": delta}
        yield "step.stop", {"index": index}
    yield "interaction.completed", {"interaction": head}
