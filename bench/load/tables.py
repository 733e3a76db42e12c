"""Turns each section's raw results into Markdown."""

import statistics
from collections.abc import Callable

from . import agreement, capacity, published, summary
from .markdown import duration, mebibytes, provenance, spread, table, times
from .results import DIRECT, GUARDED, NGINX, OUTRIDER, UNGUARDED, Section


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


def _over_nginx(section: Section) -> list[list[str]]:
    return [[case, spread(section.ratios(case, OUTRIDER, NGINX), times)] for case in section.cases]


def tls(section: Section) -> str:
    return f"{table(['Body', 'CPU over nginx'], _over_nginx(section))}\n\n{overhead(section)}"


def hop(section: Section) -> str:
    memory = {name: mebibytes(size) for name, size in section.facts[OUTRIDER].items()}
    return (
        f"{tls(section)}\n\nOutrider's resident memory peaks at {memory['start_memory']} as it starts, and is "
        f"{memory['idle_memory']} when idle. After its first requests it is {memory['used_memory']}, of which "
        f"{memory['own_memory']} is its own and the rest is the program's file, which the pods of a node share."
    )


def peer(section: Section) -> str:
    other = section.environment["peer"]
    rows = []
    for case in section.cases:
        pairs = zip(section.added(case, other, "p50"), section.added(case, OUTRIDER, "p50"), strict=True)
        rows.append([case, spread([theirs / max(ours, 1) for theirs, ours in pairs], times)])
    shown = "; ".join(f"{', '.join(guards)} in {route}" for route, guards in section.guards.items())
    ratios = table(["Body", f"{other}'s added p50 over Outrider's"], rows)
    return f"{ratios}\n\n{overhead(section)}\n\nGuards shown to be on: {shown}."


def download(section: Section) -> str:
    size = section.facts["file"]["bytes"]
    routes = (NGINX, UNGUARDED, GUARDED)
    rows = [
        [
            case,
            *(f"{size / section.median(case, route, 'cpu'):,.0f}" for route in routes),
            spread(section.ratios(case, GUARDED, UNGUARDED), times),
        ]
        for case in section.cases
    ]
    return table(["MB for each CPU second", *routes, "CPU, all guards over none"], rows)


def conversation(section: Section) -> str:
    [case] = section.cases
    rows = [
        [label, spread(section.added(case, route, "p50")), spread(section.values(case, route, "cpu"))]
        for label, route in (("No guard", UNGUARDED), ("Guarded", GUARDED))
    ]
    ratios = (spread(section.ratios(case, GUARDED, UNGUARDED, figure), times) for figure in ("cpu", "p50"))
    note = "With the guards a turn takes {} the CPU, and the whole call {} the time.".format(*ratios)
    return f"{table([case, 'Added p50', 'CPU'], rows)}\n\n{note}"


def stall(section: Section) -> str:
    rows = [
        [
            case,
            *(spread(section.values(case, route, "longest")) for route in (DIRECT, GUARDED)),
            duration(section.median(case, GUARDED, "cpu")) if routes[GUARDED][0].cpu else "",
        ]
        for case, routes in section.cases.items()
    ]
    return table(["Longest gap between tokens", "Direct", "All guards", "CPU for the body"], rows)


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


def _step(section: Section, step: str, route: str) -> str:
    if route not in section.cases[step]:
        return ""
    cpu = duration(section.median(step, route, "cpu"))
    if route == NGINX:
        return cpu
    fault = capacity.fault(section, step, route)
    return f"{cpu}, {duration(section.median(step, route, 'own_p99'))}" + (f", **{fault}**" if fault else "")


def _steps(section: Section) -> str:
    routes = [NGINX, *capacity.sizes(section)]
    rows = []
    for body in capacity.BODIES:
        for rate in capacity.RATES:
            if (step := capacity.case(body, rate)) in section.cases:
                label = step if capacity.is_driven(section, body, rate) else f"{step}, not driven"
                rows.append([label, *(_step(section, step, route) for route in routes)])
    return table(["Step", NGINX, *(f"`{route}`" for route in routes[1:])], rows)


def sizing(section: Section) -> str:
    held, memory = [], []
    for route, facts in section.facts.items():
        for body in capacity.BODIES:
            found, ratios = capacity.capacity(section, body, route), capacity.over_nginx(section, body, route)
            step = capacity.case(body, found.rate)
            figures = [duration(section.median(step, route, each)) for each in ("cpu", "own_mean") if found.rate]
            held.append(
                [
                    f"`{route}`",
                    body,
                    found.fault or "not reached",
                    f"{found.rate:,}/s",
                    *(figures or ["", ""]),
                    spread(ratios, times) if ratios else "",
                    f"{found.extrapolated:,.0f}/s",
                ]
            )
        used = [mebibytes(facts[kind]) for kind in ("working_set", "rss")]
        memory.append([f"`{route}`", str(summary.limits(section, route)), *used, published.SIZING.get(route, "")])
    head = ["Size", "Body", "Its limit", "Holds", "CPU", "Inspecting, mean", "CPU over nginx", "Extrapolated"]
    return "\n\n".join(
        [
            table(head, held, labels=3),
            "Each step, as CPU for a request and the bound on inspection at p99:",
            _steps(section),
            "Memory, from the kubelet at the end, and the row of Pipelock's sizing table for a like size:",
            table(["Size", "Limits", "Working set", "Anonymous memory", "Published"], memory, labels=2),
        ]
    )


def runs(section: Section) -> str:
    rows = [
        [figure, *(f"{value:,.0f}/s" if agreement.HOLDS in figure else times(value) for value in values.values())]
        for figure, values in section.facts.items()
    ]
    found = agreement.disagreements(section)
    verdict = "\n".join(["The runs disagree:\n", *(f"- {each}" for each in found)]) if found else "The runs agree."
    return f"{table(['Figure', *next(iter(section.facts.values()))], rows)}\n\n{verdict}"


_TABLES: dict[str, Callable[[Section], str]] = {
    each.__name__: each for each in (hop, tls, peer, download, conversation, stall, scaling, sizing)
} | {"agreement": runs}


def render(section: Section) -> str:
    return f"{_TABLES.get(section.name, overhead)(section)}\n\n{provenance(section)}"
