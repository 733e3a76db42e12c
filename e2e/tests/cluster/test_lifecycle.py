"""The sidecar is there before a pod's first call and after its last, and never keeps a pod from ending."""

import json
import time
from datetime import datetime

from harness import fakes
from harness.images import agent_image
from harness.namespace import agent_pod
from harness.upstream import host
from harness.waiting import eventually

# Unlike the default policy, this one masks: a masked request shows that it was in force.
MASKING = "guards: [{name: people, pii: {}, phases: [Request], action: Mask}]"


def test_a_job_with_idle_and_half_closed_connections_completes_promptly(namespace):
    script = f"""
import http.client, socket
idle = http.client.HTTPSConnection("{host()}")
idle.request("GET", "/")
idle.getresponse().read()
silent = socket.create_connection(("{host()}", 443))
half = socket.create_connection(("{host()}", 80))
half.sendall(b"POST / HTTP/1.1\\r\\nhost: {host()}\\r\\ncontent-length: 9\\r\\n\\r\\nhalf")
half.shutdown(socket.SHUT_WR)
"""
    template = agent_pod("job", command=["python", "-c", script], spec={"restartPolicy": "Never"})
    spec = {
        "backoffLimit": 0,
        "template": {"metadata": {"labels": template["metadata"]["labels"]}, "spec": template["spec"]},
    }
    namespace.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "job"}, "spec": spec})
    [created] = eventually(lambda: namespace.get("pods")["items"], "the job's pod")
    status = namespace.pod(created["metadata"]["name"]).wait_succeeded().get()["status"]
    namespace.kubectl("wait", "job/job", "--for=condition=Complete", "--timeout=60s")

    program, sidecar = (status[key][0]["state"]["terminated"] for key in ("containerStatuses", "initContainerStatuses"))
    assert sidecar["exitCode"] == 0
    lag = datetime.fromisoformat(sidecar["finishedAt"]) - datetime.fromisoformat(program["finishedAt"])
    # Most of it is the kubelet's. A sidecar that waited for the connections would take the grace period, 30 s.
    assert lag.total_seconds() <= 15


def test_a_pods_first_act_and_its_init_containers_run_under_the_policy_on_every_start(namespace, upstream):
    namespace.policy(MASKING)
    path = f"/{fakes.marker()}"
    call = ["curl", "-sSf", "-H", "content-type:text/plain", "-d", "ada@example.com", upstream.url(path)]
    spec = {"restartPolicy": "Never", "initContainers": [{"name": "setup", "image": agent_image(), "command": call}]}
    pods = [namespace.create(agent_pod(f"eager-{n}", command=call, spec=spec)) for n in range(3)]
    for pod in pods:
        pod.wait_succeeded()
    assert [request.text for request in upstream.received(path)] == ["<EMAIL_ADDRESS>"] * 6


def test_a_connection_opened_during_the_grace_period_works_and_is_audited(namespace, upstream):
    namespace.policy(MASKING)
    path = f"/{fakes.marker()}"
    farewell = f"sleep 2; curl -sS -H content-type:text/plain -d ada@example.com {upstream.url(path)}; exit"
    pod = namespace.agent(command=["sh", "-c", f"trap '{farewell}' TERM; echo started; sleep inf & wait"])
    eventually(lambda: pod.logs("agent"), "the agent to set its trap")
    with pod.cluster.spawn("-n", namespace.name, "logs", "--follow", pod.name, "-c", "outrider") as follower:
        follower.stdout.readline()
        started = time.monotonic()
        pod.delete()
        log, _ = follower.communicate(timeout=60)
    assert [request.text for request in upstream.received(path)] == ["<EMAIL_ADDRESS>"]
    assert path in log
    assert time.monotonic() - started < 30, "the pod had to be killed"


def test_capture_the_ca_and_placeholders_survive_a_restart_of_the_sidecar(namespace, upstream):
    namespace.policy("guards: [{name: people, pii: {}, phases: [Request], action: Tokenize}]")
    pod = namespace.agent()
    pod.exec("sh", "-c", "cp /var/run/outrider/shared/ca.pem /tmp/first-ca.pem")
    path = f"/{fakes.marker()}"

    def call():
        reply = pod.curl(upstream.url(path), "--cacert", "/tmp/first-ca.pem", body="Write to ada@example.com")
        assert (reply.text, reply.error) == ("Write to ada@example.com", "")

    call()
    pod.kill_sidecar()
    call()
    before, after = (request.text for request in upstream.received(path))
    assert before == after and "ada@" not in after


def test_a_sidecar_that_cannot_set_up_capture_fails_and_says_why(namespace):
    injected = json.loads(namespace.try_create(agent_pod()).stdout)["spec"]["initContainers"][0]
    # The same program and settings, in a container that was not given NET_ADMIN.
    alone = {key: injected[key] for key in ("image", "args", "env", "resources")}
    alone |= {"command": [], "securityContext": {"runAsUser": 0}}
    alone["env"] = [variable for variable in alone["env"] if "resourceFieldRef" not in variable.get("valueFrom", {})]
    pod = namespace.create(agent_pod(inject=False, container=alone, spec={"restartPolicy": "Never"}))
    pod.wait("jsonpath={.status.phase}=Failed")
    assert "cannot capture the pod's traffic" in pod.logs("agent") and "NET_ADMIN" in pod.logs("agent")
