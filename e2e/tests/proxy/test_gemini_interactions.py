"""google-genai against Gemini's Interactions."""

import json

import pytest
from google import genai
from google.genai._interactions import APIError

from clients.models import Answer
from tests.proxy import wire_contract
from tests.proxy.wire_contract import SCHEMA, StreamError, ToolContract, Wire
from upstreams.models import gemini_interactions

POLICY, SECRETS = wire_contract.POLICY, wire_contract.SECRETS


class Interactions(Wire):
    protocol = "geminiInteractions"
    error = APIError
    respond = staticmethod(gemini_interactions.respond)

    def connect(self, url):
        return genai.Client(api_key="test-key", http_options={"base_url": url})

    def user(self, text):
        return {"type": "user_input", "content": [{"type": "text", "text": text}]}

    def results(self, answer, text):
        calls = [step for step in answer.history if step["type"] == "function_call"]
        return [{"type": "function_result", "call_id": c["id"], "name": c["name"], "result": text} for c in calls]

    def ask(self, history, stream, tools):
        request = {"model": "gemini-test", "input": history, "store": False, "stream": stream}
        if tools:
            request["tools"] = [
                {"type": "function", "name": n, "description": d, "parameters": SCHEMA} for n, d in tools.items()
            ]
        reply = self.client.interactions.create(**request)
        steps, status = self.gather(reply) if stream else (reply.model_dump(exclude_none=True)["steps"], reply.status)
        calls = [(step["name"], step["arguments"]) for step in steps if step["type"] == "function_call"]
        assert status == ("requires_action" if calls else "completed")
        return Answer("".join(part["text"] for step in steps for part in step.get("content", [])), calls, steps)

    def gather(self, events):
        steps, arguments, status = [], {}, None
        for event in events:
            match event.model_dump(exclude_none=True):
                case {"event_type": "step.start", "index": index, "step": step}:
                    assert index == len(steps)
                    steps.append(step)
                case {"event_type": "step.delta", "index": index, "delta": {"type": "text", "text": piece}}:
                    assert steps[index]["type"] == "model_output"
                    steps[index].setdefault("content", [{"type": "text", "text": ""}])[-1]["text"] += piece
                    self.deltas.append(piece)
                case {"event_type": "step.delta", "index": index, "delta": {"arguments": piece}}:
                    arguments[index] = arguments.get(index, "") + piece
                case {"event_type": "step.stop", "index": index} if arguments.get(index):
                    steps[index]["arguments"] = json.loads(arguments[index])
                case {"event_type": "interaction.completed", "interaction": interaction}:
                    status = interaction["status"]
                case {"event_type": "error", "error": error}:
                    raise StreamError(error["message"])
        return steps, status


@pytest.fixture
def wire_type():
    return Interactions


class TestInteractions(ToolContract):
    pass
