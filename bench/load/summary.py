"""The answers at the top of the page and in the README: what a call costs, and which size to pick."""

import statistics
from collections.abc import Sequence

from . import capacity
from .markdown import duration, provenance, table
from .presets import DEFAULT, Limits
from .results import GUARDED, NGINX, OUTRIDER, UNGUARDED, Section


def _middle(microseconds: Sequence[float]) -> str:
    return duration(statistics.median(microseconds))


def _cost(work: str, section: Section, case: str, route: str, base: str) -> list[str]:
    added = _middle(section.added(case, route, "p50"))
    whose = "nginx's" if base == NGINX else "that with no guard"
    ratio = f"{statistics.median(section.ratios(case, route, base)):.1f}× {whose}"
    return [work, added, duration(section.median(case, route, "cpu")), ratio]


def costs(tls: Section, conversation: Section, download: Section, stall: Section) -> str:
    [turn], (_, fetch), (_, beside) = conversation.cases, download.cases, stall.cases
    rows = [_cost(f"A call, {case}", tls, case, OUTRIDER, NGINX) for case in list(tls.cases)[:2]]
    rows.append(_cost(f"{turn}, with a key in it and a WASM guard", conversation, turn, GUARDED, UNGUARDED))
    rows.append(_cost(f"A download of {fetch}", download, fetch, GUARDED, UNGUARDED))
    gap = _middle(stall.values(beside, GUARDED, "longest"))
    note = f"{beside} on `{DEFAULT}`, another stream's longest gap between tokens is {gap}."
    return f"{table(['Work', 'Added latency', 'CPU', 'CPU, compared'], rows)}\n\n{note}"


def limits(sizing: Section, route: str) -> Limits:
    return Limits(sizing.facts[route]["cpu_limit"], int(sizing.facts[route]["memory_limit_mib"]) << 20)


def _held(sizing: Section, body: str, route: str) -> str:
    held = capacity.capacity(sizing, body, route)
    if not held.rate:
        return "none"
    if held.fault:
        return f"{held.rate:,}/s"
    return f"{held.rate:,}/s or more; {float(f'{held.extrapolated:.2g}'):,.0f}/s extrapolated"


def sizes(sizing: Section) -> str:
    rows = [
        [
            f"`{route}`" + " (default)" * (route == DEFAULT),
            str(limits(sizing, route)),
            *(_held(sizing, body, route) for body in capacity.BODIES),
        ]
        for route in capacity.sizes(sizing)
    ]
    return table(["Size", "Limits", *(f"Holds, {body} each way" for body in capacity.BODIES)], rows, labels=2)


def peer(section: Section) -> str:
    other = section.environment["peer"]
    routes = {OUTRIDER: OUTRIDER, "nginx, scanning nothing": NGINX, other: other}
    rows = [
        [case, *(_middle(section.added(case, route, "p50")) for route in routes.values())]
        for case in list(section.cases)[:2]
    ]
    return f"{table(['Added latency, plain HTTP', *routes], rows)}\n\n{provenance(section)}"
