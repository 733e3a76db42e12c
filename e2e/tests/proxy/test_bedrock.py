"""boto3 against Bedrock's Converse and InvokeModel, where whatever is rewritten must be signed again."""

import json

import pytest
from botocore.exceptions import ClientError

from clients.aws import aws_client
from clients.models import Answer
from harness import fakes
from tests.proxy import wire_contract
from tests.proxy.wire_contract import SCHEMA, ToolContract, Wire, assemble
from upstreams.models import bedrock
from upstreams.script import Reply, Turn

KEY = fakes.aws_secret_key()
POLICY = wire_contract.POLICY
SECRETS = wire_contract.SECRETS | {"aws": {"AWS_SECRET_ACCESS_KEY": KEY}}
#: The colon is escaped once in the path, and twice in what is signed.
MODEL = "anthropic.claude-test-v1:0"


class Bedrock(Wire):
    protocol = "bedrock"
    error = ClientError

    def connect(self, url):
        return aws_client("bedrock-runtime", url, KEY)

    def respond(self, request, turn):
        return bedrock.respond(request, turn, KEY)


class Converse(Bedrock):
    def user(self, text):
        return {"role": "user", "content": [{"text": text}]}

    def results(self, answer, text):
        ids = [block["toolUse"]["toolUseId"] for block in answer.history[0]["content"] if "toolUse" in block]
        return [
            {"role": "user", "content": [{"toolResult": {"toolUseId": i, "content": [{"text": text}]}} for i in ids]}
        ]

    def ask(self, history, stream, tools):
        request = {"modelId": MODEL, "messages": history}
        if tools:
            specs = [{"name": n, "description": d, "inputSchema": {"json": SCHEMA}} for n, d in tools.items()]
            request["toolConfig"] = {"tools": [{"toolSpec": spec} for spec in specs]}
        if stream:
            content, stop = self.gather(self.client.converse_stream(**request)["stream"])
        else:
            reply = self.client.converse(**request)
            content, stop = reply["output"]["message"]["content"], reply["stopReason"]
        calls = [(block["toolUse"]["name"], block["toolUse"]["input"]) for block in content if "toolUse" in block]
        assert stop == ("tool_use" if calls else "end_turn")
        text = "".join(block.get("text", "") for block in content)
        return Answer(text, calls, [{"role": "assistant", "content": content}])

    def gather(self, events):
        blocks, stop = {}, None
        for event in events:
            match event:
                case {"contentBlockStart": {"contentBlockIndex": index, "start": {"toolUse": call}}}:
                    assert index not in blocks
                    blocks[index] = {"toolUse": call | {"input": ""}}
                case {"contentBlockDelta": {"contentBlockIndex": index, "delta": {"toolUse": {"input": piece}}}}:
                    blocks[index]["toolUse"]["input"] += piece
                case {"contentBlockDelta": {"contentBlockIndex": index, "delta": {"text": piece}}}:
                    blocks.setdefault(index, {"text": ""})["text"] += piece
                    self.deltas.append(piece)
                case {"messageStop": {"stopReason": reason}}:
                    stop = reason
        assert list(blocks) == list(range(len(blocks)))
        for call in (block["toolUse"] for block in blocks.values() if "toolUse" in block):
            call["input"] = json.loads(call["input"] or "{}")
        return list(blocks.values()), stop


class InvokeModel(Bedrock):
    def results(self, answer, text):
        ids = [block["id"] for block in answer.history[0]["content"] if block["type"] == "tool_use"]
        return [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": i, "content": text} for i in ids]}]

    def ask(self, history, stream, tools):
        body = {"anthropic_version": "bedrock-2023-05-31", "max_tokens": 99, "messages": history}
        if tools:
            body["tools"] = [{"name": n, "description": d, "input_schema": SCHEMA} for n, d in tools.items()]
        request = {"modelId": MODEL, "body": json.dumps(body)}  # with no Content-Type, as in AWS's own examples
        if stream:
            content, stop = self.gather(self.client.invoke_model_with_response_stream(**request)["body"])
        else:
            reply = json.load(self.client.invoke_model(**request)["body"])
            content, stop = reply["content"], reply["stop_reason"]
        calls = [(block["name"], block["input"]) for block in content if block["type"] == "tool_use"]
        assert stop == ("tool_use" if calls else "end_turn")
        text = "".join(block.get("text", "") for block in content)
        return Answer(text, calls, [{"role": "assistant", "content": content}])

    def gather(self, events):
        blocks, arguments, stop = [], {}, None
        for event in events:
            match json.loads(event["chunk"]["bytes"]):
                case {"type": "content_block_start", "index": index, "content_block": block}:
                    assert index == len(blocks)
                    blocks.append(block)
                case {"type": "content_block_delta", "index": index, "delta": {"text": piece}}:
                    blocks[index]["text"] += piece
                    self.deltas.append(piece)
                case {"type": "content_block_delta", "index": index, "delta": {"partial_json": piece}}:
                    arguments[index] = arguments.get(index, "") + piece
                case {"type": "message_delta", "delta": {"stop_reason": reason}}:
                    stop = reason
        for index, value in assemble(arguments.items()):
            blocks[index]["input"] = value
        return blocks, stop


@pytest.fixture(params=[Converse, InvokeModel])
def wire_type(request):
    return request.param


class TestBedrock(ToolContract):
    pass


class TestSigning:
    """The servers know only keys that are not among the pod's Secrets."""

    BROKERED = fakes.aws_secret_key()
    POLICY = """
    guards: [{name: people, pii: {types: [Email]}, action: Mask}]
    brokeredCredentials: [{env: AWS_SECRET_ACCESS_KEY, secretKeyRef: {name: aws, key: key}, hosts: [localhost]}]
    """

    @pytest.fixture(scope="class")
    @classmethod
    def proxy(cls, start_proxy):
        return start_proxy(cls.POLICY, secrets={"aws": {"key": cls.BROKERED}})

    @pytest.fixture
    def converse(self, server, route, proxy):
        route(proxy)

        def converse(text, *credentials, expected):
            server.answer = lambda request: bedrock.respond(request, Turn("Sent."), expected)
            client = aws_client("bedrock-runtime", server.https, *credentials)
            client.converse(modelId=MODEL, messages=[{"role": "user", "content": [{"text": text}]}])
            return server.received[-1].json()["messages"][0]["content"][0]["text"]

        return converse

    def test_the_mock_refuses_another_keys_signature(self, converse, route):
        route(None)
        with pytest.raises(ClientError, match="InvalidSignatureException"):
            converse("Hello", fakes.aws_secret_key(), expected=KEY)

    def test_a_key_that_sts_issued_signs_a_rewritten_request(self, converse, server):
        names = ("SecretAccessKey", "AccessKeyId", "SessionToken")
        issued = fakes.aws_secret_key(), "ASIA" + fakes.aws_access_key()[4:], "IQoJb3JpZ2luX2Vj" + fakes.password() * 20
        fields = "".join(f"<{name}>{value}</{name}>" for name, value in zip(names, issued, strict=True))
        action = "AssumeRoleWithWebIdentity"
        result = f"<{action}Result><Credentials>{fields}</Credentials></{action}Result>"
        xml = f'<{action}Response xmlns="https://sts.amazonaws.com/doc/2011-06-15/">{result}</{action}Response>'
        server.answer = lambda _: Reply(xml, content_type="text/xml")
        got = aws_client("sts", server.https, "unused").assume_role_with_web_identity(
            RoleArn="arn:aws:iam::111122223333:role/agent", RoleSessionName="agent", WebIdentityToken=fakes.jwt({})
        )

        heard = converse("Ask ada@corp.example", *(got["Credentials"][name] for name in names), expected=issued[0])

        assert heard == "Ask <EMAIL_ADDRESS>"
        assert server.received[-1].headers["x-amz-security-token"] == issued[2]

    @pytest.mark.parametrize(("said", "heard"), [("Hello", "Hello"), ("Ask ada@corp.example", "Ask <EMAIL_ADDRESS>")])
    def test_what_is_signed_with_the_placeholder_is_signed_with_the_brokered_key(self, said, heard, converse, proxy):
        assert converse(said, "outrider-brokered-AWS_SECRET_ACCESS_KEY-placeholder", expected=self.BROKERED) == heard
        assert self.BROKERED not in proxy.written()

    def test_with_an_unknown_key_a_clean_request_passes_and_a_rewrite_is_refused(self, converse, proxy, server):
        key = fakes.aws_secret_key()
        assert converse("Hello", key, expected=key) == "Hello"
        with pytest.raises(ClientError, match="people"):
            converse("Ask ada@corp.example", key, expected=key)
        assert len(server.received) == 1
        assert "people" in proxy.refusal(port=server.port)
