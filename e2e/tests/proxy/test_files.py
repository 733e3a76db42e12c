"""Files are never rewritten. Archives and office files are read inside, and what can't be read is marked."""

import base64
import functools
import gzip
import io

import pypdf
import pytest

from harness import fakes, files
from upstreams import models
from upstreams.inline import json_reply
from upstreams.script import Turn

POLICY = """
guards:
  - {name: keys, credentials: {}, action: Mask, phases: [Request]}
  - {name: people, pii: {}, action: Mask, phases: [Request]}
"""
TOKEN = fakes.github_token()
WAYS = ["alone", "form", "prompt"]
MIB = 1 << 20


def encoded(content):
    return base64.b64encode(content).decode()


def data_url(kind, content):
    return f"data:{files.KINDS[kind][0]};base64,{encoded(content)}"


def attachment(kind, content):
    if kind == "png":
        return {"type": "image_url", "image_url": {"url": data_url(kind, content)}}
    return {"type": "file", "file": {"filename": f"a.{kind}", "file_data": data_url(kind, content)}}


@pytest.fixture
def client(proxy):
    with proxy.client() as client:
        yield client


@pytest.fixture
def send(client, server):
    server.answer = lambda _: json_reply(models.openai_chat.whole(Turn("Yes."), "model"))

    def send(way, kind, content, client=client):
        media_type = files.KINDS[kind][0]
        if way == "alone":
            return client.post(f"{server.https}/upload", content=content, headers={"content-type": media_type})
        if way == "form":
            return client.post(f"{server.https}/upload", files={"file": (f"a.{kind}", content, media_type)})
        message = {"role": "user", "content": [{"type": "text", "text": "Read this."}, attachment(kind, content)]}
        return client.post(f"{server.https}/v1/chat/completions", json={"model": "model", "messages": [message]})

    return send


@functools.cache
def clean(kind):
    return [files.KINDS[kind][1](number) for number in range(100)]


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("kind", files.KINDS)
def test_a_hundred_clean_files_arrive_byte_for_byte(kind, way, send, server):
    def arrives(content):
        reply = send(way, kind, content)
        return (
            reply.is_success and (encoded(content).encode() if way == "prompt" else content) in server.received[-1].body
        )

    assert [number for number, content in enumerate(clean(kind)) if not arrives(content)] == []
    assert way != "alone" or [request.body for request in server.received] == clean(kind)


def test_a_pdf_with_ascii85_streams_can_still_be_read(send, server):
    for number, content in enumerate(clean("pdf")[:10]):
        assert b"/ASCII85Decode" in content
        send("alone", "pdf", content)
        pages = pypdf.PdfReader(io.BytesIO(server.received[-1].body), strict=True).pages
        assert pages[0].extract_text().splitlines() == files.prose(number)


OPAQUE = {
    "pdf": ("pdf", files.pdf(0)),
    "image": ("png", files.image(0)),
    "pdf in zip": ("zip", files.zipped({"a.txt": b"Notes.", "a.pdf": files.pdf(0)})),
    "image in zip in tar.gz": ("tar.gz", files.tarred({"a.zip": files.zipped({"a.png": files.image(0)})}, "w:gz")),
    "image in docx": ("docx", files.document(["Notes."], picture=files.image(0))),
}


@pytest.fixture(scope="module")
def strict(start_proxy):
    return start_proxy("guards: [{name: keys, credentials: {}, action: Mask, phases: [Request], onUnscanned: Block}]")


@pytest.mark.parametrize("way", WAYS)
class TestUnscanned:
    @pytest.mark.parametrize("name", OPAQUE)
    def test_an_opaque_file_is_marked_wherever_it_is_nested(self, name, way, send, proxy, server):
        assert send(way, *OPAQUE[name]).status_code == 200
        assert proxy.record(port=server.port, status=200).get("unscanned") == ["opaqueFormat"]

    @pytest.mark.parametrize("name", OPAQUE)
    def test_a_guard_can_refuse_it(self, name, way, send, strict, server):
        with strict.client() as client:
            assert send(way, *OPAQUE[name], client).status_code == 403
        assert server.received == [] and "unscanned" in strict.refusal(port=server.port)

    @pytest.mark.parametrize("kind", ["docx", "xlsx", "zip", "tar.gz"])
    def test_a_file_that_was_read_whole_is_not_marked(self, kind, way, send, proxy, server):
        assert send(way, kind, files.KINDS[kind][1](0)).status_code == 200
        assert "unscanned" not in proxy.record(port=server.port, status=200)


LEAKS = {
    "key in docx": ("keys", "docx", files.document([f"Use {TOKEN} here."])),
    "key over runs": ("keys", "docx", files.document(["Use " + TOKEN[:3], TOKEN[3:20], TOKEN[20:]])),
    "address over runs": ("people", "docx", files.document(["Ask ada", "@corp", ".example now."])),
    "address in xlsx": ("people", "xlsx", files.workbook(["Ada", "ada@corp.example"])),
    "address in tar": ("people", "tar", files.tarred({"a.txt": b"Ask ada@corp.example now."})),
    "key in zip in tar.gz": ("keys", "tar.gz", files.tarred({"a.zip": files.zipped({".env": TOKEN.encode()})}, "w:gz")),
}


@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("name", LEAKS)
def test_a_finding_inside_a_file_refuses_the_request(name, way, send, proxy, server):
    guard, *file = LEAKS[name]
    assert send(way, *file).status_code == 403
    assert server.received == [] and guard in proxy.refusal(port=server.port)


LEAK = LEAKS["key in docx"][2]
DOCX = files.KINDS["docx"][0]
#: By path, the key of the history, what makes a part a text, and an attachment.
CONVERSATIONS = {
    "/v1/chat/completions": ("messages", {"type": "text"}, attachment("docx", LEAK)),
    "/v1/responses": (
        "input",
        {"type": "input_text"},
        {"type": "input_file", "filename": "a.docx", "file_data": data_url("docx", LEAK)},
    ),
    "/v1/messages": (
        "messages",
        {"type": "text"},
        {"type": "document", "source": {"type": "base64", "media_type": DOCX, "data": encoded(LEAK)}},
    ),
    "/v1beta/models/model:generateContent": (
        "contents",
        {},
        # google-genai writes bytes in the alphabet for URLs.
        {"inlineData": {"mimeType": DOCX, "data": base64.urlsafe_b64encode(LEAK).decode()}},
    ),
}


@pytest.mark.parametrize("path", CONVERSATIONS)
def test_in_an_earlier_turn_only_the_attachment_is_replaced_by_text(path, client, upstream):
    key, text, file = CONVERSATIONS[path]
    parts, model = ("parts", "model") if key == "contents" else ("content", "assistant")
    history = [
        {"role": "user", parts: [text | {"text": "Read this."}, file]},
        {"role": model, parts: "I can't." if text else [{"text": "I can't."}]},
        {"role": "user", parts: [text | {"text": "Go on."}]},
    ]

    reply = client.post(upstream.https + path, json={"model": "model", "max_tokens": 9, key: history})

    assert reply.status_code == 200
    first, *rest = upstream.received()[0].json()[key]
    kept, replaced = first[parts]
    assert (kept, rest) == (history[0][parts][0], history[1:])
    assert replaced.keys() == kept.keys() and replaced.get("type") == kept.get("type")
    assert "keys" in replaced["text"] and TOKEN not in replaced["text"]


def nested(levels):
    return files.zipped({"a.zip": nested(levels - 1)} if levels > 1 else {"a.txt": b"Notes."})


def crowded(members):
    return files.zipped({f"n{number}.txt": b"" for number in range(members)})


def swollen(size):
    return gzip.compress(b"a\n" * (size // 2))


@pytest.mark.parametrize(
    ("rule", "kind", "make", "within", "past"),
    [
        ("archive-depth", "zip", nested, 4, 5),
        ("archive-members", "zip", crowded, 10_000, 10_001),
        ("archive-expansion", "tar.gz", swollen, 2 * MIB, 64 * MIB),
    ],
)
def test_an_archive_past_a_limit_is_refused_by_its_name(rule, kind, make, within, past, send, proxy, server):
    assert send("alone", kind, make(within)).status_code == 200

    reply = send("alone", kind, make(past))

    assert reply.status_code == 403 and rule in reply.text
    assert len(server.received) == 1 and rule in proxy.refusal(port=server.port)
