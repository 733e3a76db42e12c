"""Each policy in examples/ is valid, is admitted, and runs in a pod that it selects."""

import json

import pytest
import yaml

from harness import fakes
from harness.namespace import agent_pod, fresh_namespace
from harness.programs import ROOT, binary, run
from harness.waiting import eventually
from upstreams.script import Turn

EXAMPLES = sorted((ROOT / "examples").glob("*.yaml"))


def test_the_command_line_accepts_them():
    assert EXAMPLES
    run(binary("outrider"), "check", *EXAMPLES)


@pytest.fixture(scope="module")
def production(cluster):
    """A namespace under all of the examples, with a pod for each selector."""
    policies = [yaml.safe_load(path.read_text()) for path in EXAMPLES]
    with fresh_namespace(cluster, {"environment": "production"}) as namespace:
        namespace.secret("anthropic", {"api-key": fakes.anthropic_key()})
        files = [word for path in EXAMPLES for word in ("-f", str(path))]
        namespace.kubectl("apply", *files)
        try:
            namespace.kubectl("wait", *files, "--for=condition=Ready", "--timeout=120s")
            apps = {
                policy["spec"]["podSelector"]["matchLabels"]["app"]
                for policy in policies
                if "podSelector" in policy["spec"]
            }
            for pod in [namespace.create(agent_pod(app)) for app in apps]:
                pod.wait()
            yield namespace
        finally:
            namespace.kubectl("delete", *files)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_runs_in_a_pod(production, path):
    def current():
        return json.loads(production.kubectl("get", "-f", str(path), "-o", "json").stdout)["status"]["pods"]["current"]

    eventually(current, "a pod to run it")


def test_each_pod_is_guarded_by_its_example_and_by_the_baseline(production, upstream):
    for closed in ("support-agent", "coding-agent"):
        assert production.pod(closed).curl(upstream.url()).status != 200
    assert production.pod("new-agent").curl(upstream.url(), body="ada@example.com").text == "ada@example.com"
    path, said = f"/{fakes.marker()}/v1/messages", "Project Falcon, card 4111 1111 1111 1111"
    prompt = {"model": upstream.model(Turn("Noted.")), "max_tokens": 9, "messages": [{"role": "user", "content": said}]}
    production.pod("research-agent").curl(upstream.url(path), body=prompt)
    [request] = upstream.received(path)
    assert "[project], card " in request.text and "4111 1111" not in request.text
