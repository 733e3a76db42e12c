"""Drives each of the chart's sizes, a shared `outrider proxy` and nginx at rising rates, under real pod limits."""

import json
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from harness.cluster import Object
from harness.namespace import guard_policy
from harness.pods import ADMIN_PORT

from . import capacity, nginx, nginx_pod, policies
from .histogram import Histogram
from .kind import Bench, Route, service, wait_until_reachable
from .policies import Policy
from .presets import DEFAULT, MIB, PRESETS, Limits
from .results import NGINX, Round, Section, WrongReply, in_turns

#: A Deployment that clients name as their proxy, with the limits of the default size.
SHARED = "outrider proxy"

_PORT = 3128


def _deployment(bench: Bench, name: str, limits: Limits) -> Object:
    sidecar = json.loads(bench.namespace.cluster.values.read_text())["sidecar"]
    secret = policies.secret_name(policies.SECRET_COUNTS[0])
    mounts = {"policy": "/policy", "state": "/state", "secret": f"/secrets/{secret}"}
    container = {
        "name": "proxy",
        "image": "{repository}:{tag}".format(**sidecar["image"]),
        "args": [
            "proxy",
            f"--listen=0.0.0.0:{_PORT}",
            f"--admin-listen=0.0.0.0:{ADMIN_PORT}",
            "--policy=/policy/policy.yaml",
        ],
        "env": [
            {"name": "OUTRIDER_STATE_DIR", "value": "/state"},
            {"name": "OUTRIDER_SECRETS_DIR", "value": "/secrets"},
            {"name": "OUTRIDER_UPSTREAM_CA_PEM", "value": sidecar["upstreamCA"]},
        ],
        "resources": {
            "requests": {"cpu": "25m"},
            "limits": {"cpu": str(limits.cpu), "memory": f"{limits.memory // MIB}Mi"},
        },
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
def _shared_proxy(bench: Bench, section: Section, policy: Policy) -> Iterator[Route]:
    namespace = bench.namespace
    name = "shared"
    data = {"policy.yaml": json.dumps(guard_policy(policy.spec))}
    namespace.apply(
        {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "data": data},
        _deployment(bench, name, PRESETS[DEFAULT]),
        service(name, _PORT, _PORT),
    )
    namespace.kubectl("rollout", "status", f"deployment/{name}", "--timeout=180s")
    [found] = namespace.get("pods", "-l", f"app={name}")["items"]
    container = bench.node.container(namespace.pod(found["metadata"]["name"]), "proxy")
    ca = bench.node.ask(f"cat {container.root}/state/ca.pem")
    job = bench.direct.job | {"guards": list(policy.guards), "proxy": f"{name}:{_PORT}", "ca": ca}
    route = Route(SHARED, bench.direct.driver, job, container)
    wait_until_reachable(route)
    route.prove(section)
    yield route
    namespace.kubectl("delete", "deployment", name)


def _round(bench: Bench, route: Route, metrics: str | None, size: int, users: int, calls: int, rate: int) -> Round:
    """The metrics are read outside the time in which CPU is counted."""
    before = metrics and Histogram.parse(bench.direct.fetch(metrics))
    strict = bench.form.is_smoke or route.name == NGINX
    measured = route.run("text", {"up": size, "down": size}, users=users, calls=calls, rate=rate, strict=strict)
    if metrics and before:
        own = Histogram.parse(bench.direct.fetch(metrics)).since(before)
        if not own.total and not measured.errors:
            raise WrongReply(f"the histogram of {route.name} counted none of {measured.requests} requests")
        measured.own_mean = own.seconds * 1e6 / max(own.total, 1)
        measured.own_p99 = min(own.bound(0.99), measured.seconds) * 1e6
    return measured


def _climb(bench: Bench, section: Section, routes: list[Route], metrics: dict[str, str], body: str) -> None:
    """A size leaves at the first step that it does not hold, and all do at one that the machine can't drive."""
    form, size = bench.form, capacity.BODIES[body]
    for rate in capacity.RATES[:1] if form.is_smoke else capacity.RATES:
        step = capacity.case(body, rate)
        print(f"  {step}", flush=True)
        users = min(rate // 10, 20)
        # The ratio to nginx needs longer rounds than a verdict does.
        seconds = form.seconds * (1 if rate in capacity.REFERENCE_RATES else 0.7)
        calls = max(round(rate * seconds / users), 1)
        for route in routes:
            # One user after another, so that their handshakes are not throttled into the first round.
            route.run("text", {"up": size, "down": size}, users=users, calls=1, rate=min(rate, 200), strict=False)
        for route in in_turns(routes, form.rounds):
            section.add(step, route.name, _round(bench, route, metrics.get(route.name), size, users, calls, rate))
        routes = [route for route in routes if route.name == NGINX or not capacity.fault(section, step, route.name)]
        if len(routes) == 1 or not capacity.is_driven(section, body, rate):
            return


def sizing(bench: Bench, section: Section) -> None:
    policy = policies.all_native(bench.host)
    section.environment["nginx"] = nginx.version()
    with ExitStack() as stack:
        _, *guarded = stack.enter_context(
            bench.routes(section, dict.fromkeys(PRESETS, policy), {n: n for n in PRESETS})
        )
        guarded.append(stack.enter_context(_shared_proxy(bench, section, policy)))
        floor = stack.enter_context(nginx_pod.route(bench))
        containers = {route.name: route.proxy for route in guarded if route.proxy}
        metrics = {}
        for name, container in containers.items():
            pod = container.pod.get()
            specs = pod["spec"].get("initContainers", []) + pod["spec"]["containers"]
            limits = Limits.parse(next(each for each in specs if each["name"] == container.name)["resources"]["limits"])
            section.facts[name] = {"cpu_limit": limits.cpu, "memory_limit_mib": limits.memory // MIB}
            metrics[name] = f"http://{pod['status']['podIP']}:{ADMIN_PORT}/metrics"
        for body in capacity.BODIES:
            _climb(bench, section, [floor, *guarded], metrics, body)
        # The kubelet samples every ten to twenty seconds.
        lately = 0 if bench.form.is_smoke else time.time() - 20
        for name, container in containers.items():
            section.facts[name] |= container.from_kubelet(since=lately)
