"""One replica's thread, whichever way it is watched. The canary has its own, so that it delays no step."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Iterator

from tokenpager.live.probe.canary import CanarySchedule
from tokenpager.live.probe.requests import ReplicaClient
from tokenpager.live.probe.target import ProbeTarget, Replica, Sample
from tokenpager.live.probe.verdict import POLL_SECONDS, Result
from tokenpager.names import ProbeState

# Longer than the timeouts of one scrape put together.
STALE_SECONDS = 30
FINE = (ProbeState.SERVING, ProbeState.SLEEPING)

log = logging.getLogger(__name__)


class Watcher(ABC):
    def __init__(
        self, probed: ProbeTarget, replica: Replica, client: ReplicaClient, canary_turns: threading.Semaphore
    ) -> None:
        self.probed, self.replica, self.counts = probed, replica, client.counts
        self.name = f"{probed.target.name} {' '.join(filter(None, replica.key))}"
        self.canary: CanarySchedule | None = None
        if probed.entry.canary:
            self.canary = CanarySchedule(probed, self.name, client, canary_turns, self._canary_sent)
        self.last_result: Result | None = None
        self._stepped_at = time.monotonic()
        self._lock = threading.Lock()
        self._wake, self._stopped = threading.Event(), threading.Event()
        self._logged: tuple[ProbeState, bool, bool] | None = None

    @abstractmethod
    def _step(self) -> float:
        """Returns the seconds until the next one."""

    @abstractmethod
    def _state(self) -> ProbeState | None: ...

    @abstractmethod
    def samples(self) -> Iterator[Sample]:
        """What it exports beyond what every watcher does."""

    def start(self, place: float) -> None:
        """`place`, from 0 to 1, spreads out a large fleet's steps."""
        threading.Thread(target=self._run, args=(place * 2 * POLL_SECONDS,), name=self.name, daemon=True).start()

    def stop(self) -> None:
        self._stopped.set()
        self._wake.set()

    def is_stale(self) -> bool:
        return time.monotonic() > self._stepped_at + self._longest_step()

    def state(self) -> ProbeState | None:
        with self._lock:
            return None if self.is_stale() else self._state()

    def is_corrupt(self) -> bool:
        return False

    def _longest_step(self) -> float:
        return STALE_SECONDS

    def _problem(self) -> str:
        """What is wrong apart from the last request."""
        return ""

    def _canary_sent(self) -> bool:
        """Whether the canary may go on."""
        return self.state() == ProbeState.SERVING and not self._stopped.is_set()

    def _run(self, delay: float) -> None:
        self._stopped.wait(delay)
        while not self._stopped.is_set():
            self._wake.clear()
            try:
                pause = self._step()
                self._stepped_at = time.monotonic()
                self._report(self.state())
            except Exception:
                # If this repeats, the verdict is withdrawn as stale, and an alert says so.
                log.exception("%s: a step failed inside the probe", self.name)
                pause = min(POLL_SECONDS, self.probed.settings.quiet / 3)
            self._wake.wait(pause)

    def _report(self, state: ProbeState | None) -> None:
        if self.canary and state in (ProbeState.UNREACHABLE, ProbeState.LOADING):
            self.canary.expect_change()
        if state and (news := (state, bool(self._problem()), self.is_corrupt())) != self._logged:
            self._logged = news
            is_fine = state in FINE and not self.is_corrupt()
            why = (self.last_result.detail if self.last_result and not is_fine else "") or self._problem()
            log.log(logging.INFO if is_fine else logging.WARNING, "%s: %s%s", self.name, state, why and f" ({why})")
