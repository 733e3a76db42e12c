"""Fixtures for tests in the kind cluster. A running cluster is reused, and left running."""

import pytest

from harness.cluster import Cluster
from harness.deploy import deploy
from harness.namespace import fresh_namespace
from harness.upstream import Upstream


@pytest.fixture(scope="session")
def cluster():
    """The cluster with the chart and the test upstream in it. `make deploy` brings them up to date."""
    cluster = Cluster()
    cluster.up()
    if not cluster.values.exists():
        deploy(cluster)
    return cluster


@pytest.fixture(scope="session")
def upstream(cluster):
    return Upstream(cluster)


@pytest.fixture
def namespace(cluster):
    with fresh_namespace(cluster) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def shared_namespace(cluster):
    """For the pods that a module's tests share."""
    with fresh_namespace(cluster) as namespace:
        yield namespace


@pytest.fixture(scope="module", autouse=True)
def _turn(request, cluster):
    """Takes turns with other runs by the module, since its pods must outlive each test."""
    alone = any(
        item.get_closest_marker("disruptive") for item in request.session.items if item.module is request.module
    )
    with cluster.lock(exclusive=alone):
        yield
