"""`tokenpager generate`."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import click

from tokenpager import bundle, output
from tokenpager.alert_changes import alert_changes
from tokenpager.cli.options import spec_option
from tokenpager.monitors.alerts import left_out
from tokenpager.plan import Plan, load_plan
from tokenpager.render import kubernetes
from tokenpager.render.alertmanager import version_notice
from tokenpager.render.services import notices
from tokenpager.spec import bundle_root, find_spec

PROGRESS_EVERY = 100


@click.command()
@spec_option
@click.option(
    "--out",
    type=click.Path(path_type=Path),
    help="Where the bundle goes. Default: the spec's folder, or its parent if that folder is stack/.",
)
@click.option("--check", is_flag=True, help="Write nothing; exit 1 if the files on disk differ from the spec.")
def command(spec_path: Path | None, out: Path | None, check: bool) -> None:
    """Write dashboards, rules, routing and the compose stack from the spec."""
    spec_path = find_spec(spec_path)
    plan = load_plan(spec_path)
    files, root = bundle.build(plan, partial(_show_progress, len(plan.targets))), out or bundle_root(spec_path)
    if check:
        _report_drift(output.compare(files, root), files)
        return
    changes = output.write(files, root)
    for note in _notes(plan):
        click.echo(f"Note: {note}", err=True)
    for line in alert_changes(changes, files):
        click.echo(line)
    if changes.previous.get("docker-compose.yml"):
        click.echo("docker-compose.yml has changed. If the stack is running, apply it with `docker compose up -d`.")
    written = sum(path in files for path in changes.written)
    click.echo(f"{root}: {written} written, {len(files) - written} unchanged, {len(changes.removed)} removed")


def _show_progress(targets: int, done: int) -> None:
    if done % PROGRESS_EVERY == 0 and done < targets:
        click.echo(f"The rules of {done:,} of {targets:,} targets are ready.", err=True)


def _notes(plan: Plan) -> list[str]:
    """Someone who deploys to Kubernetes does not run the bundle's own stack."""
    stack = kubernetes.notes(plan) if plan.spec.kubernetes else [*notices(plan), version_notice(plan)]
    return [note for note in (*plan.notes, *left_out(plan), *stack) if note]


def _report_drift(changes: output.Changes, files: dict[str, str]) -> None:
    # A clone lacks that file when the repository ignores all of secrets/.
    changes = replace(changes, written=tuple(path for path in changes.written if path != bundle.SECRETS_IGNORE))
    for state, paths in (("out of date", changes.written), ("stale", changes.removed), ("not ours", changes.foreign)):
        for path in paths:
            click.echo(f"{state}: {path}")
    if changes:
        for line in alert_changes(changes, files, "to add", "to remove"):
            click.echo(line)
        click.echo("The bundle differs from the spec; run `tokenpager generate`.")
        raise SystemExit(1)
    click.echo(f"All {len(files)} files match the spec.")
