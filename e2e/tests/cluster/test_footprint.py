"""What the sidecar adds to a pod's start and its disk, and that nothing starts ahead of it."""

import json

import pytest

from harness import footprint
from harness.namespace import agent_pod, guard_policy
from harness.waiting import eventually


@pytest.fixture(scope="module")
def agent(shared_namespace):
    return shared_namespace.agent(container={"resources": {"limits": {"ephemeral-storage": "10Mi"}}})


def test_a_start_leaves_no_warning_and_under_4_mib(agent):
    assert footprint.warnings(agent) == []
    assert 0 < footprint.disk_bytes(agent) < 4 << 20


def test_the_whole_program_is_on_the_path_and_a_root_agent_cannot_change_it(agent):
    verdict = agent.exec("outrider", "scan", "--jsonl", stdin='{"text": "Good morning"}\n').stdout
    assert "Allow" in json.loads(verdict).values()
    script = """
        import errno, os, socket
        sidecar = socket.socket(socket.AF_UNIX)
        sidecar.connect("/var/run/outrider/shared/program.sock")
        _, [program], _, _ = socket.recv_fds(sidecar, 1, 1)
        print(os.getuid(), bool(os.fstatvfs(program).f_flag & os.ST_RDONLY))
        try:
            os.fchmod(program, 0o755)
        except OSError as error:
            print(errno.errorcode[error.errno])
    """
    assert agent.python(script).split() == ["0", "True", "EROFS"]


def test_no_container_starts_while_the_sidecar_waits_even_after_its_hook_has_returned(namespace):
    missing = {"name": "mine", "action": "Block", "wasm": {"module": "configmap://absent/guard.wasm"}}
    namespace.apply(guard_policy({"guards": [missing]}))
    eventually(lambda: namespace.get("guardpolicy", "policy").get("status"), "the operator to see the policy")
    manifest = agent_pod()
    manifest["spec"]["initContainers"] = [{**manifest["spec"]["containers"][0], "name": "setup", "command": ["true"]}]
    pod = namespace.create(manifest)

    def setup():
        return pod.get()["status"].get("initContainerStatuses", [{}])[-1]

    eventually(lambda: "failed to prepare subPath" in json.dumps(setup()), "the kubelet to try the init container")
    assert "containerID" not in setup() and "mine" in pod.logs()
    assert "Starting" in namespace.plugin("status").stdout
    namespace.apply(guard_policy({}))
    assert pod.wait().sidecar_status()["restartCount"] == 0
