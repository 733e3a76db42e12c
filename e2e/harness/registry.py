"""Debian's docker-registry, with TLS and a login: on loopback, or in a pod."""

import subprocess
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import bcrypt
import yaml

from clients.proxy import free_port, wait_for_port
from harness.programs import tool
from upstreams.ca import write_certificates

USER = "pusher"


def write_config(folder: Path, *, seen_at: Path, address: str, names: Sequence[str], password: str) -> None:
    """Writes config.yml and what it names, for a registry that sees `folder` at `seen_at`. ca.crt is its root."""
    write_certificates(folder, list(names))
    (folder / "htpasswd").write_text(f"{USER}:{bcrypt.hashpw(password.encode(), bcrypt.gensalt(4)).decode()}\n")
    config = {
        "version": "0.1",
        "storage": {"filesystem": {"rootdirectory": str(seen_at.parent / "storage")}},
        "http": {"addr": address, "tls": {"certificate": str(seen_at / "tls.crt"), "key": str(seen_at / "tls.key")}},
        "auth": {"htpasswd": {"realm": "test", "path": str(seen_at / "htpasswd")}},
    }
    (folder / "config.yml").write_text(yaml.safe_dump(config))


@contextmanager
def on_loopback(folder: Path, password: str) -> Iterator[str]:
    """Yields HOST:PORT. Its root is `folder`/config/ca.crt."""
    port, config, log = free_port(), folder / "config", folder / "registry.log"
    config.mkdir()
    write_config(config, seen_at=config, address=f"127.0.0.1:{port}", names=["localhost"], password=password)
    command: list[str | Path] = [tool("docker-registry"), "serve", config / "config.yml"]
    with log.open("wb") as output, subprocess.Popen(command, stdout=output, stderr=output) as process:
        try:
            wait_for_port(process, port, log)
            yield f"localhost:{port}"
        finally:
            process.kill()
