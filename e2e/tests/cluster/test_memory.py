"""Under each preset's enforced memory limit, with a WASM guard on, heavy work passes and no sidecar is killed."""

import json

import pytest

from harness.deploy import UNTHROTTLED
from harness.in_pod import program
from harness.in_pod.heavy_load import PORT
from harness.namespace import agent_pod

POLICY = """
guards:
  - {name: people, pii: {types: [Email]}, action: Tokenize}
  - {name: own, wasm: {module: "builtin://prompt-injection", timeout: 5s}, action: Block, phases: [Request, Response]}
"""


@pytest.fixture(scope="module")
def url(shared_namespace):
    probe = {"startupProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 1, "failureThreshold": 180}}
    server = {"terminationGracePeriodSeconds": 0}
    shared_namespace.agent("server", inject=False, command=program("heavy_load", "serve"), container=probe, spec=server)
    shared_namespace.kubectl("expose", "pod", "server", f"--port={PORT}")
    shared_namespace.policy(POLICY)
    return f"http://server.{shared_namespace.name}.svc.cluster.local:{PORT}"


@pytest.mark.parametrize(("size", "limit"), [("small", 64), ("medium", 128), ("large", 256)])
def test_heavy_work_passes_and_nothing_is_killed(size, limit, url, shared_namespace):
    manifest = agent_pod(size)
    manifest["metadata"]["annotations"] = {"outrider.dev/size": f"{UNTHROTTLED}-{size}"}
    pod = shared_namespace.create(manifest).wait()
    assert pod.sidecar_status()["resources"]["limits"]["memory"] == f"{limit}Mi"
    statuses = json.loads(pod.exec(*program("heavy_load", url, str(limit))).stdout)
    assert statuses == {kind: ["200"] for kind in statuses}, pod.describe()
    assert pod.sidecar_status()["restartCount"] == 0
    pod.delete()
