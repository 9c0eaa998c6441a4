"""Rereading the spec while the probe runs. A target that is reached as before keeps its verdicts and its counts."""

import logging
import threading
from pathlib import Path

from prometheus_client import Gauge

from tokenpager import names
from tokenpager.errors import UserError
from tokenpager.live.probe.fleet import Fleet, fleets_of
from tokenpager.live.probe.server import ProbeServer
from tokenpager.plan import load_plan
from tokenpager.spec import bundle_root

log = logging.getLogger(__name__)


class Reloader:
    """Its two metrics mean what Prometheus's own of those names do."""

    def __init__(self, server: ProbeServer, spec_path: Path) -> None:
        self._server, self._path, self._lock = server, spec_path, threading.Lock()
        registry = server.registry
        self._is_good = Gauge(names.PROBE_RELOAD_OK, "0 while the spec on disk is refused.", registry=registry)
        self._loaded_at = Gauge(names.PROBE_RELOAD_TIME, "When the spec was last read.", registry=registry)
        self._succeeded()

    def start(self, *_: object) -> None:
        """A signal handler, which must not keep the server from answering."""
        threading.Thread(target=self.reload, daemon=True).start()

    def reload(self) -> None:
        with self._lock:
            try:
                wanted = fleets_of(load_plan(self._path), bundle_root(self._path))
            except UserError as error:
                log.error("keeping the previous spec: %s", error)
                self._is_good.set(0)
                return
            old = dict(self._server.fleets)
            fleets = [_continued(old.pop(fleet.probed.target.name, None), fleet) for fleet in wanted]
            self._server.fleets = {fleet.probed.target.name: fleet for fleet in fleets}
            for fleet in old.values():
                fleet.stop()
            log.info("reread %s", self._path)
            self._succeeded()

    def _succeeded(self) -> None:
        self._is_good.set(1)
        self._loaded_at.set_to_current_time()


def _continued(old: Fleet | None, new: Fleet) -> Fleet:
    if old and _reaching(old) == _reaching(new):
        old.probed.target, old.probed.plan = new.probed.target, new.probed.plan
        for watcher in old.watchers.values():
            watcher.counts.follow(new.probed.target)
        return old
    if old:
        old.stop()
    new.start()
    return new


def _reaching(fleet: Fleet) -> tuple[object, ...]:
    probed = fleet.probed
    return probed.entry, probed.target.engine, probed.plan.labels, probed.plan.timing, probed.plan.spec.prometheus
