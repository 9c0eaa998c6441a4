"""Runs a dashboard's JSON against a real Prometheus, filling in variables as Grafana does.

Follows Grafana's "Prometheus template variables" and "Variable syntax" pages, and its data source's escaping.
"""

import math
import re
from dataclasses import dataclass

from tokenpager.clients.prometheus import Prometheus
from tokenpager.monitors import boards
from tokenpager.render import grafana
from tokenpager.units import parse_duration

ALL = "$__all"
SETS = {
    "portable": (boards.portable_boards, grafana.portable),
    "recorded": (boards.recorded_boards, grafana.recorded),
}
# Grafana asks for about one point per pixel of a panel's width.
POINTS = 800

_VARIABLE = re.compile(r"\$(\w+)|\$\{(\w+)\}|\[\[(\w+)\]\]")
_LABEL_VALUES = re.compile(r"label_values\((?:(.+),\s*)?([a-zA-Z_$][a-zA-Z0-9_]*)\)\s*")


@dataclass(frozen=True)
class Line:
    """One series as a panel shows it."""

    name: str
    labels: dict
    points: tuple
    ref_id: str

    @property
    def value(self):
        return self.points[-1][1]


def escaped(value):
    """A regex that matches the value, as it is written inside a PromQL string."""
    return re.sub(r"[$^*{}\[\]+?.()|]", r"\\\\\g<0>", value.replace("\\", "\\" * 4))


def variable_text(variable, selected):
    values = [selected] if isinstance(selected, str) else list(selected)
    if not (variable.get("multi") or variable.get("includeAll")):
        return values[0]
    if ALL in values:
        return variable["allValue"]
    return escaped(values[0]) if len(values) == 1 else f"({'|'.join(map(escaped, values))})"


def panels_of(dashboard):
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def _annotation_text(annotation):
    tags = (f"{{{{{label}}}}}" for label in annotation["tagKeys"].split(","))
    return " ".join([annotation["titleFormat"], annotation["textFormat"], *tags])


class Viewer:
    """One dashboard, open on a time range. `selected` maps variables to a value or a list; the rest keep defaults."""

    def __init__(self, dashboard, prometheus, start, end, **selected):
        self.dashboard, self.start, self.end = dashboard, int(start), int(end)
        self.prometheus = Prometheus(prometheus) if isinstance(prometheus, str) else prometheus
        self.variables = {v["name"]: v for v in dashboard["templating"]["list"] if v["type"] != "datasource"}
        assert set(selected) <= set(self.variables), f"no such variable in {dashboard['uid']}: {selected}"
        self.selected = {name: selected.get(name, v["current"]["value"]) for name, v in self.variables.items()}

    def step(self, min_step, points=POINTS):
        return max(int(parse_duration(min_step)), math.ceil((self.end - self.start) / points))

    def interpolate(self, text, min_step="15s", points=POINTS, **overrides):
        step, scrape, seconds = self.step(min_step, points), int(parse_duration(min_step)), self.end - self.start
        known = {
            "__interval": f"{step}s",
            "__interval_ms": str(step * 1000),
            "__range": f"{seconds}s",
            "__range_s": str(seconds),
            "__rate_interval": f"{max(step + scrape, 4 * scrape)}s",
            **{name: variable_text(self.variables[name], value) for name, value in (self.selected | overrides).items()},
        }

        def filled(match):
            name = next(filter(None, match.groups()))
            # Grafana leaves what is not a variable alone, such as label_replace's $1.
            assert name in known or name.isdigit(), f"{match[0]} is not a variable of {self.dashboard['uid']}"
            return known.get(name, match[0])

        return _VARIABLE.sub(filled, text)

    def options(self, name):
        """What a query variable offers."""
        among, label = _LABEL_VALUES.fullmatch(self.interpolate(self.variables[name]["query"])).groups()
        found = self.prometheus.api(f"label/{label}/values", {"match[]": among, "start": self.start, "end": self.end})
        return sorted(found or ())

    def requests(self, panel):
        """(target, API route, parameters) for each query that the panel sends, repeats included."""
        copies, points = [{}], panel.get("maxDataPoints", POINTS)
        if name := panel.get("repeat"):
            chosen = [self.selected[name]] if isinstance(self.selected[name], str) else self.selected[name]
            copies = [{name: value} for value in (self.options(name) if ALL in chosen else chosen)] or copies
        for overrides in copies:
            for target in panel["targets"]:
                query = self.interpolate(target["expr"], target["interval"], points, **overrides)
                if target["instant"]:
                    yield target, "query", {"query": query, "time": self.end}
                else:
                    yield target, "query_range", self._over_range(query, self.step(target["interval"], points))

    def _over_range(self, query, step):
        return {"query": query, "start": self.start // step * step, "end": self.end // step * step, "step": step}

    def _lines(self, route, params, name, ref_id):
        data = self.prometheus.api(route, params, "POST")
        for found in data["result"]:
            points = [(at, float(value)) for at, value in found.get("values") or [found["value"]]]
            # Grafana draws nothing for NaN.
            if drawn := tuple(point for point in points if not math.isnan(point[1])):
                labels = found["metric"]
                text = re.sub(r"\{\{\s*(.+?)\s*\}\}", lambda match, labels=labels: labels.get(match[1], ""), name)
                yield Line(" ".join(text.split()), labels, drawn, ref_id)

    def lines(self, panel):
        """What a panel, given as itself or by title, shows. Any query error raises."""
        if isinstance(panel, str):
            (panel,) = [found for found in panels_of(self.dashboard) if found["title"].partition(": $")[0] == panel]
        return [
            line
            for target, route, params in self.requests(panel)
            for line in self._lines(route, params, target["legendFormat"], target["refId"])
        ]

    def last(self, panel):
        """Each line's last value, by its name in the legend."""
        lines = self.lines(panel)
        assert len({line.name for line in lines}) == len(lines), f"legends repeat: {[line.name for line in lines]}"
        return {line.name: line.value for line in lines}

    def annotation_requests(self):
        for annotation in self.dashboard["annotations"]["list"]:
            query = self.interpolate(annotation["expr"], annotation["step"])
            yield annotation, "query_range", self._over_range(query, self.step(annotation["step"]))

    def annotations(self):
        """The marks on the charts, by the annotation's name. Grafana ignores values that are not above zero."""
        return {
            annotation["name"]: [
                line
                for line in self._lines(route, params, _annotation_text(annotation), "")
                if any(value > 0 for _, value in line.points)
            ]
            for annotation, route, params in self.annotation_requests()
        }

    def run(self):
        """Sends every variable, annotation and panel query; gives each panel's lines, in order."""
        for name, variable in self.variables.items():
            if variable["type"] == "query":
                self.options(name)
        self.annotations()
        return [self.lines(panel) for panel in panels_of(self.dashboard)]


@dataclass(frozen=True)
class Survey:
    """Panels as "board: title". Each test lists, by hand, those that its servers cannot fill."""

    filled: list
    empty: list

    @property
    def empty_of_the_engine(self):
        """Without the panels that need a GPU exporter, the probe, alert rules or Prometheus's own metrics."""
        return {title for title in self.empty if not re.search("^gpus|^monitoring|version|alerts|probe", title)}


def survey(plan, which, prometheus, start, end):
    """Runs every query of the "portable" or "recorded" set.

    Tiles show the moment `end`, so requests must have finished in the two minutes before it.
    """
    result = Survey([], [])
    for stem, dashboard in SETS[which][1](plan).items():
        for panel, lines in zip(panels_of(dashboard), Viewer(dashboard, prometheus, start, end).run(), strict=True):
            (result.filled if lines else result.empty).append(f"{stem}: {panel['title']}")
    return result
