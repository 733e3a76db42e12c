"""Measures how soon a Lockdown cuts an open connection, on each size of sidecar, while things are in its way.

Each time runs from before the override is sent to the API server until the agent sees its connection close. The node
shares this machine's clock. It prints the table for docs/operations.md, and fails if a time is over its limit.
"""

import argparse
import json
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass

import httpx

from harness import lockdown
from harness.cluster import Cluster, Object
from harness.namespace import Namespace, agent_pod, fresh_namespace, guard_policy
from harness.pods import Pod
from harness.programs import PROFILE
from harness.sidecars import replica_names
from harness.upstream import host
from harness.waiting import eventually
from scale.__main__ import api_client

SIZES = ("small", "medium", "large")
OBJECTS = "/apis/outrider.dev/v1alpha1/namespaces/{}/{}"

#: Makes a request, keeps the connection, and prints when it closes.
HOLD = """
import contextlib, http.client, sys, time
connection = http.client.HTTPSConnection(sys.argv[1], timeout=120)
connection.request("GET", "/echo")
reply = connection.getresponse()
reply.read()
print(reply.status, flush=True)
with contextlib.suppress(OSError):
    connection.sock.recv(1)
print(time.time(), flush=True)
"""


@dataclass
class Bench:
    api: httpx.Client
    team: Namespace
    other_team: Namespace
    pods: list[Pod]

    def edit(self, namespace: Namespace, spec: Object) -> None:
        patch = json.dumps([{"op": "replace", "path": "/spec", "value": spec}])
        path = OBJECTS.format(namespace.name, "guardpolicies/policy")
        self.api.patch(path, content=patch, headers={"Content-Type": "application/json-patch+json"})

    @contextmanager
    def loading(self, spec: Object) -> Iterator[None]:
        """From when the operator has sent this policy."""
        self.edit(self.team, spec)

        def is_sent() -> bool:
            found = self.api.get(OBJECTS.format(self.team.name, "guardpolicies/policy")).json()
            [ready, _] = found["status"]["conditions"]
            return bool(ready["observedGeneration"] == found["metadata"]["generation"] and ready["status"] == "True")

        eventually(is_sent, "the operator to send the policy", interval=0.02)
        yield
        self.edit(self.team, {})

    @contextmanager
    def other_team_editing(self) -> Iterator[None]:
        """One edit is being compiled for its pods, and the next for admission."""
        self.edit(self.other_team, lockdown.slow_spec())
        with ThreadPoolExecutor(1) as pool:
            pool.submit(self.edit, self.other_team, lockdown.slow_spec())
            time.sleep(0.1)
            yield
        self.edit(self.other_team, {})

    def measure(self, trouble: AbstractContextManager[None]) -> list[float]:
        """Seconds, for each size."""
        with ExitStack() as stack:
            holders = [stack.enter_context(pod.start("python", "-c", HOLD, host())).stdout for pod in self.pods]
            assert [holder.readline() for holder in holders if holder] == ["200\n"] * len(SIZES)
            with trouble:
                started = time.time()
                self.api.post(OBJECTS.format(self.team.name, "guardoverrides"), json=lockdown.override())
                seconds = [float(holder.readline()) - started for holder in holders if holder]
        assert min(seconds) > 0, "a connection closed before the Lockdown"
        self.api.delete(OBJECTS.format(self.team.name, "guardoverrides/drill"))
        eventually(lambda: self.team.plugin("status", "--check"), "the pods to be free again", timeout=600)
        return seconds


def start_pods(team: Namespace) -> list[Pod]:
    manifests = [agent_pod(size) for size in SIZES]
    for manifest, size in zip(manifests, SIZES, strict=True):
        manifest["metadata"]["annotations"] = {"outrider.dev/size": size}
    team.apply(*manifests)
    return [team.pod(size).wait(timeout=600) for size in SIZES]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m lockdown", description=__doc__)
    parser.add_argument("--rounds", type=int, default=1, help="the slowest of these counts")
    options, cluster = parser.parse_args(), Cluster()
    late = False
    with (
        cluster.lock(exclusive=True),
        fresh_namespace(cluster) as team,
        fresh_namespace(cluster) as other_team,
        api_client(cluster) as api,
    ):
        for namespace in (team, other_team):
            namespace.apply(guard_policy({}))
        bench = Bench(api, team, other_team, start_pods(team))
        module = {"guards": [{"name": "w", "wasm": {"module": "builtin://prompt-injection"}, "action": "Block"}]}
        patterns = f"{lockdown.SLOW_PATTERNS} patterns with `\\p{{L}}+`"
        cases: list[tuple[str, int, Callable[[], AbstractContextManager[None]]]] = [
            ("Nothing", 1, nullcontext),
            (f"The sidecar compiles {patterns}", 1, lambda: bench.loading(lockdown.slow_spec())),
            ("The sidecar compiles a WASM module", 1, lambda: bench.loading(module)),
            ("The operator compiles another team's patterns", 1, bench.other_team_editing),
            (
                "The operator's API connections are silent",
                45,
                lambda: lockdown.silent_api(cluster, replica_names(cluster)),
            ),
        ]
        columns = " | ".join(f"`{size}`" for size in SIZES)
        print(f"{PROFILE} build\n\n| In the way | {columns} |\n| --- | --: | --: | --: |")
        for name, limit, trouble in cases:
            rounds = [bench.measure(trouble()) for _ in range(options.rounds)]
            slowest = [max(times) for times in zip(*rounds, strict=True)]
            print(f"| {name} | {' | '.join(f'{seconds:.2f} s' for seconds in slowest)} |", flush=True)
            late |= max(slowest) > limit
    if late:
        sys.exit("A Lockdown took longer than 1 s, or than 45 s with silent connections.")


if __name__ == "__main__":
    main()
