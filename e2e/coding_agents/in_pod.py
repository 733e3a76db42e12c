"""Claude Code in a guarded pod. The test upstream is its provider, under the provider's own name."""

import json
from collections.abc import Sequence

from coding_agents.agents import CLAUDE_CODE
from coding_agents.runs import Files, Run, give_job
from harness import upstream
from harness.namespace import Namespace
from harness.pods import Pod
from harness.programs import Unavailable
from upstreams.script import Job, Step

PROJECT = "/workspace"

_WRITE = """
    import json, pathlib, sys
    for name, content in json.loads(sys.argv[1]).items():
        pathlib.Path(name).parent.mkdir(parents=True, exist_ok=True)
        pathlib.Path(name).write_bytes(content.encode())
"""
_READ = """
    import json, pathlib
    print(json.dumps({str(path): path.read_bytes().decode() for path in pathlib.Path().rglob("*") if path.is_file()}))
"""


def start_pod(namespace: Namespace, name: str = "agent") -> Pod:
    """Apply a policy first that denies other hosts: the cluster may reach the internet."""
    service = namespace.cluster.get("service", "api", namespace=upstream.NAMESPACE)
    aliases = [{"ip": service["spec"]["clusterIP"], "hostnames": [CLAUDE_CODE.host]}]
    env = [{"name": variable, "value": value} for variable, value in CLAUDE_CODE.env.items()]
    return namespace.agent(name, container={"env": env}, spec={"hostAliases": aliases})


def write_files(pod: Pod, files: Files) -> None:
    pod.python(_WRITE, json.dumps(files))


def run_in_pod(pod: Pod, steps: Sequence[Step], *, resume: bool = False) -> Run:
    if pod.exec("sh", "-c", "command -v claude", check=False).returncode != 0:
        raise Unavailable("the test image has no Claude Code: run `e2e/tools agents`, then `make deploy`")
    return give_job(
        upstream.Upstream(pod.cluster),
        Job(CLAUDE_CODE.toolset, PROJECT, list(steps)),
        CLAUDE_CODE.resume if resume else CLAUDE_CODE.start,
        lambda command: pod.exec(*command, check=False),
        lambda: json.loads(pod.python(_READ)),
    )
