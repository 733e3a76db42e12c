"""A masked body stays valid for its reader: its encoding, its keys, its lengths and its checksums."""

import base64
import email
import gzip
import hashlib
import io
import json
import zlib

import pytest

from clients.aws import aws_client
from harness import fakes
from upstreams.inline import read_chunks
from upstreams.script import Reply
from upstreams.sigv4 import is_signed_with

POLICY = "guards: [{name: people, pii: {types: [Email, CreditCard]}, action: Mask, phases: [Request]}]"
AWS_KEY = fakes.aws_secret_key()
SECRETS = {"aws": {"AWS_SECRET_ACCESS_KEY": AWS_KEY}}
CSV = b"name,address,team\nAda,ada@corp.example,compilers\nBob,none,kernels\n"
MASKED = CSV.replace(b"ada@corp.example", b"<EMAIL_ADDRESS>")


def b64(content):
    return base64.b64encode(content).decode()


def crc(content, polynomial, size):
    value = ones = (1 << 8 * size) - 1
    for byte in content:
        value ^= byte
        for _ in range(8):
            value = value >> 1 ^ polynomial * (value & 1)
    return (value ^ ones).to_bytes(size)


def digest(algorithm, content):
    match algorithm:
        case "crc32":
            return b64(zlib.crc32(content).to_bytes(4))
        case "crc32c":
            return b64(crc(content, 0x82F63B78, 4))
        case "crc64nvme":
            return b64(crc(content, 0x9A6C9329AC4BC9B5, 8))
    return b64(hashlib.new(algorithm, content).digest())


def test_the_checksums_here_give_their_standards_check_values():
    values = [base64.b64decode(digest(name, b"123456789")).hex() for name in ("crc32c", "crc64nvme")]
    assert values == ["e3069283", "ae8b14860a799888"]


@pytest.fixture
def post(proxy, server):
    def post(path="/upload", **options):
        with proxy.client() as client:
            reply = client.post(server.https + path, **options)
        assert reply.status_code == 200, reply.text
        return server.received[-1]

    return post


def test_a_string_that_is_base64_of_text_is_masked_and_stays_base64(post):
    assert post(json={"path": "team.csv", "content": b64(CSV)}).json() == {"path": "team.csv", "content": b64(MASKED)}


def test_so_is_a_text_file_in_a_prompt(post):
    def prompt(content):
        file = {"type": "input_file", "filename": "team.csv", "file_data": f"data:text/csv;base64,{b64(content)}"}
        return {"model": "model", "input": [{"role": "user", "content": [file]}]}

    assert post("/v1/responses", json=prompt(CSV)).json() == prompt(MASKED)


@pytest.mark.parametrize("content_type", ["application/x-ndjson", "application/jsonl", "application/octet-stream"])
def test_json_lines_stay_valid_when_a_number_is_masked(content_type, post):
    lines = b'{"card": 4111111111111111}\n{"n": 1}\n{"to": "ada@corp.example"}\n'
    arrived = post(content=lines, headers={"content-type": content_type}).body.splitlines()
    assert list(map(json.loads, arrived)) == [{"card": "<CREDIT_CARD>"}, {"n": 1}, {"to": "<EMAIL_ADDRESS>"}]


def test_two_keys_that_are_addresses_stay_two_keys(post):
    arrived = post(json={"ada@corp.example": 1, "bob@corp.example": 2, "<EMAIL_ADDRESS>": 3})
    assert list(arrived.json().values()) == [1, 2, 3] and "corp.example" not in arrived.text


HEADERS = {
    "content-md5": lambda body: digest("md5", body),
    "content-digest": lambda body: f"sha-256=:{digest('sha256', body)}:",
    "repr-digest": lambda body: f"sha-512=:{digest('sha512', body)}:",
    "x-goog-hash": lambda body: f"crc32c={digest('crc32c', body)},md5={digest('md5', body)}",
    "x-amz-checksum-crc32c": lambda body: digest("crc32c", body),
    "x-amz-checksum-crc64nvme": lambda body: digest("crc64nvme", body),
}


@pytest.mark.parametrize("name", HEADERS)
def test_a_checksum_is_right_after_a_mask(name, post):
    arrived = post(content=CSV, headers={"content-type": "text/csv", name: HEADERS[name](CSV)})
    assert (arrived.body, arrived.headers.get(name, "").replace(" ", "")) == (MASKED, HEADERS[name](MASKED))


def test_the_digest_of_a_compressed_body_is_of_the_bytes_that_travel(post):
    sent, name = gzip.compress(CSV), "content-digest"
    arrived = post(content=sent, headers={"content-encoding": "gzip", name: HEADERS[name](sent)})
    assert (gzip.decompress(arrived.body) if "content-encoding" in arrived.headers else arrived.body) == MASKED
    assert arrived.headers.get(name) == HEADERS[name](arrived.body)


def test_a_parts_length_is_right_after_a_mask(post):
    arrived = post(files={"file": ("team.csv", CSV, "text/csv", {"Content-Length": str(len(CSV))})})
    form = email.message_from_bytes(f"content-type: {arrived.headers['content-type']}\n\n".encode() + arrived.body)
    [part] = form.get_payload()
    assert (part.get_payload(decode=True), part["content-length"]) == (MASKED, str(len(MASKED)))


@pytest.mark.parametrize("algorithm", ["crc32", "sha1", "sha256"])
@pytest.mark.parametrize("scheme", ["http", "https"])
def test_an_object_that_boto3_puts_has_the_right_checksum_and_signature(algorithm, scheme, server, route, proxy):
    """Over TLS it sends `aws-chunked`, with the checksum in a trailer."""
    server.answer = lambda _: Reply()
    for via, expected in ((None, CSV), (proxy, MASKED)):
        route(via)
        s3 = aws_client("s3", getattr(server, scheme), AWS_KEY)
        s3.put_object(Bucket="bucket", Key="our team.csv", Body=CSV, ChecksumAlgorithm=algorithm.upper())

        request = server.received[-1]
        body, fields = request.body, request.headers
        if "aws-chunked" in fields.get("content-encoding", ""):
            body, fields = read_chunks(io.BytesIO(body))
            assert request.headers["x-amz-decoded-content-length"] == str(len(body))
        assert (body, fields[f"x-amz-checksum-{algorithm}"]) == (expected, digest(algorithm, expected))
        assert is_signed_with(request, AWS_KEY)
    assert ("x-amz-trailer" in server.received[0].headers) == (scheme == "https")
