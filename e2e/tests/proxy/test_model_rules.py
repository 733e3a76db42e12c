"""`models` under the providers' own SDKs: the list of allowed models, and budgets of tokens."""

import json

import openai
import pytest

from clients.models import SDKS
from upstreams import models
from upstreams.inline import json_reply, streamed
from upstreams.script import Turn

HELLO = [{"role": "user", "content": "Hello"}]


def budget(tokens):
    """With no guard on, nothing else makes the proxy read a reply."""
    return f"{{guards: [], models: {{budgets: [{{name: daily, tokens: {tokens}, per: 240h}}]}}}}"


def asker(name, upstream, stream):
    sdk = SDKS[name](upstream.https, "test-key")
    return sdk, lambda model: sdk.ask(model, [sdk.user("Hello")], stream)


@pytest.mark.parametrize("name", SDKS)
def test_only_a_listed_model_is_asked(name, start_proxy, route, upstream):
    listed, other = upstream.model(Turn("Yes.")), upstream.model(Turn("No."))
    route(proxy := start_proxy(f"models: {{allow: ['{listed[:-1]}*']}}"))
    sdk, ask = asker(name, upstream, stream=False)
    assert ask(listed).text == "Yes."
    with pytest.raises(sdk.error, match="does not allow this model"):
        ask(other)
    assert proxy.record(verdict="Block")["model"] == other
    assert len(upstream.received()) == 1 and len([it for it in proxy.audit() if it["verdict"] == "Block"]) == 1


@pytest.mark.parametrize("name", SDKS)
def test_reported_tokens_use_a_budget_up_and_a_kill_forgives_none(name, stream, start_proxy, route, upstream):
    route(proxy := start_proxy(budget(42)))
    (sdk, ask), model = asker(name, upstream, stream), upstream.model(Turn("Yes."))
    for _ in range(2):
        assert ask(model).text == "Yes."
    assert proxy.record(model=model, outputTokens=12)["inputTokens"] == 9
    with pytest.raises(sdk.error, match="token budget is used up"):
        ask(model)
    proxy.stop()
    proxy.process.returncode = 0
    route(start_proxy(budget(42), folder=proxy.folder))
    with pytest.raises(sdk.error, match="rule daily"):
        asker(name, upstream, stream)[1](model)
    assert len(upstream.received()) == 2


@pytest.mark.parametrize(
    ("path", "reply", "counts"),
    [
        (
            "/v1/messages",
            models.anthropic.whole(Turn("Yes."), "m")
            | {"usage": {"input_tokens": 1, "cache_read_input_tokens": 20, "cache_creation_input_tokens": 300}},
            (321, None),
        ),
        (
            "/v1beta/models/m:generateContent",
            models.gemini.whole(Turn("Yes."), "m")
            | {"usageMetadata": {"promptTokenCount": 200, "candidatesTokenCount": 1, "thoughtsTokenCount": 20}},
            (200, 21),
        ),
        ("/v1/embeddings", {"object": "list", "data": [], "usage": {"prompt_tokens": 200}}, (200, None)),
    ],
    ids=["cache", "reasoning", "embeddings"],
)
def test_all_kinds_of_token_count(path, reply, counts, start_proxy, server):
    server.answer = lambda _: json_reply(reply)
    with (proxy := start_proxy(budget(100))).client() as client:
        request = {"model": "m", "messages": HELLO}
        assert [client.post(server.https + path, json=request).status_code for _ in range(2)] == [200, 403]
    record = proxy.record(status=200)
    assert (record.get("inputTokens"), record.get("outputTokens")) == counts


def test_a_chat_stream_is_asked_for_its_usage_and_the_agent_sees_no_more_than_it_asked_for(start_proxy, route, server):
    def answer(request):
        *chunks, usage, done = (event.wire for event in models.openai_chat.events(Turn("Yes."), "m"))
        is_asked = json.loads(request.body).get("stream_options", {}).get("include_usage")
        return streamed([*chunks, *[usage] * bool(is_asked), done])

    server.answer = answer
    route(start_proxy(budget(42)))
    chat = openai.OpenAI(base_url=f"{server.https}/v1", api_key="test-key").chat.completions
    assert all(chunk.choices for chunk in chat.create(model="m", messages=HELLO, stream=True))
    asked = chat.create(model="m", messages=HELLO, stream=True, stream_options={"include_usage": True})
    assert list(asked)[-1].usage.total_tokens == 21
    with pytest.raises(openai.PermissionDeniedError):
        chat.create(model="m", messages=HELLO, stream=True)


def test_a_reply_with_no_usage_is_estimated_and_counting_is_free(start_proxy, server):
    server.answer = lambda _: json_reply(models.anthropic.whole(Turn("Yes."), "m") | {"usage": None})
    request = {"model": "m", "messages": [{"role": "user", "content": "Good morning. " * 100}]}
    with start_proxy(budget(300)).client() as client:
        paths = ["/v1/messages/count_tokens"] * 2 + ["/v1/messages"] * 2
        assert [client.post(server.https + path, json=request).status_code for path in paths] == [200, 200, 200, 403]


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("/v1/chat/completions", '{"model": "good", "model": "bad", "messages": [{"role": "user", "content": "a"}]}'),
        (
            "/v1/chat/completions",
            '{"model": "good", "models": ["bad"], "messages": [{"role": "user", "content": "a"}]}',
        ),
        ("/v1/chat/completions", '{"model": "bad", "messages": [{"role": "user", "content": "a"}], "n": NaN}'),
        ("/v1/chat/completions", '{"messages": [{"role": "user", "content": "a"}]}'),
        ("/openai/deployments/bad/chat/completions", json.dumps({"model": "good", "messages": HELLO})),
        ("/v1/messages/batches", json.dumps({"requests": [{"params": {"model": "bad", "messages": HELLO}}]})),
        ("/model/bad/converse", json.dumps({"messages": HELLO})),
        ("/v1/embeddings", '{"model": "bad", "input": "a"}'),
    ],
)
def test_no_other_way_to_name_a_model_gets_past_the_list(path, body, listing, server):
    with listing.client() as client:
        assert "model-not-allowed" in client.post(server.https + path, content=body).text
        assert client.post(f"{server.https}/cars", json={"model": "Golf"}).status_code == 200
    assert len(server.received) == 1


@pytest.fixture(scope="module")
def listing(start_proxy):
    return start_proxy("models: {allow: [good]}")
