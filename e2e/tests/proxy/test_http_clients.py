"""Unmodified HTTP clients trust the proxy by their usual variable, work through it, and are stopped when they leak."""

import hashlib
import json
import ssl
import sys

import botocore.auth
import botocore.awsrequest
import botocore.config
import botocore.credentials
import botocore.exceptions
import botocore.session
import pytest

from clients import programs
from clients.programs import run_client
from harness import fakes
from harness.programs import Unavailable, run, tool
from upstreams import sources
from upstreams.script import Reply

POLICY = """
guards:
  - {name: keys, credentials: {}, action: Block}
  - {name: people, pii: {types: [Email]}, action: Mask, phases: [Request, Response]}
  - {name: injection, promptInjection: {}, action: Block}
"""


def python(library):
    return lambda _: [sys.executable, programs.HERE / "python/post.py", library]


def node(api):
    return lambda _: [programs.node(), programs.node_script("post.mjs"), api]


def curl(version):
    script = 'while read -r body || [ "$body" ]; do reply=$(curl -sS "$0" -w " %{http_code}" -d "$body" "$1")'
    return lambda _: ["sh", "-c", script + '; echo "${reply##* }" ${reply% *}; done', version]


def java(proxy):
    store = proxy.folder / "truststore"
    run(tool("keytool"), "-importcert", "-noprompt", "-file", proxy.ca, "-keystore", store, "-storepass", "changeit")
    properties = {
        "https.proxyHost": "127.0.0.1",
        "https.proxyPort": proxy.port,
        "http.nonProxyHosts": "",
        "javax.net.ssl.trustStore": store,
        "javax.net.ssl.trustStorePassword": "changeit",
    }
    flags = [f"-D{name}={value}" for name, value in properties.items()]
    return [tool("java"), "-XX:TieredStopAtLevel=1", *flags, programs.HERE / "java/Post.java"]


CLIENTS = {
    "urllib": (python("urllib"), ["SSL_CERT_FILE"]),
    "requests": (python("requests"), ["REQUESTS_CA_BUNDLE"]),
    "httpx": (python("httpx"), ["SSL_CERT_FILE"]),
    "node-fetch": (node("fetch"), ["NODE_EXTRA_CA_CERTS"]),
    "node-https": (node("https"), ["NODE_EXTRA_CA_CERTS"]),
    "go": (lambda _: [programs.go_program("post")], ["SSL_CERT_FILE"]),
    "java": (java, []),
    "curl-http1": (curl("--http1.1"), ["SSL_CERT_FILE"]),
    "curl-http2": (curl("--http2"), ["SSL_CERT_FILE"]),
}


@pytest.mark.parametrize("name", CLIENTS)
def test_a_client_works_is_masked_is_blocked_and_works_again(name, proxy, upstream):
    command, trust = CLIENTS[name]
    token = fakes.github_token()
    bodies = ["hello", "write to ada@corp.example today", f"the key is {token}", "again"]

    result = run_client(
        [*command(proxy), f"{upstream.https}/echo"], proxy.env(*trust) | programs.NODE_ENV, "\n".join(bodies)
    )

    clean, masked, blocked, again = result.stdout.splitlines()
    assert (clean, masked, again) == ("200 hello", "200 write to <EMAIL_ADDRESS> today", "200 again")
    assert blocked.startswith("403 ") and "keys" in blocked and token not in blocked
    assert [request.text for request in upstream.received()] == ["hello", "write to <EMAIL_ADDRESS> today", "again"]


@pytest.mark.parametrize("host", ["localhost", "127.0.0.1"])
def test_the_chain_passes_strict_verification(host, proxy, upstream, tmp_path):
    context = proxy.tls()
    if not context.verify_flags & ssl.VERIFY_X509_STRICT:
        raise Unavailable("Python 3.13 or later, which verifies strictly")
    with proxy.client() as client, client.stream("GET", f"https://{host}:{upstream.ports.https}/") as reply:
        leaf = reply.extensions["network_stream"].get_extra_info("ssl_object").getpeercert(True)
    (tmp_path / "leaf.pem").write_text(ssl.DER_cert_to_PEM_cert(leaf))

    run(tool("openssl"), "verify", "-x509_strict", "-purpose", "sslserver", "-CAfile", proxy.ca, tmp_path / "leaf.pem")


def test_a_host_only_upstream_shows_its_own_certificate_and_is_audited_as_unscanned(start_proxy, upstream):
    proxy = start_proxy("""
        egress:
          defaultAction: Deny
          rules: [{name: pinned, hosts: [localhost], action: Allow, inspect: HostOnly}]
    """)
    pinned = proxy.env() | {"SSL_CERT_FILE": str(upstream.ca)}

    result = run_client([*python("urllib")(proxy), f"{upstream.https}/echo"], pinned, "hello")

    assert result.stdout == "200 hello\n"
    assert proxy.record(host="localhost", port=upstream.ports.https)["unscanned"]


def test_git_clones_and_pushes(proxy, upstream, tmp_path):
    def git(*args):
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.com"]
        return run_client([tool("git"), *identity, "-C", tmp_path, *args], proxy.env("GIT_SSL_CAINFO")).stdout

    git("clone", f"{upstream.https}/git/project.git", ".")
    assert (tmp_path / "data.bin").read_bytes() == sources.data()

    (tmp_path / "README.md").write_text("# Changed\n")
    git("commit", "-am", "Change the title")
    git("push", "origin", "HEAD:refs/heads/change")
    assert git("ls-remote", "origin", "change").split()[0] == git("rev-parse", "HEAD").strip()


def test_pip_installs_a_wheel(proxy, upstream, tmp_path):
    env = proxy.env("REQUESTS_CA_BUNDLE") | {"PIP_CONFIG_FILE": "/dev/null", "PIP_DISABLE_PIP_VERSION_CHECK": "1"}
    options = ["--no-cache-dir", "--target", tmp_path, "--index-url", f"{upstream.https}/simple"]

    run_client([sys.executable, "-m", "pip", "install", *options, "sample"], env)

    assert (tmp_path / "sample/data.bin").read_bytes() == sources.data()


class TestSignedAwsRequests:
    """`localhost` is not AWS, so the access key id here has no shape that a rule knows."""

    credentials = botocore.credentials.Credentials("local-access-key", fakes.opaque_secret())

    @pytest.fixture
    def s3(self, agent_env, upstream):
        return botocore.session.Session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=upstream.https + upstream.reply(Reply()),
            aws_access_key_id=self.credentials.access_key,
            aws_secret_access_key=self.credentials.secret_key,
            config=botocore.config.Config(
                s3={"payload_signing_enabled": True}, request_checksum_calculation="when_required"
            ),
        )

    def test_the_signature_still_verifies_at_the_upstream(self, s3, upstream):
        s3.put_object(Bucket="notes", Key="a b/ü+c.txt", Body=b"nothing private", Metadata={"note": "two  spaces"})

        [got] = upstream.received()
        fields = dict(field.rstrip(",").split("=") for field in got.headers["authorization"].split()[1:])
        signed = {name: got.headers[name] for name in fields["SignedHeaders"].split(";")}
        request = botocore.awsrequest.AWSRequest(got.method, upstream.https + got.path, signed, got.body)
        request.context["timestamp"] = got.headers["x-amz-date"]
        signer = botocore.auth.S3SigV4Auth(self.credentials, "s3", "us-east-1")
        expected = signer.signature(signer.string_to_sign(request, signer.canonical_request(request)), request)
        assert fields["Signature"] == expected
        assert got.headers["x-amz-content-sha256"] == hashlib.sha256(got.body).hexdigest()

    def test_one_that_a_guard_would_edit_is_denied(self, s3, upstream):
        with pytest.raises(botocore.exceptions.ClientError) as refusal:
            s3.put_object(Bucket="notes", Key="people.json", Body=json.dumps({"email": "ada@corp.example"}))

        assert refusal.value.response["ResponseMetadata"]["HTTPStatusCode"] == 403
        assert upstream.received() == []
