"""`tokenpager push`."""

from functools import partial
from pathlib import Path
from typing import Any

import click

from tokenpager.cli.options import PATH, key_from_environment, spec_option
from tokenpager.cli.reporting import json_option, report
from tokenpager.clients.grafana import Grafana, grafana_url
from tokenpager.clients.http import Access, bearer, read_secret
from tokenpager.clients.prometheus import prometheus_of
from tokenpager.errors import UserError
from tokenpager.live import push
from tokenpager.live.push import stamp
from tokenpager.live.push.changes import Change
from tokenpager.live.push.choice import PORTABLE, RECORDED, Choice, choose, opening_on
from tokenpager.plan import load_plan
from tokenpager.render import grafana as dashboards
from tokenpager.spec import bundle_root, find_spec

TOKEN_VARIABLES = ("GRAFANA_TOKEN", "GRAFANA_SERVICE_ACCOUNT_TOKEN")

_DONE = {"create": "created", "update": "updated", "overwrite": "overwritten", "move": "moved"}


@click.command()
@click.argument("url", required=False, envvar="GRAFANA_URL")
@spec_option
@click.option("--token-file", type=PATH, help="A service account's token. Or set GRAFANA_TOKEN.")
@click.option("--ca-file", type=PATH, help="The CA that signed Grafana's certificate, as PEM.")
@click.option("--folder", help="A folder's title or uid; it is created if missing. Default: tokenpager.")
@click.option(
    "--set",
    "board_set",
    type=click.Choice([RECORDED, PORTABLE], case_sensitive=False),
    help="Default: recorded if our rules are loaded, else portable.",
)
@click.option("--datasource", help="The name or uid of the data source that the dashboards open on.")
@click.option("--dry-run", is_flag=True, help="Change nothing; show what would change, as a diff.")
@click.option("--force", is_flag=True, help="Also replace dashboards that were edited in Grafana.")
@json_option
def command(
    url: str | None,
    spec_path: Path | None,
    token_file: Path | None,
    ca_file: Path | None,
    folder: str | None,
    board_set: str | None,
    datasource: str | None,
    dry_run: bool,
    force: bool,
    as_json: bool,
) -> None:
    """Install the dashboards in the Grafana at URL.

    URL defaults to GRAFANA_URL, then to the spec's alerting.grafana_url.
    """
    spec_path = find_spec(spec_path)
    plan = load_plan(spec_path)
    url = url or plan.spec.alerting.grafana_url
    if not url:
        raise UserError("which Grafana? Give its URL, or set GRAFANA_URL or the spec's alerting.grafana_url")
    sets = {RECORDED: dashboards.recorded(plan).values(), PORTABLE: dashboards.portable(plan).values()}
    generated = {stamp.digest(model) for models in sets.values() for model in models}
    own_prometheus = partial(prometheus_of, plan.spec, bundle_root(spec_path)) if plan.spec.prometheus else None
    with Grafana(grafana_url(url), Access(bearer(_token(token_file)), ca_file)) as grafana:
        choice = choose(grafana, plan, board_set, datasource, own_prometheus)
        models = [opening_on(model, choice.source) for model in sets[choice.board_set]]
        result = push.prepare(grafana, models, folder, force=force, ours=generated)
        if not dry_run:
            result = push.apply(grafana, result, choice.board_set)
    outcome = result, choice, grafana.base_url, dry_run
    report([*choice.findings, *result.refusals], as_json=as_json, text=_text(*outcome), fields=_fields(*outcome))


def _token(file: Path | None) -> str:
    if file:
        return read_secret(file)
    for token in filter(None, map(key_from_environment, TOKEN_VARIABLES)):
        return token
    raise UserError(
        "no token; in Grafana, add a service account with the Editor role, and give its token as "
        f"{TOKEN_VARIABLES[0]} or --token-file"
    )


def _text(result: push.Push, choice: Choice, url: str, dry_run: bool) -> str:
    lines = [diff for change in result.changes if dry_run and (diff := change.diff())]
    lines.append(f"The {choice.board_set} dashboards ({choice.reason}):")
    lines += [f"  {_outcome(change, result, dry_run):<16}{url}/d/{change.uid}" for change in result.changes]
    if result.creates_folder and (result.saved or (dry_run and not result.refusals)):
        lines.append(f"{'Would create' if dry_run else 'Created'} the folder {result.folder.title}.")
    if not result.saved:
        lines.append("No dashboard was changed.")
    return "\n".join(lines)


def _outcome(change: Change, result: push.Push, dry_run: bool) -> str:
    if change.action == "unchanged":
        return "unchanged"
    if change.uid in result.saved:
        return _DONE[change.action]
    if any(finding.subject == change.uid for finding in result.refusals):
        return "refused"
    return f"would {change.action}" if dry_run else "not saved"


def _fields(result: push.Push, choice: Choice, url: str, dry_run: bool) -> dict[str, Any]:
    return {
        "set": choice.board_set,
        "dry_run": dry_run,
        "folder": {"uid": result.folder.uid, "title": result.folder.title},
        "dashboards": [
            {"uid": change.uid, "url": f"{url}/d/{change.uid}", "action": change.action}
            | {"saved": change.uid in result.saved}
            | ({"diff": change.diff()} if dry_run else {})
            for change in result.changes
        ],
    }
