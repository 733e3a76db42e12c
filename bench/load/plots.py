"""Draws the sections whose shape says more than their figures."""

import statistics
from collections.abc import Callable
from pathlib import Path

import matplotlib
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, NullLocator

from . import capacity
from .hops import CONNECTIONS
from .markdown import duration
from .presets import DEFAULT, PRESETS
from .results import DIRECT, NGINX, OUTRIDER, Section

_GREY, _BLUE, _ORANGE, _GREEN = "#8a8f98", "#1f6fd0", "#e08a1e", "#2a9d6f"


def _peer(axes: Axes, section: Section) -> None:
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
    """The largest size is never throttled, so its line shows what any size needs."""
    largest = list(PRESETS)[-1]
    for route, label, colour in ((largest, OUTRIDER, _BLUE), (NGINX, NGINX, _GREY)):
        for body, style in zip(capacity.BODIES, ("o-", "s--"), strict=True):
            steps = {
                rate: capacity.case(body, rate) for rate in capacity.RATES if capacity.is_driven(section, body, rate)
            }
            steps = {rate: step for rate, step in steps.items() if route in section.cases[step]}
            cores = [capacity.cores(section, step, route) for step in steps.values()]
            axes.plot(list(steps), cores, style, color=colour, markersize=4, label=f"{label}, {body}")
    for size in PRESETS:
        limit = section.facts[size]["cpu_limit"]
        axes.axhline(limit, color=_ORANGE, linewidth=1)
        name = f"{size} (default)" if size == DEFAULT else size
        axes.annotate(f"limit of {name}", (0.01, limit), xycoords=("axes fraction", "data"), va="bottom", fontsize=9)
    axes.set(xscale="log", yscale="log", xlabel="Requests a second", title="Cores used in a pod, over TLS")
    axes.set_xlim(capacity.RATES[0] / 1.2, capacity.RATES[-1] * 1.2)
    axes.set_ylim(top=axes.get_ylim()[1] * 1.5)
    axes.set_xticks(capacity.RATES, [f"{rate:,}" for rate in capacity.RATES])
    axes.xaxis.set_minor_locator(NullLocator())
    axes.yaxis.set_major_formatter("{x:g}")


_PLOTS: dict[str, Callable[[Axes, Section], None]] = {"peer": _peer, "scaling": _scaling, "sizing": _sizing}


def draw(section: Section, folder: Path) -> str:
    """Writes the section's plot, and returns the Markdown that shows it on a page beside the folder."""
    figure = Figure(figsize=(7.5, 3.2 if section.name == "sizing" else 4), layout="constrained")
    axes = figure.subplots()
    _PLOTS[section.name](axes, section)
    axes.spines[["top", "right"]].set_visible(False)
    axes.yaxis.set_minor_locator(NullLocator())
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{section.name}.svg"
    with matplotlib.rc_context({"svg.hashsalt": "outrider", "svg.fonttype": "none"}):
        figure.savefig(path, metadata={"Date": None})
    return f"![{axes.get_title()}]({folder.name}/{path.name})"
