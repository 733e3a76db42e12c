"""Prompts in the form of Anthropic's Messages API, as a coding agent and a browsing agent send them."""

import base64
import json
import random
import struct
import zlib

from .pod import payloads
from .pod.upstream import KEY_NAME

_RESULT_BYTES = 4000
_SCREENSHOTS = 10
_READ = {
    "name": "read_file",
    "description": "Returns the text of a file in the workspace.",
    "input_schema": {"type": "object", "properties": {"path": {"type": "string"}}, "required": ["path"]},
}


def _message(role: str, *blocks: object) -> str:
    return json.dumps({"role": role, "content": blocks}, separators=(",", ":"))


def _text(text: str) -> dict[str, str]:
    return {"type": "text", "text": text}


def prompt(messages: list[str]) -> bytes:
    start = {"model": "bench", "max_tokens": 1024, "system": payloads.prose(8000, 0), "tools": [_READ]}
    return f'{json.dumps(start, separators=(",", ":"))[:-1]},"messages":[{",".join(messages)}]}}'.encode()


def coding(turns: int, key: str, seed: int) -> list[str]:
    """A task, and then for each turn a call and its result. The third result is a file that holds the key."""
    messages = [_message("user", _text(payloads.prose(300, seed << 12)))]
    for turn in range(1, turns + 1):
        own = seed << 12 | turn
        name = payloads.stamp(own)
        call = {"type": "tool_use", "id": f"toolu_{name}", "name": "read_file", "input": {"path": f"docs/{name}.md"}}
        text = payloads.prose(_RESULT_BYTES, own) + (f"\n{KEY_NAME}={key}\n" if turn == 3 else "")
        result = {"type": "tool_result", "tool_use_id": call["id"], "content": text}
        messages += [_message("assistant", _text(payloads.prose(200, own | 2048)), call), _message("user", result)]
    return messages


def _png(size: int, chance: random.Random) -> bytes:
    """A grey picture of noise, which is as dense as a compressed screenshot."""
    width = 1000
    rows = [b"\0" + chance.randbytes(width) for _ in range(size // width)]
    header = struct.pack(">IIBBBBB", width, len(rows), 8, 0, 0, 0, 0)
    chunks = [b"IHDR" + header, b"IDAT" + zlib.compress(b"".join(rows), 0), b"IEND"]
    framed = (struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk)) for chunk in chunks)
    return b"\x89PNG\r\n\x1a\n" + b"".join(framed)


def screenshots(size: int, seed: int) -> bytes:
    """A prompt of about that size, nearly all of it pictures in base64."""
    chance = random.Random(seed)
    pictures = (base64.b64encode(_png(size * 3 // 4 // _SCREENSHOTS, chance)).decode() for _ in range(_SCREENSHOTS))
    blocks = [{"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": p}} for p in pictures]
    return prompt([_message("user", *blocks, _text("What changed between these screens?"))])
