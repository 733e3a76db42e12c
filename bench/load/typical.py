"""An agent's typical requests, from which the compiler and the linker learn what code is hot.

Run as a program, it sends them through the build at hand, and lets that exit so that it writes its profile.
"""

import json
import random
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import httpx

from clients.proxy import Proxy
from harness import fakes
from upstreams.control import LocalUpstreams, on_loopback
from upstreams.script import Reply, Turn

from . import conversations, policies
from .client import sdk_headers
from .pod import payloads

Workloads = Iterator[tuple[str, Callable[[int], httpx.Response]]]


@contextmanager
def guarded(wrapper: Sequence[str] = ()) -> Iterator[tuple[Proxy, LocalUpstreams]]:
    """A proxy on one thread with all native guards, and its upstream."""
    count = policies.SECRET_COUNTS[0]
    secrets = {policies.secret_name(count): policies.secret_values(count)}
    with tempfile.TemporaryDirectory() as name, on_loopback(Path(name)) as upstream:
        spec = json.dumps(policies.all_native("localhost").spec)
        proxy = Proxy(Path(name), spec, upstream.ca, secrets, ["--threads=1"], wrapper=wrapper)
        try:
            yield proxy, upstream
        finally:
            proxy.stop()


def calls(proxy: Proxy, upstream: LocalUpstreams) -> Workloads:
    """The commonest first."""
    http1, http2, model = proxy.client(), proxy.client(http2=True), upstream.model(Turn(payloads.prose(200, 0)))
    of_sdk = dict(line.split(": ", 1) for line in sdk_headers().splitlines())

    def text(client: httpx.Client, base: str, size: int, **headers: str) -> Callable[[int], httpx.Response]:
        def send(seed: int) -> httpx.Response:
            reply = Reply(json.dumps({"text": payloads.prose(size, 2 * seed)}), content_type="application/json")
            body = {"text": payloads.prose(size, 2 * seed + 1)}
            return client.post(base + upstream.reply(reply), json=body, headers=headers)

        return send

    def call(seed: int) -> httpx.Response:
        params = {"name": "echo", "arguments": {"text": payloads.prose(100, seed)}}
        message = {"jsonrpc": "2.0", "id": seed, "method": "tools/call", "params": params}
        return http1.post(f"{upstream.https}/mcp", json=message, headers={"accept": "application/json"})

    def chat(seed: int) -> httpx.Response:
        messages = [{"role": "user", "content": payloads.prose(2000, seed)}]
        body = {"model": model, "messages": messages, "stream": seed % 2 == 0}
        return http1.post(f"{upstream.https}/v1/chat/completions", json=body)

    yield "A small request", text(http1, upstream.http, 200)
    yield "Over TLS", text(http1, upstream.https, 200, **of_sdk)
    yield "A larger body", text(http1, upstream.https, 15_000, **of_sdk)
    yield "An MCP call", call
    yield "A model's reply", chat
    yield "HTTP/2", text(http2, upstream.https, 200)


def _bulk(proxy: Proxy, upstream: LocalUpstreams) -> None:
    """Records to mask, a conversation with a key in it, pictures and a download."""
    client, model = proxy.client(), upstream.model(Turn(payloads.prose(200, 0)))
    history = conversations.coding(30, fakes.github_token(), 1)
    prompts = [conversations.prompt(history[:length]) for length in range(1, len(history), 2)]
    for prompt in [*prompts, conversations.screenshots(1_000_000, 0)]:
        client.post(f"{upstream.https}/v1/messages", json=json.loads(prompt) | {"model": model}).raise_for_status()
    replies = [Reply(payloads.tool_result("records", n).text, content_type="application/json") for n in range(30)]
    replies.append(Reply(random.Random(0).randbytes(10_000_000), content_type="application/octet-stream"))
    for reply in replies:
        client.get(upstream.https + upstream.reply(reply)).raise_for_status()
    client.close()


def main() -> None:
    with guarded() as (proxy, upstream):
        _bulk(proxy, upstream)
        for _, send in calls(proxy, upstream):
            for seed in range(1000):
                send(seed).raise_for_status()
        proxy.process.terminate()
        proxy.process.wait()


if __name__ == "__main__":
    main()
