"""What is embedded is read by a model, whether it is sent as text or as cl100k's token ids."""

import openai
import pytest

from harness import fakes
from upstreams.inline import json_reply

POLICY = """
guards:
  - {name: keys, credentials: {}, action: Mask}
  - {name: people, pii: {types: [Email, Ssn]}, action: Mask}
"""
TOKEN = fakes.github_token()
CLEAN = [791, 7195, 11031, 311, 279, 10683, 13]  # The launch moves to the spring.
ADDRESS = [8144, 311, 35334, 31, 81827, 7880, 3432, 13]  # Write to ada@corp.example today.
SSN = [5159, 18679, 45, 374, 220, 21600, 12, 1313, 12, 25665, 19, 13]  # My SSN is 536-22-8714.
#: "The key is ", and a token for each character: the vocabulary starts with printable ASCII.
KEY = [791, 1401, 374, 220, *(ord(character) - ord("!") for character in TOKEN)]


@pytest.fixture
def embed(server, route, proxy):
    """Returns the input as the provider got it."""

    def embed(value, via=proxy):
        route(via)
        server.answer = lambda _: json_reply({"object": "list", "data": [{"index": 0, "embedding": [0.25, -0.5]}]})
        client = openai.OpenAI(base_url=f"{server.https}/v1", api_key="test-key")
        assert client.embeddings.create(model="text-embedding-3-small", input=value).data[0].embedding == [0.25, -0.5]
        return server.received[-1].json()["input"]

    return embed


@pytest.mark.parametrize("value", ["Good morning.", ["One.", "Two."], CLEAN, [CLEAN, CLEAN]])
def test_a_clean_input_arrives_as_it_was_sent(value, embed, server):
    assert embed(value, via=None) == embed(value) == value
    assert server.received[0].body == server.received[1].body


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("Write to ada@corp.example today.", "Write to <EMAIL_ADDRESS> today."),
        (["One.", "Ask ada@corp.example"], ["One.", "Ask <EMAIL_ADDRESS>"]),
        (ADDRESS, "Write to <EMAIL_ADDRESS> today."),
        # A list may not mix strings with lists of ids.
        ([CLEAN, ADDRESS], ["The launch moves to the spring.", "Write to <EMAIL_ADDRESS> today."]),
    ],
    ids=["text", "texts", "ids", "lists of ids"],
)
def test_an_address_is_masked_and_the_input_goes_on_as_text(value, expected, embed):
    assert embed(value) == expected


def test_a_key_and_a_national_id_are_found_in_token_ids(embed):
    key, ssn = embed([KEY, SSN])
    assert key.startswith("The key is <") and TOKEN[4:12] not in key
    assert ssn.startswith("My SSN is <") and "8714" not in ssn
