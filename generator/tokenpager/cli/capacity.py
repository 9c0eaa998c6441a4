"""`tokenpager capacity`."""

import re
from collections.abc import Callable

import click

from tokenpager.cli.history import HistoryOptions, history_options, parsed
from tokenpager.live.history.capacity import capacity, summary
from tokenpager.live.html import check_replaceable, save


def _positive(suffix: str, example: str) -> Callable[[str], float]:
    def parse(text: str) -> float:
        number = text.strip().lower().removesuffix(suffix)
        if not re.fullmatch(r"[0-9]{0,9}\.?[0-9]{1,9}", number) or not float(number):
            raise ValueError(f"{text} is not a number above 0; write one such as {example}")
        return float(number)

    return parse


@click.command()
@history_options
@click.option("--target", help="Only this target of the spec.")
@click.option("--model", help="Only this model.")
@click.option("--rate", **parsed("N", _positive("/s", "12.5")), help="Plan for this many requests a second.")
@click.option("--growth", **parsed("FACTOR", _positive("x", "2x")), help="Plan for the last day's peak times this.")
def command(
    options: HistoryOptions, target: str | None, model: str | None, rate: float | None, growth: float | None
) -> None:
    """Find the load at which a replica breaks its SLOs, and the replicas that more traffic would need.

    It only reads, and needs only the engines' own metrics. It never looks beyond the loads in the history.
    """
    if rate and growth:
        raise click.UsageError("--rate and --growth both give the traffic to plan for; give one of them")
    if options.html:
        check_replaceable(options.html)
    with options.open() as history:
        answers = capacity(history, target, model, rate, growth)
    options.show(history, summary.as_text(answers, history), summary.as_data(answers, history))
    if options.html:
        save(summary.as_html(answers, history), options.html)
        click.echo(f"Wrote {options.html}", err=True)
