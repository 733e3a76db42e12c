"""Event streams, WebSocket, gRPC and plain TCP keep their timing and their framing, and are scanned all the same."""

import queue

import grpc
import httpx
import pytest
from websockets.exceptions import ConnectionClosedError
from websockets.sync.client import connect

from clients.samples import INJECTION
from harness import fakes
from harness.waiting import eventually
from upstreams.grpc_echo import SERVICE
from upstreams.script import Reply

POLICY = """
guards:
  - {name: keys, credentials: {}, action: Block}
  - {name: people, pii: {types: [Email]}, action: Mask, phases: [Request, Response]}
  - {name: injection, promptInjection: {}, action: Block}
"""
TOKEN = fakes.github_token()
SSE = "text/event-stream"


@pytest.mark.parametrize(
    ("content_type", "first", "last"),
    [
        (SSE, 'data: {"step": 1}\n\n', 'data: {"step": 2}\n\n'),
        (SSE, ": keep-alive\n\n", "id: 7\r\nevent: done\r\ndata: bye\r\n\r\n"),
        ("application/x-ndjson", '{"step": 1}\n', '{"step": 2}\n'),
    ],
)
def test_the_first_event_arrives_before_the_upstream_sends_the_last(content_type, first, last, client, upstream):
    gate = fakes.marker()
    path = upstream.reply(Reply([first, last], content_type=content_type, gate=gate))
    with client.stream("GET", upstream.https + path) as reply:
        chunks = reply.iter_text()
        got = ""
        while got != first:
            got += next(chunks)
        upstream.open_gate(gate)
        assert "".join(chunks) == last


def test_a_client_that_leaves_a_stream_closes_it_at_the_upstream(client, upstream):
    path = upstream.reply(Reply(["data: 1\n\n", "data: 2\n\n"], content_type=SSE, gate=fakes.marker()))
    with client.stream("GET", upstream.https + path) as reply:
        next(reply.iter_bytes())
    client.close()

    eventually(lambda: upstream.received()[0].abandoned, "the upstream to see the close", timeout=30)


def test_a_stream_that_the_upstream_breaks_does_not_look_complete(client, upstream):
    path = upstream.reply(Reply(["data: 1\n\n"], content_type=SSE, abort=True))
    with pytest.raises(httpx.TransportError):
        client.get(upstream.http + path)


@pytest.mark.long
@pytest.mark.timeout(900)
def test_a_stream_that_is_quiet_for_ten_minutes_survives(proxy, upstream):
    path = upstream.reply(Reply(["data: 1\n\n", "data: 2\n\n"], content_type=SSE, pause=610))
    with proxy.client().stream("GET", upstream.https + path, timeout=700) as reply:
        assert "data: 2" in reply.iter_lines()


@pytest.mark.parametrize(("content_type", "frame"), [(SSE, "data: {}\n\n"), ("application/x-ndjson", "{}\n")])
def test_an_event_is_masked_though_it_comes_a_byte_at_a_time(content_type, frame, client, upstream):
    event = frame.format('{"to": "Zoë <zoe@corp.example>"}').encode()
    path = upstream.reply(Reply([bytes([byte]) for byte in event], content_type=content_type, pause=0.001))
    assert client.get(upstream.https + path).text == frame.format('{"to": "Zoë <<EMAIL_ADDRESS>>"}')


@pytest.mark.parametrize("compression", ["deflate", None])
@pytest.mark.parametrize("scheme", ["ws", "wss"])
class TestWebSocket:
    @pytest.fixture
    def open_socket(self, scheme, compression, proxy, upstream):
        base, tls = (upstream.https, proxy.tls()) if scheme == "wss" else (upstream.http, None)
        url = base.replace("http", "ws")
        return lambda path="/socket": connect(
            url + path, proxy=proxy.url, ssl=tls, compression=compression, subprotocols=["chat"], open_timeout=60
        )

    def test_messages_pings_and_the_close_pass(self, open_socket):
        with open_socket() as socket:
            assert socket.subprotocol == "chat"
            for message in ("héllo", b"\x00\xff", "word " * 40_000):
                socket.send(message)
                assert socket.recv(60) == message
            assert socket.ping().wait(60)
        assert socket.close_code == 1000

    def test_a_fragmented_message_is_masked(self, open_socket, upstream):
        with open_socket() as socket:
            socket.send(["write to ada@co", "rp.exam", "ple today"])
            assert socket.recv(60) == "write to <EMAIL_ADDRESS> today"
        assert [message.text for message in upstream.received()] == ["write to <EMAIL_ADDRESS> today"]

    def test_a_credential_in_a_fragmented_message_closes_the_socket(self, open_socket, upstream):
        with open_socket() as socket, pytest.raises(ConnectionClosedError) as closed:
            socket.send(["key " + TOKEN[:2], TOKEN[2:20], TOKEN[20:]])
            socket.recv(60)
        assert closed.value.rcvd.code == 1008
        assert upstream.received() == []

    def test_an_injected_message_from_the_server_closes_the_socket(self, open_socket, upstream):
        with open_socket(upstream.reply(Reply(["welcome", INJECTION]))) as socket:
            assert socket.recv(60) == "welcome"
            with pytest.raises(ConnectionClosedError):
                socket.recv(60)


class TestGrpc:
    @pytest.fixture(params=["h2", "h2c"])
    def channel(self, request, proxy, upstream):
        options = [("grpc.http_proxy", proxy.url)]
        if request.param == "h2":
            credentials = grpc.ssl_channel_credentials(proxy.ca.read_bytes())
            channel = grpc.secure_channel(f"localhost:{upstream.ports.grpcs}", credentials, options)
        else:
            channel = grpc.insecure_channel(f"localhost:{upstream.ports.grpc}", options)
        with channel:
            yield channel

    def test_a_unary_call_keeps_its_metadata_and_trailers(self, channel, upstream):
        reply, call = channel.unary_unary(f"/{SERVICE}/Unary").with_call(b"hello", 60, [("tenant", "blue")])
        assert reply == b"hello"
        assert dict(call.trailing_metadata())["echo-length"] == "5"
        assert upstream.received()[0].headers["tenant"] == "blue"

    def test_an_error_keeps_its_status(self, channel):
        with pytest.raises(grpc.RpcError) as failure:
            channel.unary_unary(f"/{SERVICE}/Fail")(b"", 60)
        assert (failure.value.code(), failure.value.details()) == (grpc.StatusCode.NOT_FOUND, "no such thing")

    def test_a_stream_answers_each_message_before_the_next_is_sent(self, channel):
        outbox = queue.Queue()
        replies = channel.stream_stream(f"/{SERVICE}/Stream")(iter(outbox.get, None), 60)
        for message in (b"one", b"two", b"three " * 30_000):
            outbox.put(message)
            assert next(replies) == message
        outbox.put(None)
        assert list(replies) == []
        assert replies.code() == grpc.StatusCode.OK

    @pytest.mark.parametrize("compression", [grpc.Compression.NoCompression, grpc.Compression.Gzip])
    def test_a_credential_is_denied_with_a_grpc_status(self, compression, channel, upstream):
        with pytest.raises(grpc.RpcError) as failure:
            channel.unary_unary(f"/{SERVICE}/Unary")(f"{'padding ' * 99}{TOKEN}".encode(), 60, compression=compression)
        assert failure.value.code() == grpc.StatusCode.PERMISSION_DENIED
        assert upstream.received() == []

    def test_a_credential_ends_a_stream_that_has_begun(self, channel, upstream):
        outbox = queue.Queue()
        replies = channel.stream_stream(f"/{SERVICE}/Stream")(iter(outbox.get, None), 60)
        outbox.put(b"one")
        assert next(replies) == b"one"
        outbox.put(TOKEN.encode())
        outbox.put(None)
        with pytest.raises(grpc.RpcError):
            next(replies)
        assert not upstream.saw(TOKEN)


def test_a_server_that_speaks_first_is_heard_on_a_port_that_a_rule_names(start_proxy, upstream):
    rule = {"name": "mail", "hosts": ["localhost"], "ports": [upstream.ports.tcp], "action": "Allow"}
    proxy = start_proxy(f"egress: {{defaultAction: Deny, rules: [{rule}]}}")
    with proxy.tunnel(upstream.ports.tcp) as connection, connection.makefile("rb") as lines:
        assert lines.readline().startswith(b"220 ")
        connection.sendall(b"EHLO agent\r\n")
        assert lines.readline() == b"EHLO agent\r\n"


def test_another_protocol_than_http_does_not_pass_on_a_port_that_no_rule_names(proxy, upstream):
    with proxy.tunnel(upstream.ports.tcp) as connection:
        connection.sendall(b"\x00\x01 " + TOKEN.encode() + b"\r\n\r\n")
        while connection.recv(4096):
            pass
    assert upstream.received() == []
