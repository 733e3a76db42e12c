"""The two places where the demo can run: a pod in the kind cluster, or this machine behind `outrider proxy`."""

import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from clients.proxy import free_port
from harness.cluster import Cluster
from harness.curl import Response, curl
from harness.namespace import INJECT, Namespace
from harness.programs import GUARDS, binary, run
from harness.upstream import Upstream, host
from harness.waiting import eventually
from upstreams.control import Control, on_loopback

NAMESPACE = "demo"


@dataclass
class Stage:
    upstream: Control
    #: One server under two origins: the policy allows the first.
    allowed: str
    unlisted: str
    send: Callable[[str, Any], Response]
    apply: Callable[[str], object]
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
    pod = namespace.agent()
    farewell = f"""
The cluster is still running. Try:

  . e2e/env.sh                  # this shell only: the demo's kubectl and kubeconfig
  kubectl -n demo get guardpolicy
  kubectl -n demo logs agent -c outrider
  kubectl -n demo exec agent -- curl -s https://{host("other")}/
  {binary("kubectl-outrider")} status -n demo

`make down` deletes it."""
    origins = f"https://{host()}", f"https://{host('other')}"
    return Stage(Upstream(cluster), *origins, lambda url, body: pod.curl(url, body=body), namespace.apply, farewell)


@contextmanager
def standalone(policy: str) -> Iterator[Stage]:
    with tempfile.TemporaryDirectory() as scratch, on_loopback(Path(scratch, "upstream")) as upstream:
        file, state = Path(scratch, "policy.yaml"), Path(scratch, "state")

        def apply(text: str) -> None:
            draft = file.with_suffix(".new")
            draft.write_text(text.replace(host(), "localhost"))
            draft.replace(file)

        address = f"127.0.0.1:{free_port()}"

        def send(url: str, body: Any) -> Response:
            return curl(run, url, "--proxy", address, "--noproxy", "", "--cacert", str(state / "ca.pem"), body=body)

        apply(policy)
        command = [binary("outrider"), "proxy", "--policy", file, "--listen", address, "--state-dir", state]
        env = {"OUTRIDER_BUILTIN_GUARDS": str(GUARDS), "OUTRIDER_UPSTREAM_CA_PEM": upstream.ca.read_text()}
        with (
            open(Path(scratch, "log"), "w+") as log,
            subprocess.Popen([str(word) for word in command], env=env, stdout=log, stderr=log) as proxy,
        ):
            try:
                eventually(lambda: proxy.poll() is not None or send(upstream.https, None).status, "the proxy to start")
                assert proxy.poll() is None, Path(log.name).read_text()
                yield Stage(upstream, upstream.https, f"https://127.0.0.1:{upstream.ports.https}", send, apply)
            finally:
                proxy.terminate()
