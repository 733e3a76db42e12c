"""The chart through its life: template, test, values, upgrade and uninstall."""

import json
import re

import pytest
import yaml

from harness import fakes, sidecars
from harness.cluster import CHART, RELEASE, SYSTEM_NAMESPACE
from harness.namespace import agent_pod, fresh_namespace
from harness.programs import binary, run
from harness.sidecars import parked_pod, simulate
from harness.waiting import eventually

pytestmark = pytest.mark.disruptive


def template(cluster, *args, check=True):
    return cluster.helm("template", RELEASE, CHART, "--namespace", SYSTEM_NAMESPACE, *args, check=check)


def test_two_renderings_are_identical(cluster):
    assert template(cluster).stdout == template(cluster).stdout


def test_placement_retention_and_module_values_reach_the_operators_pod(cluster):
    placement = {"nodeSelector": {"pool": "system"}, "tolerations": [{"key": "system"}], "priorityClassName": "high"}
    values = {
        "operator": placement | {"podAnnotations": {"team": "platform"}},
        "audit": {"checkpointRetentionHours": 48, "maxCheckpointsPerNamespace": 7},
        "wasm": {"plainHttpRegistries": ["a.test:5000", "b.test:5000"], "maxModuleBytes": 2097152},
    }
    rendered = yaml.safe_load_all(template(cluster, "--set-json", json.dumps(values)).stdout)
    [pod] = [each["spec"]["template"] for each in rendered if each and each["kind"] == "Deployment"]
    assert placement.items() <= pod["spec"].items()
    assert pod["metadata"]["annotations"]["team"] == "platform"
    env = {variable["name"]: variable.get("value") for variable in pod["spec"]["containers"][0]["env"]}
    assert env["OUTRIDER_PLAIN_HTTP_REGISTRIES"] == "a.test:5000,b.test:5000"
    assert env["OUTRIDER_MAX_MODULE_BYTES"] == "2097152"
    assert {"checkpointRetentionHours": 48, "maxCheckpoints": 7}.items() <= json.loads(env["OUTRIDER_SETTINGS"]).items()


def test_the_archives_values_reach_its_pod_its_account_and_its_claim(cluster):
    def rendered(**values):
        objects = yaml.safe_load_all(template(cluster, "--set-json", json.dumps({"audit": {"archive": values}})).stdout)
        return {each["kind"]: each for each in objects if each and each["metadata"]["name"] == "outrider-archive"}

    assert rendered() == rendered(url="s3://a", enabled=False) == {}
    claim = rendered(storageClass="fast", size="1Ti")["PersistentVolumeClaim"]["spec"]
    assert (claim["storageClassName"], claim["resources"]["requests"]["storage"]) == ("fast", "1Ti")
    identity = {"serviceAccountAnnotations": {"role": "audit"}, "podLabels": {"identity": "true"}}
    objects = rendered(url="gs://a/b", retentionDays=7, findingsRetentionDays=90, **identity)
    pod = objects["Deployment"]["spec"]["template"]
    assert {"--retention-days=7", "--findings-retention-days=90"} <= set(pod["spec"]["containers"][0]["args"])
    assert pod["metadata"]["labels"]["identity"] == "true" and "PersistentVolumeClaim" not in objects
    assert objects["ServiceAccount"]["metadata"]["annotations"] == {"role": "audit"}


def container(cluster, kind, *values):
    """The first container of the chart's one object of this kind."""
    rendered = yaml.safe_load_all(template(cluster, *(f"--set={value}" for value in values)).stdout)
    [pod] = [each["spec"]["template"]["spec"] for each in rendered if each and each["kind"] == kind]
    return pod["containers"][0]


def operator_settings(cluster, *values):
    env = container(cluster, "Deployment", *values)["env"]
    return json.loads(next(variable["value"] for variable in env if variable["name"] == "OUTRIDER_SETTINGS"))


def test_the_autopilot_value_reaches_the_operator(cluster):
    assert operator_settings(cluster)["cluster"]["autopilot"] is False
    assert operator_settings(cluster, "cluster.autopilot=true")["cluster"]["autopilot"] is True


def test_the_quota_for_a_namespaces_policies_reaches_the_operator(cluster):
    assert operator_settings(cluster, "policies.maxMebibytesPerNamespace=7")["maxPolicyMebibytes"] == 7


def test_the_node_agent_may_run_without_landlock_only_if_the_value_says_so(cluster):
    enabled = "nodeCapture.enabled=true"
    assert "--allow-no-landlock" not in container(cluster, "DaemonSet", enabled)["args"]
    assert (
        "--allow-no-landlock" in container(cluster, "DaemonSet", enabled, "nodeCapture.requireLandlock=false")["args"]
    )


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ("operator.replica=3", "replica"),
        ("sidecar.size=huge", "large, medium, small"),
        ("sidecar.settings.OUTRIDER_MAX_BODY=1", "OUTRIDER_MAX_BODY"),
        ("sidecar.settings.OUTRIDER_CAPTURE=proxy", "OUTRIDER_CAPTURE"),
        ("sidecar.upstreamCA=/a/path.pem", "upstreamCA"),
        ("audit.archive.url=/var/audit", "url"),
        ("otlp.endpoint=collector:4318", "endpoint"),
    ],
)
def test_a_wrong_value_is_refused_by_name(cluster, value, named):
    result = template(cluster, "--set", value, check=False)
    assert result.returncode != 0 and named in result.stderr, result.stderr


def test_the_chart_accepts_exactly_the_settings_that_the_sidecar_reads(shared_namespace):
    shared_namespace.apply(parked_pod())
    injected = {
        variable["name"] for variable in shared_namespace.get("pod", "agent")["spec"]["initContainers"][0]["env"]
    }
    injected |= {"OUTRIDER_POD_SECRETS", "OUTRIDER_UPSTREAM_CA_PEM"}
    read = set(re.findall(r"\[env: (OUTRIDER_\w+)", run(binary("outrider"), "sidecar", "--help").stdout))
    schema = json.loads((CHART / "values.schema.json").read_text())
    accepted = set(schema["definitions"]["settings"]["properties"])
    needs_a_file = {"OUTRIDER_UPSTREAM_CA", "OUTRIDER_POLICY", "OUTRIDER_BUILTIN_GUARDS"}
    assert accepted == (read | {"OUTRIDER_LOG", "OUTRIDER_LOG_FORMAT"}) - injected - needs_a_file


def test_the_charts_own_pods_meet_the_restricted_standard(cluster):
    rendered = template(cluster, "--set=sidecar.settings.OUTRIDER_LOG=warn,audit.archive.storageClass=fast").stdout
    objects = [each for each in yaml.safe_load_all(rendered) if each]
    specs = [each["spec"] for each in objects if each["kind"] == "Pod"]
    specs += [each["spec"]["template"]["spec"] for each in objects if each["kind"] == "Deployment"]
    assert len(specs) == 4
    with fresh_namespace(cluster, {"pod-security.kubernetes.io/enforce": "restricted"}) as namespace:
        for spec in specs:
            pod = {**agent_pod(inject=False), "spec": {**spec, "serviceAccountName": "default"}}
            namespace.kubectl("create", "--dry-run=server", "-f", "-", stdin=json.dumps(pod))


@pytest.mark.parametrize(
    ("place", "name", "value"),
    [
        ("sidecar", "OUTRIDER_MAX_BODY_BYTES", "lots"),
        ("sidecar.sizes.large", "OUTRIDER_AUDIT_WEBHOOK", "ftp://hooks.example/private"),
        ("sidecar", "OUTRIDER_UPSTREAM_PROXY", "socks5://lee:private@proxy.example:1080"),
    ],
)
def test_a_setting_that_no_sidecar_could_start_with_fails_the_upgrade_and_changes_nothing(cluster, place, name, value):
    def stored():
        return cluster.get("secret", "outrider-sidecar-settings", namespace=SYSTEM_NAMESPACE)["data"]

    before, scope = stored(), ["--namespace", SYSTEM_NAMESPACE, "--values", cluster.values, "--force-conflicts"]
    result = cluster.helm("upgrade", RELEASE, CHART, *scope, f"--set={place}.settings.{name}={value}", check=False)
    said = result.stdout + result.stderr
    assert result.returncode != 0 and name in said and "private" not in said, said
    assert stored() == before
    assert "outrider-check-settings" not in cluster.kubectl("-n", SYSTEM_NAMESPACE, "get", "secrets").stdout


def test_helm_test_passes(cluster):
    try:
        cluster.helm("test", RELEASE, "--namespace", SYSTEM_NAMESPACE)
        assert cluster.kubectl("-n", SYSTEM_NAMESPACE, "logs", "outrider-test").stdout.count("ok: ") == 4
    finally:
        cluster.kubectl("-n", SYSTEM_NAMESPACE, "delete", "pod", "outrider-test", "--ignore-not-found")


def test_an_upgrade_updates_the_definitions_and_puts_each_value_in_force(cluster, namespace, upstream, tmp_path):
    columns = "/spec/versions/0/additionalPrinterColumns"
    cluster.kubectl(
        "patch", "crd", "toolpins.outrider.dev", "--type=json", f'-p=[{{"op":"remove","path":"{columns}"}}]'
    )
    chat = f"/echo/{fakes.marker()}"
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "chat"}}
    cluster.apply({**secret, "stringData": {"url": upstream.url(chat, scheme="http")}}, namespace=SYSTEM_NAMESPACE)
    approvers = [{"kind": "Group", "name": "sre"}]
    values = {
        "approvals": {"ttlSeconds": 2, "webhook": {"secretName": "chat"}, "approvers": approvers},
        "pins": {"maxPerNamespace": 1},
        "admission": {"allowedHostPaths": ["/models"]},
        "cluster": {"ranges": ["10.96.0.0/12", "10.244.0.0/16"]},
        "sidecar": {"settings": {"OUTRIDER_MAX_BODY_BYTES": 67108864}, "imagePullSecrets": [{"name": "pull"}]},
    }
    (tmp_path / "values.json").write_text(json.dumps(values))
    try:
        cluster.install_chart("--values", str(tmp_path / "values.json"))
        assert cluster.get("crd", "toolpins.outrider.dev")["spec"]["versions"][0]["additionalPrinterColumns"]
        cluster.kubectl("auth", "can-i", "patch", "toolapprovals", "--as=lee", "--as-group=sre")

        volumes = {"volumes": [{"name": "models", "hostPath": {"path": "/models/small"}}]}
        mounts = {"volumeMounts": [{"name": "models", "mountPath": "/models"}]}
        namespace.apply(parked_pod("local", spec=volumes, container=mounts))
        spec = namespace.get("pod", "local")["spec"]
        assert {"name": "OUTRIDER_MAX_BODY_BYTES", "value": "67108864"} in spec["initContainers"][0]["env"]
        assert spec["imagePullSecrets"] == [{"name": "pull"}]

        with sidecars.replicas(cluster) as replicas:
            sidecar = simulate(namespace, replicas[0])
            with sidecar.watch() as watch:
                assert watch.bundle()["cluster"]["ranges"] == values["cluster"]["ranges"]
            reply = sidecar.post("/v1/approvals", {"key": "k", "tool": "write_file", "waitSeconds": 90})
            assert reply["outcome"] == "Expired"
            eventually(lambda: upstream.saw(f"approve -n {namespace.name} {reply['name']}"), "the announcement")
            sightings = [{"server": "files", "tool": tool, "digest": "d"} for tool in ("read", "write")]
            assert "pins.maxPerNamespace" in sidecar.request("/v1/pins", {"sightings": sightings})[1]
    finally:
        cluster.install_chart()
        cluster.kubectl("-n", SYSTEM_NAMESPACE, "delete", "secret", "chat")


def test_a_credential_in_the_settings_reaches_the_sidecar_and_no_pods_spec(cluster, namespace, upstream):
    path, login = f"/echo/{fakes.marker()}", fakes.marker()
    settings = {
        "OUTRIDER_AUDIT_WEBHOOK": upstream.url(path, scheme="http"),
        "OUTRIDER_AUDIT_WEBHOOK_AUTHORIZATION": f"Bearer {login}",
        "OUTRIDER_UPSTREAM_PROXY": f"http://ada:{login}@127.0.0.1:3128",
    }
    preset = {"settings": {"OTEL_EXPORTER_OTLP_HEADERS": f"api-key={login}"}}
    try:
        cluster.install_chart(
            "--set-json", json.dumps({"sidecar": {"settings": settings, "sizes": {"medium": preset}}})
        )
        agent = namespace.agent()
        for shown in map(json.dumps, [agent.get(), cluster.get("deployments,pods", namespace=SYSTEM_NAMESPACE)]):
            assert login not in shown and path not in shown
        assert agent.curl(upstream.url("/echo"), body=fakes.aws_access_key()).status == 403
        eventually(lambda: upstream.received(path) and upstream.saw(f"Bearer {login}"), "the finding at the webhook")
        assert login not in agent.logs()
    finally:
        cluster.install_chart()


def test_uninstalling_keeps_policies_and_leaves_nothing_in_the_way(cluster, namespace, upstream):
    agent = namespace.agent()
    namespace.policy({"mode": "Lockdown"})
    try:
        cluster.helm("uninstall", RELEASE, "--namespace", SYSTEM_NAMESPACE, "--wait")
        assert "finalizers" not in namespace.get("guardpolicy", "policy")["metadata"]
        assert "outrider" not in cluster.kubectl("get", "mutatingwebhookconfigurations", "-o", "name").stdout
        eventually(lambda: namespace.apply(parked_pod("later")), "the API server to forget the webhooks")
    finally:
        cluster.install_chart()
    namespace.policy({"mode": "Enforce"})
    assert agent.curl(upstream.url("/echo")).status == 200, "a sidecar from before must trust the new installation"
    [later] = [line for line in namespace.plugin("status", check=False).stdout.splitlines() if "later " in line][:1]
    assert "unguarded" in later.lower()
