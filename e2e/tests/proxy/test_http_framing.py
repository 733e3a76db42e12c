"""Raw HTTP/1.1, in forms that no SDK sends, against a bare socket that hears every byte."""

import contextlib
import socketserver
import threading

import pytest

from harness import fakes

POLICY = """
egress:
  defaultAction: Deny
  rules:
    - {name: upstreams, hosts: [localhost], action: Allow}
    - {name: no-admin, hosts: [localhost], paths: ["/admin/**"], action: Deny}
"""
TOKEN = fakes.github_token()


class Listener(socketserver.BaseRequestHandler):
    def handle(self):
        with contextlib.suppress(ConnectionError):
            while data := self.request.recv(1 << 16):
                self.server.heard += data
                if b" HTTP/1.1\r\n" in data:
                    self.request.sendall(b"HTTP/1.1 200 OK\r\nContent-Length: 0\r\n\r\n")


@pytest.fixture
def send(proxy):
    """Sends a request, then one that closes the connection, and returns all that the upstream heard."""
    server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), Listener)
    server.daemon_threads = True
    server.heard = b""
    threading.Thread(target=server.serve_forever, args=(0.01,)).start()
    port = server.server_address[1]

    def send(request):
        request += "GET /end HTTP/1.1\r\nHost: localhost:PORT\r\nConnection: close\r\n\r\n"
        with proxy.tunnel(port) as connection, contextlib.suppress(ConnectionError):
            connection.sendall(request.replace(":PORT", f":{port}").encode())
            while connection.recv(1 << 16):
                pass
        return server.heard.decode()

    yield send
    server.shutdown()
    server.server_close()


def request(*headers, line="POST /echo", body=""):
    return "\r\n".join([f"{line} HTTP/1.1", "Host: localhost:PORT", *headers, "", body])


def sized(body, line="POST /echo"):
    return request(f"Content-Length: {len(body)}", line=line, body=body)


def chunked(body, *headers, extension="", trailer=""):
    return request(
        *headers, "Transfer-Encoding: Chunked", body=f"{len(body):x}{extension}\r\n{body}\r\n0\r\n{trailer}\r\n"
    )


def test_clean_pipelined_requests_all_arrive(send):
    heard = send(sized("one") + chunked("two"))
    assert "one" in heard and "two" in heard and "GET /end" in heard


LEAKS = {
    "length and chunked": chunked(TOKEN, "Content-Length: 3"),
    "two lengths": request("Content-Length: 0", f"Content-Length: {len(TOKEN)}", body=TOKEN),
    "chunk extension": chunked("clean", extension=f";key={TOKEN}"),
    "trailer": chunked("clean", "Trailer: X-Key", trailer=f"X-Key: {TOKEN}\r\n"),
    "folded header": request("X-Note: a", f" {TOKEN}"),
    "header name": request(f"{TOKEN}: a"),
    "second of two headers": request("X-Note: a", f"X-Note: {TOKEN}"),
    "method": request(line=f"{TOKEN} /echo"),
    "fragment": request(line=f"GET /echo#{TOKEN}"),
    "body of a GET": sized(TOKEN, "GET /echo"),
    "pipelined": sized("clean") + sized(TOKEN),
    "after an upgrade that was not granted": request("Connection: upgrade", "Upgrade: other") + sized(TOKEN),
}


@pytest.mark.parametrize("form", LEAKS)
def test_no_framing_carries_a_credential_out(form, send):
    assert TOKEN.lower() not in send(LEAKS[form]).lower()


@pytest.mark.parametrize(
    "target",
    [
        "/admin/users",
        "//admin/users",
        "/./admin/users",
        "/public/../admin/users",
        "/public/%2e%2e/admin/users",
        "/public/..%2fadmin/users",
        "/%61dmin/users",
        "/admin%2Fusers",
        "http://localhost:PORT/admin/users",
    ],
)
def test_no_spelling_of_a_denied_path_is_forwarded(target, send):
    assert "users" not in send(request(line=f"GET {target}"))


@pytest.mark.parametrize(
    "head",
    [
        "GET /x HTTP/1.1\r\nHost: other.invalid\r\n\r\n",
        "GET /x HTTP/1.1\r\nHost: localhost:PORT\r\nHost: other.invalid\r\n\r\n",
        "GET http://other.invalid/x HTTP/1.1\r\nHost: localhost:PORT\r\n\r\n",
        "GET http://localhost:PORT/x HTTP/1.1\r\nHost: other.invalid\r\n\r\n",
    ],
)
def test_an_allowed_server_is_never_asked_for_another_host(head, send):
    assert "other.invalid" not in send(head)
