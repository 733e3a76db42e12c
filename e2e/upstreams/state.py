"""What all the servers share: the scripts, the gates and the record."""

import asyncio
import json
from collections import defaultdict, deque

from .script import Job, McpScript, Received, Reply, Turn

#: Bounds the record, so that a soak test does not fill the memory.
_REMEMBERED = 50_000


class State:
    def __init__(self, *, quiet: bool) -> None:
        self.replies: dict[str, Reply] = {}
        self.models: dict[str, list[Turn]] = {}
        self.jobs: dict[str, Job] = {}
        self.mcp: defaultdict[str, McpScript] = defaultdict(McpScript)
        self.gates: defaultdict[str, asyncio.Event] = defaultdict(asyncio.Event)
        self.received: deque[Received] = deque(maxlen=_REMEMBERED)
        self._quiet = quiet

    def record(self, item: Received) -> None:
        self.received.append(item)
        if not self._quiet:
            line = {"method": item.method, "path": item.path, "headers": item.headers, "body": item.text[:4096]}
            print(json.dumps(line), flush=True)
