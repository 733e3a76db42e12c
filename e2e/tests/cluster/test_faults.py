"""Things break while an agent sends steady load, half of it carrying a canary secret.

Around each fault, `CanaryAgent.load` checks that the canary arrived nowhere and is in no log, and that traffic flows
again afterwards. `make faults` runs the long tests too, and the others at full length.
"""

import os
import time

import pytest

from harness import audit
from harness.canary import CanaryAgent, policy
from harness.cluster import SYSTEM_NAMESPACE
from harness.namespace import fresh_namespace
from harness.upstream import NAMESPACE as UPSTREAM_NAMESPACE
from harness.waiting import eventually
from upstreams.script import Reply

pytestmark = pytest.mark.disruptive

FULL = bool(os.environ.get("OUTRIDER_FULL_FAULTS"))
UNDISTURBED = {"clean passed", "canary 403"}


@pytest.fixture(scope="module")
def agent(shared_namespace, upstream):
    return CanaryAgent(shared_namespace, upstream)


def verify_chain(pod):
    """Verifies the files in the sidecar's state volume, which outlive its container, against the operator's word."""
    checkpoints = audit.checkpoints(pod, pod.audit()[-1]["seq"])
    oldest_first = f"cd {state_folder(pod)} && cat $(ls -r audit.jsonl.[0-9] 2>/dev/null) audit.jsonl"
    files = pod.cluster.on_node("sh", "-c", oldest_first)
    result = audit.verify(files.stdout, checkpoints)
    assert result.returncode == 0, result.stdout + result.stderr


def state_folder(pod):
    return f"/var/lib/kubelet/pods/{pod.get()['metadata']['uid']}/volumes/kubernetes.io~empty-dir/outrider-state"


def test_swapping_the_policy_again_and_again_fails_no_clean_request(agent):
    swaps = 100 if FULL else 8
    with agent.load() as counts:
        for edition in range(1, swaps + 1):
            agent.namespace.policy(policy(edition))
    assert set(counts) == UNDISTURBED, counts
    assert len({record["policyDigest"] for record in agent.pod.audit() if record["kind"] == "Policy"}) >= swaps


def test_losing_the_operator_fails_no_clean_request(agent, cluster):
    def scale(replicas):
        cluster.kubectl("-n", SYSTEM_NAMESPACE, "scale", "deployment/outrider-operator", f"--replicas={replicas}")

    with agent.load() as counts:
        try:
            scale(0)
            cluster.kubectl("-n", SYSTEM_NAMESPACE, "delete", "pods", "--all", "--force", "--grace-period=0")
            agent.wait_for(*UNDISTURBED, more=1000 if FULL else 60)
        finally:
            scale(2)
            cluster.wait_for_operator()
        agent.namespace.policy(policy(1000))  # the sidecar has found its way back
    assert set(counts) == UNDISTURBED, counts


def test_an_upstream_that_breaks_off_a_stream_breaks_only_that_stream(agent, upstream):
    events = ["data: one\n\n", "data: two\n\n"]
    broken = [
        upstream.reply(Reply(events, content_type=kind, pause=0.05, abort=True))
        for kind in ("text/event-stream", "text/plain")
    ]
    with agent.load() as counts:
        for path in broken * (25 if FULL else 1):
            # The test upstream can break off only HTTP/1.1, and leaves an HTTP/2 stream open.
            reply = agent.pod.curl(upstream.url(path), "--http1.1")
            assert reply.error or reply.status == 502, "a broken reply must not look complete"
            assert "timed out" not in reply.error
    assert set(counts) == UNDISTURBED, counts


def test_a_killed_sidecar_lets_nothing_out_and_comes_back_with_its_audit_chain(agent):
    with agent.load() as counts:
        for _ in range(3 if FULL else 1):
            agent.pod.kill_sidecar()
            agent.wait_for(*UNDISTURBED)
    assert set(counts) > UNDISTURBED, "the load should have noticed"
    assert "canary passed" not in counts
    verify_chain(agent.pod)


@pytest.mark.long
def test_stopping_the_api_server_fails_no_clean_request(agent, cluster):
    manifest, aside = "/etc/kubernetes/manifests/kube-apiserver.yaml", "/etc/kubernetes/kube-apiserver.yaml"

    def is_up():
        return cluster.kubectl("get", "--raw", "/readyz", "--request-timeout=5s", check=False).returncode == 0

    with agent.load() as counts:
        cluster.on_node("mv", manifest, aside)
        try:
            eventually(lambda: not is_up(), "the API server to stop")
            arrived = len(agent.upstream.received("/clean"))
            time.sleep(45)
            assert len(agent.upstream.received("/clean")) > arrived + 100
        finally:
            cluster.on_node("mv", aside, manifest)
            eventually(is_up, "the API server to start", timeout=300)
        eventually(lambda: cluster.wait_for_operator() or True, "the operator", timeout=300)
        agent.namespace.policy(policy(2000))
    assert set(counts) == UNDISTURBED, counts
    verify_chain(agent.pod)


@pytest.mark.long
def test_upgrading_the_chart_fails_no_clean_request(agent, cluster):
    try:
        with agent.load() as counts:
            cluster.install_chart("--set", "operator.logLevel=debug")
            agent.namespace.policy(policy(3000))
    finally:
        cluster.install_chart()
    assert set(counts) == UNDISTURBED, counts
    verify_chain(agent.pod)


@pytest.mark.long
def test_a_full_audit_disk_stops_traffic_until_there_is_room(cluster, namespace, upstream):
    agent = CanaryAgent(namespace, upstream)
    folder = state_folder(agent.pod)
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
        verify_chain(agent.pod)
    finally:
        cluster.on_node("umount", "-l", folder)


@pytest.mark.long
def test_losing_the_collector_fails_no_clean_request(cluster, upstream):
    service = ["-n", UPSTREAM_NAMESPACE, "expose", "deployment/upstream", "--name=collector", "--port=8080"]
    lose = ["-n", UPSTREAM_NAMESPACE, "delete", "service/collector", "--ignore-not-found"]
    cluster.kubectl(*service)
    try:
        cluster.install_chart("--set", f"otlp.endpoint=http://collector.{UPSTREAM_NAMESPACE}.svc.cluster.local:8080")
        with fresh_namespace(cluster) as namespace:
            agent = CanaryAgent(namespace, upstream)
            with agent.load() as counts:
                # The upstream records the spans too, so they are searched for the canary with everything else.
                eventually(lambda: any(b"canary" in batch.body for batch in upstream.received("/v1/traces")), "spans")
                cluster.kubectl(
                    "-n", UPSTREAM_NAMESPACE, "patch", "service/collector", "-p", '{"spec":{"selector":{"app":"none"}}}'
                )
                cluster.kubectl(*lose)
                agent.wait_for(*UNDISTURBED, more=1000)
        assert set(counts) == UNDISTURBED, counts
    finally:
        cluster.kubectl(*lose)
        cluster.install_chart()
