"""Upstreams with certificates as `openssl` makes them, and what the proxy says when TLS with one fails."""

import ssl
import threading
from contextlib import contextmanager
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest

from harness.programs import run, tool

NAMED = ["-subj", "/CN=ignored", "-addext", "subjectAltName=DNS:localhost"]


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.send_response(204)
        self.end_headers()


def self_signed(folder, options):
    files = ["-keyout", folder / "tls.key", "-out", folder / "tls.crt"]
    run(tool("openssl"), "req", "-x509", "-newkey", "rsa:2048", "-nodes", *files, *options)
    return folder / "tls.crt"


@contextmanager
def serving(certificate, mutual=False):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate, certificate.with_suffix(".key"))
            context.verify_mode = ssl.CERT_REQUIRED if mutual else ssl.CERT_NONE
            server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"https://localhost:{server.server_port}/"
        server.shutdown()


@pytest.mark.parametrize("options", [NAMED, ["-subj", "/CN=localhost"]], ids=["alternative name", "common name"])
def test_a_self_signed_certificate_is_trusted_once_it_is_listed(start_proxy, proxy, tmp_path, options):
    certificate = self_signed(tmp_path, options)
    with serving(certificate) as url:
        assert start_proxy(args=["--upstream-ca", str(certificate)]).client().get(url).status_code == 204
        unlisted = proxy.client().get(url)
    assert unlisted.status_code == 502 and "--upstream-ca" in unlisted.text


@pytest.mark.parametrize(
    ("options", "server", "cause"),
    [
        (["-subj", "/CN=other.test"], "tls", "for another host"),
        (["-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:other.test"], "tls", "for another host"),
        (NAMED, "expired", "has expired"),
        (NAMED, "mutual", "mutual TLS"),
        (NAMED, "plain", "does not speak TLS"),
    ],
)
def test_any_other_failure_names_its_own_cause(start_proxy, tmp_path, options, server, cause):
    certificate = self_signed(tmp_path, options)
    if server == "expired":
        key = certificate.with_suffix(".key")
        run(tool("openssl"), "x509", "-in", certificate, "-signkey", key, "-days", "-1", "-out", certificate)
    with serving(server != "plain" and certificate, mutual=server == "mutual") as url:
        reply = start_proxy(args=["--upstream-ca", str(certificate)]).client().get(url)
    assert reply.status_code == 502 and cause in reply.text and "--upstream-ca" not in reply.text, reply.text
