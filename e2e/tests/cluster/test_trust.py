"""Unmodified clients in a pod trust its sidecar, and hosts that cannot be intercepted still work."""

import json

import pytest

from harness import fakes
from harness.upstream import host
from harness.waiting import eventually
from upstreams.script import Turn

PASSED_THROUGH = "db"
POLICY = f"""
    egress: {{rules: [{{name: pinned, hosts: [{host(PASSED_THROUGH)}], action: Allow, inspect: HostOnly}}]}}
    guards: [{{name: keys, credentials: {{}}, action: Block}}]
"""

PYTHON_CLIENTS = """
import sys, urllib.request, botocore.awsrequest, botocore.session, httpx, requests
for url in sys.argv[1:]:
    urllib.request.urlopen(url + "/urllib")
    requests.get(url + "/requests").raise_for_status()
    httpx.get(url + "/httpx").raise_for_status()
    aws = botocore.session.Session().create_client(
        "s3", "us-east-1", endpoint_url=url + "/botocore", aws_access_key_id="test", aws_secret_access_key="test")
    aws.head_bucket(Bucket="b")
"""
NODE_FETCH = "for (const url of process.argv.slice(1)) await fetch(url + '/node')"


@pytest.fixture(scope="module")
def agent(shared_namespace):
    shared_namespace.policy(POLICY)
    return shared_namespace.agent(spec={"securityContext": {"runAsUser": 1000}})


def test_each_client_works_unchanged_with_intercepted_and_passed_through_hosts(agent, upstream):
    marker = fakes.marker()
    urls = [upstream.url(f"/{marker}/{service}", service) for service in ("api", PASSED_THROUGH)]
    agent.python(PYTHON_CLIENTS, *urls)
    agent.exec("node", "--input-type=module", "-e", NODE_FETCH, *urls)
    agent.exec("curl", "-sSf", *(f"{url}/curl" for url in urls))
    arrived = {tuple(request.path.split("/")[2:4]) for request in upstream.received(marker)}
    clients = ("urllib", "requests", "httpx", "botocore", "node", "curl")
    assert arrived == {(service, client) for service in ("api", PASSED_THROUGH) for client in clients}
    agent.audited(path=f"/{marker}/api/curl")
    assert agent.audit(f"/{marker}/{PASSED_THROUGH}") == []


@pytest.mark.parametrize("service", ["api", PASSED_THROUGH])
def test_git_works_unchanged(agent, upstream, service):
    assert "refs/heads/main" in agent.exec("git", "ls-remote", upstream.url("/git/project.git", service)).stdout


def test_a_program_started_without_the_variables_finds_the_ca_at_the_usual_path(agent, upstream):
    fetch = f"import urllib.request; print(urllib.request.urlopen('{upstream.url()}').status)"
    assert agent.exec("sh", "-c", 'env -i "$(type -P python)" -c "$0"', fetch).stdout.strip() == "200"


def test_the_chain_passes_strict_verification(agent):
    connect = f"openssl s_client -connect {host()}:443 -x509_strict -verify_return_error -verify_hostname {host()}"
    shown = agent.exec(*connect.split(), "-CAfile", "/var/run/outrider/shared/ca.pem").stdout
    assert "Verification: OK" in shown


def test_the_kubernetes_api_works_by_default(agent):
    account = "/var/run/secrets/kubernetes.io/serviceaccount"
    for server in ("kubernetes.default.svc", "$KUBERNETES_SERVICE_HOST"):
        call = f'curl -sSf --cacert {account}/ca.crt -H "Authorization: Bearer $(cat {account}/token)" https://{server}/api'
        assert json.loads(agent.exec("sh", "-c", call).stdout)["kind"] == "APIVersions"


def test_a_client_that_pins_its_ca_works_only_with_a_host_only_rule(agent, upstream):
    agent.exec("sh", "-c", "cat >/tmp/pinned.pem", stdin=upstream.ca.read_text())
    assert agent.curl(upstream.url("/", PASSED_THROUGH), "--cacert", "/tmp/pinned.pem").status == 200
    assert agent.audited(host=host(PASSED_THROUGH), kind="Connection")["unscanned"]
    fetch = f"import urllib.request; urllib.request.urlopen('{upstream.url('/', 'tools')}')"
    for _ in range(2):  # the first failure must not turn inspection off
        failed = agent.exec("env", "SSL_CERT_FILE=/tmp/pinned.pem", "python", "-c", fetch, check=False)
        assert "CERTIFICATE_VERIFY_FAILED" in failed.stderr
    eventually(
        lambda: any(host("tools") in line and "HostOnly" in line for line in agent.logs().splitlines()), "advice"
    )


def test_mutual_tls_works_with_a_host_only_rule(agent, shared_namespace):
    name = f"strict.{shared_namespace.name}.svc.cluster.local"
    make = (
        "req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -subj /CN=both -keyout - -out -"
    )
    identity = agent.exec("openssl", *make.split(), "-addext", f"subjectAltName=DNS:{name}").stdout
    agent.exec("sh", "-c", "cat >/tmp/both.pem", stdin=identity)
    serve = 'echo "$0" >/tmp/both.pem; exec openssl s_server -www -port 8443 -cert /tmp/both.pem -CAfile /tmp/both.pem'
    command = ["sh", "-c", f"{serve} -Verify 1 -verify_return_error", identity]
    shared_namespace.agent("strict", inject=False, command=command, spec={"terminationGracePeriodSeconds": 0})
    shared_namespace.kubectl("expose", "pod/strict", "--port=443", "--target-port=8443")
    shared_namespace.policy(POLICY.replace("hosts: [", f"hosts: [{name}, "))

    trusting = (f"https://{name}/", "--cacert", "/tmp/both.pem", "--max-time", "10")
    eventually(lambda: agent.curl(*trusting, "--cert", "/tmp/both.pem").status == 200, "the server to answer")
    assert agent.curl(*trusting).status == 0


def test_the_python_sdks_stream_and_raise_on_a_block(agent, upstream):
    script = """
        import sys, anthropic, openai
        from google import genai
        url, model, token = sys.argv[1:]
        gpt = openai.OpenAI(base_url=url + "/v1", api_key="none")
        claude = anthropic.Anthropic(base_url=url, api_key="none")
        gemini = genai.Client(api_key="none", http_options={"base_url": url})
        def said(text):
            return [{"role": "user", "content": text}]
        def chat(text):
            stream = gpt.chat.completions.create(model=model, messages=said(text), stream=True)
            return "".join(chunk.choices[0].delta.content or "" for chunk in stream if chunk.choices)
        def messages(text):
            with claude.messages.stream(model=model, max_tokens=9, messages=said(text)) as stream:
                return stream.get_final_text()
        def generate(text):
            return "".join(c.text or "" for c in gemini.models.generate_content_stream(model=model, contents=text))
        for ask in (chat, messages, generate):
            print(ask("Good morning"))
            try:
                ask(token)
            except (openai.PermissionDeniedError, anthropic.PermissionDeniedError, genai.errors.ClientError):
                print("refused")
    """
    token = fakes.github_token()
    printed = agent.python(script, upstream.url(""), upstream.model(Turn("You said: {input}", split=3)), token)
    assert printed.splitlines() == ["You said: Good morning", "refused"] * 3
    assert not upstream.saw(token)


def test_the_node_mcp_sdk_calls_a_tool_and_survives_a_block(agent, upstream):
    script = """
        import { Client } from "@modelcontextprotocol/sdk/client/index.js";
        import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
        const [url, token] = process.argv.slice(1);
        const client = new Client({ name: "agent", version: "1" });
        await client.connect(new StreamableHTTPClientTransport(new URL(url)));
        for (const text of [token, "Good morning"])
            console.log(JSON.stringify(await client.callTool({ name: "echo", arguments: { text } })));
        await client.close();
    """
    token = fakes.github_token()
    printed = agent.exec("node", "--input-type=module", "-e", script, upstream.url("/mcp", "tools"), token).stdout
    blocked, clean = (json.loads(line) for line in printed.splitlines())
    assert blocked["isError"] and not upstream.saw(token)
    assert clean["content"][0]["text"] == "Good morning"
