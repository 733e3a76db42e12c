"""Reads a request of Chat Completions, Responses or Anthropic's Messages into one form."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from upstreams.script import Json


class Said(NamedTuple):
    role: Literal["user", "assistant", "tool"]
    text: str


class Call(NamedTuple):
    name: str
    arguments: Json


@dataclass
class Conversation:
    items: list[Said | Call]
    #: Each tool's definition, by its name.
    tools: dict[str, Json]

    @classmethod
    def of(cls, request: Json) -> "Conversation":
        messages = request.get("messages") or request["input"]
        definitions = [tool.get("function", tool) for tool in request.get("tools") or []]
        return cls([item for message in messages for item in _items(message)], {it["name"]: it for it in definitions})

    def texts(self, role: str) -> list[str]:
        return [item.text for item in self.items if isinstance(item, Said) and item.role == role]

    def calls(self) -> list[Call]:
        return [item for item in self.items if isinstance(item, Call)]

    def this_turn(self) -> "Conversation":
        """From the user's newest message on."""
        start = max(at for at, item in enumerate(self.items) if isinstance(item, Said) and item.role == "user")
        return Conversation(self.items[start:], self.tools)

    def tool_with(self, words: str) -> str | None:
        """The tool with these words in its definition. Each framework has its own names for outputs and handoffs."""
        return next((name for name, definition in self.tools.items() if words in json.dumps(definition)), None)


def _items(item: Json) -> Iterator[Said | Call]:
    match item:
        case {"type": "function_call"}:
            yield Call(item["name"], json.loads(item["arguments"]))
        case {"type": "function_call_output", "output": result} | {"role": "tool", "content": result}:
            yield Said("tool", _text(result))
        case {"role": "user" | "assistant" as role}:
            content: Any = item.get("content") or []
            parts: list[Json] = [{"text": content}] if isinstance(content, str) else content
            for part in parts:
                if part.get("type") == "tool_use":
                    yield Call(part["name"], part["input"])
                elif part.get("type") == "tool_result":
                    yield Said("tool", _text(part["content"]))
                elif part.get("text"):
                    yield Said(role, part["text"])
            for call in item.get("tool_calls") or []:
                yield Call(call["function"]["name"], json.loads(call["function"]["arguments"]))


def _text(content: Any) -> str:
    return content if isinstance(content, str) else "\n".join(part.get("text", "") for part in content)
