"""Serves the model over TLS, with embeddings and a sink for traces.

Usage: python -m frameworks.model JOURNAL TLS_FOLDER HOST PORT
"""

import asyncio
import re
import sys
import uuid
import zlib
from collections.abc import AsyncIterator
from pathlib import Path
from typing import Any, cast

from hypercorn.asyncio import serve
from hypercorn.config import Config

from upstreams import models
from upstreams.exchange import Exchange, Receive, Send, to_json
from upstreams.script import Json

from ..journal import Journal
from .conversation import Conversation
from .script import answer

_DIMENSIONS = 256
_FIXED_ID = re.compile(rb'"((?:call|toolu|fc|msg|resp)_\d+|chatcmpl-\d+)"')


def _embedding(text: str | list[int]) -> list[float]:
    """Counts words or token ids, so that texts which share some are near each other."""
    vector = [0.0] * _DIMENSIONS
    for word in re.findall(r"\w+", str(text).lower()):
        vector[zlib.crc32(word.encode()) % _DIMENSIONS] += 1
    return vector


def _embeddings(request: Json) -> Json:
    texts = [request["input"]] if isinstance(request["input"], str) else request["input"]
    data = [{"object": "embedding", "index": at, "embedding": _embedding(text)} for at, text in enumerate(texts)]
    return {"object": "list", "model": request["model"], "data": data, "usage": {"prompt_tokens": 9, "total_tokens": 9}}


async def _complete(api: models.Api, exchange: Exchange) -> None:
    request = exchange.request.json()
    turn = answer(Conversation.of(request))
    suffix = uuid.uuid4().hex[:12].encode()

    def with_own_ids(wire: bytes) -> bytes:
        """The frameworks take two messages or calls with one id for the same."""
        return _FIXED_ID.sub(lambda found: b'"%s%s"' % (found[1], suffix), wire)

    async def events() -> AsyncIterator[bytes]:
        for event in api.events(turn, request["model"]):
            yield with_own_ids(event.wire)

    if request.get("stream"):
        await exchange.stream(events(), "text/event-stream")
    else:
        await exchange.send(with_own_ids(to_json(api.whole(turn, request["model"]))), "application/json")


class App:
    def __init__(self, journal: Journal) -> None:
        self._journal = journal

    async def __call__(self, scope: Json, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        exchange = Exchange(scope, receive, send)
        await exchange.read()
        request = exchange.request
        self._journal.add(path=exchange.path, headers=request.headers, body=request.json())
        if api := models.api_for(exchange.path):
            await _complete(api, exchange)
        elif exchange.path.endswith("/embeddings"):
            await exchange.send_json(_embeddings(request.json()))
        else:
            await exchange.send_json({})


def main(journal: str, tls_folder: str, host: str, port: str) -> None:
    config = Config.from_mapping(
        bind=[f"{host}:{port}"], certfile=f"{tls_folder}/tls.crt", keyfile=f"{tls_folder}/tls.key", loglevel="ERROR"
    )
    asyncio.run(serve(cast(Any, App(Journal(Path(journal)))), config, mode="asgi"))


if __name__ == "__main__":
    main(*sys.argv[1:])
