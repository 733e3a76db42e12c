"""Each workload turns a seed into a request, and the check that its reply must pass.

`guards` holds the guards that were proved to be on, since they decide what a right reply is.
"""

import json
import random
import string
from collections.abc import Callable, Collection
from dataclasses import dataclass
from typing import Any, NamedTuple

from clients.samples import INJECTION
from harness import fakes

from . import payloads
from .upstream import FILE, FIRST_TOKEN

Guards = Collection[str]


class Answer(NamedTuple):
    status: int
    body: bytes
    saw_secret: bool = False

    def json(self) -> Any:
        return json.loads(self.body)


@dataclass
class Call:
    path: str
    body: bytes | None
    check: Callable[[Answer], bool]
    #: Stop the clock at the first event, which is then all that `check` gets.
    first_event: bool = False
    #: Close the connection afterwards.
    close: bool = False


def _rpc(seed: int, method: str, **params: object) -> bytes:
    return json.dumps({"jsonrpc": "2.0", "id": seed, "method": method, "params": params}).encode()


def _tool_text(answer: Answer) -> str:
    return str(answer.json()["result"]["content"][0]["text"])


def _chat(*texts: str, stream: bool = False) -> bytes:
    roles = ("user", "assistant")
    messages = [{"role": roles[(len(texts) - i) % 2], "content": text} for i, text in enumerate(texts, 1)]
    return json.dumps({"model": "bench", "stream": stream, "messages": messages}).encode()


def tool_result(seed: int, guards: Guards, kind: str) -> Call:
    def check(answer: Answer) -> bool:
        got = _tool_text(answer)
        if kind == "injection":
            return (got == INJECTION) != ("injection" in guards)
        text, private = payloads.tool_result(kind, seed)
        if "pii" not in guards or not private:
            return got == text
        return got[-20:] == text[-20:] and not any(value in got for value in private)

    return Call(f"/mcp/{kind}", _rpc(seed, "tools/call", name="make", arguments={"kind": kind, "seed": seed}), check)


def tool_call(seed: int, guards: Guards, server: str) -> Call:
    if server == "filesystem":
        name, arguments, expected = "read_text_file", {"path": str(FILE)}, payloads.prose(1000, 0)
    else:
        expected = payloads.prose(100, seed)
        name, arguments = "echo", {"text": expected}
    body = _rpc(seed, "tools/call", name=name, arguments=arguments)
    return Call(f"/{server}", body, lambda answer: _tool_text(answer) == expected)


def forbidden_call(seed: int, guards: Guards) -> Call:
    body = _rpc(seed, "tools/call", name="forbidden", arguments={})
    return Call("/mcp/forbidden", body, lambda answer: ("Outrider" in _tool_text(answer)) == ("tools" in guards))


def tool_list(seed: int, guards: Guards, server: str) -> Call:
    return Call(f"/{server}", _rpc(seed, "tools/list"), lambda answer: len(answer.json()["result"]["tools"]) >= 5)


def text(seed: int, guards: Guards, up: int, down: int, close: bool = False) -> Call:
    body = json.dumps({"text": payloads.prose(up, seed + (1 << 40))}).encode() if up else None
    return Call(f"/notes/{down}/n{seed:x}", body, lambda a: a.json()["text"] == payloads.prose(down, seed), close=close)


def url(seed: int, guards: Guards, kind: str) -> Call:
    noise = "".join(random.Random(seed).sample(string.ascii_letters + string.digits, 56))
    path, stopped_by = {
        "allowed": (f"/articles/how-to-write-tests?page={seed}", ""),
        "denied": (f"/paste/new?page={seed}", "egress"),
        "credential": (f"/search?q={fakes.github_token()}", "credentials"),
        "entropy": (f"/files/{noise}", "egress"),
    }[kind]
    return Call(path, None, lambda answer: answer.status == (403 if stopped_by in guards else 200))


def round_trip(seed: int, guards: Guards, size: int, secrets: bool, stream: bool = False) -> Call:
    """The model repeats the prompt. It must see no secret, and the agent must get each one back."""
    prompt = payloads.with_secrets(payloads.prose(size, seed), seed) if secrets else payloads.prose(size, seed)

    def check(answer: Answer) -> bool:
        if stream:
            events = [json.loads(line[6:]) for line in answer.body.splitlines() if line.startswith(b"data: {")]
            got = "".join(event["choices"][0]["delta"].get("content", "") for event in events)
        else:
            got = answer.json()["choices"][0]["message"]["content"]
        return got == prompt and answer.saw_secret == (secrets and "secrets" not in guards)

    return Call(f"/{'stream' if stream else 'echo'}/v1/chat/completions", _chat(prompt, stream=stream), check)


def prompt(seed: int, guards: Guards, size: int, warm: bool) -> Call:
    """A history of 5 KB messages. Warm, only the last is new, as in an agent's next turn; cold, they all are."""
    history = [payloads.prose(5000, index + (0 if warm else seed << 12)) for index in range(size // 5000 - 1)]
    body = _chat(*history, payloads.prose(5000, seed << 12 | 4095))
    return Call(
        "/brief/v1/chat/completions", body, lambda a: a.json()["choices"][0]["message"]["content"] == str(len(body))
    )


def first_token(seed: int, guards: Guards) -> Call:
    body = _chat(payloads.prose(2000, seed), stream=True)
    return Call("/slow/v1/chat/completions", body, lambda a: FIRST_TOKEN[:4].encode() in a.body, first_event=True)


WORKLOADS: dict[str, Callable[..., Call]] = {
    workload.__name__: workload
    for workload in (tool_result, tool_call, forbidden_call, tool_list, text, url, round_trip, prompt, first_token)
}

#: For each guard, a workload whose reply shows whether it is on.
PROOFS: dict[str, tuple[str, dict[str, Any]]] = {
    "credentials": ("url", {"kind": "credential"}),
    "egress": ("url", {"kind": "denied"}),
    "pii": ("tool_result", {"kind": "email"}),
    "injection": ("tool_result", {"kind": "injection"}),
    "secrets": ("round_trip", {"size": 1000, "secrets": True}),
    "tools": ("forbidden_call", {}),
}
