"""`tokenpager test-page`."""

from pathlib import Path

import click

from tokenpager import names
from tokenpager.cli.options import PATH, spec_option
from tokenpager.cli.reporting import json_option, report
from tokenpager.clients.http import Access, Http, bearer, read_secret
from tokenpager.errors import UserError
from tokenpager.live.delivery import send_test_alert
from tokenpager.spec import read_spec, spec_here
from tokenpager.spec.alerting import AlertingSpec
from tokenpager.spec.stack import Ports
from tokenpager.units import parse_url


@click.command()
@spec_option
@click.option("--alertmanager", "url", metavar="URL", help="Default: the stack's own, on this host.")
@click.option(
    "--severity", type=click.Choice(["page", "ticket"], case_sensitive=False), default="page", show_default=True
)
@click.option("--timeout", type=click.IntRange(2, 3600), default=30, show_default=True, help="Seconds to wait.")
@click.option("--token-file", type=PATH, help="A bearer token, for an Alertmanager behind a proxy.")
@click.option("--ca-file", type=PATH, help="The CA that signed Alertmanager's certificate.")
@json_option
def command(
    spec_path: Path | None,
    url: str | None,
    severity: str,
    timeout: int,
    token_file: Path | None,
    ca_file: Path | None,
    as_json: bool,
) -> None:
    """Send one marked test alert through Alertmanager, and report whether it was delivered.

    It really pages whoever is on call, and resolves a minute later.
    """
    alerting, ports = AlertingSpec(), Ports()
    if spec_path := spec_path or spec_here():
        spec = read_spec(spec_path).spec
        alerting, ports = spec.alerting, spec.stack.ports
    try:
        url = parse_url(url or f"127.0.0.1:{ports.alertmanager}")
    except ValueError as error:
        raise UserError(f"--alertmanager: {error}") from None
    labels = {**alerting.labels, names.SEVERITY: getattr(alerting.severity, severity)}
    with Http(url, Access(bearer(read_secret(token_file) if token_file else None), ca_file)) as http:
        delivery = send_test_alert(http, labels, timeout)
    lines = [f"Test alert {delivery.marker} went to receiver {', '.join(delivery.receivers)} at {url}."]
    if delivery.delivered:
        lines.append(f"Delivered by {', '.join(delivery.delivered)}. It resolves in a minute.")
    fields = {
        "delivered": not delivery.findings,
        "target": delivery.marker,
        "receivers": delivery.receivers,
        "integrations": delivery.delivered,
    }
    report(delivery.findings, as_json=as_json, text="\n".join(lines), fields=fields)
