"""Decides what rate a size holds, from what its proxy did. Locust's own times play no part: it waits for a core."""

import statistics
from typing import NamedTuple

from .results import NGINX, Section

BODIES = {"200 B": 200, "15 KB": 15_000}
RATES = (30, 100, 300, 1000, 2000)
#: Steps that two cores drive with ease, and that are long enough to outweigh a proxy's work at rest.
REFERENCE_RATES = (100, 300)

#: The most of its CPU limit that a size may use.
CPU_SHARE = 0.8
#: The most microseconds that it may spend inspecting, at p99.
OWN_P99 = 5000
#: The least of a step's rate that must arrive.
DRIVEN_SHARE = 0.95


class Capacity(NamedTuple):
    #: The highest step that was held, with all below it; 0 if none was.
    rate: int
    #: Why the next step was not held. None if there is no next step, or if the machine could not drive it.
    fault: str | None
    #: The rate at which the CPU for a request at that step would use `CPU_SHARE` of the limit.
    extrapolated: float


def case(body: str, rate: int) -> str:
    return f"{body} at {rate}/s"


def sizes(section: Section) -> list[str]:
    return list(section.facts)


def cores(section: Section, step: str, route: str) -> float:
    return statistics.median((each.cpu or 0) * each.rate / 1e6 for each in section.cases[step][route])


def fault(section: Section, step: str, route: str) -> str | None:
    """One error in any round counts. The other figures are the median round's."""
    if any(section.values(step, route, "errors")):
        return "errors"
    if section.median(step, route, "throttled_periods"):
        return "throttled"
    if cores(section, step, route) > CPU_SHARE * section.facts[route]["cpu_limit"]:
        return "CPU"
    if section.median(step, route, "own_p99") > OWN_P99:
        return "latency"
    return None


def is_driven(section: Section, body: str, rate: int) -> bool:
    """A route that falls behind through no fault of its proxy shows the machine's limit, which is the same for all."""
    step = case(body, rate)
    return step in section.cases and all(
        section.median(step, route, "rate") >= DRIVEN_SHARE * rate
        for route in section.cases[step]
        if route == NGINX or not fault(section, step, route)
    )


def capacity(section: Section, body: str, route: str) -> Capacity:
    held = Capacity(0, None, 0)
    for rate in RATES:
        step = case(body, rate)
        if route not in section.cases.get(step, {}):
            break
        if found := fault(section, step, route):
            return held._replace(fault=found)
        if not is_driven(section, body, rate):
            break
        usable = CPU_SHARE * section.facts[route]["cpu_limit"]
        held = Capacity(rate, None, usable * 1e6 / section.median(step, route, "cpu"))
    return held


def over_nginx(section: Section, body: str, route: str) -> list[float]:
    """The route's CPU for a request over nginx's, in each round of the reference steps."""
    steps = [step for rate in REFERENCE_RATES if route in section.cases.get(step := case(body, rate), {})]
    return [ratio for step in steps for ratio in section.ratios(step, route, NGINX)]
