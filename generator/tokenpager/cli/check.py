"""`tokenpager check`."""

import sys
from contextlib import nullcontext, redirect_stdout
from pathlib import Path

import click

from tokenpager.cli.options import KEY_VARIABLE, catalogue_option, key_from_environment
from tokenpager.cli.reporting import json_option, report
from tokenpager.clients.http import Access, bearer, read_secret
from tokenpager.errors import UserError
from tokenpager.live.check.against.files import read_files
from tokenpager.live.check.contract import read_catalogue_files
from tokenpager.live.check.run import Check
from tokenpager.live.check.sources import Sources
from tokenpager.live.check.sources.server import Observation
from tokenpager.live.check.summary import as_fields, as_text
from tokenpager.plan import load_plan
from tokenpager.spec import DEFAULT_PATHS, bundle_root, find_spec

_FILE = click.Path(path_type=Path)


class _Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        """`--against` takes every word up to the next option, so that a shell's *.json works."""
        spread: list[str] = []
        listing = False
        for word in args:
            if listing and not word.startswith("-") and spread[-1] != "--against":
                spread.append("--against")
            listing = word.partition("=")[0] == "--against" or (listing and not word.startswith("-"))
            spread.append(word)
        return super().parse_args(ctx, spread)


@click.command(cls=_Command)
@click.argument("typed", nargs=-1, metavar="[SOURCE | OLD NEW]")
@click.option("--spec", "spec_path", type=_FILE, help="Expect this spec's models, buckets, signals and SLOs.")
@catalogue_option
@click.option("--target", help="The target of the spec that SOURCE belongs to.")
@click.option("--model", help="The value that the model label should have.")
@click.option("--deployed", is_flag=True, help="Exit 1 unless the spec's rules are running in Prometheus.")
@click.option("--ruler", metavar="URL", help="The vmalert or other ruler that evaluates the rules.")
@click.option("--alertmanager", metavar="URL", help="Where this machine reaches Alertmanager, to check teams' routes.")
@click.option(
    "--exercise", type=click.IntRange(1, 1000), metavar="N", help="Send N requests, and see that they are counted."
)
@click.option("--against", type=_FILE, multiple=True, metavar="FILE...", help="Dashboards and rules to check too.")
@click.option("--fix", is_flag=True, help="With --against: print a patch that renames metrics. It changes no file.")
@click.option("--api-key-file", type=_FILE, help=f"A bearer token for the server.  [default: ${KEY_VARIABLE}]")
@click.option("--ca-file", type=_FILE, help="The certificate of a private CA.")
@click.option("--timeout", type=click.FloatRange(0.1, 3600), default=10, metavar="SECONDS", help="Default: 10.")
@click.option("-v", "--verbose", is_flag=True, help="Also list the panels that work.")
@json_option
def command(
    typed: tuple[str, ...],
    spec_path: Path | None,
    catalogue: tuple[Path, ...],
    target: str | None,
    model: str | None,
    deployed: bool,
    ruler: str | None,
    alertmanager: str | None,
    exercise: int | None,
    against: tuple[Path, ...],
    fix: bool,
    api_key_file: Path | None,
    ca_file: Path | None,
    timeout: float,
    verbose: bool,
    as_json: bool,
) -> None:
    """Tell which signals, panels and alerts would work, and whether the alerts are running.

    SOURCE is a server's URL, a saved scrape (- for standard input), a Prometheus URL, `docker` for the running
    containers, or docker:NAME. Without one, it is the spec's targets, or the containers if there is no spec.
    Two sources preview an upgrade from OLD to NEW.
    """
    if len(typed) > 2:
        raise click.UsageError("give one source, or two to preview an upgrade")
    if fix and not against:
        raise click.UsageError("--fix needs the files to mend; give them with --against")
    if deployed:
        if exercise or len(typed) == 2:
            raise click.UsageError("--deployed reads one Prometheus; run --exercise or an upgrade preview by itself")
        spec_path = find_spec(spec_path)
    # A spec that merely lies in this folder may be about other servers than the one typed.
    if not spec_path and (target or not typed):
        spec_path = next((path for path in DEFAULT_PATHS if path.exists()), None)
    if spec_path and catalogue:
        raise UserError(f"--catalogue: {spec_path} is in use, so list the file under its `catalogue` key")
    token = read_secret(api_key_file) if api_key_file else None
    access = Access(bearer(token), ca_file) if token or ca_file else None
    plan = load_plan(spec_path) if spec_path else None
    root = bundle_root(spec_path) if spec_path else Path()
    sources = Sources(plan, root, target, access, timeout, key_from_environment(), read_catalogue_files(catalogue))
    files = read_files(against)

    old = None
    if len(typed) == 2:
        old, new = (_one_server(sources, source) for source in typed)
        observations = [new]
    elif deployed:
        observations = sources.observe_deployed(typed[0] if typed else None)
    elif typed or not plan:
        observations = sources.observe(typed[0] if typed else "docker")
    else:
        observations = sources.observe_spec(directly=bool(exercise))
    programs = sources.prometheus_at(ruler) if ruler else None, sources.alertmanager_at(alertmanager)
    result = Check(sources, model, exercise or 0, files, fix, deployed, *programs).run(observations, old)
    fields = as_fields(result) | ({"patch": result.patch} if fix else {})
    prints_patch = fix and not as_json
    if prints_patch:
        click.echo(result.patch.encode(), nl=False)
    unread = [str(file.path) for file in files if file.errors]
    try:
        with redirect_stdout(sys.stderr) if prints_patch else nullcontext():
            report(result.findings, as_json=as_json, text=as_text(result, verbose, deployed), fields=fields)
    except SystemExit:
        if not unread:
            raise
    raise UserError(f"not checked, or only in part: {', '.join(unread)}; the file-not-read findings say why")


def _one_server(sources: Sources, source: str) -> Observation:
    first, *others = sources.observe(source)
    if others:
        raise UserError(
            f"{first.name} is one of {len(others) + 1} servers; to preview an upgrade, give one on each side"
        )
    return first
