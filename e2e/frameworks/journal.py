"""What a server received, as JSON lines in a file, so that a test reads it with no way into the server's network."""

import json
from pathlib import Path
from typing import Any


class Journal:
    def __init__(self, path: Path) -> None:
        self._path = path

    def add(self, **entry: object) -> None:
        with self._path.open("a") as file:
            print(json.dumps(entry), file=file)

    def take(self) -> list[dict[str, Any]]:
        """The entries since the last call."""
        if not self._path.exists():
            return []
        lines = self._path.read_text().splitlines()
        self._path.unlink()
        return [json.loads(line) for line in lines]
