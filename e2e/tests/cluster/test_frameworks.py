"""The support agent in guarded pods, whose model, tools, Postgres, Redis and mail server are Services."""

import base64
import io
import json
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from frameworks import policies, servers
from frameworks.customers import SEAN
from frameworks.jobs import Agent, Build
from frameworks.servers import PORTS, Logins
from harness import fakes
from harness.images import agent_image
from harness.namespace import agent_pod, guard_policy
from harness.programs import ROOT
from harness.upstream import certificates
from upstreams.ca import issue

LANGGRAPH = Build("langgraph", "chat", stream=True)
LOGINS = Logins.made_up()
CODE = [{"name": "PYTHONPATH", "value": "/code/code.zip"}]
CODE_MOUNT = {"name": "code", "mountPath": "/code"}
CODE_VOLUME = {"name": "code", "configMap": {"name": "code"}}


def host(namespace, server):
    return f"{server}.{namespace.name}.svc.cluster.local"


def code():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        for package in ("frameworks", "upstreams"):
            for path in (ROOT / "e2e" / package).rglob("*.py"):
                archive.write(path, path.relative_to(ROOT / "e2e"))
    data = {"code.zip": base64.b64encode(buffer.getvalue()).decode()}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "code"}, "binaryData": data}


def service(name):
    spec = {"selector": {"app": "desk"}, "ports": [{"port": PORTS[name]}]}
    return {"apiVersion": "v1", "kind": "Service", "metadata": {"name": name}, "spec": spec}


@pytest.fixture(scope="module")
def desk(cluster, shared_namespace):
    """One pod with no sidecar, and in it a container for each server."""
    namespace = shared_namespace
    tls = issue(certificates(cluster), [host(namespace, "model")])
    namespace.secret("tls", {name: content.decode() for name, content in tls.items()})
    containers = [
        {
            "name": name,
            "image": agent_image(),
            "command": command,
            "env": CODE,
            "volumeMounts": [CODE_MOUNT, {"name": "tls", "mountPath": "/tls"}],
            "startupProbe": {"tcpSocket": {"port": PORTS[name]}, "periodSeconds": 1, "failureThreshold": 180},
            "securityContext": {"runAsUser": 1000 if name == "postgres" else 0},
        }
        for name, command in servers.commands(Path("/tmp"), Path("/tls"), Path("/tmp/database"), LOGINS).items()
    ]
    volumes = [CODE_VOLUME, {"name": "tls", "secret": {"secretName": "tls"}}]
    namespace.apply(code(), *map(service, PORTS))
    spec = {"containers": containers, "volumes": volumes, "terminationGracePeriodSeconds": 1}
    return namespace.agent("desk", inject=False, spec=spec)


@pytest.fixture(scope="module")
def agent_container(shared_namespace):
    """The agent's settings. As is usual, those with a password or key are in a Secret."""
    namespace = shared_namespace
    addresses = {name: f"{host(namespace, name)}:{port}" for name, port in PORTS.items()}
    env = {"OPENAI_BASE_URL": f"https://{addresses.pop('model')}/v1"} | servers.agent_env(LOGINS, **addresses)
    namespace.secret("anthropic", {"api-key": env.pop("ANTHROPIC_API_KEY")})
    namespace.secret("logins", {name: env.pop(name) for name in ("OPENAI_API_KEY", "DATABASE_URL", "REDIS_URL")})
    return {
        "env": [*CODE, *({"name": name, "value": value} for name, value in env.items())],
        "envFrom": [{"secretRef": {"name": "logins"}}],
        "volumeMounts": [CODE_MOUNT],
    }


@pytest.mark.parametrize("policy", ["readme", "example"])
def test_a_conversation_goes_from_one_replica_to_another(shared_namespace, desk, agent_container, policy):
    namespace, thread = shared_namespace, fakes.marker()
    spec = policies.allowing(getattr(policies, policy)(), [host(namespace, name) for name in PORTS], PORTS.values())
    namespace.apply(guard_policy(spec | {"podSelector": {"matchLabels": {"policy": policy}}}, policy))
    namespace.kubectl("wait", f"guardpolicy/{policy}", "--for=condition=Ready", "--timeout=120s")
    fields = {"labels": {"policy": policy}, "container": agent_container, "spec": {"volumes": [CODE_VOLUME]}}
    pods = [namespace.create(agent_pod(f"{policy}-{number}", **fields)) for number in (1, 2)]

    def take(server):
        journal = desk.exec("sh", "-c", 'touch "$0" && cat "$0" && rm "$0"', f"/tmp/{server}", container=server)
        return [json.loads(line) for line in journal.stdout.splitlines()]

    with ExitStack() as stack:
        workers = [pod.wait().start(servers.frameworks_python(), "-m", "frameworks.support") for pod in pods]
        first, second = (Agent(stack.enter_context(worker), LANGGRAPH, take) for worker in workers)
        mailed = first.chat(SEAN.asks_for_mail, thread)
        assert mailed.answer.startswith(f"I wrote to {SEAN.full_name} ({SEAN.email})")
        again = second.chat("Send that mail again, please.", thread)
        assert again.answer == f"The tool said: Sent to {SEAN.email}"
        saved = second.chat(f"Note for {SEAN.email} that he rang about {thread}", thread)
        found = first.chat(f"What do we know of {SEAN.email} and {thread}?", thread)
        assert found.answer.startswith(f"The tool said: he rang about {thread}")

    assert mailed.crm_calls == [{"tool": "get_customer", "email": SEAN.email}]
    assert mailed.mails == again.mails == [SEAN.mail]
    hidden = SEAN if policy == "example" else [SEAN.email]
    assert [turn.model_saw(*hidden) for turn in (mailed, again, saved, found)] == [[]] * 4
    questions = [turn.requests[0]["body"]["messages"][1] for turn in (mailed, again)]
    assert questions[0] == questions[1], "replicas make the same placeholders"
    for pod in pods:
        for store in ("postgres", "redis", "mail"):
            pod.audited(kind="Connection", port=PORTS[store])
