"""What the API server stores, with Outrider's webhooks in its path: injected pods, and sound policies only."""

import base64
import json

import pytest

from harness.cluster import SYSTEM_NAMESPACE
from harness.namespace import INJECT, agent_pod, fresh_namespace, guard_policy
from harness.sidecars import parked_pod
from harness.waiting import eventually
from upstreams.ca import write_certificates

GUARDED = "outrider.dev/guarded"
CAPTURE = "outrider.dev/capture"
POD_SECURITY = "pod-security.kubernetes.io/enforce"
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}
GUARD = {"name": "keys", "credentials": {}, "action": "Block"}
RULE = {"name": "api", "hosts": ["api.example"], "action": "Allow"}


def admitted(namespace, manifest):
    result = namespace.try_create(manifest)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def variables(container):
    return {variable["name"]: variable.get("value") for variable in container.get("env", [])}


def test_only_a_labelled_pod_gets_the_sidecar_which_comes_first_and_has_requests_and_limits(shared_namespace):
    assert "initContainers" not in admitted(shared_namespace, agent_pod(inject=False))["spec"]
    pod = admitted(shared_namespace, agent_pod(spec={"initContainers": [{"name": "setup", "image": "setup"}]}))
    sidecar, setup = pod["spec"]["initContainers"]
    assert (sidecar["name"], sidecar["restartPolicy"], setup["name"]) == ("outrider", "Always", "setup")
    assert set(sidecar["resources"]["requests"]) == set(sidecar["resources"]["limits"]) == {"cpu", "memory"}


def test_a_copy_of_an_injected_pod_is_admitted_unchanged(shared_namespace):
    once = admitted(shared_namespace, agent_pod())
    assert admitted(shared_namespace, once)["spec"] == once["spec"]


def test_a_pod_picks_its_sidecars_size(shared_namespace):
    pod = agent_pod()
    pod["metadata"]["annotations"] = {"outrider.dev/size": "large"}
    assert admitted(shared_namespace, pod)["spec"]["initContainers"][0]["resources"]["requests"]["cpu"] == "250m"
    pod["metadata"]["annotations"] = {"outrider.dev/size": "huge"}
    assert "large, medium, small" in shared_namespace.try_create(pod).stderr


def test_a_misspelt_opt_in_is_refused_rather_than_left_unguarded(shared_namespace):
    assert 'did you mean "true"' in shared_namespace.try_create(agent_pod(labels={INJECT: "enabled"})).stderr


def test_a_users_own_trust_settings_survive_and_admission_warns(shared_namespace):
    own = [{"name": "SSL_CERT_FILE", "value": "/own.pem"}, {"name": "JAVA_TOOL_OPTIONS", "value": "-Xmx1g"}]
    result = shared_namespace.try_create(agent_pod(container={"env": own}))
    found = variables(json.loads(result.stdout)["spec"]["containers"][0])
    assert found["SSL_CERT_FILE"] == "/own.pem"
    assert found["JAVA_TOOL_OPTIONS"].startswith("-Xmx1g -Djavax.net.ssl.trustStore=")
    assert "Warning: outrider: container agent: its own SSL_CERT_FILE is kept" in result.stderr


LATER_WEBHOOK = """
import base64, http.server, json, ssl

class Webhook(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["request"]
        patch = [{"op": "add", "path": "/spec/initContainers/0", "value": {"name": "late", "image": "late"}}]
        if request["object"]["spec"].get("initContainers"):  # as a policy engine does to every container
            edits = {"securityContext/runAsGroup": 7, "envFrom": [{"configMapRef": {"name": "company"}}]}
            patch += [{"op": "add", "path": f"/spec/initContainers/1/{at}", "value": to} for at, to in edits.items()]
        response = {"uid": request["uid"], "allowed": True, "patchType": "JSONPatch"}
        response["patch"] = base64.b64encode(json.dumps(patch).encode()).decode()
        self.send_response(200)
        self.send_header("Content-Type", "application/json")
        self.end_headers()
        review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        self.wfile.write(json.dumps(review).encode())

server = http.server.ThreadingHTTPServer(("0.0.0.0", 8443), Webhook)
tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
tls.load_cert_chain("/tls/tls.crt", "/tls/tls.key")
server.socket = tls.wrap_socket(server.socket, server_side=True)
server.serve_forever()
"""


def test_a_later_webhooks_container_is_covered_and_its_harmless_edits_of_the_sidecar_stay(cluster, namespace, tmp_path):
    write_certificates(tmp_path, [f"late.{namespace.name}.svc"])
    namespace.secret("tls", {name: (tmp_path / name).read_text() for name in ("tls.crt", "tls.key")})
    namespace.agent(
        "late",
        inject=False,
        command=["python", "-c", LATER_WEBHOOK],
        container={"volumeMounts": [{"name": "tls", "mountPath": "/tls"}]},
        spec={"volumes": [{"name": "tls", "secret": {"secretName": "tls"}}], "terminationGracePeriodSeconds": 1},
    )
    namespace.kubectl("expose", "pod", "late", "--port=443", "--target-port=8443")
    webhook = {
        "name": "late.example.com",
        "admissionReviewVersions": ["v1"],
        "sideEffects": "None",
        "clientConfig": {
            "service": {"name": "late", "namespace": namespace.name},
            "caBundle": base64.b64encode((tmp_path / "ca.crt").read_bytes()).decode(),
        },
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": namespace.name}},
        "rules": [{"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"], "operations": ["CREATE"]}],
    }
    kind, name = "MutatingWebhookConfiguration", f"zz-{namespace.name}"  # webhooks run in order of name
    version = "admissionregistration.k8s.io/v1"
    cluster.apply({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "webhooks": [webhook]})
    try:
        added = eventually(lambda: admitted(namespace, agent_pod())["spec"]["initContainers"][1:], "the later webhook")
        sidecar = admitted(namespace, agent_pod())["spec"]["initContainers"][0]
    finally:
        cluster.kubectl("delete", kind, name)
    assert sidecar["securityContext"]["runAsGroup"] == 7 and "envFrom" not in sidecar
    assert [container["name"] for container in added] == ["late"]
    assert added[0]["securityContext"]["capabilities"]["drop"] == ["NET_RAW"]
    assert "SSL_CERT_FILE" in variables(added[0])


@pytest.mark.parametrize("level", ["baseline", "restricted"])
def test_under_pod_security_the_node_agent_captures_unless_the_namespace_says_otherwise(cluster, level):
    pod = agent_pod(container={"securityContext": RESTRICTED}, labels={CAPTURE: "proxy"})
    with fresh_namespace(cluster, {POD_SECURITY: level}) as namespace:
        assert admitted(namespace, pod)["metadata"]["labels"][GUARDED] == "node"

        cluster.kubectl("label", "namespace", namespace.name, f"{POD_SECURITY}=privileged", "--overwrite")
        eventually(lambda: admitted(namespace, pod)["metadata"]["labels"][GUARDED] == "transparent", "the label")

    with fresh_namespace(cluster, {POD_SECURITY: level, CAPTURE: "proxy"}) as namespace:
        result = namespace.try_create(pod)
        assert json.loads(result.stdout)["metadata"]["labels"][GUARDED] == "proxy"
        assert "bypasses the sidecar" in result.stderr


def test_a_restricted_pod_is_guarded_through_its_variables_and_shown_as_bypassable(cluster, upstream):
    with fresh_namespace(cluster, {POD_SECURITY: "restricted", CAPTURE: "proxy"}) as namespace:
        pod = namespace.agent(container={"securityContext": RESTRICTED})
        allowed = {**RULE, "hosts": ["api.upstream.svc.cluster.local"]}
        namespace.policy({"egress": {"defaultAction": "Deny", "rules": [allowed]}})
        assert pod.curl(upstream.url("/echo")).status == 200
        assert pod.curl(upstream.url("/echo", service="other", scheme="http")).status == 403
        assert namespace.get("guardpolicy", "policy")["status"]["pods"] == {
            "selected": 1,
            "current": 1,
            "bypassable": 1,
        }
        assert "bypassable" in namespace.plugin("status").stdout.lower()


@pytest.mark.parametrize("validation", ["strict", "ignore"])
@pytest.mark.parametrize(
    ("spec", "field", "fix"),
    [
        ({"egres": {}}, "spec.egres", '"egress"'),
        ({"mode": "enforce"}, "spec.mode", '"Enforce"'),
        ({"guards": [{**GUARD, "action": "Blok"}]}, "spec.guards[0].action", '"Block"'),
        ({"guards": [{**GUARD, "exceptHost": ["a.example"]}]}, "spec.guards[0].exceptHost", '"exceptHosts"'),
        ({"guards": [{**GUARD, "credentials": {"pattern": []}}]}, "credentials.pattern", '"patterns"'),
        ({"podSelector": {"matchLabel": {"app": "a"}}}, "spec.podSelector.matchLabel", '"matchLabels"'),
        ({"egress": {"rules": [{**RULE, "hosts": "a.example"}]}}, "spec.egress.rules[0].hosts", "a list"),
        ({"tools": {"rules": [{"name": "r", "paths": ["/a/[b"], "action": "Deny"}]}}, "rules[0].paths[0]", "/a/[b"),
        ({"namespaceSelector": {}}, "spec.namespaceSelector", "cluster-wide"),
        ({"guards": [{"name": "w", "wasm": {"module": "file:///w.wasm"}, "action": "Block"}]}, "wasm.module", "oci://"),
    ],
)
def test_a_wrong_policy_is_refused_with_its_field_and_the_fix(shared_namespace, spec, field, fix, validation):
    result = shared_namespace.try_create(guard_policy(spec), f"--validate={validation}")
    assert result.returncode != 0 and field in result.stderr and fix in result.stderr, result.stderr


def test_server_side_apply_refuses_a_misspelt_field_too(shared_namespace):
    apply = ["apply", "--server-side", "--validate=ignore", "-f", "-"]
    result = shared_namespace.kubectl(*apply, stdin=json.dumps(guard_policy({"egres": {}})), check=False)
    assert 'did you mean "egress"' in result.stderr


def test_a_section_that_slipped_out_of_the_spec_is_refused(shared_namespace):
    result = shared_namespace.try_create({**guard_policy({}), "egress": {}}, "--validate=ignore")
    assert "indented under spec" in result.stderr


def test_a_cluster_policy_may_name_no_secret(shared_namespace):
    guard = {"name": "own", "secrets": {"secretRefs": [{"name": "billing"}]}, "action": "Block"}
    result = shared_namespace.try_create(guard_policy({"guards": [guard]}, kind="ClusterGuardPolicy"))
    assert result.returncode != 0 and "secretRefs" in result.stderr


def test_a_policy_may_name_only_secrets_that_its_author_may_read(namespace):
    namespace.kubectl("create", "rolebinding", "editor", "--clusterrole=outrider-policy-editor", "--user=dana")
    namespace.kubectl("create", "role", "own", "--verb=get", "--resource=secrets", "--resource-name=own")
    namespace.kubectl("create", "rolebinding", "own", "--role=own", "--user=dana")

    def create(secret):
        credential = {"env": "KEY", "secretKeyRef": {"name": secret, "key": "key"}, "hosts": ["api.example"]}
        return namespace.try_create(guard_policy({"brokeredCredentials": [credential]}), "--as=dana")

    eventually(lambda: create("own").returncode == 0, "the roles to take effect")
    assert "the Secret billing, which dana may not read" in create("billing").stderr


def pulling_with(secret):
    wasm = {"module": "oci://localhost:1/guard:1", "pullSecret": secret}
    return {"guards": [{"name": "mine", "action": "Block", "wasm": wasm}]}


@pytest.fixture
def author(cluster, namespace):
    """The kubectl flag for a user who may write any policy, owns `namespace`, and may read the pull Secret `own`."""
    name, system = namespace.name, ["-n", SYSTEM_NAMESPACE]
    policies = "guardpolicies.outrider.dev,clusterguardpolicies.outrider.dev"
    try:
        namespace.kubectl("create", "rolebinding", "owner", "--clusterrole=cluster-admin", f"--user={name}")
        cluster.kubectl("create", "clusterrole", name, "--verb=create", f"--resource={policies}")
        cluster.kubectl("create", "clusterrolebinding", name, f"--clusterrole={name}", f"--user={name}")
        cluster.kubectl(*system, "create", "role", name, "--verb=get", "--resource=secrets", "--resource-name=own")
        cluster.kubectl(*system, "create", "rolebinding", name, f"--role={name}", f"--user={name}")
        yield f"--as={name}"
    finally:
        cluster.kubectl(*system, "delete", "clusterrole,clusterrolebinding,role,rolebinding", name, check=False)


@pytest.mark.parametrize("kind", ["GuardPolicy", "ClusterGuardPolicy"])
def test_a_policy_may_use_only_a_pull_secret_that_its_author_may_read(namespace, author, kind):
    def create(secret):
        return namespace.try_create(guard_policy(pulling_with(secret), kind=kind), author)

    eventually(lambda: create("own").returncode == 0, "the roles to take effect")
    refusal = create("platform").stderr
    assert f"the Secret platform, which {namespace.name} may not read" in refusal and SYSTEM_NAMESPACE in refusal


def test_neither_an_edit_nor_a_forged_status_borrows_a_pull_secret(namespace, author):
    def patch(name, change, *options):
        command = ["patch", "guardpolicy", name, "--type=merge", "-p", json.dumps(change), author, *options]
        return namespace.kubectl(*command, check=False)

    namespace.apply(guard_policy(pulling_with("platform"), "theirs"), guard_policy({}, "plain"))
    eventually(lambda: patch("theirs", {"metadata": {"labels": {"a": "b"}}}).returncode == 0, "a harmless change")
    assert "may not read" in patch("theirs", {"spec": {"mode": "Audit"}}).stderr
    last_good = {"generation": 1, "spec": json.dumps(pulling_with("platform")), "modules": []}
    assert "may not read" in patch("plain", {"status": {"lastGood": last_good}}, "--subresource=status").stderr


def test_the_operator_pulls_nothing_from_its_own_loopback(namespace):
    guard = {"name": "mine", "action": "Block", "wasm": {"module": "oci://localhost:8080/guard:1"}}
    namespace.apply(guard_policy({"guards": [guard]}))
    eventually(lambda: "is a loopback" in json.dumps(namespace.get("guardpolicy", "policy")), "the status to say why")


def test_a_pod_created_with_its_policy_gets_the_placeholder_and_may_not_mount_the_secret(namespace):
    reference = {"name": "model", "key": "key"}
    namespace.policy({"brokeredCredentials": [{"env": "KEY", "secretKeyRef": reference, "hosts": ["api.example"]}]})
    own = {"env": [{"name": "KEY", "valueFrom": {"secretKeyRef": reference}}]}
    namespace.apply(parked_pod(container=own))
    assert "placeholder" in variables(namespace.get("pod", "agent")["spec"]["containers"][0])["KEY"]
    whole = agent_pod("other", container={"envFrom": [{"secretRef": {"name": "model"}}]})
    assert "may not read key key of Secret model" in namespace.try_create(whole).stderr


def test_a_policy_that_does_not_fit_its_pods_or_its_namespaces_quota_is_refused(namespace):
    def refusal(name, count, selector):
        rules = [{"name": f"r{n}", "action": "Deny", "paths": [f"/{n}/?"]} for n in range(count)]
        policy = guard_policy({"podSelector": {"matchLabels": selector}, "egress": {"rules": rules}}, name)
        return namespace.kubectl("create", "-f", "-", stdin=json.dumps(policy), check=False).stderr

    pod = agent_pod()
    pod["metadata"]["annotations"] = {"outrider.dev/size": "small"}
    namespace.create(pod).wait()
    assert "outrider.dev/size" in refusal("all", 1000, {})
    assert refusal("first", 1000, {"app": "none"}) == ""
    namespace.kubectl("wait", "guardpolicy/first", "--for=condition=Ready", "--timeout=60s")
    assert "policies.maxMebibytesPerNamespace" in refusal("second", 1000, {"app": "none"})
    assert refusal("third", 10, {}) == ""
