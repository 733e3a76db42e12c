"""Injection keeps a pod valid, and what it was, under the API server's own plugins and the platforms' markers."""

import json

import pytest
import yaml

from harness.cluster import CHART, RELEASE
from harness.namespace import agent_pod, fresh_namespace
from harness.sidecars import parked_pod
from harness.upstream import host
from harness.waiting import eventually

CAPTURE = "outrider.dev/capture"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes"
ONE_CORE = {"cpu": "1", "memory": "1Gi"}
HALF = {"cpu": "500m", "memory": "512Mi"}


def pod_with(resources=None, annotations=None, **fields):
    pod = agent_pod(container={"resources": resources or {}, **fields.pop("container", {})}, **fields)
    pod["metadata"]["annotations"] = {"outrider.dev/size": "small", **(annotations or {})}
    return pod


def admitted(namespace, manifest):
    result = namespace.try_create(manifest)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def sidecar(pod):
    return pod["spec"]["initContainers"][0]


def create(namespace, kind, spec):
    namespace.apply({"apiVersion": "v1", "kind": kind, "metadata": {"name": "limits"}, "spec": spec})


def test_a_guaranteed_pod_and_a_burstable_one_keep_their_class(shared_namespace):
    guaranteed = admitted(shared_namespace, pod_with({"limits": ONE_CORE}))
    assert guaranteed["status"]["qosClass"] == "Guaranteed"
    burstable = admitted(shared_namespace, pod_with({"limits": ONE_CORE, "requests": HALF}))
    assert burstable["status"]["qosClass"] == "Burstable"
    assert sidecar(burstable)["resources"]["requests"] == {"cpu": "10m", "memory": "32Mi"}


@pytest.mark.parametrize(
    ("own", "requests", "qos"),
    [
        (ONE_CORE, {"cpu": "1100m", "memory": "1088Mi"}, "Guaranteed"),
        (HALF, {"cpu": "510m", "memory": "544Mi"}, "Burstable"),
    ],
)
def test_pod_level_resources_grow_by_the_sidecars_once(shared_namespace, own, requests, qos):
    manifest = pod_with({"requests": own}, spec={"resources": {"requests": own, "limits": ONE_CORE}})
    pod = admitted(shared_namespace, manifest)
    assert pod["spec"]["resources"] == {"requests": requests, "limits": {"cpu": "1100m", "memory": "1088Mi"}}
    assert pod["status"]["qosClass"] == qos
    assert admitted(shared_namespace, pod)["spec"] == pod["spec"]


@pytest.mark.parametrize(
    ("item", "side", "resource", "expected"),
    [
        ({"type": "Container", "maxLimitRequestRatio": {"cpu": "4"}}, "requests", "cpu", "25m"),
        ({"type": "Container", "min": {"memory": "256Mi"}}, "limits", "memory", "256Mi"),
        ({"type": "Pod", "max": {"cpu": "1050m"}}, "limits", "cpu", "50m"),
        ({"type": "Container", "max": {"ephemeral-storage": "100Mi"}}, "limits", "ephemeral-storage", "100Mi"),
        ({"type": "Container", "default": {"ephemeral-storage": "20Mi"}}, "limits", "ephemeral-storage", "160Mi"),
    ],
)
def test_the_sidecar_fits_a_limit_range(namespace, item, side, resource, expected):
    create(namespace, "LimitRange", {"limits": [item]})
    pod = pod_with({"limits": ONE_CORE, "requests": HALF})
    eventually(lambda: sidecar(admitted(namespace, pod))["resources"][side].get(resource) == expected, "the range")


def test_a_limit_range_with_no_room_is_named(namespace):
    create(namespace, "LimitRange", {"limits": [{"type": "Pod", "max": {"memory": "1Gi"}}]})
    eventually(lambda: "raise the range's max" in namespace.try_create(pod_with({"limits": ONE_CORE})).stderr, "it")


def test_a_quota_admits_guarded_pods_of_each_class(namespace):
    """The API server demands requests and limits of each container in a pod that this quota counts."""
    hard = {f"{side}.{name}": amount for side in ("requests", "limits") for name, amount in HALF.items()}
    create(namespace, "ResourceQuota", {"hard": hard, "scopes": ["NotBestEffort"]})
    eventually(lambda: namespace.get("resourcequota", "limits")["status"].get("used"), "the quota to count")
    assert eventually(lambda: admitted(namespace, pod_with()), "the quota")["status"]["qosClass"] == "BestEffort"
    small = pod_with({"limits": {"cpu": "100m", "memory": "64Mi"}})
    assert admitted(namespace, small)["status"]["qosClass"] == "Guaranteed"
    assert "exceeded quota" in namespace.try_create(pod_with({"limits": HALF})).stderr


def test_the_autoscaler_may_evict_the_sidecars_volumes_and_no_others(shared_namespace):
    volumes = {"volumes": [{"name": name, "emptyDir": {}} for name in ("cache", "work")]}
    pod = admitted(shared_namespace, pod_with(annotations={SAFE_TO_EVICT: "cache"}, spec=volumes))
    on_disk = {each["name"] for each in pod["spec"]["volumes"] if each.get("emptyDir") == {}}
    assert on_disk - set(pod["metadata"]["annotations"][SAFE_TO_EVICT].split(",")) == {"work"}


def test_kubectl_debug_is_told_the_flags_that_work(namespace):
    namespace.apply(parked_pod())
    debug = ["debug", "agent", "--image=none", "--attach=false"]
    assert "--profile=baseline" in namespace.kubectl(*debug, "--profile=general", check=False).stderr
    namespace.kubectl(*debug, "--profile=baseline")
    copy = [*debug, "--profile=baseline", "--copy-to=copy", "--keep-labels"]
    assert "--share-processes=false" in namespace.kubectl(*copy, check=False).stderr
    namespace.kubectl(*copy, "--share-processes=false")
    assert sidecar(namespace.get("pod", "copy"))["name"] == "outrider"


def test_gvisor_is_refused_under_any_name_and_proxy_variables_are_a_remedy(cluster, namespace):
    name = namespace.name
    cluster.apply(
        {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": {"name": name}, "handler": "runsc"}
    )
    try:
        pod = pod_with(spec={"runtimeClassName": name})
        eventually(lambda: f"{CAPTURE}=proxy" in namespace.try_create(pod).stderr, "the refusal")
        cluster.kubectl("label", "namespace", name, f"{CAPTURE}=proxy")
        eventually(lambda: admitted(namespace, pod), "the label")
    finally:
        cluster.kubectl("delete", "runtimeclass", name)


def test_autopilot_is_refused_until_the_namespace_says_that_net_admin_is_allowed(cluster, namespace):
    pod = pod_with(annotations={"autopilot.gke.io/resource-adjustment": "{}"})
    assert "allow-net-admin" in namespace.try_create(pod).stderr
    cluster.kubectl("label", "namespace", namespace.name, f"{CAPTURE}=transparent")
    eventually(lambda: admitted(namespace, pod), "the label")


def test_under_openshift_the_sidecar_runs_as_the_user_that_the_pod_was_given(cluster, upstream):
    user = 1000680000
    given = {"container": {"securityContext": {"runAsUser": user}}, "spec": {"securityContext": {"fsGroup": user}}}
    with fresh_namespace(cluster, {CAPTURE: "proxy"}) as namespace:
        manifest = agent_pod(**given)
        manifest["metadata"]["annotations"] = {"openshift.io/scc": "restricted-v2"}
        pod = namespace.create(manifest).wait()
        assert sidecar(pod.get())["securityContext"]["runAsUser"] == user
        assert pod.curl(upstream.url("/echo")).status == 200
        pod.audited(path="/echo")


def test_the_chart_leaves_user_ids_to_openshift_and_keeps_aks_from_its_selectors(cluster):
    rendered = cluster.helm("template", RELEASE, CHART).stdout
    assert "runAsUser" not in rendered
    hooks = [each for each in yaml.safe_load_all(rendered) if each and each["kind"].endswith("WebhookConfiguration")]
    assert [each["metadata"]["annotations"] for each in hooks] == [{"admissions.enforcer/disabled": "true"}] * 2


def test_a_pod_that_cannot_resolve_services_by_a_short_name_finds_the_operator(cluster, namespace, upstream):
    dns = json.loads(cluster.kubectl("get", "service", "kube-dns", "-n", "kube-system", "-o", "json").stdout)
    agent = namespace.agent(spec={"dnsPolicy": "None", "dnsConfig": {"nameservers": [dns["spec"]["clusterIP"]]}})
    assert agent.curl(upstream.url()).status == 200


def test_a_lookup_that_goes_on_down_the_search_list_after_it_has_succeeded_is_no_denial(namespace, upstream):
    namespace.policy(
        {"egress": {"defaultAction": "Deny", "rules": [{"name": "a", "hosts": [host()], "action": "Allow"}]}}
    )
    agent = namespace.agent()
    assert agent.curl(f"http://{host().split('.svc')[0]}/").status == 200
    agent.exec("curl", "http://elsewhere.test/", check=False)
    agent.audited(host="elsewhere.test")
    assert {record["host"] for record in agent.audit() if record["verdict"] == "Block"} == {"elsewhere.test"}
