"""The operator's side of the control path, against the real API server, with the test in the sidecar's place."""

import json
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from harness import sidecars
from harness.namespace import fresh_namespace, guard_policy
from harness.sidecars import AUDIENCE, OPERATOR_ACCOUNT, Sidecar, parked_pod, simulate, token
from harness.waiting import eventually

DANA = ("--as=dana", "--as-group=system:masters")


@pytest.fixture(scope="module")
def replicas(cluster):
    with sidecars.replicas(cluster) as replicas:
        yield replicas


@pytest.fixture
def sidecar(namespace, replicas):
    return simulate(namespace, replicas[0])


def names(bundle, kind="policies"):
    """Other tests' cluster policies never select these namespaces."""
    return [each["name"] for each in bundle[kind]]


def only_for(app):
    return guard_policy({"podSelector": {"matchLabels": {"app": app}}}, f"for-{app}")


def status(namespace, kind, name):
    return namespace.get(kind, name).get("status", {})


def test_a_pods_token_gets_its_own_bundle_from_each_replica_and_no_other_pods(cluster, namespace, replicas):
    assert len(replicas) == 2
    with fresh_namespace(cluster) as elsewhere:
        elsewhere.policy({}, "theirs")
        namespace.apply(only_for("red"), only_for("blue"), parked_pod("red"), parked_pod("blue"))
        for pod in ("red", "blue"):
            for replica in replicas:
                with Sidecar(token(namespace, pod), replica).watch(f"?pod=blue&namespace={elsewhere.name}") as watch:
                    assert names(watch.bundle(names)) == [f"for-{pod}"]


def test_no_other_token_gets_a_bundle(namespace, replicas):
    namespace.apply(parked_pod("guarded"), parked_pod("plain", inject=False))
    unbound = namespace.kubectl("create", "token", "default", f"--audience={AUDIENCE}").stdout.strip()
    for_the_api = token(namespace, "guarded", "https://kubernetes.default.svc.cluster.local")
    tokens = ["nonsense", unbound, for_the_api, token(namespace, "plain")]
    assert [Sidecar(each, replicas[0]).request("/v1/watch")[0] for each in tokens] == [401, 401, 401, 403]


def test_a_deleted_pods_watch_ends_and_its_token_stops_working(namespace, sidecar):
    with sidecar.watch() as watch:
        watch.bundle()
        namespace.kubectl("delete", "pod", "agent")
        assert b"bundle" not in watch.response.read()
    assert sidecar.request("/v1/watch")[0] in (401, 403)


def test_the_bundle_follows_policies_and_labels_and_the_status_follows_reports(namespace, sidecar):
    with sidecar.watch() as watch:
        namespace.apply(only_for("agent"))
        digest = watch.bundle(names)["digest"]
        pods = lambda: status(namespace, "guardpolicy", "for-agent").get("pods")  # noqa: E731
        eventually(lambda: pods() == {"selected": 1, "current": 0, "bypassable": 0}, "the pod to be counted")
        sidecar.post("/v1/report", {"changedAt": 1, "refused": {"digest": digest, "reason": "it needs wasm"}})
        eventually(lambda: "it needs wasm" in str(status(namespace, "guardpolicy", "for-agent")), "the refusal")
        sidecar.post("/v1/report", {"changedAt": 2, "digest": digest, "aFieldOfTheNextRelease": True})
        namespace.wait_for_rollout("for-agent")
        assert pods()["current"] == 1
        namespace.kubectl("label", "pod", "agent", "app=other", "--overwrite")
        assert names(watch.bundle()) == []


def test_a_cluster_policy_reaches_the_namespaces_that_it_selects(cluster, namespace, sidecar):
    selector = {"namespaceSelector": {"matchLabels": {"tier": namespace.name}}}
    cluster.apply(guard_policy(selector, namespace.name, "ClusterGuardPolicy"))
    try:
        with sidecar.watch() as watch:
            assert names(watch.bundle()) == []
            cluster.kubectl("label", "namespace", namespace.name, f"tier={namespace.name}")
            assert [policy["scope"] for policy in watch.bundle()["policies"]] == ["Cluster"]
    finally:
        cluster.kubectl("delete", "clusterguardpolicy", namespace.name)


def test_an_override_is_delivered_and_then_ends_by_itself(namespace, sidecar):
    with sidecar.watch() as watch:
        watch.bundle()
        end = (datetime.now(UTC) + timedelta(seconds=12)).isoformat()
        namespace.apply(guard_policy({"mode": "Lockdown", "expiresAt": end, "reason": "drill"}, "o", "GuardOverride"))
        assert watch.until("lockdown") == {"by": f"GuardOverride/{namespace.name}/o", "reason": "drill"}
        assert [names(watch.bundle(), "overrides") for _ in range(2)] == [["o"], []]
    eventually(lambda: status(namespace, "guardoverride", "o").get("phase") == "Expired", "the override to expire")


def store_unchecked(namespace, manifest):
    """Only the operator's own writes skip its webhooks, so this stands for an object that another release stored."""
    acting = [f"--as={OPERATOR_ACCOUNT}", "--as-group=system:masters"]
    namespace.kubectl("apply", *acting, "-f", "-", stdin=json.dumps(manifest))


def test_a_stored_policy_that_does_not_decode_stops_no_other(namespace, sidecar):
    store_unchecked(namespace, guard_policy({"fromTheFuture": 1}, "broken"))
    with sidecar.watch() as watch:
        namespace.apply(guard_policy({}, "sound"))
        assert names(watch.bundle(names)) == ["sound"]
    ready = eventually(lambda: status(namespace, "guardpolicy", "broken").get("conditions"), "a status")[0]
    assert (ready["status"], ready["reason"]) == ("False", "Invalid") and "fromTheFuture" in ready["message"]


def test_a_policy_that_stops_decoding_stays_in_force_as_it_was(namespace, sidecar):
    closed = {"egress": {"defaultAction": "Deny"}}
    namespace.apply(guard_policy(closed))
    eventually(lambda: status(namespace, "guardpolicy", "policy").get("digest"), "the policy to be in force")
    store_unchecked(namespace, guard_policy({"fromTheFuture": 1}))
    assert eventually(lambda: status(namespace, "guardpolicy", "policy").get("lastGood"), "it")["generation"] == 1
    with sidecar.watch() as watch:
        assert [policy["spec"] for policy in watch.bundle()["policies"]] == [closed]


def test_a_module_is_served_only_to_pods_whose_bundle_names_it(namespace, sidecar, replicas):
    policy = only_for("agent")
    policy["spec"]["guards"] = [{"name": "w", "wasm": {"module": "builtin://prompt-injection"}, "action": "Block"}]
    namespace.apply(policy)
    with sidecar.watch() as watch:
        path = "/v1/modules/" + watch.bundle(names)["policies"][0]["modules"]["w"]
    assert sidecar.request(path)[1].startswith("\0asm")
    assert simulate(namespace, replicas[0], "other").request(path)[0] == 404


def ask(sidecar, key="call", wait=0, **fields):
    call = {"key": key, "policy": "policy", "rule": "writes", "server": "files", "tool": "write_file"}
    return sidecar.post("/v1/approvals", {**call, "arguments": '{"path":"/a"}', "waitSeconds": wait, **fields})


def answer(namespace, name, *acting, **fields):
    patch = json.dumps({"spec": {"answer": {"verdict": "Approve", **fields}}})
    return namespace.kubectl("patch", "toolapproval", name, "--type=merge", "-p", patch, *(acting or DANA), check=False)


def test_an_approval_is_spent_once_by_the_identical_call_whichever_replica_is_asked(namespace, sidecar, replicas):
    both = [sidecar, replace(sidecar, replica=replicas[1])]
    name = ask(sidecar)["name"]
    assert ask(both[1]) == {"name": name, "outcome": "Pending", "approver": None, "reason": None}
    assert answer(namespace, name, by="someone else").returncode == 0
    eventually(lambda: status(namespace, "toolapproval", name).get("phase") == "Approved", "the phase")
    assert ask(sidecar, "another call")["outcome"] == "Pending"
    with ThreadPoolExecutor() as pool:
        replies = list(pool.map(lambda each: ask(each, wait=3), both * 2))
    assert sorted(reply["outcome"] for reply in replies) == ["Approved", "Pending", "Pending", "Pending"]
    assert {(reply["name"] == name, reply["approver"]) for reply in replies} == {(True, "dana"), (False, None)}


def test_a_waiting_call_hears_a_denial_and_its_reason(namespace, sidecar):
    name = ask(sidecar)["name"]
    with ThreadPoolExecutor() as pool:
        waiting = pool.submit(ask, sidecar, wait=90)
        answer(namespace, name, verdict="Deny", reason="not today")
        assert waiting.result() == {"name": name, "outcome": "Denied", "approver": "dana", "reason": "not today"}


def test_an_approval_for_a_time_covers_repeats_from_that_pod_alone(namespace, sidecar, replicas):
    answer(namespace, ask(sidecar)["name"], forSeconds=600)
    assert [ask(sidecar, wait=60)["outcome"] for _ in range(3)] == ["Approved"] * 3
    assert ask(simulate(namespace, replicas[0], "other"))["outcome"] == "Pending"


def test_only_a_person_with_the_role_answers_and_only_once(namespace, sidecar):
    name = ask(sidecar)["name"]
    own = f"--serviceaccount={namespace.name}:default"
    namespace.kubectl("create", "rolebinding", "approvers", "--clusterrole=outrider-approver", "--user=lee", own)
    eventually(lambda: namespace.kubectl("get", "toolapprovals", "--as=lee"), "the role to take effect")

    def patch(change, *options):
        command = ["patch", "toolapproval", name, "--type=merge", "-p", json.dumps(change), *options]
        return namespace.kubectl(*command, check=False).stderr

    assert "Forbidden" in answer(namespace, name, "--as=stranger").stderr
    assert "guarded pod" in answer(namespace, name, f"--as=system:serviceaccount:{namespace.name}:default").stderr
    assert "forSeconds" in answer(namespace, name, "--as=lee", forSecond=5).stderr
    assert "only spec.answer" in patch({"spec": {"arguments": "{}"}})
    assert "only the operator" in patch({"status": {"usedAt": "2030-01-01T00:00:00Z"}}, "--subresource=status")
    assert answer(namespace, name, "--as=lee", verdict="Deny").returncode == 0
    assert "already answered by lee" in answer(namespace, name).stderr


def test_a_pod_has_only_so_many_approvals_pending_and_one_that_nobody_waits_for_gives_way(namespace, sidecar):
    calls = [f"call {number}" for number in range(17)]
    replies = [ask(sidecar, call, waiting=calls) for call in calls]
    assert [reply["outcome"] for reply in replies] == ["Pending"] * 16 + ["Refused"]
    assert "approvals.maxPendingPerPod" in replies[-1]["reason"]

    still = calls[:3] + calls[4:]
    eventually(lambda: ask(sidecar, calls[-1], waiting=still)["outcome"] == "Pending", "a place to come free")
    left = namespace.kubectl("get", "toolapprovals", "-o", "jsonpath={.items[*].metadata.name}").stdout.split()
    assert len(left) == 16 and {reply["name"] for reply in replies[:16]} - set(left) == {replies[3]["name"]}


def test_a_pin_is_set_on_first_sight_and_moves_only_when_a_person_accepts(namespace, sidecar, replicas):
    def sight(sidecar, digest):
        sighting = {"server": "files", "tool": "读 File", "digest": digest, "definition": digest}
        return sidecar.post("/v1/pins", {"sightings": [sighting]})["pins"][0]["digest"]

    other = simulate(namespace, replicas[1], "other")
    assert [sight(sidecar, "first"), sight(other, "second")] == ["first", "first"]
    [pin] = namespace.get("toolpins")["items"]
    assert (pin["status"]["changed"]["digest"], pin["status"]["changed"]["pod"]) == ("second", "other")
    name = pin["metadata"]["name"]
    with sidecar.watch() as watch:
        assert watch.until("pins", bool)[0]["digest"] == "first"
        namespace.kubectl("patch", "toolpin", name, "--type=merge", "-p", '{"spec":{"digest":"second"}}', *DANA)
        assert watch.until("pins")[0]["digest"] == "second"
    assert namespace.get("toolpin", name)["spec"]["acceptedBy"] == "dana"
    eventually(lambda: "changed" not in status(namespace, "toolpin", name), "the change to be cleared")


def test_checkpoints_only_move_forward_and_outlive_their_pod(namespace, sidecar):
    for sequence in (5, 9, 7):
        sidecar.post("/v1/checkpoints", {"chain": "c", "sequence": sequence, "line": f'{{"at":{sequence}}}'})
    namespace.kubectl("delete", "pod", "agent")
    [stored] = namespace.get("auditcheckpoints", "--field-selector=spec.pod.name=agent")["items"]
    assert [checkpoint["line"] for checkpoint in stored["spec"]["checkpoints"]] == ['{"at":5}', '{"at":9}']
    stored["spec"]["checkpoints"].pop()
    assert "only the operator" in namespace.apply(stored, check=False).stderr


def test_denials_become_events_at_a_limited_rate(namespace, sidecar):
    denial = {"policy": "policy", "rule": "keys", "destination": "api.example\x1b[2J"}
    sidecar.post("/v1/denials", {"denials": [{**denial, "decision": f"d{number}"} for number in range(100)]})

    def events():
        return [event["message"] for event in namespace.get("events", "--field-selector=reason=Denied")["items"]]

    eventually(lambda: len(events()) >= 10, "the Events")
    assert sorted(events()) == [f"Denied api.example [2J by rule keys of policy (decision d{n})" for n in range(10)]
