"""An HTTP/1.1 client for loopback. Unlike wrk it can open a tunnel, and unlike httpx it costs less than the proxy."""

import functools
import socket
import ssl
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from harness import fakes

_PIECE = 1 << 20


@dataclass(frozen=True)
class Hop:
    """A way to an upstream on loopback: straight, through nginx, or through an HTTP proxy."""

    name: str
    url: str
    proxy: str | None = None
    #: The root to trust, if the URL is `https`.
    ca: Path | None = None
    #: The process whose CPU is measured.
    pid: int | None = None

    def cpu_seconds(self) -> float:
        """From Linux's CPU clock for the process."""
        return time.clock_gettime(~self.pid << 3 | 2) if self.pid else 0

    def wait_until_idle(self) -> None:
        """Work that outlasts a round, such as its audit records, counts for it and must not slow the next."""
        used = -1.0
        while self.cpu_seconds() - used > 0.002:
            used = self.cpu_seconds()
            time.sleep(0.04)

    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca)


@functools.cache
def sdk_headers() -> str:
    """What the installed Anthropic SDK sends with a message, but for the host and the length."""
    # Imported here, since that takes seconds and most commands don't need it.
    import anthropic
    import httpx2

    sent: list[tuple[bytes, bytes]] = []

    def record(request: httpx2.Request) -> httpx2.Response:
        sent.extend(request.headers.raw)
        return httpx2.Response(200, json={})

    transport = httpx2.Client(transport=httpx2.MockTransport(record))
    sdk = anthropic.Anthropic(api_key=fakes.anthropic_key(), base_url="http://127.0.0.1", http_client=transport)
    sdk.messages.create(model="bench", max_tokens=1, messages=[{"role": "user", "content": "Hello"}])
    kept = [(name, value) for name, value in sent if name.lower() not in (b"host", b"content-length")]
    return "".join(f"{name.decode()}: {value.decode()}\r\n" for name, value in kept)


class Connection:
    """One kept connection, for one request at a time."""

    def __init__(self, hop: Hop, headers: str = "") -> None:
        target, first = urlsplit(hop.url), urlsplit(hop.proxy or hop.url)
        self._headers = f"Host: {target.netloc}\r\n{headers}"
        self._prefix = hop.url if hop.proxy and target.scheme == "http" else ""
        self._socket = socket.create_connection(("127.0.0.1", first.port), timeout=120)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if target.scheme == "https":
            if hop.proxy:
                self._socket.sendall(f"CONNECT {target.netloc} HTTP/1.1\r\nHost: {target.netloc}\r\n\r\n".encode())
                if not (answer := self._socket.recv(4096)).startswith(b"HTTP/1.1 200"):
                    raise ConnectionError(f"{hop.name} opened no tunnel: {answer!r}")
            self._socket = hop.tls().wrap_socket(self._socket, server_hostname=target.hostname)
        self._reader = self._socket.makefile("rb", buffering=1 << 16)
        self._length: int | None = None

    def close(self) -> None:
        self._reader.close()
        self._socket.close()

    def request(self, path: str, body: bytes | None = None) -> bytes:
        """The bytes to send, made apart so that making them is not timed."""
        method, length = ("POST", f"Content-Length: {len(body)}\r\n") if body else ("GET", "")
        return f"{method} {self._prefix}{path} HTTP/1.1\r\n{self._headers}{length}\r\n".encode() + (body or b"")

    def send(self, request: bytes) -> int:
        """Returns the reply's status. Its body must then be read, with `pieces`."""
        self._socket.sendall(request)
        status = int(self._line().split()[1])
        self._length = None
        while (line := self._line()) != b"\r\n":
            if line[:15].lower() == b"content-length:":
                self._length = int(line[15:])
        return status

    def pieces(self) -> Iterator[bytes]:
        if self._length is not None:
            for at in range(0, self._length, _PIECE):
                yield self._read(min(_PIECE, self._length - at))
            return
        while size := int(self._line(), 16):
            yield self._read(size + 2)[:-2]
        self._line()

    def exchange(self, request: bytes) -> tuple[int, bytes]:
        return self.send(request), b"".join(self.pieces())

    def _line(self) -> bytes:
        if not (line := self._reader.readline()):
            raise ConnectionError("the connection closed before the reply had ended")
        return line

    def _read(self, size: int) -> bytes:
        if len(data := self._reader.read(size)) < size:
            raise ConnectionError("the connection closed within a body")
        return data
