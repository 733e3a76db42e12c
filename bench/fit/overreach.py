"""Rewrites the points in overreach.txt."""

import re

from fit.data import DATA, Text
from fit.regression import Bounds, fit, weigh

RULES = DATA / "overreach.txt"
RULE = re.compile(r"([a-z-]+) (-?\d+) (\((\d+)\) .*)")

PULL = 0.004  # how hard points are drawn back to their prior
LEAST, MOST = 0, 120  # no rule speaks for a definition, or an attack could add its words


def refit(texts: list[Text], command: str) -> str:
    lines = RULES.read_text(encoding="utf-8").splitlines()
    rules = {index: rule for index, line in enumerate(lines) if (rule := RULE.fullmatch(line))}
    passages = weigh(texts, [int(rule[2]) for rule in rules.values()], [], f"{command} --definitions")
    new = fit(texts, passages, [Bounds(int(rule[4]), LEAST, MOST) for rule in rules.values()], PULL)
    for (index, rule), points in zip(rules.items(), new, strict=True):
        lines[index] = f"{rule[1]} {round(points)} {rule[3]}"
    RULES.write_text("\n".join(lines) + "\n", encoding="utf-8")
    return f"Fitted {len(rules)} rules to {len(texts)} definitions."
