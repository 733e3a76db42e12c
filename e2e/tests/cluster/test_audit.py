"""A pod's audit trail, as `kubectl logs` gives it, proves itself against the operator's checkpoints."""

import pytest

from harness import audit, fakes
from harness.namespace import agent_pod


@pytest.fixture(scope="module")
def trail(shared_namespace, upstream):
    """The lines of a sidecar's log, and their checkpoints, read after the pod has ended."""
    calls = f"for n in 1 2 3 4; do curl -s -o /dev/null {upstream.url()}$n; done; curl -s -d $0 {upstream.url('/last')}"
    command = ["sh", "-c", calls, fakes.github_token()]
    pod = shared_namespace.create(agent_pod(command=command, spec={"restartPolicy": "Never"})).wait_succeeded()
    return pod.logs().splitlines(keepends=True), audit.checkpoints(pod, pod.audited(path="/last")["seq"])


def index(lines, path):
    return next(n for n, line in enumerate(lines) if f'"path":"{path}"' in line)


def test_the_log_verifies(trail):
    lines, checkpoints = trail
    result = audit.verify(["".join(lines)], checkpoints)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "from its start" in result.stdout


def test_a_later_part_of_the_log_is_named_as_one(trail):
    lines, checkpoints = trail
    result = audit.verify(["".join(lines[index(lines, "/3") :])], checkpoints, "--partial")
    assert result.returncode == 0 and "were not given" in result.stdout, result.stdout + result.stderr


@pytest.mark.parametrize("damage", ["edited", "dropped", "reordered", "cut short"])
def test_a_damaged_log_does_not(trail, damage):
    lines, checkpoints = list(trail[0]), trail[1]
    second, third, last = (index(lines, path) for path in ("/2", "/3", "/last"))
    match damage:
        case "edited":
            lines[last] = lines[last].replace('"Block"', '"Allow"')
        case "dropped":
            del lines[second]
        case "reordered":
            lines[second], lines[third] = lines[third], lines[second]
        case "cut short":
            del lines[last:]
    assert audit.verify(["".join(lines)], checkpoints).returncode == 1
