"""`tokenpager report`."""

import click

from tokenpager.cli.history import HistoryOptions, history_options
from tokenpager.cli.reporting import printable
from tokenpager.live.history.report import page, report, summary


@click.command()
@history_options
@click.option(
    "--format",
    "form",
    type=click.Choice(["markdown", "csv", "html"], case_sensitive=False),
    help="What to print. Default: markdown.",
)
def command(options: HistoryOptions, form: str | None) -> None:
    """Summarise a week or a month for a manager: SLOs, incidents, tokens and cost, beside the period before.

    It only reads, and needs only the engines' own metrics. For a month, give the first of it and of the next.
    """
    if form and options.as_json:
        raise click.UsageError("give --format or --json, not both")
    with options.open() as history:
        found = report(history)
    if form == "csv":
        click.echo(printable(summary.as_csv(found)), nl=False)
        for note in (*summary.notes(found), *history.notes()):
            click.echo(printable(f"Note: {note}"), err=True)
    elif form == "html":
        click.echo(page.as_html(found).encode(errors="replace"))
    else:
        options.show(history, summary.as_markdown(found), summary.as_data(found), bullet="- ")
    options.save(lambda: page.as_html(found))
