"""A report as one HTML file."""

import math
from collections.abc import Iterator
from itertools import accumulate

from tokenpager.live.history.grid import added
from tokenpager.live.history.report import Report, Timeline, summary
from tokenpager.live.html import Chart, Line, Span, Threshold, render
from tokenpager.live.html.charts import Point

_MOST_POINTS = 400
_TILES = ("incidents", "generation_tokens", "gpu_hours", "cost", "cost_per_million_tokens", "idle_cost")


def as_html(report: Report) -> str:
    charts = (chart for target, line in report.timelines.items() for chart in _charts(report, target, line))
    return render(
        __package__,
        "report.html",
        report=report,
        tiles=list(_tiles(report)),
        tables=list(summary.tables(report)),
        charts=list(charts),
        notes=[*summary.notes(report), *report.history.notes()],
    )


def _tiles(report: Report) -> Iterator[tuple[str, str, str]]:
    whole, total = [row for row in report.slos if not row.part], report.usage[0]
    # Each model has a budget of its own.
    verdicts = [
        {row.is_met for row in report.slos if row.key[:2] == each.key[:2] and (row is each or row.is_met is False)}
        for each in whole
    ]
    missed, unknown = sum(False in each for each in verdicts), verdicts.count({None})
    if whole:
        label = f"SLOs met, and {unknown} unknown" if unknown else "SLOs met"
        yield label, f"{len(whole) - missed - unknown} of {len(whole)}", "red" if missed else "" if unknown else "green"
    for figure in (figure for figure in summary.USAGE if figure.name in _TILES):
        change = f" ({summary.changed(total, figure)})" if total.change(figure.name) else ""
        yield figure.title + change, summary.shown(report, figure, total.now.get(figure.name)), ""


def _charts(report: Report, target: str, line: Timeline) -> Iterator[Chart]:
    grid, watched, period = line.grid, line.usage.watched, report.history.asked
    size = math.ceil(len(grid) / _MOST_POINTS)
    parts = [range(first, min(first + size, len(grid))) for first in range(0, len(grid), size)]
    spans = [Span(i.window.start, i.window.end, "; ".join(i.what)) for i in report.incidents if i.target == target]

    def points(values: list[float]) -> list[Point]:
        return [
            (grid.edges[part.stop], value if any(watched[step] for step in part) else None)
            for part, value in zip(parts, values, strict=True)
        ]

    budgets = []
    for slo, counts in line.slos.items():
        if budget := sum(own.total for own in counts.values()) * float(1 - slo.objective):
            spent = list(accumulate(added(own.bad for own in counts.values())))
            budgets.append(Line(slo.name, points([1 - spent[part[-1]] / budget for part in parts])))
    rates = [
        Line(figure.title, points([sum(steps[part.start : part.stop]) / grid.between(part).seconds for part in parts]))
        for figure in summary.USAGE
        if figure.name.endswith("_tokens") and (steps := line.usage.amounts.get(figure.name))
    ]
    shown = (period.start, period.end)
    if budgets:
        empty = [Threshold(0, "spent")]
        yield Chart(
            f"{target}: error budget left", budgets, "percentunit", spans=spans, thresholds=empty, x_range=shown
        )
    if rates:
        yield Chart(f"{target}: tokens per second", rates, spans=spans, x_range=shown)
