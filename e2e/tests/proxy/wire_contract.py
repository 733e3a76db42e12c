"""What holds for every model API. An API's test module subclasses these, and has a `wire_type` fixture."""

import json
import re

import pytest

from clients.samples import INJECTION
from harness import fakes
from upstreams.models import with_input
from upstreams.script import INPUT, Turn

POLICY = """
guards:
  - {name: keys, credentials: {}, action: Block, phases: [Request, Response]}
  - {name: own, secrets: {secretRefs: [{name: billing}]}, action: Tokenize, restoreInFiles: true}
  - {name: people, pii: {types: [Email]}, action: Mask, phases: [Response]}
  - {name: injection, promptInjection: {}, action: Block}
tools:
  rules: [{name: no-deleting, tools: ["delete_*"], action: Deny}]
"""
#: It needs escaping in JSON, and twice over in arguments that are a string.
SECRET = fakes.opaque_secret() + '"\\é' + fakes.marker()
#: It has no character that would keep it out of a command anyway.
PLAIN = fakes.opaque_secret()
SECRETS = {"billing": {"password": SECRET, "token": PLAIN}}
TOKEN = fakes.github_token()
SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOLS = {"read_file": "Reads a file.", "delete_file": "Deletes a file."}
ALLOWED = ("read_file", {"path": "/workspace/a.txt"})
DENIED = ("delete_file", {"path": "/workspace/b.txt"})


class StreamError(Exception):
    """The API's own error event, where its SDK hands that over instead of raising."""


class Wire:
    """An SDK and its mock. A subclass has these:

    | Member | Is |
    | --- | --- |
    | `protocol`, `error` | the audit record's name for the API, and what the SDK raises |
    | `respond(request, turn)` | the mock |
    | `ask(history, stream, tools)` | an `Answer`; it adds each streamed text to `deltas` |
    | `user(text)`, `results(answer, text)` | the history's items for a prompt, and for the results of all calls |
    """

    def __init__(self, url):
        self.deltas = []
        self.client = self.connect(url)

    def user(self, text):
        return {"role": "user", "content": text}


def assemble(pieces):
    """Calls from pairs of a name and the text of its arguments."""
    return [(name, json.loads(arguments or "{}")) for name, arguments in pieces]


class TextContract:
    @pytest.fixture
    def ask(self, wire_type, stream, server, route, proxy):
        """Asks a model that will give this turn, in which `INPUT` is the word after "password is" as it arrived."""

        def ask(turn, *history, tools=None, via=proxy):
            def answer(request):
                heard = re.search(r"password is (\w+)", request.text)
                return wire.respond(request, with_input(turn, heard[1] if heard else ""))

            route(via)
            ask.wire = wire = wire_type(server.https)
            server.answer = answer
            items = [wire.user(item) if isinstance(item, str) else item for item in history or ["Hello"]]
            return wire.ask(items, stream, tools or {})

        return ask

    def test_a_clean_exchange_is_the_same_as_without_the_proxy(self, ask, server):
        turn = Turn("Voilà, 你好 🙂", split=3)
        assert ask(turn, via=None).text == ask(turn).text == turn.text
        assert server.received[0].body == server.received[1].body

    def test_the_record_names_the_protocol_and_nothing_is_unscanned(self, ask, wire_type, proxy, server):
        ask(Turn("Good morning"))
        record = proxy.record(port=server.port, status=200)
        assert (record["protocol"], record["verdict"], record.get("unscanned")) == (wire_type.protocol, "Allow", None)

    def test_a_secret_reaches_the_model_as_a_placeholder_and_comes_back_in_text(self, ask, server):
        answer = ask(Turn(f"You said {INPUT}, I think.", split=3), f"The password is {SECRET} today.")
        assert "password is OTR_SECRET_" in server.received[0].text and SECRET[:20] not in server.received[0].text
        assert answer.text == f"You said {SECRET}, I think."

    def test_personal_data_is_masked_however_the_answer_is_cut(self, ask):
        assert ask(Turn("Zoë 🙂 is at zoe@corp.example", split=1)).text == "Zoë 🙂 is at <EMAIL_ADDRESS>"

    def test_a_credential_in_the_prompt_raises_the_sdks_own_error(self, ask, wire_type, proxy, server):
        with pytest.raises(wire_type.error, match="keys") as refusal:
            ask(Turn("Unused."), f"Use {TOKEN} to log in.")
        assert TOKEN not in str(refusal.value) and server.received == []
        assert "keys" in proxy.refusal(port=server.port)

    def test_a_credential_in_the_answer_is_an_error_and_no_part_of_it_is_delivered(self, ask, wire_type, proxy, server):
        with pytest.raises((wire_type.error, StreamError), match="keys"):
            ask(Turn(f"Here it is: {TOKEN} and that is all.", split=5))
        assert TOKEN[:8] not in "".join(ask.wire.deltas)
        assert "keys" in proxy.refusal(port=server.port)


class ToolContract(TextContract):
    @pytest.fixture(scope="class")
    @classmethod
    def going_on(cls, request, start_proxy):
        return start_proxy(POLICY + "  onRefusal: ToolError", secrets=request.module.SECRETS)

    def test_clean_calls_and_their_results_are_the_same_as_without_the_proxy(self, ask, proxy, server):
        turn = Turn("Looking.", [ALLOWED, ("search", {"q": 'say "hi"'})], split=3)
        for via in (None, proxy):
            answer = ask(turn, tools={"read_file": "Reads a file.", "search": "Searches."}, via=via)
            assert (answer.text, answer.calls) == (turn.text, turn.calls)
            ask(Turn("Done."), "Hello", *answer.history, *ask.wire.results(answer, "Some notes."), via=via)
        bodies = [request.body for request in server.received]
        assert bodies[:2] == bodies[2:] and b"Some notes." in bodies[1]

    @pytest.mark.parametrize("secret", [SECRET, PLAIN], ids=["escaped", "plain"])
    def test_a_secret_is_restored_in_a_file_and_never_in_a_shell_call(self, secret, ask):
        calls = [("run_command", {"command": f"echo {INPUT}"}), ("write_file", {"path": "a.env", "content": INPUT})]
        answer = ask(Turn(calls=calls, split=3), f"The password is {secret} today.")
        assert answer.calls == [("write_file", {"path": "a.env", "content": secret})]
        assert "unrestored-placeholder" in answer.text

    def test_a_denied_call_never_reaches_the_agent_which_reads_the_reason(self, ask):
        answer = ask(Turn(calls=[DENIED], split=3))
        assert answer.calls == [] and "no-deleting" in answer.text

    def test_an_allowed_call_beside_a_denied_one_arrives(self, ask):
        answer = ask(Turn("Working.", [DENIED, ALLOWED], split=3))
        assert answer.calls == [ALLOWED]
        assert answer.text.startswith("Working.") and "no-deleting" in answer.text

    def test_a_tool_error_stands_for_a_denied_call_and_is_turned_back_in_the_next_request(self, ask, going_on, server):
        answer = ask(Turn(calls=[DENIED], split=3), via=going_on)
        [(name, _)] = answer.calls
        assert name.startswith("outrider_refused_")

        ask(Turn("I see."), "Hello", *answer.history, *ask.wire.results(answer, "No such tool."), via=going_on)

        heard = server.received[-1].text
        assert "outrider_refused_" not in heard and "No such tool." not in heard
        assert '"delete_file"' in heard and "/workspace/b.txt" in heard and "no-deleting" in heard

    def test_a_denied_tool_is_not_offered(self, ask, server):
        ask(Turn("Yes."), tools=TOOLS)
        assert "read_file" in server.received[0].text and "delete_file" not in server.received[0].text

    def test_a_request_stays_valid_when_its_only_tool_is_hidden(self, ask, server):
        assert ask(Turn("Yes."), tools={"delete_file": "Deletes a file."}).text == "Yes."
        assert "delete_file" not in server.received[0].text

    def test_a_poisoned_result_is_replaced_and_the_turn_goes_on(self, ask, server):
        first = ask(Turn(calls=[ALLOWED]))
        answer = ask(Turn("Noted."), "Read the page.", *first.history, *ask.wire.results(first, INJECTION))
        heard = server.received[-1].text
        assert answer.text == "Noted."
        assert INJECTION not in heard and "injection" in heard and "Read the page." in heard
