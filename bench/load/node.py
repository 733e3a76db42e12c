"""Reads what a container uses: exactly and at once from its cgroup, and every few seconds from the kubelet."""

import re
import subprocess
from dataclasses import dataclass
from typing import NamedTuple

from harness.cluster import Cluster
from harness.pods import Pod
from harness.programs import tool
from harness.waiting import eventually

_END = "end of output"


class Usage(NamedTuple):
    cpu_seconds: float
    throttled_periods: int


class Node:
    """One shell on the node for the whole run, since starting one costs more than most rounds."""

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster
        command = [str(tool("docker")), "exec", "-i", cluster.node, "sh"]
        self.shell = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def ask(self, command: str) -> str:
        assert self.shell.stdin and self.shell.stdout
        print(f"{command}; echo {_END}", file=self.shell.stdin, flush=True)
        output = ""
        while not output.endswith(f"{_END}\n") and (line := self.shell.stdout.readline()):
            output += line
        return output.removesuffix(f"{_END}\n")

    def container(self, pod: Pod, name: str) -> "Container":
        status = pod.get()["status"]
        statuses = status.get("initContainerStatuses", []) + status["containerStatuses"]
        identity = next(each["containerID"] for each in statuses if each["name"] == name).rpartition("/")[2]
        tasks = dict(line.split()[:2] for line in self.ask("ctr --namespace k8s.io tasks list").splitlines())
        return Container(self, pod, name, f"/proc/{tasks[identity]}/root")


@dataclass
class Container:
    node: Node
    pod: Pod
    name: str
    #: Its file system, as the node sees it.
    root: str

    def usage(self) -> Usage:
        groups = f"{self.root}/sys/fs/cgroup"
        text = self.node.ask(f"cat {groups}/cpuacct/cpuacct.usage {groups}/cpu/cpu.stat {groups}/cpu.stat 2>/dev/null")
        if not text:
            raise RuntimeError(f"container {self.name} of pod {self.pod.name} has ended\n{self.pod.describe()}")
        fields = {name: int(value) for name, _, value in (line.rpartition(" ") for line in text.splitlines())}
        # cgroup v1 gives a bare number of nanoseconds.
        return Usage(fields[""] / 1e9 if "" in fields else fields["usage_usec"] / 1e6, fields["nr_throttled"])

    def from_kubelet(self, since: float) -> dict[str, float]:
        """Memory, from a sample that the kubelet took after the given time."""
        cluster = self.node.cluster
        labels = [f'container="{self.name}"', f'namespace="{self.pod.namespace}"', f'pod="{self.pod.name}"']
        names = {
            "container_memory_working_set_bytes": "working_set",
            "container_memory_rss": "rss",
        }

        def sample() -> dict[str, float] | None:
            text = cluster.kubectl("get", "--raw", f"/api/v1/nodes/{cluster.node}/proxy/metrics/cadvisor").stdout
            found = {
                names[name]: float(value)
                for name, has, value, millis in re.findall(r"^(\w+)\{(.*)\} (\S+) (\d+)$", text, re.MULTILINE)
                if name in names and all(label in has for label in labels) and int(millis) / 1000 >= since
            }
            return found if len(found) == len(names) else None

        return eventually(sample, f"the kubelet to sample pod {self.pod.name}", interval=1)
