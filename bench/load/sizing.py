"""The rate that each size holds under real pod limits: sidecars, and `outrider proxy` as a shared Deployment."""

import json
import statistics
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from harness.cluster import Object
from harness.namespace import guard_policy

from . import policies
from .kind import Bench, Route, service, wait_until_reachable
from .policies import Policy
from .results import DIRECT, Section

BODIES = {"200 B": 200, "15 KB": 15_000}
RATES = (10, 100, 300, 1000, 2000, 3000)
#: Microseconds that may be added at p99.
BUDGET = 5000

#: Each route's CPU limit, and its size in `harness.deploy`.
SIDECARS = {"Sidecar, 0.1 CPU, 32 MiB": (0.1, "100m-32mi"), "Sidecar, 0.5 CPU, 64 MiB": (0.5, "500m-64mi")}
#: Each route's CPU and memory limits.
SHARED = {"Shared proxy, 0.5 CPU, 128 MiB": (0.5, "128Mi"), "Shared proxy, 2 CPU, 256 MiB": (2.0, "256Mi")}

_PORT = 3128


def case(body: str, rate: int) -> str:
    return f"{body} at {rate}/s"


def _keeps_up(section: Section, body: str, rate: int, route: str) -> bool:
    name = case(body, rate)
    return (
        route in section.cases.get(name, {})
        and not any(section.values(name, route, "errors"))
        and section.median(name, route, "rate") >= 0.95 * rate
    )


def holds(section: Section, body: str, rate: int, route: str) -> bool:
    return (
        _keeps_up(section, body, rate, route)
        and statistics.median(section.added(case(body, rate), route, "p99")) < BUDGET
    )


def _deployment(bench: Bench, name: str, cpu: float, memory: str) -> Object:
    sidecar = json.loads(bench.namespace.cluster.values.read_text())["sidecar"]
    secret = policies.secret_name(policies.SECRET_COUNTS[0])
    mounts = {"policy": "/policy", "state": "/state", "secret": f"/secrets/{secret}"}
    container = {
        "name": "proxy",
        "image": "{repository}:{tag}".format(**sidecar["image"]),
        "args": ["proxy", f"--listen=0.0.0.0:{_PORT}", "--policy=/policy/policy.yaml"],
        "env": [
            {"name": "OUTRIDER_STATE_DIR", "value": "/state"},
            {"name": "OUTRIDER_SECRETS_DIR", "value": "/secrets"},
            {"name": "OUTRIDER_UPSTREAM_CA_PEM", "value": sidecar["upstreamCA"]},
        ],
        "resources": {"requests": {"cpu": "10m"}, "limits": {"cpu": str(cpu), "memory": memory}},
        "volumeMounts": [{"name": volume, "mountPath": path} for volume, path in mounts.items()],
        "startupProbe": {"tcpSocket": {"port": _PORT}, "periodSeconds": 1, "failureThreshold": 180},
    }
    volumes = [
        {"name": "policy", "configMap": {"name": name}},
        {"name": "state", "emptyDir": {}},
        {"name": "secret", "secret": {"secretName": secret}},
    ]
    pod = {"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 0}
    template = {"metadata": {"labels": {"app": name}}, "spec": pod}
    spec = {"selector": {"matchLabels": {"app": name}}, "template": template}
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


@contextmanager
def _shared_proxy(bench: Bench, section: Section, route_name: str, policy: Policy) -> Iterator[Route]:
    namespace = bench.namespace
    cpu, memory = SHARED[route_name]
    name = f"shared-{memory.lower()}"
    data = {"policy.yaml": json.dumps(guard_policy(policy.spec))}
    namespace.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data},
        _deployment(bench, name, cpu, memory),
        service(name, _PORT, _PORT),
    )
    namespace.kubectl("rollout", "status", f"deployment/{name}", "--timeout=180s")
    [found] = namespace.get("pods", "-l", f"app={name}")["items"]
    container = bench.node.container(namespace.pod(found["metadata"]["name"]), "proxy")
    ca = bench.node.ask(f"cat {container.root}/state/ca.pem")
    job = bench.direct.job | {"guards": list(policy.guards), "proxy": f"{name}:{_PORT}", "ca": ca}
    route = Route(route_name, bench.direct.driver, job, container)
    wait_until_reachable(route)
    route.prove(section)
    yield route
    namespace.kubectl("delete", "deployment", name)


def _climb(bench: Bench, section: Section, routes: list[Route], body: str) -> None:
    """Raises the rate until no proxy keeps up with it. Each step has its own rounds of the direct route."""
    form = bench.form
    args = {"up": BODIES[body], "down": BODIES[body]}
    for rate in RATES[:1] if form.is_smoke else RATES:
        print(f"  {case(body, rate)}", flush=True)
        users = min(rate // 10, 40)
        calls = max(round(rate * form.seconds * 0.75 / users), 1)
        for route in routes:
            # One user after another, so that their handshakes are not throttled into the first round.
            route.run("text", args, users=users, calls=1, rate=100, strict=form.is_smoke)
        for _ in range(form.rounds):
            for route in routes:
                measured = route.run("text", args, users=users, calls=calls, rate=rate, strict=form.is_smoke)
                section.add(case(body, rate), route.name, measured)
        routes = [route for route in routes if route.name == DIRECT or _keeps_up(section, body, rate, route.name)]
        if len(routes) == 1:
            return


def sizing(bench: Bench, section: Section) -> None:
    policy = policies.all_native(bench.host)
    sizes = {name: size for name, (_, size) in SIDECARS.items()}
    with ExitStack() as stack:
        routes = stack.enter_context(bench.routes(section, dict.fromkeys(SIDECARS, policy), sizes))
        routes += [stack.enter_context(_shared_proxy(bench, section, name, policy)) for name in SHARED]
        for body in BODIES:
            _climb(bench, section, routes, body)
        ended = 0 if bench.form.is_smoke else time.time()
        for route in routes:
            if route.proxy:
                section.facts[route.name] = route.proxy.from_kubelet(since=ended)
