"""What a run measures and how long it takes, and the raw results as they are kept: one JSON file for each section."""

import dataclasses
import datetime
import json
import os
import platform
import statistics
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from harness.programs import PROFILE, ROOT, run

#: The route with no proxy on it, against which the others are compared round by round.
DIRECT = "direct"


@dataclass(frozen=True)
class Form:
    name: str
    rounds: int
    #: Calls in a round of a small workload. Larger ones make fewer.
    calls: int
    #: The length of a round that is set by time.
    seconds: float

    @property
    def is_smoke(self) -> bool:
        return self.name == "smoke"


FULL = Form("full", rounds=3, calls=500, seconds=2)
QUICK = Form("quick", rounds=3, calls=200, seconds=1)
SMOKE = Form("smoke", rounds=1, calls=3, seconds=0.3)


@dataclass
class Round:
    """Times are in microseconds. `cpu` is the proxy's, for one request."""

    requests: int
    errors: int
    seconds: float
    mean: float
    p50: float
    p95: float
    p99: float
    cpu: float | None = None
    throttled_periods: int | None = None

    @property
    def rate(self) -> float:
        return self.requests / self.seconds


@dataclass
class Section:
    name: str
    #: Rounds by case, then by route.
    cases: dict[str, dict[str, list[Round]]] = field(default_factory=dict)
    #: What each route was shown to stop, before it was measured.
    guards: dict[str, list[str]] = field(default_factory=dict)
    #: Figures that belong to a route as a whole.
    facts: dict[str, dict[str, float]] = field(default_factory=dict)
    environment: dict[str, str] = field(default_factory=dict)

    def add(self, case: str, route: str, measured: Round) -> None:
        self.cases.setdefault(case, {}).setdefault(route, []).append(measured)

    def values(self, case: str, route: str, figure: str) -> list[float]:
        return [getattr(each, figure) for each in self.cases[case][route]]

    def median(self, case: str, route: str, figure: str) -> float:
        return statistics.median(self.values(case, route, figure))

    def added(self, case: str, route: str, figure: str) -> list[float]:
        """In each round, how much the route's figure is above the direct one's."""
        pairs = zip(self.values(case, route, figure), self.values(case, DIRECT, figure), strict=True)
        return [through - direct for through, direct in pairs]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        exact = json.dumps(dataclasses.asdict(self))
        rounded = json.loads(exact, parse_float=lambda text: float(f"{float(text):.5g}"))
        (folder / f"{self.name}.json").write_text(json.dumps(rounded, indent=1) + "\n")

    @classmethod
    def load(cls, path: Path) -> "Section":
        fields: dict[str, Any] = json.loads(path.read_text())
        for routes in fields["cases"].values():
            for route, rounds in routes.items():
                routes[route] = [Round(**each) for each in rounds]
        return cls(**fields)


def environment(form: Form) -> dict[str, str]:
    cpu = Path("/proc/cpuinfo").read_text().partition("model name")[2].partition("\n")[0].strip("\t :")
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / (1 << 30)
    commit = run("git", "-C", ROOT, "rev-parse", "--short", "HEAD", check=False).stdout.strip()
    return {
        "date": datetime.date.today().isoformat(),
        "form": f"{form.name}, {form.rounds} rounds",
        "hardware": f"{os.cpu_count()} cores of {cpu or platform.machine()}, {memory:.0f} GiB",
        "kernel": f"Linux {platform.release().partition('-')[0]}",
        "outrider": f"Outrider {commit}, {PROFILE} build",
    }
