"""Builds the images that run in the cluster. Each tag names its content, so a new build always rolls out."""

import functools
import subprocess
from pathlib import Path

from harness.programs import ROOT


def _build(script: Path) -> list[str]:
    """The scripts show progress on stderr, and print the names of their images."""
    return subprocess.run([script], stdout=subprocess.PIPE, text=True, check=True).stdout.split()


@functools.cache
def agent_image() -> str:
    """Python with the SDKs and Locust, Node, curl and git. If installed, Claude Code and the frameworks too."""
    return _build(ROOT / "e2e/build-agent-image")[0]


def browser_image() -> str:
    """Debian's Chromium and ca-certificates, and Playwright for Node."""
    return _build(ROOT / "e2e/build-browser-image")[0]


def product_images() -> tuple[str, str]:
    """The sidecar's image and the operator's, from the programs as last built."""
    sidecar, operator = _build(ROOT / "images/build")
    return sidecar, operator
