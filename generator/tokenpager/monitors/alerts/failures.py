"""Requests that end in an error."""

from collections.abc import Iterator
from decimal import Decimal

from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors.alerts.definition import Alert, Condition, Outage
from tokenpager.monitors.alerts.error_ratio import SLOW_MIN_BAD, ErrorRatio, latest
from tokenpager.monitors.scope import Scope
from tokenpager.promql import equals, one_of
from tokenpager.units import percent

_NEEDS = ("errors", "responses")
_VALUE = "{{ $value | humanizePercentage }} of requests fail"


def _ratio(scope: Scope) -> ErrorRatio:
    return ErrorRatio(scope, names.FAILURES_BAD_RATE, names.FAILURES_EVENTS_RATE, names.FAILURES_RECOVERED, {})


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    if not scope.target.has(*_NEEDS):
        return
    ratio, probes = _ratio(scope), scope.own(names.REPLICA_PROBE_REQUESTS)
    answered = one_of("outcome", ("ok", "error", "rejected", "timeout"))
    yield ratio.rate(ratio.bad_name, latest(scope, scope.copy("errors")), probes.where(equals("outcome", "error")))
    yield ratio.rate(ratio.events_name, latest(scope, scope.copy("responses")), probes.where(answered))
    yield ratio.recovered(error_rate_high.threshold_in(scope.plan, scope.target))


@Alert("RequestsFailing", "page", names.BOARD_OVERVIEW, _NEEDS, outage=(Outage.DOWN, 50), diagnose=True)
def requests_failing(scope: Scope) -> Iterator[Condition]:
    ratio = _ratio(scope)
    yield Condition(
        ratio.severe(Decimal("0.5")),
        ratio.severe_for,
        summary=f"Most requests to {scope.target.name} are failing",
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
    yield Condition(
        ratio.unless_recovered(ratio.share(timing.span(12)).above(threshold).and_(ratio.at_least(SLOW_MIN_BAD, "30m"))),
        # Longer than the window, so that one burst of errors has left it before the alert can fire.
        timing.at_least(300, steps=16),
        summary=f"More than {percent(threshold)} of requests to {scope.target.name} keep failing",
        value=_VALUE,
    )
