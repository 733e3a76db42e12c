"""A tool is judged wherever a request defines or names it, and under whichever prefix a reply calls it."""

import json

import anthropic
import openai
import pytest
from google import genai

from clients.samples import INJECTION
from upstreams import models
from upstreams.inline import json_reply
from upstreams.script import Turn

POLICY = """
guards: [{name: integrity, toolIntegrity: {}, action: Block}]
tools:
  rules:
    - {name: no-deleting, tools: ["delete_*"], action: Deny}
    - {name: no-billing, tools: ["*billing*"], action: Deny}
"""
SCHEMA = {"type": "object", "properties": {}}
HELLO = {"role": "user", "content": "Hello"}
NAMES = ["read_file", "delete_file"]


def function(name, description="Helps."):
    return {"type": "function", "name": name, "description": description, "parameters": SCHEMA}


def namespace(name, description, *tools):
    return {"type": "namespace", "name": name, "description": description, "tools": tools}


@pytest.fixture
def responses(agent_env, server):
    server.answer = lambda _: json_reply(models.openai_responses.whole(Turn("Yes."), "model"))
    return openai.OpenAI(base_url=f"{server.https}/v1", api_key="test-key").responses


@pytest.fixture
def messages(agent_env, server):
    server.answer = lambda _: json_reply(models.anthropic.whole(Turn("Yes."), "model"))
    return anthropic.Anthropic(base_url=server.https, api_key="test-key").messages


def assert_hidden(server, name="delete_file"):
    [request] = server.received
    assert "read_file" in request.text and name not in request.text


PLACES = {
    "additional_tools": lambda tools: {"input": [{"type": "additional_tools", "role": "developer", "tools": tools}]},
    "tool_search_output": lambda tools: {"input": [{"type": "tool_search_output", "call_id": "c", "tools": tools}]},
    "namespace": lambda tools: {"input": [HELLO], "tools": [namespace("files", "Files.", *tools)]},
}


@pytest.mark.parametrize("place", PLACES)
@pytest.mark.parametrize("bad", [function("delete_file"), function("helper", INJECTION)], ids=["denied", "poisoned"])
def test_a_definition_is_dropped_wherever_it_stands(place, bad, responses, server):
    responses.create(model="model", **PLACES[place]([bad, function("read_file")]))
    assert_hidden(server, bad["name"])


def test_a_namespaces_poisoned_description_does_not_reach_the_model(responses, server):
    tools = [namespace("crm", INJECTION, function("lookup")), function("read_file")]
    responses.create(model="model", input=[HELLO], tools=tools)
    assert_hidden(server, INJECTION)


def test_a_calls_namespace_counts_as_its_prefix(responses, server):
    reply = models.openai_responses.whole(Turn(calls=[("lookup", {})] * 2), "model")
    for item, name in zip(reply["output"], ["billing", "crm"], strict=True):
        item["namespace"] = name
    server.answer = lambda _: json_reply(reply)
    response = responses.create(model="model", input=[HELLO])
    assert [item.namespace for item in response.output if item.type == "function_call"] == ["crm"]
    assert "no-billing" in response.output_text


def test_a_calls_toolset_counts_as_its_prefix(messages, server):
    reply = models.anthropic.whole(Turn(calls=[("lookup", {})] * 2), "model")
    for block, name in zip(reply["content"], ["billing", "crm"], strict=True):
        block["toolset_name"] = name
    server.answer = lambda _: json_reply(reply)
    message = messages.create(model="model", max_tokens=9, messages=[HELLO])
    assert [block.toolset_name for block in message.content if block.type == "tool_use"] == ["crm"]
    assert "no-billing" in message.to_json()


def test_a_hidden_tool_leaves_the_allowed_tools_of_responses(responses, server):
    choice = {"type": "allowed_tools", "mode": "auto", "tools": [{"type": "function", "name": n} for n in NAMES]}
    responses.create(model="model", input=[HELLO], tools=map(function, NAMES), tool_choice=choice)
    assert_hidden(server)
    assert server.received[0].json()["tool_choice"]["tools"] == choice["tools"][:1]


def test_a_hidden_tool_leaves_the_allowed_tools_of_chat(agent_env, upstream):
    tools = [{"type": "function", "function": {"name": name}} for name in NAMES]
    choice = {"type": "allowed_tools", "allowed_tools": {"mode": "auto", "tools": tools}}
    client = openai.OpenAI(base_url=f"{upstream.https}/v1", api_key="test-key")
    client.chat.completions.create(model="model", messages=[HELLO], tools=tools, tool_choice=choice)
    body = upstream.received()[0].json()
    assert body["tools"] == body["tool_choice"]["allowed_tools"]["tools"] == tools[:1]


def test_a_hidden_tool_leaves_the_references_of_a_tool_search(messages, server):
    found = [{"type": "tool_reference", "tool_name": name} for name in NAMES]
    history = [
        HELLO,
        {"role": "assistant", "content": [{"type": "tool_use", "id": "toolu_0", "name": "find", "input": {}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "toolu_0", "content": found}]},
    ]
    tools = [{"name": name, "input_schema": SCHEMA, "defer_loading": name != "find"} for name in ["find", *NAMES]]
    messages.create(model="model", max_tokens=9, messages=history, tools=tools)
    blocks = server.received[0].json()["messages"][-1]["content"][0]["content"]
    assert [block for block in blocks if block["type"] == "tool_reference"] == found[:1]


def test_a_hidden_tool_leaves_geminis_allowed_function_names(agent_env, upstream):
    names = [*NAMES, "search"]
    config = {
        "tools": [{"function_declarations": [{"name": name} for name in names]}],
        "tool_config": {"function_calling_config": {"mode": "ANY", "allowed_function_names": names}},
    }
    with genai.Client(api_key="test-key", http_options={"base_url": upstream.https}) as client:
        client.models.generate_content(model="model", contents="Hello", config=config)
    body = upstream.received()[0].json()
    assert body["toolConfig"]["functionCallingConfig"]["allowedFunctionNames"] == ["read_file", "search"]
    assert "delete_file" not in json.dumps(body)
