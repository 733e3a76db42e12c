"""Prints the demo's scenes."""

import sys
import textwrap


def heading(text: str) -> None:
    print(f"\n\033[1m{text}\033[0m" if sys.stdout.isatty() else f"\n{text}", flush=True)


def line(label: str, text: str) -> None:
    """Each line of the text stands beside the label, or under the first."""
    for index, part in enumerate(text.splitlines() or [""]):
        first = f"  {'' if index else label:<15}"
        print(textwrap.fill(part, 120, initial_indent=first, subsequent_indent=" " * 17) or first, flush=True)


def expect(held: bool) -> None:
    if not held:
        sys.exit("\nThat is not what should have happened.")
