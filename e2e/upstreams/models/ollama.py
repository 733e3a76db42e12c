"""Ollama's own `/api/chat` and `/api/generate`. They stream JSON lines by default, and each call comes whole."""

from ..inline import json_lines, json_reply, streamed
from ..script import Json, Received, Reply, Turn
from .deltas import pieces


def respond(request: Received, turn: Turn) -> Reply:
    def line(text: str, calls: list[Json]) -> Json:
        message = {"role": "assistant", "content": text} | ({"tool_calls": calls} if calls else {})
        said: Json = {"message": message} if request.path == "/api/chat" else {"response": text}
        return {"model": request.json()["model"], "created_at": "2026-01-01T00:00:00Z", **said, "done": False}

    calls = [
        {"function": {"index": index, "name": name, "arguments": arguments}}
        for index, (name, arguments) in enumerate(turn.calls)
    ]
    end = {"done": True, "done_reason": "stop", "prompt_eval_count": 9, "eval_count": 12}
    if not request.json().get("stream", True):
        return json_reply(line(turn.text, calls) | end)
    lines = [line(piece, []) for piece in pieces(turn, turn.text)] + [line("", [call]) for call in calls]
    return streamed(json_lines([*lines, line("", []) | end]), "application/x-ndjson")
