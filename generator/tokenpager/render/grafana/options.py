"""The options and field settings of each kind of panel. Grafana 10 ignores the few that came later."""

from collections.abc import Mapping
from typing import Any

from tokenpager import names
from tokenpager.monitors.boards.model import Column, Panel, Tone
from tokenpager.render.grafana.text import plain
from tokenpager.render.grafana.units import unit_id

Data = dict[str, Any]

COLOURS: dict[Tone, str] = {
    "plain": "transparent",
    "good": "green",
    "neutral": "blue",
    "notice": "yellow",
    "warning": "orange",
    "bad": "red",
}
# A tile without data takes the colour of the lowest step, so that one is never green.
NO_DATA_COLOUR = "#6e7079"
# JSON has no infinity.
_LOWEST = -1e12


def ref_id(index: int) -> str:
    return (ref_id(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def settings(panel: Panel, currency: str) -> Data:
    """`options`, `fieldConfig` and `transformations`."""
    kinds = {"tile": _tile, "heatmap": _heatmap, "timeline": _timeline, "table": _table}
    build = kinds.get(panel.kind, _chart)
    defaults: Data = {"unit": unit_id(panel.unit, currency), "noValue": plain(panel.no_data_briefly or panel.no_data)}
    if panel.decimals is not None:
        defaults["decimals"] = panel.decimals
    return build(panel, defaults, currency)


def _steps(base: str, levels: tuple[tuple[float, Tone], ...]) -> Data:
    above = ({"color": COLOURS[tone], "value": max(value, _LOWEST)} for value, tone in levels)
    return {"mode": "absolute", "steps": [{"color": base, "value": None}, *above]}


def _override(matcher: str, option: str, properties: Data) -> Data:
    listed = [{"id": name, "value": value} for name, value in properties.items()]
    return {"matcher": {"id": matcher, "options": option}, "properties": listed}


def _mappings(words: Mapping[Any, tuple[str, Tone]]) -> list[Data]:
    options = {
        str(value): {"text": text, "color": COLOURS[tone], "index": index}
        for index, (value, (text, tone)) in enumerate(words.items())
    }
    return [{"type": "value", "options": options}] if options else []


def _tile(panel: Panel, defaults: Data, currency: str) -> Data:
    defaults |= {
        "color": {"mode": "thresholds"},
        "thresholds": _steps(NO_DATA_COLOUR, panel.levels or ((float("-inf"), "neutral"),)),
        "mappings": _mappings(panel.states),
    }
    options = {
        "colorMode": "background" if panel.states or panel.levels else "none",
        "graphMode": "none",
        "justifyMode": "center",
        "orientation": "auto",
        "percentChangeColorMode": "standard",
        "reduceOptions": {"calcs": ["lastNotNull"], "fields": "", "values": False},
        "showPercentChange": False,
        "textMode": "value_and_name",
        "wideLayout": False,
    }
    return {"options": options, "fieldConfig": {"defaults": defaults, "overrides": []}}


def _chart(panel: Panel, defaults: Data, currency: str) -> Data:
    stacked = panel.kind == "stack"
    defaults |= {
        "color": {"mode": "palette-classic"},
        "thresholds": _steps("transparent", panel.levels),
        "custom": {
            "axisSoftMin": 0,
            "drawStyle": "line",
            "fillOpacity": 50 if stacked else 0,
            "lineWidth": 1,
            "showPoints": "auto",
            "spanNulls": False,
            "stacking": {"mode": "normal" if stacked else "none", "group": "A"},
            "thresholdsStyle": {"mode": "dashed" if panel.levels else "off"},
        },
    }
    # Without a top, Grafana draws a line of zeros on an axis that reaches 100, which as a share reads 10,000%.
    if top := panel.top or (0.01 if panel.unit == "ratio" else None):
        defaults["custom"]["axisSoftMax"] = top
    overrides = [
        # Tooltips would repeat the whole no-data text for every gap.
        _override("byType", "number", {"noValue": "-"}),
        _override(
            "byRegexp",
            f"/.* (p[0-9]+ ({names.AT_MOST}|{names.AT_LEAST})|minimum)$/",
            {"custom.lineStyle": {"fill": "dash", "dash": [6, 6]}},
        ),
        *(
            _override("byRegexp", f"/^(.* )?{word}$/", {"color": {"mode": "fixed", "fixedColor": COLOURS[tone]}})
            for word, tone in panel.tones.items()
        ),
    ]
    options = {
        "legend": {"calcs": [], "displayMode": "list", "placement": "bottom", "showLegend": True},
        "tooltip": {"mode": "multi", "sort": "desc"},
    }
    return {"options": options, "fieldConfig": {"defaults": defaults, "overrides": overrides}}


def _heatmap(panel: Panel, defaults: Data, currency: str) -> Data:
    options = {
        "calculate": False,
        "cellGap": 1,
        "cellValues": {"unit": "suffix:/s"},
        "color": {
            "exponent": 0.5,
            "fill": "dark-orange",
            "mode": "scheme",
            "reverse": False,
            "scale": "exponential",
            "scheme": "Oranges",
            "steps": 64,
        },
        "exemplars": {"color": "red"},
        "filterValues": {"le": 1e-9},
        "legend": {"show": True},
        "rowsFrame": {"layout": "le"},
        "showValue": "never",
        "tooltip": {"mode": "single", "yHistogram": False},
        "yAxis": {"axisPlacement": "left", "unit": "none"},
    }
    return {"options": options, "fieldConfig": {"defaults": defaults, "overrides": []}}


def _timeline(panel: Panel, defaults: Data, currency: str) -> Data:
    defaults |= {
        # With colours from thresholds, Grafana would show their ranges in place of the words.
        "color": {"mode": "fixed", "fixedColor": NO_DATA_COLOUR},
        "mappings": _mappings(panel.states),
        "custom": {"fillOpacity": 80, "lineWidth": 0},
    }
    options = {
        "alignValue": "left",
        "legend": {"calcs": [], "displayMode": "list", "placement": "bottom", "showLegend": True},
        "mergeValues": True,
        "rowHeight": 0.8,
        "showValue": "auto",
        "tooltip": {"mode": "single", "sort": "none"},
    }
    # As on a chart, the no-data text is for an empty panel and not for a gap.
    overrides = [_override("byType", "number", {"noValue": "-"})]
    return {"options": options, "fieldConfig": {"defaults": defaults, "overrides": overrides}}


def _column(column: Column) -> Data:
    properties: Data = {}
    if column.link:
        properties["links"] = [{"title": "Open", "url": column.link}]
    if column.tones:
        properties["mappings"] = _mappings({text: (text, tone) for text, tone in column.tones.items()})
        properties["custom.cellOptions"] = {"type": "color-text"}
        properties["color"] = {"mode": "fixed", "fixedColor": "text"}
    return _override("byName", column.heading, properties)


def _table(panel: Panel, defaults: Data, currency: str) -> Data:
    # Grafana calls the value column `Value #A` only when several queries answered.
    columns = [(f"Value #{ref_id(index)}", query) for index, query in enumerate(panel.queries)]
    columns.append(("Value", panel.queries[0]))
    figures = {name: query.legend for name, query in columns if query.legend}
    headings = {column.label: column.heading for column in panel.columns} | figures
    organize = {
        "excludeByName": {"Time": True} | {name: True for name, query in columns if not query.legend},
        "indexByName": {name: place for place, name in enumerate(headings)} if panel.columns else {},
        "renameByName": headings,
    }
    units = (
        _override("byName", query.legend, {"unit": unit_id(query.unit, currency)})
        for query in panel.queries
        if query.unit
    )
    blanks = (_override("byType", kind, {"noValue": "-"}) for kind in ("number", "string"))
    defaults |= {"custom": {"align": "auto", "cellOptions": {"type": "auto"}, "inspect": False}}
    sorting = [{"displayName": heading, "desc": not panel.ascending} for heading in list(figures.values())[:1]]
    return {
        "options": {"cellHeight": "sm", "frameIndex": 0, "showHeader": True, "sortBy": sorting},
        "fieldConfig": {"defaults": defaults, "overrides": [*blanks, *units, *map(_column, panel.columns)]},
        "transformations": [{"id": "merge", "options": {}}, {"id": "organize", "options": organize}],
    }
