"""The kubelet rotates a Secret under an agent that sends each value as soon as it can read it."""

from harness import fakes
from harness.namespace import guard_policy
from harness.upstream import host

#: Opens each request first, so that only its body is left to send when the file changes. Prints each status.
RACE = """
import http.client, pathlib, sys, time
secret = pathlib.Path("/secret/password")
value = secret.read_bytes()
for _ in range(int(sys.argv[2])):
    connection = http.client.HTTPSConnection(sys.argv[1])
    connection.putrequest("POST", "/echo")
    connection.putheader("Content-Length", str(len(value)))
    connection.endheaders()
    print("ready", flush=True)
    while (new := secret.read_bytes()) == value:
        time.sleep(0.001)
    value = new
    connection.send(value)
    print(connection.getresponse().status, flush=True)
"""


def test_each_value_is_guarded_from_its_first_moment_and_after_a_restart_of_the_sidecar(namespace, upstream):
    values = [fakes.opaque_secret() for _ in range(4)]
    namespace.secret("db", {"password": values[0]})
    guard = {"name": "own", "secrets": {"fromPod": True}, "phases": ["Request"], "action": "Block"}
    namespace.apply(guard_policy({"guards": [guard]}))
    agent = namespace.agent(
        container={"volumeMounts": [{"name": "db", "mountPath": "/secret"}]},
        spec={"volumes": [{"name": "db", "secret": {"secretName": "db"}}]},
    )
    with agent.start("python", "-c", RACE, host(), str(len(values) - 1)) as race:
        for value in values[1:]:
            assert race.stdout.readline() == "ready\n"
            namespace.secret("db", {"password": value})
            # The kubelet refreshes a pod's volumes every minute or so, and at once when the pod changes.
            namespace.kubectl("annotate", "pod", agent.name, f"rotated={fakes.marker()}", "--overwrite")
            assert race.stdout.readline() == "403\n"
    agent.kill_sidecar()
    for value in values:
        assert "db/password" in agent.curl(upstream.url(), body=value).text
        assert not upstream.saw(value)
