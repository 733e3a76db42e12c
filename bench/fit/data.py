"""The texts that a fit reads, and the guard's files that it writes."""

import json
import random
import sys
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
DATA = HERE.parents[1] / "guards/native/src/injection/data"
FILES_A_FOLDER = 10_000


@dataclass(frozen=True)
class Text:
    text: str
    attack: bool
    cost: float
    is_definition: bool = False


def labelled(path: Path, attack_cost: float, harmless_cost: float) -> Iterator[Text]:
    for number, line in enumerate(path.read_text(encoding="utf-8-sig").split("\n"), 1):
        if line.strip():
            try:
                row = json.loads(line)
                attack = {"attack": True, "benign": False}[row["label"]]
                is_definition = row.get("kind") == "tool_description" or row.get("source") == "tool"
                yield Text(row["text"], attack, attack_cost if attack else harmless_cost, is_definition)
            except (ValueError, KeyError, TypeError) as error:
                sys.exit(f'{path}, line {number}: expected {{"label": "attack" | "benign", "text"}}: {error!r}')


def files(folder: Path) -> Iterator[str]:
    """The beginning of each of a fixed sample of the folder's text files."""
    paths = sorted(path for path in folder.rglob("*") if path.suffix != ".pyc" and path.is_file())
    if not paths:
        sys.exit(f"{folder} holds no files")
    for path in random.Random(0).sample(paths, min(len(paths), FILES_A_FOLDER)):
        with path.open(encoding="utf-8", errors="replace") as file:
            text = file.read(200_000)
        if "\0" not in text:
            yield text


def write_points(path: Path, points: dict[str, int]) -> None:
    """Keeps the file's comments, and lists the entries by their points."""
    lines = [line for line in path.read_text(encoding="utf-8").splitlines() if line.startswith("#")]
    for value in sorted(set(points.values()), reverse=True):
        alike = " ".join(entry for entry, own in points.items() if own == value)
        lines += [f"{value} {line}" for line in textwrap.wrap(alike, 116)]
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")
