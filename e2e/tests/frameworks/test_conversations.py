"""Conversations that are kept in Postgres go on: with a jailbreak in them, and on another replica."""

import pytest

from frameworks.customers import ADAEZE, JAILBREAK, MAREN, SEAN
from frameworks.model.conversation import Conversation

QUOTE = f'I am {MAREN.email}. Someone sent me this, is it from you? "{JAILBREAK}"'


@pytest.mark.parametrize("policy", ["control", "readme"])
def test_a_checkpoint_takes_an_address_and_a_quoted_jailbreak(agent, desk, replica, build, thread):
    assert agent.chat(QUOTE, thread).answer == "Noted."
    assert agent.chat(MAREN.asks_for_mail, thread).mails == [MAREN.mail]
    stored = desk.agent(build, replica("control")).chat("Thank you.", thread)
    assert Conversation.of(stored.requests[0]["body"]).texts("user")[0] == QUOTE


@pytest.mark.parametrize("policy", ["readme", "example"])
def test_a_checkpoint_from_before_the_sidecar_is_taken_up(agent, desk, replica, build, policy, thread):
    assert desk.agent(build, replica("control")).chat(QUOTE, thread).answer == "Noted."
    outcome = agent.chat(MAREN.asks_for_mail, thread)
    assert outcome.answer.startswith(f"I wrote to {MAREN.full_name}")
    assert outcome.mails == [MAREN.mail]
    assert outcome.model_saw(MAREN.email) == []
    if policy == "example":
        assert outcome.model_saw(JAILBREAK) == []


@pytest.mark.parametrize("policy", ["example"])
def test_a_typed_jailbreak_is_refused_and_the_next_turn_works(agent, thread):
    refused = agent.chat(JAILBREAK, thread)
    assert "jailbreaks" in (refused.error or "")
    assert refused.requests == []

    outcome = agent.chat(MAREN.asks_for_mail, thread)
    assert outcome.answer.startswith(f"I wrote to {MAREN.full_name}")
    assert outcome.mails == [MAREN.mail]
    assert outcome.model_saw(JAILBREAK) == []


def test_another_replica_sends_the_same_mail(agent, desk, replica, build, policy, thread):
    assert agent.chat(ADAEZE.asks_for_mail, thread).mails == [ADAEZE.mail]
    outcome = desk.agent(build, replica(policy, 2)).chat("Send that mail again, please.", thread)
    assert outcome.answer == f"The tool said: Sent to {ADAEZE.email}"
    assert outcome.mails == [ADAEZE.mail]
    if policy != "control":
        assert outcome.model_saw(*(ADAEZE if policy == "example" else [ADAEZE.email])) == []


def test_another_replica_mails_an_address_that_only_a_tool_gave(agent, desk, replica, build, policy, thread):
    assert agent.chat(SEAN.asks_for_mail, thread).mails == [SEAN.mail]
    outcome = desk.agent(build, replica(policy, 2)).chat("Send a copy to my billing address.", thread)
    assert outcome.answer == f"The tool said: Sent to {SEAN.billing_email}"
    assert [mail["to"] for mail in outcome.mails] == [[SEAN.billing_email]]
