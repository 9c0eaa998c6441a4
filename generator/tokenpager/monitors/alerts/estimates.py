"""Adds the requests that got nothing to each SLO's rates, as series with a `part` label."""

from collections.abc import Iterator

from tokenpager import names
from tokenpager.model import RecordingRule, Slo
from tokenpager.monitors.alerts.error_ratio import OBSERVED, latest, outage_firing
from tokenpager.monitors.scope import Scope
from tokenpager.monitors.unanswered import DOWN_STEPS, Unanswered
from tokenpager.promql import Expr, Matcher, any_of, by, call, equals, one_of, present
from tokenpager.units import duration

DAY = 86400


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    unanswered = _unanswered(scope)
    slos = [slo for slo in scope.target.slos if unanswered.counts_against(slo)]
    if slos:
        yield from _given_up(scope, unanswered, slos)
    if scope.target.slos and scope.target.min_replicas:
        yield scope.record(names.MODEL_DOWN, _models_down(scope))
        yield from _downtime(scope)
    if slos or (scope.target.slos and scope.target.min_replicas):
        estimated: Expr = scope.own(names.SLO_BAD_RATE, present(names.PART))
        # The engine counted these among its responses.
        if counted := [slo.name for slo in slos if slo.threshold is None]:
            given_up = equals(names.PART, names.GIVEN_UP)
            estimated = estimated.unless(scope.own(names.SLO_BAD_RATE, one_of(names.SLO, counted), given_up))
        yield scope.record(names.SLO_EVENTS_RATE, estimated)


def _unanswered(scope: Scope) -> Unanswered:
    def over(function: str, signal: str, window: str) -> Expr:
        return scope.by_replica(function, scope.copy(signal), window)

    def since_last_scrape(signal: str) -> Expr:
        counter = scope.copy(signal, "_count")
        if signal != "request_n" and scope.plan.catalogue.signals[signal].type == "histogram":
            # The very series that the SLO reads: _count is copied a moment later, and might hold the next scrape.
            counter = scope.copy(signal, "_bucket").where(equals("le", "+Inf"))
        return by("sum", scope.replica, latest(scope, counter))

    return Unanswered(scope.target.engine, scope.plan.timing, over, since_last_scrape)


def _given_up(scope: Scope, unanswered: Unanswered, slos: list[Slo]) -> Iterator[RecordingRule]:
    paged = outage_firing(scope).where(present(scope.plan.labels.replica))
    for reason, replicas in (("hung", unanswered.hung()), ("backlog", unanswered.backlogged()), ("paged", paged)):
        yield scope.record(names.REPLICA_STRUGGLING, by("group", scope.host, replicas), reason=reason)
    struggling = call("last_over_time", scope.own(names.REPLICA_STRUGGLING).over(unanswered.window))
    yield scope.record(names.REPLICA_GIVEN_UP_RATE, unanswered.abandoned().and_(struggling).on(*scope.host))
    if scope.target.probed:
        timeouts = latest(scope, scope.own(names.REPLICA_PROBE_REQUESTS, equals("outcome", "timeout")))
        yield scope.record(names.REPLICA_PROBE_GIVEN_UP_RATE, timeouts.and_(struggling).on(*scope.host))
    given_up = by("sum", scope.replica, scope.own(names.REPLICA_GIVEN_UP_RATE))
    for slo in slos:
        bad = given_up if slo.threshold is None else unanswered.unobserved(given_up, slo)
        # Where the engine counts aborts, the probe's count for a latency SLO has its timeouts already.
        if scope.target.probed and (slo.threshold is None or not scope.target.has("aborts")):
            bad = bad.or_(scope.own(names.REPLICA_PROBE_GIVEN_UP_RATE) * -1)
        yield scope.record(names.SLO_BAD_RATE, by("sum", scope.model, bad), slo=slo.name, part=names.GIVEN_UP)


def _models_down(scope: Scope) -> Expr:
    """As the pages have it: not during a first start, nor while samples merely fail to arrive."""
    replicas, models = scope.own(names.TARGET_REPLICAS), scope.own(names.MODEL_REPLICAS)
    lately = call("last_over_time", models.over("1h")).unless(scope.own(names.MODEL_RENAMED))
    none_left = scope.own(names.TARGET_MISSING).and_(replicas.equal_to(0)).on(*scope.group)
    # A replica that has not told its model may be serving this one.
    others_up = replicas.above(0).unless(models.where(equals(scope.model_label, ""))).on(*scope.group)
    down = scope.own(names.MODEL_DOWN).or_(lately).and_(none_left).on(*scope.group)
    return down.or_(lately.unless(models).and_(others_up).on(*scope.group)) * 0 + 1


def _downtime(scope: Scope) -> Iterator[RecordingRule]:
    """Nothing counts the requests that find no server, so they are taken to arrive as in the hour before."""
    timing = scope.plan.timing
    each, events = (*scope.model, names.SLO), scope.own(names.SLO_EVENTS_RATE).over("1h")
    total = by("sum", each, call("sum_over_time", events.where(Matcher(names.PART, "!=", names.NO_REPLICA))))
    hour = total / by("max", each, call("count_over_time", events.where(OBSERVED)))
    yield scope.record(names.SLO_USUAL_RATE, hour.unless(scope.own(names.MODEL_REPLICAS)).on(*scope.model))
    days = scope.own(names.SLO_EVENTS, equals(names.WINDOW, duration(3 * DAY))) / (3 * DAY)
    usual = scope.own(names.SLO_USUAL_RATE)
    # Its own last value carries it through an outage of over an hour.
    earlier = call("last_over_time", scope.own(names.SLO_MISSED_RATE).over(timing.window(4)))
    missed = any_of(by("max", each, rate) for rate in (earlier, usual.above(0), days.and_(usual).on(*each)))
    yield scope.record(names.SLO_MISSED_RATE, missed.and_(scope.own(names.MODEL_DOWN)).on(*scope.model))

    def lasted(steps: int) -> Expr:
        missed = scope.own(names.SLO_MISSED_RATE)
        # A count of its samples would fall short under vmalert, which does not see the newest.
        return missed.and_(missed.offset(duration(steps * timing.step - timing.interval)))

    # The step that shows it to be an outage also makes up for those before.
    bad = lasted(DOWN_STEPS + 1).or_(lasted(DOWN_STEPS) * DOWN_STEPS)
    yield scope.record(names.SLO_BAD_RATE, bad, part=names.NO_REPLICA)
