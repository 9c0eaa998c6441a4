"""The viewer must honour everything that a board says. These tests watch which parts of the JSON it reads."""

import copy
import json
import re
from contextlib import nullcontext

import pytest

from tests.boards.specs import every_dashboard
from tokenpager.clients.prometheus import Series
from tokenpager.live.view.server import ViewServer
from tokenpager.live.view.shipped import Shipped

ANYTHING = object()
SOURCE = {"datasource.type": "prometheus", "datasource.uid": "${datasource}"}
TARGET = {f"targets.{key}": value for key, value in SOURCE.items()} | {"targets.editorMode": "code"}
PANEL = SOURCE | TARGET | {"gridPos.y": ANYTHING, "repeatDirection": "v"}  # panels are listed in the order of y
RANGED = PANEL | {"targets.range": True, "targets.format": "time_series"}
DEFAULTS = "fieldConfig.defaults"
OVERRIDE = "fieldConfig.overrides.properties"

# Settings that the viewer does not read, each with the one value that matches what it always does.
FIXED = {
    "dashboard": {
        "description": ANYTHING,
        "editable": ANYTHING,
        "schemaVersion": ANYTHING,
        "tags": ANYTHING,
        "graphTooltip": 1,
        "timezone": "browser",
        **{f"annotations.list.{key}": value for key, value in SOURCE.items()},
        # The tabs are the links: test_pages.py compares them.
        "links.url": ANYTHING,
        "links.title": ANYTHING,
        "links.icon": ANYTHING,
        "links.type": "link",
        "links.tooltip": "",
        "links.asDropdown": False,
        "links.targetBlank": False,
        "links.includeVars": True,
        "links.keepTime": True,
    },
    "datasource": dict.fromkeys(
        ("name", "label", "current.text", "current.value", "hide", "includeAll", "multi", "query", "refresh", "sort"),
        ANYTHING,  # there is one Prometheus
    ),
    "query": SOURCE | {"current.text": "All", "includeAll": True, "multi": True, "refresh": 2, "sort": 1},
    "textbox": {"current.text": "0", "query": "0"},
    "row": {"gridPos.y": ANYTHING, "collapsed": False},
    "stat": RANGED
    | {
        "targets.range": False,
        f"{DEFAULTS}.color.mode": "thresholds",
        f"{DEFAULTS}.mappings.type": "value",
        f"{DEFAULTS}.mappings.options.*.index": ANYTHING,
        f"{DEFAULTS}.thresholds.mode": "absolute",
        "options.graphMode": "none",
        "options.justifyMode": "center",
        "options.orientation": "auto",
        "options.percentChangeColorMode": "standard",
        "options.reduceOptions.calcs": "lastNotNull",
        "options.reduceOptions.fields": "",
        "options.reduceOptions.values": False,
        "options.showPercentChange": False,
        "options.textMode": "value_and_name",
        "options.wideLayout": False,
    },
    "timeseries": RANGED
    | {
        f"{DEFAULTS}.color.mode": "palette-classic",
        f"{DEFAULTS}.custom.axisSoftMin": 0,
        f"{DEFAULTS}.custom.drawStyle": "line",
        f"{DEFAULTS}.custom.fillOpacity": {0, 50},  # a stack is filled
        f"{DEFAULTS}.custom.lineWidth": 1,
        f"{DEFAULTS}.custom.showPoints": "auto",
        f"{DEFAULTS}.custom.spanNulls": False,
        f"{DEFAULTS}.custom.stacking.group": "A",
        f"{DEFAULTS}.thresholds.mode": "absolute",
        f"{OVERRIDE}.noValue": "-",  # the tooltip leaves gaps out
        f"{OVERRIDE}.color.mode": "fixed",
        f"{OVERRIDE}.custom.lineStyle.fill": "dash",
        f"{OVERRIDE}.custom.lineStyle.dash": ANYTHING,
        "options.legend.displayMode": "list",
        "options.legend.placement": "bottom",
        "options.legend.showLegend": True,
        "options.tooltip.mode": "multi",
        "options.tooltip.sort": "desc",
    },
    "state-timeline": RANGED
    | {
        f"{DEFAULTS}.unit": ANYTHING,  # every value is a word
        f"{DEFAULTS}.color.mode": "fixed",
        f"{DEFAULTS}.color.fixedColor": "#6e7079",  # of a value that has no word
        f"{DEFAULTS}.custom.fillOpacity": 80,
        f"{DEFAULTS}.custom.lineWidth": 0,
        f"{DEFAULTS}.mappings.type": "value",
        f"{DEFAULTS}.mappings.options.*.index": ANYTHING,
        "fieldConfig.overrides.matcher.id": "byType",
        "fieldConfig.overrides.matcher.options": "number",
        f"{OVERRIDE}.id": "noValue",
        f"{OVERRIDE}.noValue": "-",
        "options.alignValue": "left",
        "options.legend.displayMode": "list",
        "options.legend.placement": "bottom",
        "options.legend.showLegend": True,
        "options.mergeValues": True,
        "options.rowHeight": 0.8,
        "options.showValue": "auto",
        "options.tooltip.mode": "single",
        "options.tooltip.sort": "none",
    },
    "heatmap": RANGED
    | {
        "targets.format": "heatmap",
        f"{DEFAULTS}.unit": ANYTHING,  # Grafana too takes the units from the options
        "options.calculate": False,
        "options.cellGap": 1,
        "options.color.exponent": 0.5,
        "options.color.fill": "dark-orange",
        "options.color.mode": "scheme",
        "options.color.reverse": False,
        "options.color.scale": "exponential",
        "options.color.scheme": "Oranges",
        "options.color.steps": 64,
        "options.exemplars.color": ANYTHING,  # no query asks for any
        "options.legend.show": True,
        "options.rowsFrame.layout": "le",
        "options.showValue": "never",
        "options.tooltip.mode": "single",
        "options.tooltip.yHistogram": False,
        "options.yAxis.axisPlacement": "left",
    },
    "table": PANEL
    | {
        "targets.format": "table",
        "targets.range": False,
        f"{DEFAULTS}.custom.align": "auto",
        f"{DEFAULTS}.custom.inspect": False,
        f"{OVERRIDE}.color.mode": "fixed",
        f"{OVERRIDE}.color.fixedColor": "text",
        f"{OVERRIDE}.links.title": ANYTHING,
        f"{OVERRIDE}.mappings.type": "value",
        f"{OVERRIDE}.mappings.options.*.index": ANYTHING,
        "options.cellHeight": "sm",
        "options.frameIndex": 0,
        "options.showHeader": True,
    },
}
# The base step is the colour of no data, which the viewer replaces by the reason.
BASE_STEPS = ({"color": "#6e7079", "value": None}, {"color": "transparent", "value": None})
# Objects whose keys are values or column names.
KEYED = ("mappings.options", "excludeByName", "indexByName", "renameByName")


class Watched(dict):
    """Adds the path of each key that is read to `read`. Paths have no list positions."""

    def __init__(self, data, path, read):
        self.paths = {key: path_of(path, data, key) for key in data}
        self.read = read
        super().__init__({key: watched(value, self.paths[key], read) for key, value in data.items()})

    def __getitem__(self, key):
        self.read.add(self.paths[key])
        return super().__getitem__(key)

    def get(self, key, default=None):
        self.read.add(self.paths.get(key))
        return super().get(key, default)

    def items(self):
        return [(key, self[key]) for key in self]


def path_of(path, holder, key):
    if path[-1].endswith(KEYED):
        key = "*"
    if path[-1] in ("panels", "templating.list") and path[0] == "dashboard":
        return holder["type"], key
    if path[-1] == OVERRIDE and key == "value":
        key = holder["id"]
    return path[0], f"{path[1]}.{key}".lstrip(".")


def watched(value, path, read):
    if isinstance(value, list):
        return [watched(item, path, read) for item in value]
    return Watched(value, path, read) if isinstance(value, dict) else value


def settings(value, path):
    if isinstance(value, list):
        yield from (found for item in value if item not in BASE_STEPS for found in settings(item, path))
    elif isinstance(value, dict):
        yield from (found for key, item in value.items() for found in settings(item, path_of(path, value, key)))
    else:
        yield path, value


class Canned:
    """Answers every query alike, since only the viewer's reading of the JSON is in question here."""

    warnings = ()

    def __init__(self, has_data):
        self.has_data = has_data

    def query(self, expr, *_):
        labels = {"le": "1", "alertname": "EngineStalled", "severity": "page", "bound": "at most", "state": "stalled"}
        return [Series(labels, ((0, 1),)), Series(labels | {"le": "2", "x": "y"}, ((0, 1),))] if self.has_data else []

    query_range = query

    def api(self, *_):
        return ["a", "b"]


def ignored(dashboards):
    """The settings that the viewer neither reads nor has as fixed behaviour."""
    read, root = set(), ("dashboard", "")
    for dashboard in dashboards:
        boards = {dashboard["uid"]: watched(dashboard, root, read)}
        for has_data in (True, False):
            server = ViewServer("127.0.0.1", 0, Shipped(boards.copy), lambda data=has_data: nullcontext(Canned(data)))
            with server:
                server.answer(f"/d/{dashboard['uid']}", {})
                lines = server.answer(f"/api/d/{dashboard['uid']}", {}).parts
                assert json.loads(list(lines)[-1])["type"] == "done"
    found = set()
    for (kind, key), value in (setting for dashboard in dashboards for setting in settings(dashboard, root)):
        fixed = FIXED.get(kind, {}).get(key, ())
        allowed = fixed is ANYTHING or value == fixed or (isinstance(fixed, set) and value in fixed)
        if not allowed and ((kind, key) not in read or fixed != ()):
            found.add(f"{kind} {key} = {value!r}")
    return sorted(found)


def test_the_viewer_honours_every_setting_of_every_board():
    assert ignored([board for path, board in every_dashboard().items() if "/engines/" not in path]) == []


def test_every_variable_in_a_query_is_one_that_the_viewer_fills():
    built_in = {"__interval", "__interval_ms", "__range", "__range_s", "__rate_interval", "__value", "__all"}
    for path, dashboard in every_dashboard().items():
        own = {variable["name"] for variable in dashboard["templating"]["list"]}
        assert set(re.findall(r"\$\{?([A-Za-z_]\w*)", json.dumps(dashboard))) <= built_in | own, path


@pytest.mark.parametrize(
    ("change", "complaint"),
    [
        (lambda panel: panel["options"]["legend"].update(placement="right"), "options.legend.placement = 'right'"),
        (lambda panel: panel["fieldConfig"]["defaults"].update(max=1), "fieldConfig.defaults.max = 1"),
        (lambda panel: panel.update(timeShift="1d"), "timeShift = '1d'"),
        (
            lambda panel: panel["fieldConfig"]["overrides"][0]["properties"].append({"id": "min", "value": 5}),
            f"{OVERRIDE}.min = 5",
        ),
    ],
)
def test_a_setting_that_the_viewer_would_ignore_is_caught(change, complaint):
    board = copy.deepcopy(every_dashboard()["simple/dashboards/recorded/scheduler.json"])
    before = ignored([board])
    change(next(panel for panel in board["panels"] if panel["type"] == "timeseries"))
    assert set(ignored([board])) - set(before) == {f"timeseries {complaint}"}
