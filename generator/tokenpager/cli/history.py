"""What the verbs that read a range of history share: their options, the connection and the progress bar."""

import functools
import json
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click
from rich import progress as bars
from rich.console import Console

from tokenpager.cli.options import spec_option
from tokenpager.cli.reporting import json_option, printable
from tokenpager.clients.prometheus import Prometheus, prometheus_of
from tokenpager.errors import UserError
from tokenpager.live.history.period import DAY, between, parse_moment, rfc3339
from tokenpager.live.history.store import History, Progress, open_history
from tokenpager.live.html import check_replaceable, save
from tokenpager.plan import Plan, load_plan
from tokenpager.spec import bundle_root, find_spec
from tokenpager.spec.stack import Ports
from tokenpager.units import parse_url

_TIMEOUT = 60
_SECONDS_BETWEEN_LINES = 10


def parsed(metavar: str, parse: Callable[[str], object]) -> dict[str, Any]:
    """The settings of an option whose parser raises ValueError with the remedy."""

    def convert(ctx: click.Context, param: click.Parameter, text: str | None) -> object:
        try:
            return None if text is None else parse(text)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None

    return {"metavar": metavar, "callback": convert}


prometheus_option = click.option(
    "--prometheus", "url", **parsed("URL", parse_url), help="Default: the spec's, or else the local stack's."
)


def connect(url: str | None, plan: Plan | None, timeout: float = _TIMEOUT) -> Prometheus:
    """The spec's credentials go only to the spec's own URL."""
    if plan and (not url or (plan.spec.prometheus and plan.spec.prometheus.url == url)):
        return prometheus_of(plan.spec, bundle_root(Path(plan.document.name)), timeout)
    return Prometheus(url or f"http://127.0.0.1:{Ports().prometheus}", timeout=timeout)


@dataclass(frozen=True)
class HistoryOptions:
    spec_path: Path | None
    url: str | None
    start: float | None
    end: float | None
    html: Path | None
    as_json: bool

    @contextmanager
    def open(self) -> Iterator[History]:
        """Raises UserError unless the server answers and holds data for the range."""
        if self.html:
            # Before the work, which may take an hour.
            check_replaceable(self.html)
            if not self.html.parent.is_dir():
                raise UserError(f"{self.html}: its folder does not exist; create it, or choose another --html")
        asked = between(self.start, self.end, time.time(), 7 * DAY)
        plan = load_plan(find_spec(self.spec_path))
        with connect(self.url, plan) as prometheus, progress_bar() as progress:
            yield open_history(plan, prometheus, asked, progress, must_be_kept=self.start is not None)

    def show(self, history: History, text: str, data: Mapping[str, Any], bullet: str = "Note: ") -> None:
        """Prints the answer, followed by what limits it. Call it after `open` has taken the progress bar away."""
        notes = [*data.get("notes", ()), *history.notes()]
        if self.as_json:
            times = {"from": rfc3339(history.window.start), "to": rfc3339(history.window.end)}
            click.echo(json.dumps({**times, **data, "notes": notes}, indent=2, allow_nan=False))
        else:
            click.echo(printable("\n".join([text, *[""] * bool(notes), *(bullet + note for note in notes)])))

    def save(self, page: Callable[[], str]) -> None:
        """If --html asked for it."""
        if self.html:
            save(page(), self.html)
            click.echo(f"Wrote {self.html}", err=True)


def history_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the shared options, and passes them as the command's first argument."""
    moment = parsed("TIME", lambda text: parse_moment(text, time.time()))

    @spec_option
    @prometheus_option
    @click.option(
        "--from",
        "start",
        **moment,
        help="A date (midnight UTC), an RFC 3339 time, or how long ago, such as 30d. Default: a week before --to.",
    )
    @click.option("--to", "end", **moment, help="The end of the range, in the same forms. Default: now.")
    @click.option("--html", type=click.Path(path_type=Path), help="Also write one self-contained page with charts.")
    @json_option
    @functools.wraps(command)
    def gathered(**given: Any) -> None:
        command(HistoryOptions(**{name: given.pop(name) for name in HistoryOptions.__annotations__}), **given)

    return gathered


@contextmanager
def progress_bar() -> Iterator[Progress]:
    """On standard error: a bar on a terminal, and otherwise a line now and then."""
    console = Console(stderr=True)
    if not console.is_terminal:
        last = ("", 0.0)

        def line(task: str, share: float) -> None:
            nonlocal last
            if task != last[0] or time.monotonic() > last[1] + _SECONDS_BETWEEN_LINES:
                click.echo(f"{task}: {share:.0%}", err=True)
                last = (task, time.monotonic())

        yield line
        return
    columns = (*bars.Progress.get_default_columns(), bars.TimeElapsedColumn())
    # The estimate must span several updates, which may be minutes apart.
    with bars.Progress(*columns, console=console, transient=True, speed_estimate_period=DAY) as bar:
        shown = bar.add_task("", total=1)

        def draw(task: str, share: float) -> None:
            if task != bar.tasks[0].description:
                bar.reset(shown, description=task)
            bar.update(shown, completed=share)

        yield draw
