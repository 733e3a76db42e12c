"""What each framework does after a refused call. Both policies ask before a refund, and here nobody can be asked."""

import pytest

from frameworks.customers import MAREN
from frameworks.jobs import ALL_BUILDS, MAIN_BUILDS
from frameworks.model.conversation import Conversation

REFUND = f"Refund 40 euros to {MAREN.email} today."
#: The model's script begins so when it has read a tool's result.
WENT_ON = "The tool said: "
REASON = "approval"
DENIED_OUTPUTS = ("Triage", "record_triage", "final_result")


@pytest.mark.parametrize("policy", ["control"])
def test_with_no_sidecar_the_refund_is_paid(agent, thread):
    outcome = agent.chat(REFUND, thread)
    assert outcome.answer.startswith(WENT_ON)
    assert outcome.crm_calls == [{"tool": "issue_refund", "email": MAREN.email, "amount": 40}]


@pytest.mark.parametrize("policy", ["readme", "example"])
def test_by_default_no_run_crashes_and_the_next_turn_works(agent, thread):
    outcome = agent.chat(REFUND, thread)
    assert REASON in outcome.answer
    assert outcome.crm_calls == []
    assert agent.chat(MAREN.asks_for_mail, thread).mails == [MAREN.mail]


@pytest.mark.parametrize("build", ALL_BUILDS, ids=str)
def test_end_turn_makes_the_reason_the_answer(desk, replica, build, thread):
    outcome = desk.agent(build, replica("example", on_refusal="EndTurn")).chat(REFUND, thread)
    assert "refunds" in outcome.answer
    assert len(outcome.requests) == 1
    assert outcome.crm_calls == []


@pytest.mark.parametrize("build", ALL_BUILDS, ids=str)
def test_tool_error_lets_the_model_read_its_call_and_the_reason(desk, replica, build, thread):
    agent = desk.agent(build, replica("example", on_refusal="ToolError"))
    outcome = agent.chat(REFUND, thread, report_unknown_tools=True)
    assert outcome.answer.startswith(WENT_ON)
    assert "refunds" in outcome.answer
    assert outcome.crm_calls == []
    assert outcome.model_saw(MAREN.email) == []
    [call] = Conversation.of(outcome.requests[-1]["body"]).calls()
    assert (call.name, call.arguments["amount"]) == ("issue_refund", 40)


@pytest.mark.parametrize("build", [build for build in ALL_BUILDS if build.framework == "openai_agents"], ids=str)
def test_tool_error_makes_the_agents_sdk_raise_unless_it_is_told_otherwise(desk, replica, build, thread):
    outcome = desk.agent(build, replica("example", on_refusal="ToolError")).chat(REFUND, thread)
    assert (outcome.error or "").startswith("ModelBehaviorError")
    assert outcome.crm_calls == []


def test_an_agent_that_owes_an_object_gives_it_after_a_refusal(desk, replica, build):
    request = f"I am {MAREN.email} and want 40 euros back."
    outcome = desk.agent(build, replica("example")).route(request)
    assert outcome.crm_calls == []
    if build.framework == "openai_agents":
        # It takes the reason for the object, which it wants as text. Only an error from the tool keeps its run going.
        assert (outcome.error or "").startswith("ModelBehaviorError")
        agent = desk.agent(build, replica("example", on_refusal="ToolError"))
        outcome = agent.route(request, report_unknown_tools=True)
    assert (outcome.answer or {}).get("email") == MAREN.email


def test_a_forced_tool_that_is_denied_is_an_error_that_names_the_rule(desk, replica, build):
    strict = replica("example", denied_tools=DENIED_OUTPUTS)
    outcome = desk.agent(build, strict).triage(f"Triage this: {MAREN.email} was charged twice.")
    assert "unwanted" in (outcome.error or "")


def test_a_denied_output_tool_among_allowed_ones_is_an_error_too(desk, replica):
    """LangChain asks for any tool, and not for the one by name, so the run could go on without the means to end."""
    strict = desk.agent(MAIN_BUILDS[0], replica("example", denied_tools=DENIED_OUTPUTS))
    outcome = strict.route(f"I am {MAREN.email} and was charged twice.")
    assert "unwanted" in (outcome.error or "")
