"""The policies that we ship, read from where a user would copy them."""

import re
from collections.abc import Iterable
from typing import Any

import yaml

from harness.programs import ROOT

Spec = dict[str, Any]


def readme() -> Spec:
    blocks = re.findall(r"^```yaml\n(.*?)^```", (ROOT / "README.md").read_text(), re.DOTALL | re.MULTILINE)
    return _spec(next(block for block in blocks if "kind: GuardPolicy" in block))


def example() -> Spec:
    return _spec((ROOT / "examples/support-agent.yaml").read_text())


def coding_agent(workspace: str) -> Spec:
    """The example, for a checkout in another folder."""
    return _spec((ROOT / "examples/coding-agent.yaml").read_text().replace("/workspace", workspace))


def allowing(spec: Spec, hosts: Iterable[str], ports: Iterable[int]) -> Spec:
    """The policy with one more egress rule, and nothing else changed."""
    rule = {"name": "added", "hosts": list(hosts), "ports": list(ports), "action": "Allow"}
    return spec | {"egress": spec["egress"] | {"rules": [*spec["egress"]["rules"], rule]}}


def _spec(policy: str) -> Spec:
    spec: Spec = yaml.safe_load(policy)["spec"]
    return spec
