"""`tokenpager suggest`."""

from decimal import Decimal

import click

from tokenpager.cli.history import HistoryOptions, history_options, parsed
from tokenpager.errors import UserError
from tokenpager.live.history.suggest import OBJECTIVES, suggest, summary, with_pages
from tokenpager.live.up.programs import monitoring_program
from tokenpager.units import parse_percent, percent


def _aim(text: str) -> Decimal:
    if not OBJECTIVES[0] <= (aim := parse_percent(text)) <= OBJECTIVES[-1]:
        raise ValueError(f"{text} is out of range; give {percent(OBJECTIVES[0])} to {percent(OBJECTIVES[-1])}")
    return aim


def _need_promtool() -> None:
    try:
        monitoring_program("promtool")
    except UserError as error:
        raise UserError(f"{error}. To go without it, add --no-pages") from None


@click.command()
@history_options
@click.option(
    "--objective",
    **parsed("PERCENT", _aim),
    default="99%",
    help="Propose the lowest bucket edge that achieved at least this. Default: 99%.",
)
@click.option("--no-pages", is_flag=True, help="Do not count pages. That takes most of the time, and needs promtool.")
def command(options: HistoryOptions, objective: Decimal, no_pages: bool) -> None:
    """Propose SLOs from what the history in Prometheus achieved, and count the pages that each would have cost.

    It only reads, and needs only the engines' own metrics. It proposes nothing from too few requests.
    """
    with options.open() as history:
        if not no_pages:
            _need_promtool()
        found = suggest(history, objective)
        found, replayed = (found, ()) if no_pages else with_pages(history, found)
    notes = [*summary.notes(history, found), *replayed]
    options.show(history, summary.as_text(history, found), summary.as_data(history, found) | {"notes": notes})
    options.save(lambda: summary.as_html(history, found, notes))
