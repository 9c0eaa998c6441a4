"""A dashboard's queries: variables filled in, and steps chosen, as Grafana's Prometheus data source does."""

import math
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Self

from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import UserError
from tokenpager.promql import escape_regex, quote
from tokenpager.units import parse_duration

Json = Mapping[str, Any]
Selection = Mapping[str, Sequence[str]]  # the values of variables, by name

ALL = "$__all"
# Grafana asks for a point for each pixel. This is a 24th of a desktop's window.
_PIXELS_IN_A_COLUMN = 66
_ROUND_STEPS = (1, 2, 5, 10, 15, 20, 30, *(60 * m for m in (1, 2, 5, 10, 15, 20, 30, 60, 120, 180, 360, 720, 1440)))
_VARIABLE = re.compile(r"\$(\w+)|\$\{([\w.]+)\}|\[\[(\w+)\]\]")
_LABEL_VALUES = re.compile(r"label_values\((.+), *(\w+)\)", re.DOTALL)


@dataclass(frozen=True)
class Request:
    query: str
    start: int
    end: int
    step: int  # 0 for the instant `end`


@dataclass(frozen=True)
class Result:
    """One series, with its name in the legend."""

    name: str
    labels: Mapping[str, str]
    points: tuple[tuple[float, float], ...]
    ref_id: str

    @property
    def value(self) -> float:
        return self.points[-1][1]


@dataclass(frozen=True)
class Event:
    """A stretch of time that an annotation marks."""

    start: float
    end: float
    text: str


def panels_of(dashboard: Json) -> list[Json]:
    return [panel for panel in dashboard["panels"] if panel["type"] != "row"]


def filled(text: str, values: Mapping[str, str]) -> str:
    """What is not a variable, such as label_replace's $1, stays as it is."""
    return _VARIABLE.sub(lambda found: values.get(found[1] or found[2] or found[3], found[0]), text)


class BoardQueries:
    """One dashboard on one time range. Variables that `selected` leaves out keep their defaults."""

    def __init__(
        self, dashboard: Json, prometheus: Prometheus, start: float, end: float, selected: Selection | None = None
    ) -> None:
        self.dashboard, self.prometheus, self.start, self.end = dashboard, prometheus, int(start), int(end)
        self.variables = {v["name"]: v for v in dashboard["templating"]["list"] if v["type"] != "datasource"}
        self.selected = {
            name: list((selected or {}).get(name) or _listed(variable["current"]["value"]))
            for name, variable in self.variables.items()
        }
        self._in_promql = {name: _in_promql(self.variables[name], values) for name, values in self.selected.items()}

    def selecting(self, selected: Selection) -> Self:
        return type(self)(self.dashboard, self.prometheus, self.start, self.end, selected)

    def options(self, name: str) -> list[str]:
        """What a variable offers, given the others."""
        ((among, label),) = _LABEL_VALUES.findall(filled(self.variables[name]["query"], self._in_promql))
        within = {"match[]": among, "start": self.start, "end": self.end}
        return sorted(self.prometheus.api(f"label/{label}/values", within) or ())

    def copies(self, panel: Json) -> list[Self]:
        """The selections with which a panel is drawn: several if it repeats for a variable."""
        if not (name := panel.get("repeat")):
            return [self]
        values = self.options(name) if ALL in self.selected[name] else self.selected[name]
        return [self.selecting(self.selected | {name: [value]}) for value in values] or [self]

    def text(self, template: str) -> str:
        """A title, with the selection in it."""
        return filled(template, {name: "All" if ALL in v else " + ".join(v) for name, v in self.selected.items()})

    def requests(self, panel: Json) -> Iterator[tuple[Json, Request]]:
        points = panel.get("maxDataPoints") or panel["gridPos"]["w"] * _PIXELS_IN_A_COLUMN
        for target in panel["targets"]:
            yield target, self._request(target["expr"], target["interval"], points, target["instant"])

    def results(self, panel: Json) -> list[Result]:
        return [
            Result(_legend(target["legendFormat"], labels), labels, points, target["refId"])
            for target, request in self.requests(panel)
            for labels, points in self._run(request)
        ]

    def annotation_request(self, annotation: Json) -> Request:
        return self._request(annotation["expr"], annotation["step"], 24 * _PIXELS_IN_A_COLUMN, instant=False)

    def events(self, annotation: Json) -> list[Event]:
        """Consecutive steps with a value above zero are one event."""
        request, events = self.annotation_request(annotation), []
        for labels, points in self._run(request):
            tags = [labels[key] for key in annotation.get("tagKeys", "").split(",") if key in labels]
            text = " ".join([_expanded(annotation[key], labels) for key in ("titleFormat", "textFormat")] + tags)
            stretches: list[list[float]] = []
            for at in (at for at, value in points if value > 0):
                if stretches and at - stretches[-1][1] <= request.step:
                    stretches[-1][1] = at
                else:
                    stretches.append([at, at])
            events += [Event(start, end, " ".join(text.split())) for start, end in stretches]
        return events

    def _request(self, expr: str, min_step: str, points: int, instant: bool) -> Request:
        seconds, least = self.end - self.start, int(parse_duration(min_step))
        step = max(least, min(_ROUND_STEPS, key=lambda round_step: abs(round_step - seconds / points)))
        built_in = {
            "__interval": f"{step}s",
            "__interval_ms": str(step * 1000),
            "__range": f"{seconds}s",
            "__range_s": str(seconds),
            "__rate_interval": f"{max(step + least, 4 * least)}s",
        }
        query = filled(expr, self._in_promql | built_in)
        if instant:
            return Request(query, self.end, self.end, 0)
        return Request(query, self.start // step * step, self.end // step * step, step)

    def _run(self, request: Request) -> Iterator[tuple[Mapping[str, str], tuple[tuple[float, float], ...]]]:
        if request.step:
            found = self.prometheus.query_range(request.query, request.start, request.end, request.step)
        else:
            found = self.prometheus.query(request.query, request.end)
        for series in found:
            if points := tuple(point for point in series.points if not math.isnan(point[1])):
                yield series.labels, points


def _listed(value: str | Sequence[str]) -> Sequence[str]:
    return [value] if isinstance(value, str) else value


def _in_promql(variable: Json, values: Sequence[str]) -> str:
    """Values come from the URL, so they never become syntax. Grafana itself lets quotes through."""
    if variable["type"] == "textbox":
        if not re.fullmatch(r"[0-9]{1,12}(\.[0-9]{0,12})?|\.[0-9]{1,12}", number := values[0].strip() or "0"):
            raise UserError(f"{variable['label']}: {values[0]} is not a number; write one such as 2.5")
        return number
    if ALL in values:
        return str(variable["allValue"])
    patterns = [quote(escape_regex(value))[1:-1] for value in values]
    return patterns[0] if len(patterns) == 1 else f"({'|'.join(patterns)})"


def _expanded(template: str, labels: Mapping[str, str]) -> str:
    return re.sub(r"\{\{\s*(.+?)\s*\}\}", lambda found: labels.get(found[1], ""), template)


def _legend(template: str, labels: Mapping[str, str]) -> str:
    return " ".join(_expanded(template, labels).split())
