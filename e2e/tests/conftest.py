"""For every suite: a test that lacks something is skipped with the reason, and fails in CI."""

import os

import pytest

from harness.programs import Unavailable


def _skip_if_unavailable():
    try:
        return (yield)
    except Unavailable as missing:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(f"NOT RUN: {missing}")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skip_if_unavailable())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skip_if_unavailable())
