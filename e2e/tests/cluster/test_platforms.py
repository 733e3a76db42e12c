"""What companies run and the other tests lack: a browser, a large CA bundle, and a stricter API server."""

import json

import pytest

from harness import fakes
from harness.images import browser_image
from harness.namespace import agent_pod, fresh_namespace
from harness.programs import run, tool
from harness.upstream import host
from harness.waiting import eventually
from upstreams.ca import write_certificates

pytestmark = [pytest.mark.long, pytest.mark.disruptive]

LOAD_PAGE = """
    const browser = await (await import("playwright-core")).chromium.launch({ executablePath: "/usr/bin/chromium" });
    for (const url of process.argv.slice(1)) console.log((await (await browser.newPage()).goto(url)).status());
    await browser.close();
"""


@pytest.fixture(scope="module")
def debian(cluster, shared_namespace):
    """Makes pods of the browser's image."""
    image = browser_image()
    cluster.load_image(image)
    pinned = {"name": "pinned", "hosts": [host("db")], "action": "Allow", "inspect": "HostOnly"}
    shared_namespace.policy({"egress": {"rules": [pinned]}})

    def start(name, annotations):
        manifest = agent_pod(name, command=["sleep", "inf"], container={"image": image})
        manifest["metadata"]["annotations"] = annotations
        manifest["spec"]["terminationGracePeriodSeconds"] = 1
        return shared_namespace.create(manifest).wait()

    return start


def test_playwright_loads_intercepted_and_passed_through_pages_with_no_change(debian, upstream):
    def load(pod, *urls):
        return pod.exec("node", "--input-type=module", "-e", LOAD_PAGE, *urls, check=False)

    path, pod = f"/echo/{fakes.marker()}", debian("browser", {})
    loaded = load(pod, upstream.url(path), upstream.url(path, "db"))
    assert loaded.stdout.split() == ["200", "200"], loaded.stderr
    pod.audited(path=path, host=host())
    control = debian("control", {"outrider.dev/system-trust": "false"})
    assert "ERR_CERT_AUTHORITY_INVALID" in load(control, upstream.url(path)).stderr


@pytest.mark.parametrize(
    ("system_trust", "command"), [("true", "update-ca-certificates"), ("false", "/usr/sbin/update-ca-certificates")]
)
def test_update_ca_certificates_adds_a_ca_and_keeps_the_pods(debian, tmp_path, system_trust, command):
    pod = debian(f"update-{system_trust}", {"outrider.dev/system-trust": system_trust})
    write_certificates(tmp_path, ["company.test"])
    pod.exec("sh", "-c", "cat >/usr/local/share/ca-certificates/company.crt", stdin=(tmp_path / "ca.crt").read_text())
    pod.exec(command)
    pod.exec("openssl", "verify", "-CApath", "/etc/ssl/certs", stdin=(tmp_path / "tls.crt").read_text())
    ours = pod.exec("cat", "/var/run/outrider/shared/ca.pem").stdout
    assert ours in pod.exec("cat", "/etc/ssl/certs/ca-certificates.crt").stdout


@pytest.fixture(scope="module")
def company(cluster, upstream, tmp_path_factory):
    """The chart with a bundle of 400 KB, whose last root is the upstream's, and a default level of Pod Security."""
    bundle = tmp_path_factory.mktemp("company") / "bundle.pem"
    with bundle.open("w") as file:
        while file.tell() < 400_000:
            write_certificates(bundle.parent, ["company.test"])
            file.write((bundle.parent / "ca.crt").read_text())
        file.write(upstream.ca.read_text())
    try:
        cluster.install_chart(f"--set-file=sidecar.upstreamCA={bundle}", "--set=cluster.defaultPodSecurity=baseline")
        yield bundle
    finally:
        cluster.install_chart()


def test_a_whole_ca_bundle_reaches_the_sidecar_and_the_agent_but_not_the_pods_spec(company, cluster, upstream):
    with fresh_namespace(cluster, {"pod-security.kubernetes.io/enforce": "privileged"}) as namespace:
        pod = namespace.agent()
        assert pod.curl(upstream.url("/echo")).status == 200
        assert company.read_text() in pod.exec("cat", "/etc/ssl/certs/ca-certificates.crt").stdout
        assert len(json.dumps(pod.get())) < 30_000


@pytest.fixture
def strict_api(cluster):
    """Dry runs on a second API server over the same store, with AlwaysPullImages and a default of `baseline`."""
    defaults = {"apiVersion": "pod-security.admission.config.k8s.io/v1", "kind": "PodSecurityConfiguration"}
    plugins = [{"name": "PodSecurity", "configuration": {**defaults, "defaults": {"enforce": "baseline"}}}]
    config = {"apiVersion": "apiserver.config.k8s.io/v1", "kind": "AdmissionConfiguration", "plugins": plugins}
    first = cluster.get("pod", f"kube-apiserver-{cluster.node}", namespace="kube-system")["spec"]
    [server] = first["containers"]
    flags = ["--secure-port=6444", "--endpoint-reconciler-type=none", "--enable-admission-plugins=AlwaysPullImages"]
    second = {
        "image": server["image"],
        "command": [*server["command"], *flags, "--admission-control-config-file=/admission/config"],
        "volumeMounts": [*server["volumeMounts"], {"name": "admission", "mountPath": "/admission"}],
    }
    volumes = [*first["volumes"], {"name": "admission", "secret": {"secretName": "admission"}}]
    spec = {"hostNetwork": True, "volumes": volumes, "terminationGracePeriodSeconds": 1}
    kubectl = ["kubectl", "--kubeconfig=/etc/kubernetes/admin.conf", f"--server=https://{cluster.node}:6444"]

    def dry_run(namespace, manifest):
        command = [tool("docker"), "exec", "-i", cluster.node, *kubectl, "-n", namespace.name]
        create = ["create", "--dry-run=server", "--validate=false", "-o", "json", "-f", "-"]
        result = run(*command, *create, stdin=json.dumps(manifest), check=False)
        assert result.returncode == 0, result.stderr
        return json.loads(result.stdout)

    with fresh_namespace(cluster) as namespace:
        namespace.secret("admission", {"config": json.dumps(config)})
        pod = namespace.agent("api", inject=False, container=second, spec=spec)
        try:
            eventually(lambda: dry_run(namespace, agent_pod(inject=False)), "the second API server", timeout=180)
            yield dry_run
        finally:
            pod.delete()


def test_always_pull_images_and_a_default_level_of_pod_security_admit_a_guarded_pod(company, strict_api, namespace):
    with pytest.raises(AssertionError, match="violates PodSecurity"):
        strict_api(namespace, agent_pod(inject=False, spec={"hostNetwork": True}))
    pod = strict_api(namespace, agent_pod())
    assert pod["metadata"]["labels"]["outrider.dev/guarded"] == "node"
    assert pod["spec"]["initContainers"][0]["imagePullPolicy"] == "Always"
