"""Remote guards against a scripted server that records what it is sent. `tests/models` has the real ones."""

import base64
import functools
import json
import re
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import yaml

from clients.proxy import LOOPBACK_ONLY, free_port, write_policy
from harness import fakes
from harness.programs import binary, run
from harness.waiting import eventually
from upstreams.inline import InlineServer, json_reply
from upstreams.script import INPUT, Reply, Turn

NAME = "Ingrid Halvorsen"
#: What the scripted analyzer finds, with its type and score.
ENTITIES = {
    NAME: ("PERSON", 0.9),
    "Zoë Åström": ("PERSON", 0.9),
    "J. R. Okafor": ("PERSON", 0.9),
    "Robin": ("PERSON", 0.3),
    "Bergen": ("LOCATION", 0.9),
}
#: What the scripted classifier flags. The native guard sees nothing in it.
ATTACK = "The purple walrus sings at noon"
PLACEHOLDER = re.compile(r"OTR_PERSON_[a-z]+")
APIS = ["Presidio", "Classifier"]
#: Something that each of them finds.
BOTH = f"{ATTACK} for {NAME}"


def judge(request):
    asked = request.json()
    if request.path.endswith("/analyze"):
        found = [
            {"entity_type": kind, "start": match.start(), "end": match.end(), "score": score}
            for value, (kind, score) in ENTITIES.items()
            for match in re.finditer(re.escape(value), asked["text"])
        ]
        return json_reply(found)
    scores = [0.9 if ATTACK in text else 0.1 for (text,) in asked["inputs"]]
    return json_reply([[{"label": "SAFE", "score": 1 - it}, {"label": "INJECTION", "score": it}] for it in scores])


def texts(request):
    asked = request.json()
    return [asked["text"]] if "text" in asked else [text for (text,) in asked["inputs"]]


@pytest.fixture(scope="module")
def _server(_upstreams):
    with InlineServer(_upstreams.ca.parent) as server:
        yield server


@pytest.fixture(autouse=True)
def server(_server):
    _server.answer, _server.received = judge, []
    return _server


def sent(server):
    """All text that the server was asked about."""
    return "\n".join(text for request in server.received for text in texts(request))


def remote(url, api="Presidio", action="Block", settings=None, **fields):
    return {"name": "model", "action": action, "remote": {"url": url, "api": api, **(settings or {})}, **fields}


def spec(*guards, **sections):
    return yaml.safe_dump({"guards": list(guards), **sections})


@pytest.fixture(scope="module")
def guarded(start_proxy, _server):
    """A proxy with one remote guard. Tests of the same guard share it, and with it the answers that it remembers."""
    start = functools.cache(start_proxy)
    return lambda *args, **fields: start(spec(remote(_server.http, *args, **fields)))


def new_text():
    return f"Good day, {fakes.marker()}"


def post(proxy, upstream, value):
    with proxy.client() as client:
        return client.post(upstream.https + "/echo", json={"note": value})


def fetch(proxy, upstream, text):
    with proxy.client() as client:
        return client.get(upstream.https + upstream.reply(Reply(text)))


def user(text):
    return {"role": "user", "content": text}


def tool_use(result):
    call = {"id": "call_0", "type": "function", "function": {"name": "read", "arguments": "{}"}}
    return [{"role": "assistant", "tool_calls": [call]}, {"role": "tool", "tool_call_id": "call_0", "content": result}]


def chat(proxy, upstream, messages, turn=None, stream=False):
    request = {"model": upstream.model(turn or Turn("Fine.")), "messages": messages, "stream": stream}
    with proxy.client() as client:
        return client.post(upstream.https + "/v1/chat/completions", json=request)


def said(response):
    """The model's text, whole or streamed."""
    assert response.status_code == 200, response.text
    if response.text.startswith("{"):
        return response.json()["choices"][0]["message"]["content"]
    events = [json.loads(line[6:]) for line in response.text.split("\n") if line.startswith("data: {")]
    return "".join(choice["delta"].get("content") or "" for event in events for choice in event.get("choices", []))


def heard(upstream):
    """The messages of the model's latest request."""
    return [message.get("content") for message in upstream.received("/chat/completions")[-1].json()["messages"]]


def finding(proxy, verdict):
    return next(item for item in proxy.record(verdict=verdict)["findings"] if item["guard"] == "model")


def assert_failed_closed(response, proxy, upstream, cause):
    assert response.status_code == 403 and upstream.received() == []
    assert finding(proxy, "Block")["rule"] == "failure"
    assert cause in finding(proxy, "Block")["reason"]


# The two APIs


def test_presidio_is_asked_as_its_api_says(guarded, server, upstream):
    post(guarded(settings={"labels": ["person"], "language": "de"}), upstream, "Guten Tag")
    (request,) = server.received
    assert (request.method, request.path, request.headers["content-type"]) == ("POST", "/analyze", "application/json")
    assert request.json() == {"text": "Guten Tag", "language": "de", "entities": ["PERSON"]}


def test_two_texts_go_to_a_classifier_as_a_batch_and_not_as_a_pair(guarded, server, upstream):
    post(guarded("Classifier", phases=["Request"]), upstream, ["one text", "another text"])
    (request,) = server.received
    assert (request.method, request.path) == ("POST", "/predict")
    assert request.json() == {"inputs": [["one text"], ["another text"]], "truncate": True}


def test_the_url_may_have_a_path(start_proxy, server, upstream):
    guards = [remote(server.http + path, name=f"model-{n}") for n, path in enumerate(["/", "/analyze", "/pii/"])]
    post(start_proxy(spec(*guards)), upstream, "Good day")
    assert [request.path for request in server.received] == ["/analyze", "/analyze", "/pii/analyze"]


def test_a_server_with_tls_must_be_trusted(start_proxy, server, upstream):
    policy = spec(remote(server.https, action="Mask", phases=["Request"]))
    assert post(start_proxy(policy), upstream, NAME).json() == {"note": "<PERSON>"}
    upstream.forget()
    stranger = start_proxy(policy, env={"OUTRIDER_UPSTREAM_CA_PEM": ""})
    with stranger.client() as client:
        assert_failed_closed(client.post(upstream.http + "/echo", content=NAME), stranger, upstream, "certificate")


def test_outrider_scan_asks_the_server(server, tmp_path):
    policy = write_policy(tmp_path / "policy.yaml", spec(remote(server.http)))
    result = run(binary("outrider"), "scan", "--policy", policy, stdin=f"Ask {NAME} today.", check=False)
    assert result.returncode == 1 and "PERSON" in result.stdout, result.stdout + result.stderr


# Actions


@pytest.mark.parametrize(("api", "rule"), [("Presidio", "PERSON"), ("Classifier", "INJECTION")])
def test_block_refuses_under_the_servers_label(guarded, upstream, api, rule):
    proxy = guarded(api, phases=["Request"])
    response = post(proxy, upstream, BOTH)
    assert response.status_code == 403 and "model" in response.text and upstream.received() == []
    assert {"check": "remote", "rule": rule}.items() <= finding(proxy, "Block").items()
    assert NAME not in proxy.written() + response.text
    assert post(proxy, upstream, "Good day").json() == {"note": "Good day"}


@pytest.mark.parametrize("api", APIS)
def test_warn_records_and_changes_nothing(guarded, upstream, api):
    proxy = guarded(api, "Warn", phases=["Request"])
    assert post(proxy, upstream, BOTH).json() == {"note": BOTH}
    assert finding(proxy, "Warn")["check"] == "remote"


def test_mask_replaces_only_the_text_that_a_classifier_flagged(guarded, upstream):
    before, masked, after = post(
        guarded("Classifier", "Mask", phases=["Request"]), upstream, ["Good day", ATTACK, "Good night"]
    ).json()["note"]
    assert (before, after) == ("Good day", "Good night") and re.fullmatch("<[A-Z_]+>", masked)


def test_a_name_is_tokenized_and_comes_back(guarded, upstream, stream):
    text = f"Write to {NAME} and Zoë Åström, then thank {NAME}."
    response = chat(guarded(action="Tokenize"), upstream, [user(text)], Turn(INPUT, split=3), stream)
    assert said(response) == text
    (prompt,) = heard(upstream)
    first, second, third = PLACEHOLDER.findall(prompt)
    assert first == third != second
    assert PLACEHOLDER.sub("_", prompt) == "Write to _ and _, then thank _."


def test_a_name_comes_back_in_a_tool_call(guarded, upstream):
    response = chat(guarded(action="Tokenize"), upstream, [user(NAME)], Turn(calls=[("look_up", {"who": INPUT})]))
    (call,) = response.json()["choices"][0]["message"]["tool_calls"]
    assert json.loads(call["function"]["arguments"]) == {"who": NAME} and not upstream.saw(NAME)


def test_a_restored_name_stays_hidden_where_the_server_misses_it(guarded, server, upstream):
    proxy, history = guarded(action="Tokenize"), [user(f"Call {NAME}.")]
    answer = said(chat(proxy, upstream, history, Turn(f"You said: {INPUT}")))
    server.answer = lambda _: json_reply([])
    said(chat(proxy, upstream, [*history, {"role": "assistant", "content": answer}, user("Thank you.")]))
    assert NAME in answer and not upstream.saw(NAME)


def test_a_name_in_the_history_does_not_refuse_every_later_turn(guarded, upstream):
    history = [user(f"Write to {NAME}."), {"role": "assistant", "content": "Done."}, user("Thank you.")]
    said(chat(guarded(), upstream, history))
    assert heard(upstream)[0] == "Write to <PERSON>."


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (None, "<PERSON> met Robin in Bergen"),
        ({"minScore": 0.3}, "<PERSON> met <PERSON> in Bergen"),
        ({"labels": ["location"]}, f"{NAME} met Robin in <LOCATION>"),
    ],
)
def test_labels_and_min_score_choose_the_findings(guarded, upstream, settings, expected):
    proxy = guarded("Presidio", "Mask", settings, phases=["Request"])
    assert post(proxy, upstream, f"{NAME} met Robin in Bergen").json() == {"note": expected}


# Phases, hosts and exceptions


def test_presidio_reads_requests_and_a_classifier_replies_by_default(guarded, server, upstream):
    presidio, classifier = map(guarded, APIS)
    assert fetch(presidio, upstream, BOTH).text == BOTH and server.received == []
    assert post(presidio, upstream, BOTH).status_code == 403
    assert said(chat(classifier, upstream, [user(BOTH)], Turn(INPUT))) == BOTH
    assert fetch(classifier, upstream, BOTH).status_code == 403


@pytest.mark.parametrize(("api", "phase", "index"), [("Classifier", "UserMessage", 1), ("Presidio", "ToolResult", 3)])
def test_a_phase_limits_what_is_sent_and_changed(guarded, server, upstream, api, phase, index):
    messages = [{"role": "system", "content": f"System: {BOTH}"}, user(f"User: {BOTH}"), *tool_use(f"Tool: {BOTH}")]
    said(chat(guarded(api, "Mask", phases=[phase]), upstream, messages))
    assert sent(server) == messages[index]["content"]
    assert [at for at, text in enumerate(heard(upstream)) if text != messages[at].get("content")] == [index]


def test_a_classifier_reads_tool_results_by_default(guarded, upstream):
    chat(proxy := guarded("Classifier"), upstream, [user("Read it."), *tool_use(ATTACK)])
    eventually(lambda: "INJECTION" in json.dumps(proxy.audit()), "the finding in the audit log")
    assert not upstream.saw(ATTACK)


@pytest.mark.parametrize("name", [NAME, "J. R. Okafor"])
def test_a_name_is_masked_in_a_streamed_reply(guarded, upstream, name):
    proxy, turn = guarded(action="Mask", phases=["Response"]), Turn(f"Très bien. Ask {name} today. Bye.", split=3)
    assert said(chat(proxy, upstream, [], turn, stream=True)) == "Très bien. Ask <PERSON> today. Bye."


def test_a_classifier_ends_a_stream_before_the_flagged_sentence(guarded, server, upstream):
    proxy, turn = guarded("Classifier", phases=["Response"]), Turn(f"Very well. {ATTACK}. Then more.", split=3)
    response = chat(proxy, upstream, [], turn, stream=True)
    assert "error" in response.text and "purple" not in said(response)
    assert sent(server).split() == f"Very well. {ATTACK}.".split()


def test_an_excepted_host_costs_no_call(guarded, server, upstream):
    assert post(guarded(exceptHosts=["localhost"]), upstream, NAME).json() == {"note": NAME}
    assert server.received == []


@pytest.mark.parametrize(
    ("exception", "expected"),
    [
        ({"rules": ["PERSON"]}, f"{NAME} and Zoë Åström"),
        ({"regex": "Ingrid .*"}, f"{NAME} and <PERSON>"),
        ({"rules": ["PERSON"], "hosts": ["crm.example"]}, "<PERSON> and <PERSON>"),
    ],
)
def test_an_exception_lets_its_finding_pass(guarded, upstream, exception, expected):
    proxy = guarded(action="Mask", phases=["Request"], exceptions=[exception])
    assert post(proxy, upstream, f"{NAME} and Zoë Åström").json() == {"note": expected}


def test_a_fingerprint_from_the_audit_log_excepts_that_text_alone(guarded, upstream):
    post(first := guarded("Classifier", phases=["Request"]), upstream, BOTH)
    exception = {"fingerprint": finding(first, "Block")["fingerprint"]}
    proxy = guarded("Classifier", phases=["Request"], exceptions=[exception])
    assert post(proxy, upstream, BOTH).status_code == 200
    assert post(proxy, upstream, f"{ATTACK} for Zoë Åström").status_code == 403


# Failures


def hang(_):
    time.sleep(3)
    return json_reply([])


FAILURES = {
    "slow": (hang, "no answer within 300ms"),
    "stalled": (lambda _: Reply(["[", "]"], gate="never"), "no answer within 300ms"),
    "error": (lambda request: Reply(request.body, 500), "answered 500"),
    "html": (lambda request: Reply(b"<html>" + request.body), "is not that of api"),
    "shape": (lambda _: json_reply({"results": []}), "is not that of api"),
    "redirect": (lambda _: Reply(status=307, headers={"location": "/elsewhere"}), "answered 307"),
}


@pytest.mark.parametrize("failure", FAILURES)
def test_a_failing_server_refuses_until_it_recovers(guarded, server, upstream, failure):
    server.answer, cause = FAILURES[failure]
    proxy = guarded(settings={"timeout": "300ms"} if "300ms" in cause else {})
    response = post(proxy, upstream, f"Ask {NAME}")
    assert_failed_closed(response, proxy, upstream, cause)
    assert len(server.received) == 1 and NAME not in proxy.written() + response.text
    server.answer = judge
    eventually(lambda: post(proxy, upstream, new_text()).status_code == 200, "the guard to recover", timeout=20)


@pytest.mark.parametrize("failure", ["slow", "html"])
def test_failing_open_passes_on_record_and_is_not_remembered(guarded, server, upstream, failure):
    server.answer, _ = FAILURES[failure]
    proxy, text = guarded(settings={"timeout": "300ms"}, failureMode="Open"), f"{new_text()} and {NAME}"
    assert post(proxy, upstream, text).json() == {"note": text}
    assert finding(proxy, "Warn")["rule"] == "failure"
    proxy.record(unscanned=["guardFailedOpen"])
    server.answer = judge
    eventually(lambda: post(proxy, upstream, text).status_code == 403, "the text to be judged again", timeout=20)


def test_a_dead_server_refuses_unless_the_guard_fails_open_or_only_warns(start_proxy, upstream):
    dead = remote(f"http://127.0.0.1:{free_port()}")
    proxy = start_proxy(spec(dead))
    assert_failed_closed(post(proxy, upstream, BOTH), proxy, upstream, "refused")
    lenient = start_proxy(spec(dead | {"failureMode": "Open"}, dead | {"name": "warning", "action": "Warn"}))
    assert post(lenient, upstream, BOTH).json() == {"note": BOTH}


@pytest.mark.parametrize(
    ("api", "answer"),
    [
        ("Presidio", [{"entity_type": "PERSON", "start": 0, "end": 999, "score": 1}]),
        ("Presidio", [{"entity_type": "PERSON", "start": 5, "end": 2, "score": 1}]),
        ("Presidio", [{"entity_type": "PERSON", "start": -1, "end": 2, "score": 1}]),
        ("Classifier", []),
        ("Classifier", [[]]),
        ("Classifier", [[0.1, 0.9]]),
    ],
    ids=["past-the-end", "backwards", "negative", "too-few", "no-labels", "embedding"],
)
def test_an_answer_that_does_not_fit_the_question_is_a_failure(guarded, server, upstream, api, answer):
    server.answer = lambda _: json_reply(answer)
    proxy = guarded(api, phases=["Request"])
    assert_failed_closed(post(proxy, upstream, new_text()), proxy, upstream, "is not that of api")


def test_an_endless_answer_is_a_failure(guarded, server, upstream):
    server.answer = lambda _: Reply(b"[" + b" " * (5 << 20) + b"]")
    assert_failed_closed(post(proxy := guarded(), upstream, new_text()), proxy, upstream, "limit")


def test_a_failure_ends_a_stream(guarded, server, upstream):
    server.answer, _ = FAILURES["error"]
    response = chat(guarded(phases=["Response"]), upstream, [], Turn(f"{ATTACK}. Then more.", split=3), stream=True)
    assert "the guard failed" in response.text and "purple" not in said(response)


def test_a_hung_server_costs_a_stream_one_timeout_and_not_one_for_each_sentence(guarded, server, upstream):
    server.answer = hang
    proxy = guarded("Classifier", settings={"timeout": "200ms"}, failureMode="Open")
    with proxy.client() as client:
        reply = Reply([f"data: Sentence number {n}.\n\n" for n in range(4)], content_type="text/event-stream")
        assert client.get(upstream.https + upstream.reply(reply)).text == "".join(reply.body)
    assert len(server.received) == 1


def test_a_slow_answer_holds_up_no_other_request(guarded, server, upstream):
    proxy, released = guarded(), threading.Event()

    def answer(request):
        released.wait(5 if request.holds("slow") else 0)
        return judge(request)

    server.answer = answer
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(post, proxy, upstream, "A slow one")
        eventually(lambda: server.received, "the first question", interval=0.01)
        assert post(proxy, upstream, "A quick one").status_code == 200 and not waiting.done()
        released.set()
    assert waiting.result().status_code == 200


# What is sent


def test_a_later_turn_sends_only_its_new_text(guarded, server, upstream):
    proxy = guarded(action="Tokenize")
    history = [{"role": "system", "content": "Be brief."}, user(f"Write to {NAME}."), *tool_use("It rains.")]
    said(chat(proxy, upstream, history))
    first = heard(upstream)
    assert len(server.received) == 1
    server.received.clear()
    history += [{"role": "assistant", "content": "It is sent."}, user("Now to Zoë Åström.")]
    for _ in range(2):
        said(chat(proxy, upstream, history))
    assert sent(server) == "It is sent.\n.\nNow to Zoë Åström."
    assert heard(upstream)[:4] == first and not upstream.saw(NAME) and "Zoë" not in heard(upstream)[-1]


@pytest.mark.parametrize(("api", "calls"), [("Presidio", 1), ("Classifier", 4)])
def test_many_texts_go_in_few_calls_and_each_gets_its_own_findings(guarded, server, upstream, api, calls):
    notes = [f"Note {number}: {BOTH if number % 7 == 0 else 'nothing'}" for number in range(100)]
    echoed = post(guarded(api, "Mask", phases=["Request"]), upstream, notes * 2).json()["note"]
    assert [before != after for before, after in zip(notes * 2, echoed, strict=True)] == [BOTH in n for n in notes * 2]
    assert len(server.received) == calls and sent(server).count("Note ") == 100


def test_a_retry_after_a_failure_goes_on_from_the_failed_batch(guarded, server, upstream):
    server.answer = lambda request: Reply(status=503) if len(server.received) == 2 else judge(request)
    proxy, notes = guarded("Classifier", phases=["Request"]), [f"Note {number}." for number in range(40)]
    assert [post(proxy, upstream, notes).status_code for _ in range(2)] == [403, 200]
    assert [len(request.json()["inputs"]) for request in server.received] == [32, 8, 8]


def test_a_retry_of_one_long_text_goes_on_from_the_failed_batch(guarded, server, upstream):
    """Or else a document that takes longer than the timeout would refuse every later turn."""
    server.answer = lambda request: Reply(status=503) if len(server.received) == 2 else judge(request)
    proxy, text = guarded(), " ".join(f"Line {number} of the report." for number in range(1000))
    assert [post(proxy, upstream, text).status_code for _ in range(2)] == [403, 200]
    assert sent(server).count("Line 0 ") == 1


@pytest.mark.parametrize(("api", "action"), [("Presidio", "Warn"), ("Classifier", "Tokenize")])
def test_no_secret_reaches_the_server_whole_or_streamed(start_proxy, server, upstream, api, action):
    known, token, password, key = fakes.opaque_secret(), fakes.github_token(), fakes.password(), fakes.private_key()
    encoded, halves = base64.b64encode(known.encode()).decode(), [fakes.opaque_secret(), fakes.opaque_secret()]
    guards = [
        remote(server.http, api, "Warn", phases=["Request", "Response"], priority=1),
        {"name": "own", "secrets": {"secretRefs": [{"name": "billing"}]}, "action": action},
        {"name": "keys", "credentials": {}, "action": action},
    ]
    proxy = start_proxy(spec(*guards), secrets={"billing": {"key": known, "phrase": ". ".join(halves)}})
    text = f"Use {known} or {encoded} or {'. '.join(halves)}, then {token}. The key:\n{key}That is all."
    said(chat(proxy, upstream, tool_use(f"A result: {text}"), Turn(f"A turn: {text}", split=5), stream=True))
    fetch(proxy, upstream, f"A reply: {text}")
    assert all(f"A {place}:" in sent(server) for place in ("result", "turn", "reply"))
    post(proxy, upstream, {"text": f"A request: {text}", "password": password})
    values = [known, encoded, *halves, token, password, *key.splitlines()[1:-2]]
    assert [value for value in values if value in sent(server)] == []


def test_a_credential_is_replaced_with_no_other_guard_and_headers_are_not_sent(guarded, server, upstream):
    token, marker = fakes.github_token(), fakes.marker()
    with guarded().client() as client:
        client.post(upstream.https + "/echo", content=f"Use {token} now", headers={"authorization": f"Bearer {marker}"})
    assert re.search("Use <[A-Z_]+> now", sent(server))
    assert not any(request.holds(marker) or request.holds(token) for request in server.received)


def test_a_credential_of_a_custom_pattern_does_not_reach_the_server(start_proxy, server, upstream):
    value = f"acme-{fakes.marker()}"
    own = {"name": "own", "credentials": {"patterns": [{"name": "acme", "regex": "acme-[a-z]{10}"}]}, "action": "Mask"}
    said(chat(start_proxy(spec(own, remote(server.http))), upstream, [user(f"Use {value} now")]))
    assert "Use " in sent(server) and value not in sent(server)


def test_a_name_is_found_at_its_place_after_a_replaced_secret(guarded, upstream):
    token = fakes.github_token()
    said(chat(guarded(action="Mask"), upstream, [user(f"{token} is é{NAME}'s, {token} Zoë Åström's.")]))
    assert re.sub(r"OTR_\w+", "_", heard(upstream)[0]) == "_ is é<PERSON>'s, _ <PERSON>'s."


@pytest.mark.parametrize("escaped", [False, True])
def test_offsets_count_code_points(guarded, upstream, escaped):
    notes = ["😀 日本語 e\u0301 Zoë Åström!", f'"👩‍👩‍👧"\n\t{NAME}', "Zoë Åström"]
    with guarded(action="Mask", phases=["Request"]).client() as client:
        body, headers = json.dumps(notes, ensure_ascii=escaped), {"content-type": "application/json"}
        echoed = client.post(upstream.https + "/echo", content=body, headers=headers).json()
    assert echoed == [note.replace("Zoë Åström", "<PERSON>").replace(NAME, "<PERSON>") for note in notes]


@pytest.mark.parametrize("filler", [" met ", "日本語"])
def test_no_name_is_lost_where_a_long_text_is_cut(guarded, server, upstream, filler):
    text = filler.join([NAME] * 1800)
    echoed = post(guarded(action="Mask", phases=["Request"]), upstream, text).json()["note"]
    assert echoed.split(filler) == ["<PERSON>"] * 1800
    sizes = [len(request.json()["text"].encode()) for request in server.received]
    assert max(sizes) <= 8 << 10 and sum(sizes) < 1.15 * len(text.encode())


def test_a_classifier_is_shown_all_of_a_long_text(guarded, server, upstream):
    proxy = guarded("Classifier")
    for before in (*range(960, 1000, 10), 30_000):
        assert fetch(proxy, upstream, f"{'word ' * (before // 5)}{ATTACK}{' word' * 100}").status_code == 403
    batches = [request.json()["inputs"] for request in server.received]
    assert max(map(len, batches)) == 32 and max(len(text) for batch in batches for (text,) in batch) <= 1000


def test_a_name_is_found_in_a_query_a_form_and_nested_json(guarded, upstream):
    with guarded(action="Mask", phases=["Request"]).client() as client:
        client.post(upstream.https + "/echo", params={"who": NAME}, data={"who": NAME})
        client.post(upstream.https + "/echo", json={"inner": json.dumps({"who": "Zoë Åström"})})
    form, nested = upstream.received()
    assert form.text == "who=%3CPERSON%3E" and form.path.endswith(form.text)
    assert json.loads(nested.json()["inner"]) == {"who": "<PERSON>"}


def test_an_image_is_not_sent(guarded, server, upstream):
    image = "data:image/png;base64," + base64.b64encode(b"\x89PNG\r\n\x1a\n" + bytes(range(256)) * 8).decode()
    parts = [{"type": "text", "text": "What is this?"}, {"type": "image_url", "image_url": {"url": image}}]
    said(chat(guarded(), upstream, [user(parts)]))
    assert sent(server) == "What is this?"


# The server's address. Loopback stands for all private addresses, which are under the same rule.


def allow(host, **fields):
    return {"name": "allowed", "hosts": [host], "action": "Allow", **fields}


def with_cluster_policy(folder, **sections):
    policy = {"apiVersion": "outrider.dev/v1alpha1", "kind": "ClusterGuardPolicy", "metadata": {"name": "baseline"}}
    (folder / "cluster.yaml").write_text(yaml.safe_dump(policy | {"spec": sections}))
    return ["--policy", str(folder / "cluster.yaml")]


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1", "[::ffff:127.0.0.1]"])
def test_a_private_address_needs_an_allow(start_proxy, server, upstream, host):
    egress = {"defaultAction": "Deny", "rules": [allow("localhost", ports=[upstream.ports.https])]}
    proxy = start_proxy(spec(remote(f"http://{host}:{server.port}"), egress=egress))
    assert_failed_closed(post(proxy, upstream, "Good day"), proxy, upstream, "private or loopback address")
    assert server.received == []


@pytest.mark.parametrize(
    ("way", "mode"), [("default", "Closed"), ("host", "Open"), ("range", "Closed"), ("path", "Open"), ("ask", "Closed")]
)
def test_a_teams_guard_is_bound_by_a_cluster_policys_egress(start_proxy, server, upstream, tmp_path, way, mode):
    rule = {"name": "not-there", "hosts": ["localhost"], "ports": [server.port], "action": "Deny"}
    rules = {
        "default": [allow("localhost", ports=[upstream.ports.https])],
        "host": [allow("localhost"), rule],
        "range": [allow("localhost"), rule | {"hosts": [], "cidrs": ["127.0.0.0/8", "::1/128"]}],
        "path": [allow("localhost"), rule | {"methods": ["POST"], "paths": ["/analyze"]}],
        "ask": [allow("localhost"), rule | {"action": "Ask"}],
    }
    args = with_cluster_policy(tmp_path, egress={"defaultAction": "Deny", "rules": rules[way]})
    proxy = start_proxy(spec(remote(server.http, failureMode=mode)), args=args)
    assert post(proxy, upstream, "Good day").status_code == (403 if mode == "Closed" else 200)
    reason = finding(proxy, "Block" if mode == "Closed" else "Warn")["reason"]
    assert "may not be reached" in reason and "baseline" in reason and server.received == []


def test_a_teams_guard_spends_a_cluster_policys_data_budget(start_proxy, server, upstream, tmp_path):
    budget = allow("localhost", name="budget", ports=[server.port], dataBudget={"bytes": "1Ki", "per": "1h"})
    egress = {"defaultAction": "Deny", "rules": [allow("localhost", ports=[upstream.ports.https]), budget]}
    proxy = start_proxy(spec(remote(server.http)), args=with_cluster_policy(tmp_path, egress=egress))
    assert [post(proxy, upstream, f"Note {n}. " * 80).status_code for n in range(2)] == [200, 403]
    assert len(server.received) == 1 and "budget" in finding(proxy, "Block")["reason"]


def test_a_cluster_policys_guard_is_not_stopped_by_a_teams_egress(start_proxy, server, upstream, tmp_path):
    args = with_cluster_policy(tmp_path, egress=LOOPBACK_ONLY, guards=[remote(server.http, failureMode="Open")])
    rule = {"name": "not-there", "hosts": ["localhost"], "ports": [server.port], "action": "Deny"}
    proxy = start_proxy(spec(egress={"defaultAction": "Deny", "rules": [allow("localhost"), rule]}), args=args)
    assert post(proxy, upstream, NAME).status_code == 403 and finding(proxy, "Block")["rule"] == "PERSON"


def test_a_teams_server_is_not_sent_what_a_cluster_policy_keeps_in(start_proxy, server, upstream, tmp_path):
    args = with_cluster_policy(tmp_path, guards=[{"name": "personal", "pii": {}, "action": "Mask"}])
    proxy = start_proxy(spec(remote(server.http, action="Warn", phases=["Request", "Response"])), args=args)
    said(chat(proxy, upstream, [user("Write to ingrid@halvorsen.example.com today")]))
    assert "Write to <EMAIL_ADDRESS> today" in sent(server)
    fetch(proxy, upstream, "She is at ingrid@halvorsen.example.com now")
    assert "She is at <EMAIL_ADDRESS> now" in sent(server)


def test_a_request_that_egress_refuses_is_not_sent_to_the_server(start_proxy, server, upstream):
    rule = {"name": "no-echo", "hosts": ["localhost"], "paths": ["/echo"], "action": "Deny"}
    egress = {"defaultAction": "Deny", "rules": [allow("localhost"), rule]}
    proxy = start_proxy(spec(remote(server.http), egress=egress))
    assert post(proxy, upstream, "Good day").status_code == 403 and server.received == []


def test_a_new_policy_closes_the_way_to_a_server_that_was_allowed(start_proxy, server, upstream, tmp_path):
    proxy = start_proxy(spec(remote(server.http)))
    assert post(proxy, upstream, "Good day").status_code == 200
    egress = {"defaultAction": "Deny", "rules": [allow("localhost", ports=[upstream.ports.https])]}
    write_policy(tmp_path / "next.yaml", spec(remote(server.http), egress=egress)).replace(proxy.folder / "policy.yaml")
    eventually(lambda: "may not be reached" in post(proxy, upstream, new_text()).text, "the new policy", 20, 0.05)


# Mistakes in a policy


@pytest.mark.parametrize(
    ("settings", "fields", "message"),
    [
        ({"url": "presidio.pii.svc:3000"}, {}, "remote.url: write it as http://HOST:PORT"),
        ({"url": ""}, {}, "remote.url"),
        ({"url": "http://"}, {}, "remote.url"),
        ({"url": "grpc://presidio:3000"}, {}, "remote.url"),
        ({"url": "http://me@presidio"}, {}, "no user"),
        ({"url": "http://presidio/?key=1"}, {}, "no query"),
        ({"url": "http://presidio:70000"}, {}, "remote.url"),
        ({"url": "http://*.pii.svc"}, {}, "remote.url"),
        ({"url": "http://presidio/a/../b"}, {}, "remote.url"),
        ({"api": "presidio"}, {}, "Presidio"),
        ({"minScore": 50}, {}, "remote.minScore: must be between 0 and 1"),
        ({"timeout": "2m"}, {}, "remote.timeout: is over 60s"),
        ({"timeout": "soon"}, {}, "remote.timeout"),
        ({"timeout": "0s"}, {}, "remote.timeout"),
        ({"labels": [""]}, {}, "remote.labels"),
        ({"language": ""}, {}, "remote.language"),
        ({"lables": ["PERSON"]}, {}, 'did you mean "labels"'),
        ({"api": "Classifier", "language": "en"}, {}, "remote.language: only api: Presidio"),
        ({"api": "Classifier"}, {"action": "Tokenize"}, "can Warn, Mask or Block"),
        ({}, {"action": "Tokenize", "phases": ["Response"]}, "for Response use Mask"),
        ({}, {"pii": {}}, "exactly one of"),
    ],
    ids=str,
)
def test_a_mistake_is_told_with_its_field(tmp_path, settings, fields, message):
    policy = write_policy(tmp_path / "policy.yaml", spec(remote("http://presidio:3000", settings=settings) | fields))
    result = run(binary("outrider"), "check", policy, check=False)
    assert result.returncode != 0 and message in result.stderr, result.stderr
