"""`tokenpager up`."""

from pathlib import Path

import click

from tokenpager.cli.options import spec_option
from tokenpager.cli.screen import Screen, Stopped, stop_signals
from tokenpager.live.up.stack import STATE_FOLDER, running_stack
from tokenpager.plan import load_plan
from tokenpager.spec import bundle_root, find_spec


@click.command()
@spec_option
@click.option(
    "--data",
    type=click.Path(path_type=Path),
    help=f"Where metrics, silences and logs are kept between runs. Default: {STATE_FOLDER}/ in the bundle's folder.",
)
@click.option("--no-grafana", is_flag=True, help="Serve no dashboards. Default: Grafana if installed, else `view`.")
@click.option(
    "--public",
    metavar="NAME",
    multiple=True,
    help="Let a serve target, grafana, prometheus, alertmanager or probe listen on every interface. Repeatable.",
)
def command(spec_path: Path | None, data: Path | None, no_grafana: bool, public: tuple[str, ...]) -> None:
    """Run the stack as child processes, without Docker."""
    spec_path = find_spec(spec_path)
    plan, root = load_plan(spec_path), bundle_root(spec_path)
    with (
        stop_signals() as signals,
        running_stack(plan, root, data or root / STATE_FOLDER, with_grafana=not no_grafana, public=public) as stack,
    ):
        screen = Screen(stack, signals)
        try:
            screen.start()
            screen.watch()
        except Stopped:
            screen.say("Stopping.")
