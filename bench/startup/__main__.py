"""Measures what injection adds to a pod: the time until it is ready, its disk, and Warning Events.

The kubelet looks at containers once a second, so each pod is created at another point of that second. It prints the
table for docs/performance.md, and fails if the disk is over 4 MiB or a start left a warning.
"""

import argparse
import json
import statistics
import sys
import time

import httpx

from harness import footprint
from harness.cluster import Cluster, Object
from harness.namespace import agent_pod, fresh_namespace
from harness.programs import PROFILE
from scale.__main__ import api_client


def seconds_until_ready(api: httpx.Client, namespace: str, manifest: Object) -> float:
    pods = f"/api/v1/namespaces/{namespace}/pods"
    query = {"watch": "true", "fieldSelector": f"metadata.name={manifest['metadata']['name']}", "timeoutSeconds": "180"}
    with api.stream("GET", pods, params=query, timeout=180) as watch:
        started = time.perf_counter()
        api.post(pods, json=manifest).raise_for_status()
        for line in watch.iter_lines():
            conditions = json.loads(line)["object"]["status"].get("conditions", [])
            if any((each["type"], each["status"]) == ("Ready", "True") for each in conditions):
                return time.perf_counter() - started
    sys.exit("A pod was not ready in three minutes.")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m startup", description=__doc__)
    parser.add_argument("--rounds", type=int, default=10)
    rounds, cluster = parser.parse_args().rounds, Cluster()
    times: dict[bool, list[float]] = {False: [], True: []}
    disk, warnings = 0, []
    with cluster.lock(exclusive=True), fresh_namespace(cluster) as namespace, api_client(cluster) as api:
        for number in range(rounds):
            for guarded, seconds in times.items():
                pod = namespace.pod(f"pod-{number}-{int(guarded)}")
                time.sleep(number / rounds)
                seconds.append(seconds_until_ready(api, namespace.name, agent_pod(pod.name, inject=guarded)))
                if guarded:
                    disk = max(disk, footprint.disk_bytes(pod))
                    warnings += footprint.warnings(pod)
                pod.delete()
    print(f"{PROFILE} build, {rounds} rounds\n\n| Until ready | Plain | Guarded | Added |\n| --- | --: | --: | --: |")
    for name, figure in (("Median", statistics.median), ("Mean", statistics.fmean)):
        plain, guarded_seconds = figure(times[False]), figure(times[True])
        print(f"| {name} | {plain:.2f} s | {guarded_seconds:.2f} s | {guarded_seconds - plain:.2f} s |")
    print(f"\nDisk: {disk / (1 << 20):.1f} MiB. Warning Events: {', '.join(warnings) or 'none'}.")
    if disk > 4 << 20 or warnings:
        sys.exit("A guarded pod took more than 4 MiB, or its start left a warning.")


if __name__ == "__main__":
    main()
