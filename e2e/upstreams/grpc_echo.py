"""A gRPC service on grpcio. Its messages are opaque bytes, so that no code has to be generated."""

from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

from .script import Received
from .state import State

SERVICE = "outrider.test.Echo"


def start(state: State, plain: str, tls: str, tls_dir: Path) -> tuple[grpc.Server, int, int]:
    """Listens on both addresses, and returns the server and their ports."""

    def unary(message: bytes, context: grpc.ServicerContext) -> bytes:
        headers = {name: str(value) for name, value in context.invocation_metadata()}
        state.record(Received("GRPC", f"/{SERVICE}", headers, message, http_version="2"))
        context.set_trailing_metadata((("echo-length", str(len(message))),))
        return message

    def stream(messages: Iterator[bytes], context: grpc.ServicerContext) -> Iterator[bytes]:
        for message in messages:
            yield unary(message, context)

    def fail(_: bytes, context: grpc.ServicerContext) -> bytes:
        context.abort(grpc.StatusCode.NOT_FOUND, "no such thing")

    methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        "Unary": grpc.unary_unary_rpc_method_handler(unary),
        "Stream": grpc.stream_stream_rpc_method_handler(stream),
        "Fail": grpc.unary_unary_rpc_method_handler(fail),
    }
    server = grpc.server(ThreadPoolExecutor(8), [grpc.method_handlers_generic_handler(SERVICE, methods)])
    credentials = grpc.ssl_server_credentials(
        [((tls_dir / "tls.key").read_bytes(), (tls_dir / "tls.crt").read_bytes())]
    )
    ports = server.add_insecure_port(plain), server.add_secure_port(tls, credentials)
    server.start()
    return server, *ports
