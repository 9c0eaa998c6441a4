"""What each type of panel shows for its queries' results, as the JSON that static/board.js draws."""

import math
from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

from tokenpager.live.html import Chart, Line, Threshold, quantity
from tokenpager.live.view.fields import Field, colour_of
from tokenpager.live.view.queries import BoardQueries, Json, Result, filled

Content = dict[str, Any]
Row = dict[str, float | str]


def content(board: BoardQueries, panel: Json, results: Sequence[Result]) -> Content:
    return _TYPES[panel["type"]](board, panel, results)


def _stat(board: BoardQueries, panel: Json, results: Sequence[Result]) -> Content:
    coloured = {"background": True, "none": False}[panel["options"]["colorMode"]]
    tiles = []
    for result in results:
        text, colour = Field(panel["fieldConfig"], result.name, "number").shown(result.value)
        tiles.append({"name": result.name, "text": text, "colour": colour if coloured else ""})
    return {"tiles": tiles}


def _chart(board: BoardQueries, panel: Json, lines: Sequence[Line], **settings: Any) -> Content:
    step = max(request.step for _, request in board.requests(panel))
    chart = Chart(board.text(panel["title"]), lines, step=step, x_range=(board.start, board.end), **settings)
    return {"chart": chart.data()}


def _timeseries(board: BoardQueries, panel: Json, results: Sequence[Result]) -> Content:
    def line(result: Result) -> Line:
        field = Field(panel["fieldConfig"], result.name, "number")
        dashed, fixed = field.setting("custom.lineStyle"), field.setting("color").get("fixedColor")
        return Line(result.name, result.points, "dashed" if dashed else "line", fixed and colour_of(fixed))

    shared = Field(panel["fieldConfig"])
    steps = {"dashed": shared.steps, "off": []}[shared.setting("custom.thresholdsStyle.mode")]
    return _chart(
        board,
        panel,
        [line(result) for result in results],
        unit=shared.setting("unit"),
        decimals=shared.setting("decimals"),
        top=shared.setting("custom.axisSoftMax"),
        kind={"normal": "stacked", "none": "plain"}[shared.setting("custom.stacking.mode")],
        thresholds=[Threshold(value, colour=colour) for value, colour in steps],
    )


def _state_timeline(board: BoardQueries, panel: Json, results: Sequence[Result]) -> Content:
    lines = [Line(result.name, result.points) for result in reversed(results)]  # a chart's rows go upwards
    return _chart(board, panel, lines, kind="states", states=Field(panel["fieldConfig"]).words)


def _heatmap(board: BoardQueries, panel: Json, results: Sequence[Result]) -> Content:
    """Prometheus's buckets are cumulative, so a row is its bucket less the one below."""
    options, rows = panel["options"], []
    below: dict[float, float] = {}
    for bucket in sorted(results, key=lambda result: float(result.name)):
        own = [(at, value - below.get(at, 0)) for at, value in bucket.points]
        shown = [(at, value if value > options["filterValues"]["le"] else None) for at, value in own]
        edge = float(bucket.name)
        rows.append(Line("higher" if math.isinf(edge) else f"≤ {quantity(edge, options['yAxis']['unit'])}", shown))
        below |= bucket.points
    return _chart(board, panel, rows, kind="heatmap", unit=options["cellValues"]["unit"])


def _table(board: BoardQueries, panel: Json, results: Sequence[Result]) -> Content:
    several = len({result.ref_id for result in results}) > 1
    rows: list[Row] = [
        {**dict(sorted(result.labels.items())), f"Value #{result.ref_id}" if several else "Value": result.value}
        for result in results
    ]
    for transformation in panel["transformations"]:
        rows = _TRANSFORMATIONS[transformation["id"]](rows, transformation["options"])
    fields = [
        Field(panel["fieldConfig"], name, "string" if any(isinstance(r[name], str) for r in rows) else "number")
        for name in rows[0]
    ]
    for order in panel["options"]["sortBy"]:
        name = order["displayName"]
        rows.sort(key=lambda row: (row.get(name) is not None, row.get(name) or 0), reverse=order["desc"])
    return {
        "columns": [{"name": field.name, "type": field.type} for field in fields],
        "rows": [[_cell(field, row[field.name]) for field in fields] for row in rows],
    }


def _cell(field: Field, value: float | str | None) -> Content:
    text, colour = field.shown(value)
    coloured = {"auto": False, "color-text": True}[field.setting("custom.cellOptions")["type"]]
    links = [filled(link["url"], {"__value.raw": quote(str(value), safe="")}) for link in field.setting("links") or ()]
    order = value if isinstance(value, str) or (value is not None and math.isfinite(value)) else None
    return {"text": text, "order": order, "colour": colour if coloured else "", "link": next(iter(links), None)}


def _merge(rows: Sequence[Row], _: Json) -> list[Row]:
    """Rows of different queries that have the same labels become one."""
    merged: dict[frozenset[tuple[str, str]], Row] = {}
    for row in rows:
        labels = frozenset((name, value) for name, value in row.items() if isinstance(value, str))
        merged.setdefault(labels, {}).update(row)
    return list(merged.values())


def _organize(rows: Sequence[Row], options: Json) -> list[Any]:
    """Hides, orders and renames columns. Every row gets every column."""
    hidden, places, renamed = options["excludeByName"], options["indexByName"], options["renameByName"]
    names = dict.fromkeys(name for row in rows for name in row if not hidden.get(name))
    ordered = sorted(names, key=lambda name: places.get(name, math.inf))
    return [{renamed.get(name, name): row.get(name) for name in ordered} for row in rows]


_TRANSFORMATIONS: dict[str, Callable[[Sequence[Row], Json], list[Row]]] = {"merge": _merge, "organize": _organize}
_TYPES: dict[str, Callable[[BoardQueries, Json, Sequence[Result]], Content]] = {
    "stat": _stat,
    "timeseries": _timeseries,
    "state-timeline": _state_timeline,
    "heatmap": _heatmap,
    "table": _table,
}
