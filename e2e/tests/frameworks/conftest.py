"""Each framework's support agent with no sidecar, which is the control, and under the two policies that we ship."""

import functools

import pytest

from frameworks import policies
from frameworks.desk import CRM_HOST, HOSTS, running
from frameworks.jobs import MAIN_BUILDS
from frameworks.servers import PORTS
from harness import fakes


@pytest.fixture(scope="session")
def desk(tmp_path_factory):
    with running(tmp_path_factory.mktemp("desk")) as desk:
        yield desk


@pytest.fixture(scope="session")
def replica(desk):
    """Gives a replica by its policy's name and its number. The options add to the policy's `tools`."""
    specs = {
        "readme": policies.allowing(policies.readme(), HOSTS, PORTS.values()),
        # With no cluster, the wildcard for Services does not open an address on loopback.
        "example": policies.allowing(policies.example(), [CRM_HOST], [PORTS["crm"]]),
    }

    @functools.cache
    def start(policy, _number, on_refusal, denied_tools):
        tools = dict(specs[policy]["tools"])
        if on_refusal:
            tools["onRefusal"] = on_refusal
        if denied_tools:
            tools["rules"] = [*tools["rules"], {"name": "unwanted", "tools": list(denied_tools), "action": "Deny"}]
        return desk.guarded(specs[policy] | {"tools": tools})

    def replica(policy, number=1, *, on_refusal=None, denied_tools=()):
        return desk.unguarded() if policy == "control" else start(policy, number, on_refusal, denied_tools)

    return replica


@pytest.fixture(params=["control", "readme", "example"])
def policy(request):
    return request.param


@pytest.fixture(params=MAIN_BUILDS, ids=str)
def build(request):
    return request.param


@pytest.fixture
def agent(desk, replica, build, policy):
    return desk.agent(build, replica(policy))


@pytest.fixture
def thread():
    """The id of a new conversation."""
    return fakes.marker()
