"""Watching a replica by its metrics, with a request only when they show no progress."""

import logging
import threading
import time
from collections.abc import Iterator

from tokenpager import names
from tokenpager.clients.openai import encodable
from tokenpager.live.probe.requests import ReplicaClient
from tokenpager.live.probe.scraper import CONTRACT_SECONDS, Scraper
from tokenpager.live.probe.target import ProbeTarget, Replica, Sample
from tokenpager.live.probe.verdict import Outcome, Result, Verdict
from tokenpager.live.probe.watcher import Watcher
from tokenpager.names import ProbeState

# Scrapes start in turn. Short of CPU, watchers then queue here instead of crowding /metrics off the interpreter.
_TURNSTILE = threading.Semaphore(2)

log = logging.getLogger(__name__)


class ScrapedWatcher(Watcher):
    """Each request has its own thread, so that it cannot delay a scrape."""

    def __init__(self, probed: ProbeTarget, replica: Replica, canary_turns: threading.Semaphore) -> None:
        self._client = ReplicaClient(probed, replica)
        super().__init__(probed, replica, self._client, canary_turns)
        self._scraper = Scraper(probed, replica, self._client)
        quiet, patience, target = probed.settings.quiet, probed.settings.patience, probed.target
        self._verdict = Verdict(
            self._stepped_at, quiet, patience, target.prefill_allowance, target.startup_grace, probed.shares_url
        )

    def start(self, place: float) -> None:
        # Contract checks cost far more than scrapes, so they are spread wider.
        self._scraper.contract_due = time.monotonic() + place * CONTRACT_SECONDS
        super().start(place)

    def is_corrupt(self) -> bool:
        return self._verdict.is_corrupt

    def samples(self) -> Iterator[Sample]:
        for (slo, result), count in self.counts.slo_results.items():
            yield names.PROBE_SLO_REQUESTS, {names.SLO: slo, "result": result}, count
        if version := self._scraper.version:
            yield names.PROBE_ENGINE_INFO, {"version": encodable(version)}, 1
        for code, subject, level in sorted({(f.code, f.subject, f.severity) for f in self._scraper.findings}):
            yield names.PROBE_FINDING, {"code": code, "subject": encodable(subject), "level": level}, 1

    def _state(self) -> ProbeState | None:
        """Worked out when asked, so a stall shows on time even while a scrape hangs."""
        return self._verdict.state(time.monotonic())

    def _problem(self) -> str:
        return self._scraper.problem

    def _step(self) -> float:
        with _TURNSTILE:
            time.sleep(0.002)
        snapshot = self._scraper.scrape()
        with self._lock:
            now = time.monotonic()
            self._verdict.saw(snapshot, now)
            if asks := self._verdict.wants_request(now) and not self._stopped.is_set():
                threading.Thread(target=self._ask, daemon=True).start()
                self._verdict.asked(now)
            has_room = self._verdict.is_lively(now) and not asks and not snapshot.waiting
            pause = self._verdict.seconds_to_next_scrape(now)
        if self.canary and has_room and self.state() == ProbeState.SERVING:
            self.canary.start_if_due()
        return pause

    def _ask(self) -> None:
        try:
            result = None if self._client.is_asleep() else self._client.ask(self._verdict.allowance)
        except Exception:
            log.exception("%s: a request failed inside the probe", self.name)
            result = Result(Outcome.REJECTED, 0, detail="a fault in the probe itself")
        with self._lock:
            if result:
                self.last_result = result
                self._verdict.answered(result, time.monotonic())
            else:
                self._verdict.found_asleep(time.monotonic())
        self._wake.set()
