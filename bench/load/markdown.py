"""Writes figures and tables as the page shows them."""

import statistics
from collections.abc import Callable, Iterable, Sequence

from .results import Section


def table(head: Sequence[str], rows: Iterable[Sequence[str]], labels: int = 1) -> str:
    """The first columns are labels, and the others are set to the right."""
    rule = ["---"] * labels + ["--:"] * (len(head) - labels)
    return "\n".join(f"| {' | '.join(row)} |" for row in [head, rule, *rows])


def duration(microseconds: float) -> str:
    for unit, size in (("s", 1e6), ("ms", 1e3)):
        if abs(microseconds) >= 0.9995 * size:
            return f"{microseconds / size:.3g} {unit}"
    return f"{round(microseconds)} µs"


def times(ratio: float) -> str:
    return f"{ratio:,.0f}×" if ratio >= 100 else f"{ratio:.3g}×"


def mebibytes(size: float) -> str:
    return f"{size / (1 << 20):.1f} MiB"


def spread(values: Sequence[float], show: Callable[[float], str] = duration) -> str:
    middle = show(statistics.median(values))
    return f"{middle} ({show(min(values))} to {show(max(values))})" if len(values) > 1 else middle


def provenance(section: Section) -> str:
    return f"<sub>{'; '.join(section.environment.values())}</sub>"
