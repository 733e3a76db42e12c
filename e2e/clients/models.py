"""The providers' own SDKs behind one interface, so that each test runs against all four model APIs.

They are set up as an agent would set them up: the proxy and its CA come from the environment.
"""

import json
from dataclasses import dataclass, field
from typing import Any, Protocol

import anthropic
import openai
from google import genai
from google.genai import errors as genai_errors

Json = dict[str, Any]

_SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}


@dataclass
class Answer:
    text: str = ""
    calls: list[tuple[str, Json]] = field(default_factory=list)
    #: What the SDK hands back to the provider in the next turn.
    history: list[Any] = field(default_factory=list)


class Sdk(Protocol):
    #: What the SDK raises when the provider reports an error.
    error: type[Exception]
    #: The text deltas of the latest stream, also if it failed.
    deltas: list[str]

    def user(self, text: str) -> Any: ...

    def tool_use(self, name: str, result: str) -> list[Any]:
        """A call of the model's and its result, as they stand in the history."""

    def ask(self, model: str, history: list[Any], stream: bool, tools: dict[str, str] | None = None) -> Answer:
        """`tools` maps the names of the tools on offer to their descriptions."""


class OpenAiChat:
    error: type[Exception] = openai.APIError

    def __init__(self, url: str, key: str) -> None:
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key=key)
        self.deltas: list[str] = []

    def user(self, text: str) -> Any:
        return {"role": "user", "content": text}

    def tool_use(self, name: str, result: str) -> list[Any]:
        call = {"id": "call_0", "type": "function", "function": {"name": name, "arguments": "{}"}}
        return [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_0", "content": result},
        ]

    def ask(self, model: str, history: list[Any], stream: bool, tools: dict[str, str] | None = None) -> Answer:
        request: Json = {"model": model, "messages": history}
        if tools:
            functions = [{"name": n, "description": d, "parameters": _SCHEMA, "strict": True} for n, d in tools.items()]
            request["tools"] = [{"type": "function", "function": function} for function in functions]
        self.deltas = []
        completion: Any
        if stream:
            with self.client.chat.completions.stream(**request) as events:
                self.deltas.extend(event.delta for event in events if event.type == "content.delta")
                completion = events.get_final_completion()
        else:
            completion = self.client.chat.completions.create(**request)
        choice = completion.choices[0]
        calls = [(call.function.name, json.loads(call.function.arguments)) for call in choice.message.tool_calls or []]
        assert choice.finish_reason == ("tool_calls" if calls else "stop")
        return Answer(choice.message.content or "", calls, [choice.message.model_dump(exclude_none=True)])


class OpenAiResponses:
    error: type[Exception] = openai.APIError

    def __init__(self, url: str, key: str) -> None:
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key=key)
        self.deltas: list[str] = []

    def user(self, text: str) -> Any:
        return {"role": "user", "content": text}

    def tool_use(self, name: str, result: str) -> list[Any]:
        return [
            {"type": "function_call", "call_id": "call_0", "name": name, "arguments": "{}"},
            {"type": "function_call_output", "call_id": "call_0", "output": result},
        ]

    def ask(self, model: str, history: list[Any], stream: bool, tools: dict[str, str] | None = None) -> Answer:
        request: Json = {"model": model, "input": history}
        if tools:
            request["tools"] = [
                {"type": "function", "name": n, "description": d, "parameters": _SCHEMA} for n, d in tools.items()
            ]
        self.deltas = []
        response: Any
        if stream:
            with self.client.responses.stream(**request) as events:
                self.deltas.extend(event.delta for event in events if event.type == "response.output_text.delta")
                response = events.get_final_response()
        else:
            response = self.client.responses.create(**request)
        calls = [(item.name, json.loads(item.arguments)) for item in response.output if item.type == "function_call"]
        items = [item.model_dump(exclude_none=True, warnings=False) for item in response.output]
        return Answer(response.output_text, calls, items)


class Anthropic:
    error: type[Exception] = anthropic.APIStatusError

    def __init__(self, url: str, key: str) -> None:
        self.client = anthropic.Anthropic(base_url=url, api_key=key)
        self.deltas: list[str] = []

    def user(self, text: str) -> Any:
        return {"role": "user", "content": text}

    def tool_use(self, name: str, result: str) -> list[Any]:
        return [
            {"role": "assistant", "content": [{"type": "tool_use", "id": "toolu_0", "name": name, "input": {}}]},
            {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_0", "content": result}]},
        ]

    def ask(self, model: str, history: list[Any], stream: bool, tools: dict[str, str] | None = None) -> Answer:
        request: Json = {"model": model, "messages": history, "max_tokens": 1024}
        if tools:
            request["tools"] = [{"name": n, "description": d, "input_schema": _SCHEMA} for n, d in tools.items()]
        self.deltas = []
        message: Any
        if stream:
            with self.client.messages.stream(**request) as events:
                self.deltas.extend(events.text_stream)
                message = events.get_final_message()
        else:
            message = self.client.messages.create(**request)
        calls = [(block.name, block.input) for block in message.content if block.type == "tool_use"]
        assert message.stop_reason == ("tool_use" if calls else "end_turn")
        text = "".join(block.text for block in message.content if block.type == "text")
        content = [block.model_dump(exclude_none=True, warnings=False) for block in message.content]
        return Answer(text, calls, [{"role": "assistant", "content": content}])


class Gemini:
    error: type[Exception] = genai_errors.APIError

    def __init__(self, url: str, key: str) -> None:
        self.client = genai.Client(api_key=key, http_options={"base_url": url})
        self.deltas: list[str] = []

    def user(self, text: str) -> Any:
        return {"role": "user", "parts": [{"text": text}]}

    def tool_use(self, name: str, result: str) -> list[Any]:
        return [
            {"role": "model", "parts": [{"function_call": {"name": name, "args": {}}}]},
            {"role": "user", "parts": [{"function_response": {"name": name, "response": {"output": result}}}]},
        ]

    def ask(self, model: str, history: list[Any], stream: bool, tools: dict[str, str] | None = None) -> Answer:
        request: Json = {"model": model, "contents": history}
        if tools:
            functions = [{"name": n, "description": d, "parameters_json_schema": _SCHEMA} for n, d in tools.items()]
            request["config"] = {"tools": [{"function_declarations": functions}]}
        self.deltas = []
        models = self.client.models
        chunks: Any = models.generate_content_stream(**request) if stream else [models.generate_content(**request)]
        parts = []
        for chunk in chunks:
            for part in chunk.candidates[0].content.parts or []:
                parts.append(part)
                if part.text and not part.thought:
                    self.deltas.append(part.text)
        calls = [(part.function_call.name, part.function_call.args) for part in parts if part.function_call]
        return Answer("".join(self.deltas), calls, [{"role": "model", "parts": parts}])


SDKS = {"openai-chat": OpenAiChat, "openai-responses": OpenAiResponses, "anthropic": Anthropic, "gemini": Gemini}
