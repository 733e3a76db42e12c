"""Installs the three in the kind cluster, for a demo: no storage and no logins."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from harness.cluster import CHART, Cluster, Object

HERE = Path(__file__).parent
NAMESPACE = "monitoring"
IMAGES = {
    "prometheus": "prom/prometheus:v2.53.4",
    "jaeger": "jaegertracing/jaeger:2.12.0",
    "grafana": "grafana/grafana:11.6.0",
}
_FILES = [*sorted(HERE.glob("*.yaml")), CHART / "files/alerts.yaml"]


def _object(api: str, kind: str, name: str, **fields: object) -> Object:
    return {"apiVersion": api, "kind": kind, "metadata": {"name": name}, **fields}


def _server(name: str, image: str, ports: Sequence[int], mounts: Sequence[Object], **container: object) -> list[Object]:
    """A Deployment and its Service. It is ready when the first port listens."""
    volumes = [
        {"name": "config", "configMap": {"name": "config"}},
        {"name": "dashboards", "configMap": {"name": "outrider-dashboards", "optional": True}},
        {"name": "data", "emptyDir": {}},
    ]
    probe = {"tcpSocket": {"port": ports[0]}, "periodSeconds": 1}
    pod = {
        "serviceAccountName": "prometheus" if name == "prometheus" else "default",
        "terminationGracePeriodSeconds": 1,
        "enableServiceLinks": False,
        "containers": [{"name": name, "image": image, "volumeMounts": mounts, "readinessProbe": probe, **container}],
        "volumes": volumes,
    }
    labels = {"app": name}
    deployment = {"selector": {"matchLabels": labels}, "template": {"metadata": {"labels": labels}, "spec": pod}}
    service = {"selector": labels, "ports": [{"name": f"port-{port}", "port": port} for port in ports]}
    return [_object("apps/v1", "Deployment", name, spec=deployment), _object("v1", "Service", name, spec=service)]


def manifests(images: Mapping[str, str]) -> list[Object]:
    rbac = "rbac.authorization.k8s.io"
    role = "outrider-demo-prometheus"
    config = {"name": "config", "mountPath": "/config"}
    provisioned = [
        {
            "name": "config",
            "mountPath": f"/etc/grafana/provisioning/{kind}/demo.yaml",
            "subPath": f"grafana-{kind}.yaml",
        }
        for kind in ("datasources", "dashboards")
    ]
    anonymous = {"GF_AUTH_ANONYMOUS_ENABLED": "true", "GF_AUTH_ANONYMOUS_ORG_ROLE": "Editor"}
    return [
        _object("v1", "ConfigMap", "config", data={path.name: path.read_text() for path in _FILES}),
        _object("v1", "ServiceAccount", "prometheus"),
        _object(
            f"{rbac}/v1",
            "ClusterRole",
            role,
            rules=[{"apiGroups": [""], "resources": ["pods"], "verbs": ["list", "watch"]}],
        ),
        _object(
            f"{rbac}/v1",
            "ClusterRoleBinding",
            role,
            roleRef={"apiGroup": rbac, "kind": "ClusterRole", "name": role},
            subjects=[{"kind": "ServiceAccount", "name": "prometheus", "namespace": NAMESPACE}],
        ),
        *_server(
            "prometheus",
            images["prometheus"],
            [9090],
            [config, {"name": "data", "mountPath": "/data"}],
            args=["--config.file=/config/prometheus.yaml", "--storage.tsdb.path=/data"],
        ),
        *_server("jaeger", images["jaeger"], [16686, 4318], [config], args=["--config=/config/jaeger.yaml"]),
        *_server(
            "grafana",
            images["grafana"],
            [3000],
            [*provisioned, {"name": "dashboards", "mountPath": "/dashboards"}],
            env=[{"name": name, "value": value} for name, value in anonymous.items()],
        ),
    ]


def install(cluster: Cluster, images: Mapping[str, str]) -> None:
    """Points the release at them. A server with no entry in `images` is defined, and not started."""
    cluster.apply(_object("v1", "Namespace", NAMESPACE))
    dashboards = {"enabled": "true", "traces": "jaeger", "namespace": NAMESPACE}
    values = [f"monitoring.dashboards.{name}={value}" for name, value in dashboards.items()]
    cluster.install_chart("--set", ",".join([f"otlp.endpoint=http://jaeger.{NAMESPACE}.svc:4318", *values]))
    objects = manifests({**IMAGES, **images})
    for each in objects:
        if each["kind"] == "Deployment":
            each["spec"]["replicas"] = int(each["metadata"]["name"] in images)
    cluster.apply(*objects, namespace=NAMESPACE)
    cluster.kubectl("-n", NAMESPACE, "rollout", "status", "deployment", "--timeout=280s")
