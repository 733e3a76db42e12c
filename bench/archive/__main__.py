"""Times `kubectl outrider audit` over a day of 500 pods at a request a minute, chains verified."""

import json
import re
import statistics
import tempfile
import time
from pathlib import Path

from archive import day
from harness import archive
from harness.cluster import Cluster
from harness.programs import run, tool
from harness.waiting import eventually

ROUNDS = 5


def measure(cluster: Cluster, pods: list[day.Pod]) -> None:
    searches = {
        "all namespaces, blocks": (["-A", "--verdict", "Block", "--pod", "agent-*"], sum(pod.blocks for pod in pods)),
        "all namespaces, a tool": (["-A", "--tool", "Bash", "--pod", "agent-*"], len(pods) * day.MINUTES // 10),
        "all namespaces, everything": (["-A", "--pod", "agent-*"], len(pods) * day.MINUTES),
        "one pod": (["-n", pods[0].namespace, "--pod", pods[0].name], day.MINUTES),
    }
    eventually(lambda: cluster.plugin("audit", check=False).returncode == 0, "the archive to open")
    for name, (args, expected) in searches.items():
        times = []
        for _ in range(ROUNDS):
            started = time.monotonic()
            said = cluster.plugin("audit", "--since", "25h", "-l", "app=agent", *args).stderr
            times.append(time.monotonic() - started)
            counts = re.search(r"that match: (\d+).* verified: (\d+)", said)
            assert counts and int(counts[1]) == expected, said
        seconds, steps = {"median": statistics.median(times), "most": max(times)}, said.count("Searching")
        print(json.dumps({"search": name, "seconds": seconds, "verified": counts and counts[2], "progress": steps}))


def main() -> None:
    cluster = Cluster()
    records = f"{archive.folder(cluster)}/records"
    with cluster.lock(exclusive=True), tempfile.TemporaryDirectory() as scratch:
        pods = day.write(Path(scratch), int(time.time()) - 60)
        print(f"{sum(file.stat().st_size for file in Path(scratch).glob('*/*')) >> 20} MiB for the day", flush=True)
        try:
            with archive.stopped(cluster):
                cluster.on_node("mkdir", "-p", records)
                run(tool("docker"), "cp", f"{scratch}/.", f"{cluster.node}:{records}")
                cluster.on_node("chown", "-R", "65532:65532", records)
            measure(cluster, pods)
        finally:
            with archive.stopped(cluster):
                cluster.on_node("sh", "-c", f"rm -rf {records}/{day.PREFIX}*")


if __name__ == "__main__":
    main()
