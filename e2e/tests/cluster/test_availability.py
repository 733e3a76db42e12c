"""The cluster while the operator restarts, rotates its certificate, loses its leader, or is gone."""

import http.client
import socket
import threading
from contextlib import contextmanager

import pytest

from harness import fakes, sidecars
from harness.cluster import SYSTEM_NAMESPACE
from harness.namespace import INJECT, Namespace, agent_pod, fresh_namespace, guard_policy
from harness.sidecars import OPERATOR, metrics, parked_pod, replica_names, simulate
from harness.waiting import eventually

pytestmark = pytest.mark.disruptive


@contextmanager
def steady_pod_creation(namespace):
    results, done, pod = [], threading.Event(), agent_pod()

    def create():
        while not done.wait(0.1):
            results.append(namespace.try_create(pod))

    thread = threading.Thread(target=create)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join()
    assert [result.stderr for result in results if "initContainers" not in result.stdout] == []
    assert len(results) >= 5


@contextmanager
def operator_gone(cluster):
    scale = ["-n", SYSTEM_NAMESPACE, "scale", f"deployment/{OPERATOR}"]
    pods = [f"pod/{name}" for name in replica_names(cluster)]
    cluster.kubectl(*scale, "--replicas=0")
    try:
        cluster.kubectl("-n", SYSTEM_NAMESPACE, "wait", "--for=delete", "--timeout=120s", *pods)
        yield
    finally:
        cluster.kubectl(*scale, "--replicas=2")
        cluster.wait_for_operator()


def serving_certificate(replica):
    connection = replica.connect()
    try:
        return connection.sock.getpeercert(binary_form=True)
    finally:
        connection.close()


def test_upgrading_rotating_and_reapplying_fail_no_admission(cluster, namespace):
    with steady_pod_creation(namespace):
        try:
            # Old and new replicas serve side by side, and inject different sidecars.
            cluster.install_chart("--set=operator.certificateRotationSeconds=1,sidecar.settings.OUTRIDER_LOG=warn")
            with sidecars.replicas(cluster) as (replica, _):
                first = serving_certificate(replica)
                eventually(lambda: serving_certificate(replica) != first, "a new certificate")
        finally:
            cluster.install_chart()
        cluster.install_chart()


def test_a_root_certificate_that_is_taken_out_is_put_back(cluster):
    def root():
        return cluster.get("validatingwebhookconfiguration", "outrider")["webhooks"][0]["clientConfig"].get("caBundle")

    before = root()
    removal = '[{"op":"remove","path":"/webhooks/0/clientConfig/caBundle"}]'
    cluster.kubectl("patch", "validatingwebhookconfiguration", "outrider", "--type=json", "-p", removal)
    assert eventually(root, "the root to be put back") == before


def test_one_replica_leads_and_another_takes_over(cluster, namespace):
    def leaders():
        return [name for name in replica_names(cluster) if metrics(cluster, name)["leader"]]

    [first] = eventually(leaders, "a leader")
    with steady_pod_creation(namespace):
        cluster.kubectl("-n", SYSTEM_NAMESPACE, "delete", "pod", first)
        namespace.policy({})
        assert len(eventually(leaders, "another leader")) == 1
        cluster.wait_for_operator()


def test_a_deleted_lease_is_made_again_and_gets_a_holder(cluster, namespace):
    lease = ["-n", SYSTEM_NAMESPACE, "get", "lease", OPERATOR, "-o=jsonpath={.spec.holderIdentity}"]
    cluster.kubectl("-n", SYSTEM_NAMESPACE, "delete", "lease", OPERATOR)
    eventually(lambda: cluster.kubectl(*lease, check=False).stdout in replica_names(cluster), "a new holder")
    namespace.policy({})


def test_a_stopping_replica_tells_the_api_server_to_drop_its_connection(cluster):
    name = replica_names(cluster)[0]
    with cluster.port_forward(SYSTEM_NAMESPACE, f"pod/{name}", sidecars.WEBHOOK_PORT) as port:
        connection = http.client.HTTPConnection(sidecars.OPERATOR_HOST)
        stream = socket.create_connection(("127.0.0.1", port))
        connection.sock = sidecars.trusting_the_operator(cluster).wrap_socket(stream, server_hostname=connection.host)

        def told_to_close():
            connection.request("GET", "/validate/pods")
            reply = connection.getresponse()
            reply.read()
            return reply.getheader("connection") == "close"

        assert not told_to_close()
        cluster.kubectl("-n", SYSTEM_NAMESPACE, "delete", "pod", name, "--wait=false")
        eventually(told_to_close, "the replica to announce the close", interval=0.05)
    cluster.wait_for_operator()


def test_with_the_operator_gone_agents_carry_on_and_only_labelled_pods_are_refused(cluster, namespace, upstream):
    agent = namespace.agent()
    rule = {"name": "api", "hosts": ["api.upstream.svc.cluster.local"], "action": "Allow"}
    namespace.policy({"egress": {"defaultAction": "Deny", "rules": [rule]}})
    namespace.apply(parked_pod("parked"))
    with fresh_namespace(cluster, {INJECT: "true"}) as opted_in, operator_gone(cluster):
        for name in (namespace.name, "kube-system", SYSTEM_NAMESPACE):
            assert Namespace(cluster, name).try_create(agent_pod("plain", inject=False)).returncode == 0
        assert "failed calling webhook" in namespace.try_create(agent_pod("new")).stderr
        assert "failed calling webhook" in opted_in.try_create(agent_pod(inject=False)).stderr
        assert agent.curl(upstream.url("/echo")).status == 200
        assert agent.curl(upstream.url("/echo"), body=fakes.github_token()).status == 403
        # What controllers and administrators do to existing objects needs no webhook.
        namespace.kubectl("annotate", "pod", "parked", "note=1")
        namespace.kubectl("delete", "pod", "parked")
        namespace.kubectl("delete", "guardpolicy", "policy")
    eventually(lambda: agent.curl(upstream.url("/echo", "other")).status == 200, "the sidecar to catch up")


def test_the_last_good_module_survives_a_restart_of_every_replica(cluster, namespace):
    def guarded_by(module):
        return guard_policy({"guards": [{"name": "w", "wasm": {"module": module}, "action": "Block"}]})

    namespace.policy(guarded_by("builtin://prompt-injection")["spec"])
    digest = namespace.get("guardpolicy", "policy")["status"]["modules"][0]["digest"]
    namespace.apply(guarded_by("builtin://absent"))
    eventually(lambda: "lastGood" in namespace.get("guardpolicy", "policy")["status"], "the failure to show")
    with operator_gone(cluster):
        assert replica_names(cluster) == []
    with sidecars.replicas(cluster) as replicas:
        sidecar = simulate(namespace, replicas[0])
        with sidecar.watch() as watch:
            assert watch.bundle()["policies"][0]["modules"] == {"w": digest}
        eventually(lambda: sidecar.request(f"/v1/modules/{digest}")[0] == 200, "the module to be served")
