"""The node agent under a real kubelet. `test_capture.py` tries to get past the rules that it installs."""

import json
import re
from contextlib import contextmanager

import pytest
import yaml

from harness import fakes
from harness.canary import UNDISTURBED, CanaryAgent
from harness.cluster import CHART, RELEASE, SYSTEM_NAMESPACE
from harness.namespace import Namespace, agent_pod, fresh_namespace
from harness.programs import PROFILE
from harness.waiting import eventually

pytestmark = pytest.mark.disruptive

POD_SECURITY = "pod-security.kubernetes.io/enforce"
DAEMON_SET = "daemonset/outrider-node-agent"
PODS = "--selector=app.kubernetes.io/component=node-agent"
WAITING = "waiting for the node agent"
RESTRICTED = {
    "runAsNonRoot": True,
    "runAsUser": 1000,
    "allowPrivilegeEscalation": False,
    "capabilities": {"drop": ["ALL"]},
    "seccompProfile": {"type": "RuntimeDefault"},
}


@pytest.fixture(scope="module")
def system(cluster):
    return Namespace(cluster, SYSTEM_NAMESPACE)


@contextmanager
def node_agent_gone(system):
    def select(label):
        patch = {"spec": {"template": {"spec": {"nodeSelector": {"nowhere": label}}}}}
        system.kubectl("patch", DAEMON_SET, "--patch", json.dumps(patch))

    select("true")
    try:
        eventually(lambda: not system.get("pods", PODS)["items"], "the node agent to go")
        yield
    finally:
        select(None)
        system.kubectl("rollout", "status", DAEMON_SET, "--timeout=120s")


def rendered(cluster, values):
    text = cluster.helm("template", RELEASE, CHART, "--set-json", json.dumps(values)).stdout
    return {each["kind"]: each for each in yaml.safe_load_all(text) if each}


def test_it_is_off_by_default_and_each_value_reaches_its_pod(cluster):
    assert "DaemonSet" not in rendered(cluster, {"nodeCapture": {}})
    placement = {"tolerations": [{"key": "agents"}], "priorityClassName": "high"}
    values = {"enabled": True, "kubeletDir": "/k/", "requireLandlock": False, "nodeSelector": {"pool": "agents"}}
    values["resources"] = {"limits": {"memory": "99Mi"}}
    spec = rendered(cluster, {"nodeCapture": values | placement})["DaemonSet"]["spec"]["template"]["spec"]
    [container] = spec["containers"]
    assert placement.items() <= spec.items() and spec["nodeSelector"]["pool"] == "agents"
    assert spec["volumes"][0]["hostPath"]["path"] == "/k/pods"
    assert "--allow-no-landlock" in container["args"] and container["resources"]["limits"]["memory"] == "99Mi"


def test_only_a_guarded_pod_off_the_hosts_network_may_have_the_volume_that_it_serves(namespace):
    volumes = {"volumes": [{"name": "outrider-state", "emptyDir": {}}]}
    assert "only a guarded pod may" in namespace.try_create(agent_pod(inject=False, spec=volumes)).stderr
    claiming = agent_pod(inject=False, labels={"outrider.dev/guarded": "node"}, spec=volumes)
    assert "not as Outrider made them" in namespace.try_create(claiming).stderr
    assert "hostNetwork is not allowed" in namespace.try_create(agent_pod(spec={"hostNetwork": True})).stderr


def test_an_outage_fails_no_running_pod_and_holds_each_sidecar_that_starts(cluster, system, upstream):
    with (
        fresh_namespace(cluster, {POD_SECURITY: "baseline"}) as baseline,
        fresh_namespace(cluster, {POD_SECURITY: "restricted"}) as restricted,
    ):
        running = CanaryAgent(baseline, upstream)
        with node_agent_gone(system):
            early = restricted.create(agent_pod(container={"securityContext": RESTRICTED}))
            with running.load() as counts:
                running.wait_for(*UNDISTURBED, more=30)
            assert set(counts) == UNDISTURBED

            cluster.kill_container(running.pod.sidecar_status())
            for pod in (early, running.pod):
                eventually(lambda pod=pod: WAITING in pod.logs(), "the sidecar to say why it waits")
            assert "waiting" in early.get()["status"]["containerStatuses"][0]["state"]
            debug = ["debug", early.name, "--profile=restricted", "--image=none"]
            assert "must wait" in restricted.kubectl(*debug, check=False).stderr

            [service] = cluster.get("service", "api", namespace="upstream")["spec"]["clusterIPs"]
            path = f"/{fakes.marker()}"
            assert running.pod.exec("curl", "--max-time", "3", f"http://{service}{path}", check=False).returncode != 0
            assert upstream.received(path) == []

        for pod in (early.wait(), running.pod):
            eventually(lambda pod=pod: pod.curl(upstream.url(), body="Hello").text == "Hello", "the pod to be served")
            assert pod.curl(upstream.url(), body=fakes.github_token()).status == 403

        with running.load() as counts:
            system.kubectl("delete", "pods", PODS)
            system.kubectl("rollout", "status", DAEMON_SET, "--timeout=120s")
        assert set(counts) == UNDISTURBED
        sidecar = cluster.on_node("cat", f"{cluster.process_folder(early.sidecar_status())}/status").stdout
        assert re.search(r"CapBnd:\s0+\n", sidecar) and re.search(r"Uid:\s17001", sidecar)


def test_it_idles_under_16_mebibytes_with_one_capability_and_landlock(cluster, system):
    def status():
        [pod] = system.get("pods", PODS)["items"]
        assert pod["status"]["phase"] == "Running"
        assert "landlock=true" in system.pod(pod["metadata"]["name"]).logs("node-agent")
        return cluster.on_node("cat", f"{cluster.process_folder(pod['status']['containerStatuses'][0])}/status").stdout

    fields = dict(re.findall(r"(\w+):\s+(\w+)", eventually(status, "the node agent to run")))
    print(f"resident: {fields['VmRSS']} KiB, of which {fields['RssAnon']} are not the program's file")
    # Unoptimised code is several times the size, so there only the heap and the stacks count.
    assert int(fields["RssAnon" if PROFILE == "dev" else "VmRSS"]) < 16 * 1024
    assert int(fields["CapBnd"], 16) == 1 << 12, "NET_ADMIN alone"
