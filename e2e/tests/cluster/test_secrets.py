"""Secrets in a pod: the ones it holds never reach the model, and brokered ones never reach the agent."""

import base64
from types import SimpleNamespace

import pytest

from harness import fakes
from harness.namespace import guard_policy
from harness.upstream import host
from harness.waiting import eventually
from upstreams.script import Reply, Turn

POLICY = f"""
    guards:
      - name: own-secrets
        secrets: {{fromPod: true, secretRefs: [{{name: billing}}]}}
        action: Tokenize
        restoreInTools: [write_file]
    brokeredCredentials:
      - {{env: ANTHROPIC_API_KEY, secretKeyRef: {{name: anthropic, key: api-key}}, hosts: [{host()}]}}
"""


@pytest.fixture(scope="module")
def secret():
    values = {name: fakes.opaque_secret() for name in ("variable", "file", "named")}
    return SimpleNamespace(**values, brokered=fakes.anthropic_key())


@pytest.fixture(scope="module")
def agent(shared_namespace, secret):
    shared_namespace.secret("database", {"PASSWORD": secret.variable, "SHORT": "on"})
    shared_namespace.secret("mounted", {"token": f"{secret.file}\n"})
    shared_namespace.secret("billing", {"key": secret.named})
    shared_namespace.secret("anthropic", {"api-key": secret.brokered})
    shared_namespace.policy(POLICY)
    container = {
        "envFrom": [{"secretRef": {"name": "database"}}],
        "volumeMounts": [{"name": "mounted", "mountPath": "/secrets"}],
    }
    return shared_namespace.agent(
        container=container, spec={"volumes": [{"name": "mounted", "secret": {"secretName": "mounted"}}]}
    )


def rotate(namespace, pod, name, values):
    namespace.secret(name, values)
    # The kubelet refreshes a pod's volumes every minute or so, and at once when the pod changes.
    namespace.kubectl("annotate", "pod", pod.name, f"rotated={fakes.marker()}", "--overwrite")


def ask(agent, upstream, model, text):
    request = {"model": model, "max_tokens": 9, "messages": [{"role": "user", "content": text}]}
    return agent.curl(upstream.url("/v1/messages"), body=request).json()["content"]


@pytest.mark.parametrize("source", ["variable", "file", "named"])
def test_the_model_sees_a_placeholder_and_the_agent_gets_the_value_back(agent, upstream, secret, source):
    value = getattr(secret, source)
    [block] = ask(agent, upstream, upstream.model(Turn("Noted: {input}")), f"The password is {value}, and it is on.")
    assert block["text"] == f"Noted: The password is {value}, and it is on."
    assert not upstream.saw(value)
    assert value not in agent.logs()


def test_an_encoded_secret_does_not_leave(agent, upstream, secret):
    encoded = base64.b64encode(f"user:{secret.variable}".encode()).decode()
    ask(agent, upstream, upstream.model(Turn("Noted.")), f"Authorization: Basic {encoded}")
    assert not upstream.saw(encoded[8:-4])


def test_a_secret_is_restored_only_in_the_tools_that_the_policy_names(agent, upstream, secret):
    model = upstream.model(
        Turn(calls=[("write_file", {"content": "{input}"}), ("run_command", {"command": "{input}"})])
    )
    written, run = ask(agent, upstream, model, secret.variable)
    assert written["input"] == {"content": secret.variable}
    assert run["type"] == "text" and "Blocked by Outrider" in run["text"] and secret.variable not in run["text"]


def test_a_rotated_secret_is_guarded_with_no_restart(agent, upstream, shared_namespace):
    fresh = fakes.opaque_secret()
    rotate(shared_namespace, agent, "mounted", {"token": fresh})

    def guarded():
        marker = fakes.marker()
        ask(agent, upstream, upstream.model(Turn("Noted.")), f"{marker} {fresh}")
        return not upstream.saw(f"{marker} {fresh}")

    eventually(guarded, "the new value to be guarded", timeout=180)
    assert agent.sidecar_status()["restartCount"] == 0


def authenticate(agent, upstream, service="api", scheme="https"):
    """What the upstream got for a key, if the request arrived, when the agent sent its variable."""
    path = f"/{fakes.marker()}"
    agent.exec("sh", "-c", 'curl -sS -H "x-api-key: $ANTHROPIC_API_KEY" "$0"', upstream.url(path, service, scheme))
    return next((request.headers["x-api-key"] for request in upstream.received(path)), None)


def test_the_sdk_logs_in_with_a_brokered_key(agent, upstream, secret):
    script = """
        import sys, anthropic
        client = anthropic.Anthropic(base_url=sys.argv[1])
        reply = client.messages.create(model="any", max_tokens=9, messages=[{"role": "user", "content": "Hi"}])
        print(reply.content[0].text)
    """
    prefix = f"/{fakes.marker()}"
    assert agent.python(script, upstream.url(prefix)) == "Hi"
    assert upstream.received(prefix)[0].headers["authorization"] == f"Bearer {secret.brokered}"


@pytest.mark.parametrize(("service", "scheme"), [("other", "https"), ("api", "http")])
def test_a_brokered_key_goes_to_no_other_host_and_never_in_the_clear(agent, upstream, service, scheme):
    assert authenticate(agent, upstream, service, scheme) == "outrider-brokered-ANTHROPIC_API_KEY-placeholder"


def test_a_brokered_key_is_not_put_in_a_body_and_is_scrubbed_from_replies(agent, upstream, secret):
    path = upstream.reply(Reply(f"Your key is {secret.brokered}.", headers={"x-echo": secret.brokered}))
    call = 'curl -sSi -H "x-api-key: $ANTHROPIC_API_KEY" -d "$ANTHROPIC_API_KEY" "$0"'
    shown = agent.exec("sh", "-c", call, upstream.url(path)).stdout
    assert "Your key is " in shown and secret.brokered not in shown
    assert secret.brokered not in upstream.received(path)[0].text


def test_the_agent_can_read_a_brokered_key_nowhere(agent, secret):
    def files_with(value):
        search = "grep -rlsFf - /proc/[0-9]*/environ /var/run/ /var/lib /etc /secrets /tmp /dev/shm"
        return agent.exec("sh", "-c", search, stdin=value, check=False).stdout.split()

    assert files_with(secret.variable), "the search should find a Secret that the agent does hold"
    assert files_with(secret.brokered) == []
    assert secret.brokered not in str(agent.get()) + agent.logs() + agent.curl("http://localhost:17020/metrics").text


def test_a_rotated_brokered_key_is_used_with_no_restart(agent, upstream, shared_namespace, secret):
    secret.brokered = fakes.anthropic_key()
    rotate(shared_namespace, agent, "anthropic", {"api-key": secret.brokered})
    eventually(lambda: authenticate(agent, upstream) == secret.brokered, "the new key to be used", timeout=180)


def test_a_pod_that_lacks_a_newly_named_secret_is_listed_as_needing_a_restart(agent, shared_namespace):
    shared_namespace.secret("later", {"key": fakes.opaque_secret()})
    spec = "guards: [{name: later, secrets: {secretRefs: [{name: later}]}, action: Block}]"
    shared_namespace.apply(guard_policy(spec, "later"))
    listed = eventually(
        lambda: shared_namespace.get("guardpolicy", "later").get("status", {}).get("needsRestart"), "status"
    )
    assert [name.rpartition("/")[2] for name in listed] == [agent.name]
