"""Checks that several runs tell the same story about sizes and about CPU against nginx."""

import itertools
import statistics
from collections.abc import Sequence
from pathlib import Path

from . import capacity
from .presets import DEFAULT, PRESETS
from .results import NGINX, OUTRIDER, Section

#: How far the greatest of the runs' ratios to nginx may be above the least.
TOLERANCE = 0.2
HOLDS = "holds"

_ON_LOOPBACK = {"hop": "plain HTTP", "tls": "TLS"}


def _holds(size: str, body: str) -> str:
    return f"`{size}` {HOLDS}, {body}"


def _figures(run: Path) -> dict[str, float]:
    sizing = Section.load(run / "sizing.json")
    figures: dict[str, float] = {
        _holds(size, body): capacity.capacity(sizing, body, size).rate
        for size in capacity.sizes(sizing)
        for body in capacity.BODIES
    }
    for body in capacity.BODIES:
        ratios = capacity.over_nginx(sizing, body, DEFAULT)
        figures[f"CPU over nginx's in a `{DEFAULT}` pod, {body}"] = statistics.median(ratios) if ratios else 0
    for name, wire in _ON_LOOPBACK.items():
        section = Section.load(run / f"{name}.json")
        for case in section.cases:
            ratios = section.ratios(case, OUTRIDER, NGINX)
            figures[f"CPU over nginx's on loopback, {wire}, {case}"] = statistics.median(ratios)
    return figures


def compare(runs: Sequence[Path]) -> Section:
    """Its facts are each figure's value in each run."""
    section = Section("agreement", environment=Section.load(runs[-1] / "sizing.json").environment)
    for number, run in enumerate(runs, 1):
        for figure, value in _figures(run).items():
            section.facts.setdefault(figure, {})[f"Run {number}"] = value
    return section


def disagreements(section: Section) -> list[str]:
    found = []
    steps = (0, *capacity.RATES)
    for figure, runs in section.facts.items():
        least, most = min(runs.values()), max(runs.values())
        if not least:
            found.append(f"{figure}: nothing in some run")
        elif HOLDS in figure and steps.index(most) - steps.index(least) > 1:
            found.append(f"{figure}: from {least:,.0f} to {most:,.0f} a second, more than one step")
        elif HOLDS not in figure and most / least > 1 + TOLERANCE:
            found.append(f"{figure}: from {least:.2f} to {most:.2f}, more than {TOLERANCE:.0%} apart")
    for body, (smaller, larger) in itertools.product(capacity.BODIES, itertools.pairwise(PRESETS)):
        for run, rate in section.facts[_holds(larger, body)].items():
            if rate < section.facts[_holds(smaller, body)][run]:
                found.append(f"{run}, {body}: `{larger}` holds less than `{smaller}`")
    return found
