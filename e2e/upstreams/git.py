"""A git server: `git http-backend` behind an inline server."""

import os
import subprocess
from pathlib import Path

from .script import Received, Reply


def backend(root: Path, request: Received) -> Reply:
    """Answers for the bare repositories under `root`."""
    path, _, query = request.path.partition("?")
    env = {
        "PATH": os.environ["PATH"],
        "HOME": str(root),
        "GIT_PROJECT_ROOT": str(root),
        "GIT_HTTP_EXPORT_ALL": "1",
        "GIT_PROTOCOL": request.headers.get("git-protocol", ""),
        "REMOTE_USER": "agent",
        "REQUEST_METHOD": request.method,
        "PATH_INFO": path,
        "QUERY_STRING": query,
        "CONTENT_TYPE": request.headers.get("content-type", ""),
        "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
    }
    output = subprocess.run(["git", "http-backend"], input=request.body, env=env, capture_output=True, check=False)
    head, _, body = output.stdout.partition(b"\r\n\r\n")
    fields = dict(line.split(": ", 1) for line in head.decode().splitlines())
    return Reply(body, int(fields.get("Status", "200").split()[0]), fields.get("Content-Type"))
