"""A Lockdown gets through whatever else is wrong. How fast it does is for `make bench-lockdown`."""

import json
import shutil
import time

import pytest

from harness import fakes, lockdown, sidecars
from harness.cluster import SYSTEM_NAMESPACE
from harness.namespace import fresh_namespace, guard_policy
from harness.programs import ROOT, run, tool
from harness.sidecars import OPERATOR_ACCOUNT, Sidecar, replica_names, simulate
from harness.waiting import eventually

pytestmark = pytest.mark.disruptive


def passes(agent, upstream):
    path = f"/{fakes.marker()}"
    # Plain, since a sidecar of the last release does not fetch the upstream's CA from this operator.
    agent.curl(upstream.url(path, scheme="http"))
    return bool(upstream.received(path))


def shown(namespace, state):
    """Waits until `status` shows the only pod in this state, and gives its notes."""

    def notes():
        [pod] = json.loads(namespace.plugin("status", "-o", "json").stdout)
        assert pod["state"] == state, pod
        return [pod["notes"]]

    return "; ".join(eventually(notes, f"the pod to be {state}")[0])


def test_status_says_that_a_pod_is_locked_and_why(namespace, upstream):
    agent = namespace.agent()
    namespace.apply(lockdown.override())
    assert f"locked by GuardOverride/{namespace.name}/drill (Lockdown): A drill." in shown(namespace, "Locked")
    assert not passes(agent, upstream)
    assert namespace.plugin("status", "--check", check=False).returncode == 1

    namespace.policy({"mode": "Lockdown"})
    namespace.kubectl("delete", "guardoverride", "drill")
    eventually(lambda: f"GuardPolicy/{namespace.name}/policy" in shown(namespace, "Locked"), "the other cause")
    assert not passes(agent, upstream)
    namespace.policy({})
    assert shown(namespace, "Guarded") == "" and passes(agent, upstream)


@pytest.mark.parametrize("kind", ["GuardOverride", "GuardPolicy"])
def test_a_lockdown_overtakes_another_teams_policy_that_the_operator_is_compiling(cluster, namespace, kind):
    order = lockdown.override() if kind == "GuardOverride" else guard_policy({"mode": "Lockdown"})
    slow = guard_policy(lockdown.slow_spec(2 * lockdown.SLOW_PATTERNS))
    # The operator's own writes skip admission, which would give up on this one.
    unchecked = ["apply", f"--as={OPERATOR_ACCOUNT}", "--as-group=system:masters", "-f", "-"]
    with sidecars.replicas(cluster) as replicas, fresh_namespace(cluster) as other:
        theirs = simulate(other, replicas[0])
        with simulate(namespace, replicas[0]).watch() as watch:
            watch.bundle()
            with theirs.watch() as their_watch:
                their_watch.bundle()
            other.kubectl(*unchecked, stdin=json.dumps(slow))
            namespace.apply(order)
            assert watch.until("lockdown")["by"].startswith(kind)
            with theirs.watch() as their_watch:
                assert their_watch.bundle()["policies"] == []
                assert their_watch.bundle(lambda bundle: bundle["policies"])


def test_a_lockdown_arrives_when_the_operators_api_connections_have_gone_silent(cluster, namespace, upstream):
    agent = namespace.agent()
    with lockdown.silent_api(cluster, replica_names(cluster)):
        namespace.apply(lockdown.override())
        eventually(lambda: not passes(agent, upstream), "the lockdown")


def test_a_replica_that_cannot_reach_the_api_server_sends_its_sidecars_to_the_other(cluster, namespace, upstream):
    agent = namespace.agent()
    replica = lockdown.replica_of(cluster, agent.get()["status"]["podIP"], replica_names(cluster))
    with lockdown.silent_api(cluster, [replica], new_connections_too=True):
        namespace.apply(lockdown.override())
        eventually(lambda: not passes(agent, upstream), "the lockdown")
    namespace.kubectl("delete", "guardoverride", "drill")
    eventually(lambda: passes(agent, upstream), "the lockdown to end")


def test_a_sidecar_whose_service_account_is_gone_locks_itself_and_status_says_so(cluster, namespace, upstream):
    namespace.kubectl("create", "serviceaccount", "doomed")
    agent = namespace.agent(spec={"serviceAccountName": "doomed"})
    assert passes(agent, upstream)
    namespace.kubectl("delete", "serviceaccount", "doomed")
    # The API server trusts its last review of a token for ten seconds, and a replica that is not new for longer.
    time.sleep(11)
    cluster.kubectl("-n", SYSTEM_NAMESPACE, "delete", "pods", *replica_names(cluster))
    cluster.wait_for_operator()
    assert "service account" in shown(namespace, "Locked")
    assert not passes(agent, upstream)
    agent.kill_sidecar()
    assert not passes(agent, upstream)


def test_a_report_token_says_only_that_its_own_pod_is_locked(cluster, namespace):
    with sidecars.replicas(cluster) as (one, other):
        with simulate(namespace, one).watch() as watch:
            token = watch.until("reportToken")
        with Sidecar(sidecars.token(namespace, "agent"), other).watch() as watch:
            watch.bundle()
        holder, forger = Sidecar(token, other), Sidecar(token[:-8] + "00000000", other)
        locked = {"locked": "itself"}
        assert [holder.request("/v1/report", report)[0] for report in (locked, {})] == [204, 400]
        assert [holder.request("/v1/watch")[0], forger.request("/v1/report", locked)[0]] == [401, 401]


@pytest.fixture
def released_agent(cluster, namespace, tmp_path):
    """A pod that the last release's sidecar guards, as after `helm upgrade`."""
    shutil.copy(run(ROOT / "e2e/build-released-sidecar", timeout=3600).stdout.strip(), tmp_path)
    current = json.loads(cluster.values.read_text())["sidecar"]["image"]
    # This build stays in the image for the `postStart` hook, which the release's own pods don't have.
    steps = 'COPY outrider /released\nENTRYPOINT ["/released"]\n'
    (tmp_path / "Dockerfile").write_text(f"FROM {current['repository']}:{current['tag']}\n{steps}")
    tag = f"release-{current['tag']}"
    run(tool("docker"), "build", "--tag", f"{current['repository']}:{tag}", tmp_path)
    cluster.load_image(f"{current['repository']}:{tag}")
    try:
        cluster.install_chart("--set", f"sidecar.image.tag={tag}", "--set", "nodeCapture.enabled=false")
        return namespace.agent()
    finally:
        cluster.install_chart()


@pytest.mark.long
def test_a_lockdown_reaches_the_released_sidecar_though_it_refuses_its_bundle(released_agent, namespace, upstream):
    agent = released_agent
    namespace.policy({})
    assert passes(agent, upstream)
    # With a bundle that it can read, it is locked and freed like any other.
    namespace.apply(lockdown.override())
    assert "drill" in shown(namespace, "Locked") and not passes(agent, upstream)
    namespace.kubectl("delete", "guardoverride", "drill")
    shown(namespace, "Guarded")

    guard = {"name": "keys", "credentials": {}, "action": "Tokenize", "restoreInFiles": True}
    namespace.apply(guard_policy({"guards": [guard]}))
    eventually(lambda: "refused" in shown(namespace, "Stale"), "the sidecar to refuse the new field")
    assert passes(agent, upstream)

    namespace.apply(lockdown.override())
    namespace.kubectl("wait", "guardoverride/drill", "--for=condition=RolledOut", "--timeout=120s")
    assert not passes(agent, upstream)
    assert f"locked by GuardOverride/{namespace.name}/drill" in shown(namespace, "Locked")
    agent.kill_sidecar()
    assert not passes(agent, upstream)

    # Only a policy that it can read frees it.
    namespace.kubectl("delete", "guardoverride", "drill")
    eventually(lambda: "refused" in shown(namespace, "Locked"), "the sidecar to refuse the policy again")
    assert not passes(agent, upstream)
    namespace.policy({})
    assert passes(agent, upstream)
