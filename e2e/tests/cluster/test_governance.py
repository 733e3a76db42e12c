"""What admission refuses because it would defeat the sidecar, and what an agent's own account may not do."""

import json
from datetime import UTC, datetime, timedelta

import pytest

from harness.namespace import INJECT, agent_pod, fresh_namespace, guard_policy
from harness.sidecars import AUDIENCE, OPERATOR_ACCOUNT, parked_pod
from harness.waiting import eventually

GUARDED = "outrider.dev/guarded"


def secured(**context):
    return {"container": {"securityContext": context}}


def mounting(name, **volume):
    spec = {"volumes": [{"name": name, **volume}]} if volume else {}
    return {"container": {"volumeMounts": [{"name": name, "mountPath": "/mounted"}]}, "spec": spec}


def override(mode="Audit", minutes=5):
    end = (datetime.now(UTC) + timedelta(minutes=minutes)).isoformat()
    return guard_policy({"mode": mode, "expiresAt": end, "reason": "a drill"}, "drill", "GuardOverride")


TOKEN = {"sources": [{"serviceAccountToken": {"audience": AUDIENCE, "path": "token"}}]}


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"spec": {"hostNetwork": True}}, "hostNetwork"),
        ({"spec": {"hostPID": True}}, "hostPID"),
        ({"spec": {"shareProcessNamespace": True}}, "shareProcessNamespace"),
        ({"spec": {"initContainers": [{"name": "linkerd-init", "image": "mesh"}]}}, "service mesh"),
        ({"labels": {"istio.io/dataplane-mode": "ambient"}}, "service mesh"),
        ({"spec": {"initContainers": [{"name": "outrider", "image": "forged"}]}}, "not as Outrider made them"),
        (secured(privileged=True), "privileged"),
        (secured(capabilities={"add": ["NET_ADMIN"]}), "NET_ADMIN"),
        (secured(capabilities={"add": ["NET_RAW"]}), "NET_RAW"),
        (mounting("outrider-state"), "the sidecar's volume"),
        (mounting("outrider-token"), "the sidecar's volume"),
        (mounting("outrider-shared", emptyDir={}), "not as Outrider made them"),
        (mounting("token", projected=TOKEN), "the sidecar's audience"),
        (mounting("node", hostPath={"path": "/var/lib/kubelet"}), "allowedHostPaths"),
    ],
)
def test_a_pod_that_would_defeat_its_sidecar_is_refused_with_the_reason(shared_namespace, fields, cause):
    result = shared_namespace.try_create(agent_pod(**fields))
    assert result.returncode != 0 and cause in result.stderr, result.stderr


@pytest.mark.parametrize(
    "fields",
    [
        secured(runAsUser=0),
        secured(capabilities={"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]}),
        mounting("scratch", emptyDir={}),
        mounting("own", secret={"secretName": "own"}),
        {"inject": False, "spec": {"hostNetwork": True}},
    ],
)
def test_an_ordinary_pod_is_admitted(shared_namespace, fields):
    result = shared_namespace.try_create(agent_pod(**fields))
    assert result.returncode == 0, result.stderr


def test_a_pod_cannot_leave_its_namespaces_opt_in(cluster):
    with fresh_namespace(cluster, {INJECT: "true"}) as namespace:
        for labels in ({}, {INJECT: "false"}):
            pod = json.loads(namespace.try_create(agent_pod(inject=False, labels=labels)).stdout)
            assert pod["spec"]["initContainers"][0]["name"] == "outrider"


def test_a_pod_that_claims_to_be_guarded_is_guarded(shared_namespace):
    result = shared_namespace.try_create(agent_pod(inject=False, labels={GUARDED: "transparent"}))
    assert json.loads(result.stdout)["spec"]["initContainers"][0]["name"] == "outrider"


@pytest.fixture(scope="module")
def agent(shared_namespace):
    """The kubectl flag to act as a guarded pod's account, which has been given far too much."""
    namespace = shared_namespace
    namespace.apply(parked_pod("parked"), parked_pod("plain", inject=False), guard_policy({}))
    account = f"--serviceaccount={namespace.name}:default"
    namespace.kubectl("create", "rolebinding", "generous", "--clusterrole=cluster-admin", account)
    acting = f"--as=system:serviceaccount:{namespace.name}:default"
    eventually(lambda: namespace.kubectl("get", "pods", acting), "the role to take effect")
    eventually(lambda: namespace.get("guardpolicy", "policy").get("status", {}).get("pods", {}).get("selected"), "it")
    return acting


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("label pod parked app=other --overwrite", "own service account"),
        ('patch pod parked --subresource=status -p {"metadata":{"labels":{"app":"other"}}}', "own service account"),
        ('patch guardpolicy policy --type=merge -p {"spec":{"mode":"Audit"}}', "account of a guarded pod"),
        ("delete guardpolicy policy", "account of a guarded pod"),
        (f"create token default --audience={AUDIENCE}", "may not request a token"),
    ],
)
def test_an_agents_account_is_refused_whatever_its_roles(shared_namespace, agent, command, cause):
    result = shared_namespace.kubectl(*command.split(), agent, check=False)
    assert result.returncode != 0 and cause in result.stderr, result.stderr


def test_an_agents_account_cannot_override_its_policy_but_can_do_its_ordinary_work(shared_namespace, agent):
    assert "account of a guarded pod" in shared_namespace.try_create(override(), agent).stderr
    assert shared_namespace.kubectl("annotate", "pod", "parked", "note=mine", agent).returncode == 0
    assert shared_namespace.kubectl("create", "token", "default", "--audience=vault", agent).stdout


def test_an_agents_account_cannot_relabel_another_agent_out_of_its_policy(shared_namespace, agent):
    namespace, tier = shared_namespace, {"tier": "strict"}
    namespace.kubectl("create", "serviceaccount", "neighbour")
    namespace.apply(
        parked_pod("neighbour", labels=tier, spec={"serviceAccountName": "neighbour"}),
        guard_policy({"podSelector": {"matchLabels": tier}}, "strict"),
    )
    eventually(lambda: namespace.get("guardpolicy", "strict").get("status", {}).get("pods", {}).get("selected"), "it")
    assert (
        "may not change whether" in namespace.kubectl("label", "pod", "neighbour", "tier-", agent, check=False).stderr
    )
    namespace.kubectl("label", "pod", "neighbour", "colour=blue", agent)


def test_an_agents_account_may_exec_in_its_own_container_and_not_in_the_sidecar(shared_namespace, agent):
    shared_namespace.agent("running")
    in_agent = ["exec", agent, "running", "-c", "agent", "--", "sh", "-c", "echo hi"]
    assert shared_namespace.kubectl(*in_agent).stdout == "hi\n"
    in_sidecar = ["exec", agent, "running", "-c", "outrider", "--", "/outrider", "--version"]
    assert "may not run commands in a sidecar" in shared_namespace.kubectl(*in_sidecar, check=False).stderr


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("label pod parked team=blue", None),
        ("set image pod/parked agent=newer", None),
        ("debug parked --image=tools --profile=baseline", None),
        (f"label pod parked {GUARDED}-", "only Outrider sets"),
        (f"label pod plain {GUARDED}=transparent", "only Outrider sets"),
        ("set image pod/parked outrider=forged", "image cannot be changed"),
        ("debug parked --image=tools --profile=netadmin", "NET_ADMIN"),
        ("debug parked --image=tools --profile=sysadmin", "privileged"),
        ("debug parked --image=tools --profile=baseline --target=outrider", "the sidecar's processes"),
    ],
)
def test_what_an_administrator_may_change_in_a_pod(shared_namespace, agent, command, cause):
    result = shared_namespace.kubectl(*command.split(), check=False)
    assert (result.returncode != 0 and cause in result.stderr) if cause else result.returncode == 0, result.stderr


def test_an_override_records_its_author_and_must_end_in_the_future(namespace):
    forged = override()
    forged["metadata"]["annotations"] = {"outrider.dev/author": "someone else"}
    namespace.kubectl("create", "--as=dana", "--as-group=system:masters", "-f", "-", stdin=json.dumps(forged))
    namespace.kubectl("annotate", "guardoverride", "drill", "outrider.dev/author=someone else", "--overwrite")
    assert namespace.get("guardoverride", "drill")["metadata"]["annotations"]["outrider.dev/author"] == "dana"
    eventually(lambda: "set by dana: a drill" in namespace.kubectl("events").stdout, "an Event for the override")
    assert "has passed" in namespace.try_create(override(minutes=-1)).stderr


def test_a_teams_audit_override_lasts_a_day_at_most_and_its_lockdown_any_time(namespace):
    assert namespace.try_create(override(minutes=24 * 60)).returncode == 0
    assert "a day at most" in namespace.try_create(override(minutes=25 * 60)).stderr
    assert namespace.try_create(override("Lockdown", minutes=100_000)).returncode == 0


@pytest.mark.parametrize(
    "action",
    [
        "get secrets -n default",
        "list secrets -A",
        "list configmaps -A",
        "patch pods -n default",
        "create pods -n outrider-system",
        "update guardpolicies -n default",
        "patch toolapprovals -n default",
        "patch toolpins -n default",
        "patch validatingwebhookconfigurations/another",
    ],
)
def test_the_operator_has_no_right_that_it_does_not_need(cluster, action):
    assert cluster.kubectl("auth", "can-i", *action.split(), f"--as={OPERATOR_ACCOUNT}", check=False).stdout == "no\n"
