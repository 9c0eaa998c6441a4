"""A report as findings, text, HTML and JSON."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from tokenpager.live.history import words
from tokenpager.live.history.diagnose import Report
from tokenpager.live.history.diagnose.charts import charts
from tokenpager.live.history.diagnose.incidents import Incident
from tokenpager.live.history.diagnose.verdict import Diagnosis, part_title
from tokenpager.live.history.period import Window, rfc3339
from tokenpager.live.html import render
from tokenpager.model import Finding

JSON_VERSION = 1


def split(diagnosis: Diagnosis) -> list[tuple[str, float, float]]:
    """Each part of the mean end-to-end time, in the baseline and now."""
    before, now = diagnosis.before.parts, diagnosis.now.parts
    return [(part, before[part], now[part]) for part in now] if before.keys() == now.keys() else []


def table(diagnosis: Diagnosis) -> list[tuple[str, str, str, str]]:
    if not (parts := split(diagnosis)):
        return []
    total = ("End to end", sum(old for _, old, _ in parts), sum(new for _, _, new in parts))
    rows = [*((part_title(part), old, new) for part, old, new in parts), total]
    what = "Mean time" if diagnosis.fleet.counts_requests else "For each token"
    when = "While slow" if len(diagnosis.now.steps) < len(diagnosis.fleet.steps.period) else "Period"
    cells = [(what, "Baseline", when, "Change")]
    for name, old, new in rows:
        change = ("+" if new - old > -0.00005 else "-") + words.seconds(abs(new - old))
        cells.append((name, words.seconds(old), words.seconds(new), change))
    return cells


def findings_of(report: Report) -> list[Finding]:
    return [*report.problems, *(finding for diagnosis in report.diagnoses for finding in _findings(diagnosis))]


def _findings(diagnosis: Diagnosis) -> Iterator[Finding]:
    subject = diagnosis.fleet.title
    for rank, cause in enumerate(diagnosis.causes):
        yield Finding(cause.code, "warning" if rank else "error", subject, cause.evidence, cause.fix)
    for other in diagnosis.incidents[1:]:
        yield Finding(
            other.causes[0].code, "warning", subject, f"{status(other)}. {other.summary}", other.causes[0].fix
        )
    if diagnosis.verdict == "not enough data":
        yield Finding("not-enough-data", "info", subject, diagnosis.summary, "Give a longer --period or --baseline.")


def as_text(report: Report) -> str:
    lines = [f"Period    {report.periods.period}", f"Baseline  {report.periods.baseline}"]
    for problem in report.problems:
        lines += ["", f"{problem.severity} [{problem.code}] {problem.subject}"]
        lines += [words.wrapped(problem.evidence, 2), words.wrapped(f"Fix: {problem.fix}", 2)]
    for diagnosis in report.diagnoses:
        lines += ["", f"{diagnosis.fleet.title}: {diagnosis.verdict}"]
        lines += [*(f"  {status(first)}." for first in diagnosis.incidents[:1]), words.wrapped(diagnosis.summary, 2)]
        if rows := table(diagnosis):
            lines += ["", *(f"  {name:<20}" + "".join(f"{cell:>12}" for cell in cells) for name, *cells in rows)]
        for rank, cause in enumerate(diagnosis.causes, 1):
            lines += ["", f"  {rank}. {cause.title} [{cause.code}]{share_of(diagnosis, cause.share, ', ')}"]
            lines += [words.wrapped(cause.evidence, 5), words.wrapped(f"Fix: {cause.fix}", 5)]
        if diagnosis.incidents[1:]:
            lines += ["", "  Other incidents in the period (give one's time as --at for its causes):"]
        for other in diagnosis.incidents[1:]:
            lines += [f"  - {status(other)}.", words.wrapped(other.summary, 4)]
        remarks = [f"Headroom: {diagnosis.headroom.text}"] if diagnosis.headroom else []
        remarks += [f"Note: {note}" for note in diagnosis.notes]
        lines += ["", *(words.wrapped(remark, 2) for remark in remarks)] if remarks else []
    return "\n".join(lines)


def share_of(diagnosis: Diagnosis, share: float, lead: str = "") -> str:
    """Rounded down, so that the shares never add up to more than the whole."""
    return f"{lead}about {int(share * 100)}% of the time lost" if diagnosis.causes[1:] and share >= 0.01 else ""


def status(incident: Incident) -> str:
    state = "still going at the end of the period" if incident.ongoing else "over"
    return f"{incident.causes[0].title}, {incident.window}: {state}"


def as_html(report: Report) -> str:
    return render(
        __package__, "diagnose.html", report=report, charts=charts, times=table, share_of=share_of, status=status
    )


def as_data(report: Report) -> dict[str, Any]:
    return {
        "version": JSON_VERSION,
        "period": _window(report.periods.period),
        "baseline": _window(report.periods.baseline),
        "diagnoses": [
            {
                "target": diagnosis.fleet.target,
                "model": diagnosis.fleet.model,
                "labels": dict(diagnosis.fleet.labels),
                "engine": diagnosis.fleet.engine.name,
                "verdict": diagnosis.verdict,
                "summary": diagnosis.summary,
                "trouble": diagnosis.trouble and _window(diagnosis.trouble),
                "unit": diagnosis.fleet.unit,
                "seconds": {part: {"baseline": old, "now": new} for part, old, new in split(diagnosis)},
                "causes": [asdict(cause) for cause in diagnosis.causes],
                "incidents": [_incident(incident) for incident in diagnosis.incidents],
                "headroom": diagnosis.headroom and asdict(diagnosis.headroom),
                "notes": diagnosis.notes,
            }
            for diagnosis in report.diagnoses
        ],
    }


def _incident(incident: Incident) -> dict[str, Any]:
    told = {"verdict": incident.verdict, "ongoing": incident.ongoing, "summary": incident.summary}
    return {**_window(incident.window), **told, "causes": [asdict(cause) for cause in incident.causes]}


def _window(window: Window) -> dict[str, str]:
    return {"start": rfc3339(window.start), "end": rfc3339(window.end)}
