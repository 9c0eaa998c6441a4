"""Applying an edited spec to the running stack, or keeping the old one if any program refuses the new."""

import signal
import time
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from tokenpager import output
from tokenpager.alert_changes import alert_changes
from tokenpager.clients.http import Http
from tokenpager.errors import UserError
from tokenpager.live.scrape import parse_scrape
from tokenpager.live.up.children import stop
from tokenpager.live.up.stack import Setup, Stack
from tokenpager.live.up.supervisor import Supervised
from tokenpager.plan import load_plan

SETTLE_SECONDS = 1  # an editor may save in several steps
RELOAD_SECONDS = 60


class SpecWatcher:
    def __init__(self, stack: Stack) -> None:
        self._stack, self._path = stack, Path(stack.plan.document.name)
        self._applied = self._seen = self._stamps()
        self._seen_at = time.monotonic()

    def _stamps(self) -> list[tuple[int, int]]:
        stamps = []
        for path in (self._path, *(self._stack.host.root / listed for listed in self._stack.plan.spec.catalogue)):
            with suppress(OSError):
                stamps.append((path.stat().st_mtime_ns, path.stat().st_size))
        return stamps

    def poll(self) -> list[str]:
        """What happened, if the spec or one of its catalogue files was saved."""
        if (stamps := self._stamps()) != self._seen:
            self._seen, self._seen_at = stamps, time.monotonic()
        is_settled = time.monotonic() - self._seen_at >= SETTLE_SECONDS
        if stamps == self._applied or not is_settled or not self._stack.is_ready:
            return []
        self._applied = stamps
        try:
            setup = self._stack.host.setup(load_plan(self._path), self._stack.members)
            return [*_apply(self._stack, setup), f"Applied {self._path}."]
        except Exception as error:  # even a bug of ours is no reason to stop the engines
            return [
                f"{error}\n{self._path} was not applied, and the previous spec keeps running. Save it to try again."
            ]


def _apply(stack: Stack, setup: Setup) -> Iterator[str]:
    running = {member.service.name: member for member in stack.members}
    wanted = {service.name: service for service in setup.services}
    for name in sorted(running.keys() | wanted.keys()):
        old, new = running[name].service if name in running else None, wanted.get(name)
        is_engine = any(service and service.role == "engine" for service in (old, new))
        if (is_engine and old != new) or (old and new and old.address != new.address):
            raise UserError(f"This change would start, stop or move {name}, which needs a restart of `tokenpager up`.")
    changes = output.write(setup.files, stack.host.bundle)
    reloading = [member for member in stack.members if member.service.reloads and member.state == "ready"]
    try:
        for member in reloading:
            _reload(member)
    except Exception:
        output.write(stack.setup.files, stack.host.bundle)
        for member in reloading:
            with suppress(UserError):
                _reload(member)
        raise
    yield from alert_changes(changes, setup.files)
    yield from (f"Note: {note}" for note in setup.notes if note not in stack.setup.notes)
    stack.setup = setup
    for name in sorted(running.keys() - wanted.keys()):
        stop([running[name].child])
        stack.members.remove(running[name])
    for name, service in wanted.items():
        if name not in running:
            stack.start(service, is_late=True)
        elif service.command != running[name].service.command:
            yield f"Note: {name} keeps its old flags, such as the retention time, until you restart `tokenpager up`"


def _reload(member: Supervised) -> None:
    """Each program rereads its files on SIGHUP, keeps its alerts, and tells in its metrics whether that worked."""
    succeeded_at, was_good = _last_reload(member)
    logged = member.child.log.stat().st_size
    member.child.process.send_signal(signal.SIGHUP)
    deadline = time.monotonic() + RELOAD_SECONDS
    while time.monotonic() < deadline:
        time.sleep(0.1)
        at, is_good = _last_reload(member)
        if at > succeeded_at:
            return
        if was_good and not is_good:
            break
    said = [line for line in member.child.log_tail(since=logged).splitlines() if "level=info" not in line.lower()]
    raise UserError("\n".join([f"{member.service.name} refused its new configuration.", *said]))


def _last_reload(member: Supervised) -> tuple[float, bool]:
    """When one last succeeded, and whether the latest did."""
    with Http(member.service.url, timeout=10) as http:
        series = parse_scrape(http.request("GET", "/metrics").body.decode()).series
    names = (
        f"{member.service.reloads}_config_last_reload_{end}" for end in ("success_timestamp_seconds", "successful")
    )
    at, is_good = (series[name][0].value for name in names)
    return at, bool(is_good)
