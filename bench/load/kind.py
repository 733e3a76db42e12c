"""The benchmark's namespace in the kind cluster: its upstream, and a pod with Locust for each route to it."""

import base64
import io
import json
import re
import subprocess
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.metadata import version
from typing import Any

from harness.cluster import Cluster, Object
from harness.deploy import UNTHROTTLED
from harness.namespace import Namespace, agent_pod, fresh_namespace, guard_policy
from harness.pods import SIDECAR, Pod
from harness.programs import ROOT
from harness.upstream import certificates
from harness.waiting import eventually
from upstreams.ca import issue

from . import policies
from .node import Container, Node
from .pod.upstream import PORT
from .pod.workloads import PROOFS
from .policies import Policy
from .results import DIRECT, Form, Round, Section, WrongReply

STDIO_WRAPPER = ["/var/run/outrider/shared/outrider", "stdio", "--"]


@dataclass
class Route:
    """A way to the upstream: from a pod's Locust, through a proxy or through none."""

    name: str
    driver: "subprocess.Popen[str]"
    #: Fields of `pod.driver.Job` that all of its jobs share.
    job: dict[str, Any]
    proxy: Container | None = None

    def _ask(self, message: Mapping[str, Any]) -> Any:
        assert self.driver.stdin and self.driver.stdout and self.driver.stderr
        print(json.dumps(message), file=self.driver.stdin, flush=True)
        line = self.driver.stdout.readline()
        if not line:
            raise RuntimeError(f"Locust ended on route {self.name}:\n{self.driver.stderr.read()}")
        return json.loads(line)

    def fetch(self, url: str) -> str:
        """From inside the pod, which is far cheaper than through kubectl."""
        return str(self._ask({"fetch": url}))

    def run(self, workload: str, args: Mapping[str, Any], *, strict: bool = True, **job: Any) -> Round:
        before = self.proxy and self.proxy.usage()
        figures = self._ask(self.job | job | {"workload": workload, "args": args})
        error, wrapper_cpu = figures.pop("first_error"), figures.pop("wrapper_cpu")
        if error and strict:
            raise WrongReply(f"route {self.name}, workload {workload} {args}: {error}")
        measured = Round(**figures)
        if self.proxy and before:
            after = self.proxy.usage()
            measured.cpu = (after.cpu_seconds - before.cpu_seconds + wrapper_cpu) * 1e6 / measured.requests
            measured.throttled_periods = after.throttled_periods - before.throttled_periods
        return measured

    def prove(self, section: Section) -> None:
        """Shows that exactly the route's guards are on."""
        for workload, args in PROOFS.values():
            self.run(workload, args, calls=1)
        section.guards[self.name] = self.job["guards"]


@dataclass
class Bench:
    form: Form
    namespace: Namespace
    node: Node
    direct: Route = field(init=False)

    @property
    def host(self) -> str:
        return f"upstream.{self.namespace.name}.svc.cluster.local"

    def pod(self, name: str, *, guarded: bool, size: str = UNTHROTTLED, **fields: Any) -> Object:
        """A pod of the test image that can import `load.pod`."""
        container = {
            "env": [{"name": "PYTHONPATH", "value": "/load/code.zip"}],
            "volumeMounts": [{"name": "load", "mountPath": "/load"}],
        } | fields.pop("container", {})
        spec = {"volumes": [{"name": "load", "configMap": {"name": "load"}}], "terminationGracePeriodSeconds": 0}
        manifest = agent_pod(name, inject=guarded, container=container, spec=spec, **fields)
        manifest["metadata"]["annotations"] = {"outrider.dev/size": size}
        return manifest

    def apply_policy(self, name: str, policy: Policy) -> None:
        self.namespace.apply(guard_policy({"podSelector": {"matchLabels": {"app": name}}} | policy.spec, name))

    @contextmanager
    def routes(
        self, section: Section, wanted: Mapping[str, Policy], sizes: Mapping[str, str] | None = None
    ) -> Iterator[list[Route]]:
        """The direct route, and a guarded pod for each policy, all proved."""
        names = {route: re.sub(r"\W+", "-", f"{section.name} {route}").lower() for route in wanted}
        for route, name in names.items():
            self.apply_policy(name, wanted[route])
        size = {route: (sizes or {}).get(route, UNTHROTTLED) for route in wanted}
        self.namespace.apply(*(self.pod(name, guarded=True, size=size[route]) for route, name in names.items()))
        with ExitStack() as stack:
            stack.callback(self.namespace.kubectl, "delete", "pod", *names.values())
            routes = [self.direct]
            for route, name in names.items():
                pod = self.namespace.pod(name).wait()
                job = {"url": f"https://{self.host}", "guards": list(wanted[route].guards), "wrapper": STDIO_WRAPPER}
                routes.append(
                    Route(route, stack.enter_context(self.locust(pod)), job, self.node.container(pod, SIDECAR))
                )
            for each in routes:
                each.prove(section)
            yield routes

    @contextmanager
    def locust(self, pod: Pod) -> Iterator["subprocess.Popen[str]"]:
        with self.namespace.cluster.spawn(*pod.exec_args("python", "-m", "load.pod.driver")) as process:
            try:
                yield process
            finally:
                process.kill()

    def versions(self) -> dict[str, str]:
        server = json.loads(self.namespace.cluster.kubectl("version", "-o", "json").stdout)["serverVersion"]
        return {"cluster": f"Kubernetes {server['gitVersion']} in kind", "load": f"Locust {version('locust')}"}


def _code() -> bytes:
    shared = ["clients/__init__.py", "clients/samples.py", "harness/__init__.py", "harness/fakes.py"]
    files = {name: ROOT / "e2e" / name for name in shared}
    for path in [ROOT / "bench/load/__init__.py", *(ROOT / "bench/load/pod").glob("*.py")]:
        files[str(path.relative_to(ROOT / "bench"))] = path
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for name, path in files.items():
            archive.write(path, name)
    return buffer.getvalue()


def service(name: str, port: int, target: int) -> Object:
    spec = {"selector": {"app": name}, "ports": [{"port": port, "targetPort": target}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


@contextmanager
def in_cluster(form: Form) -> Iterator[Bench]:
    cluster = Cluster()
    if not cluster.values.exists():
        raise SystemExit("The benchmark needs the cluster: run `make deploy`, or `make bench`.")
    with ExitStack() as stack:
        stack.enter_context(cluster.lock(exclusive=False))
        namespace = stack.enter_context(fresh_namespace(cluster))
        bench = Bench(form, namespace, Node(cluster))
        stack.enter_context(bench.node.shell)

        files = issue(certificates(cluster), [bench.host]) | {"code.zip": _code()}
        data = {name: base64.b64encode(content).decode() for name, content in files.items()}
        probe = {"startupProbe": {"tcpSocket": {"port": PORT}, "periodSeconds": 1, "failureThreshold": 180}}
        serve = ["python", "-m", "load.pod.upstream", "/load", "0.0.0.0", str(PORT)]
        namespace.apply(
            {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "load"}, "binaryData": data},
            service("upstream", 443, PORT),
            bench.pod("upstream", guarded=False, command=serve, container=probe),
            bench.pod("twin", guarded=False),
        )
        for count in policies.SECRET_COUNTS:
            namespace.secret(policies.secret_name(count), policies.secret_values(count))
        namespace.pod("upstream").wait()
        twin = namespace.pod("twin").wait()
        job = {"url": f"https://{bench.host}", "guards": [], "ca": (certificates(cluster) / "ca.crt").read_text()}
        bench.direct = Route(DIRECT, stack.enter_context(bench.locust(twin)), job)
        wait_until_reachable(bench.direct)
        yield bench


def wait_until_reachable(route: Route) -> None:
    """A Service leads to its pod a moment after the pod is ready."""
    eventually(lambda: route.run("url", {"kind": "allowed"}, calls=1), f"route {route.name} to open")
