"""Verifies a pod's audit log as an auditor would: against the checkpoints that the operator kept."""

import tempfile
from collections.abc import Sequence
from pathlib import Path

from harness.pods import SIDECAR, Pod
from harness.programs import Result, binary, run
from harness.waiting import eventually


def checkpoints(pod: Pod, covering: int) -> str:
    """Waits until the operator holds a checkpoint at or after that record, and returns all that it holds."""

    def covered() -> bool:
        kept = [item["spec"] for item in pod.cluster.get("auditcheckpoints", namespace=pod.namespace)["items"]]
        own = [spec["checkpoints"] for spec in kept if spec["pod"]["name"] == pod.name]
        return any(checkpoint["sequence"] >= covering for each in own for checkpoint in each)

    eventually(covered, f"a checkpoint of record {covering}", timeout=180)
    return pod.cluster.plugin("checkpoints", pod.name, "-n", pod.namespace).stdout


def verify(logs: Sequence[str], checkpoints: str, *options: str) -> Result:
    """`logs` are the parts of one log, oldest first."""
    with tempfile.TemporaryDirectory() as folder:
        signed = Path(folder, "checkpoints")
        signed.write_text(checkpoints)
        files = [Path(folder, f"part-{number}") for number in range(len(logs))]
        for file, log in zip(files, logs, strict=True):
            file.write_text(log)
        return run(binary("outrider"), "audit", "verify", *files, "--checkpoints", signed, *options, check=False)


def stored(pod: Pod) -> str:
    """The audit files in the sidecar's state volume, which outlive its container and the kubelet's rotation."""
    oldest_first = 'cd "$0" && cat $(ls -r audit.jsonl.[0-9] 2>/dev/null) audit.jsonl'
    return pod.cluster.on_node("sh", "-c", oldest_first, pod.state_folder()).stdout


def check_stored(pod: Pod, to_the_end: bool = True) -> None:
    """Requires that the files verify. `to_the_end` first waits, up to 30 s, for a checkpoint of the latest record."""
    records = eventually(pod.audit, "a record in the sidecar's log") if to_the_end else []
    latest = max((record["seq"] for record in records), default=1)
    signed = checkpoints(pod, latest)
    result = verify([stored(pod)], signed)
    assert result.returncode == 0, result.stdout + result.stderr


def check_printed_across_restart(pod: Pod) -> None:
    """Requires that `kubectl logs` of the last container and of this one verify as one chain."""
    signed = checkpoints(pod, 1)
    # The chain may have begun in an earlier container, or in a log that the kubelet has rotated.
    result = verify([pod.logs(SIDECAR, "--previous"), pod.logs()], signed, "--partial")
    assert result.returncode == 0, result.stdout + result.stderr
