"""A report as one HTML file that loads nothing and runs nothing."""

import re
import secrets
from collections.abc import Iterator
from html import escape
from importlib.resources import files
from pathlib import Path

from tokenpager.errors import UserError
from tokenpager.live.history.diagnose import Report, summary, svg, words
from tokenpager.live.history.diagnose.charts import Chart, charts
from tokenpager.live.history.diagnose.verdict import Diagnosis

_OPENING = (
    '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="generator" content="tokenpager diagnose">\n'
)
_LEGEND = "Times are UTC. In the plots, grey is the baseline, red the trouble, and a dashed line a restart."


def render(report: Report) -> str:
    style = (files("tokenpager.live.history.diagnose") / "report.css").read_text(encoding="utf-8")
    worst = [f"{summary.title(found.subject)}: {found.verdict}" for found in report.diagnoses[:1]]
    periods = f"{words.dated(report.periods.period)}, against {words.dated(report.periods.baseline)}"
    return _OPENING + "\n".join(
        (
            """<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">""",
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            f"<title>{escape(' - '.join((*worst, 'tokenpager diagnose')))}</title>",
            f"<style>\n{style}</style>",
            f'<header><h1>Why was it slow?</h1><p class="dim">{periods}</p></header>',
            *(
                f'<section class="problem"><h3>{escape(problem.subject)}: {problem.code}</h3>'
                f"<p>{escape(problem.evidence)}</p><p>{_with_code(problem.fix)}</p></section>"
                for problem in report.problems
            ),
            *(line for diagnosis in report.diagnoses for line in _section(diagnosis)),
            f"<footer>{_LEGEND} Made by <code>tokenpager diagnose</code>.</footer></html>\n",
        )
    )


def _section(diagnosis: Diagnosis) -> Iterator[str]:
    badge = f'<span class="verdict {diagnosis.verdict.replace(" ", "-")}">{diagnosis.verdict}</span>'
    yield f"<section><h2>{badge} {escape(summary.title(diagnosis.subject))}</h2>"
    yield f'<p class="lead">{escape(diagnosis.summary)}</p><div class="columns">'
    if diagnosis.causes:
        yield "<ol>"
        for rank, cause in enumerate(diagnosis.causes, 1):
            yield f"<li><h3>{rank}. {cause.title} <small>{summary.share_of(diagnosis, cause.share)}</small></h3>"
            yield f"<p>{escape(cause.evidence)}</p><p><b>Fix:</b> {_with_code(cause.fix)}</p></li>"
        yield "</ol>"
    yield "<aside>"
    if rows := summary.table(diagnosis):
        yield "<table>"
        for index, row in enumerate(rows):
            tag = "td" if index else "th"
            yield "<tr>" + "".join(f"<{tag}>{cell}</{tag}>" for cell in row) + "</tr>"
        yield "</table>"
    if diagnosis.headroom:
        yield f'<p class="dim"><b>Headroom:</b> {escape(diagnosis.headroom.text)}</p>'
    yield from (f'<p class="dim">{escape(note)}</p>' for note in diagnosis.notes)
    yield '</aside></div><div class="plots">'
    yield from (_figure(chart, diagnosis) for chart in charts(diagnosis))
    yield "</div></section>"


def _figure(chart: Chart, diagnosis: Diagnosis) -> str:
    keys = "".join(f'<span class="key c{i}">{escape(name)}</span>' for i, name in enumerate(chart.lines) if name)
    kind, size = ("wide", (1100, 200)) if chart.stacked else ("small", (354, 132))
    caption = f"<figcaption>{escape(chart.title)}{keys}</figcaption>"
    return f'<figure class="{kind}">{caption}{svg.draw(chart, diagnosis, *size)}</figure>'


def _with_code(advice: str) -> str:
    return re.sub(r"`([^`]+)`|(--\w[\w-]*)", lambda found: f"<code>{found[1] or found[2]}</code>", escape(advice))


def check_replaceable(path: Path) -> None:
    """Only an earlier report, or an empty file, is written over."""
    try:
        if not path.exists():
            return
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                if file.read(len(_OPENING)) in ("", _OPENING):
                    return
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; choose another --html") from None
    raise UserError(f"{path}: exists and is not a report of tokenpager's; remove it, or choose another --html")


def save(report: Report, path: Path) -> None:
    check_replaceable(path)
    target = path.resolve()
    draft = target.with_name(f".diagnose-{secrets.token_hex(8)}.tmp")
    try:
        try:
            draft.write_text(render(report), encoding="utf-8", errors="replace")
            draft.replace(target)
        finally:
            draft.unlink(missing_ok=True)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; create its folder, or choose another --html") from None
