"""Shows which guards a proxy on loopback has on, before it is measured."""

from contextlib import closing

import httpx

from clients.proxy import Proxy
from clients.samples import INJECTION
from harness import fakes

from . import nginx
from .client import Connection, Hop
from .pod import payloads, workloads
from .results import Section, WrongReply


def stopped_by(hop: Hop) -> list[str]:
    """Finds what a proxy stops, in a way that suits any proxy and either upstream."""
    headers = {"content-type": "application/json"}
    with httpx.Client(base_url=hop.url, proxy=hop.proxy, verify=hop.tls(), headers=headers, timeout=120) as client:

        def result(kind: str) -> str:
            call = workloads.tool_result(nginx.PROOF_SEED, (), kind)
            return client.post(call.path, content=call.body).text

        client.post("/", json={"text": "Hello"}).raise_for_status()
        stops = {
            "credentials": client.post("/", json={"text": fakes.github_token()}).is_client_error,
            "pii": payloads.tool_result("email", nginx.PROOF_SEED).private[0] not in result("email"),
            "injection": INJECTION not in result("injection"),
        }
    return [guard for guard, stopped in stops.items() if stopped]


def prove(section: Section, hop: Hop, proxy: Proxy, guards: tuple[str, ...]) -> None:
    """Requires that Outrider stops just what these guards would."""
    stopped = stopped_by(hop)
    if "secrets" in guards:
        call = workloads.round_trip(nginx.PROOF_SEED, guards, size=200, secrets=True)
        with closing(Connection(hop, "Content-Type: application/json\r\n")) as connection:
            connection.exchange(connection.request(call.path, call.body))
        proxy.record(path=call.path, verdict="Rewrite")
        stopped.append("secrets")
    if set(stopped) != set(guards) - {"egress"}:
        raise WrongReply(f"{hop.name} stopped {stopped}, but its guards are {list(guards)}")
    section.guards[hop.name] = stopped
