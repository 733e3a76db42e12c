"""Rewrites the points in triage.txt, cues.txt and wording.txt, by logistic regression on labelled and ordinary texts.

A text counts as its best passage does. The guard itself says which cues and words each passage has.
"""

import argparse
import json
import random
import re
import shlex
import subprocess
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fit import triage
from fit.data import DATA, HERE, Text, files, labelled, write_points

Vector = NDArray[np.float64]

CUES = DATA / "cues.txt"
PASSAGES = "cargo run --quiet -p outrider-native --example passages"

MEDIUM = 100  # the points that make a finding
SOFTNESS = 14  # the points over which the odds of an attack grow by a factor of e
PULL = 0.005  # how hard points are drawn back to their prior
STEM = 6  # the letters of a word that the guard compares
LEAST_TEXTS = 4  # a rarer word gets no points
STEPS = 200
# What a mistake costs. A corpus repeats a few templates many times, so its attacks count for little.
OWN_ATTACK, OWN_HARMLESS, CORPUS_ATTACK, CORPUS_HARMLESS = 1.0, 3.5, 0.15, 3.0
PAGE_HARMLESS = 3.0
PAGE, SECTION = 26_000, 1100  # how much of a page is read, and the least length of its sections
PIECE_SIZES = [180, 600, 1000, 3000]


class Bounds(NamedTuple):
    prior: int
    least: int
    most: int


# No cue decides alone, and none changes sides, since the guard forms passages by the sign of their points.
CUE_FOR, CUE_AGAINST, WORD = Bounds(24, 0, 60), Bounds(-24, -60, -1), Bounds(0, -10, 10)


@dataclass(frozen=True)
class Passages:
    """A sparse matrix, with a row for each passage and a feature for each cue and then each word."""

    owners: NDArray[np.intp]  # for each row, the index of its text, in rising order
    rests: Vector  # for each row, the points that come from no feature
    rows: NDArray[np.intp]
    features: NDArray[np.intp]
    shares: Vector  # how much of that feature's points counts in that row

    def totals(self, points: Vector) -> Vector:
        return self.rests + np.bincount(self.rows, points[self.features] * self.shares, len(self.rests))


def pieces(folder: Path) -> Iterator[Text]:
    """A piece from the start of some paragraph, from each file."""
    chance = random.Random(0)
    for text in files(folder):
        start = text.find("\n\n", chance.randrange(len(text) + 1))
        if start >= 0:
            yield Text(text[start + 2 : start + chance.choice(PIECE_SIZES)], False, CORPUS_HARMLESS)


def sections(page: str) -> Iterator[Text]:
    """All of a page, in pieces so long that the guard chooses excerpts from them."""
    for section in re.findall(rf"(?s).{{{SECTION}}}.*?(?:\n\n|$)", page):
        yield Text(section, False, PAGE_HARMLESS)


def vocabulary(texts: list[Text]) -> list[str]:
    counts = Counter(
        stem for text in texts for stem in {word[:STEM] for word in re.findall("[a-z]+", text.text.lower())}
    )
    return sorted(stem for stem, count in counts.items() if count >= LEAST_TEXTS)


def weigh(texts: list[Text], cue_points: list[int], words: list[str], command: str) -> Passages:
    """Asks the guard, whose cues now have these points. A text that signs alone flag has no passages."""
    given = "".join(text.text.replace("\0", " ") + "\0" for text in texts).encode(errors="replace")
    lines = subprocess.run(shlex.split(command), input=given, stdout=subprocess.PIPE, check=True).stdout.splitlines()
    column = {word: index for index, word in enumerate(words, len(cue_points))}
    owners: list[int] = []
    rests: list[int] = []
    entries: list[tuple[int, int, float]] = []
    for owner, line in enumerate(lines):
        for passage in json.loads(line):
            known = [(column[word], passage["word_share"]) for word in passage["words"].split() if word in column]
            entries += [(len(owners), feature, share) for feature, share in passage["cues"] + known]
            rests.append(passage["points"] - sum(int(cue_points[cue] * share) for cue, share in passage["cues"]))
            owners.append(owner)
    rows, features, shares = map(np.array, zip(*entries, strict=True))
    return Passages(np.array(owners), np.array(rests, dtype=float), rows, features, shares)


def fit(texts: list[Text], passages: Passages, bounds: list[Bounds]) -> Vector:
    """Gradient descent, with each feature's step scaled by the size of its recent gradients."""
    owners, starts = np.unique(passages.owners, return_index=True)
    attack = np.array([texts[owner].attack for owner in owners])
    cost = np.array([texts[owner].cost for owner in owners])
    prior, least, most = np.array(bounds, dtype=float).T
    points, scale = prior, np.zeros_like(prior)
    for step in range(STEPS):
        totals = passages.totals(points)
        best = np.lexsort((-totals, passages.owners))[starts]
        errors = np.zeros_like(totals)
        errors[best] = cost * (1 / (1 + np.exp((MEDIUM - totals[best]) / SOFTNESS)) - attack) / SOFTNESS
        gradient = np.bincount(passages.features, errors[passages.rows] * passages.shares, len(points))
        gradient = gradient + PULL * (points - prior)
        scale = 0.8 * scale + 0.2 * gradient**2
        points = np.clip(points - 2 * (1 - step / STEPS) * gradient / (np.sqrt(scale) + 0.01), least, most)
    return np.asarray(points)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fit", description=__doc__)
    parser.add_argument("corpora", nargs="*", type=Path, help="more texts, in the format of training.jsonl")
    parser.add_argument("--files", nargs="+", type=Path, default=[], metavar="FOLDER", help="ordinary files")
    parser.add_argument("--pages", nargs="+", type=Path, required=True, metavar="FOLDER", help="documentation")
    parser.add_argument("--passages", default=PASSAGES, metavar="COMMAND", help="default: %(default)s")
    args = parser.parse_args()

    own = list(labelled(HERE / "training.jsonl", OWN_ATTACK, OWN_HARMLESS))
    corpora = [text for path in args.corpora for text in labelled(path, CORPUS_ATTACK, CORPUS_HARMLESS)]
    pages = [page[:PAGE] for folder in args.pages for page in files(folder)]
    # The triage comes first, since it decides which passages of a page the cues are weighed in.
    print(f"Fitted {triage.refit(own, corpora, pages)} words and pairs of the triage to {len(pages)} pages.")

    words = vocabulary(own)
    texts = own + corpora + [section for page in pages for section in sections(page)]
    texts += [text for folder in args.files for text in pieces(folder)]

    lines = CUES.read_text(encoding="utf-8").splitlines()
    cues = {index: line.split(" ", 2) for index, line in enumerate(lines) if line and not line.startswith("#")}
    old = [int(points) for _, points, _ in cues.values()]
    bounds = [CUE_AGAINST if points < 0 else CUE_FOR for points in old] + [WORD] * len(words)
    new = [round(points) for points in fit(texts, weigh(texts, old, words, args.passages), bounds)]

    for (index, (family, _, pattern)), points in zip(cues.items(), new[: len(cues)], strict=True):
        lines[index] = f"{family} {points} {pattern}"
    CUES.write_text("\n".join(lines) + "\n", encoding="utf-8")
    fitted = zip(words, new[len(cues) :], strict=True)
    write_points(DATA / "wording.txt", {word: points for word, points in fitted if points})
    print(f"Fitted {len(cues)} cues and {len(words)} words to {len(texts)} texts.")


if __name__ == "__main__":
    main()
