"""Writes a day of signed records as the archive would have sealed them."""

import hashlib
import json
import random
from datetime import UTC, datetime
from pathlib import Path

import zstandard
from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

NAMESPACES, PODS_EACH, MINUTES = 10, 50, 24 * 60
#: The journal fills in about this long at this rate.
SEAL_MINUTES = 30
#: One request in this many is blocked, and one in ten calls a tool.
BLOCK_EVERY = 1000
PREFIX = "bench-archive-"


def _compact(value: object) -> str:
    return json.dumps(value, separators=(",", ":"))


def _time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat().replace("+00:00", "Z")


class Pod:
    def __init__(self, namespace: str, name: str, noise: random.Random) -> None:
        self.key = Ed25519PrivateKey.generate()
        self.chain = hashlib.sha256(self.key.public_key().public_bytes_raw()).hexdigest()[:16]
        self.namespace, self.name, self.noise = namespace, name, noise
        self.seq, self.hash, self.blocks = 0, "0" * 64, 0
        self.digest = "sha256:" + noise.randbytes(32).hex()

    def record(self, seconds: float) -> str:
        self.seq += 1
        is_blocked = self.noise.randrange(BLOCK_EVERY) == 0
        self.blocks += is_blocked
        fields: dict[str, object] = {
            "audit": 1,
            "chain": self.chain,
            "seq": self.seq,
            "id": self.noise.randbytes(8).hex(),
            "time": _time(seconds),
            "kind": "Http",
            "verdict": "Block" if is_blocked else "Allow",
            "pod": f"{self.namespace}/{self.name}",
            "host": "api.anthropic.com",
            "port": 443,
            "protocol": "anthropic",
            "method": "POST",
            "path": "/v1/messages",
            "status": 403 if is_blocked else 200,
            "conversation": f"{self.chain[:12]}{self.seq // 40:04x}",
            "model": "claude-sonnet-4-5",
            "inputTokens": self.noise.randrange(90_000),
            "outputTokens": self.noise.randrange(900),
        }
        if self.seq % 10 == 0:
            action = {"kind": "run", "target": "git status --short"}
            call = {"method": "tools/call", "name": "Bash", "actions": [action], "allowed": True}
            fields |= {"tool": "Bash", "tools": [call]}
        hashed = _compact(fields | {"policyDigest": self.digest, "prev": self.hash})[:-1]
        self.hash = hashlib.sha256(hashed.encode()).hexdigest()
        return f'{hashed},"hash":"{self.hash}"}}\n'

    def segment(self, start: int) -> str:
        records = [self.record(start + 60 * minute + self.noise.uniform(0, 59)) for minute in range(SEAL_MINUTES)]
        end = start + 60 * SEAL_MINUTES
        signature = self.key.sign(f"outrider-checkpoint 1 {self.chain} 1 {self.seq} {self.hash} {end}".encode())
        checkpoint = {"checkpoint": 1, "chain": self.chain, "first": 1, "seq": self.seq, "hash": self.hash}
        checkpoint |= {"time": _time(end), "key": self.key.public_key().public_bytes_raw().hex()}
        owner = {"namespace": self.namespace, "pod": self.name, "uid": self.chain, "labels": {"app": "agent"}}
        header = {"segment": 1, **owner, "checkpoint": checkpoint | {"signature": signature.hex()}}
        return _compact(header) + "\n" + "".join(records)


def write(folder: Path, end: int) -> list[Pod]:
    noise, everyone = random.Random(1), []
    for namespace in (f"{PREFIX}{number}" for number in range(NAMESPACES)):
        (folder / namespace).mkdir(parents=True)
        pods = [Pod(namespace, f"agent-{number}", noise) for number in range(PODS_EACH)]
        for start in range(end - 60 * MINUTES, end, 60 * SEAL_MINUTES):
            first, last = 1000 * start, 1000 * (start + 60 * SEAL_MINUTES)
            lines = "".join(pod.segment(start) for pod in pods)
            (folder / namespace / f"{last}-0-{first}-{last}.jsonl.zst").write_bytes(zstandard.compress(lines.encode()))
        everyone += pods
    return everyone
