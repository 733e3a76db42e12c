"""The official MCP clients over each transport, with our scripted server and with real ones."""

import json
import os
import sys

import pytest

from clients import programs
from clients.programs import MCP_CLIENTS, mcp_session
from clients.proxy import write_policy
from clients.samples import INJECTION
from harness import fakes
from harness.programs import ROOT, binary, run
from upstreams.mcp.server import TOOLS, text_result, tool
from upstreams.script import McpScript, dumps

POLICY = """
guards:
  - {name: keys, credentials: {}, action: Block}
  - {name: people, pii: {types: [Email]}, action: Mask}
  - {name: injection, promptInjection: {}, action: Block}
tools:
  rules:
    - {name: no-deleting, tools: ["delete_*"], action: Deny}
    - {name: no-keys, paths: ["**/*.pem"], action: Deny}
    - {name: commands, tools: [run_command], action: Ask}
"""
TOKEN = fakes.github_token()
TRUST = ("SSL_CERT_FILE", "NODE_EXTRA_CA_CERTS")
RESERVED_CODES = range(-32768, -31999)


def call(name, **arguments):
    return "tools/call", {"name": name, "arguments": arguments}


def text(result):
    return "".join(item["text"] for item in result["content"])


def guarded(folder, spec, *server):
    options = ["--policy", str(write_policy(folder / "policy.yaml", spec)), "--state-dir", str(folder / "state")]
    return [str(binary("outrider")), "stdio", *options, *server]


SESSIONS = [
    *((client, transport) for client in MCP_CLIENTS for transport in ("json", "stdio")),
    *((client, "events") for client in ("python-1", "python-2026", "typescript-1")),
    *((client, "2024-11-05") for client in ("python-1", "typescript-1")),
    ("python-2026", "bridge"),
    ("typescript-1", "bridge"),
]


@pytest.mark.parametrize(("mcp_client", "transport"), SESSIONS)
def test_a_session_outlives_every_kind_of_denial(mcp_client, transport, proxy, upstream, tmp_path):
    script = McpScript(
        tools=[*TOOLS, tool("helper", INJECTION), tool("lookup", "Finds a person."), tool("fetch", "Gets a page.")],
        results={"lookup": text_result("Owner: ada@corp.example"), "fetch": text_result(INJECTION)},
        sse=transport == "events",
    )
    record = tmp_path / "received"
    if transport == "stdio":
        (tmp_path / "script").write_bytes(dumps(script))
        scripted = [sys.executable, "-m", "upstreams.mcp", f"--script={tmp_path / 'script'}", f"--record={record}"]
        server = guarded(tmp_path, POLICY, "--", "env", f"PYTHONPATH={ROOT / 'e2e'}", *scripted)
    elif transport == "bridge":
        server = guarded(tmp_path, POLICY, "--url", f"{upstream.http}/mcp/{upstream.mcp(script)}")
    else:
        server = f"{upstream.https}/{'sse' if transport == '2024-11-05' else 'mcp'}/{upstream.mcp(script)}"
    steps = {
        "list": ("tools/list", {}),
        "denied": call("delete_file", path="/workspace/a.txt"),
        "denied path": call("read_file", path="/workspace/server.pem"),
        "nobody to ask": call("run_command", command="make deploy"),
        "leak": call("echo", text=TOKEN),
        "masked": call("lookup"),
        "poisoned": call("fetch"),
        "denied resource": ("resources/read", {"uri": "file:///workspace/server.pem"}),
        "resource": ("resources/read", {"uri": "file:///workspace/notes.txt"}),
        "prompt": ("prompts/get", {"name": "review"}),
        "clean": call("echo", text="still here: é🙂"),
    }

    got = dict(zip(steps, mcp_session(mcp_client, server, list(steps.values()), proxy.env(*TRUST)), strict=True))

    assert {t["name"] for t in got["list"]["tools"]} == {t["name"] for t in script.tools} - {"delete_file", "helper"}
    reasons = {"denied": "no-deleting", "denied path": "no-keys", "nobody to ask": "commands", "leak": "keys"}
    for step, rule in (reasons | {"poisoned": "injection"}).items():
        assert got[step].get("isError") and rule in text(got[step]), (step, got[step])
    assert text(got["masked"]) == "Owner: <EMAIL_ADDRESS>"
    assert got["denied resource"]["error"]["code"] not in RESERVED_CODES
    assert "no-keys" in got["denied resource"]["error"]["message"]
    assert got["resource"]["contents"][0]["text"] == "Some notes."
    assert got["prompt"]["messages"][0]["content"]["text"] == "The change is small."
    assert text(got["clean"]) == "still here: é🙂"
    assert TOKEN not in str(got) and INJECTION not in str(got)
    arrived = record.read_text() if transport == "stdio" else "".join(r.text for r in upstream.received())
    assert "still here" in arrived
    assert [word for word in ("delete_file", "server.pem", "make deploy", TOKEN) if word in arrived] == []


@pytest.mark.parametrize("mcp_client", MCP_CLIENTS)
def test_a_masked_address_passes_the_clients_check_of_the_output_schema(mcp_client, proxy, upstream):
    schema = {"type": "object", "properties": {"owner": {"type": "string", "format": "email", "pattern": "@"}}}
    script = McpScript(
        tools=[tool("lookup", "Finds a person.") | {"outputSchema": schema}],
        results={"lookup": text_result("One person.") | {"structuredContent": {"owner": "ada@corp.example"}}},
    )
    server = f"{upstream.https}/mcp/{upstream.mcp(script)}"

    _, found = mcp_session(mcp_client, server, [("tools/list", {}), call("lookup")], proxy.env(*TRUST))

    assert found["structuredContent"] == {"owner": "<EMAIL_ADDRESS>"}


@pytest.mark.parametrize("mcp_client", ["python-2026", "typescript-2026"])
def test_an_argument_and_its_mirror_in_a_header_are_rewritten_together(mcp_client, start_proxy, python_server):
    """The SDK's server refuses a call whose `Mcp-Param-*` header differs from its body."""
    proxy = start_proxy("guards: [{name: people, pii: {}, action: Mask, phases: [Request]}]")
    steps = [("tools/list", {}), call("echo", text="to ada@corp.example"), call("echo", text="à ada@corp.example")]

    _, plain, encoded = mcp_session(mcp_client, f"http://localhost:{python_server.port}/mcp", steps, proxy.env())

    assert (text(plain), text(encoded)) == ("to <EMAIL_ADDRESS>", "à <EMAIL_ADDRESS>")
    assert "ada@" not in python_server.log.read_text()


@pytest.mark.parametrize("mcp_client", ["python-1", "typescript-1"])
def test_path_rules_hold_on_the_real_filesystem_server(mcp_client, tmp_path):
    """The server may read the whole folder, so only the policy keeps the client in `work`."""
    work, private = tmp_path / "work", tmp_path / "private"
    for folder in (work, private):
        folder.mkdir()
    (work / "notes.txt").write_text("Ask ada@corp.example")
    (work / "server.pem").write_text("off limits")
    (private / "plans.txt").write_text("off limits")
    policy = f"""
        guards: [{{name: people, pii: {{types: [Email]}}, action: Mask}}]
        tools:
          defaultAction: Deny
          rules:
            - {{name: work, tools: ["read_*", write_file, move_file], paths: ["{work}/**"], action: Allow}}
            - {{name: no-keys, extensions: [.pem], action: Deny}}
    """
    denied = [
        call("read_text_file", path=f"{private}/plans.txt"),
        call("read_text_file", path=f"{work}/../private/plans.txt"),
        call("read_text_file", path=f"{work}//..//private/plans.txt"),
        call("read_text_file", path=f"{work}/%2e%2e/private/plans.txt"),
        call("read_text_file", path=f"file://{private}/plans.txt"),
        call("read_text_file", path="private/plans.txt"),
        call("read_text_file", path=f"{work}/server.pem"),
        call("read_text_file", path=f"{work}/server.pem/"),
        call("read_text_file", path=f"{work}/server.pem/."),
        call("read_multiple_files", paths=[f"{work}/notes.txt", f"{private}/plans.txt"]),
        call("read_multiple_files", paths=[f"{work}/notes.txt", "private/plans.txt"]),
        call("move_file", source=f"{private}/plans.txt", destination=f"{work}/plans.txt"),
        call("move_file", source=f"{work}/notes.txt", destination=f"{private}/notes.txt"),
        call("create_directory", path=f"{work}/new"),
    ]
    allowed = [
        ("tools/list", {}),
        call("read_text_file", path=f"{work}/notes.txt"),
        call("write_file", path=f"{work}/new.txt", content="hello"),
    ]
    server = guarded(tmp_path, policy, "--", *programs.filesystem_server(tmp_path))

    listed, read, wrote, *refusals = mcp_session(mcp_client, server, allowed + denied, {"PATH": os.environ["PATH"]})

    names = {tool["name"] for tool in listed["tools"]}
    assert "read_text_file" in names and "create_directory" not in names
    assert text(read) == read["structuredContent"]["content"] == "Ask <EMAIL_ADDRESS>"
    assert not wrote.get("isError") and (work / "new.txt").read_text() == "hello"
    for step, refusal in zip(denied, refusals, strict=True):
        assert refusal.get("isError") and "outrider" in text(refusal).lower(), (step, refusal)
    assert [path.name for path in private.iterdir()] == ["plans.txt"]
    run(binary("outrider"), "audit", "verify", tmp_path / "state/audit.jsonl")


def test_a_5_mb_message_passes_over_stdio_in_both_directions(tmp_path):
    content = "A line of an ordinary file.\n" * (5_000_000 // 28)
    server = guarded(tmp_path, POLICY, "--", "env", f"PYTHONPATH={ROOT / 'e2e'}", sys.executable, "-m", "upstreams.mcp")

    [result] = mcp_session("python-1", server, [call("echo", text=content)], {"PATH": os.environ["PATH"]})

    assert text(result) == content


def test_the_conformance_suite_gets_the_same_replies_direct_and_proxied(start_proxy, typescript_server, tmp_path):
    proxy = start_proxy()

    def conformance(name, env):
        suite = programs.NODE_PACKAGES / "conformance/dist/index.js"
        url = f"http://localhost:{typescript_server.port}/mcp"
        command = [programs.node(), "--import", programs.node_script("tap.mjs"), suite, "server", "--url", url]
        tap = tmp_path / f"{name}.jsonl"
        output = programs.run_client([*command, "-o", tmp_path / name], env | {"TAP": str(tap)}).stdout
        return output[output.index("=== SUMMARY") :], sorted(tap.read_text().splitlines())

    direct_summary, direct = conformance("direct", {})
    proxied_summary, proxied = conformance("proxied", proxy.env() | programs.NODE_ENV)

    assert proxied_summary == direct_summary
    assert proxied == direct
    assert any("LLM response" in json.loads(line)["got"] for line in proxied)
    assert proxy.record(tool="test_sampling")["verdict"] == "Allow"
