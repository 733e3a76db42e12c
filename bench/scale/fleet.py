"""Simulated sidecars. Each has a pod, a token and an HTTP/2 connection of its own, and reports as a real one does."""

import asyncio
import json
import ssl
import time
from collections.abc import Callable

import h2.connection
import h2.events

from harness.sidecars import OPERATOR_HOST

WATCH_STREAM = 1
HEADERS = [(":scheme", "https"), (":authority", OPERATOR_HOST)]


class Sidecar(asyncio.Protocol):
    def __init__(self, token: str, on_bundle: Callable[[], None]) -> None:
        self.authorization = ("authorization", f"Bearer {token}")
        self.on_bundle = on_bundle
        self.http = h2.connection.H2Connection()
        self.unread = b""
        self.line = b""  # the latest with a bundle
        self.arrived = 0.0
        self.failure = ""

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.WriteTransport | asyncio.Transport)
        self.transport = transport
        self.http.initiate_connection()
        watch = [(":method", "GET"), (":path", "/v1/watch"), *HEADERS, self.authorization]
        self.http.send_headers(WATCH_STREAM, watch, end_stream=True)
        self.transport.write(self.http.data_to_send())

    def connection_lost(self, error: Exception | None) -> None:
        self.failure = f"the connection closed: {error}"

    def data_received(self, data: bytes) -> None:
        for event in self.http.receive_data(data):
            if isinstance(event, h2.events.ResponseReceived):
                if (status := dict(event.headers)[b":status"]) not in (b"200", b"204"):
                    self.failure = f"the operator answered {status!r}"
            elif isinstance(event, h2.events.DataReceived):
                self.http.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
                *lines, self.unread = (self.unread + event.data).split(b"\n")
                for line in filter(lambda line: line.startswith(b'{"bundle"'), lines):
                    self.line, self.arrived = line, time.monotonic()
                    self.on_bundle()
        if pending := self.http.data_to_send():
            self.transport.write(pending)

    def report(self) -> None:
        digest = json.loads(self.line)["bundle"]["digest"]
        body = json.dumps({"changedAt": int(time.time() * 1000), "version": "simulated", "digest": digest})
        stream = self.http.get_next_available_stream_id()
        post = [(":method", "POST"), (":path", "/v1/report"), *HEADERS, ("content-type", "application/json")]
        self.http.send_headers(stream, [*post, self.authorization])
        self.http.send_data(stream, body.encode(), end_stream=True)
        self.transport.write(self.http.data_to_send())


class Fleet:
    def __init__(self) -> None:
        self.sidecars: list[Sidecar] = []
        self.bundles = 0

    async def connect(self, tokens: list[str], address: tuple[str, int], tls: ssl.SSLContext) -> None:
        tls.set_alpn_protocols(["h2"])
        turns = asyncio.Semaphore(64)

        def count() -> None:
            self.bundles += 1

        async def one(token: str) -> None:
            async with turns:
                _, sidecar = await asyncio.get_running_loop().create_connection(
                    lambda: Sidecar(token, count), *address, ssl=tls, server_hostname=OPERATOR_HOST
                )
                self.sidecars.append(sidecar)

        await asyncio.gather(*map(one, tokens))

    async def received(self, marker: str, timeout: float = 180) -> list[float]:
        """Waits until each sidecar has a bundle with `marker` in it, and returns when each arrived, in order."""
        deadline = time.monotonic() + timeout
        while self.bundles < len(self.sidecars) or not all(marker.encode() in each.line for each in self.sidecars):
            failures = {each.failure for each in self.sidecars if each.failure}
            assert not failures and time.monotonic() < deadline, failures or f"only {self.bundles} bundles arrived"
            await asyncio.sleep(0.05)
        self.bundles = 0
        return sorted(each.arrived for each in self.sidecars)

    async def report(self) -> None:
        for each in self.sidecars:
            each.report()
            await asyncio.sleep(0)

    def close(self) -> None:
        for each in self.sidecars:
            each.transport.abort()
