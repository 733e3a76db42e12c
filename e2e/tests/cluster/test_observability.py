"""What `make grafana` installs, less Grafana: Prometheus finds the pods, and one chart value turns on tracing."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

from harness import fakes
from harness.cluster import CHART
from harness.programs import ROOT, run, tool
from harness.tool_image import tool_image
from harness.waiting import eventually
from monitoring import stack
from monitoring.queries import Jaeger, Prometheus, alert_queries, metrics_in, panel_queries

pytestmark = pytest.mark.disruptive

POLICY = """
egress:
  rules: [{name: opaque, hosts: [db.upstream.svc.cluster.local], action: Allow, inspect: HostOnly}]
tools:
  rules: [{name: ask, tools: [echo], action: Ask}]
"""


@pytest.fixture(scope="module")
def agent(cluster, shared_namespace):
    tool("micromamba")
    prometheus = Path(run(ROOT / "e2e/install-prometheus").stdout.strip())
    images = {"prometheus": tool_image(prometheus), "jaeger": tool_image(tool("jaeger"))}
    cluster.load_image(*images.values())
    try:
        stack.install(cluster, images)
        shared_namespace.policy(POLICY)
        yield shared_namespace.agent()
    finally:
        cluster.install_chart()
        cluster.kubectl("delete", "namespace", stack.NAMESPACE, "--ignore-not-found", "--wait=false")


def test_every_panel_and_alert_has_data_from_the_sidecar_and_the_operator(cluster, agent, upstream):
    with cluster.port_forward(stack.NAMESPACE, "service/prometheus", 9090) as port:
        prometheus = Prometheus(port)

        def has_data():
            assert agent.curl(upstream.url("/echo"), body=fakes.github_token()).status == 403
            assert agent.curl(upstream.url("/echo", "db"), "--insecure").status == 200
            cluster.wait_for_operator()  # an admission
            empty = [name for name, query in panel_queries(agent.namespace).items() if not prometheus.query(query)]
            assert empty == []
            return True

        eventually(has_data, "every panel to have data")
        for query in alert_queries().values():
            assert all(prometheus.query(metric) for metric in metrics_in(query)), query
        assert prometheus.query('outrider_operator_policies{ready="false"}')
        assert prometheus.query('outrider_operator_pods{state="stale"}')
        for alert in ("OutriderOperatorDown", "OutriderAuditFailing"):
            eventually(lambda alert=alert: not prometheus.query(alert_queries()[alert]), f"{alert} to be quiet")


def test_spans_of_the_sidecar_and_the_operator_reach_jaeger(cluster, agent, upstream):
    decision = agent.curl(upstream.url("/echo"), body=fakes.github_token()).headers["outrider-decision"]
    with cluster.port_forward(stack.NAMESPACE, "service/jaeger", 16686) as port:
        jaeger = Jaeger(port)

        def blocked():
            return [span for span in jaeger.panel("Blocked") if span.tags.get("outrider.decision.id") == decision]

        [span] = eventually(blocked, "the blocked exchange")
        assert (span.tags["k8s.namespace.name"], span.tags["k8s.pod.name"]) == (agent.namespace, agent.name)
        admitted = {"k8s.namespace.name": agent.namespace, "outrider.admission.kind": "Pod"}
        eventually(lambda: jaeger.search("outrider-operator", admitted), "the pod's admission")


def test_the_wait_for_approval_is_a_span_that_names_the_approver(cluster, shared_namespace, agent, upstream):
    call = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": {"name": "echo", "arguments": {"text": "hi"}}}
    with ThreadPoolExecutor() as pool:
        headers = {"accept": "application/json, text/event-stream"}
        pool.submit(agent.curl, upstream.url("/mcp"), body=call, headers=headers)
        [pending] = eventually(lambda: shared_namespace.get("toolapprovals")["items"], "the request for approval")
        shared_namespace.plugin("approve", pending["metadata"]["name"])
    with cluster.port_forward(stack.NAMESPACE, "service/jaeger", 16686) as port:
        found = eventually(lambda: Jaeger(port).search("outrider-sidecar", {"gen_ai.tool.name": "echo"}), "the trace")
    spans = {span.name: span for span in found if span.tags["service.name"] == "outrider-sidecar"}
    assert spans["approval"].parent == spans["tools/call echo"].id
    assert spans["approval"].tags["outrider.approver"]


def test_the_pod_monitor_names_a_label_and_a_port_that_guarded_pods_have(cluster, agent):
    rendered = cluster.helm("template", CHART, "--set=monitoring.podMonitor=true", "-s", "templates/monitoring.yaml")
    [monitor] = [m["spec"] for m in yaml.safe_load_all(rendered.stdout) if m["metadata"]["name"] == "outrider-sidecars"]
    pod = agent.get()
    assert monitor["selector"]["matchExpressions"][0]["key"] in pod["metadata"]["labels"]
    ports = [port["name"] for container in pod["spec"]["initContainers"] for port in container.get("ports", [])]
    assert monitor["podMetricsEndpoints"][0]["port"] in ports
