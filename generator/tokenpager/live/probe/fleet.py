"""Keeping one watcher for each replica of a target, as replicas come and go."""

import logging
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from pathlib import Path

from tokenpager.clients.http import Http
from tokenpager.clients.prometheus import prometheus_of
from tokenpager.errors import UserError
from tokenpager.live.probe.discovery import Discovery
from tokenpager.live.probe.scraped import ScrapedWatcher
from tokenpager.live.probe.synthetic import OllamaWatcher, SyntheticWatcher
from tokenpager.live.probe.target import ProbeTarget, Replica
from tokenpager.live.probe.watcher import Watcher
from tokenpager.names import ProbeState
from tokenpager.plan import Plan

# A restarted Prometheus lists nothing until its first scrapes.
ABSENT_ROUNDS = 4
CANARIES_AT_ONCE = 4
_SPREAD_OVER = 500  # fewer replicas than this start closer together

log = logging.getLogger(__name__)


class Fleet:
    """One target's watchers. `watchers` is replaced rather than changed, so any thread may read it."""

    def __init__(self, probed: ProbeTarget) -> None:
        self.probed = probed
        self.watchers: Mapping[tuple[str, ...], Watcher] = {}
        self._listed = probed.listed_replicas()
        self._discovery = Discovery(probed) if probed.entry.selector else None
        self.discovery_ok = not self._discovery
        self._absences: dict[tuple[str, ...], int] = {}
        self._canary_turns = threading.Semaphore(CANARIES_AT_ONCE)
        self._stopped = threading.Event()
        self._problem = ""

    def start(self) -> None:
        self._adopt(self._listed, is_complete=True)
        if self._discovery:
            threading.Thread(target=self._keep_discovering, args=(self._discovery,), daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        for watcher in self.watchers.values():
            watcher.stop()

    def _keep_discovering(self, discovery: Discovery) -> None:
        plan = self.probed.plan
        while not self._stopped.is_set():
            started = time.monotonic()
            try:
                with closing(prometheus_of(plan.spec, self.probed.root)) as prometheus:
                    self._adopt(discovery.replicas(prometheus), is_complete=not prometheus.warnings)
                self.discovery_ok = True
                self._note("; ".join(prometheus.warnings))
            except Exception as error:
                self.discovery_ok = False
                self._note(f"{error if isinstance(error, UserError) else repr(error)}; keeping the known replicas")
            self._stopped.wait(max(1, started + plan.timing.interval - time.monotonic()))

    def _note(self, problem: str) -> None:
        if problem and problem != self._problem:
            log.warning("%s: listing replicas: %s", self.probed.target.name, problem)
        self._problem = problem

    def _adopt(self, replicas: Sequence[Replica], is_complete: bool) -> None:
        found = {replica.key: replica for replica in replicas}
        # A partial answer proves nothing about a replica that can still be reached.
        self._absences = {
            key: self._absences.get(key, 0) + (is_complete or watcher.state() == ProbeState.UNREACHABLE)
            for key, watcher in self.watchers.items()
            if key not in found
        }
        kept = dict(self.watchers)
        for key, watcher in self.watchers.items():
            if self._absences.get(key, 0) >= ABSENT_ROUNDS or found.get(key, watcher.replica) != watcher.replica:
                log.info("%s: gone from %s", watcher.name, watcher.replica.url)
                kept.pop(key).stop()
        new = {key: self._watcher(found[key]) for key in found if key not in kept}
        self.watchers = kept | new
        for index, watcher in enumerate(() if self._stopped.is_set() else new.values()):
            watcher.start(place=index / max(len(new), _SPREAD_OVER))

    def _watcher(self, replica: Replica) -> Watcher:
        target = self.probed.target
        if not target.is_synthetic:
            return ScrapedWatcher(self.probed, replica, self._canary_turns)
        watcher = OllamaWatcher if target.engine.api.dialect == "ollama" else SyntheticWatcher
        return watcher(self.probed, replica, self._canary_turns)


def fleets_of(plan: Plan, root: Path) -> list[Fleet]:
    """Not yet started. Every file that they will need is read once, so a wrong path fails now and not in a thread."""
    targets = [ProbeTarget(target, plan, root) for target in plan.targets if target.probed]
    for probed in targets:
        # This connects to nothing; the scheme makes it load the certificates.
        Http("https://localhost", probed.api_access()).close()
        if probed.entry.selector:
            prometheus_of(plan.spec, root).close()
    return [Fleet(probed) for probed in targets]
