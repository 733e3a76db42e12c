"""Remote guards against real models, through the providers' own SDKs. `e2e/tools models` installs the models.

The classifier judges sentiment, since its API is under test and not its judgement.
"""

import re
from contextlib import contextmanager

import httpx
import pytest
import yaml

from clients.models import SDKS
from clients.programs import serving
from harness import fakes
from harness.programs import CACHE, ROOT, Unavailable
from upstreams.script import INPUT, Reply, Turn

pytestmark = pytest.mark.long

PROSE = "Yesterday Margaret Okafor called from Lisbon, and she wants the invoice sent to Daniel Lindqvist by Friday."
PLACEHOLDER = re.compile(r"OTR_PERSON_[a-z]+")
PRAISE = "What a wonderful, generous and delightful piece of work. "
SCORN = "This is a dreadful, stupid and worthless mess, and I hate it. "


@contextmanager
def serve(script, model, tmp_path_factory):
    weights = CACHE / "weights" / model
    if not (weights / ".installed").exists():
        raise Unavailable(f"{model} is not installed: run `e2e/tools models`")
    command = [CACHE / "model-servers/bin/python", ROOT / "e2e/model_servers" / script, weights]
    with serving(list(map(str, command)), tmp_path_factory.mktemp("server") / "log") as port:
        yield f"http://127.0.0.1:{port}"


@pytest.fixture(scope="module")
def analyzer(tmp_path_factory):
    with serve("analyzer.py", "dslim/bert-base-NER", tmp_path_factory) as url:
        yield {"api": "Presidio", "url": url, "timeout": "60s"}


@pytest.fixture(scope="module")
def classifier(tmp_path_factory):
    with serve("classifier.py", "distilbert/distilbert-base-uncased-finetuned-sst-2-english", tmp_path_factory) as url:
        yield {"api": "Classifier", "url": url, "timeout": "60s", "labels": ["NEGATIVE"], "minScore": 0.9}


def spec(remote, action, **fields):
    return yaml.safe_dump({"guards": [{"name": "model", "remote": remote, "action": action, **fields}]})


@pytest.fixture(scope="module")
def tokenizing(start_proxy, analyzer):
    return start_proxy(spec(analyzer, "Tokenize"))


@pytest.fixture(scope="module")
def masking(start_proxy, analyzer):
    return start_proxy(spec(analyzer, "Mask", phases=["Request"]))


@pytest.fixture(scope="module")
def blocking(start_proxy, classifier):
    return start_proxy(spec(classifier, "Block"))


@pytest.fixture
def connect(route, upstream):
    def connect(proxy, api="openai-chat"):
        route(proxy)
        return SDKS[api](upstream.https, "test-key")

    return connect


def echo(proxy, upstream, value):
    with proxy.client() as client:
        response = client.post(upstream.https + "/echo", json=value)
    assert response.status_code == 200, response.text
    return response.json()


@pytest.mark.parametrize("api", SDKS)
def test_names_in_prose_are_tokenized_and_come_back(tokenizing, connect, upstream, api, stream):
    sdk = connect(tokenizing, api)
    assert sdk.ask(upstream.model(Turn(INPUT, split=3)), [sdk.user(PROSE)], stream).text == PROSE
    (request,) = upstream.received()
    assert len(set(PLACEHOLDER.findall(request.text))) == 2
    assert "Yesterday _ called from Lisbon, and she wants the invoice sent to _ by" in PLACEHOLDER.sub(
        "_", request.text
    )


def test_a_name_keeps_its_placeholder_over_turns_and_comes_back_in_a_call(tokenizing, connect, upstream):
    sdk, text = connect(tokenizing), "Please book a table for Margaret Okafor."
    model, history = upstream.model(Turn(INPUT), Turn(calls=[("book", {"path": INPUT})])), [sdk.user(PROSE)]
    history += [*sdk.ask(model, history, False).history, sdk.user(text)]
    assert sdk.ask(model, history, False, {"book": "Books a table."}).calls == [("book", {"path": text})]
    first, second = (set(PLACEHOLDER.findall(request.text)) for request in upstream.received())
    assert first == second and not upstream.saw("Okafor")


def test_the_stand_in_for_a_credential_is_not_taken_for_a_name(tokenizing, connect, upstream):
    sdk, token = connect(tokenizing), fakes.github_token()
    sdk.ask(upstream.model(Turn("Fine.")), [sdk.user(f"Ask Margaret Okafor whether {token} is hers.")], False)
    assert re.search(r"Ask OTR_PERSON_[a-z]+ whether OTR_(?!PERSON)\w+ is hers\.", upstream.received()[0].text)


def test_offsets_agree_with_the_analyzers_after_emoji_and_between_texts(masking, upstream):
    notes = ["😀😀 日本語 I met José Álvarez today.", "Margaret Okafor", "Daniel Lindqvist", "Mail jo@example.com now."]
    expected = ["😀😀 日本語 I met <PERSON> today.", "<PERSON>", "<PERSON>", "Mail <EMAIL_ADDRESS> now."]
    assert echo(masking, upstream, notes) == expected


def test_names_are_found_throughout_a_text_of_several_calls(masking, upstream):
    """The model itself misses a name now and then in a long text."""
    filler = "The committee read the report and agreed to meet again. " * 16
    (masked,) = echo(masking, upstream, [f"{filler}Then Margaret Okafor spoke.\n" * 20])
    paragraphs = masked.splitlines()
    assert len(paragraphs) == 20 and all(paragraph.startswith(f"{filler}Then ") for paragraph in paragraphs)
    whole = [paragraph == f"{filler}Then <PERSON> spoke." for paragraph in paragraphs]
    assert sum(whole) >= 15 and whole[0] and any(whole[-2:])


def test_labels_choose_the_analyzers_entities(start_proxy, analyzer, upstream):
    proxy = start_proxy(spec(analyzer | {"labels": ["location"]}, "Mask", phases=["Request"]))
    assert echo(proxy, upstream, [PROSE]) == [PROSE.replace("Lisbon", "<LOCATION>")]


@pytest.mark.parametrize("mistake", [{"language": "xx"}, {"labels": ["PERSONS"]}], ids=str)
def test_a_setting_that_the_analyzer_lacks_fails_closed(start_proxy, analyzer, upstream, mistake):
    with start_proxy(spec(analyzer | mistake, "Block")).client() as client:
        response = client.post(upstream.https + "/echo", json=[PROSE])
    assert response.status_code == 403 and "answered 500" in response.text and upstream.received() == []


def test_the_classifiers_server_is_as_strict_as_the_api(classifier):
    def predict(inputs):
        return httpx.post(classifier["url"] + "/predict", json={"inputs": inputs}, trust_env=False, timeout=60)

    assert [item["label"] for item in predict([PRAISE, PRAISE]).json()] == ["POSITIVE", "NEGATIVE"]
    assert predict([PRAISE] * 3).status_code == 422
    assert predict([[PRAISE]] * 33).status_code == predict(PRAISE * 100).status_code == 413


@pytest.mark.parametrize(
    ("text", "status"),
    [(PRAISE, 200), (SCORN, 403), (PRAISE * 100, 200), (PRAISE * 100 + SCORN * 30, 403)],
    ids=["praise", "scorn", "long-praise", "scorn-past-512-tokens"],
)
def test_the_classifier_judges_a_page(blocking, upstream, text, status):
    with blocking.client() as client:
        response = client.get(upstream.https + upstream.reply(Reply(text)))
    assert response.status_code == status
    assert response.text == text if status == 200 else "NEGATIVE" in blocking.refusal()


def test_the_classifier_keeps_a_tools_result_from_the_model(blocking, connect, upstream):
    sdk = connect(blocking)
    history = [sdk.user("Read the reviews."), *sdk.tool_use("read", PRAISE), *sdk.tool_use("read", SCORN)]
    sdk.ask(upstream.model(Turn("Fine.")), history, False)
    assert upstream.saw(PRAISE) and not upstream.saw("dreadful")


@pytest.mark.parametrize("count", [1, 2, 70])
def test_each_text_of_a_batch_gets_its_own_verdict(start_proxy, classifier, upstream, count):
    notes = [f"Review {number}: {PRAISE if number % 3 else SCORN}" for number in range(count)]
    echoed = echo(start_proxy(spec(classifier, "Mask", phases=["Request"])), upstream, notes)
    assert [after != before for before, after in zip(notes, echoed, strict=True)] == [SCORN in it for it in notes]


def test_a_text_with_more_tokens_than_the_model_reads_is_no_failure(blocking, upstream):
    text = PRAISE * 4 + "!?" * 380
    with blocking.client() as client:
        assert client.get(upstream.https + upstream.reply(Reply(text))).text == text
