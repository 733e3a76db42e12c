"""`kubectl outrider`, on real pods: status, explain, learn and override. Approvals and pins are in test_tools.py."""

import json

import pytest
import yaml

from harness import fakes
from harness.namespace import INJECT, guard_policy
from harness.programs import binary, run
from harness.upstream import host
from harness.waiting import eventually

STRICT = {
    "egress": {
        "defaultAction": "Deny",
        "rules": [{"name": "api", "hosts": [host()], "methods": ["POST"], "action": "Allow"}],
    },
    "guards": [{"name": "leaked-keys", "credentials": {}, "action": "Block"}],
}


@pytest.fixture(scope="module")
def agent(shared_namespace):
    shared_namespace.policy(STRICT)
    return shared_namespace.agent()


@pytest.fixture
def team(shared_namespace, agent):
    yield shared_namespace
    shared_namespace.policy(STRICT)


def explain(namespace, reply):
    """The first finding of a denial, and the YAML suggested for it."""
    decision = reply.headers["outrider-decision"]
    explained = eventually(lambda: json.loads(namespace.plugin("explain", decision, "-o", "json").stdout), "the record")
    shown = namespace.plugin("explain", decision).stdout
    finding = explained["record"]["findings"][0]
    assert finding["field"] in shown and explained["record"]["policyDigest"] in shown
    return finding, yaml.safe_load(explained["remedies"][0]["yaml"])


def test_status_tells_a_guarded_pod_from_one_that_was_labelled_too_late(agent, team):
    def states():
        return {pod["name"]: pod for pod in json.loads(team.plugin("status", "-o", "json").stdout)}

    eventually(lambda: states()["agent"]["state"] == "Guarded", "the pod to be reported")
    assert any("policy" in name for name in states()["agent"]["policies"])
    team.plugin("status", "--check")

    late = team.agent("late", inject=False)
    team.kubectl("label", "pod", late.name, f"{INJECT}=true")
    assert states()["late"]["state"] == "Unguarded"
    checked = team.plugin("status", "--check", check=False)
    assert checked.returncode == 1 and "Unguarded" in checked.stdout
    late.delete()


def test_the_exception_that_explain_prints_lets_that_value_pass_and_no_other(agent, team, upstream):
    token = fakes.github_token()
    finding, exception = explain(team, agent.curl(upstream.url(), body=token))
    assert finding["field"] == "spec.guards[0]" and token not in str(exception)
    team.policy(STRICT | {"guards": [STRICT["guards"][0] | exception]})
    assert agent.curl(upstream.url(), body=token).status == 200
    assert agent.curl(upstream.url(), body=fakes.github_token()).status == 403


def test_the_rule_that_explain_prints_allows_that_request_and_no_other(agent, team, upstream):
    _, rules = explain(team, agent.curl(upstream.url("/report")))
    team.policy(STRICT | {"egress": {"defaultAction": "Deny", "rules": rules}})
    assert agent.curl(upstream.url("/report")).status == 200
    assert agent.curl(upstream.url("/admin")).status == 403


def test_explain_says_so_when_no_record_has_the_id(team):
    result = team.plugin("explain", "0123456789abcdef", check=False)
    assert result.returncode == 1 and "no record" in result.stderr


def test_a_learned_policy_allows_what_the_agent_did_and_is_not_applied(namespace, upstream):
    denying, guards = (
        {"defaultAction": "Deny"},
        [{"name": "cards", "pii": {"types": ["CreditCard"]}, "action": "Block"}],
    )
    namespace.policy({"mode": "Audit", "egress": denying, "tools": denying, "guards": guards})
    pod = namespace.agent()

    def runs(tool, path):
        params = {"name": tool, "arguments": {"path": path}}
        call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
        return not pod.curl(upstream.url("/mcp", "tools"), body=call).json()["result"]["isError"]

    assert pod.curl(upstream.url("/v1/weather")).status == 200
    assert runs("read_file", "/workspace/notes.txt")
    pod.audited(path="/mcp")
    learned = namespace.plugin("learn", "-l", "app=agent").stdout
    assert len(namespace.get("guardpolicies")["items"]) == 1
    assert yaml.safe_load(learned)["spec"]["guards"] == guards

    namespace.apply(learned)
    namespace.wait_for_rollout("learned")
    assert pod.curl(upstream.url("/v1/weather")).status == 200
    assert runs("read_file", "/workspace/other.txt")
    assert pod.curl(upstream.url("/v1/admin")).status == 403
    assert pod.curl(upstream.url("/v1/weather", "other")).status != 200
    assert not runs("read_file", "/etc/passwd") and not runs("delete_file", "/workspace/notes.txt")


def test_an_override_locks_pods_down_until_it_is_deleted(agent, team, upstream):
    def status():
        return agent.curl(upstream.url(), body="Good morning").status

    team.plugin("override", "lockdown", "--for", "10m", "--reason", "A drill", "-l", "app=agent")
    eventually(lambda: status() != 200, "the lockdown")
    eventually(lambda: "lockdown-" in team.plugin("status").stdout, "the status to name the override")
    team.kubectl("delete", "guardoverrides", "--all")
    eventually(lambda: status() == 200, "the lockdown to end")


def test_a_lockdown_that_selects_no_pod_is_no_success(team):
    result = team.plugin("override", "lockdown", "--for", "10m", "--reason", "A drill", "-l", "app=typo", check=False)
    assert result.returncode == 1 and "selects no guarded pod" in result.stderr
    eventually(lambda: "NoPods" in json.dumps(team.get("guardoverrides")), "the status to say so")
    team.kubectl("delete", "guardoverrides", "--all")


def test_the_check_fails_under_an_audit_override_and_where_there_is_no_pod(team, cluster):
    team.plugin("override", "audit", "--for", "10m", "--reason", "A drill")
    eventually(lambda: json.loads(team.plugin("status", "-o", "json").stdout)[0]["state"] == "Audit", "the state")
    assert team.plugin("status", "--check", check=False).returncode == 1
    team.kubectl("delete", "guardoverrides", "--all")
    assert cluster.plugin("status", "--check", "-n", "no-such-namespace", check=False).returncode == 1


def test_a_team_reads_all_that_is_in_force_on_its_pod_with_no_right_to_cluster_policies(team, cluster):
    rule = {"name": "drop-boxes", "hosts": ["pastebin.com"], "action": "Deny"}
    selector = {"matchLabels": {"kubernetes.io/metadata.name": team.name}}
    floor = guard_policy({"namespaceSelector": selector, "egress": {"rules": [rule]}}, team.name, "ClusterGuardPolicy")
    team.kubectl("create", "rolebinding", "dana", "--clusterrole=view", "--user=dana")
    cluster.apply(floor)

    def parts():
        shown = json.loads(team.plugin("effective", "agent", "--as=dana", "-o", "json").stdout)["parts"]
        return shown if shown[0]["from"] == f"ClusterGuardPolicy/{team.name}" else None

    try:
        assert "Forbidden" in team.kubectl("get", "clusterguardpolicies", "--as=dana", check=False).stderr
        of_cluster, own, guards, _ = eventually(parts, "the cluster policy to be shown")
        assert of_cluster["spec"] == floor["spec"] and own["from"] == "GuardPolicy/policy"
        assert guards["from"] == "default" and len(guards["spec"]["guards"]) == 4
        assert floor["spec"] in yaml.safe_load_all(team.plugin("effective", "agent", "--as=dana").stdout)
    finally:
        cluster.kubectl("delete", "clusterguardpolicy", team.name)


def test_the_usual_flags_choose_the_cluster_and_completion_knows_the_commands(agent, cluster):
    flags = ["--kubeconfig", cluster.kubeconfig, "--context", f"kind-{cluster.name}", "--all-namespaces"]
    assert (
        agent.namespace in run(binary("kubectl-outrider"), "status", *flags, env={"KUBECONFIG": "/nonexistent"}).stdout
    )
    completion = cluster.plugin("completion", "bash").stdout
    run("bash", "-n", stdin=completion)
    assert "approvals" in completion
