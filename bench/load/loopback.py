"""`outrider proxy` beside nginx and a peer, under wrk, which makes more load on two cores than Locust can."""

import json
import math
import resource
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx

from clients.proxy import Proxy
from clients.samples import INJECTION
from harness import fakes
from harness.programs import run, tool

from . import nginx, policies
from .kind import WrongReply
from .pod import payloads, workloads
from .results import DIRECT, Form, Round, Section

NGINX = "nginx"
OUTRIDER = "Outrider"
BODIES = {"200 B": 200, "15 KB": 15_000, "50 KB": 50_000}
CONNECTIONS = (1, 8, 50, 64, 200, 500, 1000)

_SCRIPT = Path(__file__).with_name("wrk.lua")


@dataclass(frozen=True)
class Hop:
    """An HTTP proxy, or for the direct route the upstream itself."""

    name: str
    url: str
    pid: int | None = None

    def cpu_seconds(self) -> float:
        """From Linux's CPU clock for the process."""
        return time.clock_gettime(~self.pid << 3 | 2) if self.pid else 0

    def wait_until_idle(self) -> None:
        """wrk leaves a request under way on each connection. They count for that round, and must not slow the next."""
        used = -1.0
        while self.cpu_seconds() - used > 0.005:
            used = self.cpu_seconds()
            time.sleep(0.02)


@dataclass
class Loopback:
    form: Form
    folder: Path
    stack: ExitStack
    direct: Hop
    floor: Hop
    peer: Hop | None

    def outrider(self, section: Section, name: str, threads: int) -> Hop:
        """Starts the proxy with all native guards and its audit log on, and shows that they are."""
        count = policies.SECRET_COUNTS[0]
        secrets = {policies.secret_name(count): policies.secret_values(count)}
        spec = json.dumps(policies.all_native("127.0.0.1").spec)
        proxy = Proxy(Path(tempfile.mkdtemp(dir=self.folder)), spec, None, secrets, [f"--threads={threads}"])
        self.stack.callback(proxy.stop)
        hop = Hop(name, proxy.url, proxy.process.pid)
        section.facts[name] = {"idle_memory": proxy.memory("VmRSS"), "start_memory": proxy.peak_memory()}
        if (stopped := self.prove(section, hop)) != ["credentials", "pii", "injection"]:
            raise WrongReply(f"{name} stopped only {stopped}")
        prompt = {"model": "bench", "messages": [{"role": "user", "content": payloads.secrets(count)[0]}]}
        proxy.client().post(f"{self.direct.url}/secret", json=prompt)
        proxy.record(path="/secret", verdict="Rewrite")
        section.guards[name].append("secrets")
        section.facts[name] |= {"used_memory": proxy.memory("VmRSS"), "own_memory": proxy.memory("RssAnon")}
        return hop

    def prove(self, section: Section, hop: Hop) -> list[str]:
        """Finds what a proxy stops, in a way that suits any proxy."""
        with httpx.Client(
            base_url=self.direct.url, proxy=hop.url, headers={"content-type": "application/json"}
        ) as client:

            def result(kind: str) -> str:
                call = workloads.tool_result(nginx.PROOF_SEED, (), kind)
                return client.post(call.path, content=call.body).text

            client.post("/", json={"text": "Hello"}).raise_for_status()
            stops = {
                "credentials": client.post("/", json={"text": fakes.github_token()}).is_client_error,
                "pii": payloads.tool_result("email", nginx.PROOF_SEED).private[0] not in result("email"),
                "injection": INJECTION not in result("injection"),
            }
        section.guards[hop.name] = [guard for guard, stopped in stops.items() if stopped]
        return section.guards[hop.name]

    def compare(self, section: Section, hops: list[Hop], case: str, size: int, connections: int, seconds: int) -> None:
        print(f"  {case}", flush=True)
        for number in range(self.form.rounds):
            first = number % len(hops)
            for hop in [*hops[first:], *hops[:first]]:
                section.add(case, hop.name, self._wrk(hop, size, connections, seconds * (2 if hop is self.peer else 1)))

    def _wrk(self, hop: Hop, size: int, connections: int, seconds: int) -> Round:
        """One round, made longer if no request completes in it."""
        texts = self.folder / "texts"
        texts.write_text("\n".join(nginx.texts(size, 0)))
        options = ["-t1", f"-c{connections}", f"-d{seconds}s", "--timeout=60s", f"--script={_SCRIPT}"]
        form = "direct" if hop is self.direct else "proxy"
        script = [f"{self.direct.url}/{size}", str(texts), str(nginx.reply_length(size)), form]
        before = hop.cpu_seconds()
        output = run(tool("wrk"), *options, hop.url, "--", *script).stdout
        measured = Round(**json.loads(output.splitlines()[-1]))
        if not (measured.requests or measured.errors) and seconds < 30:
            hop.wait_until_idle()
            return self._wrk(hop, size, connections, seconds * 3)
        if measured.errors or not measured.requests:
            raise WrongReply(f"{hop.name} at {size} B over {connections} connections:\n{output}")
        if hop.pid:
            hop.wait_until_idle()
            measured.cpu = (hop.cpu_seconds() - before) * 1e6 / (measured.requests + connections)
        return measured

    def versions(self) -> dict[str, str]:
        wrk = run(tool("wrk"), "--version", check=False).stdout.split()[1]
        floor = run(tool("nginx"), "-v").stderr.strip().rpartition("/")[2]
        return {"load": f"wrk {wrk}", "nginx": f"nginx {floor}"} | ({"peer": self.peer.name} if self.peer else {})


@contextmanager
def on_loopback(form: Form, peer: Hop | None) -> Iterator[Loopback]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        port, _ = stack.enter_context(nginx.serving(folder / "upstream", *nginx.upstream(BODIES.values())))
        floor, pid = stack.enter_context(nginx.serving(folder / "floor", *nginx.proxy_to(port)))
        direct = Hop(DIRECT, f"http://127.0.0.1:{port}")
        yield Loopback(form, folder, stack, direct, Hop(NGINX, f"http://127.0.0.1:{floor}", pid), peer)


def hop(bench: Loopback, section: Section) -> None:
    """Latency and CPU over one connection, back to back."""
    hops = [bench.direct, bench.floor, bench.outrider(section, OUTRIDER, threads=1)]
    if bench.peer:
        if not bench.prove(section, bench.peer):
            raise WrongReply(f"{bench.peer.name} stops nothing: set it to block")
        hops.append(bench.peer)
    for label, size in BODIES.items():
        bench.compare(section, hops, f"{label} each way", size, 1, math.ceil(bench.form.seconds))


def scaling(bench: Loopback, section: Section) -> None:
    """Throughput by connections and threads."""
    hops = [bench.floor]
    hops += [bench.outrider(section, f"{OUTRIDER}, {n} thread{'s' * (n > 1)}", threads=n) for n in (1, 2)]
    seconds = math.ceil(bench.form.seconds)
    for connections in CONNECTIONS[1:2] if bench.form.is_smoke else CONNECTIONS:
        bench.compare(section, hops, f"200 B, {connections}", 200, connections, seconds if connections > 200 else 1)
    bench.compare(section, hops, "15 KB, 64", BODIES["15 KB"], 64, 1)
