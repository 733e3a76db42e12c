"""The benchmark's stage on loopback: upstreams, nginx and `outrider proxy`, with no cluster."""

import json
import os
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from urllib.parse import urlsplit

from clients.proxy import Proxy, free_port, wait_for_port
from harness.programs import GUARDS, ROOT
from upstreams.ca import write_certificates

from . import nginx, policies
from .client import Hop
from .policies import Policy
from .results import DIRECT, NGINX, Form, Round, Section, in_turns


@dataclass
class Loopback:
    form: Form
    folder: Path
    stack: ExitStack

    def _new_folder(self) -> Path:
        return Path(tempfile.mkdtemp(dir=self.folder))

    def _hop(self, name: str, port: int, *, tls: bool, pid: int | None = None) -> Hop:
        url = f"https://localhost:{port}" if tls else f"http://127.0.0.1:{port}"
        return Hop(name, url, ca=self.folder / "ca.crt", pid=pid)

    def nginx_upstream(self, site: nginx.Site, *, tls: bool) -> Hop:
        port, _ = self.stack.enter_context(nginx.serving(self._new_folder(), site, self.folder if tls else None))
        return self._hop(DIRECT, port, tls=tls)

    def nginx_proxy(self, upstream: Hop) -> Hop:
        """Speaks TLS on both sides if the upstream does."""
        url = urlsplit(upstream.url)
        certificates = self.folder if url.scheme == "https" else None
        site = nginx.proxy_to(f"127.0.0.1:{url.port}", certificates)
        port, pid = self.stack.enter_context(nginx.serving(self._new_folder(), site, certificates))
        return self._hop(NGINX, port, tls=bool(certificates), pid=pid)

    def model(self) -> Hop:
        """The upstream of the cluster's workloads, over TLS, in a process of its own."""
        port, log = free_port(), self._new_folder() / "log"
        command = [sys.executable, "-m", "load.pod.upstream", str(self.folder), "127.0.0.1", str(port)]
        with log.open("wb") as output:
            process = subprocess.Popen(command, stderr=output, env={"PYTHONPATH": f"{ROOT}/e2e:{ROOT}/bench"})
        self.stack.enter_context(process)
        self.stack.callback(process.kill)
        wait_for_port(process, port, log)
        return self._hop(DIRECT, port, tls=True)

    def outrider(
        self,
        name: str,
        upstream: Hop,
        policy: Policy,
        *,
        threads: int = 1,
        memory: int = 0,
        wrapper: Sequence[str] = (),
    ) -> tuple[Hop, Proxy]:
        """Starts the proxy with its audit log on. With `memory`, it fits its budgets and caches to that limit."""
        count = policies.SECRET_COUNTS[0]
        secrets = {policies.secret_name(count): policies.secret_values(count)}
        env = {"OUTRIDER_BUILTIN_GUARDS": os.environ.get("OUTRIDER_BUILTIN_GUARDS", str(GUARDS))}
        if memory:
            env["OUTRIDER_MEMORY_LIMIT_BYTES"] = str(memory)
        spec = json.dumps(policy.spec)
        proxy = Proxy(self._new_folder(), spec, upstream.ca, secrets, [f"--threads={threads}"], env, wrapper)
        self.stack.callback(proxy.stop)
        return Hop(name, upstream.url, proxy.url, proxy.ca, proxy.process.pid), proxy

    def compare(self, section: Section, case: str, hops: Sequence[Hop], measure: Callable[[Hop], Round]) -> None:
        print(f"  {case}", flush=True)
        for hop in in_turns(hops, self.form.rounds):
            section.add(case, hop.name, measure(hop))


@contextmanager
def on_loopback(form: Form) -> Iterator[Loopback]:
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        write_certificates(folder, ["localhost"])
        yield Loopback(form, folder, stack)
