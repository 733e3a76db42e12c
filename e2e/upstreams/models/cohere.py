"""Cohere's chat: version 2 streams events, and version 1 JSON lines that end with the whole answer once more."""

from collections.abc import Iterator, Sequence

from ..exchange import sse
from ..inline import json_lines, json_reply, streamed
from ..script import Json, Received, Reply, Turn
from .deltas import arguments_text, pieces


def respond(request: Received, turn: Turn, citations: Sequence[Json] = ()) -> Reply:
    body = request.json()
    if request.path == "/v1/chat":
        whole = _whole_v1(body, turn, citations)
        lines = json_lines({"is_finished": "response" in event} | event for event in _events_v1(turn, whole))
        return streamed(lines, "application/stream+json") if body.get("stream") else json_reply(whole)
    whole = _whole_v2(turn, citations)
    events = [sse(event, event["type"]) for event in _events_v2(turn, whole)]
    return streamed([*events, b"data: [DONE]\n\n"]) if body.get("stream") else json_reply(whole)


def _whole_v2(turn: Turn, citations: Sequence[Json]) -> Json:
    calls = [
        {"id": f"call_{index}", "type": "function", "function": {"name": name, "arguments": arguments_text(arguments)}}
        for index, (name, arguments) in enumerate(turn.calls)
    ]
    message = {
        "role": "assistant",
        "tool_plan": turn.thinking,
        "content": turn.text and [{"type": "text", "text": turn.text}],
        "tool_calls": calls,
        "citations": [citation | {"sources": [], "type": "TEXT_CONTENT"} for citation in citations],
    }
    finish = "TOOL_CALL" if calls else "COMPLETE"
    return {"id": "one", "message": {key: value for key, value in message.items() if value}, "finish_reason": finish}


def _events_v2(turn: Turn, whole: Json) -> Iterator[Json]:
    def event(kind: str, index: int | None, **message: object) -> Json:
        at = {} if index is None else {"index": index}
        return {"type": kind, **at, **({"delta": {"message": message}} if message else {})}

    empty: Json = {"content": [], "tool_plan": "", "tool_calls": [], "citations": []}
    yield {"id": whole["id"]} | event("message-start", None, role="assistant", **empty)
    for piece in pieces(turn, turn.thinking):
        yield event("tool-plan-delta", None, tool_plan=piece)
    if turn.text:
        yield event("content-start", 0, content={"type": "text", "text": ""})
        for piece in pieces(turn, turn.text):
            yield event("content-delta", 0, content={"text": piece})
        for index, citation in enumerate(whole["message"].get("citations", [])):
            yield event("citation-start", index, citations=citation)
            yield event("citation-end", index)
        yield event("content-end", 0)
    for index, call in enumerate(whole["message"].get("tool_calls", [])):
        yield event("tool-call-start", index, tool_calls=call | {"function": call["function"] | {"arguments": ""}})
        for piece in pieces(turn, call["function"]["arguments"]):
            yield event("tool-call-delta", index, tool_calls={"function": {"arguments": piece}})
        yield event("tool-call-end", index)
    yield {"type": "message-end", "delta": {"finish_reason": whole["finish_reason"]}}


def _whole_v1(body: Json, turn: Turn, citations: Sequence[Json]) -> Json:
    calls = [{"name": name, "parameters": arguments} for name, arguments in turn.calls]
    called: Json = {"tool_calls": calls} if calls else {}
    cited = {"citations": [citation | {"document_ids": ["doc_0"]} for citation in citations]} if citations else {}
    history = [*body.get("chat_history", []), {"role": "USER", "message": body["message"]}]
    history.append({"role": "CHATBOT", "message": turn.text, **called})
    ids = {"response_id": "one", "generation_id": "one"}
    return {**ids, "text": turn.text, "chat_history": history, "finish_reason": "COMPLETE", **called, **cited}


def _events_v1(turn: Turn, whole: Json) -> Iterator[Json]:
    yield {"event_type": "stream-start", "generation_id": whole["generation_id"]}
    for piece in pieces(turn, turn.text):
        yield {"event_type": "text-generation", "text": piece}
    if "citations" in whole:
        yield {"event_type": "citation-generation", "citations": whole["citations"]}
    for index, (name, arguments) in enumerate(turn.calls):
        yield {"event_type": "tool-calls-chunk", "tool_call_delta": {"index": index, "name": name}}
        for piece in pieces(turn, arguments_text(arguments)):
            yield {"event_type": "tool-calls-chunk", "tool_call_delta": {"index": index, "parameters": piece}}
    if turn.calls:
        yield {"event_type": "tool-calls-generation", "tool_calls": whole["tool_calls"]}
    yield {"event_type": "stream-end", "response": whole, "finish_reason": "COMPLETE"}
