"""When a server with no metrics gets a request, and what the answers mean. There is no clock and no network here."""

import math
from collections import deque
from math import inf

from tokenpager.clients.ollama import EXPIRY_MARGIN, LoadedModel
from tokenpager.live.probe.verdict import Outcome, Result
from tokenpager.names import ProbeState

DAY = 86400
RETRY_SECONDS = 15
# Hosted endpoints fail now and then, so one failure is no verdict.
FAILURES_TO_CONFIRM = 2
# These retries carry an alert through its `for`. Later ones back off, as an outage may last for hours.
QUICK_RETRIES = 4
RATE_LIMITS_TO_REPORT = 3
LONGEST_RETRY_AFTER = 3600

_STATES = {
    Outcome.ERROR: ProbeState.FAILING,
    Outcome.TIMEOUT: ProbeState.STALLED,
    Outcome.UNREACHABLE: ProbeState.UNREACHABLE,
    Outcome.REJECTED: ProbeState.REJECTED,
}


class Schedule:
    """One check is due in each `every`. Retries and the canary get what those leave of the cap, in any 24 hours."""

    def __init__(self, every: float, daily_cap: int) -> None:
        self._every, self._spare = every, daily_cap - math.ceil(DAY / every)
        self._checks: deque[float] = deque()
        self._extras: deque[float] = deque()
        self._due, self._retry_at = -inf, inf
        self._failures = self._rate_limits = 0
        self.state: ProbeState | None = None

    def is_due(self, now: float) -> bool:
        return now >= self._due

    def wants_request(self, now: float) -> bool:
        return self.is_due(now) or self.is_retry_due(now)

    def is_retry_due(self, now: float) -> bool:
        return now >= self._retry_at and self.spare(now) > 0

    @property
    def is_retrying(self) -> bool:
        return self._failures > 0

    def sent_today(self, now: float) -> int:
        return _in_a_day(self._checks, now) + _in_a_day(self._extras, now)

    def spare(self, now: float) -> int:
        return self._spare - _in_a_day(self._extras, now)

    def spend(self, now: float, *, is_check: bool = False) -> None:
        (self._checks if is_check else self._extras).append(now)

    def take_check(self, now: float) -> bool:
        """Whether what happens now is the scheduled check. Only those count, or retries would outweigh good hours."""
        if is_due := self.is_due(now):
            self._due = now + self._every
        return is_due

    def skip_check(self, now: float) -> bool:
        """True once for each whole `every` in which no request could be sent. One stays due."""
        if self._due == -inf:
            self._due = now
        if skipped := now >= self._due + self._every:
            self._due = now
        return skipped

    def answered(self, result: Result, now: float) -> None:
        self._retry_at = inf
        self._rate_limits = self._rate_limits + 1 if result.status == 429 else 0
        if result.status == 429:
            # It says nothing against the server, and asking again soon would take from its users' quota.
            self._failures, self._due = 0, max(self._due, now + min(result.retry_after, LONGEST_RETRY_AFTER))
            if self.state != ProbeState.SERVING or self._rate_limits >= RATE_LIMITS_TO_REPORT:
                self.state = ProbeState.REJECTED
        elif result.outcome == Outcome.OK:
            self._failures, self.state = 0, ProbeState.SERVING
        else:
            self._failures += 1
            if self._failures >= FAILURES_TO_CONFIRM:
                self.state = _STATES[result.outcome]
            self._retry_at = now + RETRY_SECONDS * 2 ** min(max(self._failures - QUICK_RETRIES, 0), 16)

    def slept(self) -> None:
        self._failures, self._retry_at, self.state = 0, inf, ProbeState.SLEEPING


def _in_a_day(times: deque[float], now: float) -> int:
    while times and times[0] <= now - DAY:
        times.popleft()
    return len(times)


class KeepAlive:
    """Whether Ollama would keep a model loaded without us. Any request restarts its timer, when the last one ends."""

    # `keep_alive: -1` gives an expiry that is centuries away.
    _FOREVER = 365 * DAY

    def __init__(self) -> None:
        self._expires_at: str | None = None
        self._we_asked = self._is_busy = False
        self.is_in_use = False

    def we_asked(self) -> None:
        self._we_asked = True

    def saw(self, model: LoadedModel | None) -> None:
        before, self._expires_at = self._expires_at, model.expires_at if model else None
        has_moved = before is not None and before != self._expires_at
        # If the end of our own request did not move the expiry, a client's request is still in flight.
        self._is_busy = bool(model) and not has_moved and (self._we_asked or self._is_busy)
        was_just_used = has_moved and not self._we_asked
        is_held = model is not None and not -EXPIRY_MARGIN <= model.seconds_left <= self._FOREVER
        self.is_in_use = model is not None and not model.is_leaving and (is_held or self._is_busy or was_just_used)
        self._we_asked = False
