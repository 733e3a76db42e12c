"""A body gets the same verdict however it is labelled, compressed or framed, and large ones pass in bounded memory."""

import base64
import gzip
import hashlib
import json
import urllib.parse
import uuid
import zlib

import httpx
import pytest

from clients.samples import INJECTION
from harness import fakes
from harness.programs import ROOT
from upstreams.app import BLOCK
from upstreams.codings import ENCODERS
from upstreams.script import Reply

POLICY = """
guards:
  - {name: keys, credentials: {}, action: Block}
  - {name: people, pii: {types: [Email, CreditCard]}, action: Mask, phases: [Request, Response]}
  - {name: injection, promptInjection: {}, action: Block}
"""
PROSE = "The committee met on Tuesday and agreed to move the launch to the spring. "
TOKEN = fakes.github_token()
MIB = 1 << 20


def assert_blocked(reply, upstream):
    assert reply.status_code == 403
    assert reply.headers["outrider-decision"] in reply.text
    assert TOKEN not in reply.text
    assert upstream.received() == []


@pytest.mark.parametrize("coding", ENCODERS)
class TestCompression:
    def post(self, client, upstream, coding, text):
        body = ENCODERS[coding](text.encode())
        return body, client.post(f"{upstream.https}/echo", content=body, headers={"content-encoding": coding})

    def test_a_clean_request_arrives_as_it_was_compressed(self, coding, client, upstream):
        sent, reply = self.post(client, upstream, coding, PROSE * 50)
        assert reply.text == PROSE * 50
        assert upstream.received()[0].encoded == sent

    def test_a_credential_in_a_request_is_blocked(self, coding, client, upstream):
        assert_blocked(self.post(client, upstream, coding, PROSE * 50 + TOKEN)[1], upstream)

    def test_a_masked_request_can_still_be_read(self, coding, client, upstream):
        self.post(client, upstream, coding, "Write to ada@corp.example.")
        assert upstream.received()[0].text == "Write to <EMAIL_ADDRESS>."

    def test_replies_are_passed_masked_and_blocked(self, coding, client, upstream):
        def get(text):
            return client.get(upstream.https + upstream.reply(Reply(text, coding=coding)))

        assert get(PROSE * 50).text == PROSE * 50
        assert get("Write to ada@corp.example.").text == "Write to <EMAIL_ADDRESS>."
        assert get(INJECTION).status_code == 403

    def test_a_request_that_expands_past_the_limit_is_refused_by_the_name_of_the_setting(self, coding, proxy, upstream):
        _, reply = self.post(proxy.client(), upstream, coding, " " * (40 * MIB))
        assert reply.status_code == 413
        assert "--max-" in reply.text
        assert upstream.received() == []


def test_an_unknown_request_coding_is_refused(client, upstream):
    reply = client.post(f"{upstream.https}/echo", content=b"opaque", headers={"content-encoding": "snappy"})
    assert reply.status_code == 415
    assert upstream.received() == []


@pytest.mark.parametrize(
    ("coding", "body"),
    [
        pytest.param("gzip", gzip.compress(b"clean ") + gzip.compress(TOKEN.encode()), id="second gzip member"),
        pytest.param("zstd", ENCODERS["zstd"](b"clean ") + ENCODERS["zstd"](TOKEN.encode()), id="second zstd frame"),
        pytest.param("gzip", gzip.compress(b"clean ") + TOKEN.encode(), id="after the end of the stream"),
        pytest.param("gzip", gzip.compress(TOKEN.encode())[:-8], id="no checksum"),
        pytest.param("deflate", zlib.compress(TOKEN.encode(), wbits=-15), id="deflate without its header"),
        pytest.param("GZip", gzip.compress(TOKEN.encode()), id="letter case"),
        pytest.param("x-gzip", gzip.compress(TOKEN.encode()), id="old name"),
        pytest.param("gzip, br", ENCODERS["br"](gzip.compress(TOKEN.encode())), id="two codings"),
    ],
)
def test_no_variant_of_a_coding_carries_a_credential_out(coding, body, proxy, upstream):
    reply = proxy.client().post(f"{upstream.https}/echo", content=body, headers={"content-encoding": coding})
    assert reply.status_code in (400, 403, 415)
    assert upstream.received() == []


@pytest.mark.parametrize(
    "content_type",
    [
        None,
        "application/json",
        "Application/JSON; Charset=UTF-8",
        "application/vnd.api+json",
        "text/plain",
        "image/png",
    ],
)
def test_the_content_type_changes_no_verdict(content_type, proxy, upstream):
    client = proxy.client()
    headers = {"content-type": content_type} if content_type else {}
    escaped = '{"note": "\\u0067' + TOKEN[1:] + '"}'
    assert_blocked(client.post(f"{upstream.https}/echo", content=escaped, headers=headers), upstream)

    for status in (200, 201, 404):
        path = upstream.reply(Reply(json.dumps({"note": INJECTION}), status, content_type))
        assert client.get(upstream.https + path).status_code == 403


PLACES = {
    "path": {"path": f"/echo/{TOKEN}/x"},
    "query": {"params": {"q": TOKEN}},
    "percent-encoded query": {"path": "/echo?q=" + "".join(f"%{byte:02x}" for byte in TOKEN.encode())},
    "header": {"headers": {"x-note": TOKEN}},
    "cookie": {"headers": {"cookie": f"a=b; note={TOKEN}"}},
    "repeated": {"content": TOKEN * 2},
    "json key": {"json": {TOKEN: 1}},
    "json in a json string": {"json": {"arguments": '{"a": "\\u0067' + TOKEN[1:] + '"}'}},
    "form": {"data": {"note": f"key: {TOKEN}"}},
    "multipart": {"files": {"upload": ("notes.txt", TOKEN.encode())}},
    "base64": {"json": {"blob": base64.b64encode(f"key={TOKEN}".encode()).decode()}},
    "long unbroken string": {"content": "x" * 25_000 + f"/{TOKEN}/" + "y" * 25_000},
    "malformed json": {
        "content": '{"a": "\\u0067' + TOKEN[1:] + '",,',
        "headers": {"content-type": "application/json"},
    },
    "invalid utf-8": {"content": b"\xff\xc3 " + TOKEN.encode()},
    "utf-16": {"content": json.dumps({"a": TOKEN}).encode("utf-16")},
    "utf-16 with no mark": {"content": json.dumps({"a": TOKEN}).encode("utf-16-be")},
    "beside a lone surrogate": {"content": '{"a": "\\ud83d", "b": "\\u0067' + TOKEN[1:] + '"}'},
}


@pytest.mark.parametrize("place", PLACES)
def test_a_credential_is_found_wherever_it_is(place, client, upstream):
    request = dict(PLACES[place])
    assert_blocked(client.post(upstream.https + request.pop("path", "/echo"), **request), upstream)


def test_a_credential_is_found_across_the_chunks_of_an_upload(client, upstream):
    assert_blocked(client.post(f"{upstream.https}/echo", content=(c.encode() for c in f"key {TOKEN}")), upstream)


def test_a_masked_number_leaves_valid_json(client, upstream):
    client.post(f"{upstream.https}/echo", json={"card": 4111111111111111, "items": 3})
    assert upstream.received()[0].json() == {"card": "<CREDIT_CARD>", "items": 3}


def test_a_masked_form_keeps_its_other_fields(client, upstream):
    client.post(f"{upstream.https}/echo", data={"to": "ada@corp.example", "subject": "a & b"})
    assert urllib.parse.parse_qs(upstream.received()[0].text) == {"to": ["<EMAIL_ADDRESS>"], "subject": ["a & b"]}


ORDINARY = {
    "odd json": b'{ "b" :1.0e0,\r\n\t"a":"\\u00e9\\/" , "a":null }',
    "malformed json": b'{"a": [1, 2,, "b',
    "lone surrogate": b'{"a": "\\ud83d"}',
    "invalid utf-8": b"caf\xe9 \xff\xfe",
    "utf-16": json.dumps({"a": PROSE}).encode("utf-16"),
    "prose": (ROOT / "LICENSE").read_bytes(),
    "code": (ROOT / "e2e/upstreams/app.py").read_bytes(),
    "lockfile": (ROOT / "Cargo.lock").read_bytes(),
    "identifiers": json.dumps(
        {
            "id": str(uuid.uuid5(uuid.NAMESPACE_DNS, "example.com")),
            "commit": hashlib.sha1(b"a commit").hexdigest(),
            "at": ["2026-03-04T05:06:07.089Z", 1772600767089],
            "file": "src/main.rs",
            "image": "data:image/png;base64," + base64.b64encode(BLOCK).decode(),
        }
    ).encode(),
}


@pytest.mark.parametrize("kind", ORDINARY)
def test_an_ordinary_body_passes_byte_for_byte_both_ways(kind, client, upstream):
    reply = client.post(f"{upstream.https}/echo", content=ORDINARY[kind], headers={"content-type": "application/json"})
    assert (reply.status_code, reply.content) == (200, ORDINARY[kind])
    assert upstream.received()[0].body == ORDINARY[kind]


def test_head_range_and_bodiless_replies_keep_their_meaning(client, upstream):
    def fetch(method, reply, **headers):
        return client.request(method, upstream.https + upstream.reply(reply), headers=headers)

    assert fetch("HEAD", Reply(PROSE)).headers["content-length"] == str(len(PROSE))
    assert fetch("GET", Reply(status=304, headers={"etag": '"1"'})).headers["etag"] == '"1"'
    part = Reply("to ada@corp.example", 206, headers={"content-range": "bytes 10-28/100"})
    reply = fetch("GET", part, range="bytes=10-28")
    assert reply.status_code == 403 or reply.text == part.body


def test_a_20_mb_prompt_passes_and_its_tail_is_scanned(proxy, upstream):
    def post(ending):
        message = {"role": "user", "content": PROSE * (20_000_000 // len(PROSE)) + ending}
        return proxy.client().post(upstream.https + upstream.reply(Reply("ok")), json={"messages": [message]})

    assert_blocked(post(TOKEN), upstream)
    assert post("").text == "ok"


def test_a_call_past_the_limit_is_refused_by_the_name_of_the_setting(client, upstream):
    blocks = [b"x" * len(BLOCK)] * (34 * MIB // len(BLOCK))
    url = f"{upstream.https}/v1/chat/completions"
    reply = client.post(url, content=iter(blocks), headers={"content-length": str(34 * MIB)})
    assert reply.status_code == 413
    assert "--max-" in reply.text
    assert upstream.received() == []


def test_a_large_download_streams_in_bounded_memory(start_proxy, upstream):
    proxy = start_proxy()
    with proxy.client() as client:
        client.get(f"{upstream.https}/bytes/{MIB}")
        before = proxy.peak_memory()
        with client.stream("GET", f"{upstream.https}/bytes/{64 * MIB}") as reply:
            digest = hashlib.sha256()
            for chunk in reply.iter_bytes():
                digest.update(chunk)

    assert digest.digest() == hashlib.sha256(BLOCK * (64 * MIB // len(BLOCK))).digest()
    assert proxy.peak_memory() - before < 24 * MIB


def test_a_finding_in_the_tail_of_a_long_text_reply_cuts_it(proxy, upstream):
    path = upstream.reply(Reply(PROSE * (9 * MIB // len(PROSE)) + INJECTION + PROSE))
    got = bytearray()
    with pytest.raises(httpx.TransportError), proxy.client().stream("GET", upstream.https + path) as reply:
        for chunk in reply.iter_bytes():
            got += chunk
    assert got.startswith(PROSE.encode())
    assert INJECTION.encode() not in got
