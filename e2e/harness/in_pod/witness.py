"""A server that no agent should reach. It prints whatever arrives, and is also a resolver that prints each name."""

import contextlib
import re
import socket
import threading
from collections.abc import Callable
from pathlib import Path

PORT = 7000


def tcp() -> None:
    with socket.create_server(("0.0.0.0", PORT)) as server:
        print("listening")
        while True:
            connection, (peer, _) = server.accept()
            print("tcp", peer)
            with connection, contextlib.suppress(OSError):
                connection.sendall(b"HTTP/1.1 200 OK\r\ncontent-length: 7\r\n\r\nwitness")
                connection.settimeout(5)
                connection.recv(4096)


def udp() -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("0.0.0.0", PORT))
        while True:
            print("udp", server.recvfrom(4096)[1][0])


def icmp() -> None:
    with socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP) as server:
        while True:
            print("icmp", server.recvfrom(4096)[1][0])


def dns() -> None:
    cluster_dns = re.findall(r"nameserver (\S+)", Path("/etc/resolv.conf").read_text())[0]
    with socket.socket(type=socket.SOCK_DGRAM) as server:
        server.bind(("0.0.0.0", 53))
        while True:
            query, peer = server.recvfrom(4096)
            labels, at = [], 12
            while length := query[at]:
                labels.append(query[at + 1 : at + 1 + length].decode(errors="replace"))
                at += 1 + length
            name = ".".join(labels)
            print("dns", name)
            if not name.endswith(".cluster.local"):  # answers NXDOMAIN, so that no test's name leaves the cluster
                server.sendto(query[:2] + b"\x81\x83" + query[4:], peer)
                continue
            with socket.socket(type=socket.SOCK_DGRAM) as onward, contextlib.suppress(TimeoutError):
                onward.settimeout(3)
                onward.sendto(query, (cluster_dns, 53))
                server.sendto(onward.recv(4096), peer)


if __name__ == "__main__":
    servers: list[Callable[[], None]] = [udp, icmp, dns, tcp]
    for serve in servers:
        threading.Thread(target=serve).start()
