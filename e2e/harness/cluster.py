"""The kind cluster, driven through kubectl and helm as a user would, under the project's own kubeconfig."""

import fcntl
import json
import os
import re
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.programs import BUILD, CACHE, ROOT, Result, Unavailable, binary, run, tool
from harness.waiting import eventually

Object = dict[str, Any]
Process = subprocess.Popen[str]

RELEASE = "outrider"
SYSTEM_NAMESPACE = "outrider-system"
CHART = ROOT / "charts/outrider"
CONTAINERD = ("ctr", "--namespace", "k8s.io")
NO_ENGINE = 3  # the exit status of `e2e/cluster` where no cluster can run


def _task(status: Object) -> str:
    return str(status["containerID"]).removeprefix("containerd://")


class Cluster:
    def __init__(self) -> None:
        self.name = os.environ.get("OUTRIDER_CLUSTER", "outrider")
        self.node = f"{self.name}-control-plane"
        self.state = CACHE / "clusters" / self.name
        self.state.mkdir(parents=True, exist_ok=True)
        self.kubeconfig = self.state / "kubeconfig"
        self.values = self.state / "values.json"  # the chart values of the running release
        self.env = {"KUBECONFIG": str(self.kubeconfig), "PATH": f"{BUILD}{os.pathsep}{os.environ['PATH']}"}

    def up(self) -> None:
        """Creates the cluster unless it is running."""
        status = subprocess.run([ROOT / "e2e/cluster", "up"]).returncode
        if status == NO_ENGINE:
            raise Unavailable("no kind cluster can run on this machine (see the message above)")
        if status != 0:
            raise RuntimeError("the kind cluster did not start (see the messages above)")

    def kubectl(self, *args: str | Path, stdin: str = "", check: bool = True, timeout: float = 300) -> Result:
        return run(tool("kubectl"), *args, stdin=stdin, check=check, env=self.env, timeout=timeout)

    @contextmanager
    def spawn(self, *args: str) -> Iterator[Process]:
        """kubectl in the background, with its three streams on pipes, until the block ends."""
        pipe, env = subprocess.PIPE, {**os.environ, **self.env}
        with subprocess.Popen(
            [tool("kubectl"), *args], stdin=pipe, stdout=pipe, stderr=pipe, text=True, env=env
        ) as child:
            try:
                yield child
            finally:
                child.terminate()

    def helm(self, *args: str | Path, check: bool = True) -> Result:
        return run(tool("helm"), *args, check=check, env=self.env, timeout=600)

    def plugin(self, *args: str, check: bool = True) -> Result:
        """`kubectl outrider ...`"""
        binary("kubectl-outrider")
        return self.kubectl("outrider", *args, check=check)

    def on_node(self, *command: str, check: bool = True) -> Result:
        return run(tool("docker"), "exec", self.node, *command, check=check)

    def kill_container(self, status: Object) -> None:
        """Kills the process of the container that has this status, as the kernel would."""
        self.on_node(*CONTAINERD, "tasks", "kill", "--signal", "SIGKILL", _task(status))

    def process_folder(self, status: Object) -> str:
        """Where the node's /proc has the process of the container that has this status."""
        tasks = self.on_node(*CONTAINERD, "tasks", "list").stdout.splitlines()
        return "/proc/" + next(line.split()[1] for line in tasks if line.startswith(_task(status)))

    def apply(self, *manifests: Object | str, namespace: str | None = None, check: bool = True) -> Result:
        """Applies objects, or YAML as written."""
        text = "\n---\n".join(each if isinstance(each, str) else json.dumps(each) for each in manifests)
        scope = ["-n", namespace] if namespace else []
        return self.kubectl("apply", *scope, "-f", "-", stdin="---\n" + text, check=check)

    def get(self, *what: str, namespace: str | None = None) -> Object:
        scope = ["-n", namespace] if namespace else []
        found: Object = json.loads(self.kubectl("get", *scope, *what, "-o", "json").stdout)
        return found

    def load_image(self, *images: str) -> None:
        """Copies local images to the node. Tags name their content, so one that is there already is left alone."""
        there = self.on_node(*CONTAINERD, "images", "list", "--quiet").stdout.split()
        for image in images:
            if not any(name.endswith(f"/{image}") for name in there):
                run(tool("kind"), "load", "docker-image", "--name", self.name, image, timeout=900)

    def install_chart(self, *args: str, chart: Path = CHART, values: Path | None = None) -> None:
        """Installs or upgrades the release with the suite's values and any further helm arguments.

        Without arguments it undoes what a disruptive test did to the release.
        """
        scope = ["--namespace", SYSTEM_NAMESPACE, "--create-namespace"]
        wait = ["--wait", "--timeout", "5m", "--force-conflicts"]
        self.helm("upgrade", "--install", RELEASE, chart, *scope, "--values", values or self.values, *wait, *args)
        self.wait_for_operator()

    def wait_for_operator(self) -> None:
        """Waits until only current replicas are left and the webhook answers, which comes a little after Ready."""
        self.kubectl("-n", SYSTEM_NAMESPACE, "rollout", "status", "deployment", "--timeout=280s")

        def injects() -> bool:
            pods = self.get("pods", namespace=SYSTEM_NAMESPACE)["items"]
            assert not any("deletionTimestamp" in pod["metadata"] for pod in pods), "an old replica is still there"
            probe = ["run", "probe", "-n", "default", "--image=none", "--labels=outrider.dev/inject=true"]
            return "initContainers" in self.kubectl(*probe, "--dry-run=server", "-o", "json").stdout

        eventually(injects, "the webhook to inject a pod")

    @contextmanager
    def port_forward(self, namespace: str, target: str, port: int) -> Iterator[int]:
        """Yields a loopback port that leads to `port` of `pod/NAME` or `service/NAME`."""
        with self.spawn("-n", namespace, "port-forward", "--address=127.0.0.1", target, f":{port}") as process:
            assert process.stdout and process.stderr
            found = re.search(r"127\.0\.0\.1:(\d+)", process.stdout.readline())
            assert found, f"port-forward failed: {process.stderr.read()}"
            yield int(found[1])

    @contextmanager
    def lock(self, exclusive: bool) -> Iterator[None]:
        """Lets several runs share the cluster: tests hold it together, a deployment or a disruptive test alone."""
        with open(self.state / "queue.lock", "w") as queue, open(self.state / "use.lock", "w") as use:
            fcntl.flock(queue, fcntl.LOCK_EX)  # held while waiting, so that sharers cannot starve a deployment
            fcntl.flock(use, fcntl.LOCK_EX if exclusive else fcntl.LOCK_SH)
            fcntl.flock(queue, fcntl.LOCK_UN)
            yield
