"""The audit archive in the test cluster: its volume, and a bucket in SeaweedFS."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from harness import fakes
from harness.cluster import SYSTEM_NAMESPACE, Cluster, Object
from harness.namespace import Namespace
from harness.programs import CACHE, Unavailable
from harness.tool_image import tool_image

NAME = "outrider-archive"
IS_DEFAULT = "storageclass.kubernetes.io/is-default-class"
_FOLDER = "/var/outrider-archive"


def provide_storage(cluster: Cluster) -> None:
    """A node that is built from packages has no provisioner, so it gets a default class with one volume."""
    if any(each["metadata"]["name"] != NAME for each in cluster.get("storageclasses")["items"]):
        return
    for volume in cluster.get("persistentvolumes")["items"]:
        if volume["status"]["phase"] == "Released":
            cluster.kubectl("delete", "persistentvolume", volume["metadata"]["name"])
    cluster.on_node("mkdir", "-p", _FOLDER)
    here = {"matchExpressions": [{"key": "kubernetes.io/hostname", "operator": "In", "values": [cluster.node]}]}
    spec = {
        "storageClassName": NAME,
        "capacity": {"storage": "10Gi"},
        "accessModes": ["ReadWriteOnce"],
        "local": {"path": _FOLDER},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [here]}},
    }
    cluster.apply(
        {
            "apiVersion": "storage.k8s.io/v1",
            "kind": "StorageClass",
            "metadata": {"name": NAME, "annotations": {IS_DEFAULT: "true"}},
            "provisioner": "kubernetes.io/no-provisioner",
        },
        {"apiVersion": "v1", "kind": "PersistentVolume", "metadata": {"name": NAME}, "spec": spec},
    )


def folder(cluster: Cluster) -> str:
    """Where the archive's volume is on the node."""
    claim = cluster.get("persistentvolumeclaim", NAME, namespace=SYSTEM_NAMESPACE)
    spec = cluster.get("persistentvolume", claim["spec"]["volumeName"])["spec"]
    return str((spec.get("local") or spec["hostPath"])["path"])


@contextmanager
def stopped(cluster: Cluster) -> Iterator[None]:
    kubectl = Namespace(cluster, SYSTEM_NAMESPACE).kubectl
    kubectl("scale", f"deployment/{NAME}", "--replicas=0")
    try:
        kubectl("wait", "--for=delete", "--timeout=120s", "pods", "-l", "app.kubernetes.io/component=archive")
        yield
    finally:
        kubectl("scale", f"deployment/{NAME}", "--replicas=1")
        kubectl("rollout", "status", f"deployment/{NAME}", "--timeout=120s")


@dataclass
class Bucket:
    namespace: Namespace
    #: The chart's `audit.archive` for it, and the variables of its Secret.
    values: Object
    login: dict[str, str]

    def shell(self, command: str) -> str:
        """Runs a command of `weed shell`."""
        return self.namespace.kubectl("exec", "-i", "s3", "--", "/program", "shell", stdin=command + "\n").stdout

    @contextmanager
    def frozen(self) -> Iterator[None]:
        """The server takes connections, and answers none."""
        [status] = self.namespace.pod("s3").get()["status"]["containerStatuses"]
        cluster = self.namespace.cluster
        process = cluster.process_folder(status).removeprefix("/proc/")
        cluster.on_node("sh", "-c", f"kill -STOP {process}")
        try:
            yield
        finally:
            cluster.on_node("sh", "-c", f"kill -CONT {process}")


def start_bucket(namespace: Namespace) -> Bucket:
    program = CACHE / "seaweedfs/bin/weed"
    if not program.exists():
        raise Unavailable("SeaweedFS is not installed; run: e2e/tools seaweedfs")
    image, login = tool_image(program), {"AWS_ACCESS_KEY_ID": fakes.marker(), "AWS_SECRET_ACCESS_KEY": fakes.password()}
    namespace.cluster.load_image(image)
    credentials = [{"accessKey": login["AWS_ACCESS_KEY_ID"], "secretKey": login["AWS_SECRET_ACCESS_KEY"]}]
    identity = {"name": "archive", "credentials": credentials, "actions": ["Admin", "Read", "Write", "List"]}
    namespace.secret("s3", {"s3.json": json.dumps({"identities": [identity]})})
    flags = ["-dir=/tmp", "-ip=127.0.0.1", "-ip.bind=0.0.0.0", "-master.volumeSizeLimitMB=32", "-s3.config=/s3/s3.json"]
    container = {
        "name": "s3",
        "image": image,
        "args": ["server", "-s3", "-master.telemetry=false", *flags],
        "volumeMounts": [{"name": "data", "mountPath": "/tmp"}, {"name": "s3", "mountPath": "/s3"}],
        "readinessProbe": {"tcpSocket": {"port": 8333}, "periodSeconds": 1},
    }
    volumes = [{"name": "data", "emptyDir": {}}, {"name": "s3", "secret": {"secretName": "s3"}}]
    metadata = {"name": "s3", "labels": {"app": "s3"}}
    spec = {"containers": [container], "volumes": volumes, "terminationGracePeriodSeconds": 1}
    namespace.create({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec}).wait()
    namespace.kubectl("expose", "pod", "s3", "--port=8333")
    env = {"AWS_ENDPOINT": f"http://s3.{namespace.name}.svc:8333", "AWS_ALLOW_HTTP": "true"}
    bucket = Bucket(namespace, {"url": "s3://audit/cluster-a", "env": env, "secretName": "bucket"}, login)
    bucket.shell("s3.bucket.create -name audit")
    return bucket
