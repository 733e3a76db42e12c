"""The chart's sizes, read from its values so that the benchmark measures what is shipped."""

from collections.abc import Mapping
from typing import NamedTuple

import yaml

from harness.cluster import CHART

MIB = 1 << 20


class Limits(NamedTuple):
    #: Cores.
    cpu: float
    #: Bytes.
    memory: int

    @classmethod
    def parse(cls, limits: Mapping[str, str]) -> "Limits":
        """From a container's `resources.limits`."""
        cpu, memory = str(limits["cpu"]), limits["memory"]
        cores = int(cpu[:-1]) / 1000 if cpu.endswith("m") else float(cpu)
        return cls(cores, int(memory[:-2]) * {"Mi": MIB, "Gi": MIB << 10}[memory[-2:]])

    def __str__(self) -> str:
        return f"{self.cpu:g} CPU, {self.memory // MIB} MiB"


_SIDECAR = yaml.safe_load((CHART / "values.yaml").read_text())["sidecar"]

#: By name, the smallest first.
PRESETS = dict(
    sorted(((name, Limits.parse(size["limits"])) for name, size in _SIDECAR["sizes"].items()), key=lambda pair: pair[1])
)
DEFAULT: str = _SIDECAR["size"]
