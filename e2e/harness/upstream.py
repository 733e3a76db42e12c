"""The test servers of `upstreams`, run in the cluster behind a few Services, with a CA of their own."""

import base64
import hashlib
import io
import time
import zipfile
from pathlib import Path

from harness.cluster import Cluster, Object
from harness.images import agent_image
from harness.programs import ROOT, run, tool
from harness.waiting import eventually
from upstreams.__main__ import PORTS
from upstreams.ca import write_certificates
from upstreams.control import Control
from upstreams.script import PROVIDERS

NAMESPACE = "upstream"
#: All lead to the same server. Policies in the tests allow some, and not `other`.
SERVICES = ("api", "tools", "db", "other")
NODE_PORT = 30080  # published in e2e/kind.yaml
_CERTIFICATE_SECONDS = 30 * 86400


def host(service: str = "api") -> str:
    return f"{service}.{NAMESPACE}.svc.cluster.local"


class Upstream(Control):
    """Scripts the servers and reads their record. All tests share it, so each looks for its own `fakes.marker()`."""

    def __init__(self, cluster: Cluster) -> None:
        published = run(tool("docker"), "port", cluster.node, str(NODE_PORT)).stdout.split()[0]
        super().__init__(int(published.rpartition(":")[2]))
        self.ca = certificates(cluster) / "ca.crt"

    @staticmethod
    def url(path: str = "/", service: str = "api", scheme: str = "https") -> str:
        return f"{scheme}://{host(service)}{path}"


def certificates(cluster: Cluster) -> Path:
    suffixes = ("", ".svc", ".svc.cluster.local")
    names = [*PROVIDERS, *(f"{service}.{NAMESPACE}{suffix}" for service in SERVICES for suffix in suffixes)]
    folder = cluster.state / f"upstream-tls-{hashlib.sha256(str(names).encode()).hexdigest()[:8]}"
    if not (folder / "ca.key").exists() or time.time() - (folder / "ca.key").stat().st_mtime > _CERTIFICATE_SECONDS:
        write_certificates(folder, names)
    return folder


def _code() -> bytes:
    """The package as a zip that Python imports from, so that a change to it needs no new image."""
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for path in sorted((ROOT / "e2e/upstreams").rglob("*.py")):
            archive.writestr(zipfile.ZipInfo(str(path.relative_to(ROOT / "e2e"))), path.read_bytes())
    return buffer.getvalue()


def _service(name: str, spec: Object) -> Object:
    spec = {"selector": {"app": "upstream"}, **spec}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


def install(cluster: Cluster) -> None:
    files = {path.name: path.read_bytes() for path in sorted(certificates(cluster).iterdir())} | {"code.zip": _code()}
    data = {name: base64.b64encode(content).decode() for name, content in files.items()}
    container = {
        "name": "upstream",
        "image": agent_image(),
        "command": ["python", "-m", "upstreams", "--host", "0.0.0.0", "--tls-dir", "/files", "--quiet"],
        "env": [{"name": "PYTHONPATH", "value": "/files/code.zip"}],
        "volumeMounts": [{"name": "files", "mountPath": "/files"}],
        "startupProbe": {"tcpSocket": {"port": PORTS["http"]}, "periodSeconds": 1, "failureThreshold": 180},
    }
    pod = {
        "metadata": {
            "labels": {"app": "upstream"},
            "annotations": {"files": hashlib.sha256(b"".join(files.values())).hexdigest()},
        },
        "spec": {
            "containers": [container],
            "volumes": [{"name": "files", "secret": {"secretName": "files"}}],
            "terminationGracePeriodSeconds": 1,
        },
    }
    usual = {"http": 80, "https": 443}
    ports = [{"name": name, "port": usual.get(name, port), "targetPort": port} for name, port in PORTS.items()]
    cluster.apply(
        {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}},
        {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "files"}, "data": data},
        {
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": "upstream"},
            "spec": {
                "selector": {"matchLabels": {"app": "upstream"}},
                "strategy": {"type": "Recreate"},
                "template": pod,
            },
        },
        *(_service(name, {"ports": ports}) for name in SERVICES),
        _service("control", {"type": "NodePort", "ports": [{"port": PORTS["http"], "nodePort": NODE_PORT}]}),
        namespace=NAMESPACE,
    )
    cluster.kubectl("-n", NAMESPACE, "rollout", "status", "deployment/upstream", "--timeout=280s")

    def answers() -> bool:
        try:
            return Upstream(cluster).received("nothing") == []
        except OSError as error:
            raise AssertionError(error) from error

    eventually(answers, "the test upstream to answer")
