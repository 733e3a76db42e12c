"""What a run measures and how long it takes, and the raw results as they are kept: one JSON file for each section."""

import dataclasses
import datetime
import json
import os
import platform
import statistics
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypeVar

from harness.programs import BUILD, IS_PGO, PROFILE, ROOT, binary, run

#: The route with no proxy on it, against which the others are compared round by round.
DIRECT = "direct"
NGINX = "nginx"
OUTRIDER = "Outrider"
GUARDED = "all guards"
UNGUARDED = "no guard"

T = TypeVar("T")


class WrongReply(AssertionError):
    """A guard was off, or a reply was not what the workload expects."""


def in_turns(routes: Sequence[T], rounds: int) -> Iterator[T]:
    """Each route once in every round, in an order that rotates."""
    for number in range(rounds):
        first = number % len(routes)
        yield from (*routes[first:], *routes[:first])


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

    @property
    def is_full(self) -> bool:
        return self.name == "full"


FULL = Form("full", rounds=3, calls=500, seconds=2)
QUICK = Form("quick", rounds=3, calls=150, seconds=1)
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
    longest: float | None = None
    #: From the proxy's own histogram of the time spent inspecting: its mean, and the bucket's bound at p99.
    own_mean: float | None = None
    own_p99: float | None = None

    @classmethod
    def of(cls, seconds: Sequence[float], cpu_seconds: float | None) -> "Round":
        """From the time of each request, and the proxy's CPU for all of them."""
        times = [each * 1e6 for each in seconds]
        cuts = statistics.quantiles(times * 2, n=100, method="inclusive")
        cpu = None if cpu_seconds is None else cpu_seconds * 1e6 / len(times)
        mean = statistics.fmean(times)
        return cls(len(times), 0, sum(seconds), mean, cuts[49], cuts[94], cuts[98], cpu, longest=max(times))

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

    def ratios(self, case: str, route: str, base: str, figure: str = "cpu") -> list[float]:
        """In each round, the route's figure over another route's."""
        pairs = zip(self.values(case, route, figure), self.values(case, base, figure), strict=True)
        return [ours / theirs for ours, theirs in pairs]

    def save(self, folder: Path) -> None:
        folder.mkdir(parents=True, exist_ok=True)
        fields = dataclasses.asdict(self, dict_factory=lambda pairs: {k: v for k, v in pairs if v is not None})
        exact = json.dumps(fields)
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
    program = binary("outrider")
    built = f"Outrider {commit}, {PROFILE} build{' with PGO' * IS_PGO}" if program.parent == BUILD else str(program)
    return {
        "date": datetime.date.today().isoformat(),
        "form": f"{form.name}, {form.rounds} rounds",
        "hardware": f"{os.cpu_count()} cores of {cpu or platform.machine()}, {memory:.0f} GiB",
        "kernel": f"Linux {platform.release().partition('-')[0]}",
        "outrider": built,
    }
