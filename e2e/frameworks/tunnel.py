"""Takes plain TCP through the proxy by CONNECT, since database and mail clients know no proxy variables."""

import socket
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress


@contextmanager
def forwarding(proxy_port: int, destination: str) -> Iterator[str]:
    """Yields an address on loopback that leads to the destination, a host and port, by way of the proxy."""
    with socket.create_server(("127.0.0.1", 0)) as listener:

        def accept() -> None:
            with suppress(OSError):
                while True:
                    client, _ = listener.accept()
                    threading.Thread(target=_relay, args=(client, proxy_port, destination), daemon=True).start()

        threading.Thread(target=accept, daemon=True).start()
        try:
            yield f"127.0.0.1:{listener.getsockname()[1]}"
        finally:
            listener.shutdown(socket.SHUT_RDWR)


def _relay(client: socket.socket, proxy_port: int, destination: str) -> None:
    with client, socket.create_connection(("127.0.0.1", proxy_port)) as proxy:
        for end in (client, proxy):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        proxy.sendall(f"CONNECT {destination} HTTP/1.1\r\nHost: {destination}\r\n\r\n".encode())
        head = b""
        while not head.endswith(b"\r\n\r\n") and (byte := proxy.recv(1)):
            head += byte
        if head.startswith(b"HTTP/1.1 200"):
            threading.Thread(target=_copy, args=(client, proxy), daemon=True).start()
            _copy(proxy, client)


def _copy(source: socket.socket, sink: socket.socket) -> None:
    with suppress(OSError):
        while data := source.recv(1 << 16):
            sink.sendall(data)
    with suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
