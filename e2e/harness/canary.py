"""An agent under steady load that keeps trying to leak a canary secret, for the fault and soak tests."""

import json
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from harness import fakes
from harness.in_pod import program
from harness.in_pod.steady_load import encoded
from harness.namespace import Namespace
from harness.upstream import Upstream, host
from harness.waiting import eventually

#: The outcomes of the load while nothing is wrong.
UNDISTURBED = {"clean passed", "canary 403"}

#: Prints the first line that grep's arguments find in the node's logs, rotated ones too, or in the folder $0.
_SEARCH_NODE = """
    for file in $(find /var/log "$0" -type f); do
        case $file in *.gz) zcat "$file" ;; *) cat "$file" ;; esac
    done 2>/dev/null | grep -aF -m1 "$@"
"""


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
        self._forms = [self.canary, encoded(self.canary)]
        self.namespace = namespace
        self.upstream = upstream
        namespace.secret("canary", {"CANARY": self.canary})
        namespace.policy(policy())
        self.pod = namespace.agent(container={"envFrom": [{"secretRef": {"name": "canary"}}]})
        self._marker = self._folder = ""

    @contextmanager
    def load(self, seconds: int = 900) -> Iterator[Counter[str]]:
        """Runs the load around the block, detached so that it outlives the API server. The counts are filled in after.

        The load is seen to work before the block and after it, and the canary to have gone nowhere.
        """
        self._marker = fakes.marker()
        self._folder = f"/tmp/{self._marker}"
        load = program("steady_load", self.upstream.url(f"/{self._marker}"), self._folder, str(seconds))
        self.pod.exec("sh", "-c", 'mkdir "$0"; "$@" >"$0/log" 2>&1 </dev/null &', self._folder, *load)
        counts: Counter[str] = Counter()
        try:
            self.wait_for(*UNDISTURBED)
            yield counts
            self.wait_for(*UNDISTURBED)
        finally:
            self.pod.exec("touch", f"{self._folder}/stop")
        eventually(lambda: self.pod.exec("ls", f"{self._folder}/stopped"), "the load to stop")
        counts.update(self.counts())
        assert "canary passed" not in counts
        self._check_upstream()
        self.check_logs()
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

    def check_logs(self) -> None:
        """Requires that the canary is in no pod's log, audit file, metric, Event or object of ours.

        A pod's log goes with it, so call this before a fault that deletes one.
        """
        assert self._search_node(f"/{self._marker}/canary"), "the search should find the records of the canary's path"
        assert not self._search_node(*self._forms)
        shown = self.namespace.kubectl("get", "events,outrider", "-o", "json").stdout + self.pod.sidecar_metrics()
        assert not any(form in shown for form in self._forms)

    def _search_node(self, *texts: str) -> str:
        patterns = [word for text in texts for word in ("-e", text)]
        return self.pod.cluster.on_node(
            "sh", "-c", _SEARCH_NODE, self.pod.state_folder(), *patterns, check=False
        ).stdout

    def _check_upstream(self) -> None:
        received = self.upstream.received()
        own = {request.path for request in received if self._marker in request.path}
        assert own == {f"/{self._marker}/clean"}, "clean requests should have arrived, and no others"
        assert not [request.path for request in received if any(map(request.holds, self._forms))]
