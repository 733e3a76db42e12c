"""The MCP server over stdio. It needs only the standard library."""

import argparse
import json
import sys
from pathlib import Path

from ..script import McpScript
from .server import answer


def main() -> None:
    parser = argparse.ArgumentParser(prog="upstreams.mcp", description=__doc__)
    parser.add_argument("--script", type=Path, help="an McpScript as JSON")
    parser.add_argument("--record", type=Path, help="append each line that arrives to this file")
    args = parser.parse_args()
    script = McpScript(**json.loads(args.script.read_bytes())) if args.script else McpScript()
    for line in sys.stdin.buffer:
        if args.record:
            with args.record.open("ab") as record:
                record.write(line)
        if reply := answer(script, json.loads(line)):
            print(json.dumps(reply), flush=True)


if __name__ == "__main__":
    main()
