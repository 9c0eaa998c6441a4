"""`tokenpager test-page`."""

from pathlib import Path

import click

from tokenpager import names
from tokenpager.cli.options import PATH, spec_option
from tokenpager.cli.reporting import json_option, report
from tokenpager.clients.http import Access, Http, bearer, read_secret
from tokenpager.errors import UserError
from tokenpager.live.delivery import Route, route_of, send_test_alert
from tokenpager.plan import load_plan
from tokenpager.spec import find_spec, spec_here
from tokenpager.spec.stack import Ports
from tokenpager.units import parse_url


@click.command()
@spec_option
@click.option("--alertmanager", "url", metavar="URL", help="Default: the stack's own, on this host.")
@click.option(
    "--severity", type=click.Choice(["page", "ticket"], case_sensitive=False), default="page", show_default=True
)
@click.option("--target", help="Take the route of this target or gateway. Default: the shared route.")
@click.option("--timeout", type=click.IntRange(2, 3600), default=30, show_default=True, help="Seconds to wait.")
@click.option("--token-file", type=PATH, help="A bearer token, for an Alertmanager behind a proxy.")
@click.option("--ca-file", type=PATH, help="The CA that signed Alertmanager's certificate.")
@json_option
def command(
    spec_path: Path | None,
    url: str | None,
    severity: str,
    target: str | None,
    timeout: int,
    token_file: Path | None,
    ca_file: Path | None,
    as_json: bool,
) -> None:
    """Send one marked test alert through Alertmanager, and report whether it was delivered.

    It really pages whoever is on call, and resolves a minute later.
    """
    route, ports, lines = Route({names.SEVERITY: severity}), Ports(), []
    if spec_path or target is not None or spec_here():
        plan = load_plan(find_spec(spec_path))
        route, ports = route_of(plan, severity, target), plan.spec.stack.ports
        if severity == "page" and plan.policy(target).tickets_only:
            lines.append(f"{target} has `tickets_only`, so the test is a ticket, as its pages are.")
    try:
        url = parse_url(url or f"127.0.0.1:{ports.alertmanager}")
    except ValueError as error:
        raise UserError(f"--alertmanager: {error}") from None
    with Http(url, Access(bearer(read_secret(token_file) if token_file else None), ca_file)) as http:
        delivery = send_test_alert(http, route, timeout)
    lines.append(f"Test alert {delivery.marker} went to receiver {', '.join(delivery.receivers)} at {url}.")
    if delivery.delivered:
        lines.append(f"Delivered by {', '.join(delivery.delivered)}. It resolves in a minute.")
    fields = {
        "delivered": not delivery.findings,
        "target": target or delivery.marker,
        "receivers": delivery.receivers,
        "integrations": delivery.delivered,
    }
    report(delivery.findings, as_json=as_json, text="\n".join(lines), fields=fields)
