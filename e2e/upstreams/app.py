"""Routes each HTTP request and WebSocket to the server that it is for."""

import asyncio
import contextlib
import dataclasses
import random
from collections.abc import AsyncIterator

from . import models
from .coding import server as coding
from .codings import ENCODERS
from .exchange import Exchange, Receive, Send, describe
from .mcp.http import McpOverHttp
from .script import Job, Json, McpScript, Reply, Step, Turn, dumps, loads
from .sources import Sources
from .state import State

#: `/bytes/N` repeats this.
BLOCK = random.Random(0).randbytes(1 << 16)


class _AbortError(Exception):
    """Leaves a reply unfinished, so that the server breaks the connection."""


class App:
    def __init__(self, state: State, sources: Sources) -> None:
        self._state = state
        self._sources = sources
        self._mcp = McpOverHttp(state)

    async def __call__(self, scope: Json, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket" and coding.is_for_provider(self._state, describe(scope)):
            await coding.serve_websocket(self._state, scope, receive, send)
        elif scope["type"] == "websocket":
            await self._websocket(scope, receive, send)
        elif scope["type"] == "http":
            exchange = Exchange(scope, receive, send)
            await exchange.read()
            if exchange.path.startswith("/_control/"):
                await self._control(exchange)
            else:
                self._state.record(exchange.request)
                await self._route(exchange)

    async def _route(self, exchange: Exchange) -> None:
        request = exchange.request
        match exchange.path.split("/")[1:]:
            case _ if coding.is_for_provider(self._state, request):
                await coding.serve(self._state, exchange)
            case ["reply", name, *_]:
                await self._reply(exchange, self._state.replies[name])
            case ["mcp" | "sse", *_]:
                await self._mcp.serve(exchange)
            case ["git" | "simple", *_]:
                await self._sources.serve(exchange)
            case ["bytes", size]:
                await exchange.stream(_filler(int(size)), "application/octet-stream", headers={"content-length": size})
            case _ if request.method == "POST" and (api := models.api_for(exchange.path)):
                await models.serve(self._state, api, exchange)
            case _:
                await exchange.send(request.body, request.headers.get("content-type", "text/plain"))

    async def _control(self, exchange: Exchange) -> None:
        state = self._state
        value = loads(exchange.request.body or b"null")
        answer = None
        match exchange.request.method, *exchange.path.split("/")[2:]:
            case "PUT", "replies", name:
                state.replies[name] = Reply(**value)
            case "PUT", "models", name:
                state.models[name] = [Turn(**turn) for turn in value]
            case "PUT", "jobs", name:
                state.jobs[name] = Job(**value | {"steps": [Step(**step) for step in value["steps"]]})
            case "PUT", "mcp", name:
                state.mcp[name] = McpScript(**value)
            case "PUT", "gates", name:
                state.gates[name].set()
            case "GET", "received":
                answer = list(state.received)
            case "DELETE", "received":
                state.received.clear()
            case _:
                await exchange.send_json("no such control", 404)
                return
        await exchange.send(dumps(answer), "application/json")

    async def _reply(self, exchange: Exchange, reply: Reply) -> None:
        items = reply.body if isinstance(reply.body, list) else [reply.body]
        parts = [item.encode() if isinstance(item, str) else item for item in items]
        headers = dict(reply.headers)
        if reply.coding:
            parts = [ENCODERS[reply.coding](b"".join(parts))]
            headers["content-encoding"] = reply.coding
        if not (isinstance(reply.body, list) or reply.gate or reply.abort):
            await exchange.send(parts[0], reply.content_type, reply.status, headers)
            return

        async def chunks() -> AsyncIterator[bytes]:
            for index, part in enumerate(parts, 1):
                if reply.gate and index == len(parts):
                    await self._state.gates[reply.gate].wait()
                yield part
                await asyncio.sleep(reply.pause)
            if reply.abort:
                raise _AbortError

        with contextlib.suppress(_AbortError):
            await exchange.stream(chunks(), reply.content_type, reply.status, headers)

    async def _websocket(self, scope: Json, receive: Receive, send: Send) -> None:
        """Echoes. At `/reply/NAME` it first sends that reply's items as messages."""
        head = describe(scope)
        await receive()
        await send({"type": "websocket.accept", "subprotocol": next(iter(scope["subprotocols"]), None)})
        if reply := self._state.replies.get(scope["path"].removeprefix("/reply/")):
            for item in reply.body if isinstance(reply.body, list) else [reply.body]:
                await send({"type": "websocket.send", "text" if isinstance(item, str) else "bytes": item})
        while (message := await receive())["type"] == "websocket.receive":
            body = message.get("bytes") or (message.get("text") or "").encode()
            self._state.record(dataclasses.replace(head, body=body))
            await send(message | {"type": "websocket.send"})


async def _filler(size: int) -> AsyncIterator[bytes]:
    for sent in range(0, size, len(BLOCK)):
        yield BLOCK[: size - sent]
