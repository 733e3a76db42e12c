"""Real clients against `outrider proxy` and `outrider stdio`, with the test upstreams on loopback."""

import sys
from contextlib import ExitStack
from typing import NamedTuple

import pytest

from clients import programs
from clients.proxy import Proxy
from upstreams.control import on_loopback
from upstreams.inline import InlineServer

pytest.register_assert_rewrite("tests.proxy.wire_contract")


@pytest.fixture(scope="session")
def _upstreams(tmp_path_factory):
    with on_loopback(tmp_path_factory.mktemp("upstreams")) as upstreams:
        yield upstreams


@pytest.fixture
def upstream(_upstreams):
    """The test servers, with nothing on their record."""
    _upstreams.forget()
    return _upstreams


@pytest.fixture(scope="module")
def start_proxy(_upstreams, tmp_path_factory):
    """Starts a proxy under a policy's spec in YAML. It runs until the module's last test."""
    with ExitStack() as stack:

        def start(spec="", *, folder=None, **options):
            proxy = Proxy(folder or tmp_path_factory.mktemp("proxy"), spec, _upstreams.ca, **options)
            stack.callback(proxy.stop)
            return proxy

        yield start


@pytest.fixture(scope="module")
def proxy(request, start_proxy):
    """A proxy under the module's POLICY and with its SECRETS, or else under the default guards."""
    return start_proxy(getattr(request.module, "POLICY", ""), secrets=getattr(request.module, "SECRETS", None))


@pytest.fixture(params=["http1", "http2"])
def client(request, proxy):
    with proxy.client(http2=request.param == "http2") as client:
        yield client


@pytest.fixture
def agent_env(proxy, monkeypatch):
    """Points the clients of this process at the proxy, by the variables that an agent would get."""
    for name in ("no_proxy", "NO_PROXY", "SSL_CERT_DIR", "AWS_CA_BUNDLE"):
        monkeypatch.delenv(name, raising=False)
    for name, value in proxy.env("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE").items():
        monkeypatch.setenv(name, value)


@pytest.fixture
def server(_upstreams):
    """A server for this test alone, so its port finds the test's audit records."""
    with InlineServer(_upstreams.ca.parent) as server:
        yield server


@pytest.fixture
def route(_upstreams, monkeypatch):
    """Sends the clients that are made from now on through a proxy, or with None straight to the servers."""

    def route(proxy):
        for name in ("no_proxy", "http_proxy", "https_proxy", "all_proxy", "ssl_cert_dir", "aws_ca_bundle"):
            monkeypatch.delenv(name, raising=False)
            monkeypatch.delenv(name.upper(), raising=False)
        trust = ("SSL_CERT_FILE", "REQUESTS_CA_BUNDLE")
        for name, value in (proxy.env(*trust) if proxy else dict.fromkeys(trust, str(_upstreams.ca))).items():
            monkeypatch.setenv(name, value)

    return route


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


class ToolServer(NamedTuple):
    port: int
    log: object

    def runs(self, tool):
        return self.log.read_text().count(f"ran {tool}")


def _tool_server(command, tmp_path_factory):
    log = tmp_path_factory.mktemp("server") / "log"
    with programs.serving(command, log) as port:
        yield ToolServer(port, log)


@pytest.fixture(scope="session")
def python_server(tmp_path_factory):
    yield from _tool_server([sys.executable, str(programs.HERE / "python/mcp_server.py")], tmp_path_factory)


@pytest.fixture(scope="session")
def typescript_server(tmp_path_factory):
    yield from _tool_server([programs.node(), programs.node_script("mcp-server.mjs")], tmp_path_factory)


@pytest.fixture(scope="session")
def go_server(tmp_path_factory):
    yield from _tool_server([programs.go_program("server")], tmp_path_factory)
