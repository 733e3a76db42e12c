"""Starts every test server, and prints their ports as one line of JSON once they listen."""

import argparse
import asyncio
import contextlib
import functools
import json
import os
import signal
import socket
from pathlib import Path
from typing import Any, cast

from hypercorn.asyncio import serve
from hypercorn.config import Config

from . import grpc_echo
from .app import App
from .ca import write_certificates
from .script import Received
from .sources import Sources
from .state import State

PORTS = {"http": 8080, "https": 8443, "grpc": 9080, "grpcs": 9443, "tcp": 2525}
GREETING = b"220 upstream ready\r\n"


async def _speak_first(state: State, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with contextlib.closing(writer), contextlib.suppress(ConnectionError):
        writer.write(GREETING)
        while data := await reader.read(1 << 16):
            state.record(Received("TCP", "tcp", body=data))
            writer.write(data)
            await writer.drain()


def _ignore_broken_connections(loop: asyncio.AbstractEventLoop, context: dict[str, Any]) -> None:
    if not isinstance(context.get("exception"), OSError):
        loop.default_exception_handler(context)


async def _run(host: str, ports: dict[str, int], tls_dir: Path, state: State) -> None:
    asyncio.get_running_loop().set_exception_handler(_ignore_broken_connections)
    sockets = {name: socket.create_server((host, ports[name]), backlog=1024) for name in ("http", "https", "tcp")}
    bound = {name: listener.getsockname()[1] for name, listener in sockets.items()}
    grpc_server, bound["grpc"], bound["grpcs"] = grpc_echo.start(
        state, f"{host}:{ports['grpc']}", f"{host}:{ports['grpcs']}", tls_dir
    )
    config = Config.from_mapping(
        bind=[f"fd://{sockets['https'].detach()}"],
        insecure_bind=[f"fd://{sockets['http'].detach()}"],
        certfile=str(tls_dir / "tls.crt"),
        keyfile=str(tls_dir / "tls.key"),
        loglevel="ERROR",
        keep_alive_timeout=900,
        keep_alive_max_requests=1 << 30,
        backlog=1024,
    )
    async with await asyncio.start_server(functools.partial(_speak_first, state), sock=sockets["tcp"]):
        print(json.dumps(bound), flush=True)
        await serve(cast(Any, App(state, Sources())), config, shutdown_trigger=asyncio.Event().wait, mode="asgi")
    grpc_server.stop(0)


def main() -> None:
    parser = argparse.ArgumentParser(prog="upstreams", description=__doc__)
    parser.add_argument("--host", default="127.0.0.1")
    parser.add_argument("--free-ports", action="store_true", help=f"instead of {PORTS}")
    parser.add_argument("--https-port", type=int)
    parser.add_argument(
        "--tls-dir", type=Path, required=True, help="holds tls.crt and tls.key, or gets new ones for localhost"
    )
    parser.add_argument("--quiet", action="store_true", help="do not print each request")
    args = parser.parse_args()
    if not (args.tls_dir / "tls.crt").exists():
        write_certificates(args.tls_dir, ["localhost", "127.0.0.1"])
    # A graceful stop would wait for every idle TLS connection to be closed from the other side.
    signal.signal(signal.SIGTERM, lambda *_: os._exit(0))
    ports = dict.fromkeys(PORTS, 0) if args.free_ports else dict(PORTS)
    ports["https"] = args.https_port or ports["https"]
    asyncio.run(_run(args.host, ports, args.tls_dir, State(quiet=args.quiet)))


if __name__ == "__main__":
    main()
