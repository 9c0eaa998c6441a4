"""Bad events among all events, for an SLO or for failures, without the probe's own requests."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from decimal import Decimal

from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors.alerts.counters import reliable
from tokenpager.monitors.alerts.definition import Outage, outage_pages
from tokenpager.monitors.scope import Scope
from tokenpager.promql import Expr, Matcher, Selector, by, call, equals, one_of
from tokenpager.units import duration

SEVERE_MIN_BAD = 5
SLOW_MIN_BAD = 10
AFTERMATH = "30m"
# For this long, the latest requests speak for a server that gets no more.
LAST_TRAFFIC = "10m"
# Rates are floats, so counts are compared half an event low.
HALF_EVENT = Decimal("0.5")
# What the engine counted, as against what `estimates` adds.
OBSERVED = equals(names.PART, "")


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    if scope.target.probed and not scope.target.is_synthetic:
        for name, exported, kept in (
            (names.REPLICA_PROBE_REQUESTS, names.PROBE_REQUESTS, ("outcome",)),
            (names.REPLICA_PROBE_SLO_REQUESTS, names.PROBE_SLO_REQUESTS, (names.SLO, "result")),
        ):
            yield scope.record(name, scope.with_model(scope.from_probe(scope.own(exported), *kept)))
    paged = call("last_over_time", outage_firing(scope).over(AFTERMATH))
    yield scope.record(names.TARGET_PAGED, by("group", scope.group, paged))


def firing(scope: Scope, *alerts: str) -> Selector:
    return scope.own("ALERTS", equals("alertstate", "firing"), one_of("alertname", alerts))


def outage_firing(scope: Scope) -> Selector:
    return firing(scope, *outage_pages(Outage.DOWN, Outage.DEGRADED))


def latest(scope: Scope, counter: Selector) -> Expr:
    """Its rate since the previous evaluation. Unlike `rate`, it never extrapolates, so its sums are exact counts."""
    # Without `and`, a dead replica would repeat its last rate until the window ends.
    return reliable(scope, call("irate", counter.over(scope.plan.timing.window(2))).and_(counter))


def share_of(scope: Scope, part: Selector, whole: Selector) -> Expr:
    """Of two counters' rises in the last step, by model. It includes the probe's requests."""
    window = scope.plan.timing.window(1)
    some, every = (by("sum", scope.model, call("rate", each.over(window))) for each in (part, whole))
    return some / every


@dataclass(frozen=True)
class ErrorRatio:
    scope: Scope
    bad_name: str
    events_name: str
    recovered_name: str
    labels: Mapping[str, str]

    def series(self, name: str, *matchers: Matcher) -> Selector:
        return self.scope.own(name, *(equals(*pair) for pair in self.labels.items()), *matchers)

    @property
    def bad(self) -> Selector:
        return self.series(self.bad_name, OBSERVED)

    @property
    def events(self) -> Selector:
        return self.series(self.events_name, OBSERVED)

    def rate(self, name: str, rates: Expr, from_probe: Expr) -> RecordingRule:
        if self.scope.target.probed and not self.scope.target.is_synthetic:
            rates = rates.or_(from_probe * -1)
        return self.scope.record(name, by("sum", self.scope.model, rates), **self.labels)

    def share(self, window: str) -> Expr:
        bad, events = (call("sum_over_time", rate.over(window)) for rate in (self.bad, self.events))
        least = (HALF_EVENT / self.scope.plan.timing.interval).quantize(Decimal("0.001"))
        return call("clamp_max", bad / events.above(least), 1)

    def at_least(self, count: int, window: str, shift: str = "") -> Expr:
        bad = call("sum_over_time", self.bad.over(window).offset(shift))
        return (bad * self.scope.plan.timing.interval).above(count - HALF_EVENT)

    def severe(self, threshold: Decimal, latest_share: Expr) -> Expr:
        """Mostly bad over two steps, which bridges a step with no traffic.

        A burst stays in that window for a step after it ends, and under vmalert for longer. `latest_share` comes
        straight from the copies, so it shows the end at once.
        """
        timing = self.scope.plan.timing
        recent = timing.span(2)
        # vmalert sees these rates a step late. The offset makes Prometheus ask for as long an outage.
        begun = self.at_least(1, recent, shift=duration(timing.step))
        bad = self.share(recent).above(threshold).and_(begun).and_(self.at_least(SEVERE_MIN_BAD, timing.span(12)))
        return bad.unless(latest_share.below(threshold / 2)).on(*self.scope.model)

    @property
    def severe_for(self) -> int:
        return self.scope.plan.timing.at_least(45, steps=2)

    def recovered(self, threshold: Decimal) -> RecordingRule:
        """An outage that has already paged stays in long windows after it ends, and must not page again."""
        bad, events = self.bad, self.events
        paged = (
            call("last_over_time", bad.over(AFTERMATH)).and_(self.scope.own(names.TARGET_PAGED)).on(*self.scope.group)
        )
        still_bad = bad.above(events.above(0) * threshold)
        return self.scope.record(
            self.recovered_name, by("group", self.scope.model, paged.unless(still_bad)), **self.labels
        )

    def unless_recovered(self, condition: Expr) -> Expr:
        return condition.unless(self.series(self.recovered_name)).on(*self.scope.model)
