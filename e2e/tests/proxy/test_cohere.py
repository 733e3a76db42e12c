"""Cohere's SDK against both versions of its chat."""

import cohere
import pytest
from cohere.core.api_error import ApiError

from clients.models import Answer
from tests.proxy import wire_contract
from tests.proxy.wire_contract import ALLOWED, SCHEMA, SECRET, StreamError, ToolContract, Wire, assemble
from upstreams.models.cohere import respond
from upstreams.script import Turn

POLICY, SECRETS = wire_contract.POLICY, wire_contract.SECRETS
pytestmark = pytest.mark.filterwarnings("ignore:The `__fields__` attribute")  # inside the SDK


class Cohere(Wire):
    protocol = "cohere"
    error = ApiError
    respond = staticmethod(respond)


class V2(Cohere):
    def connect(self, url):
        return cohere.ClientV2("test-key", base_url=url)

    def results(self, answer, text):
        content = [{"type": "document", "document": {"data": {"text": text}}}]
        return [{"role": "tool", "tool_call_id": c["id"], "content": content} for c in answer.history[0]["tool_calls"]]

    def ask(self, history, stream, tools):
        request = {"model": "command", "messages": history}
        if tools:
            functions = [{"name": n, "description": d, "parameters": SCHEMA} for n, d in tools.items()]
            request["tools"] = [{"type": "function", "function": function} for function in functions]
        reply = self.gather(self.client.chat_stream(**request)) if stream else self.client.chat(**request).dict()
        message = reply["message"]
        self.citations = message.get("citations")
        calls = assemble((c["function"]["name"], c["function"]["arguments"]) for c in message.get("tool_calls") or [])
        assert reply["finish_reason"] == ("TOOL_CALL" if calls else "COMPLETE")
        return Answer("".join(part["text"] for part in message.get("content") or []), calls, [message])

    def gather(self, events):
        message, finish = {"role": "assistant", "tool_plan": "", "content": [], "tool_calls": [], "citations": []}, None
        for event in events:
            said = (event.dict().get("delta") or {}).get("message")
            match event.type:
                case "content-start" | "tool-call-start" | "citation-start":
                    [(key, item)] = said.items()
                    assert event.index == len(message[key])
                    message[key].append(item)
                case "content-delta":
                    message["content"][event.index]["text"] += said["content"]["text"]
                    self.deltas.append(said["content"]["text"])
                case "tool-plan-delta":
                    message["tool_plan"] += said["tool_plan"]
                case "tool-call-delta":
                    piece = said["tool_calls"]["function"]["arguments"]
                    message["tool_calls"][event.index]["function"]["arguments"] += piece
                case "message-end" if event.delta.finish_reason == "ERROR":
                    raise StreamError(event.delta.error)
                case "message-end":
                    finish = event.delta.finish_reason
        return {"message": {key: value for key, value in message.items() if value}, "finish_reason": finish}


class V1(Cohere):
    def connect(self, url):
        return cohere.Client("test-key", base_url=url)

    def user(self, text):
        return {"role": "USER", "message": text}

    def results(self, answer, text):
        results = [{"call": call, "outputs": [{"text": text}]} for call in answer.history[0]["tool_calls"]]
        return [{"role": "TOOL", "tool_results": results}]

    def ask(self, history, stream, tools):
        *earlier, last = history
        request = {"model": "command", "message": "", "chat_history": earlier} | last
        del request["role"]
        if tools:
            request["tools"] = [{"name": name, "description": description} for name, description in tools.items()]
        reply = self.gather(self.client.chat_stream(**request)) if stream else self.client.chat(**request)
        self.citations = reply.dict().get("citations")
        calls = [(call.name, call.parameters) for call in reply.tool_calls or []]
        # An agent sends this copy of the answer back as its history.
        copy = reply.chat_history[-1]
        assert (copy.message, [(call.name, call.parameters) for call in copy.tool_calls or []]) == (reply.text, calls)
        return Answer(reply.text, calls, [copy.dict()])

    def gather(self, events):
        """The answer at the stream's end, with which all that came before must agree."""
        chunks, calls, citations = {}, [], []
        for event in events:
            match event.event_type:
                case "text-generation":
                    self.deltas.append(event.text)
                case "tool-calls-chunk":
                    delta = event.tool_call_delta
                    chunks.setdefault(delta.index, [delta.name, ""])[1] += delta.parameters or ""
                case "tool-calls-generation":
                    calls += event.tool_calls
                case "citation-generation":
                    citations += event.citations
                case "stream-end" if event.finish_reason.startswith("ERROR"):
                    raise StreamError(event.dict())
        reply = event.response
        assert ("".join(self.deltas), calls, citations) == (reply.text, reply.tool_calls or [], reply.citations or [])
        assert assemble(chunks.values()) == [(call.name, call.parameters) for call in calls]
        return reply


@pytest.fixture(params=[V2, V1])
def wire_type(request):
    return request.param


class TestCohere(ToolContract):
    @pytest.mark.parametrize("wire_type", [V2], indirect=True)
    def test_the_plan_is_masked_like_any_text(self, ask):
        answer = ask(Turn(calls=[ALLOWED], thinking="I will ask ada@corp.example first.", split=3))
        assert answer.history[0]["tool_plan"] == "I will ask <EMAIL_ADDRESS> first."


def test_a_citation_covers_the_same_words_after_a_mask_and_a_restore(wire_type, stream, server, route, proxy):
    def answer(request):
        heard = request.text.partition("password is ")[2].split()[0].partition("\\")[0]
        text = f"Zoë, ada@corp.example and {heard} say that the sky is blue today."
        start = text.index("the sky")
        return respond(request, Turn(text, split=5), [{"start": start, "end": start + 15, "text": "the sky is blue"}])

    server.answer = answer
    for via in (None, proxy):
        route(via)
        wire = wire_type(server.https)
        text = wire.ask([wire.user(f"The password is {SECRET} today.")], stream, {}).text
        assert [text[citation["start"] : citation["end"]] for citation in wire.citations] == ["the sky is blue"]
    assert f"<EMAIL_ADDRESS> and {SECRET} say" in text
