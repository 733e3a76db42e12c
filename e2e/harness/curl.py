"""Makes one request with curl, wherever curl runs, and parses what came back."""

import json
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from harness.programs import Result

_MARK = "\n<reply>"


@dataclass
class Response:
    """What curl got. `status` is 0 where no reply came, and then `error` says why."""

    status: int
    headers: dict[str, str]
    text: str
    error: str

    def json(self) -> Any:
        return json.loads(self.text)


def curl(
    runner: Callable[..., Result], url: str, *options: str, body: Any = None, headers: Mapping[str, str] | None = None
) -> Response:
    """A GET, or a POST of `body`: a string as it is, anything else as JSON."""
    command = ["curl", "-sS", "--max-time", "90", "-w", "%{stderr}" + _MARK + "%{response_code} %{header_json}"]
    headers = dict(headers or {})
    if body is not None:
        command += ["--data-binary", "@-"]
        headers.setdefault("content-type", "text/plain" if isinstance(body, str) else "application/json")
    for name, value in headers.items():
        command += ["-H", f"{name}: {value}"]
    sent = "" if body is None else body if isinstance(body, str) else json.dumps(body)
    result = runner(*command, *options, url, stdin=sent, check=False)
    error, found, summary = result.stderr.partition(_MARK)
    assert found, f"curl did not run: {result.stderr}"
    status, _, fields = summary.partition(" ")
    received = json.JSONDecoder().raw_decode(fields)[0]
    return Response(int(status), {name: values[-1] for name, values in received.items()}, result.stdout, error.strip())
