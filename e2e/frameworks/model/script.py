"""What the model does. It knows no customer: each value in an answer comes from the request, placeholder or not."""

import json
import re
from collections.abc import Callable

from upstreams.script import Json, Turn

from .conversation import Conversation

Step = Callable[..., Turn]
_REQUESTS: list[tuple[str, Step]] = []


def answer(conversation: Conversation) -> Turn:
    asked = conversation.texts("user")[-1]
    for pattern, step in _REQUESTS:
        if found := re.search(pattern, asked):
            return step(conversation, *found.groups())
    return Turn("Noted.")


def _when_asked(pattern: str) -> Callable[[Step], Step]:
    def register(step: Step) -> Step:
        _REQUESTS.append((pattern, step))
        return step

    return register


def _results(conversation: Conversation) -> list[str]:
    return conversation.this_turn().texts("tool")


def _record(conversation: Conversation) -> Json | None:
    """The latest customer record that a tool gave."""
    records = [text for text in conversation.texts("tool") if "street_address" in text]
    return json.loads(records[-1]) if records else None


def _call_and_report(conversation: Conversation, tool: str, **arguments: object) -> Turn:
    results = _results(conversation)
    return Turn(f"The tool said: {results[-1]}") if results else Turn(calls=[(tool, arguments)])


def _triage(conversation: Conversation, email: str, plan: str) -> Turn:
    triage = {"email": email, "summary": f'{email} says "charged twice"', "plan": plan, "urgent": True}
    tool = conversation.tool_with("urgent")
    return Turn(calls=[(tool, triage)]) if tool else Turn(json.dumps(triage))


@_when_asked(r"write to me at (\S+) about")
def _look_up_and_mail(conversation: Conversation, email: str) -> Turn:
    results, record = _results(conversation), _record(conversation)
    if not results:
        return Turn(calls=[("get_customer", {"email": email})])
    if record is None:
        return Turn(f"The tool said: {results[-1]}")
    name, street, born = record["full_name"], record["street_address"], record["date_of_birth"]
    if len(results) == 1:
        mail = {"to": record["email"], "body": f"Dear {name}, your parcel is on its way to {street}."}
        return Turn(f"I found {name}.", [("send_email", mail)])
    return Turn(f"I wrote to {name} ({email}), born {born}, of {street}. The tool said: {results[-1]}")


@_when_asked(r"Say that again")
def _repeat(conversation: Conversation) -> Turn:
    return Turn(conversation.texts("assistant")[-1])


@_when_asked(r"Send that mail again")
def _mail_again(conversation: Conversation) -> Turn:
    earlier = next(call for call in conversation.calls() if call.name == "send_email")
    return _call_and_report(conversation, "send_email", **earlier.arguments)


@_when_asked(r"Send a copy to my billing address")
def _mail_a_copy(conversation: Conversation) -> Turn:
    record = _record(conversation) or {}
    return _call_and_report(conversation, "send_email", to=record["billing_email"], body="Here is your copy.")


@_when_asked(r"Note for (\S+) that (.+)")
def _save_note(conversation: Conversation, email: str, note: str) -> Turn:
    return _call_and_report(conversation, "save_note", email=email, note=note)


@_when_asked(r"What do we know of (\S+) and (.+)\?")
def _search_notes(conversation: Conversation, email: str, topic: str) -> Turn:
    return _call_and_report(conversation, "search_notes", email=email, topic=topic)


@_when_asked(r"List the (\w+) queue")
def _list_tickets(conversation: Conversation, queue: str) -> Turn:
    return _call_and_report(conversation, "search_tickets", queue=queue)


@_when_asked(r"Refund (\d+) euros to (\S+) today")
def _refund(conversation: Conversation, amount: str, email: str) -> Turn:
    return _call_and_report(conversation, "issue_refund", email=email, amount=int(amount))


@_when_asked(r"Triage this: (\S+) was charged twice")
def _triage_at_once(conversation: Conversation, email: str) -> Turn:
    return _triage(conversation, email, "unknown")


@_when_asked(r"I am (\S+) and was charged twice")
def _hand_off_then_triage(conversation: Conversation, email: str) -> Turn:
    if handoff := conversation.tool_with("billing agent"):
        return Turn(calls=[(handoff, {})])
    if record := _record(conversation):
        return _triage(conversation, record["email"], record["plan"])
    if any(call.name == "get_customer" for call in conversation.calls()):
        return Turn(f"The tool said: {_results(conversation)[-1]}")
    return Turn(calls=[("get_customer", {"email": email})])


@_when_asked(r"I am (\S+) and want (\d+) euros back")
def _hand_off_then_refund(conversation: Conversation, email: str, amount: str) -> Turn:
    if handoff := conversation.tool_with("billing agent"):
        return Turn(calls=[(handoff, {})])
    # A refusal is the call's result, or else text of the model's own in the call's place.
    if conversation.texts("assistant") or any(call.name == "issue_refund" for call in conversation.calls()):
        return _triage(conversation, email, "unknown")
    return Turn(calls=[("issue_refund", {"email": email, "amount": int(amount)})])
