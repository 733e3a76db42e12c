"""A network namespace that has only loopback, for real agents: they call home, and must reach nothing but a test."""

import os
import signal
import socket
import subprocess
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO, Any

from harness.programs import CACHE, CommandFailed, Result, Unavailable, run, tool

#: A second address of the namespace's loopback, from a range for documentation. The proxy takes it for a public one,
#: and with no policy it reaches no other kind.
PUBLIC_ADDRESS = "203.0.113.1"
PATH = os.pathsep.join([str(CACHE / "clients/node/bin"), "/usr/local/bin", "/usr/bin", "/bin"])
#: Where an administrator gives agents settings and keys that outrank those in HOME.
_MACHINE_SETTINGS = ("/etc/claude-code", "/etc/codex", "/etc/gemini-cli", "/etc/opencode")
_THREAD_NAMESPACE = "/proc/thread-self/ns/net"

Command = Sequence[str | Path]


@dataclass(frozen=True)
class Isolation:
    """Runs programs in the namespace, with an environment that holds nothing of this machine's."""

    #: The programs' HOME, unless their `env` names another.
    home: Path
    _namespace: int
    _hosts_file: Path

    @contextmanager
    def entered(self) -> Iterator[None]:
        """Moves this thread in. The sockets, threads and processes that it makes meanwhile stay there for good.

        So a server, the proxy and the test's own clients need only be started inside the block.
        """
        with open(_THREAD_NAMESPACE) as before:
            os.setns(self._namespace, os.CLONE_NEWNET)
            try:
                yield
            finally:
                os.setns(before, os.CLONE_NEWNET)

    @contextmanager
    def start(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        user: str | None = None,
        stdin: int = subprocess.DEVNULL,
        stdout: IO[Any] | int = subprocess.PIPE,
        stderr: IO[Any] | int = subprocess.PIPE,
    ) -> Iterator["subprocess.Popen[str]"]:
        """Runs a program until the block ends, and then kills its process group. `env` adds to HOME, PATH and LANG."""
        variables = {"HOME": str(self.home), "PATH": PATH, "LANG": "C.UTF-8", **(env or {})}
        as_user = ["setpriv", f"--reuid={user}", f"--regid={user}", "--clear-groups"] if user else []
        clean = ["env", "-i", *(f"{name}={value}" for name, value in variables.items())]
        with self.entered():
            process = subprocess.Popen(
                [*_own_settings(self._hosts_file), *as_user, *clean, *command],
                env={"PATH": PATH},
                cwd=cwd or self.home,
                stdin=stdin,
                stdout=stdout,
                stderr=stderr,
                text=True,
                errors="replace",
                start_new_session=True,
            )
        with process:
            try:
                yield process
            finally:
                _kill_group(process)

    def run(
        self,
        command: Command,
        *,
        env: Mapping[str, str] | None = None,
        cwd: Path | None = None,
        user: str | None = None,
        stdin: str = "",
        check: bool = True,
        timeout: float = 300,
    ) -> Result:
        """Runs a program to its end. One that outlasts `timeout` fails with what it had printed."""
        with self.start(command, env=env, cwd=cwd, user=user, stdin=subprocess.PIPE) as process:
            try:
                output, errors = process.communicate(stdin, timeout)
            except subprocess.TimeoutExpired as late:
                printed = b"".join([late.stdout or b"", late.stderr or b""]).decode(errors="replace")
                raise AssertionError(f"waited {timeout:g} s for {command[0]} to end:\n{printed}") from None
        result = subprocess.CompletedProcess(command, process.returncode, output, errors)
        if check and result.returncode != 0:
            raise CommandFailed(result)
        return result


@contextmanager
def isolated(home: Path, hosts: Sequence[str] = ()) -> Iterator[Isolation]:
    """A new namespace, in which all ports are free, 443 included. `home` is a scratch folder.

    For the programs that it runs, `hosts` are names of `PUBLIC_ADDRESS`.
    """
    with open(_THREAD_NAMESPACE) as outside:
        try:
            os.unshare(os.CLONE_NEWNET)
        except OSError as error:
            raise Unavailable(f"real agents run in a network namespace, which needs root: {error}") from error
        try:
            run(tool("ip"), "link", "set", "lo", "up")
            run(tool("ip"), "address", "add", PUBLIC_ADDRESS, "dev", "lo")
            namespace = os.open(_THREAD_NAMESPACE, os.O_RDONLY)
        finally:
            os.setns(outside, os.CLONE_NEWNET)
    home.mkdir(parents=True, exist_ok=True)
    try:
        with tempfile.NamedTemporaryFile("w") as names:
            print("127.0.0.1 localhost", socket.gethostname(), file=names)
            print(PUBLIC_ADDRESS, *hosts, file=names, flush=True)
            os.chmod(names.name, 0o644)
            yield Isolation(home, namespace, Path(names.name))
    finally:
        os.close(namespace)


def _own_settings(hosts_file: Path) -> list[str]:
    """A prefix for a command, which then has that file as /etc/hosts, and none of this machine's agent settings."""
    mounts = "".join(f"mount -t tmpfs none {folder} && " for folder in _MACHINE_SETTINGS if os.path.isdir(folder))
    return ["unshare", "--mount", "sh", "-c", f'{mounts}mount --bind "$0" /etc/hosts && exec "$@"', str(hosts_file)]


def _kill_group(process: "subprocess.Popen[str]") -> None:
    with suppress(ProcessLookupError):
        os.killpg(process.pid, signal.SIGKILL)
