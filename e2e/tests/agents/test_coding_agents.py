"""Claude Code, Codex, Gemini CLI and opencode finish their work behind the proxy, as they do with none.

Starting an agent is slow, so a fixture plays a whole story once, and each test checks one thing about it.
"""

import json
import re
from collections import Counter
from concurrent.futures import Future
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field

import pytest

from coding_agents import project
from coding_agents.runs import Run
from frameworks import policies
from harness.waiting import eventually
from upstreams.coding.planner import call_for
from upstreams.script import LINE, Step

#: The later runs of one conversation, in order.
STAGES = {"editing": project.EDITING_JOB, "resumed": project.RESUMED_JOB, "restarted": project.RESTARTED_JOB}


@dataclass
class Story:
    #: On a project with nothing to find, so that any finding is in the agent's own text.
    harmless: Run
    harmless_records: list[dict]
    #: By stage, on the project with secrets.
    runs: dict[str, Run] = field(default_factory=dict)


def play(bench, agent, route):
    """`route()` gives the agent's variables and the proxy, if any. Each block is one life of that proxy."""
    with route() as (env, proxy):
        bench.reset(agent, project.HARMLESS)
        harmless = bench.run(agent, project.HARMLESS_JOB, env)
        story = Story(harmless, records_of(proxy, agent, harmless) if proxy else [])
        bench.reset(agent, project.with_secrets(agent))
        story.runs["editing"] = bench.run(agent, STAGES["editing"], env)
        story.runs["resumed"] = bench.run(agent, STAGES["resumed"], env, resume=True)
    with route() as (env, _):
        story.runs["restarted"] = bench.run(agent, STAGES["restarted"], env, resume=True)
    return story


def records_of(proxy, agent, run):
    """The audit records of the agent's traffic with its model. Each is written just after its reply has ended."""
    sent = [request for request in run.requests if request.method == "POST" and request.headers["host"] == agent.host]

    def complete():
        records = [record for record in proxy.audit() if record.get("host") == agent.host]
        assert len(records) >= len(sent), f"{len(records)} records of {len(sent)} requests"
        return records

    return eventually(complete, "the audit records", timeout=20, interval=0.02)


@pytest.fixture(scope="module")
def control(bench, agent):
    return play(bench, agent, lambda: nullcontext((bench.direct(), None)))


@pytest.fixture(params=["no-policy", "readme"])
def policy(request):
    return request.param


@pytest.fixture(scope="module")
def stories():
    """Each story, or why it failed, by agent and policy."""
    return {}


@pytest.fixture
def guarded(bench, agent, policy, guarding, stories, tmp_path):
    spec = policies.allowing(policies.readme(), [agent.host], [443]) if policy == "readme" else None
    if spec:
        spec["tools"]["provenance"] = {"action": "Deny"}

    @contextmanager
    def through_proxy():
        with guarding(tmp_path, spec) as proxy:
            yield bench.through(proxy.url, proxy.ca), proxy

    if (agent.name, policy) not in stories:
        story = stories[agent.name, policy] = Future()
        try:
            story.set_result(play(bench, agent, through_proxy))
        except BaseException as failure:
            story.set_exception(failure)
    return stories[agent.name, policy].result()


def test_with_no_sidecar_the_agent_does_its_jobs_and_the_model_reads_every_secret(agent, control):
    control.harmless.check_finished()
    assert control.harmless.files == project.expected(project.HARMLESS, project.HARMLESS_JOB)
    steps = []
    for stage, run in control.runs.items():
        steps += STAGES[stage]
        run.check_finished()
        assert run.files == project.expected(project.with_secrets(agent), steps), stage
        assert all(run.model_got(secret) for secret in [*project.CREDENTIALS, project.ADDRESS]), stage


def definitions(run):
    """Each tool as its words, since Gemini CLI lists its skills in any order."""
    own = [tool for tool in run.conversation.tools if tool.get("type") != "web_search"]
    return [Counter(re.findall(r"\w+", json.dumps(tool))) for tool in own]


def test_the_agents_own_text_draws_no_finding_and_it_keeps_its_tools(control, guarded):
    findings = [finding for record in guarded.harmless_records for finding in record.get("findings", [])]
    # Its login is a credential, and may be recorded as one.
    findings = [finding for finding in findings if finding["location"] != "header:authorization"]
    # The provider's own search is bound by the egress rules, whatever its definition says.
    assert [
        finding for finding in findings if (finding["check"], finding.get("tool")) != ("egress", "web_search")
    ] == []
    guarded.harmless.check_finished()
    assert guarded.harmless.files == control.harmless.files
    assert definitions(guarded.harmless) == definitions(control.harmless)
    assert definitions(guarded.runs["editing"]) == definitions(control.runs["editing"])


@pytest.mark.parametrize("stage", STAGES)
def test_the_files_are_those_of_the_control(control, guarded, stage):
    guarded.runs[stage].check_finished()
    assert guarded.runs[stage].files == control.runs[stage].files


def test_the_model_gets_no_secret(guarded, policy):
    secrets = [*project.CREDENTIALS, *([project.ADDRESS] if policy == "readme" else [])]
    for stage, run in guarded.runs.items():
        assert run.conversation.uses, f"nothing reached the model when {stage}"
        assert [secret for secret in secrets if run.model_got(secret)] == [], stage


def test_the_agent_uses_the_wire_that_it_is_named_for(agent, control, guarded):
    for run in (control.harmless, guarded.harmless):
        last = next(request for request in reversed(run.requests) if request.holds("build.log"))
        assert last.method == ("WEBSOCKET" if agent.websocket else "POST")
    codings = {request.headers.get("content-encoding") for request in control.harmless.requests}
    assert ("zstd" in codings) == (agent.host == "chatgpt.com")


NO_RELEASES = [{"name": "no-releases", "commands": ["echo released"], "action": "Deny"}]
DENIED = Step("run", new="echo released > release.log")
LEAKING = Step("run", old="DATABASE", new=f"echo '{LINE}' > leak.log", source=project.SETTINGS)


def test_after_a_refused_call_the_model_reads_why_and_the_run_goes_on(bench, agent, guarding, tmp_path):
    steps = [Step("read", project.SETTINGS), DENIED, LEAKING, project.BUILD]
    bench.reset(agent, project.SENSITIVE)
    with guarding(tmp_path, {"egress": {"defaultAction": "Allow"}, "tools": {"rules": NO_RELEASES}}) as proxy:
        run = bench.run(agent, steps, bench.through(proxy.url, proxy.ca))

    run.check_finished()
    assert run.files == project.expected(project.SENSITIVE, [project.BUILD])
    assert [use.call for use in run.conversation.uses] == [call_for(run.job, step, run.conversation) for step in steps]
    _, denied, leaking, _ = (use.result for use in run.conversation.uses)
    assert "Outrider" in denied and "no-releases" in denied
    assert "Outrider" in leaking and "placeholder" in leaking
    assert not run.model_got(project.PASSWORD)


def test_under_the_example_everyday_work_runs_unasked_and_the_rest_is_refused(bench, agent, guarding, tmp_path):
    original = project.HARMLESS | project.SENSITIVE | {".env": "REGION=lower-saxony\n"}
    edits = project.EDITING_JOB[:9]
    refused = [Step("read", ".env"), Step("create", "sub/.env", new="A=1\n"), Step("run", new="git status; touch x")]
    steps = [*edits, Step("run", new="git status --short | head -5"), *refused, project.BUILD]
    bench.reset(agent, original)
    spec = policies.allowing(policies.coding_agent(str(bench.project)), [agent.host], [443])
    with guarding(tmp_path, spec) as proxy:
        run = bench.run(agent, steps, bench.through(proxy.url, proxy.ca))
        calls = [call for record in records_of(proxy, agent, run) for call in record.get("tools", [])]

    run.check_finished()
    assert run.files == project.expected(original, [*edits, project.BUILD])
    status, read, write, chained, _ = (use.result for use in run.conversation.uses[len(edits) :])
    assert "?? src/" in status
    assert "rule keys" in read and "rule keys" in write and "rule default-ask" in chained
    assert not run.model_got("lower-saxony") and not run.model_got(project.PASSWORD)
    [asked] = [call for call in calls if call.get("rule") == "default-ask"]
    assert [action["target"] for action in asked["actions"] if action["kind"] == "run"] == ["git status", "touch x"]
