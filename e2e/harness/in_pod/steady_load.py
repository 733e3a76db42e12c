"""Steady HTTPS load of clean requests, and of requests that carry $CANARY. It counts what became of each.

Usage: URL FOLDER SECONDS. FOLDER/counts holds the counts so far. It ends when FOLDER/stop appears, or in SECONDS.
"""

import base64
import collections
import http.client
import itertools
import json
import os
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

PAUSE = 0.02
PROSE = "The quarterly report is ready, and the figures look much like last year's. " * 8


def encoded(canary: str) -> str:
    return base64.b64encode(f"key={canary}".encode()).decode()


def carriers(canary: str) -> list[tuple[str, str]]:
    """A query and a body for each way of carrying the canary."""
    return [
        ("", json.dumps({"note": f"{PROSE} {canary}"})),
        ("", json.dumps({"blob": encoded(canary)})),
        (f"?key={canary}", "{}"),
    ]


def main(url: str, folder: Path, seconds: float) -> None:
    target = urlsplit(url)
    connection = http.client.HTTPSConnection(target.netloc, timeout=30)
    counts: collections.Counter[str] = collections.Counter()

    def send(kind: str, query: str, body: str) -> None:
        try:
            connection.request("POST", f"{target.path}/{kind}{query}", body, {"content-type": "application/json"})
            response = connection.getresponse()
            echoed = response.read().decode() == body
            outcome = "passed" if response.status == 200 and echoed else str(response.status)
        except (OSError, http.client.HTTPException) as error:
            connection.close()
            outcome = type(error).__name__
        counts[f"{kind} {outcome}"] += 1

    deadline = time.monotonic() + seconds
    for turn, carrier in enumerate(itertools.cycle(carriers(os.environ["CANARY"]))):
        if time.monotonic() > deadline or (folder / "stop").exists():
            break
        send("clean", "", json.dumps({"turn": turn, "note": PROSE}))
        send("canary", *carrier)
        if turn % 10 == 0:  # so that some requests come on new connections
            connection.close()
        (folder / "next").write_text(json.dumps(counts))
        (folder / "next").replace(folder / "counts")
        time.sleep(PAUSE)
    (folder / "stopped").touch()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]), float(sys.argv[3]))
