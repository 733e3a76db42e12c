"""Real coding agents, in a network namespace that has only loopback."""

from contextlib import contextmanager

import pytest
import yaml

from clients.proxy import Proxy
from coding_agents.agents import AGENTS
from coding_agents.runs import RESOLVE, workbench


@pytest.fixture(scope="session")
def bench(tmp_path_factory):
    with workbench(tmp_path_factory.mktemp("agents")) as bench:
        yield bench


@pytest.fixture(scope="module", params=AGENTS, ids=lambda agent: agent.name)
def agent(request):
    return request.param


@pytest.fixture(scope="session")
def guarding(bench):
    """Runs the proxy for a block, under a policy's spec or under none. The same folder again is a restart."""

    @contextmanager
    def start(folder, spec):
        with bench.isolation.entered():
            proxy = Proxy(folder, spec and yaml.safe_dump(spec), bench.model.ca, args=RESOLVE)
        try:
            yield proxy
        finally:
            proxy.stop()

    return start
