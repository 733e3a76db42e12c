"""An agent's pod as the tests see it: run a client in it, and read what its sidecar recorded."""

import json
import re
import textwrap
from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any

from harness.cluster import Cluster, Object, Process
from harness.curl import Response, curl
from harness.programs import Result
from harness.records import decisions
from harness.waiting import eventually

AGENT = "agent"
SIDECAR = "outrider"
ADMIN_PORT = 17020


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

    def start(self, *command: str) -> AbstractContextManager[Process]:
        """Runs a command in the background."""
        return self.cluster.spawn(*self.exec_args(*command))

    def python(self, script: str, *args: str) -> str:
        """Runs a script in the agent's container, and returns what it printed."""
        return self.exec("python", "-", *args, stdin=textwrap.dedent(script)).stdout.strip()

    def curl(self, url: str, *options: str, body: Any = None, headers: Mapping[str, str] | None = None) -> Response:
        return curl(self.exec, url, *options, body=body, headers=headers)

    def logs(self, container: str = SIDECAR, *options: str) -> str:
        return self.cluster.kubectl("-n", self.namespace, "logs", self.name, "-c", container, *options).stdout

    def audit(self, path: str = "") -> list[Object]:
        """The decisions in the sidecar's log whose path contains `path`."""
        lines = [line for line in self.logs().splitlines() if line.startswith('{"audit":') and line.endswith('"}')]
        return [record for record in decisions(map(json.loads, lines)) if path in record.get("path", "")]

    def audited(self, **fields: object) -> Object:
        """Waits for an audit record with these fields."""

        def find() -> Object | None:
            records = self.audit()
            found = next((record for record in records if fields.items() <= record.items()), None)
            assert found, f"the last records are {records[-5:]}"
            return found

        return eventually(find, f"an audit record with {fields}", timeout=60)

    def sidecar_status(self) -> Object:
        statuses: list[Object] = self.get()["status"]["initContainerStatuses"]
        return next(status for status in statuses if status["name"] == SIDECAR)

    def sidecar_metrics(self) -> str:
        path = f"/api/v1/namespaces/{self.namespace}/pods/{self.name}:{ADMIN_PORT}/proxy/metrics"
        return self.cluster.kubectl("get", "--raw", path).stdout

    def sidecar_metric(self, series: str) -> float:
        """The value of one series, given by its name and labels."""
        lines = self.sidecar_metrics().splitlines()
        [value] = [line.removeprefix(series) for line in lines if line.startswith(f"{series} ")]
        return float(value)

    def state_folder(self) -> str:
        """Where the sidecar's state volume is on the node."""
        return f"/var/lib/kubelet/pods/{self.get()['metadata']['uid']}/volumes/kubernetes.io~empty-dir/outrider-state"

    def kill_sidecar(self) -> None:
        """Kills the sidecar's process as the kernel would, and waits until the kubelet has a new one running."""
        restarts = self.sidecar_status()["restartCount"]
        self.cluster.kill_container(self.sidecar_status())

        def is_back() -> bool:
            status = self.sidecar_status()
            return bool(status["restartCount"] > restarts and status["started"])

        eventually(is_back, "the sidecar to restart", timeout=180)

    def sidecar_usage(self) -> dict[str, int]:
        """From the node's /proc: `VmRSS` and `RssAnon` in KiB, and the number of open `descriptors`."""
        process = self.cluster.process_folder(self.sidecar_status())
        status = self.cluster.on_node("cat", f"{process}/status").stdout
        usage = {name: int(size) for name, size in re.findall(r"(VmRSS|RssAnon):\s*(\d+)", status)}
        return usage | {"descriptors": len(self.cluster.on_node("ls", f"{process}/fd").stdout.split())}
