"""Finds, builds and starts the client and server programs that lie beside this file."""

import functools
import json
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from harness.programs import CACHE, CommandFailed, Result, Unavailable, run, tool

from .proxy import free_port, wait_for_port

HERE = Path(__file__).parent
INSTALLED = CACHE / "clients"
NODE_PACKAGES = INSTALLED / "npm/node_modules/@modelcontextprotocol"
#: Node ignores the proxy variables unless it is told.
NODE_ENV = {"NODE_USE_ENV_PROXY": "1", "NODE_NO_WARNINGS": "1"}

Command = list[str]


def _installed(path: str) -> str:
    if not (INSTALLED / path).exists():
        raise Unavailable(f"{INSTALLED / path} is missing: run `e2e/tools clients`")
    return str(INSTALLED / path)


def node() -> str:
    return _installed("node/bin/node")


@functools.cache
def node_script(name: str) -> str:
    """A copy of a script beside the packages, since that is where Node looks for its imports."""
    return str(shutil.copy(HERE / "node" / name, _installed("npm")))


@functools.cache
def go_program(name: str) -> str:
    program = INSTALLED / f"go-{name}"
    run(tool("go"), "build", "-o", program, HERE / "go" / name / "main.go", env={"CGO_ENABLED": "0"})
    return str(program)


def filesystem_server(root: Path) -> Command:
    return [node(), str(NODE_PACKAGES / "server-filesystem/dist/index.js"), str(root)]


def run_client(command: Sequence[str | Path], env: Mapping[str, str], stdin: str = "", check: bool = True) -> Result:
    """Runs a client with exactly this environment."""
    result = subprocess.run(command, input=stdin, env=env, capture_output=True, text=True, timeout=240, check=False)
    if check and result.returncode != 0:
        raise CommandFailed(result)
    return result


#: The official MCP clients. Those named for a date speak that revision; the others begin with `initialize`.
MCP_CLIENTS = ["python-1", "python-2", "python-2026", "typescript-1", "typescript-2026"]


def mcp_session(
    client: str, server: str | Command, steps: Sequence[tuple[str, Any]], env: Mapping[str, str]
) -> list[dict[str, Any]]:
    """Sends the requests in one session with a URL or a command, and returns each result or `{"error": ...}`."""
    language, _, flavour = client.partition("-")
    if language == "python":
        python = _installed("mcp1/bin/python") if flavour == "1" else sys.executable
        command = [python, str(HERE / "python/mcp_client.py")]
    else:
        command = [node(), node_script("mcp-client.mjs")]
    job = json.dumps({"flavour": flavour, "server": server, "steps": steps})
    outcomes: list[dict[str, Any]] = json.loads(run_client(command, {**env, **NODE_ENV}, job).stdout)
    return outcomes


@contextmanager
def serving(command: Command, log: Path) -> Iterator[int]:
    """Runs a server that takes its loopback port as its last argument, and yields the port."""
    port = free_port()
    with log.open("ab") as output, subprocess.Popen([*command, str(port)], stdout=output, stderr=output) as process:
        try:
            wait_for_port(process, port, log)
            yield port
        finally:
            process.kill()
