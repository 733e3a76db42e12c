"""Reads a request in Anthropic's, OpenAI's or Gemini's format into what the model knows."""

import json
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any

from ..script import Call, Json


@dataclass
class ToolUse:
    call: Call
    result: str


@dataclass
class History:
    tools: list[Json] = field(default_factory=list)
    #: The system's and the user's texts and the answered calls, oldest first.
    entries: list[str | ToolUse] = field(default_factory=list)

    @property
    def texts(self) -> list[str]:
        return [entry for entry in self.entries if isinstance(entry, str)]

    @property
    def uses(self) -> list[ToolUse]:
        return [entry for entry in self.entries if isinstance(entry, ToolUse)]


def read(body: Json) -> History:
    if "contents" in body:
        tools = [tool for group in body.get("tools", []) for tool in group.get("functionDeclarations", [])]
        return History(tools, list(_gemini(body)))
    if "messages" in body:
        return History(body.get("tools", []), list(_anthropic(body)))
    items = body.get("input", [])
    tools = [tool for holder in [body, *items] for tool in holder.get("tools") or []]
    return History(tools, list(_responses(body)))


def _anthropic(body: Json) -> Iterator[str | ToolUse]:
    yield _text(body.get("system"))
    calls: dict[str, Call] = {}
    for message in body["messages"]:
        content = message["content"]
        for block in [{"type": "text", "text": content}] if isinstance(content, str) else content:
            if block["type"] == "tool_use":
                calls[block["id"]] = block["name"], block["input"]
            elif block["type"] == "tool_result":
                yield ToolUse(calls[block["tool_use_id"]], _text(block.get("content")))
            elif message["role"] != "assistant":
                yield _text(block)


def _responses(body: Json) -> Iterator[str | ToolUse]:
    yield _text(body.get("instructions"))
    calls: dict[str, Call] = {}
    for item in body.get("input", []):
        match item.get("type", "message"):
            case "function_call":
                calls[item["call_id"]] = item["name"], json.loads(item["arguments"])
            case "custom_tool_call":
                calls[item["call_id"]] = item["name"], item["input"]
            case "function_call_output" | "custom_tool_call_output":
                yield ToolUse(calls[item["call_id"]], _text(item["output"]))
            case "message" if item["role"] != "assistant":
                yield _text(item["content"])


def _gemini(body: Json) -> Iterator[str | ToolUse]:
    yield _text(body.get("systemInstruction", {}).get("parts"))
    unanswered: list[Call] = []
    for content in body["contents"]:
        for part in content["parts"]:
            if call := part.get("functionCall"):
                unanswered.append((call["name"], call.get("args", {})))
            elif answer := part.get("functionResponse"):
                assert answer["name"] == unanswered[0][0], f"{answer['name']} answers a call of {unanswered[0][0]}"
                yield ToolUse(unanswered.pop(0), _text(list(answer["response"].values())))
            elif content.get("role") != "model":
                yield _text(part)


def _text(value: Any) -> str:
    if isinstance(value, list):
        return "\n".join(map(_text, value))
    if isinstance(value, dict):
        return _text(value.get("text"))
    return value if isinstance(value, str) else ""
