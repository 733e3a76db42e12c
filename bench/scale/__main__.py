"""Measures how fast a policy change reaches a fleet, the operator's memory and writes, and admission latency.

The pods are real objects that are never scheduled. All sidecars connect to one replica, as after the loss of the
other. It reaches the node's address directly, so it needs a Linux host.
"""

import argparse
import asyncio
import http.client
import json
import re
import resource
import socket
import statistics
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any

import httpx

from harness.cluster import SYSTEM_NAMESPACE, Cluster, Object
from harness.namespace import Namespace, fresh_namespace, guard_policy
from harness.programs import PROFILE
from harness.sidecars import (
    AUDIENCE,
    OPERATOR_HOST,
    SIDECAR_PORT,
    WEBHOOK_PORT,
    metrics,
    parked_pod,
    replica_names,
    trusting_the_operator,
)
from scale.fleet import Fleet

POLICIES = "/apis/outrider.dev/v1alpha1/namespaces/{}/guardpolicies"


def policy(marker: str) -> Object:
    """About the size of the README's example."""
    rules = [{"name": f"r{n}", "hosts": [f"{marker}-{n}.example"], "action": "Allow"} for n in range(10)]
    guards = [{"name": kind.lower(), kind: {}, "action": "Block"} for kind in ("credentials", "pii", "promptInjection")]
    tools = [{"name": f"t{n}", "tools": [f"tool_{n}_*"], "paths": ["/work/**"], "action": "Allow"} for n in range(10)]
    return guard_policy(
        {"egress": {"defaultAction": "Deny", "rules": rules}, "guards": guards, "tools": {"rules": tools}}
    )


@contextmanager
def api_client(cluster: Cluster) -> Iterator[httpx.Client]:
    with cluster.spawn("proxy", "--port=0", "--address=127.0.0.1") as proxy:
        assert proxy.stdout
        address = proxy.stdout.readline().split()[-1]
        hooks: dict[str, list[Callable[..., Any]]] = {"response": [httpx.Response.raise_for_status]}
        with httpx.Client(base_url=f"http://{address}", timeout=120, trust_env=False, event_hooks=hooks) as client:
            yield client


@contextmanager
def exposed(cluster: Cluster, replica: str) -> Iterator[tuple[str, dict[int, int]]]:
    """The node's address, and its port for each of the replica's."""
    system = Namespace(cluster, SYSTEM_NAMESPACE)
    system.kubectl("label", "pod", replica, "scale=target")
    ports = [{"name": f"p{port}", "port": port} for port in (SIDECAR_PORT, WEBHOOK_PORT)]
    spec = {"type": "NodePort", "selector": {"scale": "target"}, "ports": ports}
    system.apply({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "scale"}, "spec": spec})
    try:
        node = system.get("pod", replica)["status"]["hostIP"]
        yield node, {port["port"]: port["nodePort"] for port in system.get("service", "scale")["spec"]["ports"]}
    finally:
        system.kubectl("delete", "service", "scale")
        system.kubectl("label", "pod", replica, "scale-", check=False)


def create_pods(api: httpx.Client, namespace: str, count: int) -> list[str]:
    """Returns the token of each one's sidecar."""
    template, base = parked_pod(), f"/api/v1/namespaces/{namespace}"

    def create(number: int) -> str:
        name = f"agent-{number}"
        api.post(f"{base}/pods", json={**template, "metadata": {**template["metadata"], "name": name}})
        spec = {"audiences": [AUDIENCE], "boundObjectRef": {"apiVersion": "v1", "kind": "Pod", "name": name}}
        return str(api.post(f"{base}/serviceaccounts/default/token", json={"spec": spec}).json()["status"]["token"])

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(create, range(count)))


def peak_memory_mib(cluster: Cluster, replica: str) -> float:
    """The most that the replica's process has had resident, its program's pages included."""
    [container] = cluster.get("pod", replica, namespace=SYSTEM_NAMESPACE)["status"]["containerStatuses"]
    status = cluster.on_node("cat", f"{cluster.process_folder(container)}/status").stdout
    return int(re.findall(r"VmHWM:\s*(\d+)", status)[0]) / 1024


def writes(cluster: Cluster) -> float:
    series = [each for replica in replica_names(cluster) for each in metrics(cluster, replica).items()]
    return sum(value for name, value in series if name.startswith("writes_total"))


def admission_ms(cluster: Cluster, api: httpx.Client, namespace: str, address: tuple[str, int], count: int) -> Object:
    """Round trips over one TLS connection, as the API server makes them: the mutating call, then the validating."""
    pods = f"/api/v1/namespaces/{namespace}/pods?dryRun=All"
    plain = api.post(pods, json=parked_pod("probe", inject=False)).json()
    plain["metadata"]["labels"] = parked_pod("probe")["metadata"]["labels"]
    calls = {"/mutate/pods": plain, "/validate/pods": api.post(pods, json=parked_pod("probe")).json()}
    request = {"uid": "1", "kind": {"kind": "Pod"}, "namespace": namespace, "operation": "CREATE"}
    bodies = {path: json.dumps({"request": {**request, "object": pod}}).encode() for path, pod in calls.items()}
    times = []
    with closing(http.client.HTTPConnection(OPERATOR_HOST)) as connection:
        stream = socket.create_connection(address)
        stream.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        connection.sock = trusting_the_operator(cluster).wrap_socket(stream, server_hostname=OPERATOR_HOST)
        for _ in range(count):
            replies, started = [], time.perf_counter()
            for path, body in bodies.items():
                connection.request("POST", path, body, {"Content-Type": "application/json"})
                replies.append(connection.getresponse().read())
            times.append((time.perf_counter() - started) * 1000)
            mutated, validated = (json.loads(reply)["response"] for reply in replies)
            assert mutated["patch"] and validated["allowed"], replies
    cuts = statistics.quantiles(times, n=100)
    return {"p50": round(cuts[49], 2), "p99": round(cuts[98], 2)}


async def change(fleet: Fleet, api: httpx.Client, namespace: str, marker: str) -> tuple[float, float]:
    """Seconds from before the edit until the last sidecar has it, and until the policy's status says so."""
    path, started = POLICIES.format(namespace) + "/policy", time.monotonic()
    patch = {"Content-Type": "application/merge-patch+json"}
    await asyncio.to_thread(api.patch, path, content=json.dumps(policy(marker)), headers=patch)
    delivered = (await fleet.received(marker))[-1] - started
    await fleet.report()
    while True:
        found = (await asyncio.to_thread(api.get, path)).json()
        status = found["status"]
        is_current = status["observedGeneration"] == found["metadata"]["generation"]
        if is_current and status["pods"]["current"] == len(fleet.sidecars):
            return delivered, time.monotonic() - started
        assert time.monotonic() - started < 180, status
        await asyncio.sleep(0.1)


async def measure(cluster: Cluster, options: argparse.Namespace) -> Object:
    replica, fleet = replica_names(cluster)[0], Fleet()
    with fresh_namespace(cluster) as namespace, api_client(cluster) as api, exposed(cluster, replica) as (node, ports):
        api.post(POLICIES.format(namespace.name), json=policy("first"))
        print(f"Creating {options.sidecars} pods and their tokens", flush=True)
        tokens = create_pods(api, namespace.name, options.sidecars)
        try:
            started = time.monotonic()
            await fleet.connect(tokens, (node, ports[SIDECAR_PORT]), trusting_the_operator(cluster))
            connected = (await fleet.received("first"))[-1] - started
            await change(fleet, api, namespace.name, "warm")
            before = writes(cluster)
            rounds = [await change(fleet, api, namespace.name, f"edit{n}") for n in range(options.changes)]
            written = writes(cluster) - before
            assert metrics(cluster, replica)["watches"] >= options.sidecars
            webhook = (node, ports[WEBHOOK_PORT])
            admission = await asyncio.to_thread(admission_ms, cluster, api, namespace.name, webhook, options.admissions)
        finally:
            fleet.close()
    delivered, shown = (sorted(round(seconds, 2) for seconds in column) for column in zip(*rounds, strict=True))
    return {
        "profile": PROFILE,
        "sidecars": options.sidecars,
        "seconds for all to connect and get a bundle": round(connected, 2),
        "seconds for a change to reach all": delivered,
        "seconds for the status to show it": shown,
        "API writes for each change": round(written / options.changes, 1),
        "peak MiB of the replica": round(peak_memory_mib(cluster, replica), 1),
        "milliseconds to admit a pod": admission,
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m scale", description=__doc__)
    parser.add_argument("--sidecars", type=int, default=2000)
    parser.add_argument("--changes", type=int, default=10)
    parser.add_argument("--admissions", type=int, default=2000)
    options = parser.parse_args()
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    cluster = Cluster()
    with cluster.lock(exclusive=True):
        results = asyncio.run(measure(cluster, options))
    for name, value in results.items():
        print(f"{name}: {value}")


if __name__ == "__main__":
    main()
