"""The two places where the demo can run: a pod in the kind cluster, or this machine behind `outrider proxy`."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clients.proxy import free_port
from coding_agents.agents import CLAUDE_CODE
from coding_agents.in_pod import run_in_pod, start_pod, write_files
from coding_agents.runs import RESOLVE, Files, Run, Workbench, workbench
from harness.cluster import Cluster
from harness.curl import Response, curl
from harness.namespace import INJECT, Namespace
from harness.programs import GUARDS, Unavailable, binary, run
from harness.upstream import Upstream, host
from harness.waiting import eventually
from upstreams.control import Control, LocalUpstreams, on_loopback
from upstreams.script import Step

NAMESPACE = "demo"


@dataclass
class Stage:
    upstream: Control
    #: One server under two origins: the policy allows the first.
    allowed: str
    unlisted: str
    send: Callable[[str, Any], Response]
    apply: Callable[[str], object]
    #: Has Claude Code take these steps on these files.
    code: Callable[[Files, Sequence[Step]], Run] | None
    farewell: str = ""


def in_cluster(cluster: Cluster, policy: str) -> Stage:
    """Leaves the pod running, for the user to try."""
    namespace = Namespace(cluster, NAMESPACE)
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": NAMESPACE}})
    namespace.kubectl("create", "serviceaccount", "default", check=False)
    namespace.pod("agent").delete()
    print(f'Applying the policy, and starting a pod with the label {INJECT}: "true"', flush=True)
    namespace.apply(policy)
    namespace.wait_for_rollout("demo")
    pod = start_pod(namespace)

    def send(url: str, body: Any) -> Response:
        return pod.curl(url, body=body)

    def code(files: Files, steps: Sequence[Step]) -> Run:
        write_files(pod, files)
        return run_in_pod(pod, steps)

    farewell = f"""
The cluster is still running. Try:

  . e2e/env.sh                  # this shell only: the demo's kubectl and kubeconfig
  kubectl -n demo get guardpolicy
  kubectl -n demo logs agent -c outrider
  kubectl -n demo exec agent -- curl -s https://{host("other")}/
  {binary("kubectl-outrider")} status -n demo

`make down` deletes it."""
    origins = f"https://{host()}", f"https://{host('other')}"
    return Stage(Upstream(cluster), *origins, send, namespace.apply, code, farewell)


@contextmanager
def _surroundings(folder: Path) -> Iterator[tuple[LocalUpstreams, Workbench | None]]:
    """The servers, inside a network namespace if one can be made. The block then runs in it too."""
    with ExitStack() as stack:
        try:
            bench = stack.enter_context(workbench(folder))
        except Unavailable:
            bench = None
        if bench:
            stack.enter_context(bench.isolation.entered())
        yield (bench.model if bench else stack.enter_context(on_loopback(folder / "upstream"))), bench


@contextmanager
def standalone(policy: str) -> Iterator[Stage]:
    with tempfile.TemporaryDirectory() as scratch, _surroundings(Path(scratch)) as (upstream, bench):
        file, state = Path(scratch, "policy.yaml"), Path(scratch, "state")

        def apply(text: str) -> None:
            draft = file.with_suffix(".new")
            draft.write_text(text.replace(host(), "localhost"))
            draft.replace(file)

        address = f"127.0.0.1:{free_port()}"

        def send(url: str, body: Any) -> Response:
            return curl(run, url, "--proxy", address, "--noproxy", "", "--cacert", str(state / "ca.pem"), body=body)

        def code(files: Files, steps: Sequence[Step]) -> Run:
            assert bench
            bench.reset(CLAUDE_CODE, files)
            return bench.run(CLAUDE_CODE, steps, bench.through(f"http://{address}", state / "ca.pem"))

        apply(policy)
        command = [binary("outrider"), "proxy", "--policy", file, "--listen", address, "--state-dir", state, *RESOLVE]
        env = {"OUTRIDER_BUILTIN_GUARDS": str(GUARDS), "OUTRIDER_UPSTREAM_CA_PEM": upstream.ca.read_text()}
        with (
            open(Path(scratch, "log"), "w+") as log,
            subprocess.Popen([str(word) for word in command], env=env, stdout=log, stderr=log) as proxy,
        ):
            try:
                eventually(lambda: proxy.poll() is not None or send(upstream.https, None).status, "the proxy to start")
                assert proxy.poll() is None, Path(log.name).read_text()
                unlisted = f"https://127.0.0.1:{upstream.ports.https}"
                yield Stage(upstream, upstream.https, unlisted, send, apply, code if bench else None)
            finally:
                proxy.terminate()
