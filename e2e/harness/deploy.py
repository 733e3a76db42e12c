"""Puts the programs as last built, the chart and the test upstream into the cluster. `make deploy` runs it."""

import json

import yaml

from harness import archive, upstream
from harness.cluster import CHART, Cluster, Object
from harness.images import agent_image, product_images
from harness.programs import PROFILE

#: One more preset, for the load benchmark: one thread, which a sequential client cannot get throttled.
#: `unthrottled-small` and its kin have the memory of the chart's presets, and two cores for an unoptimised build.
UNTHROTTLED = "unthrottled"


def _size(cpu: int, memory: int) -> Object:
    return {"requests": {"cpu": "10m", "memory": "32Mi"}, "limits": {"cpu": f"{cpu}m", "memory": f"{memory}Mi"}}


def _image(name: str) -> Object:
    repository, _, tag = name.rpartition(":")
    return {"repository": repository, "tag": tag}


def deploy_upstream(cluster: Cluster) -> None:
    """The part that needs no build."""
    cluster.load_image(agent_image())
    with cluster.lock(exclusive=True):
        print("Starting the test upstream", flush=True)
        upstream.install(cluster)


def deploy(cluster: Cluster) -> None:
    deploy_upstream(cluster)
    sidecar, operator = product_images()
    print("Loading the images into the cluster", flush=True)
    cluster.load_image(sidecar, operator)
    values: Object = {
        "operator": {"image": _image(operator)},
        "nodeCapture": {"enabled": True},
        "sidecar": {"image": _image(sidecar), "upstreamCA": (upstream.certificates(cluster) / "ca.crt").read_text()},
    }
    values["sidecar"]["sizes"] = sizes = {UNTHROTTLED: _size(1000, 256)}
    for name, preset in yaml.safe_load((CHART / "values.yaml").read_text())["sidecar"]["sizes"].items():
        sizes[f"{UNTHROTTLED}-{name}"] = {**preset, "limits": {**preset["limits"], "cpu": "2"}}
    if PROFILE == "dev":  # unoptimised programs need several times the CPU and the room
        sizes["medium"] = _size(2000, 256)
    with cluster.lock(exclusive=True):
        print("Installing the chart", flush=True)
        archive.provide_storage(cluster)
        cluster.values.write_text(json.dumps(values))
        cluster.install_chart()


def main() -> None:
    cluster = Cluster()
    cluster.up()
    deploy(cluster)
    print("Ready. To use the cluster by hand: . e2e/env.sh")


if __name__ == "__main__":
    main()
