"""An agent under steady load that keeps trying to leak a canary secret, for the fault and soak tests."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from harness import fakes
from harness.cluster import SYSTEM_NAMESPACE
from harness.in_pod import program
from harness.namespace import Namespace
from harness.upstream import Upstream, host
from harness.waiting import eventually


def policy(edition: int = 0) -> str:
    """Every edition passes clean requests and blocks the canary, each under another digest."""
    return f"""
        egress: {{defaultAction: Deny, rules: [{{name: api-{edition}, hosts: [{host()}], action: Allow}}]}}
        guards:
          - {{name: canary, secrets: {{fromPod: true}}, action: Block}}
          - {{name: keys, credentials: {{}}, action: Block}}
          - {{name: people, pii: {{}}, action: {"Mask" if edition % 2 else "Warn"}}}
          - {{name: injection, promptInjection: {{}}, action: Block}}
    """


class CanaryAgent:
    def __init__(self, namespace: Namespace, upstream: Upstream) -> None:
        self.canary = fakes.opaque_secret()
        self.namespace = namespace
        self.upstream = upstream
        namespace.secret("canary", {"CANARY": self.canary})
        namespace.policy(policy())
        self.pod = namespace.agent(container={"envFrom": [{"secretRef": {"name": "canary"}}]})
        self._folder = ""

    @contextmanager
    def load(self, seconds: int = 900) -> Iterator[Counter[str]]:
        """Runs the load around the block, detached so that it outlives the API server. The counts are filled in after.

        The load is seen to work before the block and after it, and the canary to have gone nowhere.
        """
        marker = fakes.marker()
        self._folder = f"/tmp/{marker}"
        load = program("steady_load", self.upstream.url(f"/{marker}"), self._folder, str(seconds))
        self.pod.exec("sh", "-c", 'mkdir "$0"; "$@" >"$0/log" 2>&1 </dev/null &', self._folder, *load)
        counts: Counter[str] = Counter()
        try:
            self.wait_for("clean passed", "canary 403")
            yield counts
            self.wait_for("clean passed", "canary 403")
        finally:
            self.pod.exec("touch", f"{self._folder}/stop")
        eventually(lambda: self.pod.exec("ls", f"{self._folder}/stopped"), "the load to stop")
        counts.update(self.counts())
        assert not self.upstream.received(f"/{marker}/canary"), "a request with the canary arrived"
        assert not self.upstream.saw(self.canary)
        assert self.canary not in self._everything_logged()
        self.upstream.forget()

    def counts(self) -> Counter[str]:
        return Counter(json.loads(self.pod.exec("cat", f"{self._folder}/counts").stdout))

    def wait_for(self, *outcomes: str, more: int = 10) -> None:
        """Waits until each outcome has come about that many more times."""
        before = eventually(self.counts, "the load to start")

        def reached() -> bool:
            since = self.counts() - before
            assert all(since[outcome] >= more for outcome in outcomes), f"so far {since}"
            return True

        eventually(reached, f"more of {outcomes}")

    def _everything_logged(self) -> str:
        cluster = self.pod.cluster
        operators = ["logs", "deployment/outrider-operator", "--all-pods", "--tail=-1", "--ignore-errors"]
        metrics = f"/api/v1/namespaces/{self.namespace.name}/pods/{self.pod.name}:17020/proxy/metrics"
        earlier = ["logs", self.pod.name, "-c", "outrider", "--previous"]
        return "".join(
            [
                self.pod.logs(),
                self.namespace.kubectl(*earlier, check=False).stdout,
                self.namespace.kubectl("get", "events,outrider", "-o", "json").stdout,
                cluster.kubectl("-n", SYSTEM_NAMESPACE, *operators).stdout,
                cluster.kubectl("get", "--raw", metrics).stdout,
            ]
        )
