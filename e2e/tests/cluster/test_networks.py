"""Guarded pods under other clusters' networks.

Cilium swaps a Service's address for a backend's inside `connect()`. The sidecar then sees what it sees here, where the
client resolves the Service's name and dials the backend itself.
"""

import pytest

from harness import fakes
from harness.upstream import NAMESPACE, host
from harness.waiting import eventually
from upstreams.__main__ import PORTS

POLICY = f"""
    egress:
      defaultAction: Deny
      rules:
        - {{name: api, hosts: [{host()}], ports: [80, 443], action: Allow}}
        - {{name: mail, hosts: [{host("db")}], ports: [2525], action: Allow}}
        - {{name: kubernetes, hosts: [kubernetes.default.svc], action: Allow}}
"""
STATE = "/var/lib/outrider"
RESOLVE = "import socket, sys; socket.gethostbyname(sys.argv[1])"


@pytest.fixture(scope="module")
def agent(shared_namespace):
    shared_namespace.policy(POLICY)
    return shared_namespace.agent()


@pytest.fixture(scope="module")
def backend(cluster):
    return cluster.get("pods", "-l", "app=upstream", namespace=NAMESPACE)["items"][0]["status"]["podIP"]


@pytest.mark.parametrize(("scheme", "port"), [("http", 80), ("https", 443)])
def test_a_request_at_a_backend_is_judged_and_sent_as_one_to_its_service(agent, backend, upstream, scheme, port):
    path, swapped = f"/{fakes.marker()}", ["--connect-to", f"::{backend}:{PORTS[scheme]}"]
    agent.python(RESOLVE, host())
    assert agent.curl(upstream.url(path, scheme=scheme), *swapped).status == 200
    assert len(upstream.received(path)) == 1 and agent.audited(host=host(), port=port)["verdict"] == "Allow"
    assert agent.curl(upstream.url(path, "other", scheme), *swapped).status == 403


def test_plain_tcp_at_a_backend_passes_under_its_services_rule(agent, backend):
    greeting = "; print(socket.create_connection((sys.argv[2], 2525), timeout=30).recv(100).decode())"
    assert agent.python(RESOLVE + greeting, host("db"), backend) == "220 upstream ready"


def test_the_kubernetes_api_passes_unopened_at_its_backend(agent, cluster):
    endpoints = cluster.get("endpointslice", "kubernetes", namespace="default")
    swapped = f"::{endpoints['endpoints'][0]['addresses'][0]}:{endpoints['ports'][0]['port']}"
    address = cluster.get("service", "kubernetes", namespace="default")["spec"]["clusterIP"]
    own_ca = "/var/run/secrets/kubernetes.io/serviceaccount/ca.crt"
    assert agent.curl(f"https://{address}/version", "--connect-to", swapped, "--cacert", own_ca).status == 200


def test_a_new_node_changes_no_digest_and_its_range_reaches_running_pods(agent, cluster, shared_namespace):
    def policy_changes():
        return agent.logs().count("policy in force")

    before, name = policy_changes(), f"test-{fakes.marker()}"
    node = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": name}}
    cluster.apply(node | {"spec": {"podCIDRs": ["10.244.200.0/24"], "taints": [{"key": "t", "effect": "NoExecute"}]}})
    try:
        sidecar = cluster.process_folder(agent.sidecar_status())
        kept = ["grep", "-rlF", "10.244.200.0/24", f"{sidecar}/root{STATE}"]
        eventually(lambda: cluster.on_node(*kept, check=False).stdout, "the sidecar to have the range")
    finally:
        cluster.kubectl("delete", "node", name)
    shared_namespace.wait_for_rollout()
    assert policy_changes() == before
