"""Ollama's SDK against its own API."""

import ollama
import pytest

from clients.models import Answer
from tests.proxy import wire_contract
from tests.proxy.wire_contract import SCHEMA, TextContract, ToolContract, Wire
from upstreams.models.ollama import respond

POLICY, SECRETS = wire_contract.POLICY, wire_contract.SECRETS


class Ollama(Wire):
    protocol = "ollama"
    error = ollama.ResponseError
    respond = staticmethod(respond)
    connect = ollama.Client

    def gather(self, reply, stream, text_of):
        lines = []
        for line in reply if stream else [reply]:
            lines.append(line)
            self.deltas.append(text_of(line) or "")
        assert [line.done for line in lines] == [False] * (len(lines) - 1) + [True]
        return lines


class Chat(Ollama):
    def results(self, answer, text):
        return [{"role": "tool", "tool_name": name, "content": text} for name, _ in answer.calls]

    def ask(self, history, stream, tools):
        functions = [{"name": n, "description": d, "parameters": SCHEMA} for n, d in tools.items()]
        offered = [{"type": "function", "function": function} for function in functions]
        reply = self.client.chat("llama", history, tools=offered, stream=stream)
        lines = self.gather(reply, stream, lambda line: line.message.content)
        calls = [call for line in lines for call in line.message.tool_calls or []]
        message = ollama.Message(role="assistant", content="".join(self.deltas), tool_calls=calls)
        return Answer(message.content, [(call.function.name, call.function.arguments) for call in calls], [message])


class Generate(Ollama):
    def ask(self, history, stream, _):
        reply = self.client.generate("llama", history[-1]["content"], stream=stream)
        self.gather(reply, stream, lambda line: line.response)
        return Answer("".join(self.deltas))


class TestChat(ToolContract):
    @pytest.fixture
    def wire_type(self):
        return Chat


class TestGenerate(TextContract):
    @pytest.fixture
    def wire_type(self):
        return Generate
