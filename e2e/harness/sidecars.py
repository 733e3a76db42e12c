"""Speaks to the operator as a sidecar would, for pods that are injected and stored but never scheduled."""

import base64
import http.client
import json
import socket
import ssl
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any

from harness.cluster import SYSTEM_NAMESPACE, Cluster, Object
from harness.namespace import Namespace, agent_pod

AUDIENCE = "outrider.dev/operator"
OPERATOR = "outrider-operator"
OPERATOR_ACCOUNT = f"system:serviceaccount:{SYSTEM_NAMESPACE}:{OPERATOR}"
OPERATOR_HOST = f"{OPERATOR}.{SYSTEM_NAMESPACE}.svc"
SIDECAR_PORT = 8443
WEBHOOK_PORT = 9443
METRICS_PORT = 8080


def parked_pod(name: str = "agent", *, spec: Object | None = None, **fields: Any) -> Object:
    """An `agent_pod` that no node ever runs."""
    return agent_pod(name, spec={"schedulingGates": [{"name": "outrider.dev/test"}], **(spec or {})}, **fields)


def replica_names(cluster: Cluster) -> list[str]:
    pods = cluster.get("pods", "-l", "app.kubernetes.io/component=operator", namespace=SYSTEM_NAMESPACE)["items"]
    return [pod["metadata"]["name"] for pod in pods if "deletionTimestamp" not in pod["metadata"]]


def metrics(cluster: Cluster, replica: str) -> dict[str, float]:
    """Each series of a replica, by its name and labels, less the common prefix."""
    path = f"/api/v1/namespaces/{SYSTEM_NAMESPACE}/pods/{replica}:{METRICS_PORT}/proxy/metrics"
    lines = cluster.kubectl("get", "--raw", path).stdout.splitlines()
    series = (line.removeprefix("outrider_operator_").rsplit(" ", 1) for line in lines if not line.startswith("#"))
    return {name: float(value) for name, value in series}


def trusting_the_operator(cluster: Cluster) -> ssl.SSLContext:
    webhook = cluster.get("mutatingwebhookconfiguration", "outrider")["webhooks"][0]
    return ssl.create_default_context(cadata=base64.b64decode(webhook["clientConfig"]["caBundle"]).decode())


@dataclass
class Replica:
    name: str
    port: int
    tls: ssl.SSLContext

    def connect(self) -> http.client.HTTPConnection:
        connection = http.client.HTTPConnection(OPERATOR_HOST)
        plain = socket.create_connection(("127.0.0.1", self.port), timeout=120)
        connection.sock = self.tls.wrap_socket(plain, server_hostname=OPERATOR_HOST)
        return connection


@contextmanager
def replicas(cluster: Cluster) -> Iterator[list[Replica]]:
    tls = trusting_the_operator(cluster)
    with ExitStack() as forwards:
        yield [
            Replica(name, forwards.enter_context(cluster.port_forward(SYSTEM_NAMESPACE, name, SIDECAR_PORT)), tls)
            for name in replica_names(cluster)
        ]


@dataclass
class Watch:
    response: http.client.HTTPResponse

    def until(self, field: str, wanted: Callable[[Any], bool] = lambda _: True) -> Any:
        """Reads up to the next line that has this field, with a value that is wanted."""
        heartbeats = 0
        while heartbeats < 12 and (line := self.response.readline()):
            event = json.loads(line)
            heartbeats += not event
            if field in event and wanted(event[field]):
                return event[field]
        raise AssertionError(f"the watch gave no such {field}")

    def bundle(self, wanted: Callable[[Object], bool] = lambda _: True) -> Object:
        found: Object = self.until("bundle", lambda delivery: wanted(delivery["bundle"]))["bundle"]
        return found


@dataclass
class Sidecar:
    token: str
    replica: Replica

    def request(self, path: str, body: Object | None = None) -> tuple[int, str]:
        """The status and text of a reply that ends."""
        with closing(self._send(path, body)) as connection:
            response = connection.getresponse()
            return response.status, response.read().decode(errors="replace")

    def post(self, path: str, body: Object) -> Any:
        status, text = self.request(path, body)
        assert status in (200, 204), text
        return json.loads(text or "null")

    @contextmanager
    def watch(self, query: str = "") -> Iterator[Watch]:
        with closing(self._send(f"/v1/watch{query}", None)) as connection:
            response = connection.getresponse()
            assert response.status == 200, response.read()
            yield Watch(response)

    def _send(self, path: str, body: Object | None) -> http.client.HTTPConnection:
        connection = self.replica.connect()
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        connection.request("GET" if body is None else "POST", path, None if body is None else json.dumps(body), headers)
        return connection


def token(namespace: Namespace, pod: str, audience: str = AUDIENCE) -> str:
    """What the kubelet would give the pod's sidecar."""
    bound = ["--bound-object-kind=Pod", f"--bound-object-name={pod}", f"--audience={audience}"]
    return namespace.kubectl("create", "token", "default", *bound).stdout.strip()


def simulate(namespace: Namespace, replica: Replica, name: str = "agent") -> Sidecar:
    namespace.apply(parked_pod(name))
    return Sidecar(token(namespace, name), replica)
