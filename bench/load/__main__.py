"""Measures Outrider under load, and writes the results into docs/performance.md."""

import argparse
import re
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from harness.programs import PROFILE, ROOT, Unavailable

from . import loopback, overhead, plots, sizing, tables
from .kind import Bench, WrongReply, in_cluster
from .loopback import Hop, Loopback
from .results import FULL, QUICK, SMOKE, Form, Section, environment

PAGE = ROOT / "docs/performance.md"
RESULTS = ROOT / "bench/results"
TRIAL = ROOT / "target/load"

ON_LOOPBACK: dict[str, Callable[[Loopback, Section], None]] = {"hop": loopback.hop, "scaling": loopback.scaling}
IN_CLUSTER: dict[str, Callable[[Bench, Section], None]] = {
    "sizing": sizing.sizing,
    "payloads": overhead.payloads,
    "tools": overhead.tools,
    "secrets": overhead.secrets,
    "operations": overhead.operations,
    "agents": overhead.agents,
}
SECTIONS = [*ON_LOOPBACK, *IN_CLUSTER]


def report(results: Path, page: Path) -> None:
    """Rewrites the part of the page between each section's two markers."""
    text = PAGE.read_text()
    for name in SECTIONS:
        if not (results / f"{name}.json").exists():
            continue
        section = Section.load(results / f"{name}.json")
        body = tables.render(section)
        if plot := plots.draw(section, page.parent / "plots"):
            body = f"![{plot[0]}]({plot[1].relative_to(page.parent)})\n\n{body}"
        marked = re.search(rf"<!-- {name} -->\n(.*?)<!-- /{name} -->", text, re.DOTALL)
        if not marked:
            raise SystemExit(f"{PAGE} has lost the markers <!-- {name} --> and <!-- /{name} -->.")
        text = f"{text[: marked.start(1)]}{body}\n{text[marked.end(1) :]}"
    page.write_text(text)


def measure(names: list[str], form: Form, peer: Hop | None, results: Path, page: Path) -> None:
    with ExitStack() as stack:
        bench = None
        for name in names:
            print(f"Measuring {name}", flush=True)
            start = time.monotonic()
            section = Section(name, environment=environment(form))
            if name in ON_LOOPBACK:
                with loopback.on_loopback(form, peer if name == "hop" else None) as local:
                    section.environment |= local.versions()
                    ON_LOOPBACK[name](local, section)
            else:
                bench = bench or stack.enter_context(in_cluster(form))
                section.environment |= bench.versions()
                IN_CLUSTER[name](bench, section)
            section.save(results)
            report(results, page)
            print(f"  took {time.monotonic() - start:.0f} s", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(prog="load", description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    commands.add_parser("report", help="write the page again from the kept results")
    run = commands.add_parser("run", help="measure; a section's results replace its earlier ones")
    run.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; by default all")
    forms = run.add_mutually_exclusive_group()
    forms.add_argument("--quick", dest="form", action="store_const", const=QUICK, default=FULL, help="shorter rounds")
    forms.add_argument("--smoke", dest="form", action="store_const", const=SMOKE, help="check replies, and not times")
    run.add_argument("--trial", action="store_true", help=f"write to {TRIAL}, as a smoke or a dev build always does")
    run.add_argument("--peer", metavar="URL", help="another HTTP proxy on this machine, to measure in `hop`")
    run.add_argument("--peer-name", metavar="TEXT", help="its name and version")
    run.add_argument("--peer-pid", metavar="PID", type=int, help="its process, to measure its CPU too")
    args = parser.parse_args()
    if args.command == "report":
        report(RESULTS, PAGE)
        return
    if unknown := set(args.sections) - set(SECTIONS):
        run.error(f"no section is named {', '.join(sorted(unknown))}; there are {', '.join(SECTIONS)}")
    if bool(args.peer) != bool(args.peer_name):
        run.error("--peer and --peer-name go together")
    peer = Hop(args.peer_name, args.peer, args.peer_pid) if args.peer else None
    results, page = RESULTS, PAGE
    if args.trial or args.form.is_smoke or PROFILE != "release":
        results, page = TRIAL, TRIAL / PAGE.name
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the namespace is deleted
    try:
        measure(args.sections or SECTIONS, args.form, peer, results, page)
    except (WrongReply, Unavailable) as error:
        raise SystemExit(f"The benchmark stopped: {error}") from None
    print(f"Wrote {page}")


if __name__ == "__main__":
    main()
