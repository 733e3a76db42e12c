"""A guard's way from an empty folder to a blocked request, and into a real registry."""

import base64
import hashlib
import json
import os
import re
import signal
import ssl
import subprocess
from contextlib import suppress

import httpx
import pytest

from clients.proxy import free_port
from harness import fakes, registry
from harness.programs import ROOT, binary, guard, run

PASSWORD = fakes.marker()


def test_the_tutorial_leads_to_a_blocked_request(tmp_path, upstream):
    page = (ROOT / "docs/wasm-guards.md").read_text()
    tutorial = page.partition("\n## Tutorial")[2].partition("\n## ")[0]
    script = "\n".join(re.findall(r"```sh\n(.*?)```", tutorial, re.DOTALL))
    script = script.replace(":8080", f":{free_port()}").replace(":8000", f":{upstream.ports.http}")
    toolchain = run(ROOT / "guards/build", "toolchain").stdout.strip()
    env = {name: value for name, value in os.environ.items() if not re.match("RUSTFLAGS|CARGO_(BUILD|TARGET)_", name)}
    env |= {
        "PATH": os.pathsep.join([str(binary("outrider").parent), toolchain, env["PATH"]]),
        "OUTRIDER_SRC": str(ROOT),
        "CARGO_BUILD_BUILD_DIR": str(ROOT / "target/guests"),  # spares it compiling the SDK's dependencies again
    }
    folder, log = tmp_path / "empty", tmp_path / "output"
    folder.mkdir()
    with log.open("w") as output:
        shell = subprocess.Popen(
            ["bash", "-euc", script], cwd=folder, env=env, stdout=output, stderr=output, start_new_session=True
        )
    try:
        assert shell.wait(timeout=1200) == 0, log.read_text()
    finally:
        with suppress(ProcessLookupError):
            os.killpg(shell.pid, signal.SIGKILL)

    printed = log.read_text()
    assert "test the_codename_is_denied ... ok" in printed and "warning: " not in printed
    assert re.search(r'^\{"id":"1","verdict":"Block"', printed, re.MULTILINE), printed
    assert "names an unannounced project" in printed.partition("403 Forbidden")[2], printed
    assert upstream.received() == []


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    folder = tmp_path_factory.mktemp("registry")
    with registry.on_loopback(folder, PASSWORD) as host:
        yield host, folder / "config/ca.crt"


def push(server, tmp_path, *args, file=None, stdin=""):
    host, ca = server
    command = [binary("outrider"), "guard", "push", file or guard("replace-text"), f"oci://{host}/team/guard:1", *args]
    return run(
        *command, stdin=stdin, check=False, env={"OUTRIDER_REGISTRY_CA": str(ca), "DOCKER_CONFIG": str(tmp_path)}
    )


def test_a_pushed_guard_has_the_wasm_artifact_layout(server, tmp_path):
    host, ca = server
    pushed = push(server, tmp_path, "--username", registry.USER, stdin=PASSWORD + "\n")
    assert pushed.returncode == 0, pushed.stderr

    options = {"auth": (registry.USER, PASSWORD), "verify": ssl.create_default_context(cafile=ca), "trust_env": False}
    with httpx.Client(base_url=f"https://{host}/v2/team/guard", **options) as client:
        reply = client.get("/manifests/1", headers={"accept": "application/vnd.oci.image.manifest.v1+json"})
        manifest = reply.json()
        [layer] = manifest["layers"]
        config = client.get(f"/blobs/{manifest['config']['digest']}").json()
        assert client.get(f"/blobs/{layer['digest']}").content == guard("replace-text").read_bytes()
    assert pushed.stdout == f"oci://{host}/team/guard@sha256:{hashlib.sha256(reply.content).hexdigest()}\n"
    assert manifest["config"]["mediaType"] == "application/vnd.wasm.config.v0+json"
    assert layer["mediaType"] == "application/wasm"
    assert (config["architecture"], config["layerDigests"]) == ("wasm", [layer["digest"]])


def test_a_push_uses_the_login_that_docker_wrote(server, tmp_path):
    refused = push(server, tmp_path)
    assert refused.returncode != 0 and "refused access" in refused.stderr
    auth = base64.b64encode(f"{registry.USER}:{PASSWORD}".encode()).decode()
    (tmp_path / "config.json").write_text(json.dumps({"auths": {server[0]: {"auth": auth}}}))
    assert push(server, tmp_path).returncode == 0


def test_what_is_no_guard_is_not_pushed(server, tmp_path):
    refused = push(server, tmp_path, "--username", registry.USER, file=ROOT / "LICENSE", stdin=PASSWORD)
    assert refused.returncode != 0 and "not a valid WebAssembly component" in refused.stderr
