"""Under a memory limit of 128 MiB, with all guards on, the costliest traffic meets back-pressure and stays within it.

The proxy is told of the limit and nothing enforces it, so a failure shows how far it went.
"""

import base64
import gzip
import json
import socket
import struct
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import brotli
import pytest

from clients.proxy import Proxy
from harness.programs import GUARDS
from upstreams.codings import ENCODERS

POLICY = """
guards:
  - {name: keys, credentials: {}, action: Block}
  - {name: mail, pii: {types: [Email]}, action: Mask, phases: [Request, Response]}
  - {name: numbers, pii: {types: [Phone, CreditCard, Ssn]}, action: Tokenize}
  - {name: injection, promptInjection: {}, action: Block}
  - {name: own, secrets: {secretRefs: [{name: billing}]}, action: Tokenize}
tools:
  rules: [{name: keys, paths: ["**/*.pem"], action: Deny}]
"""
MIB = 1 << 20
LIMIT = 128 * MIB
SECRET = "orchard-lantern"
PROSE = "The committee met on Tuesday and agreed to move the launch to the spring.\n"
EMAIL = " ada@corp.example"


def prompt(unit: str, size: int) -> bytes:
    """A model request of nearly `size` bytes that repeats `unit` and ends in an address, so that it is rewritten."""
    content = unit * ((size - 1024) // (len(json.dumps(unit, ensure_ascii=False).encode()) - 2)) + EMAIL
    return json.dumps({"messages": [{"role": "user", "content": content}]}, ensure_ascii=False).encode()


def wrap(document: bytes) -> bytes:
    return json.dumps([document.decode()]).encode()


#: Bodies that take much memory to judge, by their size.
COSTLY: dict[str, Callable[[int], bytes]] = {
    "escapes": lambda size: prompt(PROSE, size),
    "base64": lambda size: prompt(base64.b64encode(PROSE.encode() * 3).decode(), size),
    "small values": lambda size: b"[" + b"1," * (size // 2 - 64) + json.dumps(EMAIL).encode() + b"]",
    "utf-16": lambda size: prompt(PROSE, size // 2).decode().encode("utf-16"),
    "utf-16 that grows as utf-8": lambda size: prompt("漢字", size * 3 // 4 - MIB).decode().encode("utf-16"),
    "addresses": lambda size: prompt("a@b.co ", size),
    "secrets": lambda size: prompt(f"{SECRET} ", size),
    "percent escapes": lambda size: prompt("%41%42c", size),
    "json in strings": lambda size: wrap(wrap(prompt(PROSE, size * 9 // 10))),
    "values and escapes": lambda size: b"[" + b"1," * 1_000_000 + prompt(PROSE, size - 2 * MIB) + b"]",
}


class Server(ThreadingHTTPServer):
    """Counts what it is sent and keeps none of it. The test upstreams record all, which here would be gigabytes."""

    request_queue_size = 1024
    reply = b"ok"
    reply_headers: tuple[tuple[str, str], ...] = ()


class Handler(BaseHTTPRequestHandler):
    server: Server
    protocol_version = "HTTP/1.1"

    def discard(self, length: int) -> None:
        while length > 0 and (piece := self.rfile.read(min(length, MIB))):
            length -= len(piece)

    def do_POST(self) -> None:
        self.discard(int(self.headers["content-length"]))
        self.send_response(200)
        for name, value in (*self.server.reply_headers, ("content-length", str(len(self.server.reply)))):
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(self.server.reply)

    def do_GET(self) -> None:
        """Takes one long WebSocket message, and answers `ok`."""
        self.wfile.write(b"HTTP/1.1 101 Switching Protocols\r\nconnection: upgrade\r\nupgrade: websocket\r\n\r\n")
        _, length, _ = struct.unpack(">HQI", self.rfile.read(14))
        self.discard(length)
        self.wfile.write(b"\x81\x02ok")
        self.close_connection = True

    def log_message(self, *_: object) -> None:
        pass


@pytest.fixture
def server():
    with Server(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def capped(tmp_path):
    """A proxy of the test's own. An unoptimised one is slow, so its queue gets time."""
    env = {"OUTRIDER_MEMORY_LIMIT_BYTES": str(LIMIT), "OUTRIDER_STALL_SECONDS": "600"}
    proxy = Proxy(tmp_path, POLICY, None, secrets={"billing": {"key": SECRET}}, env=env)
    yield proxy
    proxy.stop()


def assert_within_limit(proxy: Proxy) -> None:
    """The program's own pages don't count: the kernel takes those back before it kills."""
    peak = proxy.peak_memory()
    assert peak < LIMIT, f"{peak // MIB} MiB"


def at_once(count: int, act: Callable[[], bytes]) -> list[bytes]:
    with ThreadPoolExecutor(count) as threads:
        return list(threads.map(lambda _: act(), range(count)))


def post(proxy: Proxy, server: Server, body: bytes = b"", coding: str = "identity", pause: float = 0) -> bytes:
    """Waits `pause` seconds between the reply's head and its body. Gives the head and the end of the body."""
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=600) as client, client.makefile("rb") as reply:
        head = f"POST http://127.0.0.1:{server.server_port}/ HTTP/1.1\r\nconnection: close\r\n"
        client.sendall(f"{head}content-encoding: {coding}\r\ncontent-length: {len(body)}\r\n\r\n".encode())
        client.sendall(body)
        status, end = reply.readline(), b""
        time.sleep(pause)
        while piece := reply.read(MIB):
            end = (end + piece)[-1024:]
        return status + end


def is_too_costly(reply: bytes) -> bool:
    return b"--max-work-bytes" in reply or b"memory-limit" in reply


def compress(coding: str, plain: bytes) -> bytes:
    """brotli gets its largest window, which a decoder fills before it gives a byte."""
    return bytes(brotli.compress(plain, quality=2, lgwin=24)) if coding == "br" else ENCODERS[coding](plain)


@pytest.mark.parametrize("kind", COSTLY)
def test_the_largest_body_is_rewritten_or_refused_while_others_fill_the_budget(kind, capped, server):
    bodies = [COSTLY[kind](32 * MIB), *[prompt(PROSE, 3 * MIB)] * 4]
    for reply in at_once(len(bodies), lambda: post(capped, server, bodies.pop())):
        assert reply.startswith(b"HTTP/1.1 200") or (kind != "escapes" and is_too_costly(reply)), reply
    assert_within_limit(capped)


def test_the_largest_body_that_barely_shrank_is_rewritten_or_refused(capped, server):
    body = gzip.compress(prompt(PROSE, 31 * MIB), compresslevel=0)
    reply = post(capped, server, body, "gzip")
    assert reply.startswith(b"HTTP/1.1 200") or is_too_costly(reply), reply
    assert_within_limit(capped)


def test_under_the_smallest_preset_the_largest_body_is_rewritten_or_refused(start_proxy, server):
    proxy = start_proxy(
        POLICY, secrets={"billing": {"key": SECRET}}, env={"OUTRIDER_MEMORY_LIMIT_BYTES": str(64 * MIB)}
    )
    assert post(proxy, server, prompt(PROSE, 12 * MIB)).startswith(b"HTTP/1.1 200")
    reply = post(proxy, server, prompt(PROSE, 21 * MIB))
    assert reply.startswith(b"HTTP/1.1 200") or is_too_costly(reply), reply
    assert proxy.peak_memory() < 64 * MIB


def test_many_dense_messages_that_wait_for_a_wasm_guard_stay_within_the_limit(start_proxy, server):
    guard = "  - {name: w, wasm: {module: 'builtin://prompt-injection'}, action: Block, phases: [Request]}\n"
    env = {"OUTRIDER_MEMORY_LIMIT_BYTES": str(64 * MIB), "OUTRIDER_BUILTIN_GUARDS": str(GUARDS)}
    proxy = start_proxy(POLICY.replace("tools:", guard + "tools:"), secrets={"billing": {"key": SECRET}}, env=env)
    replies = at_once(24, lambda: post(proxy, server, prompt("a@b.co ", 280_000)))
    assert all(reply.startswith(b"HTTP/1.1 200") or is_too_costly(reply) for reply in replies), replies
    assert any(reply.startswith(b"HTTP/1.1 200") for reply in replies)
    assert proxy.peak_memory() < 64 * MIB


def test_the_setting_for_work_decides_whether_a_body_is_rewritten_or_refused(start_proxy, server):
    body = prompt(PROSE, MIB)
    for work, status in (("1Mi", b"HTTP/1.1 413"), ("16Mi", b"HTTP/1.1 200")):
        proxy = start_proxy(POLICY, secrets={"billing": {"key": SECRET}}, env={"OUTRIDER_MAX_WORK_BYTES": work})
        reply = post(proxy, server, body)
        assert reply.startswith(status) and (b"--max-work-bytes" in reply) == (work == "1Mi"), reply


@pytest.mark.parametrize(("limit", "count"), [(64 * MIB, 1), (LIMIT, 2)])
def test_a_wasm_guard_reads_replies_of_very_many_small_strings_within_the_limit(limit, count, start_proxy, server):
    versions = {f"1.{n}.0": {"name": "left-pad", "dependencies": {"a-b": "^1.2", "c-d": "~3.4"}} for n in range(90_000)}
    server.reply = json.dumps({"versions": versions}, separators=(",", ":")).encode()
    server.reply_headers = (("content-type", "application/json"),)
    guard = "{name: w, wasm: {module: 'builtin://prompt-injection'}, action: Block, phases: [Response]}"
    env = {"OUTRIDER_MEMORY_LIMIT_BYTES": str(limit), "OUTRIDER_STALL_SECONDS": "600"}
    proxy = start_proxy(f"guards: [{guard}]", env=env | {"OUTRIDER_BUILTIN_GUARDS": str(GUARDS)})
    for reply in at_once(count, lambda: post(proxy, server)):
        assert reply.startswith(b"HTTP/1.1 200") and reply.endswith(server.reply[-1024:]), reply
    assert proxy.peak_memory() < limit


def test_readers_that_have_paused_hold_up_no_prompt(capped, server):
    server.reply, server.reply_headers = prompt(PROSE, 7 * MIB), (("content-type", "text/plain"),)
    with ExitStack() as paused:
        for _ in range(5):
            client = paused.enter_context(socket.create_connection(("127.0.0.1", capped.port), timeout=300))
            client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 64 << 10)
            client.sendall(
                f"POST http://127.0.0.1:{server.server_port}/ HTTP/1.1\r\ncontent-length: 0\r\n\r\n".encode()
            )
            assert client.recv(12) == b"HTTP/1.1 200"
        server.reply = b"ok"
        assert post(capped, server, prompt(PROSE, 3 * MIB)).startswith(b"HTTP/1.1 200")
    assert_within_limit(capped)


def test_a_sender_that_has_paused_holds_up_no_prompt(start_proxy, server):
    env = {"OUTRIDER_MEMORY_LIMIT_BYTES": str(64 * MIB), "OUTRIDER_STALL_SECONDS": "600"}
    proxy, body = start_proxy(POLICY, secrets={"billing": {"key": SECRET}}, env=env), prompt(PROSE, 14 * MIB)
    with socket.create_connection(("127.0.0.1", proxy.port), timeout=300) as client:
        head = f"POST http://127.0.0.1:{server.server_port}/ HTTP/1.1\r\ncontent-length: {len(body)}\r\n\r\n"
        client.sendall(head.encode() + body[:-1])
        assert post(proxy, server, prompt(PROSE, 4 * MIB)).startswith(b"HTTP/1.1 200")
        client.sendall(body[-1:])
        assert client.recv(12) == b"HTTP/1.1 200"
    assert proxy.peak_memory() < 64 * MIB


def test_an_upload_that_its_server_does_not_read_holds_up_no_prompt(capped, server):
    deaf, body = socket.create_server(("127.0.0.1", 0)), PROSE.encode() * (33 * MIB // len(PROSE))
    with deaf, socket.create_connection(("127.0.0.1", capped.port), timeout=300) as client:
        head = f"POST http://127.0.0.1:{deaf.getsockname()[1]}/ HTTP/1.1\r\ntransfer-encoding: chunked\r\n\r\n"
        client.sendall(f"{head}{len(body):x}\r\n".encode() + body + b"\r\n0\r\n\r\n")
        with deaf.accept()[0]:
            assert post(capped, server, prompt(PROSE, 14 * MIB)).startswith(b"HTTP/1.1 200")
    assert_within_limit(capped)


@pytest.fixture
def small_with_wasm(start_proxy):
    guard = "{name: w, wasm: {module: 'builtin://prompt-injection', timeout: 5s}, action: Block, phases: [Response]}"
    env = {"OUTRIDER_MEMORY_LIMIT_BYTES": str(64 * MIB), "OUTRIDER_STALL_SECONDS": "600"}
    proxy = start_proxy(f"guards: [{guard}]", env=env | {"OUTRIDER_BUILTIN_GUARDS": str(GUARDS)})
    yield proxy
    assert proxy.peak_memory() < 64 * MIB


def test_under_the_smallest_preset_a_wasm_guard_reads_a_file_of_4_mib_in_base64(small_with_wasm, server):
    server.reply = json.dumps({"content": base64.b64encode(prompt(PROSE, 4 * MIB)).decode()}).encode()
    server.reply_headers = (("content-type", "application/json"),)
    reply = post(small_with_wasm, server)
    assert reply.startswith(b"HTTP/1.1 200") and reply.endswith(server.reply[-1024:]), reply


def test_large_events_take_turns(small_with_wasm, server):
    rows = json.dumps([{"id": n, "name": f"item-{n}", "tags": ["a", "b"], "state": "open"} for n in range(40_000)])
    event = json.dumps({"rows": rows, "end": "reached"}).encode()
    server.reply, server.reply_headers = b"data: " + event + b"\n\n", (("content-type", "text/event-stream"),)
    for reply in at_once(4, lambda: post(small_with_wasm, server)):
        assert b'"end": "reached"}' in reply, reply


def test_a_thousand_requests_at_once_all_pass(capped, server):
    body = prompt(PROSE, 100_000)
    assert {reply[:12] for reply in at_once(1000, lambda: post(capped, server, body))} == {b"HTTP/1.1 200"}
    assert_within_limit(capped)


@pytest.mark.parametrize("coding", ["br", "zstd"])
def test_request_bombs_are_refused(coding, capped, server):
    bomb = compress(coding, b" " * (40 * MIB))
    assert {reply[:12] for reply in at_once(12, lambda: post(capped, server, bomb, coding))} == {b"HTTP/1.1 413"}
    assert_within_limit(capped)


@pytest.mark.parametrize("coding", ["br", "zstd"])
def test_replies_that_expand_reach_slow_readers(coding, capped, server):
    server.reply = compress(coding, b" " * (17 * MIB) + EMAIL.encode())
    server.reply_headers = (("content-encoding", coding),)
    assert all(b"<EMAIL_ADDRESS>" in reply for reply in at_once(10, lambda: post(capped, server, pause=0.5)))
    assert_within_limit(capped)


@pytest.mark.parametrize(
    ("content_type", "size", "count"), [("application/json", 7 * MIB, 20), ("text/event-stream", 15 * MIB, 10)]
)
def test_large_replies_and_events_reach_slow_readers(content_type, size, count, capped, server):
    body = prompt(PROSE, size)
    server.reply = body if content_type == "application/json" else b"data: " + body + b"\n\n"
    server.reply_headers = (("content-type", content_type),)
    assert all(b"<EMAIL_ADDRESS>" in reply for reply in at_once(count, lambda: post(capped, server, pause=2)))
    assert_within_limit(capped)


@pytest.mark.parametrize(("size", "count"), [(30 * MIB, 4), (MIB // 2, 300)])
def test_many_websockets_send_large_messages(size, count, capped, server):
    message = prompt(PROSE, size)

    def talk() -> bytes:
        with socket.create_connection(("127.0.0.1", capped.port), timeout=600) as client, client.makefile("rb") as read:
            upgrade = "connection: upgrade\r\nupgrade: websocket\r\n"
            client.sendall(f"GET http://127.0.0.1:{server.server_port}/ HTTP/1.1\r\n{upgrade}\r\n".encode())
            while read.readline().strip():
                pass
            # A whole text frame with a long length, under a mask of zeros.
            client.sendall(struct.pack(">BBQI", 0x81, 0xFF, len(message), 0))
            client.sendall(message)
            return read.read(4)

    assert set(at_once(count, talk)) == {b"\x81\x02ok"}
    assert_within_limit(capped)
