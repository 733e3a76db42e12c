"""What a pod's start left behind: files on the node, and Events."""

from harness.pods import Pod


def disk_bytes(pod: Pod) -> int:
    """Of all its `emptyDir` volumes, as the kubelet counts them."""
    volumes = pod.state_folder().rpartition("/")[0]
    return int(pod.cluster.on_node("du", "-sk", volumes).stdout.split()[0]) << 10


def warnings(pod: Pod) -> list[str]:
    """The reasons of its Warning Events, such as `Unhealthy`."""
    selector = f"--field-selector=type=Warning,involvedObject.name={pod.name}"
    return [event["reason"] for event in pod.cluster.get("events", selector, namespace=pod.namespace)["items"]]
