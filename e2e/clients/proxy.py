"""Runs `outrider proxy` on loopback as a user would, and reads what it wrote."""

import json
import os
import socket
import ssl
import subprocess
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import httpx
import yaml

from harness.programs import binary
from harness.records import decisions
from harness.waiting import eventually

#: Nothing but the test servers can be reached, or even looked up.
LOOPBACK_ONLY = {
    "defaultAction": "Deny",
    "rules": [{"name": "upstreams", "hosts": ["localhost", "127.0.0.1"], "action": "Allow"}],
}


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def wait_for_port(process: "subprocess.Popen[bytes]", port: int, log: Path) -> None:
    def listens() -> bool:
        if process.poll() is not None:
            raise RuntimeError(f"{process.args!r} exited with {process.returncode}:\n{log.read_text()}")
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port)) == 0

    eventually(listens, f"{process.args!r} to listen", interval=0.02)


def write_policy(path: Path, spec: str) -> Path:
    """Writes a GuardPolicy around a spec in YAML. Without an `egress` section it gets `LOOPBACK_ONLY`."""
    policy = {
        "apiVersion": "outrider.dev/v1alpha1",
        "kind": "GuardPolicy",
        "metadata": {"name": "test"},
        "spec": {"egress": LOOPBACK_ONLY} | (yaml.safe_load(spec) or {}),
    }
    path.write_text(yaml.safe_dump(policy))
    return path


class Proxy:
    """The proxy with its state in `folder`. Starting it again on the same folder is a restart.

    With no `spec` it has no policy, and so may reach any host: that is for a network namespace.
    """

    def __init__(
        self,
        folder: Path,
        spec: str | None,
        upstream_ca: Path | None,
        secrets: Mapping[str, Mapping[str, str]] | None = None,
        args: Sequence[str] = (),
        env: Mapping[str, str] | None = None,
        wrapper: Sequence[str] = (),
    ) -> None:
        self.folder = folder
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.state = folder / "state"
        self.ca = self.state / "ca.pem"
        self._log = folder / "proxy.log"
        (folder / "secrets").mkdir(exist_ok=True)
        for name, values in (secrets or {}).items():
            (folder / "secrets" / name).mkdir(exist_ok=True)
            for key, value in values.items():
                (folder / "secrets" / name / key).write_text(value)
        command: list[str | Path] = [binary("outrider"), "proxy", "--listen", f"127.0.0.1:{self.port}", *args]
        if spec is not None:
            command += ["--policy", write_policy(folder / "policy.yaml", spec)]
        command += ["--state-dir", self.state, "--secrets-dir", folder / "secrets"]
        with self._log.open("ab") as log:
            trust = {"OUTRIDER_UPSTREAM_CA_PEM": upstream_ca.read_text()} if upstream_ca else {}
            self.process = subprocess.Popen([*wrapper, *command], stdout=log, stderr=log, env={**trust, **(env or {})})
        self._most = dict.fromkeys(("VmHWM", "RssFile", "RssAnon"), 0)
        threading.Thread(target=self._watch_memory, daemon=True).start()
        wait_for_port(self.process, self.port, self._log)
        eventually(self.ca.exists, "the proxy's CA", interval=0.02)

    def stop(self) -> None:
        """Ends it at once, whatever connections are open, and fails if it had died or panicked."""
        status = self.process.poll()
        self.process.kill()
        self.process.wait()
        log = self._log.read_text(errors="replace")
        assert status in (None, 0), f"the proxy exited with {status}:\n{log[-4000:]}"
        assert "panicked at" not in log, log[log.index("panicked at") :][:2000]

    def env(self, *trust_variables: str) -> dict[str, str]:
        """A client's whole environment. It trusts the proxy alone, so HTTPS can succeed by no other way."""
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), self.url)
        trust = dict.fromkeys(trust_variables, str(self.ca))
        return {"PATH": os.environ["PATH"], "HOME": str(self.folder)} | proxies | trust

    def tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca)

    def client(self, *, http2: bool = False) -> httpx.Client:
        return httpx.Client(proxy=self.url, verify=self.tls(), http2=http2, timeout=120, trust_env=False)

    def tunnel(self, port: int) -> socket.socket:
        """A connection to a port of `localhost` through CONNECT."""
        connection = socket.create_connection(("127.0.0.1", self.port), timeout=60)
        connection.sendall(f"CONNECT localhost:{port} HTTP/1.1\r\nHost: localhost:{port}\r\n\r\n".encode())
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := connection.recv(1)):
            head += byte
        assert head.startswith(b"HTTP/1.1 200"), head
        return connection

    def audit(self) -> list[dict[str, Any]]:
        """The decisions so far."""
        return decisions(map(json.loads, (self.state / "audit.jsonl").read_text().split("\n")[:-1]))

    def record(self, **fields: object) -> dict[str, Any]:
        """Waits for an audit record with these fields, and returns the latest."""

        def find() -> dict[str, Any] | None:
            return next((record for record in reversed(self.audit()) if fields.items() <= record.items()), None)

        return eventually(find, f"an audit record with {fields}", timeout=30, interval=0.02)

    def refusal(self, **fields: object) -> set[str]:
        """Waits for a Block with these fields, and returns the names of the rules and guards behind it."""
        record = self.record(verdict="Block", **fields)
        return {item[key] for item in (record, *record.get("findings", [])) for key in ("rule", "guard") if key in item}

    def written(self) -> str:
        """Its log and all of its state."""
        files = [self._log, *(path for path in self.state.rglob("*") if path.is_file())]
        return "\n".join(path.read_text(errors="replace") for path in files)

    def peak_memory(self) -> int:
        """Without the program's own pages, whose number depends on the build and on what the kernel reads ahead."""
        resident, file, anonymous = (max(most, self.memory(field)) for field, most in self._most.items())
        return max(anonymous, resident - file)

    def _watch_memory(self) -> None:
        """The high-water mark includes the program's pages, and the kernel may take those back at any time."""
        with suppress(OSError, IndexError):  # The process has ended.
            while True:
                self._most = {field: max(most, self.memory(field)) for field, most in self._most.items()}
                time.sleep(0.1)

    def memory(self, field: str) -> int:
        """A field of the process's status, in bytes."""
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(status.partition(f"{field}:")[2].split()[0]) << 10
