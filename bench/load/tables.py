"""Turns each section's raw results into Markdown."""

import itertools
import statistics
from collections.abc import Callable, Iterable, Sequence

from . import published, sizing
from .loopback import NGINX, OUTRIDER
from .results import DIRECT, Section


def table(head: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """The first columns are labels, and the others are set to the right."""
    rule = ["---"] * labels + ["--:"] * (len(head) - labels)
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *rows])


def duration(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if abs(microseconds) >= size:
            return f"{microseconds / size:.3g} {unit}"
    return f"{round(microseconds)} µs"


def spread(values: Sequence[float], show: Callable[[float], str] = duration) -> str:
    middle = show(statistics.median(values))
    return f"{middle} ({show(min(values))} to {show(max(values))})" if len(values) > 1 else middle


def _added(section: Section, case: str, route: str) -> list[str]:
    tails = [duration(statistics.median(section.added(case, route, figure))) for figure in ("p95", "p99")]
    cpu = duration(section.median(case, route, "cpu")) if section.cases[case][route][0].cpu is not None else ""
    return [
        spread(section.added(case, route, "p50")),
        *(tails if section.cases[case][route][0].requests > 1 else ["", ""]),
        cpu,
    ]


def overhead(section: Section) -> str:
    theirs = published.OVERHEAD.get(section.name)
    head = ["Workload", "Route", "Direct p50", "Added p50", "p95", "p99", "CPU"]
    rows = []
    for case, routes in section.cases.items():
        for index, route in enumerate(route for route in routes if route != DIRECT):
            direct = duration(section.median(case, DIRECT, "p50"))
            row = ["" if index else case, route, "" if index else direct, *_added(section, case, route)]
            rows.append([*row, theirs.get((case, route), "")] if theirs else row)
    return table([*head, "Published"] if theirs else head, rows, labels=2)


def _ratios(ours: Sequence[float], theirs: Sequence[float]) -> list[float]:
    return [a / max(b, 1) for a, b in zip(ours, theirs, strict=True)]


def _times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"


def hop(section: Section) -> str:
    peer = section.environment.get("peer")
    head = ["Body", "Outrider's CPU over nginx's"] + ([f"{peer}'s added p50 over Outrider's"] if peer else [])
    rows = []
    for case in section.cases:
        ratios = [_ratios(section.values(case, OUTRIDER, "cpu"), section.values(case, NGINX, "cpu"))]
        if peer:
            ratios.append(_ratios(section.added(case, peer, "p50"), section.added(case, OUTRIDER, "p50")))
        rows.append([case, *(spread(each, _times) for each in ratios)])
    shown = "; ".join(f"{', '.join(guards)} in {route}" for route, guards in section.guards.items())
    memory = {name: f"{size / (1 << 20):.1f} MiB" for name, size in section.facts[OUTRIDER].items()}
    notes = (
        f"Guards shown to be on: {shown}. Outrider's resident memory peaks at {memory['start_memory']} as it starts, "
        f"and is {memory['idle_memory']} when idle. After those probes it is {memory['used_memory']}, of which "
        f"{memory['own_memory']} is its own and the rest is the program's file, which the pods of a node share."
    )
    return "\n\n".join([table(head, rows), overhead(section), notes])


def scaling(section: Section) -> str:
    routes = list(next(iter(section.cases.values())))
    rows = [
        [
            case,
            *(
                f"{spread(section.values(case, route, 'rate'), '{:,.0f}'.format)}, "
                f"{duration(section.median(case, route, 'p99'))}, {duration(section.median(case, route, 'cpu'))}"
                for route in routes
            ),
            published.SCALING.get(case, ""),
        ]
        for case in section.cases
    ]
    return table(["Body, connections", *routes, "Published"], rows)


def _held(section: Section, body: str, route: str, cpu_limit: float) -> list[str]:
    rate = max(itertools.takewhile(lambda rate: sizing.holds(section, body, rate, route), sizing.RATES), default=0)
    if not rate:
        return ["none", "", "", ""]
    case = sizing.case(body, rate)
    cpu = section.median(case, route, "cpu")
    top = " or more" if rate == sizing.RATES[-1] else ""
    return [
        f"{rate:,}/s{top}",
        spread(section.added(case, route, "p99")),
        duration(cpu),
        f"{cpu_limit * 1e6 / cpu:,.0f}/s",
    ]


def sizes(section: Section) -> str:
    limits = {route: cpu for route, (cpu, _) in (sizing.SIDECARS | sizing.SHARED).items()}
    held = table(
        ["Size", "Body", "Holds", "Added p99", "CPU", "CPU-bound ceiling (extrapolated)"],
        ([route, body, *_held(section, body, route, cpu)] for route, cpu in limits.items() for body in sizing.BODIES),
        labels=2,
    )
    kubelet = table(
        ["Size", "Working set", "Anonymous memory", "Throttled periods", "Published"],
        (
            [
                route,
                *(f"{facts[kind] / (1 << 20):.1f} MiB" for kind in ("working_set", "rss")),
                f"{facts['throttled_periods']:.0f} of {facts['periods']:.0f}",
                published.SIZING[route],
            ]
            for route, facts in section.facts.items()
        ),
    )

    def step(case: str, route: str) -> str:
        if route not in section.cases[case]:
            return ""
        cores = section.median(case, route, "cpu") * section.median(case, route, "rate") / 1e6
        faults = {"errors": "errors", "throttled_periods": "throttled"}
        counts = [f", {n} {word}" for key, word in faults.items() if (n := sum(section.values(case, route, key)))]
        return f"{cores:.3f}, {duration(statistics.median(section.added(case, route, 'p99')))}{''.join(counts)}"

    steps = table(["Step", *limits], ([case, *(step(case, route) for route in limits)] for case in section.cases))
    return "\n\n".join(
        [
            held,
            "From the kubelet after the last step, so the throttling includes the steps that a size did not hold:",
            kubelet,
            "Each step, as cores used and added p99:",
            steps,
        ]
    )


def render(section: Section) -> str:
    body = {"hop": hop, "scaling": scaling, "sizing": sizes}.get(section.name, overhead)(section)
    return f"{body}\n\n<sub>{'; '.join(section.environment.values())}</sub>"
