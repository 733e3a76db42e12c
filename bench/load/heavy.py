"""The heavy traffic of a real agent, on loopback: a download, a long conversation, and screenshots beside a stream."""

import functools
import hashlib
import itertools
import json
import random
import threading
import time
import zlib
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from urllib.parse import urlsplit

from harness import fakes

from . import cgroup, conversations, nginx, policies, proofs
from .client import Connection, Hop, sdk_headers
from .loopback import Loopback
from .pod import upstream as model
from .policies import Policy
from .presets import DEFAULT, PRESETS
from .results import GUARDED, UNGUARDED, Round, Section, WrongReply

MB = 1_000_000
TURN = 300

_LIMITS = PRESETS[DEFAULT]
_seeds = itertools.count(1)


def _outrider(bench: Loopback, section: Section, name: str, upstream: Hop, policy: Policy, *wrapper: str) -> Hop:
    hop, proxy = bench.outrider(name, upstream, policy, memory=_LIMITS.memory, wrapper=wrapper)
    proofs.prove(section, hop, proxy, policy.guards)
    return hop


def _fetch(hop: Hop, checksum: int, times: int) -> Round:
    took = []
    with closing(Connection(hop)) as connection:
        before = hop.cpu_seconds()
        for _ in range(times):
            start = time.perf_counter()
            status, got = connection.send(connection.request("/files/model.bin")), 0
            for piece in connection.pieces():
                got = zlib.crc32(piece, got)
            took.append(time.perf_counter() - start)
            if (status, got) != (200, checksum):
                raise WrongReply(f"the download through {hop.name} got {status}, or other bytes")
        hop.wait_until_idle()
        return Round.of(took, hop.cpu_seconds() - before if hop.pid else None)


def download(bench: Loopback, section: Section) -> None:
    """Random bytes, as a compressed package or a model's weights look, and too many to be held."""
    size = (10 if bench.form.is_smoke else 50) * MB
    content = random.Random(0).randbytes(size)
    (bench.folder / "files").mkdir()
    (bench.folder / "files/model.bin").write_bytes(content)
    section.environment["nginx"] = nginx.version()
    section.facts["file"] = {"bytes": size}
    fetch = functools.partial(_fetch, checksum=zlib.crc32(content), times=1 if bench.form.is_smoke else 3)
    for label, tls in (("plain HTTP", False), ("TLS", True)):
        upstream = bench.nginx_upstream(nginx.upstream([], files=bench.folder), tls=tls)
        native = policies.all_native(str(urlsplit(upstream.url).hostname))
        hops = [
            upstream,
            bench.nginx_proxy(upstream),
            _outrider(bench, section, UNGUARDED, upstream, policies.NONE),
            _outrider(bench, section, GUARDED, upstream, native),
        ]
        bench.compare(section, f"{size // MB} MB over {label}", hops, fetch)


def _ask(connection: Connection, hop: Hop, request: bytes) -> str:
    status, reply = connection.exchange(request)
    if status != 200:
        raise WrongReply(f"a prompt of {len(request):,} bytes through {hop.name} got {status}: {reply!r:.600}")
    return str(json.loads(reply)["content"][0]["text"])


def _converse(hop: Hop, turn: int, around: int) -> Round:
    """Grows a new conversation in strides, and times the turns around the given one."""
    key = fakes.github_token()
    history = conversations.coding(turn + around, key, next(_seeds))
    leaked = hashlib.sha256(key.encode()).hexdigest()
    with closing(Connection(hop, sdk_headers())) as connection:

        def take(number: int) -> float:
            request = connection.request("/key/v1/messages", conversations.prompt(history[: 2 * number + 1]))
            start = time.perf_counter()
            seen = _ask(connection, hop, request)
            took = time.perf_counter() - start
            if (seen == leaked) == (hop.name == GUARDED):
                raise WrongReply(f"at turn {number} through {hop.name}, the model saw the key: {seen == leaked}")
            return took

        first = turn - around
        for number in [*range(5, first - 2, 50), first - 2, first - 1]:
            take(number)
        hop.wait_until_idle()
        before = hop.cpu_seconds()
        times = [take(number) for number in range(first, turn + around + 1)]
        hop.wait_until_idle()
        return Round.of(times, hop.cpu_seconds() - before if hop.pid else None)


def conversation(bench: Loopback, section: Section) -> None:
    """A coding agent resends its whole history with each turn, and an early tool result in it holds a key."""
    turn, around = (12, 1) if bench.form.is_smoke else (TURN, 10)
    upstream = bench.model()
    hops = [
        upstream,
        _outrider(bench, section, UNGUARDED, upstream, policies.NONE),
        _outrider(bench, section, GUARDED, upstream, policies.WASM_AND_KEYS),
    ]
    size = len(conversations.prompt(conversations.coding(turn, fakes.github_token(), 0)))
    case = f"Turn {turn}, {size / MB:.2g} MB"
    bench.compare(section, case, hops, functools.partial(_converse, turn=turn, around=around))


def _token_times(hop: Hop, flowing: threading.Event, done: threading.Event) -> list[float]:
    """When each piece of a stream's text arrived, until the first after `done`."""
    arrivals: list[float] = []
    text = ""
    with closing(Connection(hop, sdk_headers())) as connection:
        prompt = {"model": "bench", "stream": True, "messages": [{"role": "user", "content": "Go on."}]}
        connection.send(connection.request("/steady/v1/chat/completions", json.dumps(prompt).encode()))
        unread = b""
        for piece in connection.pieces():
            now = time.perf_counter()
            *events, unread = (unread + piece).split(b"\n\n")
            chunks = [json.loads(event[6:]) for event in events if event.startswith(b"data: {")]
            if new := "".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks):
                arrivals.append(now)
                text += new
                flowing.set()
                if done.is_set() and "".join(model.steady_tokens()).startswith(text):
                    return arrivals
    raise WrongReply(f"the stream through {hop.name} ended early or was changed: {text[-200:]!r}")


def _gaps(hop: Hop, streamer: str, size: int, seconds: float) -> Round:
    """The gaps in one connection's tokens, while another sends so many bytes of screenshots."""
    body = conversations.screenshots(size, next(_seeds)) if size else None
    flowing, done = threading.Event(), threading.Event()
    with closing(Connection(hop, sdk_headers())) as connection, ThreadPoolExecutor(1) as pool:
        request = connection.request("/brief/v1/messages", body)
        stream = pool.submit(_token_times, replace(hop, url=streamer), flowing, done)
        try:
            flowing.wait(timeout=30)
            before = hop.cpu_seconds()
            if not body:
                time.sleep(seconds)
            elif _ask(connection, hop, request) != str(len(body)):
                raise WrongReply(f"the screenshots were changed on their way through {hop.name}")
            # A throttled proxy pays for the end of its work in the next period.
            time.sleep(0.1)
        finally:
            done.set()
        measured = Round.of([later - earlier for earlier, later in itertools.pairwise(stream.result())], None)
    measured.cpu = (hop.cpu_seconds() - before) * 1e6 if hop.pid and body else None
    return measured


def stall(bench: Loopback, section: Section) -> None:
    """Under the limits of the chart's default size. The stream has its own upstream, which the body can't hold up."""
    size = (1 if bench.form.is_smoke else 20) * MB
    wrapper = bench.stack.enter_context(cgroup.limited(_LIMITS))
    upstream, streamer = bench.model(), bench.model()
    hops = [upstream, _outrider(bench, section, GUARDED, upstream, policies.all_native("localhost"), *wrapper)]
    section.environment["limits"] = f"limited as `{DEFAULT}`: {_LIMITS}"
    for case, sent in (("Alone", 0), (f"Beside {size // MB} MB of screenshots", size)):
        measure = functools.partial(_gaps, streamer=streamer.url, size=sent, seconds=bench.form.seconds / 2)
        bench.compare(section, case, hops, measure)
