"""From what a replica showed and answered to its state. There is no clock and no network here."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, StrEnum, auto
from math import inf

from tokenpager.names import ProbeState

POLL_SECONDS = 5
LONGEST_BACKOFF = 300
# Even a busy replica gets a request this often, as corrupt output moves its metrics like any other.
BUSY_SECONDS = 60


class ScrapeStatus(Enum):
    """What came of asking for /metrics."""

    READ = auto()
    BROKEN = auto()  # the server answered, but not with the engine's metrics
    GATEWAY = auto()  # 502 to 504: a proxy with nothing behind it, or llama.cpp loading
    SLOW = auto()
    DOWN = auto()
    ROUTER = auto()
    SKIPPED = auto()  # asking would wake the engine


@dataclass(frozen=True)
class Snapshot:
    status: ScrapeStatus
    life: Mapping[str, float] | None = None  # the signals that change whenever the engine computes
    running: float = 0
    waiting: float = 0
    asleep: bool = False


class Outcome(StrEnum):
    """What came of a request, as the engine's own metrics would count it."""

    OK = "ok"
    ERROR = "error"
    REJECTED = "rejected"
    TIMEOUT = "timeout"
    UNREACHABLE = "unreachable"


@dataclass(frozen=True)
class Result:
    outcome: Outcome
    seconds: float
    status: int | None = None
    detail: str = ""  # safe to log
    loading: bool = False
    prompt_tokens: int | None = None
    corrupt: bool = False  # the engine computed, and got NaN
    first_token: float | None = None  # these two are seconds, and only a streamed request has them
    seconds_per_token: float | None = None
    retry_after: float = 0


class Verdict:
    """One replica's history, as far as it decides the state. Times are seconds on any steady clock."""

    def __init__(
        self, now: float, quiet: float, patience: float, allowance: float, grace: float, shared_url: bool = False
    ) -> None:
        self.quiet, self.patience = quiet, patience
        # How long a request may wait where nothing was decoding, as a long prefill looks like a hang.
        self.allowance = max(allowance, patience)
        self.poll = min(POLL_SECONDS, quiet / 3)
        self.snapshot = Snapshot(ScrapeStatus.SLOW)
        self._grace, self._shared_url = grace, shared_url
        self._in_flight = False
        self._start_afresh(now)

    def _start_afresh(self, now: float) -> None:
        """The next process at this address may be another release with other flags, so nothing carries over."""
        self._since = now
        self._life: Mapping[str, float] | None = None
        self._alive_at: float | None = None
        self._unanswered_since: float | None = None
        self._complaint: ProbeState | None = None
        self._has_worked = self._says_asleep = False
        self._is_moving = False  # the last scrape showed progress
        self._was_decoding = False  # when it last showed progress
        self.is_corrupt = False
        self._backoff = self.poll
        self._next_busy_request = now + max(BUSY_SECONDS, self.quiet)
        self._next_request = now + self.poll / 2  # after a second scrape, which may show progress

    def saw(self, snapshot: Snapshot, now: float) -> None:
        earlier, self.snapshot = self.snapshot, snapshot
        if snapshot.status == ScrapeStatus.DOWN and earlier.status != ScrapeStatus.DOWN:
            self._next_request = now
        if (
            snapshot.status == ScrapeStatus.READ
            and earlier.status in (ScrapeStatus.DOWN, ScrapeStatus.GATEWAY)
            and self._was_away()
        ):
            self._start_afresh(now)
        # A value that a page leaves out, and the next one has again, has not changed.
        before, self._life = (
            self._life,
            self._life if snapshot.life is None else {**(self._life or {}), **snapshot.life},
        )
        if before is not None or snapshot.life is None:
            self._is_moving = before != self._life
        if snapshot.asleep:
            self._slept()
        elif before is not None and self._life is not None and self._is_moving:
            # One step may be one batch of a prefill, which llama.cpp counts too.
            steps = self._life.get("progress", 0) - before.get("progress", 0)
            self._was_decoding = snapshot.running > 0 and steps > 1
            # The change came at some time since the last scrape.
            self._lived(now - self.poll)

    def wants_request(self, now: float) -> bool:
        if self._in_flight or self.snapshot.asleep or self.snapshot.status == ScrapeStatus.ROUTER:
            return False
        if self._was_decoding and not self._is_moving and not self._complaint:
            return True
        return now >= min(self._next_request, self._next_busy_request)

    def seconds_to_next_scrape(self, now: float) -> float:
        if self.snapshot.status == ScrapeStatus.SLOW:
            # llama.cpp answers only between two batches, so a scrape must always be waiting.
            return 0
        due_in = self._next_request - now
        return due_in if 0 < due_in < self.poll else self.poll

    def asked(self, now: float) -> None:
        self._in_flight = True
        if self._unanswered_since is None:
            self._unanswered_since = now

    def found_asleep(self, now: float) -> None:
        """Instead of an answer: the server said that it sleeps, so the request was not sent."""
        self._slept()
        self._in_flight, self._says_asleep, self._next_request = False, True, now + self.poll

    def answered(self, result: Result, now: float) -> None:
        self._in_flight = self._says_asleep = False
        self._next_busy_request = now + (self.poll if result.corrupt else max(BUSY_SECONDS, self.quiet))
        if result.outcome == Outcome.TIMEOUT:
            self._complaint = None
            return
        self._unanswered_since = None
        # An answer after a flat scrape shows that the running gauge was stale.
        self._was_decoding &= self._is_moving
        if result.outcome == Outcome.OK or result.corrupt:
            self._has_worked, self._backoff, self._complaint = True, self.poll, None
            # What our own request did to the counters must not pass for decoding.
            self.is_corrupt, self._life = result.corrupt, None
            if self._vouches_for_replica():
                self._lived(now)
            elif not self._is_moving:
                self._alive_at = None
            self._next_request = now + self.quiet
        elif not self._is_moving:
            self._complain(self._complaint_of(result), now)

    def state(self, now: float) -> ProbeState | None:
        if self.snapshot.status == ScrapeStatus.ROUTER:
            return None
        if self.snapshot.asleep or self._says_asleep:
            return ProbeState.SLEEPING
        # A host that has gone refuses nothing, so the request hangs like one to a stalled engine.
        if self.snapshot.status == ScrapeStatus.DOWN and (self._shared_url or self._waited(now) >= self.poll):
            return ProbeState.UNREACHABLE
        waited, silent = self._waited(now), inf if self._alive_at is None else now - self._alive_at
        if self._was_decoding and waited >= self.patience / 2 and silent >= self.poll + self.patience:
            return ProbeState.STALLED
        if waited >= self.patience and silent >= self.quiet + self.patience:
            # A server may accept connections long before it reads them.
            if silent == inf and self.snapshot.status == ScrapeStatus.SLOW and now < self._since + self._grace:
                return ProbeState.LOADING
            return ProbeState.STALLED if min(waited, silent - self.poll) >= self.allowance else ProbeState.WAITING
        if self._complaint and not self.is_lively(now):
            return self._complaint
        return None if self._alive_at is None else ProbeState.SERVING

    def is_lively(self, now: float) -> bool:
        return self._alive_at is not None and now < self._alive_at + self.quiet

    def _waited(self, now: float) -> float:
        return 0 if self._unanswered_since is None else now - self._unanswered_since

    def _was_away(self) -> bool:
        return self._unanswered_since is not None or self._complaint in (ProbeState.UNREACHABLE, ProbeState.LOADING)

    def _vouches_for_replica(self) -> bool:
        """Through a shared URL another replica may have answered, which is no proof for one that holds requests."""
        return not self._shared_url or (
            self.snapshot.status == ScrapeStatus.READ and not self.snapshot.running + self.snapshot.waiting
        )

    def _lived(self, at: float) -> None:
        self._alive_at, self._says_asleep = max(at, self._alive_at or at), False
        self._next_request = max(self._next_request, self._alive_at + self.quiet)
        if not self._in_flight:
            self._unanswered_since = None
        if self._complaint != ProbeState.REJECTED:
            self._complaint = None

    def _slept(self) -> None:
        self._alive_at = self._unanswered_since = self._complaint = None
        self._was_decoding = False

    def _complaint_of(self, result: Result) -> ProbeState:
        no_server = result.status in (502, 503, 504) and self.snapshot.status == ScrapeStatus.GATEWAY
        if result.loading or (no_server and result.status == 503):
            return ProbeState.LOADING
        if result.outcome == Outcome.UNREACHABLE or no_server:
            return ProbeState.UNREACHABLE
        return ProbeState.FAILING if result.outcome == Outcome.ERROR and self._has_worked else ProbeState.REJECTED

    def _complain(self, complaint: ProbeState, now: float) -> None:
        if complaint in (ProbeState.UNREACHABLE, ProbeState.LOADING):
            self._start_afresh(now)
        # What a failed request did to the counters before it failed is no sign of life.
        self._complaint, self._life = complaint, None
        self._next_request = now + self._backoff
        if complaint == ProbeState.REJECTED:
            self._backoff = min(2 * self._backoff, LONGEST_BACKOFF)
            self._next_busy_request = max(self._next_busy_request, self._next_request)
