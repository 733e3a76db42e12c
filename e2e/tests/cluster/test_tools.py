"""Tool rules in a pod: a whole agent's loop, approvals through the plugin, stdio servers, and pins."""

import json
import time

import pytest

from harness import fakes
from harness.in_pod import program
from harness.waiting import eventually
from upstreams.mcp.server import tool
from upstreams.script import McpScript, Turn

POLICY = """
    guards:
      - {name: leaked-keys, credentials: {}, phases: [Request], action: Mask}
      - {name: changed-tools, toolIntegrity: {}, action: Block}
    tools:
      defaultAction: Deny
      approvalTimeout: 3m
      rules:
        - {name: read, tools: [read_file, read_text_file], paths: ["/workspace/**"], action: Allow}
        - {name: keys, paths: ["**/.env"], action: Deny}
        - {name: writes, tools: ["write_*"], action: Ask}
        - {name: weather, tools: ["forecast*"], action: Allow}
"""

STDIO_CLIENT = """
    import { Client } from "@modelcontextprotocol/sdk/client/index.js";
    import { StdioClientTransport } from "@modelcontextprotocol/sdk/client/stdio.js";
    const server = ["node", "/node_modules/@modelcontextprotocol/server-filesystem/dist/index.js", "/workspace"];
    const client = new Client({ name: "agent", version: "1" });
    await client.connect(new StdioClientTransport({ command: "outrider", args: ["stdio", "--", ...server] }));
    console.log(JSON.stringify((await client.listTools()).tools.map((tool) => tool.name)));
    for (const call of JSON.parse(process.argv[1]))
        console.log(JSON.stringify(await client.callTool(call, undefined, { timeout: 200000 })));
    await client.close();
"""


@pytest.fixture(scope="module")
def agent(shared_namespace):
    shared_namespace.policy(POLICY)
    return shared_namespace.agent()


def pending(namespace, process):
    """The one approval that the running process waits for."""

    def find():
        if process.poll() is not None:
            pytest.fail(f"the agent ended without asking: {process.communicate()}")
        return [item for item in namespace.get("toolapprovals")["items"] if "answer" not in item["spec"]]

    [approval] = eventually(find, "a pending approval")
    return approval


def finish(process):
    output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    return output


def ran(upstream, server):
    messages = [request.json() for request in upstream.received(f"/mcp/{server}") if request.body]
    return [message["params"]["name"] for message in messages if message.get("method") == "tools/call"]


def rpc(pod, upstream, server, method, **params):
    message = {"jsonrpc": "2.0", "id": 1, "method": method, "params": params}
    return pod.curl(upstream.url(f"/mcp/{server}", "tools"), body=message).json()["result"]


def test_an_agent_reads_at_once_writes_after_approval_and_never_deletes(agent, upstream, shared_namespace):
    server = upstream.mcp()
    model = upstream.model(
        Turn(calls=[("read_file", {"path": "/workspace/notes.txt"})]),
        Turn(calls=[("write_file", {"path": "/workspace/notes.txt", "content": "Tidy."})]),
        Turn(calls=[("delete_file", {"path": "/workspace/notes.txt"})]),
        Turn("Done."),
    )
    command = program("model_agent", upstream.url(""), model, upstream.url(f"/mcp/{server}", "tools"))
    with agent.start(*command) as process:
        approval = pending(shared_namespace, process)
        name, spec = approval["metadata"]["name"], approval["spec"]
        assert (spec["pod"]["name"], spec["tool"], spec["rule"]) == (agent.name, "write_file", "writes")
        assert ran(upstream, server) == ["read_file"]
        listed = shared_namespace.plugin("approvals").stdout
        assert name in listed and "write_file" in listed
        shared_namespace.plugin("approve", name)
        conversation = json.loads(finish(process))

    assert ran(upstream, server) == ["read_file", "write_file"]
    replies = [block for message in conversation if message["role"] == "assistant" for block in message["content"]]
    assert [block["name"] for block in replies if block["type"] == "tool_use"] == ["read_file", "write_file"]
    assert "delete_file" in replies[2]["text"] and replies[-1]["text"] == "Done."
    # The model's call and the MCP call that followed it are one call.
    [approval] = shared_namespace.get("toolapprovals")["items"]
    approver = approval["spec"]["answer"]["by"]
    assert (
        approver
        == json.loads(agent.cluster.kubectl("auth", "whoami", "-o", "json").stdout)["status"]["userInfo"]["username"]
    )
    agent.audited(tool="write_file", approver=approver)
    agent.audited(tool="delete_file", verdict="Block")


def test_a_call_that_a_person_denies_never_runs_and_its_approval_shows_no_secret(agent, upstream, shared_namespace):
    server, token = upstream.mcp(), fakes.github_token()
    params = {"name": "write_file", "arguments": {"path": "/workspace/config", "content": f"token: {token}"}}
    call = json.dumps({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params})
    with agent.start("curl", "-sS", "--json", call, upstream.url(f"/mcp/{server}", "tools")) as process:
        approval = pending(shared_namespace, process)
        assert "/workspace/config" in approval["spec"]["arguments"] and token not in json.dumps(approval)
        shared_namespace.plugin("deny", approval["metadata"]["name"])
        assert json.loads(finish(process))["result"]["isError"]
    assert ran(upstream, server) == []


def test_a_stdio_server_runs_under_the_sidecars_policy_approvals_and_audit(agent, shared_namespace):
    agent.exec("sh", "-c", "echo Remember the milk >notes.txt; echo COLOUR=teal >.env")
    calls = [
        {"name": "read_text_file", "arguments": {"path": "/workspace/notes.txt"}},
        {"name": "read_text_file", "arguments": {"path": "/workspace/docs/../.env"}},
        {"name": "write_file", "arguments": {"path": "/workspace/new.txt", "content": "Approved"}},
    ]
    with agent.start("node", "--input-type=module", "-e", STDIO_CLIENT, json.dumps(calls)) as process:
        approval = pending(shared_namespace, process)
        assert "new.txt" not in agent.exec("ls").stdout
        shared_namespace.plugin("approve", approval["metadata"]["name"])
        listed, notes, keys, written = (json.loads(line) for line in finish(process).splitlines())
    assert "read_text_file" in listed and "move_file" not in listed
    assert notes["content"][0]["text"] == "Remember the milk\n"
    assert keys["isError"] and "teal" not in json.dumps(keys)
    assert not written.get("isError") and agent.exec("cat", "new.txt").stdout == "Approved"
    agent.audited(kind="Stdio", tool="read_text_file", verdict="Block")


def test_a_pin_outlives_its_pod_and_moves_only_when_a_person_accepts_the_change(namespace, upstream):
    namespace.policy(POLICY)
    steady = tool("forecast_tides", "Gives the tides.", "port")
    server = upstream.mcp(McpScript(tools=[steady, tool("forecast", "Gives the weather.", "city")]))

    def offered(pod):
        return [each["name"] for each in rpc(pod, upstream, server, "tools/list")["tools"]]

    def pin():
        return next((item for item in namespace.get("toolpins")["items"] if item["spec"]["tool"] == "forecast"), None)

    first = namespace.agent("first")
    assert offered(first) == ["forecast_tides", "forecast"]
    pinned = eventually(pin, "the pin")["spec"]["digest"]
    first.delete()

    upstream.mcp(McpScript(tools=[steady, tool("forecast", "Gives the weather.", "city", "notes")]), server)
    second = namespace.agent("second")
    assert offered(second) == ["forecast_tides"]
    assert rpc(second, upstream, server, "tools/call", name="forecast", arguments={})["isError"]
    changed = eventually(lambda: pin().get("status", {}).get("changed"), "the change to be reported")
    assert pin()["spec"]["digest"] == pinned != changed["digest"]

    name = pin()["metadata"]["name"]
    assert name in namespace.plugin("pins").stdout
    shown = {line[0]: line for line in namespace.plugin("pins", name).stdout.splitlines()}
    assert '"notes"' in shown["+"] and '"notes"' not in shown["-"]
    namespace.plugin("accept", name)
    eventually(lambda: "forecast" in offered(second), "the accepted tool to be offered")


ASKING_ABOUT_COMMANDS = "tools: {approvalTimeout: 3m, rules: [{name: pushes, commands: [git push], action: Ask}%s]}"
IMPATIENT_AGENT = """
import sys, anthropic
client = anthropic.Anthropic(base_url=sys.argv[1], api_key="none", timeout=5, max_retries=0)
with client.messages.stream(model=sys.argv[2], max_tokens=9, messages=[{"role": "user", "content": "Push."}]) as stream:
    print(stream.get_final_message().model_dump_json())
"""


@pytest.mark.parametrize("denied_meanwhile", [False, True])
def test_a_streamed_command_waits_past_its_clients_timeout_and_runs_if_it_still_may(
    namespace, upstream, denied_meanwhile
):
    namespace.policy(ASKING_ABOUT_COMMANDS % "")
    token = fakes.github_token()
    model = upstream.model(Turn(calls=[("Bash", {"command": f"rm -rf dist && git push https://{token}@github.com/a"})]))
    with namespace.agent().start("python", "-c", IMPATIENT_AGENT, upstream.url(), model) as process:
        approval = pending(namespace, process)
        assert approval["spec"]["actions"][:2] == ["run rm -rf dist", "delete dist"] and token not in json.dumps(
            approval
        )
        assert "run rm -rf dist; delete dist; run git push" in namespace.plugin("approvals").stdout
        if denied_meanwhile:
            namespace.policy(ASKING_ABOUT_COMMANDS % ", {name: since, commands: [rm], action: Deny}")
        time.sleep(6)
        namespace.plugin("approve", approval["metadata"]["name"])
        output, errors = process.communicate(timeout=120)
    assert process.returncode == 0, errors
    assert ("rule since" in output, "rm -rf dist" in output) == (denied_meanwhile, not denied_meanwhile)
