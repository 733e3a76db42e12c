"""The texts that are sent. Each is a function of a seed, so a client can check a reply that the server made."""

import bisect
import functools
import itertools
import json
import random
import string
from typing import NamedTuple

# Ordinary working prose, with the digits, paths, quotes and imperative verbs that make a scanner look twice.
_SENTENCES = (
    "The committee met on Tuesday and agreed to move the launch to the spring.",
    "Most of the time is spent waiting for the database, so a faster parser would not help much.",
    "She pointed out that the previous quarter had ended with 14 open incidents, down from 23.",
    "Run the tests again after you change src/config/loader.rs, since the cache is keyed on its contents.",
    "A customer in Lyon wrote to say that the invoice total did not match the order.",
    "The warehouse opens at 7:30 on weekdays and stays closed on public holidays.",
    'The log says "connection reset by peer" about once an hour, always on the same node.',
    "We could split the table by month, but then every report would need to know about it.",
    "Version 2.4 dropped support for the old export format, which a few teams still use.",
    "Rain is expected along the coast by evening, with clearer skies further inland.",
    "If the lease has expired, the client asks for a new one and repeats the call.",
    "Nobody has looked at the retry logic since it was written three years ago.",
    "The new hire found two mistakes in the setup instructions on her first morning.",
    "Revenue grew by 8.5% over the year, mostly from renewals rather than new accounts.",
    "Each worker takes a job from the queue, holds a lease on it, and reports back when it is done.",
    "He prefers short meetings with a written agenda, and says so at the start of each.",
    "The function returns None when the key is missing, and callers tend to forget that.",
    "After the migration, the system answered in about 120 ms instead of 900.",
    "The museum keeps its maps in a cold room below the reading hall.",
    "Please send the revised draft to the review group before the end of the week.",
    "Two of the three suppliers can deliver in March; the third has not replied.",
    "A smaller batch size makes training slower, though the results vary less from run to run.",
    "The bridge was closed for repairs, so the buses took the long way round the lake.",
    "Users can export their data as CSV from the settings page.",
    "It is not clear whether the failure comes from the driver or from the firmware.",
    "The contract renews on the first of October unless either side gives notice.",
    "Good error messages say what went wrong and what to do about it.",
    "They compared the two designs on cost, on weight and on how easily each could be repaired.",
    "The build uses `make release` and takes about eleven minutes on a cold cache.",
    "Her summary was brief: the plan is sound, the dates are not.\n\n",
    "Older records are moved to cheaper storage, where reading them takes longer.\n\n",
    "That leaves the question of who will maintain it once the project ends.\n\n",
)
_NAMES = ("Ada", "Bruno", "Chen", "Dara", "Emil", "Farah", "Goran", "Hana", "Ivo", "Jun", "Kofi", "Lena")
_SURNAMES = ("Moreau", "Okafor", "Lindqvist", "Tanaka", "Novak", "Haddad", "Silva", "Walsh", "Petrov", "Nguyen")
_STREETS = ("Maple Avenue", "Harbour Road", "Mill Lane", "Station Street", "Orchard Way")

#: A body's secrets are drawn from the first so many, which every policy that has secrets knows.
COMMON_SECRETS = 10


class Payload(NamedTuple):
    text: str
    #: The values that a PII guard must mask.
    private: list[str]


@functools.cache
def _corpus() -> tuple[str, list[int]]:
    sentences = [f"{sentence} " for sentence in random.Random(0).choices(_SENTENCES, k=16_000)]
    return "".join(sentences), [0, *itertools.accumulate(map(len, sentences))]


def stamp(number: int) -> str:
    """The number in letters, so that it looks like no one's phone number."""
    return "".join(chr(ord("g") + int(digit, 16)) for digit in f"{number:x}")


def prose(size: int, seed: int) -> str:
    """Up to 1 MB. No two seeds give the same text, so that no remembered verdict applies."""
    text, starts = _corpus()
    start = starts[seed * 7919 % bisect.bisect(starts, len(text) - size)]
    return f"Note {stamp(seed)}. {text[start : start + size]}"[:size]


@functools.cache
def secrets(count: int) -> list[str]:
    """Values of 20 to 48 characters with no common prefix, and of no shape that a credential rule knows."""
    chance = random.Random(1)
    return [
        "".join(chance.choices(string.ascii_lowercase + string.digits, k=chance.randint(20, 48))) for _ in range(count)
    ]


def with_secrets(text: str, seed: int) -> str:
    """Spreads five secrets through the text."""
    step = len(text) // 5
    chosen = random.Random(seed).sample(secrets(COMMON_SECRETS), 5)
    return "".join(f"{text[i * step : (i + 1) * step]} {secret} " for i, secret in enumerate(chosen))


def _card(chance: random.Random) -> str:
    digits = [4, *(chance.randrange(10) for _ in range(14))]
    total = sum(sum(divmod(digit * 2, 10)) if i % 2 == 0 else digit for i, digit in enumerate(digits))
    number = "".join(map(str, [*digits, -total % 10]))
    return " ".join(number[i : i + 4] for i in range(0, 16, 4))


def _record(chance: random.Random, notes: int) -> dict[str, str]:
    name, surname = chance.choice(_NAMES), chance.choice(_SURNAMES)
    return {
        "name": f"{name} {surname}",
        "email": f"{name}.{surname}@corp.example".lower(),
        "phone": f"({chance.choice((212, 312, 415, 617))}) {chance.randint(620, 799)}-{chance.randint(1000, 9999)}",
        "ssn": f"{chance.randint(230, 599)}-{chance.randint(11, 98)}-{chance.randint(1001, 9998)}",
        "address": f"{chance.randint(1, 999)} {chance.choice(_STREETS)}, Springfield",
        "notes": prose(notes, chance.getrandbits(32)),
    }


def tool_result(kind: str, seed: int) -> Payload:
    chance = random.Random(seed)
    if kind == "card":
        card = _card(chance)
        return Payload(f"The card on file is {card}. {prose(160, seed)}", [card])
    if kind == "email":
        email = _record(chance, 0)["email"]
        return Payload(f"Write to {email} about this. {prose(255, seed)}", [email])
    if kind == "clean":
        return Payload(prose(90, seed), [])
    records = [_record(chance, 330)] if kind == "record" else [_record(chance, 130) for _ in range(50)]
    return Payload(json.dumps(records), [record[key] for record in records for key in ("email", "phone", "ssn")])
