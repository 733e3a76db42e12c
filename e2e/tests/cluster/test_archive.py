"""Records outlive their pod, and are searched within the caller's rights."""

import json

import pytest

from harness import archive, audit, fakes
from harness.cluster import RELEASE, SYSTEM_NAMESPACE
from harness.namespace import agent_pod, fresh_namespace
from harness.waiting import eventually

pytestmark = pytest.mark.disruptive


def search(namespace, *args):
    return json.loads(namespace.plugin("audit", "-o", "json", *args).stdout)


def archived(namespace, path, *args):
    return eventually(lambda: [it for it in search(namespace, *args) if it.get("path") == path], f"{path} archived")


@pytest.fixture(scope="module")
def finished(shared_namespace, upstream):
    """A Job that ran for a second, and is gone with its pod."""
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "read_file", "arguments": {}}}
    prompt = {"model": "m", "messages": [{"role": "user", "content": "Hello"}]}
    script = f'curl -s {upstream.url("/first")} --next -d "$0" {upstream.url("/leak")} --next --json "$1" '
    script += f'{upstream.url("/mcp")} --next --json "$2" {upstream.url("/v1/chat/completions")}'
    command = ["sh", "-c", script, fakes.github_token(), json.dumps(call), json.dumps(prompt)]
    pod = agent_pod("nightly", command=command, spec={"restartPolicy": "Never"})
    template = {"metadata": {"labels": pod["metadata"]["labels"]}, "spec": pod["spec"]}
    job = {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "nightly"}, "spec": {"template": template}}
    shared_namespace.apply(job)
    shared_namespace.kubectl("wait", "job/nightly", "--for=condition=Complete", "--timeout=120s")
    shared_namespace.kubectl("delete", "job", "nightly", "--cascade=foreground")
    return shared_namespace


def test_a_job_of_one_second_leaves_all_its_records_and_they_verify(finished):
    result = finished.plugin("audit")
    assert all(path in result.stdout for path in ("/first", "/leak", "/mcp", "/v1/chat/completions"))
    assert "Chains: 1." in result.stderr
    [pod] = {record["pod"].split("/")[1] for record in search(finished)}
    lines, checkpoints = finished.plugin("audit", "--raw").stdout, finished.plugin("checkpoints", pod).stdout
    assert "from its start" in audit.verify([lines], checkpoints).stdout


def test_a_search_narrows_by_pod_label_time_verdict_tool_and_conversation(finished):
    def paths(*args):
        return [record.get("path") for record in search(finished, *args)]

    [turn] = [record for record in search(finished) if "conversation" in record]
    assert paths("--verdict", "block") == ["/leak"] and paths("--tool", "read_file") == ["/mcp"]
    assert paths("--conversation", turn["conversation"]) == paths("--limit", "1") == [turn["path"]]
    assert paths("--pod", "nightly-*") == paths("-l", "app=nightly") == paths("--since", "2020-01-01") == paths()
    assert paths("--verdict", "Deny") == ["/leak"] and paths("--tool", "read_*") == ["/mcp"]
    assert paths("--until", "2020-01-01") == []
    assert "-n" in finished.plugin("audit", "--pod", f"{finished.name}/nightly", check=False).stderr
    assert paths("--since", turn["time"]) == [turn["path"]]
    assert paths("--pod", "nightly") == paths("-l", "app=x") == paths("--since", "2h", "--until", "1h") == []


def test_explain_and_learn_read_a_pod_that_is_gone(finished):
    [leak] = search(finished, "--verdict", "Block")
    assert "github" in finished.plugin("explain", leak["id"]).stdout
    spec = json.loads(finished.plugin("learn", "-l", "app=nightly", "-o", "json").stdout)["spec"]
    assert "/first" in json.dumps(spec["egress"]) and "read_file" in json.dumps(spec["tools"])


def test_only_who_may_read_a_namespaces_logs_reads_its_records(cluster, finished):
    finished.kubectl("create", "rolebinding", "lee", "--clusterrole=view", "--user=lee")
    assert "/leak" in finished.plugin("audit", "--as", "lee").stdout
    for args in (["-n", finished.name, "--as", "kim"], ["-A", "--as", "lee"], ["-n", "default", "--as", "lee"]):
        refused = cluster.plugin("audit", *args, check=False)
        assert refused.returncode == 1 and "pods/log" in refused.stderr and not refused.stdout
    path = f"/api/v1/namespaces/{SYSTEM_NAMESPACE}/services/https:{archive.NAME}:https/proxy/v1"
    for route in ("search", "append"):
        direct = cluster.kubectl("create", "--raw", f"{path}/{route}", "-f", "-", "--as=kim", stdin="{}", check=False)
        assert direct.returncode == 1 and not direct.stdout


def test_a_killed_sidecar_and_an_outage_of_the_archive_lose_nothing_and_hold_up_nothing(cluster, namespace, upstream):
    agent = namespace.agent()
    with archive.stopped(cluster):
        assert agent.curl(upstream.url("/before-the-kill")).status == 200
        agent.audited(path="/before-the-kill")
        agent.kill_sidecar()
        eventually(lambda: agent.curl(upstream.url("/after-the-kill")).status == 200, "the sidecar to serve")
        eventually(lambda: "archive does not answer" in namespace.plugin("status").stderr, "status to tell")
    archived(namespace, "/after-the-kill")
    assert len(archived(namespace, "/before-the-kill")) == 1
    eventually(lambda: "not kept" not in namespace.plugin("status").stderr, "status to be calm")


def test_a_pod_that_is_deleted_by_force_leaves_its_last_records(namespace, upstream):
    agent = namespace.agent()
    assert agent.curl(upstream.url("/last-words")).status == 200
    namespace.kubectl("delete", "pod", agent.name, "--force", "--grace-period=0")
    archived(namespace, "/last-words")


def test_a_bucket_keeps_them_too_and_an_install_with_neither_says_that_they_are_not_kept(cluster, namespace, upstream):
    system, defaults = ["-n", SYSTEM_NAMESPACE], cluster.get("storageclasses")["items"]
    agent = namespace.agent()
    try:
        with fresh_namespace(cluster) as storage:
            bucket = archive.start_bucket(storage)
            secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "bucket"}, "stringData": bucket.login}
            cluster.apply(secret, namespace=SYSTEM_NAMESPACE)
            cluster.install_chart("--set-json", json.dumps({"audit": {"archive": bucket.values}}))
            agent.curl(upstream.url("/in-the-bucket"))
            archived(namespace, "/in-the-bucket")
            assert ".jsonl.zst" in bucket.shell("fs.ls /buckets/audit/cluster-a/journal")
            with bucket.frozen():
                assert agent.curl(upstream.url("/while-frozen")).status == 200
                eventually(lambda: "cannot write" in namespace.plugin("status").stderr, "status to tell")
            archived(namespace, "/while-frozen")
            with archive.stopped(cluster):
                pass
            archived(namespace, "/in-the-bucket")

        cluster.kubectl("annotate", "storageclasses", "--all", f"{archive.IS_DEFAULT}-")
        cluster.kubectl(*system, "delete", "persistentvolumeclaim", archive.NAME)
        cluster.install_chart("--set", "sidecar.sizes.medium.requests.cpu=11m")
        assert agent.curl(upstream.url("/nowhere")).status == 200
        tested = cluster.helm("test", RELEASE, *system, "--logs").stdout
        assert "audit records are not kept" in tested and "audit.archive.url" in tested
        eventually(lambda: "audit.archive.url" in namespace.plugin("status").stderr, "status to tell")
        assert "older settings" in namespace.plugin("status").stdout
        assert "not kept" in namespace.plugin("audit", check=False).stderr
    finally:
        for each in defaults:
            if each["metadata"].get("annotations", {}).get(archive.IS_DEFAULT) == "true":
                name = each["metadata"]["name"]
                cluster.kubectl("annotate", "--overwrite", "storageclass", name, f"{archive.IS_DEFAULT}=true")
        cluster.kubectl(*system, "delete", "--ignore-not-found", "pod/outrider-test", "secret/bucket")
        archive.provide_storage(cluster)
        cluster.install_chart()
    assert "older settings" not in namespace.plugin("status").stdout
