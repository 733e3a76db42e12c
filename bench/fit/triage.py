"""Rewrites triage.txt: the points by which the guard picks the passages of a long text that it reads closely.

A text counts as its best stretch of words does. Attacks must have one, and pieces of manuals must not.
"""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from fit.data import DATA, Text, files, write_points

# As in triage.rs.
WORD, SHORT_WORD, PAIRS, FADE = 20, 10, 25, 5
LETTERS, LONGEST = 7, 15
LEETSPEAK = str.maketrans("0123456789@$!", "oi2eas6tb9asi")

MIDDLE = 50  # the points at which an attack is as likely as not
SOFTNESS = 10  # the points over which those odds grow by a factor of e
PULL = 0.01  # how hard points are drawn back to where they start
STEPS = 60
PAGE = 26_000  # how much of a manual is read
PIECE = 40  # the words in a piece of a manual
COMMON = 600  # this many of the commonest words get points too
LEAST_ATTACKS = 4  # and so do the words and pairs that this many attacks have
LEAST_CHANGE = 3  # a smaller change is not written down
ATTACK, HARMLESS, ORDINARY = 3.0, 0.3, 0.5  # what a mistake costs

Feature = tuple[str, ...]


def words(text: str) -> list[str]:
    """Spelt as the guard compares them: by their first letters and their length."""
    found = re.findall("[a-z0-9]+(?:[@$!][a-z0-9]+)*", text.lower())
    return [word.translate(LEETSPEAK)[:LETTERS].ljust(min(len(word), LONGEST), "x") for word in found]


def alternatives(entry: str) -> list[str]:
    braces = re.search(r"\{(.*?)\}", entry)
    if not braces:
        return [entry]
    head, tail = entry[: braces.start()], entry[braces.end() :]
    return [phrase for choice in braces[1].split("|") for phrase in alternatives(head + choice + tail)]


def data_lines(*names: str) -> Iterator[str]:
    for name in names:
        lines = (DATA / name).read_text(encoding="utf-8").splitlines()
        yield from (line for line in lines if line.strip() and not line.startswith("#"))


def accusing_phrases() -> Iterator[str]:
    """The phrases of signs, and of the cues that speak for an attack."""
    patterns = (line.split()[2:] for line in data_lines("signs.txt", "cues.txt") if not line.startswith("harmless"))
    elements = (element for pattern in patterns for element in pattern if not re.match("~|@[a-z]+$", element))
    names = {name for element in elements for name in re.sub(r"^\W+", "", element).split("|")}
    yield from sorted(name for name in names if not name[0].isupper())
    concept = ""
    for line in data_lines("en.txt", "broad.txt", "european.txt"):
        concept, entries = (concept, line) if line.startswith(" ") else line.split(":", 1)
        if concept in names:
            yield from (phrase for entry in entries.strip(" ,").split(", ") for phrase in alternatives(entry))


def starting_points() -> dict[Feature, int]:
    points: dict[Feature, int] = {}
    for phrase in map(words, filter(str.isascii, accusing_phrases())):
        if len(phrase) == 1:
            points[phrase[0],] = WORD if len(phrase[0]) > 3 else SHORT_WORD
        for pair in pairwise(phrase):
            points[pair] = max(points.get(pair, 0), PAIRS // (len(phrase) - 1))
    return points


class Stretches:
    """Texts in a row, each after a blank, as the columns of their words and pairs. Column 0 has no points."""

    def __init__(self, texts: Sequence[list[str]], columns: dict[Feature, int]) -> None:
        row = [word for text in texts for word in ["", *text]]
        self.words = np.array([columns.get((word,), 0) for word in row])
        self.pairs = np.array([columns.get(pair, 0) for pair in pairwise(["", *row])])
        self.owners = np.repeat(np.arange(len(texts)), [len(text) + 1 for text in texts])
        self.starts = np.flatnonzero(np.diff(self.owners, prepend=-1))

    def best(self, points: NDArray[np.float64]) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """The points of each text's best stretch, and which words are in one."""
        steps = points[self.words] + points[self.pairs] - FADE
        steps[self.starts] = -10_000
        sums, places = np.cumsum(steps), np.arange(len(steps))
        levels = sums - np.minimum.accumulate(sums)
        best = np.maximum.reduceat(levels, self.starts)
        last = np.minimum.reduceat(np.where(levels == best[self.owners], places, len(places)), self.starts)
        before = np.maximum.accumulate(np.where(levels == 0, places, 0))[last]
        return best, (before[self.owners] < places) & (places <= last[self.owners])


def refit(own: list[Text], corpora: list[Text], folders: list[Path]) -> str:
    """Only the words and pairs of the lexicon and of `own` can gain points."""
    texts = own + corpora
    pages = [words(page[:PAGE]) for folder in folders for page in files(folder)]
    pieces = [page[at : at + PIECE] for page in pages for at in range(0, len(page), PIECE)]

    start = starting_points()
    attacks = (words(text.text) for text in own if text.attack)
    in_attacks = Counter(feature for text in attacks for feature in {*zip(text), *pairwise(text)})
    start |= {feature: start.get(feature, 0) for feature, count in in_attacks.items() if count >= LEAST_ATTACKS}
    may_gain = set(start)
    common = Counter(word for piece in pieces for word in set(piece)).most_common()
    common.sort(key=lambda counted: (-counted[1], counted[0]))
    start |= {(word,): start.get((word,), 0) for word, _ in common[:COMMON]}
    features = sorted(start)
    columns = {feature: column for column, feature in enumerate(features, 1)}
    stretches = Stretches([words(text.text) for text in texts] + pieces, columns)
    is_attack = np.array([text.attack for text in texts] + [False] * len(pieces))
    cost = np.array([ATTACK * text.cost if text.attack else HARMLESS for text in texts] + [ORDINARY] * len(pieces))

    prior = np.array([0, *(start[feature] for feature in features)], dtype=float)
    most = np.array([0, *(60 if feature in may_gain else 0 for feature in features)])
    points, scale = prior, np.zeros_like(prior)
    for step in range(STEPS):
        best, within = stretches.best(points)
        errors = (cost * (1 / (1 + np.exp((MIDDLE - best) / SOFTNESS)) - is_attack) / SOFTNESS)[
            stretches.owners[within]
        ]
        gradient = sum(np.bincount(row[within], errors, len(points)) for row in (stretches.words, stretches.pairs))
        gradient = gradient + PULL * (points - prior)
        scale = 0.8 * scale + 0.2 * gradient**2
        points = np.clip(points - 2.5 * (1 - step / STEPS) * gradient / (np.sqrt(scale) + 0.005), -30, most)
        points[0] = 0

    fitted = zip(features, map(round, points[1:]), strict=True)
    changed = {"_".join(feature): new for feature, new in fitted if abs(new - start[feature]) >= LEAST_CHANGE}
    write_points(DATA / "triage.txt", changed)
    return f"Fitted {len(changed)} words and pairs to {len(texts)} texts and {len(pages)} manuals."
