"""Verifies a pod's audit log as an auditor would: from `kubectl logs`, against the operator's checkpoints."""

import tempfile
from pathlib import Path

from harness.pods import Pod
from harness.programs import Result, binary, run
from harness.waiting import eventually


def checkpoints(pod: Pod, covering: int) -> str:
    """Waits until the operator holds a checkpoint at or after that record, and returns all that it holds."""

    def stored() -> str | None:
        objects = pod.cluster.get("auditcheckpoints", namespace=pod.namespace)["items"]
        found = [c for item in objects if item["spec"]["pod"]["name"] == pod.name for c in item["spec"]["checkpoints"]]
        return (
            "".join(f"{c['line'].strip()}\n" for c in found) if any(c["sequence"] >= covering for c in found) else None
        )

    return eventually(stored, f"a checkpoint of record {covering}", timeout=180)


def verify(log: str, checkpoints: str) -> Result:
    with tempfile.TemporaryDirectory() as folder:
        files = Path(folder, "pod.log"), Path(folder, "given")
        for file, text in zip(files, (log, checkpoints), strict=True):
            file.write_text(text)
        return run(binary("outrider"), "audit", "verify", files[0], "--checkpoints", files[1], check=False)
