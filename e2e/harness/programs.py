"""Finds the project's programs and tools, and runs them so that a failure shows its output."""

import os
import platform
import shutil
import subprocess
from collections.abc import Mapping
from contextvars import ContextVar
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
CACHE = Path(os.environ.get("OUTRIDER_CACHE", Path.home() / ".cache/outrider"))
PROFILE = os.environ.get("PROFILE", "dev")
TARGET = os.environ.get("CARGO_BUILD_TARGET", f"{platform.machine()}-unknown-linux-gnu")
IS_PGO = PROFILE == "release" and os.environ.get("PGO") == "1"
BUILD = ROOT / "target" / TARGET / ("debug" if PROFILE == "dev" else PROFILE)
GUARDS = ROOT / "target/guards"

Result = subprocess.CompletedProcess[str]
#: Of the last command that this thread ran, for a wait that runs out of time to tell.
last_result: ContextVar[Result | None] = ContextVar("last_result", default=None)


class Unavailable(Exception):
    """Something that a test needs is not on this machine. The test is skipped with the reason, or fails in CI."""


class CommandFailed(AssertionError):
    def __init__(self, result: Result) -> None:
        command = " ".join(str(word) for word in result.args)
        super().__init__(f"`{command[:500]}` exited with {result.returncode}\n{result.stdout}{result.stderr}")
        self.result = result


def binary(name: str) -> Path:
    """`outrider`, `outrider-operator` or `kubectl-outrider`, as built for $PROFILE. $OUTRIDER_BIN names the first."""
    path = Path(os.environ.get("OUTRIDER_BIN", BUILD / name)) if name == "outrider" else BUILD / name
    if not path.exists():
        raise Unavailable(f"{path} is not built: run `make build PROFILE={PROFILE}`")
    return path


def guard(name: str) -> Path:
    """A shipped WASM guard, such as `prompt-injection`."""
    path = GUARDS / f"{name}.wasm"
    if not path.exists():
        raise Unavailable(f"{path} is not built: run `make guards`")
    return path


def tool(name: str) -> Path:
    """A program that `e2e/tools` installed, or else one on PATH."""
    folders = [str(CACHE / group / "bin") for group in ("venv", "tools", "lint")]
    found = shutil.which(name, path=os.pathsep.join([*folders, os.environ.get("PATH", ""), "/usr/sbin"]))
    if found is None:
        raise Unavailable(f"{name} is not installed: see e2e/tools")
    return Path(found)


def run(
    *command: str | Path,
    stdin: str = "",
    check: bool = True,
    env: Mapping[str, str] | None = None,
    timeout: float = 300,
) -> Result:
    """Runs a command to its end. `env` adds to this process's environment."""
    result = subprocess.run(
        command,
        input=stdin,
        capture_output=True,
        text=True,
        errors="replace",
        env={**os.environ, **(env or {})},
        timeout=timeout,
    )
    last_result.set(result)
    if check and result.returncode != 0:
        raise CommandFailed(result)
    return result
