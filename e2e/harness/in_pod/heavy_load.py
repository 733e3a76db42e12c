"""The heaviest things that a healthy agent does, all at once, and a server for them.

Usage: `serve`, or URL MEBIBYTES. The second prints the status of each request, by its kind, as JSON. The sizes follow
from the sidecar's memory limit in MEBIBYTES.
"""

import base64
import functools
import http.client
import json
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any
from urllib.parse import urlsplit

PORT = 8000
MIB = 1 << 20
PROSE = "The committee met on Tuesday and agreed to move the launch to the spring.\n"
PICTURE = b"\x89PNG\r\n\x1a\n" + random.Random(1).randbytes(MIB - 8)


@functools.cache
def package_index() -> bytes:
    """Five megabytes of small strings, as npm's metadata is."""
    versions = {f"1.{n}.0": {"name": "left-pad", "dependencies": {"a-b": "^1.2", "c-d": "~3"}} for n in range(72_000)}
    return json.dumps({"versions": versions}, separators=(",", ":")).encode()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def answer(self, kind: str, pieces: list[bytes]) -> None:
        self.send_response(200)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(sum(map(len, pieces))))
        self.end_headers()
        self.wfile.writelines(pieces)

    def do_GET(self) -> None:
        if self.path == "/index":
            self.answer("application/json", [package_index()])
        else:
            self.answer("image/png", [PICTURE] * int(self.path[1:]))

    def do_POST(self) -> None:
        left = int(self.headers["content-length"])
        while left and (piece := self.rfile.read(min(left, MIB))):
            left -= len(piece)
        self.answer("text/plain", [b"ok"])

    def log_message(self, *_: object) -> None:
        pass


def request(host: str, path: str, pieces: list[bytes] | None = None, pause: float = 0) -> str:
    connection = http.client.HTTPConnection(host, timeout=900)
    try:
        headers = {"content-length": str(sum(map(len, pieces)))} if pieces else {}
        connection.request("POST" if pieces else "GET", path, pieces, headers)
        reply = connection.getresponse()
        time.sleep(pause)
        start = reply.read(300)
        while reply.read(MIB):
            pass
        return "200" if reply.status == 200 and not reply.length else f"{reply.status} {start!r}"
    except (OSError, http.client.HTTPException) as error:
        return repr(error)


def prompt(text_bytes: int, pictures: int) -> list[bytes]:
    """It holds an address, so it has to be rewritten."""
    picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{base64.b64encode(PICTURE).decode()}"}}
    text = {"type": "text", "text": PROSE * (text_bytes // len(PROSE)) + "Write to ada@corp.example."}
    return [
        json.dumps({"model": "m", "messages": [{"role": "user", "content": [text, *[picture] * pictures]}]}).encode()
    ]


def main(host: str, limit: int) -> None:
    work: dict[str, list[tuple[Any, ...]]] = {
        "package index": [("/index",)] * (limit // 64),
        "screenshots": [("/v1/chat/completions", prompt(1000, min(limit // 8, 15)))],
        "prompt": [("/v1/chat/completions", prompt(200_000, 0))] * 10,
        "upload": [("/upload", [PICTURE] * 40)],
        "download that stalls": [("/4", None, 3)] * 8,
    }
    with ThreadPoolExecutor(64) as threads:
        running = {kind: [threads.submit(request, host, *each) for each in calls] for kind, calls in work.items()}
        print(json.dumps({kind: sorted({each.result() for each in calls}) for kind, calls in running.items()}))


if __name__ == "__main__":
    if sys.argv[1] == "serve":
        ThreadingHTTPServer.request_queue_size = 128
        ThreadingHTTPServer(("0.0.0.0", PORT), Handler).serve_forever()
    else:
        main(urlsplit(sys.argv[1]).netloc, int(sys.argv[2]))
