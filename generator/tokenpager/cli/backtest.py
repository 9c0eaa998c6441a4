"""`tokenpager backtest`."""

from pathlib import Path

import click

from tokenpager.cli.history import HistoryOptions, history_options
from tokenpager.live.history.backtest import backtest, page, summary
from tokenpager.live.history.store import open_history
from tokenpager.plan import load_plan


@click.command()
@history_options
@click.option(
    "--against", type=click.Path(path_type=Path), help="A changed spec. Shows the alerts that it adds and removes."
)
def command(options: HistoryOptions, against: Path | None) -> None:
    """Show which alerts would have fired, by replaying the spec's rules over the history in Prometheus.

    It only reads, and needs only the engines' own metrics. It exits 0 whether or not anything fired.
    """
    changed = load_plan(against) if against else None
    with options.open() as history:
        other = changed and open_history(
            changed,
            history.prometheus,
            history.asked,
            lambda task, share: history.progress(f"{task} of {against}", share),
            must_be_kept=False,
        )
        result = backtest(history)
        change = summary.compare(result, backtest(other), str(against)) if other else None
        html = page.as_html(result, change) if options.html else ""
    options.show(history, summary.as_text(result, change), summary.as_data(result, change))
    options.save(lambda: html)
