"""nginx in the cluster, where a sidecar would be: beside Locust in its pod, ending TLS and starting it again."""

import hashlib
import io
import re
import subprocess
import tarfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from harness.programs import run, tool
from harness.upstream import certificates
from upstreams.ca import issue

from . import nginx
from .kind import Bench, Route, wait_until_reachable
from .results import NGINX

_PORT = 8443
_FILES = Path("/config")


def _image() -> str:
    """This machine's nginx and its libraries, since there may be no registry to pull one from."""
    program = tool("nginx")
    libraries = re.findall(r"(/\S+) \(0x", run("ldd", program).stdout)
    archive = io.BytesIO()
    with tarfile.open(fileobj=archive, mode="w", dereference=True) as files:
        files.add(program, "nginx")
        for library in libraries:
            files.add(library)
    image = f"outrider-nginx:{hashlib.sha256(archive.getvalue()).hexdigest()[:12]}"
    if run(tool("docker"), "image", "inspect", image, check=False).returncode != 0:
        command = [str(tool("docker")), "import", "-", image]
        subprocess.run(command, input=archive.getvalue(), stdout=subprocess.DEVNULL, check=True)
    return image


@contextmanager
def route(bench: Bench) -> Iterator[Route]:
    namespace, image = bench.namespace, _image()
    namespace.cluster.load_image(image)
    address = namespace.get("service", "upstream")["spec"]["clusterIP"]
    files = {name: pem.decode() for name, pem in issue(certificates(namespace.cluster), ["localhost"]).items()}
    files["ca.crt"] = bench.direct.job["ca"]
    files["nginx.conf"] = nginx.configuration(nginx.proxy_to(f"{address}:443", _FILES, bench.host), _PORT, _FILES)
    pod = bench.pod(NGINX, guarded=False)
    pod["spec"]["volumes"] += [{"name": "config", "configMap": {"name": NGINX}}, {"name": "work", "emptyDir": {}}]
    container = {
        "name": NGINX,
        "image": image,
        "command": ["/nginx", "-e", "stderr", "-p", "/work", "-c", f"{_FILES}/nginx.conf"],
        "securityContext": {"runAsUser": 1000},
        # A sidecar's request gives it the same claim to a core.
        "resources": {"requests": {"cpu": "25m"}},
        "volumeMounts": [{"name": "config", "mountPath": str(_FILES)}, {"name": "work", "mountPath": "/work"}],
    }
    pod["spec"]["containers"].append(container)
    namespace.apply({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": NGINX}, "data": files}, pod)
    running = namespace.pod(NGINX).wait()
    with bench.locust(running) as driver:
        job = bench.direct.job | {"url": f"https://localhost:{_PORT}"}
        floor = Route(NGINX, driver, job, bench.node.container(running, NGINX))
        wait_until_reachable(floor)
        yield floor
    namespace.kubectl("delete", "pod", NGINX, "--wait=false")
