"""The panels' and alerts' queries, in a real Prometheus that scrapes the proxy. Cluster tests add the operator."""

import pytest
import yaml

from clients.proxy import free_port
from harness import fakes
from harness.programs import guard, run, tool
from harness.waiting import eventually
from monitoring.queries import ALERTS, Prometheus, alert_queries, dashboard, metrics_in, panel_queries

PANELS = panel_queries("agents")


def of_the_sidecar(query):
    return "outrider_operator_" not in query.replace("outrider_operator_connected", "")


@pytest.fixture(scope="module")
def prometheus(serve, start_proxy, upstream, tmp_path_factory):
    """It has seen 25 blocks, one guard that failed open and one clean request."""
    flaky = {"module": f"file://{guard('test/misbehaving')}"}
    guards = [
        {"name": "keys", "credentials": {}, "action": "Block"},
        {"name": "flaky", "wasm": flaky, "action": "Block", "failureMode": "Open", "phases": ["Request"]},
    ]
    admin, port, folder = f"127.0.0.1:{free_port()}", free_port(), tmp_path_factory.mktemp("prometheus")
    proxy = start_proxy(yaml.safe_dump({"guards": guards}), args=["--admin-listen", admin])
    target = {"targets": [admin], "labels": {"namespace": "agents", "pod": "agent"}}
    job = {"job_name": "sidecar", "scrape_interval": "1s", "static_configs": [target]}
    (folder / "config.yaml").write_text(yaml.safe_dump({"scrape_configs": [job]}))
    flags = [f"--config.file={folder}/config.yaml", f"--storage.tsdb.path={folder}/data"]
    serve([tool("prometheus"), *flags, f"--web.listen-address=127.0.0.1:{port}"], [port])

    prometheus = Prometheus(port)
    eventually(lambda: prometheus.query("outrider_policy_info"), "the first scrape")
    with proxy.client() as client:
        for body in ["hello", "guard-panic", *(fakes.github_token() for _ in range(25))]:
            client.post(upstream.http + "/echo", content=body)
    settled = 'count_over_time((outrider_decisions_total{verdict="Block"} == 25)[1m:1s]) > 2'
    eventually(lambda: prometheus.query(settled), "scrapes after the traffic")
    return prometheus


@pytest.mark.parametrize("panel", PANELS)
def test_a_panels_query_runs_and_finds_the_sidecars_data(prometheus, panel):
    if of_the_sidecar(PANELS[panel]):
        eventually(lambda: prometheus.query(PANELS[panel]), "data", timeout=30)
        assert prometheus.query(panel_queries("elsewhere")[panel]) == []
    else:
        assert prometheus.query(PANELS[panel]) == []


def test_the_panels_show_what_happened(prometheus):
    rules = {labels["guard"]: count for labels, count in prometheus.query(PANELS["Top rules/A"])}
    assert rules["keys"] == 25
    assert [labels["reason"] for labels, _ in prometheus.query(PANELS["Unscanned traffic/A"])] == ["guardFailedOpen"]
    assert prometheus.query(PANELS["Sidecars/A"]) == [({}, 1)]
    [(labels, _)] = prometheus.query(PANELS["Policy rollout/A"])
    assert len(labels["bundle"]) == 12
    variable = dashboard("overview")["templating"]["list"][1]["query"]
    [(labels, _)] = prometheus.query(metrics_in(variable).pop())
    assert labels[variable.removesuffix(")").split()[-1]] == "agents"


def test_the_alerts_that_hold_are_those_of_what_happened(prometheus):
    for query in filter(of_the_sidecar, alert_queries().values()):
        assert all(prometheus.query(metric) for metric in metrics_in(query)), query
    holding = {alert for alert, query in alert_queries().items() if prometheus.query(query)}
    no_operator = {"OutriderOperatorDown", "OutriderSidecarsDisconnected"}
    assert holding - {"OutriderSlow"} == {"OutriderManyBlocks", "OutriderGuardFailedOpen", *no_operator}


#: For each alert: a series, its values when all is well, and its values when the alert must fire.
CASES = {
    "OutriderArchiveFailing": ("outrider_operator_archive_healthy", "1x30", "0x30"),
    "OutriderOperatorDown": ("outrider_operator_leader", "1x30", "0x30"),
    "OutriderAuditFailing": ("outrider_audit_healthy", "1x30", "0x30"),
    "OutriderPolicyNotReady": ('outrider_operator_policies{ready="false"}', "0x27 1x3", "1x30"),
    "OutriderRolloutStuck": ('outrider_operator_pods{state="stale"}', "0x25 9x5", "1x30"),
    "OutriderSidecarsDisconnected": ("outrider_operator_connected", "1x27 0x3", "0x30"),
    "OutriderManyBlocks": ('outrider_decisions_total{verdict="Block"}', "0+1x30", "0+5x30"),
    "OutriderGuardFailedOpen": ('outrider_unscanned_total{reason="guardFailedOpen"}', "3x30", "0+1x30"),
    "OutriderSlow": ('outrider_added_latency_seconds_bucket{le="0.1"}', "0+100x30", "0+90x30"),
    "OutriderApprovalsWaiting": ("outrider_operator_approvals_pending", "0x25 1x5", "1x30"),
    "OutriderOverrideActive": ("outrider_operator_overrides_active", "0x30", "1x30"),
}


def test_each_alert_fires_in_its_case_and_not_otherwise(tmp_path):
    assert CASES.keys() == alert_queries().keys()
    slower = [
        {"series": f'outrider_added_latency_seconds_bucket{{le="{le}"}}', "values": "0+100x30"} for le in (0.5, "+Inf")
    ]
    tests = [
        {
            "name": f"{alert} with {values}",
            "interval": "1m",
            "input_series": [{"series": series, "values": values}, *slower],
            "promql_expr_test": [
                {
                    "expr": f'count(ALERTS{{alertname="{alert}", alertstate="firing"}}) or vector(0)',
                    "eval_time": "30m",
                    "exp_samples": [{"labels": "{}", "value": firing}],
                }
            ],
        }
        for alert, (series, *both) in CASES.items()
        for firing, values in enumerate(both)
    ]
    (tmp_path / "tests.yaml").write_text(yaml.safe_dump({"rule_files": [str(ALERTS)], "tests": tests}))
    assert "SUCCESS" in run(tool("promtool"), "test", "rules", tmp_path / "tests.yaml").stdout
