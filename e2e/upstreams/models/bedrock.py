"""Bedrock's Converse, and InvokeModel with Anthropic's body. Both stream in Amazon's binary frames."""

import base64
import struct
import zlib
from collections.abc import Iterator

from ..exchange import to_json
from ..inline import json_reply, streamed
from ..script import Json, Received, Reply, Turn
from ..sigv4 import is_signed_with
from . import anthropic
from .deltas import arguments_text, pieces

_FRAMES = "application/vnd.amazon.eventstream"
_COST = {"usage": {"inputTokens": 9, "outputTokens": 12, "totalTokens": 21}, "metrics": {"latencyMs": 5}}


def respond(request: Received, turn: Turn, secret_key: str) -> Reply:
    if not is_signed_with(request, secret_key):
        return _error(403, "InvalidSignatureException", "The signature does not match.")
    match request.path.rpartition("/")[2]:
        case "converse" | "converse-stream" if request.json().get("toolConfig", {}).get("tools") == []:
            return _error(400, "ValidationException", "toolConfig.tools must have at least one member.")
        case "converse":
            message = {"role": "assistant", "content": _content(turn)}
            return json_reply({"output": {"message": message}, "stopReason": _stop(turn)} | _COST)
        case "converse-stream":
            return streamed((_frame(*event) for event in _events(turn)), _FRAMES)
        case "invoke":
            return json_reply(anthropic.whole(turn, "claude"))
        case _:
            events = (event.wire.partition(b"data: ")[2].strip() for event in anthropic.events(turn, "claude"))
            return streamed((_frame("chunk", {"bytes": base64.b64encode(data).decode()}) for data in events), _FRAMES)


def _error(status: int, kind: str, message: str) -> Reply:
    return Reply(to_json({"message": message}), status, "application/json", {"x-amzn-errortype": kind})


def _content(turn: Turn) -> list[Json]:
    text: list[Json] = [{"text": turn.text}] if turn.text else []
    return text + [
        {"toolUse": {"toolUseId": f"tooluse_{index}", "name": name, "input": arguments}}
        for index, (name, arguments) in enumerate(turn.calls)
    ]


def _stop(turn: Turn) -> str:
    return "tool_use" if turn.calls else "end_turn"


def _events(turn: Turn) -> Iterator[tuple[str, Json]]:
    yield "messageStart", {"role": "assistant"}
    for index, block in enumerate(_content(turn)):
        at: Json = {"contentBlockIndex": index}
        if call := block.get("toolUse"):
            arguments = arguments_text(call.pop("input"))
            yield "contentBlockStart", at | {"start": {"toolUse": call}}
            for piece in pieces(turn, arguments):
                yield "contentBlockDelta", at | {"delta": {"toolUse": {"input": piece}}}
        else:  # text has no start
            for piece in pieces(turn, block["text"]):
                yield "contentBlockDelta", at | {"delta": {"text": piece}}
        yield "contentBlockStop", at
    yield "messageStop", {"stopReason": _stop(turn)}
    yield "metadata", _COST


def _frame(kind: str, event: Json) -> bytes:
    fields = {":event-type": kind, ":content-type": "application/json", ":message-type": "event"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = to_json(event | {"p": "abcdefghijk"})  # Bedrock pads each event
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))
