"""`tokenpager diagnose`."""

import time
from pathlib import Path

import click

from tokenpager.cli.history import connect, parsed, progress_bar, prometheus_option
from tokenpager.cli.options import spec_option
from tokenpager.cli.reporting import json_option, printable, report
from tokenpager.live.history.diagnose import diagnose
from tokenpager.live.history.diagnose.periods import BASELINE, PERIOD, choose
from tokenpager.live.history.diagnose.report import as_data, as_html, as_text, findings_of
from tokenpager.live.history.period import parse_time
from tokenpager.live.html import check_replaceable, save
from tokenpager.plan import load_plan
from tokenpager.spec import spec_here
from tokenpager.units import duration, parse_duration

_SHORTEST, _LONGEST = 10, 31 * 86400


def _length(text: str) -> int:
    if not _SHORTEST <= (seconds := parse_duration(text)) <= _LONGEST:
        raise ValueError(f"{text} is out of range; use {duration(_SHORTEST)} to {duration(_LONGEST)}")
    return round(seconds)


_TIME, _LENGTH = parsed("TIME", parse_time), parsed("DURATION", _length)


@click.command()
@spec_option
@prometheus_option
@click.option("--target", help="Only this target of the spec; without a spec, this job.")
@click.option("--model", help="Only this model.")
@click.option(
    "--at", **_TIME, help="Explain the incident at this time, such as an alert's start, in RFC 3339 or Unix seconds."
)
@click.option("--end", **_TIME, help="The period's end. Default: now.")
@click.option("--period", "length", **_LENGTH, default=duration(PERIOD), show_default=True, help="The period's length.")
@click.option(
    "--baseline",
    **_LENGTH,
    default=duration(BASELINE),
    show_default=True,
    help="The length of the time that it is compared with.",
)
@click.option("--baseline-end", **_TIME, help="The baseline's end. Default: the period's start.")
@click.option("--html", type=click.Path(path_type=Path), help="Also write a self-contained report with plots.")
@json_option
def command(
    spec_path: Path | None,
    url: str | None,
    target: str | None,
    model: str | None,
    at: float | None,
    end: float | None,
    length: int,
    baseline: int,
    baseline_end: float | None,
    html: Path | None,
    as_json: bool,
) -> None:
    """Explain why a period was slow, from the engines' metrics in Prometheus.

    It needs neither a spec nor tokenpager's rules.
    """
    periods = choose(time.time(), at=at, end=end, length=length, baseline_end=baseline_end, baseline_length=baseline)
    if html:
        check_replaceable(html)
    spec_path = spec_path or spec_here()
    plan = load_plan(spec_path) if spec_path else None
    with connect(url, plan) as prometheus, progress_bar() as progress:
        found = diagnose(prometheus, periods, plan, target, model, progress)
    if html:
        save(as_html(found), html)
        click.echo(f"Wrote {html}", err=True)
    findings = findings_of(found)
    if as_json:
        report(findings, as_json=True, fields=as_data(found))
    # The text holds the findings itself, ranked under their model.
    click.echo(printable(as_text(found)))
    raise SystemExit(int(any(finding.severity != "info" for finding in findings)))
