"""Error budgets and how fast they burn."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from decimal import Decimal

from tokenpager import names
from tokenpager.model import RecordingRule, RuleGroup, Severity, Slo, Source
from tokenpager.monitors.alerts.definition import EVERY_KIND, Alert, Condition, Outage
from tokenpager.monitors.alerts.error_ratio import HALF_EVENT, SLOW_MIN_BAD, ErrorRatio, latest, share_of
from tokenpager.monitors.scope import Scope
from tokenpager.plan import Plan
from tokenpager.promql import Expr, Matcher, Selector, by, call, equals, one_of, select, without
from tokenpager.signals import resolve
from tokenpager.units import duration

MINUTE, HOUR, DAY = 60, 3600, 86400
# Sums over days read many samples and change slowly.
LONG_WINDOW_INTERVAL = 120
# Above this, a loose objective would need more than every request to be bad.
HIGHEST_THRESHOLD = Decimal("0.9")


@dataclass(frozen=True)
class Tier:
    severity: Severity
    long: int
    short: int
    budget_spent: Decimal  # within the long window
    begun: int = 0  # how long ago the trouble must already have shown, to page

    def threshold(self, slo: Slo) -> Decimal:
        burn_rate = max(self.budget_spent * slo.period / self.long, Decimal(1))
        return min(burn_rate * (1 - slo.objective), HIGHEST_THRESHOLD).quantize(Decimal("1e-12"))


# The SRE Workbook's windows: over 30 days, burn rates of 14.4, 6, 3 and 1.
TIERS = (
    Tier("page", HOUR, 5 * MINUTE, Decimal("0.02"), begun=6 * MINUTE),
    # A burn too slow for the tier above takes 2.5 hours to spend this much, so the wait delays nothing.
    Tier("page", 6 * HOUR, 30 * MINUTE, Decimal("0.05"), begun=2 * HOUR),
    Tier("ticket", DAY, 2 * HOUR, Decimal("0.1")),
    Tier("ticket", 3 * DAY, 6 * HOUR, Decimal("0.1")),
)
_PAGE_TIERS = tuple(tier for tier in TIERS if tier.severity == "page")


def _ratios(scope: Scope) -> Iterator[tuple[Slo, ErrorRatio]]:
    for slo in scope.target.slos:
        labels = {names.SLO: slo.name}
        yield slo, ErrorRatio(scope, names.SLO_BAD_RATE, names.SLO_EVENTS_RATE, names.SLO_RECOVERED, labels)


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    for slo, ratio in _ratios(scope):
        yield from _of_slo(ratio, slo)


def _of_slo(ratio: ErrorRatio, slo: Slo) -> Iterator[RecordingRule]:
    scope = ratio.scope
    bad, events = _rates(scope, slo)
    if any(source.health_checks for source in _sources(scope, slo)) and scope.target.has("completions", "running"):
        events = _without_health_checks(scope, bad, events)
    yield scope.record(names.SLO_OBJECTIVE, call("vector", slo.objective), slo=slo.name, period=duration(slo.period))
    yield ratio.rate(ratio.bad_name, bad, _from_probe(ratio, slo, equals("result", "bad")))
    yield ratio.rate(ratio.events_name, events, _from_probe(ratio, slo))
    yield ratio.recovered(min(tier.threshold(slo) for tier in _PAGE_TIERS))
    for tier in TIERS:
        yield scope.record(names.SLO_BURNING, _burning(ratio, slo, tier), slo=slo.name, window=duration(tier.long))


def _sources(scope: Scope, slo: Slo) -> tuple[Source, ...]:
    return scope.target.engine.sources.get(slo.signal.name, ())


def _stream_labels(scope: Scope, slo: Slo) -> list[str]:
    return [source.streams_only for source in _sources(scope, slo) if source.streams_only]


def _from_probe(ratio: ErrorRatio, slo: Slo, *matchers: Matcher) -> Expr:
    scope = ratio.scope
    rates = latest(scope, ratio.series(names.REPLICA_PROBE_SLO_REQUESTS, *matchers))
    # The probe does not stream, so it is counted only by releases that lack the label.
    for label in _stream_labels(scope, slo):
        rates = rates.and_(_telling(scope, slo).where(equals(label, ""))).on(*scope.host)
    return rates


def _without_health_checks(scope: Scope, bad: Expr, events: Expr) -> Expr:
    """Only an idle server runs them. Idle at both scrapes, it has had as many real requests as it finished."""
    idle = call("max_over_time", scope.own(names.REPLICA_LOAD).over(scope.plan.timing.window(1))).equal_to(0)
    bad, events, finished = (
        by("sum", scope.replica, r) for r in (bad, events, latest(scope, scope.copy("completions")))
    )
    real = finished.at_least(bad).or_(bad)
    return real.below(events).and_(idle).on(*scope.replica).or_(events)


def _telling(scope: Scope, slo: Slo) -> Selector:
    """The counter that tells good events from bad. A replica that lacks it is left out of both."""
    if slo.threshold is None:
        return scope.copy(slo.signal.name)
    return scope.copy(slo.signal.name, "_bucket").where(resolve.bucket(slo.threshold, as_scraped=False))


def _whole(scope: Scope, slo: Slo) -> Selector:
    if slo.threshold is None:
        return scope.copy(slo.signal.share_of or "")
    # Both sides come from one rule: _count is copied a moment later, and might already hold the next scrape.
    return scope.copy(slo.signal.name, "_bucket").where(equals("le", "+Inf"))


def _rates(scope: Scope, slo: Slo) -> tuple[Expr, Expr]:
    """Of bad and all events, straight from the copies.

    vmalert sees a rule's result only most of the time, so a counter recorded in between would stall and then jump.
    """
    telling = _telling(scope, slo)
    told, every = latest(scope, telling), latest(scope, _whole(scope, slo))
    if slo.threshold is None:
        return told, every.and_(telling).on(*scope.replica)
    return (every - told).ignoring("le"), every.and_(told).ignoring("le")


def _burning(ratio: ErrorRatio, slo: Slo, tier: Tier) -> Expr:
    threshold = tier.threshold(slo)
    long, short = (equals(names.WINDOW, duration(window)) for window in (tier.long, tier.short))
    recent = ratio.series(names.SLO_BAD_SHARE, short)
    conditions = [ratio.series(names.SLO_BAD, long).above(SLOW_MIN_BAD - HALF_EVENT), recent.above(threshold)]
    if tier.begun:
        # With little traffic or little history, a burst or two fill both windows. Ask for trouble that has lasted.
        lowest = call("min_over_time", recent.over(duration(tier.short + MINUTE)))
        conditions += [lowest.above(threshold), recent.offset(duration(tier.begun)).above(threshold)]
    burning: Expr = ratio.series(names.SLO_BAD_SHARE, long).above(threshold)
    for condition in conditions:
        burning = burning.and_(condition).ignoring(names.WINDOW)
    return burning


def _burning_tiers(ratio: ErrorRatio, severity: Severity) -> Expr:
    windows = one_of(names.WINDOW, (duration(tier.long) for tier in TIERS if tier.severity == severity))
    return by("max", ratio.scope.model, ratio.series(names.SLO_BURNING, windows))


def _missing_it(ratio: ErrorRatio, slo: Slo, expr: Expr, for_: int, trouble: str, when: str) -> Condition:
    summary = f"{ratio.scope.target.name} {trouble}: {slo.description}"
    value, target = f"{{{{ $value | humanizePercentage }}}} miss it {when}", ratio.scope.target
    # A short window may fall between two synthetic checks.
    gap = ratio.scope.plan.spec.targets[target.name].probe_settings.every if target.is_synthetic else 0
    return Condition(expr, for_, summary, value, ratio.labels, keep_firing_for=gap)


@Alert("SloBurnSevere", "page", names.BOARD_OVERVIEW, outage=(Outage.DEGRADED, 80), diagnose=True)
def slo_burn_severe(scope: Scope) -> Iterator[Condition]:
    for slo, ratio in _ratios(scope):
        threshold = min(max(Decimal("0.5"), 5 * (1 - slo.objective)), HIGHEST_THRESHOLD)
        told = share_of(scope, _telling(scope, slo), _whole(scope, slo))
        severe = ratio.severe(threshold, told if slo.threshold is None else told * -1 + 1)
        yield _missing_it(ratio, slo, severe, ratio.severe_for, "is missing its SLO on most requests", "now")


@Alert("SloBurnFast", "page", names.BOARD_OVERVIEW, kinds=EVERY_KIND, outage=(Outage.SLOW_BURN, 100), diagnose=True)
def slo_burn_fast(scope: Scope) -> Iterator[Condition]:
    for slo, ratio in _ratios(scope):
        fast, seconds = ratio.unless_recovered(_burning_tiers(ratio, "page")), scope.plan.timing.at_least(120, steps=3)
        yield _missing_it(ratio, slo, fast, seconds, "is burning its error budget fast", "over the last 1h or 6h")


@Alert("SloBurnSlow", "ticket", names.BOARD_OVERVIEW, kinds=EVERY_KIND, diagnose=True)
def slo_burn_slow(scope: Scope) -> Iterator[Condition]:
    for slo, ratio in _ratios(scope):
        slow = _burning_tiers(ratio, "ticket")
        yield _missing_it(ratio, slo, slow, HOUR, "is on course to miss its SLO", "over the last 1d or 3d")


@Alert("SloNotComputable", "ticket", names.BOARD_MONITORING, follows_outage=True)
def slo_not_computable(scope: Scope) -> Iterator[Condition]:
    for slo, ratio in _ratios(scope):
        signal = slo.signal
        expected: Expr = scope.copy(signal.name, "_count")
        # Some engines create a metric with its first observation, so its absence counts only after a request.
        if scope.target.has("completions") and (signal.per_request or signal.share_of):
            streamed = (Matcher(label, "!=", "false") for label in _stream_labels(scope, slo))
            expected = expected.or_(scope.copy("completions").where(*streamed).above(0))
        blind = by("group", scope.replica, expected).unless(_telling(scope, slo)).on(*scope.replica)
        yield Condition(
            by("count", scope.model, blind),
            scope.plan.timing.at_least(300),
            summary=f"An SLO of {scope.target.name} cannot be measured, so it cannot page: {slo.description}",
            value="{{ $value }} replica(s) lack its metric or its bucket edge",
            labels=ratio.labels,
        )


def window_groups(plan: Plan) -> tuple[RuleGroup, ...]:
    """Sums over each window, for every SLO at once."""
    periods = sorted({slo.period for target in plan.targets for slo in target.slos})
    if not periods:
        return ()
    paging = {window for tier in _PAGE_TIERS for window in (tier.long, tier.short)}
    rest = {window for tier in TIERS for window in (tier.long, tier.short)}.union(periods) - paging
    return (
        RuleGroup("tokenpager-slo-windows", plan.timing.interval, tuple(_window_sums(plan, paging))),
        RuleGroup(
            "tokenpager-slo-budgets", LONG_WINDOW_INTERVAL, (*_window_sums(plan, rest), *map(_budget_left, periods))
        ),
    )


def _window_sums(plan: Plan, windows: Iterable[int]) -> Iterator[RecordingRule]:
    for window in map(duration, sorted(windows)):
        labels = {names.WINDOW: window}
        for name, rate in ((names.SLO_BAD, names.SLO_BAD_RATE), (names.SLO_EVENTS, names.SLO_EVENTS_RATE)):
            count = (
                without("sum", [names.PART], call("sum_over_time", select(rate).over(window))) * plan.timing.interval
            )
            yield RecordingRule(name, call("clamp_min", count, 0), labels)
        bad, events = (select(name, equals(names.WINDOW, window)) for name in (names.SLO_BAD, names.SLO_EVENTS))
        yield RecordingRule(names.SLO_BAD_SHARE, call("clamp_max", bad / events.above(HALF_EVENT), 1), labels)


def _budget_left(period: int) -> RecordingRule:
    objective = select(names.SLO_OBJECTIVE, equals("period", duration(period)))
    budget = by("max", (names.TARGET, names.SLO), objective * -1 + 1)
    spent = (select(names.SLO_BAD_SHARE, equals(names.WINDOW, duration(period))) / budget).on(names.TARGET, names.SLO)
    return RecordingRule(names.SLO_BUDGET_LEFT, spent.group_left() * -1 + 1, {names.WINDOW: duration(period)})
