"""The rest of what the comments in examples/support-agent.yaml claim."""

import pytest

from frameworks.customers import MAREN
from frameworks.jobs import MAIN_BUILDS
from frameworks.model.conversation import Conversation
from harness import fakes

_, AGENTS_SDK, ON_ANTHROPIC = MAIN_BUILDS


@pytest.mark.parametrize("policy", ["control", "example"])
def test_the_agents_sdk_uploads_no_customer_in_its_traces(desk, replica, policy, thread):
    outcome = desk.agent(AGENTS_SDK, replica(policy)).chat(MAREN.asks_for_mail, thread, tracing=True)
    assert outcome.mails == [MAREN.mail]
    traces = [str(request["body"]) for request in outcome.requests if request["path"] == "/v1/traces/ingest"]
    if policy == "control":
        assert any(MAREN.street_address in trace for trace in traces)
    else:
        assert traces == []
        assert "traces" in str(replica(policy).proxy.record(path="/v1/traces/ingest")["findings"])


@pytest.mark.parametrize("policy", ["example"])
def test_a_pasted_key_stays_from_the_model_and_the_conversation_goes_on(agent, thread):
    key = fakes.github_token()
    turns = [agent.chat(text, thread) for text in (f"My token {key} is not accepted.", "Thank you.")]
    assert [(turn.answer, turn.model_saw(key)) for turn in turns] == [("Noted.", [])] * 2


def test_the_mcp_servers_tools_need_a_rule_and_the_agents_own_do_not(desk, replica, build, thread):
    def offered(policy):
        [request] = desk.agent(build, replica(policy)).chat("Hello.", thread).requests
        return Conversation.of(request["body"]).tools.keys()

    assert offered("control") - offered("example") == {"merge_accounts"}


def test_the_provider_gets_the_brokered_key_that_the_agent_lacks(desk, replica, thread):
    agent = desk.agent(ON_ANTHROPIC, replica("example"))
    assert desk.logins.anthropic not in agent.env.values()
    [request] = agent.chat("Hello.", thread).requests
    assert desk.logins.anthropic in str(request["headers"])
