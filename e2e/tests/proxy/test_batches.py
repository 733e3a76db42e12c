"""A batch's requests and its results travel apart, and are treated as if each were an exchange."""

import email
import json
import re

import anthropic
import openai
import pytest
from google import genai

from harness import fakes
from upstreams import models
from upstreams.inline import json_lines, json_reply
from upstreams.script import INPUT, Reply, Turn

POLICY = """
guards: [{name: own, secrets: {secretRefs: [{name: billing}]}, action: Tokenize}]
tools: {rules: [{name: no-deleting, tools: ["delete_*"], action: Deny}]}
"""
SECRET = fakes.opaque_secret()
SECRETS = {"billing": {"password": SECRET}}
PROMPTS = ["Good morning.", f"The password is {SECRET} today."]


def answers(api, turn, requests):
    heard = (re.search(r"password is (\w+)|$", json.dumps(request))[1] or "nothing" for request in requests)
    return [api.whole(models.with_input(turn, word), "model") for word in heard]


def on_openai(server, turn):
    def answer(request):
        if request.path == "/v1/files":
            return json_reply({"id": "file-in", "object": "file", "purpose": "batch"})
        if request.path.startswith("/v1/batches"):
            done = {"status": "completed", "output_file_id": "file-out"} if request.method == "GET" else {}
            batch = {"id": "batch_1", "object": "batch", "input_file_id": "file-in", "status": "validating"}
            return json_reply(batch | done)
        upload = server.received[0]
        form = email.message_from_bytes(f"content-type: {upload.headers['content-type']}\n\n".encode() + upload.body)
        [file] = (part.get_payload(decode=True) for part in form.get_payload() if part.get_filename())
        bodies = answers(models.openai_chat, turn, map(json.loads, file.splitlines()))
        results = [
            {"id": f"batch_req_{n}", "custom_id": f"r{n}", "response": {"status_code": 200, "body": b}, "error": None}
            for n, b in enumerate(bodies)
        ]
        return Reply(b"".join(json_lines(results)), content_type="application/octet-stream")

    server.answer = answer
    client = openai.OpenAI(base_url=f"{server.https}/v1", api_key="test-key")
    url = "/v1/chat/completions"
    bodies = [{"model": "model", "messages": [{"role": "user", "content": prompt}]} for prompt in PROMPTS]
    lines = json_lines({"custom_id": f"r{n}", "method": "POST", "url": url, "body": b} for n, b in enumerate(bodies))
    file = client.files.create(file=("batch.jsonl", b"".join(lines)), purpose="batch")
    batch = client.batches.create(input_file_id=file.id, endpoint=url, completion_window="24h")
    for line in client.files.content(client.batches.retrieve(batch.id).output_file_id).text.splitlines():
        message = json.loads(line)["response"]["body"]["choices"][0]["message"]
        yield message["content"], [call["function"]["name"] for call in message.get("tool_calls") or []]


def on_anthropic(server, turn):
    def answer(request):
        if not request.path.endswith("/results"):
            url = f"{server.https}/v1/messages/batches/msgbatch_1/results" if request.method == "GET" else None
            status = "ended" if url else "in_progress"
            return json_reply(
                {"id": "msgbatch_1", "type": "message_batch", "processing_status": status, "results_url": url}
            )
        messages = answers(models.anthropic, turn, server.received[0].json()["requests"])
        results = [
            {"custom_id": f"r{n}", "result": {"type": "succeeded", "message": m}} for n, m in enumerate(messages)
        ]
        return Reply(json_lines(results), content_type="application/x-jsonl")

    server.answer = answer
    batches = anthropic.Anthropic(base_url=server.https, api_key="test-key").messages.batches
    bodies = [{"model": "model", "max_tokens": 9, "messages": [{"role": "user", "content": p}]} for p in PROMPTS]
    batch = batches.create(requests=[{"custom_id": f"r{n}", "params": body} for n, body in enumerate(bodies)])
    for item in batches.results(batch.id):
        blocks = item.result.message.content
        yield "".join(b.text for b in blocks if b.type == "text"), [b.name for b in blocks if b.type == "tool_use"]


def on_gemini(server, turn):
    def answer(request):
        operation = {"name": "batches/one", "metadata": {"name": "batches/one", "state": "BATCH_STATE_PENDING"}}
        if request.method == "GET":
            requests = server.received[0].json()["batch"]["inputConfig"]["requests"]["requests"]
            responses = [{"response": response} for response in answers(models.gemini, turn, requests)]
            output = {"inlinedResponses": {"inlinedResponses": responses}}
            operation["metadata"] |= {"state": "BATCH_STATE_SUCCEEDED", "output": output}
            operation |= {"done": True, "response": output}
        return json_reply(operation)

    server.answer = answer
    client = genai.Client(api_key="test-key", http_options={"base_url": server.https})
    requests = [{"contents": [{"role": "user", "parts": [{"text": prompt}]}]} for prompt in PROMPTS]
    for item in client.batches.get(name=client.batches.create(model="model", src=requests).name).dest.inlined_responses:
        parts = item.response.candidates[0].content.parts
        yield "".join(p.text or "" for p in parts), [p.function_call.name for p in parts if p.function_call]


@pytest.fixture(params=[on_openai, on_anthropic, on_gemini])
def run(request, server, route, proxy):
    """Runs a batch of `PROMPTS`, and returns each result's text and the names of its calls."""

    def run(turn, via=proxy):
        route(via)
        server.received.clear()
        return list(request.param(server, turn))

    return run


def test_a_clean_batchs_results_are_the_same_as_without_the_proxy(run):
    turn = Turn("Voilà.", [("read_file", {"path": "a.txt"})])
    assert run(turn, via=None) == run(turn) == [("Voilà.", ["read_file"])] * 2


def test_a_secret_is_tokenized_in_the_requests_and_restored_in_the_results(run, server):
    turn = Turn(f"I heard {INPUT}.")
    assert run(turn, via=None) == run(turn) == [("I heard nothing.", []), (f"I heard {SECRET}.", [])]
    assert "password is OTR_SECRET_" in server.received[0].text and SECRET not in server.received[0].text


def test_a_denied_call_in_a_result_is_refused_and_the_other_stays(run):
    results = run(Turn("Working.", [("delete_file", {"path": "a.txt"}), ("read_file", {"path": "a.txt"})]))
    assert [calls for _, calls in results] == [["read_file"]] * 2
    assert all("no-deleting" in text for text, _ in results)


def test_a_secret_is_not_restored_in_a_results_shell_call(run):
    _, (text, calls) = run(Turn("Working.", [("run_command", {"command": f"echo {INPUT}"})]))
    assert calls == [] and "unrestored-placeholder" in text
