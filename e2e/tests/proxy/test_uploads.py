"""Files that are too large to hold, as their usual libraries pack and send them."""

import random

import boto3
import pytest
from botocore.exceptions import ClientError

from harness import fakes, files
from upstreams.script import Reply

POLICY = """
guards:
  - {name: keys, credentials: {}, action: Block}
  - {name: people, pii: {}, action: Block, phases: [Request]}
"""
NOTES = "\n".join(files.prose(1, 9000)).encode()
WORKSPACE = {
    "notes.txt": NOTES,
    "weights.bin": random.Random(1).randbytes(1 << 20),
    **{f"report-{number}.pdf": files.pdf(number) for number in range(20)},
    **{f"picture-{number}": files.image(number) for number in range(8)},
    "letter.docx": files.document(["Good morning"]),
}
PACKERS = {
    "tar": files.tarred,
    "tar.gz": lambda members: files.tarred(members, "w:gz"),
    "zip": files.zipped,
}
#: Neither has a form that gives it away among a binary file's bytes.
FINDINGS = [f"DB_PASSWORD={fakes.marker()}Zq7\n".encode(), b"Write to ada@corp.example.\n"]


@pytest.fixture(scope="module")
def proxy(start_proxy):
    return start_proxy(POLICY, env={"OUTRIDER_MAX_BODY_BYTES": "64Ki"})


@pytest.fixture
def client(proxy):
    with proxy.client() as client:
        yield client


@pytest.mark.parametrize("kind", PACKERS)
def test_a_clean_workspace_arrives_whole(kind, client, server):
    archive = PACKERS[kind](WORKSPACE)
    assert client.put(server.https, content=archive).status_code == 200
    assert (
        client.post(server.https, files={"a": ("a", archive), "b": ("b", WORKSPACE["report-1.pdf"])}).status_code == 200
    )
    alone, in_form = (request.body for request in server.received)
    assert alone == archive and archive in in_form


@pytest.mark.parametrize("finding", FINDINGS, ids=["password", "address"])
@pytest.mark.parametrize("kind", PACKERS)
def test_a_finding_in_its_last_member_is_refused(kind, finding, client, server):
    archive = PACKERS[kind](WORKSPACE | {".env": finding})
    assert client.post(server.https, files={"a": ("a", archive)}).status_code == 403
    assert all(archive not in request.body for request in server.received)


def test_boto3_puts_a_clean_object_and_is_refused_one_with_a_key(proxy, server, route):
    route(proxy)
    server.answer = lambda _: Reply("")
    login = {"aws_access_key_id": "test", "aws_secret_access_key": "test", "region_name": "us-east-1"}
    s3 = boto3.client("s3", endpoint_url=server.https, **login)
    s3.put_object(Bucket="b", Key="k", Body=PACKERS["tar.gz"](WORKSPACE))
    assert server.received[0].headers["content-encoding"] == "aws-chunked"
    with pytest.raises(ClientError, match="403"):
        s3.put_object(Bucket="b", Key="k", Body=PACKERS["tar.gz"](WORKSPACE | {"key": fakes.github_token().encode()}))
