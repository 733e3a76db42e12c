"""Scripted models behind the four model APIs. Each API's module renders a `Turn` whole and as a stream."""

import asyncio
import dataclasses
import json
from collections.abc import AsyncIterator, Iterator
from typing import Any, Protocol

from ..exchange import Exchange, to_json
from ..script import INPUT, Json, Turn
from ..state import State
from . import anthropic, gemini, openai_chat, openai_responses
from .deltas import Event


class Api(Protocol):
    def whole(self, turn: Turn, model: str) -> Json: ...

    def events(self, turn: Turn, model: str) -> Iterator[Event]: ...


def api_for(path: str) -> Api | None:
    endings: dict[str, Api] = {
        "/chat/completions": openai_chat,
        "/responses": openai_responses,
        "/messages": anthropic,
        ":generateContent": gemini,
        ":streamGenerateContent": gemini,
    }
    return next((api for ending, api in endings.items() if path.endswith(ending)), None)


async def serve(state: State, api: Api, exchange: Exchange) -> None:
    """Answers with the model's next turn. A model that has no script repeats what it was told."""
    body = exchange.request.json()
    turns = state.models.get(_model(body, exchange.path)) or [Turn(INPUT)]
    turn = with_input(turns.pop(0) if len(turns) > 1 else turns[0], _last_text(body))
    await answer(state, api, exchange, turn)


async def answer(state: State, api: Api, exchange: Exchange, turn: Turn) -> None:
    """Sends a turn, whole or streamed as the request asks."""
    body = exchange.request.json()
    model = _model(body, exchange.path)
    if not (body.get("stream") or exchange.path.endswith(":streamGenerateContent")):
        await exchange.send_json(api.whole(turn, model))
    elif api is gemini and "alt=sse" not in exchange.request.path:
        await exchange.stream(_paced(state, turn, gemini.array(turn, model)), "application/json")
    else:
        await exchange.stream(_paced(state, turn, api.events(turn, model)), "text/event-stream; charset=utf-8")


def _model(body: Json, path: str) -> str:
    return body.get("model") or path.rpartition("/")[2].partition(":")[0]


async def _paced(state: State, turn: Turn, events: Iterator[Event]) -> AsyncIterator[bytes]:
    for event in events:
        size = turn.chunk or len(event.wire)
        for start in range(0, len(event.wire), size):
            yield event.wire[start : start + size]
            await asyncio.sleep(0)
        if turn.gate and event.is_text:
            await state.gates[turn.gate].wait()


def with_input(turn: Turn, text: str) -> Turn:
    escaped = to_json(text)[1:-1]
    return dataclasses.replace(
        turn,
        text=turn.text.replace(INPUT, text),
        thinking=turn.thinking.replace(INPUT, text),
        calls=json.loads(to_json(turn.calls).replace(INPUT.encode(), escaped)),
    )


def _last_text(value: Any) -> str:
    if isinstance(value, list):
        return _last_text(value[-1]) if value else ""
    if isinstance(value, dict):
        keys = ("messages", "input", "contents", "content", "parts", "text", "output", "functionResponse", "response")
        return next((_last_text(value[key]) for key in keys if key in value), "")
    return value if isinstance(value, str) else ""
