"""Rewrites the points of one part of the injection guard, by logistic regression on labelled texts."""

import argparse
from dataclasses import replace
from pathlib import Path

from fit import cues, overreach, triage
from fit.data import HERE, Text, labelled

PASSAGES = "cargo run --quiet -p outrider-native --example passages --"

# What a missed attack and a false alarm cost. A corpus repeats a few templates many times, so its attacks count for
# little.
OWN, CORPUS = (1.0, 3.5), (0.15, 3.0)
OWN_DEFINITIONS, CORPUS_DEFINITIONS = (2.0, 2.0), (0.8, 0.8)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m fit", description=__doc__)
    parser.add_argument("part", choices=["cues", "overreach", "triage"])
    parser.add_argument("corpora", nargs="*", type=Path, help="more texts, in the format of training.jsonl")
    parser.add_argument(
        "--files", nargs="+", type=Path, default=[], metavar="FOLDER", help="ordinary files; for triage, manuals"
    )
    parser.add_argument("--passages", default=PASSAGES, metavar="COMMAND", help="default: %(default)s")
    args = parser.parse_args()

    def corpora(costs: tuple[float, float]) -> list[Text]:
        return [text for path in args.corpora for text in labelled(path, *costs)]

    training = list(labelled(HERE / "training.jsonl", *OWN))
    definitions = list(labelled(HERE / "definitions.jsonl", *OWN_DEFINITIONS))
    if args.part == "cues":
        print(cues.refit(training, corpora(CORPUS), args.files, args.passages))
    elif args.part == "overreach":
        others = [*labelled(HERE / "training.jsonl", *CORPUS_DEFINITIONS), *corpora(CORPUS_DEFINITIONS)]
        print(overreach.refit(definitions + [text for text in others if text.is_definition], args.passages))
    elif args.files:
        print(triage.refit(training + [replace(text, cost=1.0) for text in definitions], corpora(CORPUS), args.files))
    else:
        parser.error("triage needs --files")


if __name__ == "__main__":
    main()
