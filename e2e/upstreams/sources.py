"""Where agents fetch code: a git repository behind git's own HTTP backend, and a Python package index."""

import asyncio
import functools
import hashlib
import io
import os
import random
import subprocess
import tempfile
import zipfile
from pathlib import Path

from .exchange import Exchange

WHEEL = "sample-1.0-py3-none-any.whl"
#: The repository's and the wheel's `data.bin`: incompressible, and larger than any reply that is held whole.
DATA_SIZE = 12 << 20

_GIT_ENV = {"PATH": os.environ.get("PATH", os.defpath), "GIT_CONFIG_NOSYSTEM": "1"}


def data() -> bytes:
    return random.Random(1).randbytes(DATA_SIZE)


class Sources:
    """Builds each source when it is first asked for."""

    async def serve(self, exchange: Exchange) -> None:
        if exchange.path.startswith("/git/"):
            output = await asyncio.to_thread(self._git_backend, exchange)
            head, _, body = output.partition(b"\r\n\r\n")
            headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
            await exchange.send(body, None, int(headers.pop("Status", "200")[:3]), headers)
        elif exchange.path.endswith(WHEEL):
            await exchange.send(self._wheel, "application/octet-stream")
        elif exchange.path == "/simple/sample/":
            link = f'<a href="{WHEEL}#sha256={hashlib.sha256(self._wheel).hexdigest()}">{WHEEL}</a>'
            await exchange.send(f"<!DOCTYPE html><html><body>{link}</body></html>".encode(), "text/html")
        else:
            await exchange.send(b"no such package", "text/plain", 404)

    def _git_backend(self, exchange: Exchange) -> bytes:
        request = exchange.request
        env = _GIT_ENV | {
            "GIT_PROJECT_ROOT": self._repositories.name,
            "GIT_HTTP_EXPORT_ALL": "1",
            "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
            "REMOTE_USER": "agent",
            "REQUEST_METHOD": request.method,
            "PATH_INFO": exchange.path.removeprefix("/git"),
            "QUERY_STRING": request.path.partition("?")[2],
            "CONTENT_TYPE": request.headers.get("content-type", ""),
        }
        return subprocess.run(
            ["git", "http-backend"], input=request.body, env=env, capture_output=True, check=False
        ).stdout

    @functools.cached_property
    def _repositories(self) -> tempfile.TemporaryDirectory[str]:
        folder = tempfile.TemporaryDirectory()
        tree = Path(folder.name, "tree")
        tree.mkdir()
        (tree / "README.md").write_text("# Sample\n\nA project to clone.\n")
        (tree / "data.bin").write_bytes(data())
        git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.com", "-c", "core.compression=0"]
        for step in ("init -b main", "add .", "commit -m Start", "clone --bare . ../project.git"):
            subprocess.run([*git, *step.split()], cwd=tree, env=_GIT_ENV, capture_output=True, check=True)
        return folder

    @functools.cached_property
    def _wheel(self) -> bytes:
        buffer = io.BytesIO()
        with zipfile.ZipFile(buffer, "w") as wheel:
            wheel.writestr("sample/__init__.py", "")
            wheel.writestr("sample/data.bin", data())
            wheel.writestr("sample-1.0.dist-info/METADATA", "Metadata-Version: 2.1\nName: sample\nVersion: 1.0\n")
            wheel.writestr(
                "sample-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
            )
            wheel.writestr("sample-1.0.dist-info/RECORD", "")
        return buffer.getvalue()
