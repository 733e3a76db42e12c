"""Tools that the provider runs come under the tool rules by type, and under the egress rules by where they reach.

The public names here are only written in policies and bodies. Nothing is sent to them.
"""

import anthropic
import openai
import pytest
from google import genai

from upstreams.script import Turn

LOOPBACK = "{name: upstreams, hosts: [localhost], action: Allow}"
OPEN = f"{{defaultAction: Allow, rules: [{LOOPBACK}, {{name: not-there, hosts: [mcp.example.org], action: Deny}}]}}"
HOSTS = ["docs.example.com", "mcp.example.com"]
CLOSED = f"{{defaultAction: Deny, rules: [{LOOPBACK}, {{name: public, hosts: {HOSTS}, action: Allow}}]}}"
TYPES = ["web_search", "web_fetch", "mcp", "urlContext", "googleSearch", "code_interpreter"]
SCHEMA = {"type": "object", "properties": {}}
GOOD, BAD = "https://mcp.example.com/mcp", "https://mcp.example.org/mcp"


def on_openai(url, model, tools):
    own = {"type": "function", "name": "read_file", "parameters": SCHEMA}
    openai.OpenAI(base_url=f"{url}/v1", api_key="test-key").responses.create(
        model=model, input="Hi", tools=[own, *tools]
    )


def on_anthropic(url, model, tools):
    """A toolset's server is named after its URL's host."""
    names = [tool["mcp_server_name"] for tool in tools if tool["type"] == "mcp_toolset"]
    anthropic.Anthropic(base_url=url, api_key="test-key").beta.messages.create(
        model=model,
        max_tokens=9,
        messages=[{"role": "user", "content": "Hi"}],
        tools=[{"name": "read_file", "input_schema": SCHEMA}, *tools],
        mcp_servers=[{"type": "url", "name": name, "url": f"https://{name}/mcp"} for name in names] or anthropic.omit,
    )


def on_gemini(url, model, tools):
    own = {"function_declarations": [{"name": "read_file"}]}
    with genai.Client(api_key="test-key", http_options={"base_url": url}) as client:
        client.models.generate_content(model=model, contents="Hi", config={"tools": [own, *tools]})


def remote(url):
    return {"type": "mcp", "server_label": "remote", "server_url": url, "require_approval": "never"}


def toolset(url):
    return {"type": "mcp_toolset", "mcp_server_name": url.split("/")[2]}


HOSTED = {
    "openai search": (on_openai, {"type": "web_search"}),
    "openai code": (on_openai, {"type": "code_interpreter", "container": {"type": "auto"}}),
    "openai mcp": (on_openai, remote(GOOD)),
    "anthropic search": (on_anthropic, {"type": "web_search_20250305", "name": "web_search"}),
    "anthropic fetch": (on_anthropic, {"type": "web_fetch_20250910", "name": "web_fetch"}),
    "anthropic mcp": (on_anthropic, toolset(GOOD)),
    "gemini search": (on_gemini, {"google_search": {}}),
    "gemini fetch": (on_gemini, {"url_context": {}}),
}


@pytest.fixture(scope="module")
def proxies(start_proxy):
    def allowing(*names):
        return f"tools: {{defaultAction: Deny, rules: [{{name: some, tools: {list(names)}, action: Allow}}]}}"

    return {
        "unnamed": start_proxy(f"egress: {OPEN}\n{allowing('read_file')}"),
        "named": start_proxy(f"egress: {OPEN}\n{allowing('read_file', *TYPES)}"),
        "closed": start_proxy(f"egress: {CLOSED}"),
        "direct": None,
    }


@pytest.fixture
def offer(proxies, route, upstream):
    """Returns the request as the provider got it, less the agent's own tool, which must be there."""

    def offer(policy, ask, *tools):
        route(proxies[policy])
        ask(upstream.https, upstream.model(Turn("Yes.")), tools)
        body = upstream.received()[-1].json()
        [own] = (tool for tool in body["tools"] if "read_file" in str(tool))
        body["tools"].remove(own)
        return body

    return offer


@pytest.mark.parametrize("name", HOSTED)
def test_under_a_default_deny_a_hosted_tool_is_dropped(name, offer):
    body = offer("unnamed", *HOSTED[name])
    assert body["tools"] == [] and not body.get("mcp_servers")


@pytest.mark.parametrize("name", HOSTED)
def test_an_allow_that_names_its_type_keeps_it_as_it_is(name, offer):
    body = offer("named", *HOSTED[name])
    assert len(body["tools"]) == 1
    assert body | {"model": ""} == offer("direct", *HOSTED[name]) | {"model": ""}


@pytest.mark.parametrize("policy", ["named", "closed"])
@pytest.mark.parametrize(("ask", "tool"), [(on_openai, remote), (on_anthropic, toolset)])
def test_a_remote_server_that_egress_denies_is_dropped_and_the_other_stays(policy, ask, tool, offer):
    body = offer(policy, ask, tool(BAD), tool(GOOD))
    assert body["tools"] == [tool(GOOD)]
    assert GOOD in str(body) and "example.org" not in str(body)


@pytest.mark.parametrize("name", ["openai search", "anthropic search", "anthropic fetch"])
@pytest.mark.parametrize(("own", "expected"), [(None, HOSTS), (["docs.example.com", "example.org"], HOSTS[:1])])
def test_under_egress_deny_a_search_or_fetch_is_narrowed_to_the_allowed_public_hosts(name, own, expected, offer):
    ask, tool = HOSTED[name]
    if own:
        tool = tool | ({"filters": {"allowed_domains": own}} if ask is on_openai else {"allowed_domains": own})
    [narrowed] = offer("closed", ask, tool)["tools"]
    assert sorted(narrowed.get("filters", {}).get("allowed_domains") or narrowed.get("allowed_domains", [])) == expected
    assert ("filters" in narrowed) == (ask is on_openai)


def test_a_narrowed_tool_does_not_also_have_blocked_domains_which_anthropic_refuses(offer):
    ask, tool = HOSTED["anthropic fetch"]
    [narrowed] = offer("closed", ask, tool | {"blocked_domains": ["mcp.example.com"]})["tools"]
    assert narrowed == tool | {"allowed_domains": ["docs.example.com"]}


@pytest.mark.parametrize(
    "hosted",
    [HOSTED["gemini search"], HOSTED["gemini fetch"], (on_openai, {"type": "web_search_preview"})],
    ids=["gemini search", "gemini fetch", "openai preview"],
)
def test_under_egress_deny_one_that_cannot_be_narrowed_is_dropped(hosted, offer):
    assert offer("closed", *hosted)["tools"] == []
