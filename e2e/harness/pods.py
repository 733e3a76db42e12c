"""An agent's pod as the tests see it: run a client in it, and read what its sidecar recorded."""

import textwrap
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from harness.cluster import Cluster, Object
from harness.curl import Response, curl
from harness.programs import Result
from harness.waiting import eventually

AGENT = "agent"
SIDECAR = "outrider"


@dataclass
class Pod:
    cluster: Cluster
    namespace: str
    name: str

    def get(self) -> Object:
        return self.cluster.get("pod", self.name, namespace=self.namespace)

    def wait(self, condition: str = "condition=Ready", timeout: int = 180) -> "Pod":
        """Waits as `kubectl wait --for` does. A failure shows the pod's events and logs."""
        args = ["-n", self.namespace, "wait", f"pod/{self.name}", f"--for={condition}", f"--timeout={timeout}s"]
        if self.cluster.kubectl(*args, check=False).returncode != 0:
            raise AssertionError(f"pod {self.name} did not reach {condition}\n{self.describe()}")
        return self

    def wait_succeeded(self) -> "Pod":
        """Waits for the pod to end, and requires that it ended well."""

        def ended() -> str | None:
            phase: str = self.get()["status"]["phase"]
            return phase if phase in ("Succeeded", "Failed") else None

        assert eventually(ended, f"pod {self.name} to end", timeout=180) == "Succeeded", self.describe()
        return self

    def describe(self) -> str:
        events = self.cluster.kubectl("-n", self.namespace, "events", "--for", f"pod/{self.name}", check=False)
        logs = ["logs", self.name, "--all-containers", "--prefix", "--ignore-errors", "--tail=30"]
        return events.stdout + self.cluster.kubectl("-n", self.namespace, *logs, check=False).stdout

    def delete(self) -> None:
        self.cluster.kubectl("-n", self.namespace, "delete", "pod", self.name, "--ignore-not-found")

    def exec_args(self, *command: str, container: str = AGENT) -> list[str]:
        return ["-n", self.namespace, "exec", "-i", self.name, "-c", container, "--", *command]

    def exec(self, *command: str, stdin: str = "", container: str = AGENT, check: bool = True) -> Result:
        return self.cluster.kubectl(*self.exec_args(*command, container=container), stdin=stdin, check=check)

    def python(self, script: str, *args: str) -> str:
        """Runs a script in the agent's container, and returns what it printed."""
        return self.exec("python", "-", *args, stdin=textwrap.dedent(script)).stdout.strip()

    def curl(self, url: str, *options: str, body: Any = None, headers: Mapping[str, str] | None = None) -> Response:
        return curl(self.exec, url, *options, body=body, headers=headers)

    def logs(self, container: str = SIDECAR, *options: str) -> str:
        return self.cluster.kubectl("-n", self.namespace, "logs", self.name, "-c", container, *options).stdout
