"""Orders Lockdowns, and makes the trouble that one has to get through."""

import random
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from datetime import UTC, datetime, timedelta

from harness.cluster import SYSTEM_NAMESPACE, Cluster, Object
from harness.namespace import guard_policy
from harness.programs import PROFILE

API_PORT = 443
#: As many as keep the operator busy for a second or more, and still pass admission within its deadline.
SLOW_PATTERNS = 3 if PROFILE == "dev" else 20


def override(name: str = "drill") -> Object:
    end = (datetime.now(UTC) + timedelta(hours=1)).isoformat()
    return guard_policy({"mode": "Lockdown", "expiresAt": end, "reason": "A drill."}, name, "GuardOverride")


def slow_spec(count: int = SLOW_PATTERNS) -> Object:
    """A new policy that is slow to compile, for its Unicode classes."""
    # Digits, since ten different letters would take the automaton past its limit.
    edition = random.randrange(10**9)
    patterns = [{"name": f"p{n}", "regex": rf"{edition}{n}-\p{{L}}+"} for n in range(count)]
    return {"guards": [{"name": "names", "pii": {"patterns": patterns}, "action": "Block"}]}


@contextmanager
def silent_api(cluster: Cluster, replicas: Sequence[str], new_connections_too: bool = False) -> Iterator[None]:
    """Drops the packets of these replicas' open connections to the API server, as a firewall that forgot them would."""
    with ExitStack() as undo:
        for replica in replicas:
            [container] = cluster.get("pod", replica, namespace=SYSTEM_NAMESPACE)["status"]["containerStatuses"]
            process = cluster.process_folder(container)
            sockets = [line.split() for line in cluster.on_node("cat", f"{process}/net/tcp").stdout.splitlines()[1:]]
            ports = [int(row[1][-4:], 16) for row in sockets if int(row[2][-4:], 16) == API_PORT]
            assert ports, f"{replica} has no connection to the API server"
            matches = [f"--sport {API_PORT}"] if new_connections_too else [f"--dport {port}" for port in ports]
            script = " && ".join(f"iptables -A INPUT -p tcp {match} -j DROP" for match in matches)
            inside = ["nsenter", f"--net={process}/ns/net", "sh", "-c"]
            undo.callback(cluster.on_node, *inside, "iptables -F INPUT")
            cluster.on_node(*inside, script)
        yield


def replica_of(cluster: Cluster, address: str, replicas: Sequence[str]) -> str:
    """The replica that has a connection from the pod with this IPv4 address."""
    peer = bytes(int(part) for part in reversed(address.split("."))).hex().upper() + ":"
    for replica in replicas:
        [container] = cluster.get("pod", replica, namespace=SYSTEM_NAMESPACE)["status"]["containerStatuses"]
        process = cluster.process_folder(container)
        sockets = cluster.on_node("cat", f"{process}/net/tcp", f"{process}/net/tcp6", check=False).stdout
        if any(peer in row[2] and row[3] == "01" for row in map(str.split, sockets.splitlines())):
            return replica
    raise AssertionError(f"no replica has a connection from {address}")
