"""`make grafana`: brings up Grafana beside the demo, and keeps the demo's agent busy until Ctrl-C."""

import sys
import time
from contextlib import suppress

from demo.__main__ import CUSTOMER, INJECTION, POLICY
from demo.stages import in_cluster
from harness import fakes
from harness.cluster import Cluster
from harness.programs import run, tool
from monitoring import stack
from upstreams.script import Reply


def main() -> None:
    cluster = Cluster()
    if not cluster.values.exists():
        sys.exit("There is no demo cluster yet: run `make demo` first.")
    for image in stack.IMAGES.values():
        print(f"Pulling {image}", flush=True)
        pulled = run(tool("docker"), "exec", cluster.node, "crictl", "pull", image, check=False, timeout=1200)
        if pulled.returncode != 0:
            sys.exit(f"The cluster cannot pull {image}, and Grafana needs a container registry:\n{pulled.stderr}")
    print("Starting Prometheus, Jaeger and Grafana", flush=True)
    stack.install(cluster, stack.IMAGES)
    # A pod learns where to send spans when it is created, so the demo's is made anew.
    stage = in_cluster(cluster, POLICY)
    paths = [stage.upstream.reply(Reply(answer)) for answer in ("Sunny.", "Sunny.", CUSTOMER, INJECTION)]
    with cluster.port_forward(stack.NAMESPACE, "service/grafana", 3000) as port, suppress(KeyboardInterrupt):
        print(f"\nGrafana is at http://127.0.0.1:{port}/d/outrider until you press Ctrl-C.", flush=True)
        while True:
            for path in paths:
                stage.send(stage.allowed + path, "What is the weather in Lisbon?")
            stage.send(stage.allowed + paths[0], f"Deploy with the token {fakes.github_token()}")
            time.sleep(2)


if __name__ == "__main__":
    main()
