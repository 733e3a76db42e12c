"""Reads the queries out of the chart's dashboards and alerts, and puts them to a Prometheus or a Jaeger."""

import json
import re
from dataclasses import dataclass
from typing import Any

import httpx
import yaml

from harness.cluster import CHART, Object

ALERTS = CHART / "files/alerts.yaml"


def dashboard(name: str) -> Object:
    found: Object = json.loads((CHART / f"dashboards/{name}.json").read_text())
    return found


def panel_queries(namespace: str) -> dict[str, str]:
    """PromQL by panel and query, with Grafana's variables filled in."""
    variables = {"$namespace": namespace, "$__rate_interval": "5m", "$__range": "1h"}
    return {
        f"{panel['title']}/{target['refId']}": re.sub(r"\$[a-z_]+", lambda name: variables[name[0]], target["expr"])
        for panel in dashboard("overview")["panels"]
        for target in panel.get("targets", [])
    }


def alert_queries() -> dict[str, str]:
    groups = yaml.safe_load(ALERTS.read_text())["groups"]
    return {rule["alert"]: rule["expr"] for group in groups for rule in group["rules"]}


def metrics_in(query: str) -> set[str]:
    return set(re.findall(r"\boutrider_\w+", query))


def _data(url: str, **params: str) -> Any:
    reply = httpx.get(url, params=params, timeout=60, trust_env=False)
    assert reply.status_code == 200, f"{params}: {reply.text}"
    return reply.json()["data"]


@dataclass
class Prometheus:
    port: int

    def query(self, query: str) -> list[tuple[dict[str, str], float]]:
        """Labels and values, without those that are not a number."""
        series = _data(f"http://127.0.0.1:{self.port}/api/v1/query", query=query)["result"]
        return [(each["metric"], float(each["value"][1])) for each in series if each["value"][1] != "NaN"]


@dataclass
class Span:
    trace: str
    id: str
    parent: str | None
    name: str
    #: The span's attributes over its resource's.
    tags: dict[str, Any]


def _spans(trace: Object) -> list[Span]:
    def span(raw: Object) -> Span:
        process = trace["processes"][raw["processID"]]
        tags = {tag["key"]: tag["value"] for tag in [*process["tags"], *raw["tags"]]}
        parent = next((reference["spanID"] for reference in raw["references"]), None)
        tags["service.name"] = process["serviceName"]
        return Span(raw["traceID"], raw["spanID"], parent, raw["operationName"], tags)

    return [span(raw) for raw in trace["spans"]]


@dataclass
class Jaeger:
    port: int

    def trace(self, trace_id: str) -> list[Span]:
        return _spans(_data(f"http://127.0.0.1:{self.port}/api/traces/{trace_id}")[0])

    def search(self, service: str, tags: dict[str, str] | None = None) -> list[Span]:
        url = f"http://127.0.0.1:{self.port}/api/traces"
        traces = _data(url, service=service, tags=json.dumps(tags or {}), limit="1000")
        return [span for trace in traces for span in _spans(trace)]

    def panel(self, title: str) -> list[Span]:
        """The search of one of the dashboard's tables."""
        [target] = next(panel["targets"] for panel in dashboard("traces-jaeger")["panels"] if panel["title"] == title)
        return self.search(target["service"], dict(pair.split("=") for pair in target["tags"].split()))
