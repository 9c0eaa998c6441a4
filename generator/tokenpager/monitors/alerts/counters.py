"""One address behind which several processes answer in turn, each with counters of its own."""

from collections.abc import Iterator

from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors.alerts.definition import Alert, Condition
from tokenpager.monitors.scope import Scope
from tokenpager.promql import Expr, Selector, by, call
from tokenpager.units import duration

MEMORY = 600


def _counter(scope: Scope) -> Selector:
    """The one that rises most often. An embedding model generates no token."""
    embeds = scope.plan.spec.targets[scope.target.name].task == "embed" and scope.target.has("prompt_tokens")
    return scope.copy("prompt_tokens" if embeds else "progress")


def _resets(scope: Scope, series: Selector, window: str) -> Expr:
    return by("max", scope.host, call("resets", series.over(window)))


def _unexplained_resets(scope: Scope, seconds: int) -> Expr:
    """A restart takes `up` from 1 to 0, which `resets` counts too. A copy is recorded a little after its scrape."""
    restarts = _resets(scope, scope.scrapes, duration(seconds + 3 * scope.plan.timing.step))
    return _resets(scope, _counter(scope), duration(seconds)).above(0) - restarts


def _rebound(scope: Scope, window: str) -> Expr:
    counter = _counter(scope)
    highest, fell = call("max_over_time", counter.over(window)), call("resets", counter.over(window)).above(0)
    return counter.at_least(highest).and_(fell)


def reliable(scope: Scope, rates: Expr) -> Expr:
    """Without the replicas whose counters jump."""
    if not scope.target.has("progress"):
        return rates
    return rates.unless(scope.own(names.REPLICA_COUNTERS_UNRELIABLE)).on(*scope.host)


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    if scope.target.has("progress"):
        # A single one may be a very quick restart, unless the counter then leaps back.
        timing = scope.plan.timing
        rebound = _rebound(scope, timing.rate_window)
        once = _unexplained_resets(scope, timing.rate_seconds).above(0).and_(rebound).on(*scope.host)
        repeatedly = _unexplained_resets(scope, MEMORY).above(1)
        yield scope.record(names.REPLICA_COUNTERS_UNRELIABLE, repeatedly.or_(once))


@Alert("CountersAlternating", "ticket", names.BOARD_REPLICAS, ("progress",))
def counters_alternating(scope: Scope) -> Iterator[Condition]:
    window = scope.plan.timing.window(4)
    certain: Expr = scope.own(names.REPLICA_COUNTERS_UNRELIABLE).above(1)
    if scope.target.has("start_time"):
        older_process = _resets(scope, scope.copy("start_time"), window).above(0)
        certain = certain.or_(older_process).on(*scope.host)
    yield Condition(
        by("group", scope.replica, _rebound(scope, window).and_(certain).on(*scope.host)),
        0,
        summary=f"Scrapes of {scope.replica_text} reach several processes in turn, so its counters jump back and forth",
        value="its rates are left out of boards, SLOs and error alerts",
        keep_firing_for=MEMORY,
    )
