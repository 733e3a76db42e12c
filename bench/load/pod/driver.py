"""Runs Locust for each job that arrives as a line of JSON, and answers with a line of figures. A line may also
ask for a page to be fetched.

Locust's own statistics round to milliseconds, so each user times its calls itself.
"""

import functools
import gc
import itertools
import json
import logging
import random
import socket
import statistics
import subprocess
import sys
import time
import urllib.request
from dataclasses import dataclass, field
from typing import Any, Protocol

import gevent  # type: ignore[import-untyped]
from geventhttpclient.connectionpool import ConnectionPool
from locust import User, task
from locust.contrib.fasthttp import FastHttpSession
from locust.env import Environment
from locust.exception import StopUser

from .upstream import filesystem_command
from .workloads import WORKLOADS, Answer, Call

_HEADERS = {"content-type": "application/json", "accept": "application/json, text/event-stream"}
_seeds = itertools.count(random.randrange(1 << 24))


@dataclass
class Job:
    workload: str
    args: dict[str, Any]
    guards: list[str]
    url: str
    #: Calls for each user.
    calls: int
    users: int = 1
    #: Calls a second over all users. Without it, each call follows the last at once.
    rate: float | None = None
    #: `mcp` or `filesystem`, to talk to that server over stdio, behind `wrapper`.
    stdio: str | None = None
    wrapper: list[str] = field(default_factory=list)
    proxy: str | None = None
    #: The roots to trust, as PEM. Without them, those of the pod.
    ca: str | None = None


class Wire(Protocol):
    def send(self, call: Call) -> tuple[float, Answer]:
        """The seconds that the call took, and its answer."""


@functools.cache
def _tls(ca: str | None) -> Any:
    return gevent.ssl.create_default_context(cadata=ca)


def _no_delay(_: ConnectionPool, sock: Any) -> None:
    """As the SDKs do. Otherwise a request of several TLS records waits 40 ms for a delayed acknowledgement."""
    sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


class Https:
    def __init__(self, url: str, proxy: str | None, ca: str | None) -> None:
        host, _, port = (proxy or "").partition(":")
        through: dict[str, Any] = {"proxy_host": host, "proxy_port": int(port)} if proxy else {}
        self._session: Any = FastHttpSession(
            url,
            None,
            None,
            insecure=False,
            ssl_context_factory=lambda **_: _tls(ca),
            **through,
        )

    def send(self, call: Call) -> tuple[float, Answer]:
        method = "POST" if call.body else "GET"
        start = time.perf_counter()
        reply = self._session.request(
            method, call.path, data=call.body, headers=dict(_HEADERS), stream=True, catch_response=True
        )
        if not reply.status_code:
            raise ConnectionError(reply.error)
        body = reply.stream.readline(b"\n\n") if call.first_event else reply.content
        took = time.perf_counter() - start
        if call.first_event:
            reply.stream.read()
        if call.close:
            self._session.client.clientpool.close()
        return took, Answer(reply.status_code, bytes(body), reply.headers.get("x-saw-secret") == "1")


class Stdio:
    def __init__(self, command: list[str]) -> None:
        self.process = subprocess.Popen(
            command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
        )
        params = {"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "load", "version": "1"}}
        hello = json.dumps({"jsonrpc": "2.0", "id": 0, "method": "initialize", "params": params})
        self.send(Call("", hello.encode(), bool))

    def send(self, call: Call) -> tuple[float, Answer]:
        assert self.process.stdin and self.process.stdout and call.body
        start = time.perf_counter()
        self.process.stdin.write(call.body + b"\n")
        self.process.stdin.flush()
        line = self.process.stdout.readline()
        return time.perf_counter() - start, Answer(200, line)

    def cpu(self) -> float:
        """The seconds of CPU that the process has used, from Linux's clock for it."""
        return time.clock_gettime(~self.process.pid << 3 | 2)


@functools.cache
def _https(url: str, proxy: str | None, ca: str | None, user: int) -> Https:
    """Connections outlast jobs, as an agent's do, so that no handshake is counted unless a workload asks for it."""
    return Https(url, proxy, ca)


@functools.cache
def _stdio(server: str, *wrapper: str) -> Stdio:
    command = filesystem_command() if server == "filesystem" else [sys.executable, "-m", "load.pod.upstream"]
    return Stdio([*wrapper, *command])


def run(job: Job) -> dict[str, Any]:
    child = _stdio(job.stdio, *job.wrapper) if job.stdio else None
    wires: list[Wire] = [child or _https(job.url, job.proxy, job.ca, user) for user in range(job.users)]
    times: list[float] = []
    errors: list[str] = []
    numbers = itertools.count()

    def call_once(wire: Wire) -> None:
        call = WORKLOADS[job.workload](next(_seeds), job.guards, **job.args)
        answer = None
        try:
            took, answer = wire.send(call)
            times.append(took * 1e6)
            if not call.check(answer):
                errors.append(f"wrong reply: {answer!r:.600}")
        except (OSError, ValueError, LookupError, AttributeError) as error:
            errors.append(f"{error!r} {answer!r:.600}")

    class Agent(User):
        @task
        def work(self) -> None:
            number = next(numbers)
            for turn in range(job.calls):
                if job.rate:
                    gevent.sleep(max(0, start + (turn * job.users + number) / job.rate - time.perf_counter()))
                call_once(wires[number])
            raise StopUser

    runner = Environment(user_classes=[Agent]).create_local_runner()
    gc.collect()
    child_cpu = child.cpu() if child else 0
    start = time.perf_counter()
    runner.spawn_users({Agent.__name__: job.users}, wait=True)
    # A paced job's last call starts one interval before its time is up.
    seconds = max(time.perf_counter() - start, job.calls * job.users / job.rate if job.rate else 0)
    runner.greenlet.kill()
    cuts = statistics.quantiles((times or [0]) * 2, n=100, method="inclusive")
    return {
        "requests": job.calls * job.users,
        "errors": len(errors),
        "first_error": errors[0] if errors else None,
        "seconds": seconds,
        "mean": statistics.fmean(times or [0]),
        "p50": cuts[49],
        "p95": cuts[94],
        "p99": cuts[98],
        "wrapper_cpu": child.cpu() - child_cpu if child and job.wrapper else 0,
    }


def fetch(url: str) -> str:
    with urllib.request.urlopen(url, timeout=60) as reply:
        return str(reply.read().decode())


def main() -> None:
    logging.disable(logging.WARNING)
    ConnectionPool.after_connect = _no_delay  # type: ignore[assignment]
    gc.freeze()
    gc.disable()
    for line in sys.stdin:
        message = json.loads(line)
        print(json.dumps(fetch(message["fetch"]) if "fetch" in message else run(Job(**message))), flush=True)


if __name__ == "__main__":
    main()
