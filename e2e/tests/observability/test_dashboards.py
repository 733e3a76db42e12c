"""The dashboards against Grafana's published SDK, and the chart's objects that carry them."""

import copy
import enum
import itertools
import json
import re
import typing

import pytest
import yaml
from grafana_foundation_sdk.cog.encoder import JSONEncoder
from grafana_foundation_sdk.cog.plugins import register_default_plugins
from grafana_foundation_sdk.cog.runtime import panelcfg_config
from grafana_foundation_sdk.models.dashboard import Dashboard, DataTransformerConfig, Panel

from harness.cluster import CHART
from harness.programs import run, tool
from monitoring.queries import ALERTS, dashboard

NAMES = sorted(path.stem for path in (CHART / "dashboards").glob("*.json"))
register_default_plugins()


def lost(ours, theirs, path=""):
    """What the SDK dropped or changed when it read and wrote the JSON: fields that Grafana doesn't have."""
    if isinstance(ours, dict) and isinstance(theirs, dict):
        return [each for key in ours for each in lost(ours[key], theirs.get(key), f"{path}.{key}")]
    if isinstance(ours, list) and isinstance(theirs, list) and len(ours) == len(theirs):
        return [each for index, item in enumerate(ours) for each in lost(item, theirs[index], f"{path}[{index}]")]
    return [] if ours == theirs else [path]


def fits(value, hint):
    origin, options = typing.get_origin(hint), typing.get_args(hint)
    if origin is typing.Union:
        return any(fits(value, option) for option in options)
    if origin is typing.Literal:
        return value in options
    if origin is list:
        return isinstance(value, list) and all(fits(item, options[0]) for item in value)
    if isinstance(hint, enum.EnumType):
        return value in list(hint)
    return hint is typing.Any or isinstance(value, (int, float) if hint is float else origin or hint)


def mistyped(model):
    """The SDK reads values without looking at them, so this holds them against its annotations."""
    if isinstance(model, list):
        return [each for item in model for each in mistyped(item)]
    if not hasattr(model, "to_json"):
        return []
    fields = [(name, getattr(model, name), hint) for name, hint in typing.get_type_hints(type(model)).items()]
    own = [f"{type(model).__name__}.{name}" for name, value, hint in fields if not fits(value, hint)]
    return own + mistyped([value for _, value, _ in fields])


def problems(ours):
    model = Dashboard.from_json(copy.deepcopy(ours))
    for panel in model.panels:
        if isinstance(panel, Panel):  # the SDK leaves these unread
            panel.transformations = list(map(DataTransformerConfig.from_json, panel.transformations))
    return lost(ours, json.loads(JSONEncoder().encode(model))) + mistyped(model)


@pytest.mark.parametrize("name", NAMES)
def test_every_field_is_one_that_grafana_has_with_a_value_that_it_takes(name):
    assert problems(dashboard(name)) == []
    # The SDK has no model of the trace view, which has no options.
    assert all(panelcfg_config(kind) for kind in {p["type"] for p in dashboard(name)["panels"]} - {"row", "traces"})


def test_the_check_finds_a_wrong_field_and_a_wrong_value():
    wrong = dashboard("overview")
    wrong["panels"][0]["targets"][0]["exprs"] = "up"
    wrong["panels"][0]["options"]["graphMode"] = "nothing"
    assert problems(wrong) == [".panels[0].targets[0].exprs", "Options.graph_mode"]


@pytest.mark.parametrize("name", NAMES)
def test_panels_do_not_overlap_and_use_only_defined_variables(name):
    board = dashboard(name)
    cells = [
        cell
        for x, y, w, h in ([panel["gridPos"][key] for key in "xywh"] for panel in board["panels"])
        for cell in itertools.product(range(x, x + w), range(y, y + h))
    ]
    assert len(cells) == len(set(cells)) and max(cells)[0] < 24
    used = set(re.findall(r"\$\{?([a-z]\w*)", json.dumps(board)))
    assert used == {variable["name"] for variable in board["templating"]["list"]}


def test_jaeger_is_not_asked_for_a_trace_with_no_id_when_the_dashboard_opens():
    shown = [panel for panel in dashboard("traces-jaeger")["panels"] if not panel.get("collapsed")]
    assert len(shown) == 2 and "${trace}" not in json.dumps(shown)


def render(*values):
    flags = [f"--set=monitoring.{value}" for value in values]
    text = run(tool("helm"), "template", "outrider", CHART, "--namespace=system", *flags).stdout
    return {(each["kind"], each["metadata"]["name"]): each for each in yaml.safe_load_all(text) if each}


def test_the_chart_needs_no_monitoring_by_default():
    assert not [name for kind, name in render() if kind in ("PodMonitor", "PrometheusRule") or "dashboard" in name]


@pytest.mark.parametrize("traces", ["tempo", "jaeger"])
def test_the_chart_ships_the_dashboards_for_the_chosen_store(traces):
    objects = render("dashboards.enabled=true", f"dashboards.traces={traces}", "dashboards.namespace=grafana")
    shipped = objects["ConfigMap", "outrider-dashboards"]
    assert (shipped["metadata"]["namespace"], shipped["metadata"]["labels"]["grafana_dashboard"]) == ("grafana", "1")
    assert list(map(json.loads, shipped["data"].values())) == [dashboard("overview"), dashboard(f"traces-{traces}")]


def test_the_chart_ships_the_alerts_and_a_monitor_that_finds_the_operator():
    objects = render("alerts=true", "podMonitor=true", "labels.release=stack", "interval=10s")
    rule, monitor = objects["PrometheusRule", "outrider"], objects["PodMonitor", "outrider-operator"]
    assert rule["spec"] == yaml.safe_load(ALERTS.read_text())
    assert rule["metadata"]["labels"]["release"] == monitor["metadata"]["labels"]["release"] == "stack"
    pod = objects["Deployment", "outrider-operator"]["spec"]["template"]
    [endpoint] = monitor["spec"]["podMetricsEndpoints"]
    assert monitor["spec"]["selector"]["matchLabels"].items() <= pod["metadata"]["labels"].items()
    assert endpoint["port"] in [port["name"] for port in pod["spec"]["containers"][0]["ports"]]
    assert endpoint["interval"] == "10s"
