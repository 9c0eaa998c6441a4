"""Requests that end in an error."""

from collections.abc import Iterator
from decimal import Decimal

from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors.alerts.definition import Alert, Condition, Outage
from tokenpager.monitors.alerts.error_ratio import (
    LAST_TRAFFIC,
    SEVERE_MIN_BAD,
    SLOW_MIN_BAD,
    ErrorRatio,
    firing,
    latest,
    share_of,
)
from tokenpager.monitors.scope import Scope
from tokenpager.promql import Expr, call, equals, one_of
from tokenpager.units import percent

_NEEDS = ("errors", "responses")
_MOST = Decimal("0.5")
_SEVERE = Decimal("0.1")
_VALUE = "{{ $value | humanizePercentage }} of requests fail"


def _ratio(scope: Scope) -> ErrorRatio:
    return ErrorRatio(scope, names.FAILURES_BAD_RATE, names.FAILURES_EVENTS_RATE, names.FAILURES_RECOVERED, {})


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    if not scope.target.has(*_NEEDS):
        return
    ratio, probes = _ratio(scope), scope.own(names.REPLICA_PROBE_REQUESTS)
    answered = one_of("outcome", ("ok", "error", "rejected", "timeout"))
    for name, signal, outcome in (
        (ratio.bad_name, "errors", equals("outcome", "error")),
        (ratio.events_name, "responses", answered),
    ):
        yield ratio.rate(name, latest(scope, scope.copy(signal)), latest(scope, probes.where(outcome)))
    yield scope.record(names.FAILURES_LATEST_SHARE, ratio.share(scope.plan.timing.span(2)))
    yield ratio.recovered(error_rate_high.threshold_in(scope.plan, scope.target))


def _still_failing(scope: Scope, alert: Alert) -> Expr:
    """Clients back off from a failing server. A firing page lasts through the gaps, until requests succeed again."""
    share = call("last_over_time", scope.own(names.FAILURES_LATEST_SHARE).over(LAST_TRAFFIC))
    return share.above(_MOST).and_(firing(scope, alert.name)).on(*scope.model)


@Alert("RequestsFailing", "page", names.BOARD_OVERVIEW, _NEEDS, outage=(Outage.DOWN, 50), diagnose=True)
def requests_failing(scope: Scope) -> Iterator[Condition]:
    ratio, failing = _ratio(scope), share_of(scope, scope.copy("errors"), scope.copy("responses"))
    yield Condition(
        ratio.severe(_MOST, failing).or_(_still_failing(scope, requests_failing)),
        ratio.severe_for,
        summary=f"Most requests to {scope.target.name} are failing",
        value=_VALUE,
    )


@Alert("ErrorRateSevere", "page", names.BOARD_OVERVIEW, _NEEDS, outage=(Outage.DEGRADED, 85), diagnose=True)
def error_rate_severe(scope: Scope) -> Iterator[Condition]:
    ratio, timing = _ratio(scope), scope.plan.timing
    threshold = min(max(_SEVERE, 2 * error_rate_high.threshold_in(scope.plan, scope.target)), Decimal(1))
    minute, longer = timing.span(4), timing.span(12)
    starts = ratio.share(minute).above(threshold).and_(ratio.at_least(SEVERE_MIN_BAD, longer))
    # One lucky minute must not clear it.
    goes_on = ratio.share(longer).above(threshold).and_(ratio.at_least(1, minute))
    failing = starts.or_(goes_on.and_(firing(scope, error_rate_severe.name)).on(*scope.model))
    # RequestsFailing holds this page back and clears sooner. The end of its outage must not page again.
    graver = call("last_over_time", firing(scope, requests_failing.name).over(longer))
    over = ratio.series(ratio.recovered_name).and_(graver).on(*scope.model)
    yield Condition(
        failing.unless(over).on(*scope.model).or_(_still_failing(scope, error_rate_severe)),
        # A burst of one minute, which RequestsFailing lets pass, stays in the window for 45 s more.
        timing.at_least(105, steps=5),
        summary=f"More than {percent(threshold)} of requests to {scope.target.name} are failing",
        value=_VALUE,
    )


@Alert(
    "ErrorRateHigh",
    "page",
    names.BOARD_OVERVIEW,
    _NEEDS,
    threshold=Decimal("0.05"),
    outage=(Outage.SLOW_BURN, 90),
    diagnose=True,
)
def error_rate_high(scope: Scope) -> Iterator[Condition]:
    ratio, timing, threshold = _ratio(scope), scope.plan.timing, error_rate_high.threshold_in(scope.plan, scope.target)
    failing = ratio.share(timing.span(12)).above(threshold).and_(ratio.at_least(SLOW_MIN_BAD, "30m"))
    yield Condition(
        ratio.unless_recovered(failing).or_(_still_failing(scope, error_rate_high)),
        # Longer than the window, so that one burst of errors has left it before the alert can fire.
        timing.at_least(300, steps=16),
        summary=f"More than {percent(threshold)} of requests to {scope.target.name} keep failing",
        value=_VALUE,
    )
