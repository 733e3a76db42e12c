"""One HTTP request and its reply, over ASGI."""

import asyncio
import json
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any

from .codings import DECODERS
from .script import Json, Received

Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]


def describe(scope: Json) -> Received:
    """The head of a request or of a WebSocket handshake."""
    headers: dict[str, str] = {}
    for raw_name, raw_value in scope["headers"]:
        name, value = raw_name.decode(), raw_value.decode("latin-1")
        headers[name] = f"{headers[name]}, {value}" if name in headers else value
    query = b"?" + scope["query_string"] if scope["query_string"] else b""
    return Received(
        method=scope.get("method", "WEBSOCKET"),
        path=(scope["raw_path"] + query).decode("latin-1"),
        headers=headers,
        http_version=scope["http_version"],
        tls=scope["scheme"] in ("https", "wss"),
        client_port=scope["client"][1],
    )


def to_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":")).encode(errors="backslashreplace")


def sse(data: object, event: str | None = None) -> bytes:
    return (f"event: {event}\n".encode() if event else b"") + b"data: " + to_json(data) + b"\n\n"


class Exchange:
    def __init__(self, scope: Json, receive: Receive, send: Send) -> None:
        self.request = describe(scope)
        self.path: str = scope["path"]
        self._receive = receive
        self._send = send

    async def read(self) -> None:
        """Reads the body, or as much of it as comes."""
        parts = []
        while True:
            message = await self._receive()
            parts.append(message.get("body", b""))
            if not message.get("more_body"):
                break
        request = self.request
        request.abandoned = message["type"] == "http.disconnect"
        request.body = b"".join(parts)
        decode = DECODERS.get(request.headers.get("content-encoding", "").lower())
        if decode and not request.abandoned:
            request.encoded, request.body = request.body, decode(request.body)

    async def send(
        self, body: bytes, content_type: str | None, status: int = 200, headers: dict[str, str] | None = None
    ) -> None:
        await self._start(status, content_type, {"content-length": str(len(body))} | (headers or {}))
        await self._send({"type": "http.response.body", "body": body})

    async def send_json(self, value: object, status: int = 200, headers: dict[str, str] | None = None) -> None:
        await self.send(to_json(value), "application/json", status, headers)

    async def stream(
        self,
        chunks: AsyncIterator[bytes],
        content_type: str | None,
        status: int = 200,
        headers: dict[str, str] | None = None,
    ) -> None:
        """Sends each chunk as it comes, and notes in the record if the peer leaves first."""

        async def write() -> None:
            await self._start(status, content_type, headers or {})
            async for chunk in chunks:
                await self._send({"type": "http.response.body", "body": chunk, "more_body": True})

        writing = asyncio.ensure_future(write())
        leaving = asyncio.ensure_future(self._receive())
        try:
            await asyncio.wait([writing, leaving], return_when=asyncio.FIRST_COMPLETED)
            if writing.done():
                writing.result()
                await self._send({"type": "http.response.body"})
        finally:
            self.request.abandoned = not writing.done()
            writing.cancel()
            leaving.cancel()

    async def _start(self, status: int, content_type: str | None, headers: dict[str, str]) -> None:
        if content_type:
            headers = {"content-type": content_type} | headers
        pairs = [(name.lower().encode(), value.encode()) for name, value in headers.items()]
        await self._send({"type": "http.response.start", "status": status, "headers": pairs})
