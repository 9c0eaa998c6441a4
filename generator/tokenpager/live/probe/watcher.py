"""One replica's thread. Requests and the canary have their own, so neither can delay a scrape."""

import logging
import threading
import time

from tokenpager.live.probe.canary import CanarySchedule
from tokenpager.live.probe.requests import ReplicaClient
from tokenpager.live.probe.scraper import CONTRACT_SECONDS, Scraper
from tokenpager.live.probe.target import ProbeTarget, Replica
from tokenpager.live.probe.verdict import POLL_SECONDS, Outcome, Result, Verdict
from tokenpager.names import ProbeState

# Longer than the timeouts of one scrape put together.
STALE_SECONDS = 30
# Scrapes start in turn. Short of CPU, watchers then queue here instead of crowding /metrics off the interpreter.
_TURNSTILE = threading.Semaphore(2)

log = logging.getLogger(__name__)


class Watcher:
    def __init__(self, probed: ProbeTarget, replica: Replica, canary_turns: threading.Semaphore) -> None:
        self.probed, self.replica = probed, replica
        self.name = f"{probed.target.name} {' '.join(filter(None, replica.key))}"
        self._client = ReplicaClient(probed, replica)
        self.scraper = Scraper(probed, replica, self._client)
        self.counts = self._client.counts
        self.canary: CanarySchedule | None = None
        if probed.entry.canary:
            self.canary = CanarySchedule(probed, self.name, self._client, self.counts, canary_turns, self._is_serving)
        self.last_result: Result | None = None
        self._scraped_at = time.monotonic()
        quiet, patience, target = probed.settings.quiet, probed.settings.patience, probed.target
        self._verdict = Verdict(
            self._scraped_at, quiet, patience, target.prefill_allowance, target.startup_grace, probed.shares_url
        )
        self._lock = threading.Lock()
        self._wake, self._stopped = threading.Event(), threading.Event()
        self._logged: tuple[ProbeState, bool, bool] | None = None

    def start(self, place: float) -> None:
        """`place`, from 0 to 1, spreads out a large fleet's scrapes, and its far costlier contract checks."""
        delay = place * 2 * POLL_SECONDS
        self.scraper.contract_due = time.monotonic() + place * CONTRACT_SECONDS
        threading.Thread(target=self._run, args=(delay,), name=self.name, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._wake.set()

    def is_stale(self) -> bool:
        return time.monotonic() > self._scraped_at + STALE_SECONDS

    def state(self) -> ProbeState | None:
        """Worked out when asked, so a stall shows on time even while a scrape hangs."""
        with self._lock:
            return None if self.is_stale() else self._verdict.state(time.monotonic())

    def is_corrupt(self) -> bool:
        return self._verdict.is_corrupt

    def _is_serving(self) -> bool:
        return self.state() == ProbeState.SERVING and not self._stopped.is_set()

    def _run(self, delay: float) -> None:
        self._stopped.wait(delay)
        while not self._stopped.is_set():
            self._wake.clear()
            try:
                pause = self._step()
            except Exception:
                # If this repeats, the verdict is withdrawn as stale, and ProbeDown says so.
                log.exception("%s: a scrape failed", self.name)
                pause = self._verdict.poll
            self._wake.wait(pause)

    def _step(self) -> float:
        with _TURNSTILE:
            time.sleep(0.002)
        snapshot = self.scraper.scrape()
        with self._lock:
            now = self._scraped_at = time.monotonic()
            self._verdict.saw(snapshot, now)
            if asks := self._verdict.wants_request(now) and not self._stopped.is_set():
                threading.Thread(target=self._ask, daemon=True).start()
                self._verdict.asked(now)
            has_room = self._verdict.is_lively(now) and not asks and not snapshot.waiting
            pause = self._verdict.seconds_to_next_scrape(now)
        state = self.state()
        self._log(state)
        if self.canary and state in (ProbeState.UNREACHABLE, ProbeState.LOADING):
            self.canary.expect_change()
        elif self.canary and state == ProbeState.SERVING and has_room:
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

    def _log(self, state: ProbeState | None) -> None:
        if state and (news := (state, bool(self.scraper.problem), self.is_corrupt())) != self._logged:
            self._logged = news
            is_fine = state in (ProbeState.SERVING, ProbeState.SLEEPING) and not self.is_corrupt()
            why = (self.last_result.detail if self.last_result and not is_fine else "") or self.scraper.problem
            log.log(logging.INFO if is_fine else logging.WARNING, "%s: %s%s", self.name, state, why and f" ({why})")
