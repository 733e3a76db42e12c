"""What one request costs in `outrider proxy`, beside nginx and a peer, on loopback."""

import functools
import itertools
import json
import math
import time
from contextlib import closing
from dataclasses import replace
from pathlib import Path
from urllib.parse import urlsplit

from harness.programs import run, tool

from . import nginx, policies, proofs
from .client import Connection, Hop, sdk_headers
from .loopback import Loopback
from .pod import payloads
from .results import OUTRIDER, Round, Section, WrongReply, in_turns

BODIES = {"200 B each way": 200, "15 KB each way": 15_000, "50 KB each way": 50_000}
CONNECTIONS = (1, 8, 50, 64, 200, 500, 1000)
#: Those for which Pipelock publishes a figure.
FEWER_CONNECTIONS = (50, 200, 500)

_SCRIPT = Path(__file__).with_name("wrk.lua")
#: Routes take turns this many times within a round over TLS, so that they meet the same speed of the machine.
_TURNS = 5
#: wrk runs for a second at least. A round is the median of this many turns.
_WRK_TURNS = 3
_numbers = itertools.count()


def _outrider(bench: Loopback, section: Section, upstream: Hop, name: str = OUTRIDER, threads: int = 1) -> Hop:
    policy = policies.all_native(str(urlsplit(upstream.url).hostname))
    hop, proxy = bench.outrider(name, upstream, policy, threads=threads)
    section.facts[name] = {"idle_memory": proxy.memory("VmRSS"), "start_memory": proxy.memory("VmHWM")}
    proofs.prove(section, hop, proxy, policy.guards)
    section.facts[name] |= {"used_memory": proxy.memory("VmRSS"), "own_memory": proxy.memory("RssAnon")}
    return hop


def _upstream_and_nginx(bench: Loopback, section: Section, *, tls: bool) -> tuple[Hop, Hop]:
    section.environment["nginx"] = nginx.version()
    upstream = bench.nginx_upstream(nginx.upstream(BODIES.values()), tls=tls)
    return upstream, bench.nginx_proxy(upstream)


def _wrk(bench: Loopback, hop: Hop, size: int, connections: int, seconds: int) -> Round:
    """One round, made longer if no request completes in it. wrk makes more load on two cores than Python can."""
    texts = bench.folder / "texts"
    texts.write_text("\n".join(nginx.texts(size, 0)))
    options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", f"--script={_SCRIPT}"]
    script = [f"{hop.url}/{size}", str(texts), str(nginx.reply_length(size)), "proxy" if hop.proxy else "direct"]
    before = hop.cpu_seconds()
    output = run(tool("wrk"), *options, hop.proxy or hop.url, "--", *script).stdout
    measured = Round(**json.loads(output.splitlines()[-1]))
    if not (measured.requests or measured.errors) and seconds < 30:
        hop.wait_until_idle()
        return _wrk(bench, hop, size, connections, seconds * 3)
    if measured.errors or not measured.requests:
        raise WrongReply(f"{hop.name} at {size} B over {connections} connections:\n{output}")
    if hop.pid:
        # wrk leaves a request under way on each connection.
        hop.wait_until_idle()
        measured.cpu = (hop.cpu_seconds() - before) * 1e6 / (measured.requests + connections)
    return measured


def _wrk_version() -> str:
    return f"wrk {run(tool('wrk'), '--version', check=False).stdout.split()[1]}"


def _bodies(bench: Loopback) -> dict[str, int]:
    return dict(itertools.islice(BODIES.items(), None if bench.form.is_full else 2))


def plain(bench: Loopback, section: Section, peer: Hop | None = None) -> None:
    """Plain HTTP over one connection, back to back."""
    section.environment["load"] = _wrk_version()
    upstream, floor = _upstream_and_nginx(bench, section, tls=False)
    hops = [upstream, floor, _outrider(bench, section, upstream)]
    if peer:
        peer = replace(peer, url=upstream.url)
        section.environment["peer"] = peer.name
        section.guards[peer.name] = proofs.stopped_by(peer)
        if not section.guards[peer.name]:
            raise WrongReply(f"{peer.name} stops nothing: set it to block")
        hops.append(peer)

    def measure(size: int, hop: Hop) -> Round:
        return _wrk(bench, hop, size, 1, math.ceil(bench.form.seconds) * (2 if hop is peer else 1))

    for case, size in _bodies(bench).items():
        print(f"  {case}", flush=True)
        for _ in range(bench.form.rounds):
            turns: dict[Hop, list[Round]] = {hop: [] for hop in hops}
            for hop in in_turns(hops, 1 if bench.form.is_smoke else _WRK_TURNS):
                turns[hop].append(measure(size, hop))
            for hop, own in turns.items():
                section.add(case, hop.name, sorted(own, key=lambda turn: turn.cpu or turn.p50)[len(own) // 2])


def _back_to_back(connection: Connection, size: int, seconds: float) -> list[float]:
    """Sends what wrk sends, and returns each call's time."""
    texts, times = nginx.texts(size, 0), list[float]()
    end = time.perf_counter() + seconds
    while not times or time.perf_counter() < end:
        number = next(_numbers)
        variant = number % len(texts)
        body = f'{{"text":"Note {payloads.stamp(number)}. {texts[variant]}"}}'.encode()
        request = connection.request(f"/{size}/{variant + 1}", body)
        start = time.perf_counter()
        status, reply = connection.exchange(request)
        times.append(time.perf_counter() - start)
        if status != 200 or len(reply) != nginx.reply_length(size):
            raise WrongReply(f"{size} B over TLS got {status}: {reply!r:.600}")
    return times


def tls(bench: Loopback, section: Section) -> None:
    """The same with TLS on both sides of each proxy, and an SDK's headers."""
    upstream, floor = _upstream_and_nginx(bench, section, tls=True)
    hops = [upstream, floor, _outrider(bench, section, upstream)]
    connections = {hop: bench.stack.enter_context(closing(Connection(hop, sdk_headers()))) for hop in hops}
    section.facts["headers"] = {"count": sdk_headers().count("\n"), "bytes": len(sdk_headers())}
    turn = bench.form.seconds / _TURNS / 2
    for case, size in _bodies(bench).items():
        print(f"  {case}", flush=True)
        for connection in connections.values():
            _back_to_back(connection, size, turn)
        for _ in range(bench.form.rounds):
            floor.wait_until_idle()
            before = {hop: hop.cpu_seconds() for hop in hops}
            times: dict[Hop, list[float]] = {hop: [] for hop in hops}
            for hop in hops * _TURNS:
                times[hop] += _back_to_back(connections[hop], size, turn)
            for hop in hops:
                hop.wait_until_idle()
                section.add(case, hop.name, Round.of(times[hop], hop.cpu_seconds() - before[hop] if hop.pid else None))


def scaling(bench: Loopback, section: Section) -> None:
    """Throughput by connections and threads."""
    section.environment["load"] = _wrk_version()
    upstream, floor = _upstream_and_nginx(bench, section, tls=False)
    hops = [floor]
    hops += [_outrider(bench, section, upstream, f"{OUTRIDER}, {n} thread{'s' * (n > 1)}", n) for n in (1, 2)]
    form = bench.form
    counts = CONNECTIONS if form.is_full else CONNECTIONS[1:2] if form.is_smoke else FEWER_CONNECTIONS
    cases = [(f"200 B, {count}", 200, count) for count in counts] + [("15 KB, 64", 15_000, 64)]
    for case, size, count in cases:
        seconds = math.ceil(form.seconds) if count > 200 else 1
        bench.compare(
            section, case, hops, functools.partial(_wrk, bench, size=size, connections=count, seconds=seconds)
        )
