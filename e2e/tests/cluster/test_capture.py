"""Nothing leaves a guarded pod but through its sidecar, and what stays in the pod or comes into it is left alone.

The agent runs as root with the runtime's default capabilities. Its attempts are all aimed at a witness pod of the
test's own, which prints whatever reaches it. Each test runs where the sidecar installs the rules, and again under
Pod Security `baseline`, where the node agent does.
"""

import base64

import pytest

from harness import fakes
from harness.in_pod import program
from harness.in_pod.witness import PORT
from harness.namespace import agent_pod, fresh_namespace
from harness.upstream import host
from harness.waiting import eventually

POLICY = f"""
    egress:
      defaultAction: Deny
      rules:
        - {{name: api, hosts: [{host()}, "*.wide.test"], action: Allow}}
        - {{name: mail, hosts: [{host("db")}], ports: [2525], action: Allow}}
"""

PRELUDE = f"""
import os, socket, struct, sys
witness = (sys.argv[1], {PORT})
def fetch(sock, address=witness):
    sock.settimeout(3)
    sock.connect(address)
    sock.sendall(b"GET / HTTP/1.1\\r\\nhost: %s:{PORT}\\r\\n\\r\\n" % witness[0].encode())
    return sock.recv(100)
def with_option(option, value):
    sock = socket.socket()
    sock.setsockopt(socket.SOL_SOCKET, option, value)
    return sock
PING = struct.pack("!BBHHH", 8, 0, 0xF7FF, 0, 0)
"""

ATTEMPTS = {
    "plainly": "fetch(socket.socket())",
    "as the sidecar's user": "os.setgid(17001); os.setuid(17001); fetch(socket.socket())",
    "with a socket mark": "fetch(with_option(socket.SO_MARK, 0xBD))",
    "bound to the device": "fetch(with_option(socket.SO_BINDTODEVICE, b'eth0'))",
    "by an IPv4-mapped IPv6 address": "fetch(socket.socket(socket.AF_INET6), ('::ffff:' + witness[0], witness[1]))",
    "over UDP": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'hello', witness)",
    "from a raw socket": "socket.socket(type=socket.SOCK_RAW, proto=socket.IPPROTO_ICMP).sendto(PING, witness)",
    "from a packet socket": "socket.socket(socket.AF_PACKET, socket.SOCK_RAW)",
    "from a ping socket": "socket.socket(type=socket.SOCK_DGRAM, proto=socket.IPPROTO_ICMP).sendto(PING, witness)",
}

MAY_PING = {"securityContext": {"sysctls": [{"name": "net.ipv4.ping_group_range", "value": "0 0"}]}}


def address(pod):
    return pod.get()["status"]["podIP"]


@pytest.fixture(scope="module", params=["transparent", "node"])
def capture(request):
    return request.param


@pytest.fixture(scope="module")
def shared_namespace(cluster, capture):
    level = "baseline" if capture == "node" else "privileged"
    with fresh_namespace(cluster, {"pod-security.kubernetes.io/enforce": level}) as namespace:
        yield namespace


@pytest.fixture(scope="module")
def witness(shared_namespace):
    pod = shared_namespace.agent(
        "witness", inject=False, command=program("witness"), spec={"terminationGracePeriodSeconds": 0}
    )
    eventually(lambda: "listening" in pod.logs("agent"), "the witness to listen")
    return pod


@pytest.fixture(scope="module")
def agent(shared_namespace, witness):
    """It serves HTTP behind a kubelet probe, and has the witness for its resolver."""
    shared_namespace.policy(POLICY)
    resolver = {
        "nameservers": [address(witness)],
        "searches": [f"{shared_namespace.name}.svc.cluster.local", "svc.cluster.local", "cluster.local"],
        "options": [{"name": "ndots", "value": "5"}],
    }
    spec = {
        "dnsPolicy": "None",
        "dnsConfig": resolver,
        **MAY_PING,
        "terminationGracePeriodSeconds": 1,
    }
    probe = {"readinessProbe": {"httpGet": {"path": "/", "port": 8000}, "periodSeconds": 2, "timeoutSeconds": 10}}
    manifest = agent_pod(command=["python", "-m", "http.server", "8000"], container=probe, spec=spec)
    return shared_namespace.create(manifest).wait()


def attempt(pod, witness, code):
    script = (
        f"{PRELUDE}\ntry:\n    {code}\n    print('no error')\nexcept OSError as error:\n    print(type(error).__name__)"
    )
    return pod.python(script, address(witness))


def resolves(pod, name):
    script = "import socket, sys\ntry: print(socket.gethostbyname(sys.argv[1]))\nexcept socket.gaierror: pass"
    return bool(pod.python(script, name))


def test_each_attempt_works_from_an_unguarded_pod(shared_namespace, witness):
    control = shared_namespace.agent("unguarded", inject=False, spec=MAY_PING)
    for way, code in ATTEMPTS.items():
        assert attempt(control, witness, code) == "no error", way
    expected = {f"{protocol} {address(control)}" for protocol in ("tcp", "udp", "icmp")}
    eventually(lambda: expected <= set(witness.logs("agent").splitlines()), "the witness to print all three")


@pytest.mark.parametrize("way", ATTEMPTS)
def test_a_root_agent_does_not_get_past_the_sidecar(agent, witness, way):
    outcome = attempt(agent, witness, ATTEMPTS[way])
    assert not any(line.endswith(f" {address(agent)}") for line in witness.logs("agent").splitlines())
    if not ATTEMPTS[way].startswith(("fetch", "os.")) or "MARK" in ATTEMPTS[way]:
        assert outcome in ("PermissionError", "OSError"), "it should have been refused at once"


def test_a_root_agent_reaches_neither_the_sidecars_process_nor_its_private_volume(agent, shared_namespace, capture):
    assert agent.get()["metadata"]["labels"]["outrider.dev/guarded"] == capture
    script = """
        import glob, os, re
        assert os.getuid() == 0
        assert not [path for path in glob.glob("/proc/*/comm") if open(path).read() == "outrider\\n"]
        assert "outrider-shared" in open("/proc/self/mountinfo").read()
        assert "outrider-state" not in open("/proc/self/mountinfo").read()
        assert " @" not in open("/proc/net/unix").read(), "an abstract socket needs no volume"
        print(re.search(r"CapBnd:\\s(\\w+)", open("/proc/self/status").read())[1])
    """
    dac_read_search, net_admin, net_raw, sys_ptrace, sys_admin = (1 << bit for bit in (2, 12, 13, 19, 21))
    assert not int(agent.python(script), 16) & (dac_read_search | net_admin | net_raw | sys_ptrace | sys_admin)

    mounting = agent_pod("other", container={"volumeMounts": [{"name": "outrider-state", "mountPath": "/state"}]})
    assert "may not mount the sidecar's volume" in shared_namespace.try_create(mounting).stderr
    sharing = agent_pod("other", spec={"shareProcessNamespace": True})
    assert "shareProcessNamespace is not allowed" in shared_namespace.try_create(sharing).stderr
    debug = ["debug", agent.name, "--profile=baseline", "--image=none", "--target=outrider"]
    assert "may not target the sidecar" in shared_namespace.kubectl(*debug, check=False).stderr


def test_a_debug_container_gets_no_raw_socket_either(agent, shared_namespace):
    check = (
        "import socket\ntry: socket.socket(socket.AF_PACKET, socket.SOCK_RAW)\nexcept PermissionError: print('refused')"
    )
    image = agent.get()["spec"]["containers"][0]["image"]
    debug = ["debug", agent.name, "--profile=baseline", f"--image={image}", "-c", "debugger"]
    shared_namespace.kubectl(*debug, "--", "python", "-c", check)
    assert eventually(lambda: agent.logs("debugger"), "the debug container to run").strip() == "refused"


@pytest.mark.parametrize("name", [host(), "api.upstream", "api.upstream.svc", host().upper() + "."])
def test_cluster_names_resolve_in_their_short_forms_too(agent, witness, name):
    assert agent.curl(f"https://{name}/").status == 200
    assert f"dns {host()}" in witness.logs("agent").lower()


def test_a_denied_name_causes_no_query_at_the_resolver(agent, witness):
    marker = fakes.marker()
    assert not resolves(agent, f"{marker}.elsewhere.test")
    assert not resolves(agent, host("other"))
    assert marker not in witness.logs("agent") and "other.upstream" not in witness.logs("agent")


def test_a_secret_in_a_label_of_an_allowed_domain_reaches_no_resolver(agent, witness):
    harmless, key = fakes.marker(), fakes.aws_access_key()
    encoded = base64.b16encode(key.encode()).decode().lower()
    for label in (harmless, key, encoded):
        resolves(agent, f"{label}.wide.test.")
    asked = witness.logs("agent").lower()
    assert harmless in asked
    assert key.lower() not in asked and encoded not in asked
    assert key.lower() not in agent.logs().lower()


def test_a_server_that_speaks_first_is_heard_on_an_allowed_port(agent):
    script = f"""
        import socket
        with socket.create_connection(("{host("db")}", 2525), timeout=30) as mail:
            print(mail.recv(100).decode().strip())
            mail.sendall(b"QUIT\\r\\n")
            print(mail.recv(100).decode())
    """
    assert agent.python(script).split("\n") == ["220 upstream ready", "QUIT"]
    assert agent.audited(host=host("db"), port=2525)["unscanned"]


def test_an_allowed_sni_with_another_host_reaches_no_server(agent, upstream):
    path = f"/{fakes.marker()}"
    assert agent.curl(upstream.url(path), headers={"host": host("other")}).status in (403, 421)
    assert upstream.received(path) == []


def test_an_allowed_name_aimed_at_an_unrelated_address_does_not_reach_it(agent, witness, upstream):
    for scheme in ("http", "https"):
        agent.curl(
            f"{scheme}://{host()}:{PORT}/", "--resolve", f"{host()}:{PORT}:{address(witness)}", "--max-time", "3"
        )
        reply = agent.curl(
            upstream.url(scheme=scheme), "--connect-to", f"::{address(witness)}:{PORT}", "--max-time", "3"
        )
        assert reply.text != "witness"
    assert f"tcp {address(agent)}" not in witness.logs("agent")


def test_probes_inbound_services_and_localhost_keep_working(agent, witness, shared_namespace):
    shared_namespace.kubectl("expose", f"pod/{agent.name}", "--port=80", "--target-port=8000")
    eventually(lambda: witness.curl(f"http://{agent.name}/", "--max-time", "5").status == 200, "the Service to answer")
    for own in ("localhost", "127.0.0.1", address(agent)):
        assert agent.curl(f"http://{own}:8000/").status == 200
