"""Cuts a turn's text into the deltas of a stream."""

from itertools import pairwise
from typing import NamedTuple

from ..exchange import to_json
from ..script import Json, Turn


class Event(NamedTuple):
    wire: bytes
    is_text: bool = False


def pieces(turn: Turn, text: str) -> list[str]:
    cuts = range(0, len(text), turn.split) if isinstance(turn.split, int) else turn.split
    return [text[a:b] for a, b in pairwise([0, *cuts, len(text)]) if text[a:b]]


def arguments_text(arguments: Json | str) -> str:
    return arguments if isinstance(arguments, str) else to_json(arguments).decode()
