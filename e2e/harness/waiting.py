"""Waits for what a cluster does in its own time."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def eventually(check: Callable[[], T | None], what: str, timeout: float = 120, interval: float = 0.25) -> T:
    """Calls `check` until it returns something true. A failed assertion or command in it counts as "not yet"."""
    deadline = time.monotonic() + timeout
    while True:
        failure = None
        try:
            if value := check():
                return value
        except AssertionError as error:
            failure = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what}" + (f": {failure}" if failure else ""))
        time.sleep(interval)
        interval = min(interval * 1.25, 2)
