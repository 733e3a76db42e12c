"""Draws the sections whose shape says more than their figures."""

import statistics
from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from . import sizing
from .loopback import CONNECTIONS, NGINX, OUTRIDER
from .results import DIRECT, Section
from .tables import duration

_GREY, _BLUE, _ORANGE, _GREEN, _PURPLE = "#8a8f98", "#1f6fd0", "#e08a1e", "#2a9d6f", "#8e5bc4"


def _hop(axes: Axes, section: Section) -> None:
    routes = [route for route in next(iter(section.cases.values())) if route != DIRECT]
    width = 0.8 / len(routes)
    for index, route in enumerate(routes):
        rounds = [[max(value, 1) for value in section.added(case, route, "p50")] for case in section.cases]
        middles = [statistics.median(values) for values in rounds]
        bars = axes.bar(
            [case + (index - (len(routes) - 1) / 2) * width for case in range(len(rounds))],
            middles,
            width * 0.92,
            yerr=[
                [abs(end(each) - middle) for each, middle in zip(rounds, middles, strict=True)] for end in (min, max)
            ],
            color={NGINX: _GREY, OUTRIDER: _BLUE}.get(route, _ORANGE),
            label={NGINX: "nginx, scanning nothing", OUTRIDER: "Outrider, all guards and audit"}.get(route, route),
        )
        axes.bar_label(bars, [duration(middle) for middle in middles], padding=2, fontsize=9)
    axes.set_xticks(range(len(section.cases)), list(section.cases))
    axes.set(yscale="log", title="Latency added to a request (median; log scale)")
    axes.set_ylim(10, axes.get_ylim()[1] * 2)
    axes.yaxis.set_major_formatter(FuncFormatter(lambda value, _: duration(value)))


def _scaling(axes: Axes, section: Section) -> None:
    counts = [count for count in CONNECTIONS if f"200 B, {count}" in section.cases]
    for route, colour in zip(next(iter(section.cases.values())), (_GREY, _BLUE, _GREEN), strict=True):
        rounds = [section.values(f"200 B, {count}", route, "rate") for count in counts]
        axes.plot(counts, [statistics.median(each) for each in rounds], "o-", color=colour, label=route)
        axes.fill_between(counts, list(map(min, rounds)), list(map(max, rounds)), color=colour, alpha=0.15, linewidth=0)
    axes.set(xscale="log", xlabel="Connections", title="Requests a second, 200 B each way", ylim=(0, None))
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.yaxis.set_major_formatter("{x:,.0f}")


def _sizing(axes: Axes, section: Section) -> None:
    for route, colour in zip(section.facts, (_BLUE, _GREEN, _ORANGE, _PURPLE), strict=True):
        for body, style in zip(sizing.BODIES, ("o-", "o:"), strict=True):
            cases = [sizing.case(body, rate) for rate in sizing.RATES]
            cases = [case for case in cases if route in section.cases.get(case, {})]
            rates = [section.median(case, route, "rate") for case in cases]
            cores = [section.median(case, route, "cpu") * rate / 1e6 for case, rate in zip(cases, rates, strict=True)]
            axes.plot(rates, cores, style, color=colour, label=route if style == "o-" else None)
    axes.set(xlabel="Requests a second", title="Cores used over TLS (solid: 200 B; dotted: 15 KB)", ylim=(0, None))


_PLOTS: dict[str, Callable[[Axes, Section], None]] = {"hop": _hop, "scaling": _scaling, "sizing": _sizing}


def draw(section: Section, folder: Path) -> tuple[str, Path] | None:
    """Writes the section's plot, if it has one, and returns its title and file."""
    if section.name not in _PLOTS:
        return None
    figure = Figure(figsize=(7.5, 4), layout="constrained")
    axes = figure.subplots()
    _PLOTS[section.name](axes, section)
    axes.spines[["top", "right"]].set_visible(False)
    axes.yaxis.set_minor_locator(NullLocator())
    figure.legend(loc="outside lower center", ncols=2 if section.name == "sizing" else 3, frameon=False)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{section.name}.svg"
    with matplotlib.rc_context({"svg.hashsalt": "outrider", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
    return axes.get_title(), path
