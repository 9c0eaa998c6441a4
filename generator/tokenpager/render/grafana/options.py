"""The options and field settings of each kind of panel. Grafana 10 ignores the few that came later."""

from typing import Any

from tokenpager import names
from tokenpager.monitors.boards.model import Panel, Tone
from tokenpager.render.grafana.text import plain
from tokenpager.render.grafana.units import unit_id

Data = dict[str, Any]

COLOURS: dict[Tone, str] = {"good": "green", "neutral": "blue", "notice": "yellow", "warning": "orange", "bad": "red"}
# A tile without data takes the colour of the lowest step, so that one is never green.
NO_DATA_COLOUR = "#6e7079"
# JSON has no infinity.
_LOWEST = -1e12


def ref_id(index: int) -> str:
    return (ref_id(index // 26 - 1) if index >= 26 else "") + chr(ord("A") + index % 26)


def settings(panel: Panel, currency: str) -> Data:
    """`options`, `fieldConfig` and `transformations`."""
    build = {"tile": _tile, "chart": _chart, "stack": _chart, "heatmap": _heatmap, "table": _table}[panel.kind]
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


def _tile(panel: Panel, defaults: Data, currency: str) -> Data:
    words = {
        str(int(value)): {"text": text, "color": COLOURS[tone], "index": index}
        for index, (value, (text, tone)) in enumerate(panel.states.items())
    }
    defaults |= {
        "color": {"mode": "thresholds"},
        "thresholds": _steps(NO_DATA_COLOUR, panel.levels or ((float("-inf"), "neutral"),)),
        "mappings": [{"type": "value", "options": words}] if words else [],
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
    overrides = [
        # Tooltips would repeat the whole no-data text for every gap.
        _override("byType", "number", {"noValue": "-"}),
        _override(
            "byRegexp",
            f"/.* p[0-9]+ ({names.AT_MOST}|{names.AT_LEAST})$/",
            {"custom.lineStyle": {"fill": "dash", "dash": [6, 6]}},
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
        "cellValues": {"unit": "cps"},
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
        "yAxis": {"axisPlacement": "left", "unit": defaults["unit"]},
    }
    return {"options": options, "fieldConfig": {"defaults": defaults, "overrides": []}}


def _table(panel: Panel, defaults: Data, currency: str) -> Data:
    # Grafana calls the value column `Value #A` only when several queries answered.
    columns = [(f"Value #{ref_id(index)}", query) for index, query in enumerate(panel.queries)]
    columns.append(("Value", panel.queries[0]))
    organize = {
        "excludeByName": {"Time": True} | {name: True for name, query in columns if not query.legend},
        "indexByName": {},
        "renameByName": {name: query.legend for name, query in columns if query.legend},
    }
    units = (
        _override("byName", query.legend, {"unit": unit_id(query.unit, currency)})
        for query in panel.queries
        if query.unit
    )
    blanks = (_override("byType", kind, {"noValue": "-"}) for kind in ("number", "string"))
    defaults |= {"custom": {"align": "auto", "cellOptions": {"type": "auto"}, "inspect": False}}
    headings = [query.legend for query in panel.queries if query.legend]
    sorting = [{"displayName": heading, "desc": True} for heading in headings[:1]]
    return {
        "options": {"cellHeight": "sm", "frameIndex": 0, "showHeader": True, "sortBy": sorting},
        "fieldConfig": {"defaults": defaults, "overrides": [*blanks, *units]},
        "transformations": [{"id": "merge", "options": {}}, {"id": "organize", "options": organize}],
    }
