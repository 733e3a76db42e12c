"""Logistic regression in which a text counts as its best passage does. The guard says what each passage has."""

import json
import shlex
import subprocess
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from fit.data import Text

Vector = NDArray[np.float64]

MEDIUM = 100  # the points that make a finding
SOFTNESS = 14  # the points over which the odds of an attack grow by a factor of e
STEPS = 200


class Bounds(NamedTuple):
    prior: int
    least: int
    most: int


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


def fit(texts: list[Text], passages: Passages, bounds: list[Bounds], pull: float) -> Vector:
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
        gradient = gradient + pull * (points - prior)
        scale = 0.8 * scale + 0.2 * gradient**2
        points = np.clip(points - 2 * (1 - step / STEPS) * gradient / (np.sqrt(scale) + 0.01), least, most)
    return np.asarray(points)
