"""A server in the test's own process, for APIs whose paths matter or whose answer depends on the request."""

import contextlib
import socket
import ssl
import threading
from collections.abc import Callable, Iterable
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from io import BufferedIOBase
from pathlib import Path
from typing import Any, Self

from .exchange import to_json
from .script import Received, Reply


def json_reply(value: object, status: int = 200) -> Reply:
    return Reply(to_json(value), status, "application/json")


def streamed(parts: Iterable[bytes], content_type: str = "text/event-stream") -> Reply:
    return Reply(list(parts), content_type=content_type)


def json_lines(values: Iterable[object]) -> list[bytes]:
    return [to_json(value) + b"\n" for value in values]


def read_chunks(source: BufferedIOBase) -> tuple[bytes, dict[str, str]]:
    """A chunked body and its trailers."""
    body = b""
    while size := int(source.readline().partition(b";")[0], 16):
        body += source.read(size)
        if source.readline() != b"\r\n":
            raise ValueError("a chunk is not as long as it says")
    trailers = {}
    while line := source.readline().decode().strip():
        name, _, value = line.partition(":")
        trailers[name.lower()] = value.strip()
    return body, trailers


class InlineServer(ThreadingHTTPServer):
    """Speaks HTTP/1.1 with and without TLS on one port of loopback. A test sets `answer`."""

    allow_reuse_address = False

    def __init__(self, tls_dir: Path) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.tls.load_cert_chain(tls_dir / "tls.crt", tls_dir / "tls.key")
        self.port = self.server_port
        self.http = f"http://localhost:{self.port}"
        self.https = f"https://localhost:{self.port}"
        self.answer: Callable[[Received], Reply] = lambda _: json_reply({})
        self.received: list[Received] = []
        #: The last item of a reply with a `gate` waits for this, for five seconds at most. Then it is set.
        self.gate = threading.Event()

    def __enter__(self) -> Self:
        threading.Thread(target=self.serve_forever, args=(0.005,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def finish_request(self, request: Any, client_address: Any) -> None:
        with contextlib.suppress(OSError):
            if request.recv(1, socket.MSG_PEEK) == b"\x16":
                request = self.tls.wrap_socket(request, server_side=True)
            with request:
                super().finish_request(request, client_address)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: InlineServer

    def do_POST(self) -> None:
        headers = {name.lower(): value for name, value in self.headers.items()}
        if "transfer-encoding" in headers:
            body, _ = read_chunks(self.rfile)
        else:
            body = self.rfile.read(int(headers.get("content-length", 0)))
        request = Received(self.command, self.path, headers, body)
        self.server.received.append(request)
        self._send(self.server.answer(request))

    do_GET = do_PUT = do_POST

    def _send(self, reply: Reply) -> None:
        items = reply.body if isinstance(reply.body, list) else [reply.body]
        parts = [item.encode() if isinstance(item, str) else item for item in items]
        chunked = isinstance(reply.body, list)
        framing = {"transfer-encoding": "chunked"} if chunked else {"content-length": str(len(parts[0]))}
        self.send_response_only(reply.status)
        for name, value in {"content-type": reply.content_type or "", **framing, **reply.headers}.items():
            self.send_header(name, value)
        self.end_headers()
        for number, part in enumerate(parts, 1):
            if reply.gate and number == len(parts):
                self.server.gate.wait(5)
                self.server.gate.set()
            self.wfile.write(b"%x\r\n%b\r\n" % (len(part), part) if chunked else part)
        if chunked:
            self.wfile.write(b"0\r\n\r\n")
