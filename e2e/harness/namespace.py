"""A namespace of a test's own, with its agents, policies and Secrets."""

import copy
import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import yaml

from harness import fakes
from harness.cluster import Cluster, Object
from harness.images import agent_image
from harness.pods import AGENT, Pod
from harness.programs import Result

INJECT = "outrider.dev/inject"
IDLE = ("sh", "-c", "trap exit TERM; sleep inf & wait")


def agent_pod(
    name: str = "agent",
    *,
    inject: bool = True,
    command: Sequence[str] = IDLE,
    labels: Mapping[str, str] | None = None,
    container: Object | None = None,
    spec: Object | None = None,
) -> Object:
    """A pod of the test image, labelled `app: NAME`. `container` and `spec` add fields at those two levels."""
    agent = {"name": AGENT, "image": agent_image(), "command": list(command), **(container or {})}
    return copy.deepcopy(
        {
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {
                "name": name,
                "labels": {"app": name, **({INJECT: "true"} if inject else {}), **(labels or {})},
            },
            "spec": {"containers": [agent], **(spec or {})},
        }
    )


def guard_policy(spec: Object | str, name: str = "policy", kind: str = "GuardPolicy") -> Object:
    """A policy around a spec, which may be YAML."""
    parsed = yaml.safe_load(spec) if isinstance(spec, str) else spec
    return {"apiVersion": "outrider.dev/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": parsed}


@dataclass
class Namespace:
    cluster: Cluster
    name: str

    def kubectl(self, *args: str, stdin: str = "", check: bool = True) -> Result:
        return self.cluster.kubectl("-n", self.name, *args, stdin=stdin, check=check)

    def apply(self, *manifests: Object | str, check: bool = True) -> Result:
        return self.cluster.apply(*manifests, namespace=self.name, check=check)

    def try_create(self, manifest: Object, *options: str) -> Result:
        """Asks the API server what it would store, webhooks and all, and stores nothing."""
        create = ["create", "--dry-run=server", "-o", "json", "-f", "-", *options]
        return self.kubectl(*create, stdin=json.dumps(manifest), check=False)

    def get(self, *what: str) -> Object:
        return self.cluster.get(*what, namespace=self.name)

    def plugin(self, *args: str, check: bool = True) -> Result:
        return self.cluster.plugin(*args, "-n", self.name, check=check)

    def pod(self, name: str) -> Pod:
        return Pod(self.cluster, self.name, name)

    def create(self, manifest: Object) -> Pod:
        """Creates a pod without waiting for it."""
        self.apply(manifest)
        return self.pod(manifest["metadata"]["name"])

    def agent(self, name: str = "agent", **fields: Any) -> Pod:
        """Creates `agent_pod(name, **fields)` and waits until it is ready."""
        return self.create(agent_pod(name, **fields)).wait()

    def secret(self, name: str, values: Mapping[str, str]) -> None:
        self.apply({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "stringData": dict(values)})

    def policy(self, spec: Object | str, name: str = "policy") -> None:
        """Creates or replaces a GuardPolicy, and waits until every pod that it selects runs it."""
        self.apply(guard_policy(spec, name))
        self.wait_for_rollout(name)

    def wait_for_rollout(self, name: str = "policy") -> None:
        waited = self.kubectl("wait", f"guardpolicy/{name}", "--for=condition=RolledOut", "--timeout=120s", check=False)
        assert waited.returncode == 0, f"{name} did not roll out: {self.get('guardpolicy', name).get('status')}"


@contextmanager
def fresh_namespace(cluster: Cluster, labels: Mapping[str, str] | None = None, name: str = "") -> Iterator[Namespace]:
    namespace = Namespace(cluster, name or f"test-{fakes.marker()}")
    metadata = {"name": namespace.name, "labels": dict(labels or {})}
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
    try:
        # Pods are refused until this account exists; making it is quicker than waiting for it.
        namespace.kubectl("create", "serviceaccount", "default", check=False)
        yield namespace
    finally:
        cluster.kubectl("delete", "namespace", namespace.name, "--wait=false", check=False)
