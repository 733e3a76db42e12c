"""Verifies a pod's audit log as an auditor would: against the checkpoints that the operator kept."""

import tempfile
from pathlib import Path

from harness.pods import Pod
from harness.programs import Result, binary, run
from harness.waiting import eventually


def checkpoints(pod: Pod, covering: int) -> str:
    """Waits until the operator holds a checkpoint at or after that record, and returns all that it holds."""

    def covered() -> bool:
        kept = [item["spec"] for item in pod.cluster.get("auditcheckpoints", namespace=pod.namespace)["items"]]
        own = [spec["checkpoints"] for spec in kept if spec["pod"]["name"] == pod.name]
        return any(checkpoint["sequence"] >= covering for stored in own for checkpoint in stored)

    eventually(covered, f"a checkpoint of record {covering}", timeout=180)
    return pod.cluster.plugin("checkpoints", pod.name, "-n", pod.namespace).stdout


def verify(log: str, checkpoints: str) -> Result:
    with tempfile.NamedTemporaryFile("w") as given:
        Path(given.name).write_text(checkpoints)
        return run(binary("outrider"), "audit", "verify", "-", "--checkpoints", given.name, stdin=log, check=False)
