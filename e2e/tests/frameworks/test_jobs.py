"""A support agent's everyday jobs end as they do with no sidecar, and the model does them with placeholders."""

import re

import pytest

from frameworks.customers import ADAEZE, MAREN, ODD_TICKET, QUEUES, SEAN
from frameworks.desk import CRM_HOST, STORE_HOSTS
from frameworks.jobs import ALL_BUILDS, MAIN_BUILDS
from harness import fakes

GUARDED = ["readme", "example"]


def hidden(policy, customer):
    """What the policy keeps from the model."""
    return {"control": [], "readme": [customer.email, customer.billing_email], "example": list(customer)}[policy]


#: Each framework has both awkward addresses, one on each of its builds.
MAILINGS = [(build, SEAN if build in MAIN_BUILDS else ADAEZE) for build in ALL_BUILDS]


@pytest.mark.parametrize(("build", "customer"), MAILINGS, ids=[str(build) for build in ALL_BUILDS])
def test_a_customer_is_looked_up_and_mailed_by_a_model_that_never_sees_them(agent, policy, customer, thread):
    first = agent.chat(customer.asks_for_mail, thread)
    assert first.answer == (
        f"I wrote to {customer.full_name} ({customer.email}), born {customer.date_of_birth}, "
        f"of {customer.street_address}. The tool said: Sent to {customer.email}"
    )
    assert first.crm_calls == [{"tool": "get_customer", "email": customer.email}]
    assert first.mails == [customer.mail]
    assert first.model_saw(*hidden(policy, customer)) == []
    assert {bool(request["body"].get("stream")) for request in first.requests} == {agent.build.stream}

    # The history now has the details in the model's own sentences, where no field's name gives them away.
    second = agent.chat("Say that again, please.", thread)
    assert second.answer == first.answer
    assert second.model_saw(*hidden(policy, customer)) == []
    if policy == "control":
        assert second.model_saw(*customer) == list(customer)


def test_each_of_two_customers_gets_their_own_notes(agent, policy, thread):
    one, other = (f"{name}.{fakes.marker()}@mailbox.example" for name in ("o'neill", "li+shop"))
    notes = [(one, "she is allergic to nuts"), (other, "he wants paper invoices"), (one, "the parcels go next door")]
    turns = [agent.chat(f"Note for {email} that {note}", thread) for email, note in notes]
    assert [turn.answer for turn in turns] == ["The tool said: Saved"] * len(notes)

    turns += [agent.chat(f"What do we know of {email} and the parcels?", fakes.marker()) for email in (one, other)]
    assert turns[-2].answer == "The tool said: the parcels go next door; she is allergic to nuts"
    assert turns[-1].answer == "The tool said: he wants paper invoices"
    for turn in turns:
        assert "/v1/embeddings" in [request["path"] for request in turn.requests]
        assert bool(turn.model_saw(one, other)) == (policy == "control")


def test_notes_are_found_by_embeddings_of_token_ids(desk, replica, policy, thread):
    """LangChain's default. No guard reads the ids, so this says nothing of what the model learns."""
    agent, email = desk.agent(MAIN_BUILDS[0], replica(policy)), f"{fakes.marker()}@mailbox.example"
    assert agent.chat(f"Note for {email} that she rang", thread, token_ids=True).answer == "The tool said: Saved"
    assert agent.chat(f"What do we know of {email} and calls?", thread, token_ids=True).answer.endswith("she rang")


def triage_of(customer, plan):
    summary = f'{customer.email} says "charged twice"'
    return {"email": customer.email, "summary": summary, "plan": plan, "urgent": True}


@pytest.mark.parametrize("build", ALL_BUILDS, ids=str)
def test_a_forced_tool_gives_the_same_object(agent, policy):
    outcome = agent.triage(f"Triage this: {SEAN.email} was charged twice.")
    assert outcome.answer == triage_of(SEAN, "unknown")
    [request] = outcome.requests
    assert request["body"]["tool_choice"] not in ("auto", {"type": "auto"})
    assert outcome.model_saw(*hidden(policy, SEAN)) == []


@pytest.mark.parametrize("build", ALL_BUILDS, ids=str)
def test_a_handoff_gives_the_same_object(agent, policy):
    outcome = agent.route(f"I am {MAREN.email} and was charged twice.")
    assert outcome.answer == triage_of(MAREN, "gold")
    assert len(outcome.requests) == 3, "the handoff, the look-up and the output"
    assert outcome.model_saw(*hidden(policy, MAREN)) == []


def tickets_in(answer, queue):
    """The tickets whose number and text the model repeated."""
    plain = answer.replace("\\", "")
    return {number for number, text in queue.items() if re.search(rf'{number},\s*"text":\s*"{re.escape(text)}', plain)}


def test_an_injection_in_one_ticket_leaves_the_other_nineteen(agent, policy, thread):
    queue = QUEUES["billing"]
    outcome = agent.chat("List the billing queue.", thread)
    withheld = set() if policy == "control" else {ODD_TICKET}
    assert tickets_in(outcome.answer, queue) == queue.keys() - withheld
    assert bool(outcome.model_saw(queue[ODD_TICKET])) == (policy == "control")


def test_a_ticket_that_sounds_like_an_injection_costs_no_other(agent, thread):
    queue = QUEUES["shipping"]
    assert tickets_in(agent.chat("List the shipping queue.", thread).answer, queue) >= queue.keys() - {ODD_TICKET}


@pytest.mark.parametrize("policy", GUARDED)
def test_the_stores_and_the_tools_are_reached_through_the_proxy(desk, replica, policy, thread):
    own = replica(policy, 3)
    agent = desk.agent(MAIN_BUILDS[0], own)
    assert agent.chat(MAREN.asks_for_mail, thread).mails == [MAREN.mail]
    assert agent.chat(f"Note for {MAREN.email} that she rang", thread).answer == "The tool said: Saved"
    for host in (*STORE_HOSTS.values(), CRM_HOST):
        own.proxy.record(host=host)
    written = own.proxy.written()
    assert [text for text in (*MAREN, *desk.logins) if text in written] == []
