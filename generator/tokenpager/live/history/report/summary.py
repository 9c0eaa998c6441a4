"""A report as tables of words, which Markdown and HTML share, and as CSV and JSON."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from tokenpager.live.history.period import rfc3339, roughly, written
from tokenpager.live.history.report import ENOUGH_DATA, Report, Row
from tokenpager.live.html import quantity
from tokenpager.units import number

MISSING = "missing"


@dataclass(frozen=True)
class Figure:
    name: str
    title: str
    unit: Literal["count", "share", "hours", "seconds", "latency", "money"] = "count"


COVERAGE = Figure("coverage", "Period with data", "share")
_AMOUNTS = (
    Figure("requests", "Requests"),
    Figure("prompt_tokens", "Prompt tokens"),
    Figure("generation_tokens", "Generated tokens"),
)
_HEALTH = (COVERAGE, Figure("incidents", "Incidents"), Figure("incident_seconds", "Time in incidents", "seconds"))
USAGE = (
    *_HEALTH,
    *_AMOUNTS,
    Figure("gpu_hours", "GPU-hours", "hours"),
    Figure("idle_gpu_hours", "Idle GPU-hours", "hours"),
    Figure("cost", "Cost", "money"),
    Figure("idle_cost", "Idle spend", "money"),
    Figure("cost_per_million_tokens", "Cost per million generated tokens", "money"),
)
ATTAINED, BUDGET_LEFT = Figure("attained", "Attained", "share"), Figure("budget_left", "Budget left", "share")
_COUNTS = (Figure("events", "Counted"), Figure("bad", "Bad"), Figure("unanswered", "Got nothing"))
SLOS = (COVERAGE, ATTAINED, BUDGET_LEFT, *_COUNTS)
TENANTS = (
    *_AMOUNTS,
    Figure("errors", "Errors"),
    Figure("mean_latency", "Mean latency", "latency"),
    Figure("cost_share", "Share of cost", "share"),
)


@dataclass(frozen=True)
class Table:
    title: str
    headings: Sequence[str]
    rows: Sequence[Sequence[str]]
    remark: str = ""


def shown(report: Report, figure: Figure, value: float | None) -> str:
    if value is None:
        return MISSING
    match figure.unit:
        case "count":
            return f"{value:,.0f}"
        case "share":
            return quantity(value, "percentunit")
        case "seconds":
            return roughly(value)
        case "latency":
            return quantity(value, "s")
    amount = quantity(value, "none", None if 0 < abs(value) < 0.1 else 2)
    return f"{amount} {report.history.plan.spec.gpus.currency}" if figure.unit == "money" else amount


def changed(row: Row, figure: Figure) -> str:
    if (change := row.change(figure.name)) is None:
        return MISSING
    if not change:
        return "none"
    if figure.unit == "share":
        return f"{round(change * 100, 2) + 0.0:+,g} points"
    if before := row.before[figure.name]:
        return f"{round(change / before, 3) + 0.0:+,.1%}"
    return "up from 0"


def status(row: Row) -> str:
    if row.is_met is not None:
        return "met" if row.is_met else "missed"
    if not row.now["coverage"]:
        return "unknown: no data"
    if row.now.get("attained") is None:
        return "unknown: no requests"
    return f"unknown: data for {quantity(row.now['coverage'], 'percentunit')}"


def tables(report: Report) -> Iterator[Table]:
    def cells(row: Row, *figures: Figure) -> Iterator[str]:
        return (shown(report, figure, row.now.get(figure.name)) for figure in figures)

    if report.slos:
        yield Table(
            "SLOs",
            ("Target", "SLO", "Status", "Attained", "Change", "Budget left", *(each.title for each in _COUNTS)),
            [
                (
                    f"{row.target}, {row.part}" if row.part else row.target,
                    f"{row.slo.name}: {row.slo.description}",
                    status(row),
                    *cells(row, ATTAINED),
                    changed(row, ATTAINED),
                    *cells(row, BUDGET_LEFT, *_COUNTS),
                )
                for row in report.slos
                if row.slo
            ],
            "The budget is that of this period. Requests that got nothing, in a hang, a backlog or an outage, are an "
            "estimate, and count as bad.",
        )
    yield Table(
        "Incidents",
        ("Start", "Lasted", "Target", "What happened", "Bad requests"),
        [
            (
                written(each.window.start),
                roughly(each.window.seconds),
                each.target,
                "; ".join(each.what),
                shown(report, _COUNTS[1], each.bad_requests),
            )
            for each in report.incidents
        ],
        "" if report.incidents else "There were none in the time that has data.",
    )
    plan = report.history.plan
    kinds = {target.name: target.engine.kind for target in plan.targets}
    for row in report.usage if len(plan.engine_targets) > 1 else report.usage[1:]:
        title, figures = {
            "engine": (f"Usage and cost: {row.target or 'all engines'}", USAGE),
            "gateway": (f"Gateway: {row.target}", (*_HEALTH, *_AMOUNTS)),
        }.get(kinds.get(row.target, "engine"), (f"Synthetic requests: {row.target}", _HEALTH))
        yield Table(
            title,
            ("Figure", "This period", "Period before", "Change"),
            [
                (each.title, *cells(row, each), shown(report, each, row.before.get(each.name)), changed(row, each))
                for each in figures
            ],
        )
        if tenants := [each for each in report.tenants if each.target == row.target]:
            yield Table(
                f"Tenants: {row.target}",
                ("Tenant", *(each.title for each in TENANTS), "Change of share"),
                [(each.part, *cells(each, *TENANTS), changed(each, TENANTS[-1])) for each in tenants],
                "The share of cost is the share of prompt and generated tokens.",
            )


def notes(report: Report) -> Iterator[str]:
    """Why figures are missing."""
    engines = {target.name for target in report.history.plan.engine_targets}
    for row in report.usage[1:]:
        if 0 < (coverage := row.now["coverage"] or 0) < ENOUGH_DATA:
            share = quantity(coverage, "percentunit")
            yield f"Target {row.target} has data for {share} of the period, so its totals may be too low."
        if row.target not in engines:
            continue
        if coverage and row.now.get("gpu_hours") is None:
            yield f"The GPUs of target {row.target} are unknown: set its `gpus_per_replica`, or its `gpus`."
        elif (known := row.now.get("gpu_coverage") or 0) < coverage * ENOUGH_DATA:
            share = quantity(known, "percentunit")
            yield f"Target {row.target} has GPU metrics for {share} of the period, so its cost may be too low."
    if engines and not report.history.plan.spec.gpus.price_per_hour:
        yield "Costs need `gpus.price_per_hour` in the spec."
    if not any(row.before.get("coverage") for row in report.usage):
        yield "Prometheus has no data for the period before."


def as_markdown(report: Report) -> str:
    lines = [f"# Inference report: {report.history.asked}", "", f"The period before is {report.period_before}."]
    for table in tables(report):
        lines += ["", f"## {_in_markdown(table.title)}"]
        if table.rows:
            rows = [list(map(_in_markdown, row)) for row in (table.headings, *table.rows)]
            widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
            rows.insert(1, ["-" * width for width in widths])
            lines += ["", *(f"| {' | '.join(map(str.ljust, row, widths))} |" for row in rows)]
        lines += ["", table.remark] if table.remark else []
    return "\n".join(lines)


def _in_markdown(text: str) -> str:
    """An underscore within a word is no markup."""
    return re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))


def as_csv(report: Report) -> str:
    """One figure a line, so that every column holds one kind of value."""
    out = io.StringIO()
    writer = csv.writer(out, lineterminator="\n")
    writer.writerow(("from", "to", "section", "target", "name", "model", "figure", "value", "before", "change"))

    def write(start: float, end: float, *labels: str, values: Sequence[float | None]) -> None:
        numbers = (
            MISSING if value is None else number(float(f"{value:.15g}" if value % 1 == 0 else f"{value:.9g}"))
            for value in values
        )
        writer.writerow((rfc3339(start), rfc3339(end), *map(_as_text, labels), *numbers))

    period = report.history.asked
    for section, rows, figures in _sections(report):
        for row in rows:
            names = (row.slo.name, row.part) if row.slo else (row.part, "")
            for name in (figure.name for figure in figures):
                values = (row.now.get(name), row.before.get(name), row.change(name))
                write(
                    period.start,
                    period.end,
                    section if row.target else "total",
                    row.target,
                    *names,
                    name,
                    values=values,
                )
    for each in report.incidents:
        for name, value in (("seconds", each.window.seconds), ("bad_requests", each.bad_requests)):
            labels = ("incidents", each.target, "; ".join(each.what), "", name)
            write(each.window.start, each.window.end, *labels, values=(value, None, None))
    return out.getvalue()


def _as_text(label: str) -> str:
    """A spreadsheet would take these for a formula, a number, a truth value or a date."""
    month = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*[\W\d]*\d"
    is_plain = re.match(rf"(?!(true|false|{month})\s*$)\(?[^\W\d_]", label, re.IGNORECASE)
    # Where the list separator is a semicolon or a tab, one of those starts a new cell.
    label = re.sub(r"([;\t\r\n]\s*)(?=[\"']*[=+\-@])", r"\1'", label)
    return label if is_plain or not label else f"'{label}"


def _sections(report: Report) -> Sequence[tuple[str, Sequence[Row], Sequence[Figure]]]:
    return (("usage", report.usage, USAGE), ("slos", report.slos, SLOS), ("tenants", report.tenants, TENANTS))


def as_data(report: Report) -> dict[str, Any]:
    def entry(row: Row, figures: Sequence[Figure]) -> dict[str, Any]:
        data: dict[str, Any] = {"target": row.target or None}
        if row.slo:
            data |= {"slo": row.slo.name, "model": row.part or None, "objective": float(row.slo.objective)}
            data["met"] = row.is_met
        elif row.part:
            data["tenant"] = row.part
        listed = [figure.name for figure in figures]
        return data | {
            **{name: row.now.get(name) for name in listed},
            "before": {name: row.before.get(name) for name in listed},
            "change": {name: row.change(name) for name in listed},
        }

    period, before = report.history.asked, report.period_before
    found = {section: [entry(row, figures) for row in rows] for section, rows, figures in _sections(report)}
    return {
        "from": rfc3339(period.start),
        "to": rfc3339(period.end),
        "before": {"from": rfc3339(before.start), "to": rfc3339(before.end)},
        "currency": report.history.plan.spec.gpus.currency,
        "total": found["usage"].pop(0),
        **found,
        "incidents": [
            {
                "target": each.target,
                "start": rfc3339(each.window.start),
                "end": rfc3339(each.window.end),
                "what": each.what,
                "bad_requests": each.bad_requests and round(each.bad_requests),
            }
            for each in report.incidents
        ],
        "notes": list(notes(report)),
    }
