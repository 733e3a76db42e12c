"""The policies that are measured, each with the guards that a run must first show to be on."""

from dataclasses import dataclass
from typing import Any

from .pod import payloads

Spec = dict[str, Any]

SECRET_COUNTS = (10, 100, 1000)


@dataclass(frozen=True)
class Policy:
    spec: Spec
    #: Keys of `pod.workloads.PROOFS`.
    guards: tuple[str, ...] = ()


def secret_name(count: int) -> str:
    return f"secrets-{count}"


def secret_values(count: int) -> dict[str, str]:
    return {f"key-{index}": value for index, value in enumerate(payloads.secrets(count))}


def _secrets_guard(count: int) -> Spec:
    return {"name": "secrets", "secrets": {"secretRefs": [{"name": secret_name(count)}]}, "action": "Tokenize"}


_PII = {"name": "pii", "pii": {}, "action": "Mask"}
_WASM = {"name": "wasm", "wasm": {"module": "builtin://prompt-injection"}, "action": "Block"}

NONE = Policy({"guards": []})
PII = Policy({"guards": [_PII]}, ("credentials", "pii"))
WASM = Policy({"guards": [_WASM]}, ("credentials", "injection"))
BOTH = Policy({"guards": [_PII, _WASM]}, ("credentials", "pii", "injection"))
WASM_AND_KEYS = Policy(
    {"guards": [{"name": "keys", "credentials": {}, "action": "Tokenize", "restoreInFiles": True}, _WASM]},
    ("credentials", "injection"),
)


def secrets(count: int) -> Policy:
    return Policy({"guards": [_secrets_guard(count)]}, ("credentials", "secrets"))


def tool_rules(count: int) -> Policy:
    """The default guards, and so many rules. The one that allows the calls is the last."""
    others = [
        {"name": f"rule-{i}", "tools": [f"*_{i}", "read_*"], "paths": [f"/srv/team-{i}/**"], "action": "Deny"}
        for i in range(count - 1)
    ]
    allowed = ["echo", "make", "lookup", "search*", "summarize", "read_*", "list_*"]
    rules = [*others, {"name": "work", "tools": allowed, "action": "Allow"}]
    return Policy({"tools": {"defaultAction": "Deny", "rules": rules}}, ("credentials", "tools"))


def all_native(host: str) -> Policy:
    """Every native guard on its usual phases, and egress rules that allow this host alone."""
    guards = [
        {"name": "credentials", "credentials": {}, "action": "Block"},
        _PII,
        {"name": "injection", "promptInjection": {}, "action": "Block"},
        {"name": "integrity", "toolIntegrity": {}, "action": "Block"},
        _secrets_guard(SECRET_COUNTS[0]),
    ]
    rules = [
        {"name": "upstream", "hosts": [host], "action": "Allow"},
        {"name": "no-pasting", "hosts": [host], "paths": ["/paste/**"], "action": "Deny"},
    ]
    egress = {"defaultAction": "Deny", "entropy": "Block", "rules": rules}
    return Policy({"egress": egress, "guards": guards}, ("credentials", "egress", "pii", "injection", "secrets"))
