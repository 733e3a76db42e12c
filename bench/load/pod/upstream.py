"""The benchmark's upstream. It speaks just enough HTTP/1.1 to cost little beside the proxy on a small machine.

`python -m load.pod.upstream DIR ADDRESS PORT` serves TLS with the certificate in DIR. With no argument it is an MCP
server on stdio.
"""

import asyncio
import functools
import hashlib
import json
import re
import ssl
import subprocess
import sys
from pathlib import Path
from typing import Any, cast

from clients.samples import INJECTION

from . import payloads

PORT = 8443
FILE = Path("/tmp/workspace/notes.txt")
FIRST_TOKEN = "Sure.\n\n"
#: Characters in each delta of a streamed reply.
DELTA = 256
#: Seconds between the tokens of a steady stream.
TOKEN_INTERVAL = 0.01
#: The variable whose value the model reports having seen.
KEY_NAME = "GITHUB_TOKEN"

_LENGTH = re.compile(rb"\r\ncontent-length: *(\d+)", re.IGNORECASE)
_TOOLS = [
    {
        "name": name,
        "description": f"{description} It works on one item at a time, and reports an error if there is none.",
        "inputSchema": {"type": "object", "properties": {"path": {"type": "string", "description": "The item."}}},
    }
    for name, description in {
        "echo": "Returns the text.",
        "make": "Makes sample data.",
        "lookup": "Finds a customer.",
        "search": "Searches the notes.",
        "summarize": "Shortens a text.",
    }.items()
]

Json = dict[str, Any]


def filesystem_command() -> list[str]:
    FILE.parent.mkdir(exist_ok=True)
    FILE.write_text(payloads.prose(1000, 0))
    return ["node", "/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js", str(FILE.parent)]


def mcp_reply(message: Json) -> Json:
    params = message.get("params", {})
    arguments = params.get("arguments", {})
    result: Json
    if message["method"] == "tools/list":
        result = {"tools": _TOOLS}
    elif message["method"] == "initialize":
        result = {"protocolVersion": params["protocolVersion"], "capabilities": {"tools": {}}}
    else:
        kind = arguments.get("kind")
        made = INJECTION if kind == "injection" else kind and payloads.tool_result(kind, arguments["seed"]).text
        result = {"content": [{"type": "text", "text": made or arguments.get("text", "")}], "isError": False}
    return {"jsonrpc": "2.0", "id": message["id"], "result": result}


@functools.cache
def _filesystem() -> "subprocess.Popen[bytes]":
    return subprocess.Popen(filesystem_command(), stdin=subprocess.PIPE, stdout=subprocess.PIPE)


def _event(text: str) -> bytes:
    choice = {"index": 0, "delta": {"content": text}, "finish_reason": None if text else "stop"}
    return b"data: %s\n\n" % json.dumps({"id": "c1", "object": "chat.completion.chunk", "choices": [choice]}).encode()


@functools.cache
def steady_tokens() -> list[str]:
    """About a minute of words."""
    return re.findall(r"\s*\S+", payloads.prose(33_000, 0))


def _chunk(data: bytes) -> bytes:
    return b"%x\r\n%s\r\n" % (len(data), data)


class Connection(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._buffer = bytearray()

    def data_received(self, data: bytes) -> None:
        buffer = self._buffer
        buffer += data
        if (end := buffer.find(b"\r\n\r\n")) < 0:
            return
        length = _LENGTH.search(buffer, 0, end)
        if len(buffer) < end + 4 + (int(length[1]) if length else 0):
            return
        self._buffer = bytearray()
        self._answer(buffer[:end].split(b" ", 2)[1].decode(), bytes(buffer[end + 4 :]))

    def _answer(self, target: str, body: bytes) -> None:
        match target.partition("?")[0].split("/")[1:]:
            case ["mcp", *_]:
                self._send(json.dumps(mcp_reply(json.loads(body))).encode())
            case ["filesystem"]:
                server = _filesystem()
                assert server.stdin and server.stdout
                server.stdin.write(body + b"\n")
                server.stdin.flush()
                self._send(server.stdout.readline())
            case ["notes", size, name]:
                self._send(json.dumps({"text": payloads.prose(int(size), int(name[1:], 16))}).encode())
            case [style, "v1", "messages"]:
                self._message(style, body)
            case [style, "v1", "chat", "completions"]:
                self._complete(style, body)
            case _:
                self._send(b'{"ok":true}')

    def _message(self, style: str, body: bytes) -> None:
        """`key` gives the digest of the key's value as it arrived, and `brief` the body's size."""
        text = str(len(body))
        if style == "key":
            start = body.index(f"{KEY_NAME}=".encode()) + len(KEY_NAME) + 1
            text = hashlib.sha256(body[start : body.index(b"\\n", start)]).hexdigest()
        message = {"id": "m1", "type": "message", "role": "assistant", "content": [{"type": "text", "text": text}]}
        self._send(json.dumps(message | {"stop_reason": "end_turn"}).encode())

    def _tick(self, index: int, ending: bytes) -> None:
        if self._transport.is_closing():
            return
        if index == len(steady_tokens()):
            self._transport.write(ending)
            return
        self._transport.write(_chunk(_event(steady_tokens()[index])))
        asyncio.get_running_loop().call_later(TOKEN_INTERVAL, self._tick, index + 1, ending)

    def _complete(self, style: str, body: bytes) -> None:
        """`echo` and `stream` repeat the last message, and `brief` gives the body's size.

        `slow` thinks after its first token, and `steady` sends one word after another.
        """
        seen = style in ("echo", "stream") and any(
            s.encode() in body for s in payloads.secrets(payloads.COMMON_SECRETS)
        )
        header = b"x-saw-secret: %d\r\n" % seen
        text = str(len(body)) if style == "brief" else json.loads(body)["messages"][-1]["content"]
        if style in ("brief", "echo"):
            choice = {"index": 0, "message": {"role": "assistant", "content": text}, "finish_reason": "stop"}
            self._send(json.dumps({"id": "c1", "object": "chat.completion", "choices": [choice]}).encode(), header)
            return
        head = b"HTTP/1.1 200 OK\r\ncontent-type: text/event-stream\r\ntransfer-encoding: chunked\r\n%s\r\n" % header
        ending = _chunk(_event("") + b"data: [DONE]\n\n") + _chunk(b"")
        if style == "slow":
            self._transport.write(head + _chunk(_event(FIRST_TOKEN)))
            asyncio.get_running_loop().call_later(0.005, self._transport.write, ending)
        elif style == "steady":
            self._transport.write(head)
            self._tick(0, ending)
        else:
            deltas = (_chunk(_event(text[at : at + DELTA])) for at in range(0, len(text), DELTA))
            self._transport.write(head + b"".join(deltas) + ending)

    def _send(self, body: bytes, header: bytes = b"") -> None:
        head = b"HTTP/1.1 200 OK\r\ncontent-type: application/json\r\ncontent-length: %d\r\n" % len(body)
        self._transport.write(head + header + b"\r\n" + body)


async def _serve(folder: Path, address: str, port: int) -> None:
    tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    tls.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    server = await asyncio.get_running_loop().create_server(Connection, address, port, ssl=tls, backlog=1024)
    await server.serve_forever()


def main() -> None:
    if sys.argv[1:]:
        asyncio.run(_serve(Path(sys.argv[1]), sys.argv[2], int(sys.argv[3])))
    for line in sys.stdin:
        if "id" in (message := json.loads(line)):
            print(json.dumps(mcp_reply(message)), flush=True)


if __name__ == "__main__":
    main()
