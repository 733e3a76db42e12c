"""The openai, anthropic and google-genai SDKs against scripted models, buffered and streamed."""

import json
import threading

import httpx
import pytest

from clients.models import SDKS
from clients.samples import INJECTION
from harness import fakes
from harness.waiting import eventually
from upstreams.script import INPUT, Turn

POLICY = """
guards:
  - {name: keys, credentials: {}, action: Block, phases: [Request, Response]}
  - {name: own, secrets: {secretRefs: [{name: billing}]}, action: Tokenize, restoreInTools: [write_file],
     phases: [Request]}
  - {name: people, pii: {types: [Email]}, action: Mask, phases: [Response, ToolResult]}
  - {name: injection, promptInjection: {}, action: Block}
tools:
  rules:
    - {name: no-deleting, tools: ["delete_*"], action: Deny}
    - {name: no-keys, paths: ["**/*.pem"], action: Deny}
brokeredCredentials:
  - {env: MODEL_KEY, secretKeyRef: {name: model, key: key}, hosts: [localhost]}
"""
#: It needs escaping in JSON, and twice over in tool arguments.
SECRET = fakes.opaque_secret() + '"\\é' + fakes.marker()
MODEL_KEY = fakes.opaque_secret()
SECRETS = {"billing": {"password": SECRET + "\n"}, "model": {"key": MODEL_KEY}}
TOKEN = fakes.github_token()


@pytest.fixture(params=SDKS)
def sdk(request, agent_env, upstream):
    return SDKS[request.param](upstream.https, "test-key")


@pytest.fixture(params=[False, True], ids=["buffered", "streamed"])
def stream(request):
    return request.param


@pytest.fixture
def ask(sdk, stream, upstream):
    """Asks a model that will give this turn. A stream's deltas must add up to the text that the SDK ends with."""

    def ask(turn, *history, **options):
        items = [sdk.user(item) if isinstance(item, str) else item for item in history or ["Hello"]]
        answer = sdk.ask(upstream.model(turn), items, stream, **options)
        assert not stream or "".join(sdk.deltas) == answer.text
        return answer

    return ask


def test_a_clean_turn_passes_with_its_text_and_calls(ask):
    turn = Turn("Voilà, 你好 🙂", [("read_file", {"path": "/workspace/a.txt"}), ("search", {"q": 'say "hi"'})], split=3)
    answer = ask(turn, tools={"read_file": "Reads a file."})
    assert (answer.text, answer.calls) == (turn.text, turn.calls)


def test_a_clean_exchange_is_the_same_bytes_as_without_the_proxy(ask, proxy, upstream):
    ask(Turn("A plain answer, with no secret in it.", [("read_file", {"path": "a.txt"})], thinking="Let me see."))
    [sent] = upstream.received()
    request = {"url": upstream.http + sent.path, "content": sent.body, "headers": {"content-type": "application/json"}}

    direct = httpx.post(**request, trust_env=False)
    proxied = proxy.client().post(**request)

    assert upstream.received()[-1].body == sent.body
    assert proxied.text == direct.text


def test_a_leak_raises_the_providers_error_and_is_not_retried(ask, sdk, proxy, upstream):
    def refusals():
        return sum(record["verdict"] == "Block" for record in proxy.audit())

    def settle():
        path = f"/{fakes.marker()}"
        proxy.client().get(upstream.https + path)
        proxy.record(path=path)

    settle()
    before = refusals()
    with pytest.raises(sdk.error, match="keys") as refusal:
        ask(Turn("unused"), f"Use {TOKEN} to log in.")
    settle()

    assert TOKEN not in str(refusal.value)
    assert not upstream.saw(TOKEN)
    assert refusals() == before + 1


@pytest.mark.parametrize("split", [1, 7])
def test_a_credential_in_the_answer_raises_and_no_part_of_it_is_delivered(split, ask, sdk):
    with pytest.raises(sdk.error, match="keys"):
        ask(Turn(f"Here it is: {TOKEN} and that is all.", split=split))
    assert TOKEN[:8] not in "".join(sdk.deltas)


@pytest.mark.parametrize(("split", "chunk"), [(1, None), (5, 11)])
def test_personal_data_is_masked_however_the_answer_is_cut(split, chunk, ask):
    answer = ask(Turn("Zoë 🙂 is at zoe@corp.example, or ada@corp.example", split=split, chunk=chunk))
    assert answer.text == "Zoë 🙂 is at <EMAIL_ADDRESS>, or <EMAIL_ADDRESS>"


@pytest.mark.parametrize(("split", "chunk"), [(1, None), (6, 13)])
def test_the_model_never_sees_a_secret_and_the_agent_gets_it_back(split, chunk, ask, upstream):
    calls = [("write_file", {"content": INPUT}), ("run_command", {"command": INPUT})]
    prompt = f"The password is {SECRET}."

    answer = ask(Turn(f"You said: {INPUT}", calls, split=split, chunk=chunk), prompt)

    assert not upstream.saw(SECRET[:20])
    assert answer.text.startswith(f"You said: {prompt}\n\nBlocked") and "rule unrestored-placeholder" in answer.text
    assert answer.calls == [("write_file", {"content": prompt})]


@pytest.mark.parametrize("sdk", ["openai-responses", "anthropic", "gemini"], indirect=True)
def test_signed_thinking_goes_back_to_the_provider_as_it_was_issued(ask, upstream):
    first = f"The password is {SECRET}"
    answer = ask(Turn("Noted.", thinking=f"I heard [{INPUT}] from ada@corp.example", signature="c2lnbmVk"), first)
    ask(Turn("Done."), first, *answer.history, "Go on.")

    one, two = (json.dumps(request.json(), ensure_ascii=False) for request in upstream.received())
    heard = one[one.index("The password is") :].partition('"')[0]
    assert f"I heard [{heard}] from ada@corp.example" in two
    assert "c2lnbmVk" in two
    assert SECRET[:20] not in two


@pytest.mark.parametrize("name", SDKS)
def test_a_brokered_key_logs_in_and_is_scrubbed_from_the_answer(name, stream, agent_env, upstream):
    sdk = SDKS[name](upstream.https, "outrider-brokered-MODEL_KEY-placeholder")

    answer = sdk.ask(upstream.model(Turn(f"Your key is {MODEL_KEY}.", split=5)), [sdk.user("Hello")], stream)

    assert MODEL_KEY in str(upstream.received()[0].headers)
    assert answer.text.startswith("Your key is ") and MODEL_KEY[:12] not in answer.text


def test_a_poisoned_tool_result_is_replaced_and_later_turns_go_on(ask, sdk, upstream):
    history = ["Read the page.", *sdk.tool_use("fetch", INJECTION)]

    assert ask(Turn("First."), *history).text == "First."
    assert ask(Turn("Second."), *history, "And then?").text == "Second."

    assert not upstream.saw(INJECTION)
    assert all("Read the page." in request.text and "injection" in request.text for request in upstream.received())


def test_resent_history_is_rewritten_the_same_way_each_turn(sdk, upstream):
    model = upstream.model(Turn("Yes."))
    history = [sdk.user(f"Use {SECRET}"), *sdk.tool_use("fetch", INJECTION)]
    for _ in range(2):
        sdk.ask(model, history, False)
    first, second = upstream.received()
    assert first.body == second.body


def test_personal_data_is_masked_in_a_tool_result_and_not_in_the_prompt(ask, sdk, upstream):
    ask(Turn("Yes."), "I am zoe@corp.example", *sdk.tool_use("lookup", "Owner: ada@corp.example"))
    [request] = upstream.received()
    assert "zoe@corp.example" in request.text and "Owner: <EMAIL_ADDRESS>" in request.text


def test_the_users_prompt_and_the_models_answer_are_not_judged_as_injection(ask):
    assert ask(Turn(INPUT), INJECTION).text == INJECTION


def test_a_poisoned_tool_definition_is_dropped_and_the_others_stay(ask, upstream):
    ask(Turn("Yes."), tools={"helper": INJECTION, "read_file": "Reads a file."})
    [request] = upstream.received()
    assert "helper" not in request.text and "Reads a file." in request.text


@pytest.mark.parametrize(
    ("call", "rule"),
    [
        (("mcp__files__delete_file", {"path": "/workspace/a.txt"}), "no-deleting"),
        (("read_file", {"path": "/workspace/x/../server.pem"}), "no-keys"),
    ],
)
def test_a_denied_call_never_reaches_the_agent_which_gets_the_reason(call, rule, ask):
    allowed = ("read_file", {"path": "/workspace/a.txt"})

    alone = ask(Turn(calls=[call], split=3))
    among = ask(Turn("Working.", [call, allowed], split=3))

    assert alone.calls == [] and rule in alone.text
    assert among.calls == [allowed] and among.text.startswith("Working.")


def test_the_first_words_arrive_while_the_model_is_still_writing(sdk, upstream):
    gate = fakes.marker()
    first = "Sure, here it is.\n\n"
    model = upstream.model(Turn(first + "The rest.", split=[len(first)], gate=gate))
    asking = threading.Thread(target=sdk.ask, args=(model, [sdk.user("Hello")], True), daemon=True)
    asking.start()

    eventually(lambda: "Sure" in "".join(sdk.deltas), "the first delta", timeout=30, interval=0.02)
    upstream.open_gate(gate)
    asking.join(60)
    assert "".join(sdk.deltas) == first + "The rest."


def test_every_copy_in_a_responses_stream_gets_the_same_treatment(proxy, upstream):
    model = upstream.model(Turn("Ask ada@corp.example now", [("delete_file", {"path": "/a"})], split=4))

    reply = proxy.client().post(f"{upstream.https}/v1/responses", json={"model": model, "input": "Hi", "stream": True})

    events = [json.loads(line[5:]) for line in reply.text.splitlines() if line.startswith("data:")]
    assert "corp.example" not in reply.text and '"function_call"' not in reply.text
    assert reply.text.count("Ask <EMAIL_ADDRESS> now") >= 4
    assert events[-1]["type"] == "response.completed"


def test_a_gemini_stream_that_is_one_json_array_is_masked_and_restored(proxy, upstream):
    model = upstream.model(Turn(f"{INPUT} for ada@corp.example", split=3, chunk=17))
    url = f"{upstream.https}/v1beta/models/{model}:streamGenerateContent"

    reply = proxy.client().post(url, json={"contents": [{"role": "user", "parts": [{"text": SECRET}]}]})

    parts = [part for item in reply.json() for part in item["candidates"][0]["content"]["parts"]]
    assert "".join(part["text"] for part in parts) == f"{SECRET} for <EMAIL_ADDRESS>"


def test_a_placeholder_is_not_restored_in_a_reply_from_another_host(proxy, upstream):
    proxy.client().post(f"{upstream.https}/echo", content=SECRET)
    placeholder = upstream.received()[0].text

    reply = proxy.client().post(f"https://127.0.0.1:{upstream.ports.https}/echo", content=placeholder)

    assert SECRET[:20] not in placeholder
    assert reply.text == placeholder


def test_the_ca_and_the_placeholders_survive_a_restart(start_proxy, upstream, tmp_path):
    authorities = []
    for _ in range(2):
        proxy = start_proxy(POLICY, secrets=SECRETS, folder=tmp_path)
        with proxy.client() as client:
            assert client.post(f"{upstream.https}/echo", content=SECRET).text == SECRET
        authorities.append(proxy.ca.read_text())
        proxy.process.terminate()
        proxy.process.wait(60)

    before, after = upstream.received()
    assert before.text == after.text != SECRET
    assert authorities[0] == authorities[1]


def test_nothing_that_was_found_is_in_the_log_or_the_state(proxy, upstream):
    client = proxy.client()
    for text in (TOKEN, SECRET[:-1] + SECRET, "ada@corp.example", INJECTION):
        client.post(f"{upstream.https}/echo", json={"text": text})
        client.get(f"{upstream.https}/echo/{text}", params={"q": text})
    client.get(f"{upstream.https}/last")
    proxy.record(path="/last")

    written = proxy.written()
    assert [text for text in (TOKEN, SECRET[:20], INJECTION) if text in written] == []
