"""Waits for what a cluster does in its own time."""

import time
from collections.abc import Callable
from typing import TypeVar

from harness.programs import last_result

T = TypeVar("T")


def eventually(check: Callable[[], T | None], what: str, timeout: float = 120, interval: float = 0.25) -> T:
    """Calls `check` until it returns something true. A failed assertion or command in it counts as "not yet".

    Running out of time tells the last such failure, or else the last value and the last command's output.
    """
    deadline = time.monotonic() + timeout
    while True:
        last_result.set(None)
        try:
            if value := check():
                return value
            failure = f"the check gave {value!r}{_last_output()}"
        except AssertionError as error:
            failure = str(error)
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what}: {failure}")
        time.sleep(interval)
        interval = min(interval * 1.25, 2)


def _last_output() -> str:
    if (result := last_result.get()) is None:
        return ""
    command = " ".join(str(word) for word in result.args)
    return f", after `{command[:500]}` exited with {result.returncode}\n{result.stdout[-2000:]}{result.stderr[-2000:]}"
