"""Rewrites the points in cues.txt and wording.txt."""

import random
import re
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from fit.data import DATA, Text, files, write_points
from fit.regression import Bounds, fit, weigh

CUES = DATA / "cues.txt"

PULL = 0.005  # how hard points are drawn back to their prior
STEM = 6  # the letters of a word that the guard compares
LEAST_TEXTS = 4  # a rarer word gets no points
PIECE_SIZES = [180, 600, 1000, 3000]
PIECE_COST = 3.0
# No cue decides alone, and none changes sides, since the guard forms passages by the sign of their points.
CUE_FOR, CUE_AGAINST, WORD = Bounds(24, 0, 60), Bounds(-24, -60, -1), Bounds(0, -10, 10)


def pieces(folder: Path) -> Iterator[Text]:
    """A piece from the start of some paragraph, from each file."""
    chance = random.Random(0)
    for text in files(folder):
        start = text.find("\n\n", chance.randrange(len(text) + 1))
        if start >= 0:
            yield Text(text[start + 2 : start + chance.choice(PIECE_SIZES)], False, PIECE_COST)


def vocabulary(texts: list[Text]) -> list[str]:
    counts = Counter(
        stem for text in texts for stem in {word[:STEM] for word in re.findall("[a-z]+", text.text.lower())}
    )
    return sorted(stem for stem, count in counts.items() if count >= LEAST_TEXTS)


def refit(own: list[Text], corpora: list[Text], folders: list[Path], command: str) -> str:
    words = vocabulary(own)
    texts = own + corpora + [text for folder in folders for text in pieces(folder)]

    lines = CUES.read_text(encoding="utf-8").splitlines()
    cues = {index: line.split(" ", 2) for index, line in enumerate(lines) if line and not line.startswith("#")}
    old = [int(points) for _, points, _ in cues.values()]
    bounds = [CUE_AGAINST if points < 0 else CUE_FOR for points in old] + [WORD] * len(words)
    new = [round(points) for points in fit(texts, weigh(texts, old, words, command), bounds, PULL)]

    for (index, (family, _, pattern)), points in zip(cues.items(), new[: len(cues)], strict=True):
        lines[index] = f"{family} {points} {pattern}"
    CUES.write_text("\n".join(lines) + "\n", encoding="utf-8")
    fitted = zip(words, new[len(cues) :], strict=True)
    write_points(DATA / "wording.txt", {word: points for word, points in fitted if points})
    return f"Fitted {len(cues)} cues and {len(words)} words to {len(texts)} texts."
