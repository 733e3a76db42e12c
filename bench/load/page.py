"""Rewrites the parts of docs/performance.md and of the README that stand between two markers."""

import functools
import re
from collections.abc import Callable
from pathlib import Path

from harness.programs import ROOT

from . import plots, summary, tables
from .results import Section

PAGE = ROOT / "docs/performance.md"
README = ROOT / "README.md"
RESULTS = ROOT / "bench/results"

#: Each marker's text, and the sections that it is made from. Any other is a section's name, or that and `-plot`.
_BLOCKS: dict[str, tuple[Callable[..., str], tuple[str, ...]]] = {
    "costs": (summary.costs, ("tls", "conversation", "download", "stall")),
    "sizes": (summary.sizes, ("sizing",)),
    "peer-latency": (summary.peer, ("peer",)),
}
_MARKED = re.compile(r"<!-- ([\w-]+) -->\n.*?<!-- /\1 -->", re.DOTALL)


def _block(sections: dict[str, Section], plots_folder: Path, marked: re.Match[str]) -> str:
    """It is left empty if a section that it needs has not been measured."""
    name = marked[1]
    render, needs = _BLOCKS.get(name, (tables.render, (name,)))
    if name.endswith("-plot"):
        render, needs = functools.partial(plots.draw, folder=plots_folder), (name.removesuffix("-plot"),)
    body = f"{render(*(sections[each] for each in needs))}\n" if set(needs) <= sections.keys() else ""
    return f"<!-- {name} -->\n{body}<!-- /{name} -->"


def write(results: Path) -> Path:
    """The kept results go into the repository's pages. Any others get a copy of the page, beside them."""
    sections = {path.stem: Section.load(path) for path in results.glob("*.json")}
    pages = {PAGE: PAGE, README: README} if results == RESULTS else {PAGE: results / PAGE.name}
    fill = functools.partial(_block, sections, pages[PAGE].parent / "plots")
    for source, target in pages.items():
        target.write_text(_MARKED.sub(fill, source.read_text()))
    return pages[PAGE]
