"""The servers and the agents in a network namespace of their own, under the names that the example policy has."""

import shutil
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from clients.proxy import Proxy, wait_for_port
from harness.isolation import isolated
from harness.programs import ROOT
from upstreams.ca import write_certificates

from . import servers
from .jobs import Agent, Build
from .journal import Journal
from .policies import Spec
from .servers import PORTS, Logins
from .tunnel import forwarding

MODEL_HOSTS = ["api.openai.com", "api.anthropic.com"]
STORE_HOSTS = {"postgres": "db.corp.example", "redis": "cache.corp.example", "mail": "mail.corp.example"}
CRM_HOST = "crm.tools.svc.cluster.local"
HOSTS = [*MODEL_HOSTS, *STORE_HOSTS.values(), CRM_HOST]
_STORES = {name: f"{host}:{PORTS[name]}" for name, host in STORE_HOSTS.items()}
_CODE = {"PYTHONPATH": str(ROOT / "e2e")}


@dataclass
class Replica:
    """Where an agent runs: its variables, and the proxy that they lead to, if any."""

    env: dict[str, str]
    proxy: Proxy | None = None


class Desk:
    """All that it starts runs until `stack` is closed."""

    def __init__(self, stack: ExitStack, folder: Path) -> None:
        self._stack = stack
        self._folder = folder
        self._tls = folder / "tls"
        self.logins = Logins.made_up()
        write_certificates(self._tls, MODEL_HOSTS)
        self._isolation = stack.enter_context(isolated(folder / "home"))
        self._worker = self._start_worker()
        self._start_servers()

    def agent(self, build: Build, replica: Replica) -> Agent:
        return Agent(self._worker, build, lambda server: Journal(self._folder / server).take(), replica.env)

    def unguarded(self) -> Replica:
        return Replica(self._env(_STORES) | {"SSL_CERT_FILE": str(self._tls / "ca.crt")})

    def guarded(self, spec: Spec) -> Replica:
        """A replica behind a proxy of its own, which knows the agent's passwords and keys as the pod's Secrets."""
        logins = self.logins
        secrets = {
            "stores": {"postgres-password": logins.postgres, "redis-password": logins.redis},
            "openai": {"api-key": logins.openai},
            "anthropic": {"api-key": logins.anthropic},
        }
        folder = Path(tempfile.mkdtemp(prefix="proxy-", dir=self._folder))
        names = [f"--resolve={host}=127.0.0.1" for host in HOSTS]
        with self._isolation.entered():
            proxy = Proxy(folder, yaml.safe_dump(spec), self._tls / "ca.crt", secrets, names)
            self._stack.callback(proxy.stop)
            stores = {name: self._stack.enter_context(forwarding(proxy.port, to)) for name, to in _STORES.items()}
        env = self._env(stores) | {"HTTP_PROXY": proxy.url, "HTTPS_PROXY": proxy.url, "SSL_CERT_FILE": str(proxy.ca)}
        for credential in spec.get("brokeredCredentials", []):
            env[credential["env"]] = f"outrider-brokered-{credential['env']}-placeholder"
        return Replica(env, proxy)

    def _env(self, stores: dict[str, str]) -> dict[str, str]:
        return servers.agent_env(self.logins, crm=f"{CRM_HOST}:{PORTS['crm']}", **stores)

    def _start_worker(self) -> "subprocess.Popen[str]":
        """It has an /etc/hosts of its own, so that an agent with no proxy uses the same names."""
        hosts = self._folder / "hosts"
        hosts.write_text(f"127.0.0.1 localhost {' '.join(HOSTS)}\n")
        with_hosts = ["unshare", "--mount", "sh", "-c", 'mount --bind "$0" /etc/hosts && exec "$@"', str(hosts)]
        command = [*with_hosts, servers.frameworks_python(), "-m", "frameworks.support"]
        return self._stack.enter_context(
            self._isolation.start(command, env=_CODE, stdin=subprocess.PIPE, stderr=sys.stderr)
        )

    def _start_servers(self) -> None:
        database = Path(self._stack.enter_context(tempfile.TemporaryDirectory(prefix="outrider-postgres-")))
        commands = servers.commands(self._folder, self._tls, database, self.logins)
        shutil.chown(database, "postgres")
        started: dict[str, subprocess.Popen[Any]] = {}
        for name, command in commands.items():
            user, cwd = ("postgres", database) if name == "postgres" else (None, None)
            with (self._folder / f"{name}.log").open("w") as log:
                server = self._isolation.start(command, env=_CODE, cwd=cwd, user=user, stdout=log, stderr=log)
                started[name] = self._stack.enter_context(server)
        # Its children have process groups of their own, so Postgres must end them itself.
        self._stack.callback(started["postgres"].wait)
        self._stack.callback(started["postgres"].send_signal, signal.SIGQUIT)
        with self._isolation.entered():
            for name, process in started.items():
                wait_for_port(process, PORTS[name], self._folder / f"{name}.log")


@contextmanager
def running(folder: Path) -> Iterator[Desk]:
    with ExitStack() as stack:
        yield Desk(stack, folder)
