"""Things break while an agent sends steady load, half of it carrying a canary secret.

Around each fault, `CanaryAgent.load` checks that the canary arrived nowhere and is in no log, and that traffic flows
again afterwards. `make faults` runs the long tests too, and the others at full length.
"""

import json
import os
import time

import pytest

from harness import audit
from harness.canary import UNDISTURBED, CanaryAgent, policy
from harness.cluster import SYSTEM_NAMESPACE
from harness.namespace import fresh_namespace
from harness.sidecars import OPERATOR, replica_names
from harness.upstream import NAMESPACE as UPSTREAM_NAMESPACE
from harness.waiting import eventually
from upstreams.script import Reply

pytestmark = pytest.mark.disruptive

FULL = bool(os.environ.get("OUTRIDER_FULL_FAULTS"))


@pytest.fixture(scope="module")
def agent(shared_namespace, upstream):
    return CanaryAgent(shared_namespace, upstream)


def test_swapping_the_policy_again_and_again_fails_no_clean_request(agent):
    swaps = 100 if FULL else 8
    with agent.load() as counts:
        for edition in range(1, swaps + 1):
            agent.namespace.policy(policy(edition))
    assert set(counts) == UNDISTURBED, counts
    changes = [line for line in audit.stored(agent.pod).splitlines() if '"kind":"Policy"' in line]
    assert len({json.loads(line)["policyDigest"] for line in changes}) >= swaps
    audit.check_stored(agent.pod, to_the_end=FULL)


def test_losing_the_operator_fails_no_clean_request(agent, cluster):
    def scale(replicas):
        cluster.kubectl("-n", SYSTEM_NAMESPACE, "scale", f"deployment/{OPERATOR}", f"--replicas={replicas}")

    def is_cut_off():
        return agent.pod.sidecar_metric("outrider_operator_connected") == 0

    with agent.load() as counts:
        agent.check_logs()
        try:
            for name in replica_names(cluster):
                [container] = cluster.get("pod", name, namespace=SYSTEM_NAMESPACE)["status"]["containerStatuses"]
                cluster.kill_container(container)
            # The kubelet would have them back within seconds.
            scale(0)
            cluster.kubectl("-n", SYSTEM_NAMESPACE, "delete", "pods", "--all", "--force", "--grace-period=0")
            eventually(is_cut_off, "the sidecar to lose the operator")
            agent.wait_for(*UNDISTURBED, more=1000 if FULL else 60)
        finally:
            scale(2)
            cluster.wait_for_operator()
        agent.namespace.policy(policy(1000))  # the sidecar has found its way back
    assert set(counts) == UNDISTURBED, counts
    audit.check_stored(agent.pod, to_the_end=FULL)


def test_an_upstream_that_breaks_off_a_stream_breaks_only_that_stream(agent, upstream):
    events = ["data: one\n\n", "data: two\n\n"]
    broken = [
        upstream.reply(Reply(events, content_type=kind, pause=0.05, abort=True))
        for kind in ("text/event-stream", "text/plain")
    ]
    rounds = 25 if FULL else 1
    with agent.load() as counts:
        for path in broken * rounds:
            # The test upstream can break off only HTTP/1.1, and leaves an HTTP/2 stream open.
            reply = agent.pod.curl(upstream.url(path), "--http1.1")
            assert reply.error or reply.status == 502, "a broken reply must not look complete"
            assert "timed out" not in reply.error
        assert all(len(upstream.received(path)) >= rounds for path in broken), "each should have reached the upstream"
    assert set(counts) == UNDISTURBED, counts
    audit.check_stored(agent.pod, to_the_end=FULL)


def test_a_killed_sidecar_lets_nothing_out_and_comes_back_with_its_audit_chain(agent):
    with agent.load() as counts:
        for _ in range(3 if FULL else 1):
            agent.pod.kill_sidecar()
            agent.wait_for(*UNDISTURBED)
            audit.check_printed_across_restart(agent.pod)
            agent.check_logs()  # the kubelet keeps the log of only one earlier container
    # The first restart is so quick that it can fall between two requests. The kubelet delays the others.
    assert set(counts) > UNDISTURBED or not FULL, "the load should have noticed"
    audit.check_stored(agent.pod)


@pytest.mark.long
def test_stopping_the_api_server_fails_no_clean_request(agent, cluster):
    manifest, aside = "/etc/kubernetes/manifests/kube-apiserver.yaml", "/etc/kubernetes/kube-apiserver.yaml"

    def is_up():
        return cluster.kubectl("get", "--raw", "/readyz", "--request-timeout=5s", check=False).returncode == 0

    def is_gone():
        return cluster.on_node("pidof", "kube-apiserver", check=False).returncode == 1

    with agent.load() as counts:
        assert not is_gone()
        cluster.on_node("mv", manifest, aside)
        try:
            eventually(is_gone, "the API server to stop")
            arrived = len(agent.upstream.received("/clean"))
            time.sleep(45)
            assert len(agent.upstream.received("/clean")) > arrived + 100
            assert not is_up()
        finally:
            cluster.on_node("mv", aside, manifest)
            eventually(is_up, "the API server to start", timeout=300)
        eventually(lambda: cluster.wait_for_operator() or True, "the operator", timeout=300)
        agent.namespace.policy(policy(2000))
    assert set(counts) == UNDISTURBED, counts
    audit.check_stored(agent.pod)


@pytest.mark.long
def test_upgrading_the_chart_fails_no_clean_request(agent, cluster):
    try:
        with agent.load() as counts:
            before = replica_names(cluster)
            agent.check_logs()
            cluster.install_chart("--set", "operator.logLevel=debug")
            assert set(before).isdisjoint(replica_names(cluster)), "each replica should have been replaced"
            agent.namespace.policy(policy(3000))
    finally:
        cluster.install_chart()
    assert set(counts) == UNDISTURBED, counts
    audit.check_stored(agent.pod)


@pytest.mark.long
def test_a_full_audit_disk_stops_traffic_until_there_is_room(cluster, namespace, upstream):
    agent = CanaryAgent(namespace, upstream)
    folder = agent.pod.state_folder()
    # Moves the sidecar's state to a small disk, which its next container then mounts.
    shrink = 'mkdir "$0.copy" && cp -a "$0/." "$0.copy" && mount -t tmpfs -o size=4m,mode=777 small "$0"'
    cluster.on_node("sh", "-c", f'{shrink} && cp -a "$0.copy/." "$0" && rm -r "$0.copy"', folder)
    try:
        agent.pod.kill_sidecar()
        with agent.load():
            cluster.on_node("dd", "if=/dev/zero", f"of={folder}/filler", "bs=4k", "count=1024", check=False)
            agent.wait_for("clean 503")
            stopped_at = agent.counts()["clean passed"]
            agent.wait_for("clean 503", more=50)
            assert agent.counts()["clean passed"] == stopped_at
            cluster.on_node("rm", f"{folder}/filler")
        assert agent.pod.sidecar_status()["restartCount"] == 1
        audit.check_stored(agent.pod)
    finally:
        cluster.on_node("umount", "-l", folder)


@pytest.mark.long
def test_losing_the_collector_fails_no_clean_request(cluster, upstream):
    service = ["-n", UPSTREAM_NAMESPACE, "expose", "deployment/upstream", "--name=collector", "--port=8080"]
    lose = ["-n", UPSTREAM_NAMESPACE, "delete", "service/collector", "--ignore-not-found"]
    # A connection that was kept open would outlive the Service.
    path = upstream.reply(Reply(headers={"connection": "close"}))
    endpoint = f"http://collector.{UPSTREAM_NAMESPACE}.svc.cluster.local:8080{path}"
    cluster.kubectl(*service)
    try:
        cluster.install_chart("--set", f"otlp.endpoint={endpoint}")
        with fresh_namespace(cluster) as namespace:
            agent = CanaryAgent(namespace, upstream)

            def dropped():
                return agent.pod.sidecar_metric('outrider_dropped_total{what="trace"}')

            with agent.load() as counts:
                # The upstream records the spans too, so they are searched for the canary with everything else.
                eventually(lambda: any(b"/canary" in batch.body for batch in upstream.received(path)), "spans")
                before = dropped()
                cluster.kubectl(*lose)
                eventually(lambda: dropped() > before, "the queue of spans to overflow")
                batches = len(upstream.received(path))
                agent.wait_for(*UNDISTURBED, more=1000)
                assert len(upstream.received(path)) == batches, "the collector should have been out of reach"
            assert set(counts) == UNDISTURBED, counts
            audit.check_stored(agent.pod)
    finally:
        cluster.kubectl(*lose)
        cluster.install_chart()
