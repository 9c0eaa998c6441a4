"""The JSON against Grafana's own types, units and display code."""

import copy
import json
import re
import subprocess

import pytest

from tests.boards.specs import every_dashboard
from tests.support.panels import Line, panels_of

# (panel type, path, wrong value)
MISTAKES = [
    ("heatmap", ("options", "calculat"), False),
    ("timeseries", ("options", "legend", "displayMode"), "tabel"),
    ("timeseries", ("fieldConfig", "defaults", "custom", "lineWidth"), "1"),
    ("timeseries", ("fieldConfig", "overrides", 1, "properties", 0, "id"), "custom.lineStile"),
    ("stat", ("options", "colorMode"), "backdrop"),
    ("stat", ("targets", 0, "format"), "timeseries"),
    ("table", ("fieldConfig", "defaults", "custom", "cellOptions", "type"), "automatic"),
    ("table", ("cacheTimeout",), None),
]


def first_panel(kind=None, title=None):
    panels = (panel for dashboard in every_dashboard().values() for panel in panels_of(dashboard))
    return next(panel for panel in panels if panel["type"] == kind or panel["title"] == title)


def mistaken(kind, path, value):
    panel = holder = copy.deepcopy(first_panel(kind))
    for key in path[:-1]:
        holder = holder[key]
    holder[path[-1]] = value
    return panel


@pytest.fixture(scope="module")
def type_errors(grafana_packages, tmp_path_factory):
    """The messages of one run of tsc over every dashboard and the planted mistakes, by their subject."""
    values = {}
    for path, dashboard in every_dashboard().items():
        values[path] = ("Dashboard", {key: value for key, value in dashboard.items() if key != "panels"})
        for panel in dashboard["panels"]:
            kind = panel["type"].replace("-", "")
            values[f"{path} {panel['title']} {panel['id']}"] = (kind, panel)
            if "options" in panel:
                values[f"Grafana 10 {json.dumps(panel['options'])}"] = (f"{kind}10", panel["options"])
    values |= {f"mistake {n}": (mistake[0], mistaken(*mistake)) for n, mistake in enumerate(MISTAKES)}
    values["mistake for Grafana 10"] = ("stat10", {"textMode": "valeu"})
    lines = [f"const v{n}: types.{kind} = {json.dumps(value)};" for n, (kind, value) in enumerate(values.values())]
    source = tmp_path_factory.mktemp("types") / "dashboards.ts"
    source.write_text(
        "\n".join([f"import type * as types from {json.dumps(str(grafana_packages / 'types'))};", *lines])
    )
    flags = "--strict --noEmit --skipLibCheck --lib es2020 --module esnext --moduleResolution bundler --pretty false"
    command = ["node", grafana_packages / "node_modules/typescript/bin/tsc", *flags.split(), source]
    output = subprocess.run(command, capture_output=True, text=True, cwd=source.parent).stdout
    names = list(values)
    errors = re.findall(r"^(\S+)\((\d+),\d+\): (.*)", output, re.MULTILINE)
    return {names[int(line) - 2] if file == source.name else file: message for file, line, message in errors}


def test_every_dashboard_and_panel_has_grafanas_types(type_errors):
    assert {name: message for name, message in type_errors.items() if not name.startswith("mistake")} == {}


def test_the_type_check_catches_wrong_options(type_errors):
    expected = {f"mistake {n}" for n in range(len(MISTAKES))} | {"mistake for Grafana 10"}
    assert {name for name in type_errors if name.startswith("mistake")} == expected


def units_in(value):
    if isinstance(value, dict):
        if "unit" in value or value.get("id") == "unit":
            yield value.get("unit") or value["value"]
        value = list(value.values())
    for item in value if isinstance(value, list) else ():
        yield from units_in(item)


def test_every_unit_is_grafanas(display):
    known = set(display("units"))
    assert "percentunit" in known and "tokens" not in known
    used = set(units_in(list(every_dashboard().values())))
    assert {unit for unit in used if not unit.startswith("suffix:")} <= known
    assert display("format", unit="suffix:tok/s", value=35) == "35 tok/s"


def test_a_tile_without_data_gives_the_cause_and_has_no_colour_of_health(display):
    healthy = display("colours", names=["green", "blue"])
    for dashboard in every_dashboard().values():
        for panel in (panel for panel in panels_of(dashboard) if panel["type"] == "stat"):
            (shown,) = display("tile", panel=panel)
            assert shown["text"] == panel["fieldConfig"]["defaults"]["noValue"]
            assert shown.get("colour") not in healthy


@pytest.mark.parametrize(
    ("title", "value", "text", "colour"),
    [
        ("Failed now", 0.2, "20%", "red"),
        ("Error budget left", 0.9, "90%", "green"),
        ("Error budget left", 0.1, "10%", "orange"),
        ("Error budget left", -28, "-2800%", "red"),
        ("Replicas up", 0, "0", "red"),
        ("Answers against the baseline", -1, "Not compared yet", "yellow"),
    ],
)
def test_tiles_show_values_in_words_and_colours(display, title, value, text, colour):
    shown = display("tile", [Line("smol", {}, ((0, value),), "A")], panel=first_panel(title=title))
    assert shown == [{"name": "smol", "text": text, "colour": display("colours", names=[colour])[0]}]


def test_no_failure_is_not_green_as_a_hang_has_none(display):
    (shown,) = display("tile", [Line("smol", {}, ((0, 0),), "A")], panel=first_panel(title="Failed now"))
    assert (shown["text"], shown["colour"]) == ("0%", "#00000000")


def test_only_bounds_are_dashed(display):
    (override,) = [o for o in first_panel("timeseries")["fieldConfig"]["overrides"] if "lineStyle" in json.dumps(o)]
    names = ["a p95", "a p95 at most", "a p99 at least", "model at most p50", "a mean"]
    lines = [Line(name, {}, ((0, 1),), "A") for name in names]
    assert display("matched", lines, matcher=override["matcher"]) == ["a p95 at most", "a p99 at least"]
