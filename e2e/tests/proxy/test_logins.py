"""The clouds' own clients log in under the default guards, with no exception and no rule that names their hosts."""

import json
import ssl
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs

import botocore.config
import botocore.session
import google.auth.transport.requests
import hvac
import msal
import pytest
import requests
from google.auth import identity_pool
from google.oauth2 import credentials, service_account

from clients.proxy import Proxy
from harness import fakes
from upstreams.ca import write_certificates

HOSTS = [
    "sts.us-east-1.amazonaws.com",
    "s3.us-east-1.amazonaws.com",
    "login.microsoftonline.com",
    "graph.microsoft.com",
    "oauth2.googleapis.com",
    "sts.googleapis.com",
    "storage.googleapis.com",
    "vault.corp.example",
    "far.corp.example",
]
# Wildcards vouch for no host. Every name leads to loopback.
POLICY = f"""
egress:
  defaultAction: Deny
  rules:
    - {{name: names, hosts: {json.dumps(sorted({"*." + host.partition(".")[2] for host in HOSTS}))}, action: Allow}}
    - {{name: loopback, cidrs: [127.0.0.1/32], action: Allow}}
guards: [{{name: people, pii: {{}}, action: Tokenize}}]
"""
POD_TOKEN = fakes.jwt({"sub": "system:serviceaccount:agents:agent"})
CLIENT_SECRET = fakes.password()[:3] + "8Q~" + fakes.password() + fakes.password()[:16]
PASSWORD = fakes.password()
ISSUED = {
    "aws": fakes.aws_access_key().replace("AKIA", "ASIA"),
    "aws-session": "IQoJb3JpZ2luX2Vj" + fakes.password() * 20,
    "entra": fakes.jwt({"aud": "graph"}),
    "google": "ya29.c." + fakes.password() * 8,
    "vault": "hvs." + fakes.password() * 5,
}


class Cloud(BaseHTTPRequestHandler):
    def answer(self):
        host, body = self.headers["Host"], self.rfile.read(int(self.headers["Content-Length"] or 0)).decode()
        self.server.received.append((self.headers, body))
        if host.startswith("sts.us-east-1"):
            fields = {"AccessKeyId": ISSUED["aws"], "SecretAccessKey": PASSWORD, "SessionToken": ISSUED["aws-session"]}
            inner = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
            result = "AssumeRoleWithWebIdentityResult"
            reply = f"<Response><{result}><Credentials>{inner}</Credentials></{result}></Response>"
        elif host.startswith("s3"):
            reply = "<PutObjectResult/>"
        elif self.path.endswith("openid-configuration"):
            base = f"https://{host}/tenant"
            reply = json.dumps(
                {
                    "token_endpoint": f"{base}/oauth2/v2.0/token",
                    "authorization_endpoint": base,
                    "issuer": f"{base}/v2.0",
                }
            )
        elif host.startswith("vault"):
            reply = json.dumps({"auth": {"client_token": ISSUED["vault"]}, "data": {"data": {"colour": "red"}}})
        else:
            reply = json.dumps(
                {"access_token": ISSUED["entra" if "microsoft" in host else "google"], "expires_in": 600}
            )
        self.send_response(200)
        self.send_header("Content-Type", "text/xml" if reply.startswith("<") else "application/json")
        self.send_header("Content-Length", str(len(reply)))
        self.end_headers()
        self.wfile.write(reply.encode())

    do_GET = do_POST = do_PUT = answer

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def cloud(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cloud")
    write_certificates(folder, HOSTS)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(folder / "tls.crt", folder / "tls.key")
    with ThreadingHTTPServer(("127.0.0.1", 0), Cloud) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        server.received, server.ca = [], folder / "ca.crt"
        server.url = lambda host, path="": f"https://{host}:{server.server_port}{path}"
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()


@pytest.fixture(scope="module")
def proxy(cloud, tmp_path_factory):
    secrets = {"app": {"client-secret": CLIENT_SECRET, "password": PASSWORD}}
    resolve = [f"--resolve={host}=127.0.0.1" for host in HOSTS]
    proxy = Proxy(tmp_path_factory.mktemp("proxy"), POLICY, cloud.ca, secrets, resolve)
    yield proxy
    proxy.stop()


pytestmark = pytest.mark.usefixtures("agent_env")


def last_form(cloud):
    return {name: values[0] for name, values in parse_qs(cloud.received[-1][1]).items()}


def uses(cloud, host, token):
    requests.get(cloud.url(host, "/things"), headers={"Authorization": f"Bearer {token}"}).raise_for_status()
    return cloud.received[-1][0]["Authorization"] == f"Bearer {token}"


def test_botocore_exchanges_the_pods_token_and_signs_with_what_it_gets(cloud):
    def client(service, **keys):
        url = cloud.url(f"{service}.us-east-1.amazonaws.com")
        config = botocore.config.Config(request_checksum_calculation="when_required")
        return botocore.session.Session().create_client(service, "us-east-1", endpoint_url=url, config=config, **keys)

    keys = client("sts", aws_access_key_id="unused", aws_secret_access_key="unused").assume_role_with_web_identity(
        RoleArn="arn:aws:iam::123456789012:role/agent", RoleSessionName="agent", WebIdentityToken=POD_TOKEN
    )["Credentials"]
    assert last_form(cloud)["WebIdentityToken"] == POD_TOKEN
    client(
        "s3",
        aws_access_key_id=keys["AccessKeyId"],
        aws_secret_access_key=keys["SecretAccessKey"],
        aws_session_token=keys["SessionToken"],
    ).put_object(Bucket="reports", Key="a.txt", Body=b"a report")
    headers = cloud.received[-1][0]
    assert ISSUED["aws"] in headers["Authorization"] and headers["X-Amz-Security-Token"] == ISSUED["aws-session"]


@pytest.mark.parametrize("way", ["service account", "refresh token", "workload identity"])
def test_google_auth_gets_a_token_and_uses_it(way, cloud, tmp_path):
    token_url = cloud.url("oauth2.googleapis.com", "/token")
    if way == "service account":
        account = {"client_email": "agent@demo.iam.gserviceaccount.com", "private_key": fakes.private_key()}
        login = service_account.Credentials.from_service_account_info(
            account | {"token_uri": token_url}, scopes=["all"]
        )
    elif way == "refresh token":
        refresh, secret = "1//0g" + fakes.password() * 5, "GOCSPX-" + (fakes.password() * 2)[:28]
        login = credentials.Credentials(None, refresh, token_uri=token_url, client_id="app", client_secret=secret)
    else:
        (tmp_path / "token").write_text(POD_TOKEN)
        login = identity_pool.Credentials(
            audience="//iam.example/pool",
            subject_token_type="urn:ietf:params:oauth:token-type:jwt",
            token_url=cloud.url("sts.googleapis.com", "/v1/token"),
            credential_source={"file": str(tmp_path / "token")},
        )
    login.refresh(google.auth.transport.requests.Request())
    assert login.token == ISSUED["google"] and not any("OTR_" in body for _, body in cloud.received)
    assert uses(cloud, "storage.googleapis.com", login.token)


@pytest.mark.parametrize(
    ("field", "value"), [("client_secret", CLIENT_SECRET), ("client_assertion", POD_TOKEN)], ids=["secret", "assertion"]
)
def test_msal_gets_a_token_and_uses_it(field, value, cloud):
    app = msal.ConfidentialClientApplication(
        "app",
        value if field == "client_secret" else {field: lambda: value},
        authority=cloud.url("login.microsoftonline.com", "/tenant"),
        instance_discovery=False,
    )
    token = app.acquire_token_for_client(["api://graph/.default"])["access_token"]
    assert last_form(cloud)[field] == value
    assert uses(cloud, "graph.microsoft.com", token)


@pytest.mark.parametrize("way", ["kubernetes", "approle", "userpass"])
def test_hvac_logs_in_and_reads(way, cloud, proxy):
    vault = hvac.Client(cloud.url("vault.corp.example"), token="", verify=str(proxy.ca))
    proof = POD_TOKEN if way == "kubernetes" else PASSWORD
    getattr(vault.auth, way).login("agent", proof)
    assert proof in cloud.received[-1][1]
    assert vault.secrets.kv.v2.read_secret_version("app", raise_on_deleted_version=True)["data"]["data"] == {
        "colour": "red"
    }
    assert cloud.received[-1][0]["X-Vault-Token"] == ISSUED["vault"]


def test_what_a_cloud_issued_goes_to_no_other_site(cloud):
    url = cloud.url("far.corp.example", "/token")
    for reply in [
        requests.get(url, headers={"Authorization": f"Bearer {ISSUED['google']}"}),
        requests.post(url, data={"grant_type": "password", "client_secret": fakes.github_token()}),
        requests.post(url, data={"grant_type": "password", "note": POD_TOKEN}),
    ]:
        assert reply.status_code == 403 and "guard credentials" in reply.text
    assert not any(headers["Host"].startswith("far.") for headers, _ in cloud.received)
