"""MCP's two HTTP transports: Streamable HTTP at `/mcp`, and at `/sse` the first one, which replies on its GET."""

import asyncio
import uuid
from collections.abc import AsyncIterator

from ..exchange import Exchange, sse
from ..state import State
from .server import answer


class McpOverHttp:
    def __init__(self, state: State) -> None:
        self._state = state
        self._sessions: dict[str, asyncio.Queue[bytes]] = {}

    async def serve(self, exchange: Exchange) -> None:
        transport, _, name = exchange.path[1:].partition("/")
        match transport, exchange.request.method:
            case "sse", "GET":
                await exchange.stream(self._session(exchange.path), "text/event-stream")
            case _, "POST":
                await self._post(exchange, name)
            case _:
                await exchange.send(b"", None, 200 if exchange.request.method == "DELETE" else 405)

    async def _post(self, exchange: Exchange, name: str) -> None:
        script = self._state.mcp[name]
        try:
            message = exchange.request.json()
        except ValueError:
            error = {"code": -32700, "message": "Parse error"}
            await exchange.send_json({"jsonrpc": "2.0", "id": None, "error": error}, 400)
            return
        reply = answer(script, message)
        session = self._sessions.get(exchange.request.path.partition("?session=")[2])
        if session and reply:
            session.put_nowait(sse(reply, "message"))
        if session or not reply:
            await exchange.send(b"", None, 202)
            return
        opening = isinstance(message, dict) and message.get("method") == "initialize"
        headers = {"mcp-session-id": str(uuid.uuid4())} if opening else {}
        if script.sse:
            await exchange.stream(_once(sse(reply, "message")), "text/event-stream", headers=headers)
        else:
            await exchange.send_json(reply, headers=headers)

    async def _session(self, path: str) -> AsyncIterator[bytes]:
        session = str(uuid.uuid4())
        queue = self._sessions[session] = asyncio.Queue()
        try:
            yield f"event: endpoint\ndata: {path}?session={session}\n\n".encode()
            while True:
                yield await queue.get()
        finally:
            del self._sessions[session]


async def _once(chunk: bytes) -> AsyncIterator[bytes]:
    yield chunk
