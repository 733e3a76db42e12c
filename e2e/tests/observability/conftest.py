"""`outrider proxy`, a real Jaeger and a real Prometheus, on loopback."""

import subprocess
from contextlib import ExitStack

import pytest

from clients.proxy import Proxy, wait_for_port
from upstreams.control import on_loopback


@pytest.fixture(scope="session")
def upstream(tmp_path_factory):
    with on_loopback(tmp_path_factory.mktemp("upstreams")) as upstreams:
        yield upstreams


@pytest.fixture(scope="module")
def start_proxy(upstream, tmp_path_factory):
    with ExitStack() as stack:

        def start(spec="", **options):
            proxy = Proxy(tmp_path_factory.mktemp("proxy"), spec, upstream.ca, **options)
            stack.callback(proxy.stop)
            return proxy

        yield start


@pytest.fixture(scope="module")
def serve(tmp_path_factory):
    """Runs a server until the module's last test."""
    with ExitStack() as stack:

        def start(command, ports, env=None):
            log = tmp_path_factory.mktemp("server") / "log"
            output = stack.enter_context(log.open("wb"))
            process = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output, env=env or {}))
            stack.callback(process.kill)
            for port in ports:
                wait_for_port(process, port, log)

        yield start
