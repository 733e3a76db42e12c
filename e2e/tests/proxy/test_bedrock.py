"""Bedrock streams binary frames with checksums, which are scanned as bytes and never rewritten."""

import json
import struct
import zlib

import botocore.config
import botocore.exceptions
import botocore.session
import pytest
import urllib3

from harness import fakes
from upstreams.script import Reply

POLICY = "guards: [{name: keys, credentials: {}, phases: [Request, Response], action: Block}]"


def frame(text):
    fields = {":message-type": "event", ":event-type": "contentBlockDelta", ":content-type": "application/json"}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack(">BH", 7, len(value)) + value.encode()
        for name, value in fields.items()
    )
    payload = json.dumps({"contentBlockIndex": 0, "delta": {"text": text}}).encode()
    prelude = struct.pack(">II", len(headers) + len(payload) + 16, len(headers))
    message = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return message + struct.pack(">I", zlib.crc32(message))


@pytest.fixture
def converse(agent_env, upstream):
    def converse(*texts):
        reply = Reply([frame(text) for text in texts], content_type="application/vnd.amazon.eventstream", pause=0.05)
        client = botocore.session.Session().create_client(
            "bedrock-runtime",
            region_name="us-east-1",
            endpoint_url=upstream.https + upstream.reply(reply),
            aws_access_key_id="local-access-key",
            aws_secret_access_key=fakes.opaque_secret(),
            config=botocore.config.Config(retries={"total_max_attempts": 1}),
        )
        answer = client.converse_stream(modelId="model", messages=[{"role": "user", "content": [{"text": "Hello"}]}])
        return (event["contentBlockDelta"]["delta"]["text"] for event in answer["stream"])

    return converse


def test_a_clean_stream_keeps_its_checksums_and_is_audited_as_opaque(converse, proxy):
    assert list(converse("Good ", "morning")) == ["Good ", "morning"]
    assert proxy.record(unscanned=["opaqueFormat"])["verdict"] == "Allow"


def test_a_credential_in_a_frame_breaks_the_stream(converse, proxy):
    stream = converse("The key is ", fakes.github_token(), ".")
    assert next(stream) == "The key is "
    with pytest.raises((urllib3.exceptions.ProtocolError, botocore.exceptions.ResponseStreamingError)):
        next(stream)
    assert proxy.record(verdict="Block")["findings"][0]["guard"] == "keys"
