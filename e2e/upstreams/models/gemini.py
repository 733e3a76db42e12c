"""Gemini's generateContent, which streams either as events or as one JSON array."""

import json
from collections.abc import Iterator

from ..exchange import to_json
from ..script import Json, Turn
from .deltas import Event, pieces


def whole(turn: Turn, model: str) -> Json:
    return _response(model, _parts(turn, [turn.text] if turn.text else []), last=True)


def events(turn: Turn, model: str) -> Iterator[Event]:
    for response, is_text in _responses(turn, model):
        yield Event(b"data: " + to_json(response) + b"\r\n\r\n", is_text)


def array(turn: Turn, model: str) -> Iterator[Event]:
    for index, (response, is_text) in enumerate(_responses(turn, model)):
        yield Event((b",\r\n" if index else b"[") + json.dumps(response, indent=2).encode(), is_text)
    yield Event(b"]")


def _responses(turn: Turn, model: str) -> Iterator[tuple[Json, bool]]:
    parts = _parts(turn, pieces(turn, turn.text))
    for index, part in enumerate(parts, 1):
        yield _response(model, [part], last=index == len(parts)), part.keys() == {"text"}


def _parts(turn: Turn, texts: list[str]) -> list[Json]:
    thought = [{"text": turn.thinking, "thought": True, "thoughtSignature": turn.signature}] if turn.thinking else []
    calls = [{"functionCall": {"name": name, "args": arguments}} for name, arguments in turn.calls]
    return [*thought, *({"text": text} for text in texts), *calls]


def _response(model: str, parts: list[Json], *, last: bool) -> Json:
    candidate: Json = {"content": {"parts": parts, "role": "model"}, "index": 0}
    if last:
        candidate["finishReason"] = "STOP"
    usage = {"promptTokenCount": 9, "candidatesTokenCount": 12, "totalTokenCount": 21}
    return {"candidates": [candidate], "usageMetadata": usage, "modelVersion": model, "responseId": "r1"}
