"""The test's side of the servers: scripts them and reads their record, over their own plain HTTP port."""

import http.client
import json
import os
import subprocess
import sys
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .ca import write_certificates
from .script import PROVIDERS, Job, McpScript, Received, Reply, Turn, dumps, loads


class Control:
    """Talks to the servers directly, whatever the proxy variables say."""

    def __init__(self, port: int, host: str = "127.0.0.1") -> None:
        self._host = host
        self._port = port

    def reply(self, reply: Reply) -> str:
        """Scripts a reply, and returns the path that serves it."""
        return "/reply/" + self._script("replies", reply)

    def model(self, *turns: Turn) -> str:
        """Scripts a model, and returns its name. It gives the turns in order, then repeats the last."""
        return self._script("models", turns)

    def job(self, job: Job) -> str:
        """Scripts a coding agent's model, and returns the name by which a prompt asks for the job."""
        return self._script("jobs", job)

    def mcp(self, script: McpScript | None = None, name: str | None = None) -> str:
        """Scripts an MCP server, or changes the named one, and returns the name for `/mcp/NAME` and `/sse/NAME`."""
        return self._script("mcp", script or McpScript(), name)

    def open_gate(self, name: str) -> None:
        self._call("PUT", f"gates/{name}")

    def received(self, path: str = "") -> list[Received]:
        """What arrived, oldest first, at paths that contain `path`."""
        return [Received(**item) for item in self._call("GET", "received") if path in item["path"]]

    def saw(self, text: str) -> bool:
        """Whether the text was in any path, header or body."""
        return any(request.holds(text) for request in self.received())

    def forget(self) -> None:
        self._call("DELETE", "received")

    def _script(self, kind: str, value: object, name: str | None = None) -> str:
        name = name or f"s{uuid.uuid4().hex[:7]}"
        self._call("PUT", f"{kind}/{name}", value)
        return name

    def _call(self, method: str, path: str, value: object = None) -> Any:
        connection = http.client.HTTPConnection(self._host, self._port, timeout=60)
        try:
            connection.request(method, f"/_control/{path}", dumps(value))
            response = connection.getresponse()
            body = response.read()
        finally:
            connection.close()
        if response.status != 200:
            raise RuntimeError(f"{method} {path}: {response.status} {body!r}")
        return loads(body)


@dataclass(frozen=True)
class Ports:
    http: int
    https: int
    grpc: int
    grpcs: int
    tcp: int


class LocalUpstreams(Control):
    """The servers on loopback, under the names `localhost` and `127.0.0.1`."""

    def __init__(self, ports: Ports, ca: Path) -> None:
        super().__init__(ports.http)
        self.ports = ports
        self.ca = ca
        self.http = f"http://localhost:{ports.http}"
        self.https = f"https://localhost:{ports.https}"


@contextmanager
def on_loopback(folder: Path, *, as_providers: bool = False) -> Iterator[LocalUpstreams]:
    """Runs the servers in a child process, on free ports, with a new CA in the folder.

    With `as_providers` they also serve the providers' names on port 443 of all addresses: only for use in
    `harness.isolation`.
    """
    command = [sys.executable, "-m", "upstreams", "--free-ports", "--quiet", "--tls-dir", str(folder)]
    if as_providers:
        write_certificates(folder, ["localhost", "127.0.0.1", *PROVIDERS])
        command += ["--host", "0.0.0.0", "--https-port", "443"]
    env = os.environ | {"PYTHONPATH": str(Path(__file__).parents[1]), "TMPDIR": str(folder)}
    with subprocess.Popen(command, stdout=subprocess.PIPE, env=env) as child:
        try:
            line = child.stdout.readline() if child.stdout else b""
            if not line:
                raise RuntimeError("the test upstreams did not start")
            yield LocalUpstreams(Ports(**json.loads(line)), folder / "ca.crt")
        finally:
            child.kill()
