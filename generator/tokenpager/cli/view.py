"""`tokenpager view`."""

import contextlib
import signal
import time
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import click

from tokenpager.cli.history import connect, parsed, prometheus_option
from tokenpager.cli.options import PATH, spec_option
from tokenpager.cli.reporting import printable
from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import UserError
from tokenpager.live.history.period import between, parse_moment, rfc3339
from tokenpager.live.html import check_replaceable, save
from tokenpager.live.view import shipped
from tokenpager.live.view.server import ViewServer
from tokenpager.live.view.snapshot import snapshot
from tokenpager.live.view.timerange import time_range
from tokenpager.plan import load_plan
from tokenpager.spec import spec_here
from tokenpager.spec.stack import Ports
from tokenpager.units import parse_listen

_TIMEOUT = 30
_SETS = ("recorded", "portable")
_TIME = parsed("TIME", lambda text: parse_moment(text, time.time()))


@click.command()
@spec_option
@prometheus_option
@click.option(
    "--listen",
    **parsed("HOST:PORT", parse_listen),
    help="Default: 127.0.0.1 and Grafana's port in the spec (3000), so that the links in pages open here.",
)
@click.option("--allow-host", metavar="NAME", multiple=True, help="Also answer to this host name. Repeatable.")
@click.option(
    "--dashboards",
    metavar="recorded|portable|FOLDER",
    help="Which set to draw, or a folder of generated JSON. Default: recorded if the rules have data, else portable.",
)
@click.option("--snapshot", "file", type=PATH, help="Write every board to one HTML file, and exit.")
@click.option(
    "--from",
    "start",
    **_TIME,
    help="The snapshot's start: an RFC 3339 time, or how long ago, such as 3h. Default: an hour before --to.",
)
@click.option("--to", "end", **_TIME, help="The snapshot's end, in the same forms. Default: now.")
@click.option("--var", metavar="NAME=VALUE", multiple=True, help="A selection for the snapshot, such as model=llama.")
def command(
    spec_path: Path | None,
    url: str | None,
    listen: tuple[str, int] | None,
    allow_host: tuple[str, ...],
    dashboards: str | None,
    file: Path | None,
    start: float | None,
    end: float | None,
    var: tuple[str, ...],
) -> None:
    """Show the dashboards in a browser, without Grafana.

    Without a spec, it shows the boards for the engines that it finds in Prometheus.
    """
    if file and (listen or allow_host):
        raise UserError("--snapshot writes a file and serves nothing; remove --listen and --allow-host")
    if not file and (start is not None or end is not None or var):
        raise UserError("--from, --to and --var are for a snapshot; add --snapshot FILE, or choose them on the page")
    folder = Path(dashboards) if dashboards and dashboards not in _SETS else None
    if not (folder and url):
        spec_path = spec_path or spec_here()
    plan = load_plan(spec_path) if spec_path else None
    client = partial(connect, url, plan, _TIMEOUT)
    with client() as prometheus:
        if folder:
            boards = shipped.of_folder(folder)
        elif plan:
            boards = shipped.of_plan(plan, dashboards)
        elif dashboards == "recorded":
            raise UserError("the recorded boards are made from a spec; give --spec")
        else:
            boards = shipped.of_engines_in(prometheus)
        if file:
            _write_snapshot(boards, prometheus, file, start, end, var)
            return
    host, port = listen or ("127.0.0.1", (plan.spec.stack.ports if plan else Ports()).grafana)
    linked = urlsplit(plan.spec.alerting.grafana_url or "").hostname if plan else None
    with ViewServer(host, port, boards, client, [*allow_host, *filter(None, [linked])]) as server:
        shown = "localhost" if host in ("0.0.0.0", "::") else f"[{host}]" if ":" in host else host
        click.echo(f"Dashboards of {prometheus.base_url} are at http://{shown}:{server.server_address[1]}")
        if not server.is_private:
            click.echo("There is no login: anyone who can reach this port can read the boards.", err=True)
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        with contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()


def _write_snapshot(
    boards: shipped.Shipped,
    prometheus: Prometheus,
    file: Path,
    start: float | None,
    end: float | None,
    variables: tuple[str, ...],
) -> None:
    check_replaceable(file, "--snapshot")
    selected: dict[str, list[str]] = {}
    for name, equals, value in (text.partition("=") for text in variables):
        if not equals:
            raise UserError(f"--var {name}: write NAME=VALUE, such as model=llama")
        selected.setdefault(name.removeprefix("var-"), []).append(value)
    window = between(start, end, time.time(), 3600)
    taken = snapshot(boards, prometheus, *time_range(rfc3339(window.start), rfc3339(window.end), window.end), selected)
    save(taken.page, file, "--snapshot")
    click.echo(f"Wrote {file}: {window}")
    for problem in taken.problems:
        click.echo(printable(f"The snapshot is incomplete: {problem}"), err=True)
    raise SystemExit(int(bool(taken.problems)))
