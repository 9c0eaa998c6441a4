"""`tokenpager probe`."""

import contextlib
import logging
import signal
import sys
from pathlib import Path

import click

from tokenpager.cli.options import spec_option
from tokenpager.cli.reporting import printable
from tokenpager.errors import UserError
from tokenpager.live.probe.fleet import fleets_of
from tokenpager.live.probe.reload import Reloader
from tokenpager.live.probe.server import ProbeServer
from tokenpager.plan import load_plan
from tokenpager.spec import bundle_root, find_spec
from tokenpager.units import parse_listen

log = logging.getLogger("tokenpager.live.probe")


@click.command()
@spec_option
@click.option("--listen", metavar="HOST:PORT", help="By default 127.0.0.1 and the spec's stack.ports.probe (9477).")
def command(spec_path: Path | None, listen: str | None) -> None:
    """Ask quiet replicas for one token, and export the verdicts.

    Runs until it is stopped, and rereads the spec on SIGHUP. Serves /metrics, /health, and for load balancers
    /health/TARGET and /health/TARGET/REPLICA.
    """
    path = find_spec(spec_path)
    plan = load_plan(path)
    host, port = _address(listen) if listen else ("127.0.0.1", plan.spec.stack.ports.probe)
    fleets = fleets_of(plan, bundle_root(path))
    _log_to_stderr()
    _allow_many_connections()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with contextlib.suppress(KeyboardInterrupt), ProbeServer(host, port, fleets) as server:
        probed = ", ".join(server.fleets) or "nothing, as no target has the probe switched on"
        log.info("listening on %s port %d; probing %s", host, server.server_address[1], probed)
        try:
            for fleet in fleets:
                fleet.start()
            if sys.platform != "win32":
                signal.signal(signal.SIGHUP, Reloader(server, path).start)
            server.serve_forever()
        finally:
            for fleet in server.fleets.values():
                fleet.stop()


def _address(text: str) -> tuple[str, int]:
    try:
        return parse_listen(text)
    except ValueError as error:
        raise UserError(f"--listen: {error}") from None


class _Printable(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return printable(super().format(record))


def _log_to_stderr() -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Printable("%(asctime)s %(message)s", "%Y-%m-%dT%H:%M:%S%z"))
    log.handlers = [handler]
    log.setLevel(logging.INFO)


def _allow_many_connections() -> None:
    """A hung replica holds two, so the usual limit of 1,024 files would turn 500 stalls into `unreachable`."""
    if sys.platform != "win32":
        import resource

        soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
        with contextlib.suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, hard if hard > 0 else 10240), hard))
