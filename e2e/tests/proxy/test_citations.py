"""What a reply says about its own text, in offsets and in tokens, follows that text when it is rewritten."""

import json
import re

import openai
import pytest
from google import genai

from harness import fakes
from upstreams.exchange import sse
from upstreams.inline import json_reply, streamed
from upstreams.models import gemini, gemini_interactions, openai_chat, openai_responses
from upstreams.script import INPUT, Turn

POLICY = """
guards:
  - {name: own, secrets: {secretRefs: [{name: billing}]}, action: Tokenize}
  - {name: people, pii: {types: [Email]}, action: Mask, phases: [Response]}
"""
SECRET = fakes.opaque_secret() + "éé" + fakes.marker()
SECRETS = {"billing": {"password": SECRET}}
PROMPT = f"The password is {SECRET} today."
CITED = "the sky is blue"
SOURCE = {"url": "https://docs.example.com/sky", "title": "Sky"}


def span(text, words):
    return {"start_index": text.index(words), "end_index": text.index(words) + len(words)}


def openai_client(server):
    return openai.OpenAI(base_url=f"{server.https}/v1", api_key="test-key")


def gemini_client(server):
    return genai.Client(api_key="test-key", http_options={"base_url": server.https})


def chat_reply(deltas, stream):
    """Each delta is a choice's fields. A whole reply has just one."""
    head = openai_chat.whole(Turn(), "model")
    if not stream:
        return json_reply(head | {"choices": [head["choices"][0] | deltas[0]]})
    choices = [{"index": 0, "delta": delta.pop("message"), "finish_reason": None} | delta for delta in deltas]
    choices.append({"index": 0, "delta": {}, "finish_reason": "stop"})
    chunks = [sse(head | {"object": "chat.completion.chunk", "choices": [choice]}) for choice in choices]
    return streamed([*chunks, b"data: [DONE]\n\n"])


def responses_reply(turn, stream, annotations=(), logprobs=()):
    """`logprobs` has an entry for each delta."""

    def filled(value):
        part = {"type": "output_text", "text": turn.text, "annotations": []}
        full = part | {"annotations": annotations, "logprobs": logprobs}
        return json.loads(json.dumps(value).replace(json.dumps(part), json.dumps(full)))

    if not stream:
        return json_reply(filled(openai_responses.whole(turn, "model")))
    events, entries = [], iter(logprobs)
    for event in map(filled, openai_responses.messages(turn, "model")):
        if event["type"] == "response.output_text.delta" and logprobs:
            event["logprobs"] = [next(entries)]
        if event["type"] == "response.output_text.done":
            event["logprobs"] = logprobs
            at = {key: event[key] for key in ("item_id", "output_index", "content_index")}
            added = {"type": "response.output_text.annotation.added", **at, "annotation_index": 0}
            events += [added | {"annotation": annotation} for annotation in annotations]
        events.append(event)
    return streamed(sse(event | {"sequence_number": n}, event["type"]) for n, event in enumerate(events))


def on_chat(server, stream, script):
    def answer(text):
        cited = {"annotations": [{"type": "url_citation", "url_citation": SOURCE | span(text, CITED)}]}
        messages = [*({"content": piece} for piece in re.findall(".{1,5}", text)), cited]
        return chat_reply([{"message": m} for m in (messages if stream else [{"content": text} | cited])], stream)

    script(answer)
    messages = [{"role": "user", "content": PROMPT}]
    reply = openai_client(server).chat.completions.create(model="model", messages=messages, stream=stream)
    said = [c.choices[0].delta.to_dict() for c in reply] if stream else [reply.choices[0].message.to_dict()]
    spans = [note["url_citation"] for message in said for note in message.get("annotations", [])]
    return "".join(message.get("content") or "" for message in said), spans


def on_responses(server, stream, script):
    def answer(text):
        return responses_reply(Turn(text, split=5), stream, [{"type": "url_citation"} | SOURCE | span(text, CITED)])

    script(answer)
    reply, spans = openai_client(server).responses.create(model="model", input=PROMPT, stream=stream), []
    if stream:
        events = list(reply)
        reply, spans = events[-1].response, [e.to_dict()["annotation"] for e in events if "annotation" in e.type]
        assert spans
    return reply.output_text, spans + [note.to_dict() for note in reply.output[0].content[0].annotations]


def on_gemini(server, stream, script):
    def answer(text):
        start, end = span(text.encode(), CITED.encode()).values()
        chunks = [gemini.whole(Turn(piece), "model") for piece in (re.findall(".{1,5}", text) if stream else [text])]
        for chunk in chunks[:-1]:
            del chunk["candidates"][0]["finishReason"]
        support = {"segment": {"startIndex": start, "endIndex": end, "text": CITED}, "groundingChunkIndices": [0]}
        chunks[-1]["candidates"][0]["groundingMetadata"] = {"groundingSupports": [support]}
        return streamed(map(sse, chunks)) if stream else json_reply(chunks[0])

    script(answer)
    with gemini_client(server) as client:
        request = {"model": "model", "contents": PROMPT}
        models = client.models
        chunks = list(models.generate_content_stream(**request)) if stream else [models.generate_content(**request)]
    found = [metadata for chunk in chunks if (metadata := chunk.candidates[0].grounding_metadata)]
    spans = [support.segment.model_dump() for metadata in found for support in metadata.grounding_supports]
    return "".join(chunk.text or "" for chunk in chunks).encode(), spans


def on_interactions(server, stream, script):
    def answer(text):
        note = {"type": "url_citation"} | SOURCE | span(text.encode(), CITED.encode())
        return gemini_interactions.respond(server.received[-1], Turn(text, split=5), [note])

    script(answer)
    with gemini_client(server) as client:
        reply = client.interactions.create(model="model", input=PROMPT, stream=stream)
        parts = [e.delta for e in reply if e.event_type == "step.delta"] if stream else reply.steps[0].content
    spans = [note.model_dump() for part in parts for note in getattr(part, "annotations", None) or []]
    return "".join(getattr(part, "text", "") for part in parts).encode(), spans


@pytest.mark.parametrize("ask", [on_chat, on_responses, on_gemini, on_interactions])
@pytest.mark.parametrize(
    ("said", "read"), [("ada.lovelace@corp.example", "<EMAIL_ADDRESS>"), (INPUT, SECRET)], ids=["mask", "restore"]
)
def test_a_citation_still_covers_the_same_words(ask, said, read, stream, server, route, proxy):
    """OpenAI counts characters, and Gemini bytes."""

    def script(render):
        def answer(request):
            heard = re.search(r"password is (\w+)", request.text)[1]
            return render(f"Zoë and {said.replace(INPUT, heard)} say that {CITED} today.")

        server.answer = answer

    for via in (None, proxy):
        route(via)
        text, spans = ask(server, stream, script)
        assert {text[s["start_index"] : s["end_index"]] for s in spans} in ({CITED}, {CITED.encode()})
    assert (text if isinstance(text, str) else text.decode()) == f"Zoë and {read} say that {CITED} today."


TOKENS = ["Write", " to", " love", "lace", "@corp", ".example", " now"]


def logprob(token):
    entry = {"token": token, "logprob": -0.5, "bytes": list(token.encode())}
    return entry | {"top_logprobs": [entry]}


def chat_logprobs(server, stream):
    groups = [[token] for token in TOKENS] if stream else [TOKENS]
    deltas = [{"message": {"content": "".join(g)}, "logprobs": {"content": list(map(logprob, g))}} for g in groups]
    server.answer = lambda _: chat_reply(deltas, stream)
    messages = [{"role": "user", "content": "Hello"}]
    reply = openai_client(server).chat.completions.create(model="m", messages=messages, logprobs=True, stream=stream)
    return [item.to_dict() for item in (reply if stream else [reply])]


def responses_logprobs(server, stream):
    turn = Turn("".join(TOKENS), split=[len("".join(TOKENS[:n])) for n in range(len(TOKENS))])
    server.answer = lambda _: responses_reply(turn, stream, logprobs=list(map(logprob, TOKENS)))
    reply = openai_client(server).responses.create(model="m", input="Hello", top_logprobs=1, stream=stream)
    return [item.to_dict() for item in (reply if stream else [reply])]


def gemini_logprobs(server, stream):
    chunks = []
    for group in [[token] for token in TOKENS] if stream else [TOKENS]:
        chosen = [{"token": token, "logProbability": -0.5} for token in group]
        chunks.append(gemini.whole(Turn("".join(group)), "model"))
        result = {"chosenCandidates": chosen, "topCandidates": [{"candidates": [entry]} for entry in chosen]}
        chunks[-1]["candidates"][0]["logprobsResult"] = result
    for chunk in chunks[:-1]:
        del chunk["candidates"][0]["finishReason"]
    server.answer = lambda _: streamed(map(sse, chunks)) if stream else json_reply(chunks[0])
    with gemini_client(server) as client:
        request = {"model": "model", "contents": "Hello", "config": {"response_logprobs": True}}
        reply = (
            client.models.generate_content_stream(**request) if stream else [client.models.generate_content(**request)]
        )
        return [chunk.model_dump(mode="json") for chunk in reply]


@pytest.mark.parametrize("ask", [chat_logprobs, responses_logprobs, gemini_logprobs])
def test_logprobs_do_not_spell_out_a_masked_value(ask, stream, server, route, proxy):
    def leaked(text):
        return [token for token in TOKENS[2:6] if f'"{token}"' in text or str(list(token.encode())) in text]

    route(None)
    assert leaked(json.dumps(ask(server, stream))) == TOKENS[2:6]
    route(proxy)
    reply = json.dumps(ask(server, stream))
    assert "<EMAIL_ADDRESS>" in reply and leaked(reply) == []
