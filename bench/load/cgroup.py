"""Holds a process on loopback to a pod's limits, with a cgroup of its own."""

import os
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from harness.programs import Unavailable

from .presets import Limits

_MOUNT = Path("/sys/fs/cgroup")
_PERIOD = 100_000  # the kubelet's, in microseconds


class NoCgroup(Unavailable):
    """This user may not make one."""


def _settings(limits: Limits) -> dict[Path, dict[str, object]]:
    """The files to write, by the cgroup under which to make ours."""
    quota = round(limits.cpu * _PERIOD)
    if (_MOUNT / "cgroup.controllers").exists():
        # In version 2 only the root may have both processes and limited children.
        return {_MOUNT: {"cpu.max": f"{quota} {_PERIOD}", "memory.max": limits.memory}}
    lines = [line.split(":", 2) for line in Path("/proc/self/cgroup").read_text().splitlines()]
    own = {name: _MOUNT / name / path.lstrip("/") for _, names, path in lines for name in names.split(",")}
    return {
        own["cpu"]: {"cpu.cfs_period_us": _PERIOD, "cpu.cfs_quota_us": quota},
        own["memory"]: {"memory.limit_in_bytes": limits.memory},
    }


@contextmanager
def limited(limits: Limits) -> Iterator[list[str]]:
    """Yields the words to put before a command, so that it starts under the limits. It must end within the block."""
    with ExitStack() as stack:
        joins = ""
        for parent, files in _settings(limits).items():
            group = parent / f"outrider-bench-{os.getpid()}"
            try:
                group.mkdir()
                stack.callback(group.rmdir)
                for name, value in files.items():
                    (group / name).write_text(str(value))
            except OSError as error:
                raise NoCgroup(f"limiting the proxy needs root and writable cgroups: {error}") from None
            joins += f"echo $$ >'{group}/cgroup.procs' && "
        yield ["/bin/sh", "-c", f'{joins}exec "$@"', "sh"]
