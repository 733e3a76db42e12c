"""Measures Outrider under load, and writes the results into docs/performance.md."""

import argparse
import functools
import os
import shutil
import signal
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path

from harness.programs import BUILD, PROFILE, ROOT, Unavailable, binary

from . import agreement, heavy, hops, overhead, page, sizing, tables
from .cgroup import NoCgroup
from .client import Hop
from .kind import Bench, in_cluster
from .loopback import Loopback, on_loopback
from .results import FULL, QUICK, SMOKE, Form, Section, WrongReply, environment

TRIAL = ROOT / "target/load"

ON_LOOPBACK: dict[str, Callable[[Loopback, Section], None]] = {
    "hop": hops.plain,
    "tls": hops.tls,
    "download": heavy.download,
    "conversation": heavy.conversation,
    "stall": heavy.stall,
    "scaling": hops.scaling,
}
IN_CLUSTER: dict[str, Callable[[Bench, Section], None]] = {
    "sizing": sizing.sizing,
    "payloads": overhead.payloads,
    "tools": overhead.tools,
    "secrets": overhead.secrets,
    "operations": overhead.operations,
    "agents": overhead.agents,
}
SECTIONS = [*ON_LOOPBACK, *IN_CLUSTER]


def measure(names: list[str], form: Form, peer: Hop | None, results: Path) -> None:
    local_sections = ON_LOOPBACK | {"peer": functools.partial(hops.plain, peer=peer)}
    with ExitStack() as stack:
        bench = None
        for name in names:
            print(f"Measuring {name}", flush=True)
            start = time.monotonic()
            section = Section(name, environment=environment(form))
            if name in local_sections:
                try:
                    with on_loopback(form) as local:
                        local_sections[name](local, section)
                except NoCgroup as error:
                    if os.environ.get("CI") == "true":
                        raise
                    print(f"  skipped: {error}")
                    continue
            else:
                bench = bench or stack.enter_context(in_cluster(form))
                section.environment |= bench.versions()
                IN_CLUSTER[name](bench, section)
            section.save(results)
            if not form.is_smoke:
                print(f"\n{tables.render(section)}\n")
            print(f"  took {time.monotonic() - start:.0f} s", flush=True)


def _run(args: argparse.Namespace) -> None:
    if unknown := set(args.sections) - set(SECTIONS):
        raise SystemExit(f"No section is named {', '.join(sorted(unknown))}. There are {', '.join(SECTIONS)}.")
    if bool(args.peer) != bool(args.peer_name):
        raise SystemExit("--peer and --peer-name go together.")
    peer = Hop(args.peer_name, "", args.peer, pid=args.peer_pid) if args.peer else None
    names = [*args.sections, "peer"] if peer else args.sections or SECTIONS
    is_publishable = PROFILE == "release" and binary("outrider").parent == BUILD and not args.form.is_smoke
    results = args.out or (page.RESULTS if is_publishable else TRIAL)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the namespace is deleted
    measure(names, args.form, peer, results)
    print(f"Wrote {page.write(results)}")


def _agree(args: argparse.Namespace) -> None:
    if len(args.runs) < 3:
        raise SystemExit("Name the folders of three runs or more.")
    section = agreement.compare(args.runs)
    print(tables.render(section))
    if args.keep:
        for path in args.runs[-1].glob("*.json"):
            shutil.copy(path, page.RESULTS)
        section.save(page.RESULTS)
        print(f"Wrote {page.write(page.RESULTS)}")
    if agreement.disagreements(section):
        raise SystemExit(1)


def _report(_: argparse.Namespace) -> None:
    print(f"Wrote {page.write(page.RESULTS)}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="load", description=__doc__)
    commands = parser.add_subparsers(required=True)
    commands.add_parser("report", help="write the pages again from the kept results").set_defaults(command=_report)

    run = commands.add_parser("run", help="measure; a section's results replace its earlier ones")
    run.set_defaults(command=_run)
    run.add_argument("sections", nargs="*", metavar="SECTION", help=f"of {', '.join(SECTIONS)}; by default all")
    forms = run.add_mutually_exclusive_group()
    forms.add_argument("--quick", dest="form", action="store_const", const=QUICK, default=FULL, help="shorter rounds")
    forms.add_argument("--smoke", dest="form", action="store_const", const=SMOKE, help="check replies, and not times")
    run.add_argument("--out", metavar="DIR", type=Path, help=f"write here; a smoke or a dev build goes to {TRIAL}")
    run.add_argument("--peer", metavar="URL", help="another HTTP proxy on this machine, to measure beside Outrider")
    run.add_argument("--peer-name", metavar="TEXT", help="its name and version")
    run.add_argument("--peer-pid", metavar="PID", type=int, help="its process, to measure its CPU too")

    agree = commands.add_parser("agree", help="fail unless runs agree on the sizes and on CPU against nginx")
    agree.set_defaults(command=_agree)
    agree.add_argument("runs", nargs="+", metavar="DIR", type=Path, help="the --out of each run")
    agree.add_argument("--keep", action="store_true", help="put the comparison and the last run on the page")

    args = parser.parse_args()
    try:
        args.command(args)
    except (WrongReply, Unavailable, ConnectionError, FileNotFoundError) as error:
        raise SystemExit(f"The benchmark stopped: {error}") from None


if __name__ == "__main__":
    main()
