"""Samples that stop arriving. Without a stale marker, a query repeats a series' last sample for five minutes."""

from collections.abc import Iterator

from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors.alerts.definition import Alert, Condition
from tokenpager.monitors.scope import Scope
from tokenpager.promql import Expr, Selector, by, call


def _tolerated(scope: Scope) -> int:
    """The age in seconds past which a sample says nothing about the present."""
    return max(60, 2 * scope.plan.timing.step + 30)


def _confirmation(scope: Scope) -> int:
    """A Prometheus that was restarted evaluates rules before its first scrape, so silence must be seen to last."""
    return scope.plan.timing.at_least(30)


def fresh(scope: Scope, scraped: Selector, value: int) -> Expr:
    """The series that have this value in a recent sample."""
    return scraped.equal_to(value).and_(call("timestamp", scraped).at_least(call("time") - _tolerated(scope)))


def lost(scope: Scope) -> Expr:
    """Replicas that have been silent for too long to count as up."""
    return scope.own(names.REPLICA_SILENT).above(_tolerated(scope) + _confirmation(scope))


def of_replicas(scope: Scope) -> Iterator[RecordingRule]:
    # VictoriaMetrics goes on giving the time of a series that has ended.
    scraped_at = scope.reader.scraped_at().and_(scope.reader.present()).on(*scope.host)
    yield scope.record(names.REPLICA_SCRAPED_AT, scraped_at)
    age = (call("time") - scope.own(names.REPLICA_SCRAPED_AT)).above(_tolerated(scope))
    yield scope.record(names.REPLICA_SILENT, age.and_(scope.own(names.REPLICA_EXPORTING)).on(*scope.host))


def of_target(scope: Scope) -> RecordingRule:
    """A spare may leave without a stale marker, so silence counts only while too few replicas are heard from."""
    if scope.target.is_synthetic:
        return scope.record(names.TARGET_BLIND, _too_few_verdicts(scope))
    silent = scope.own(names.REPLICA_SILENT)
    talking = scope.own(names.REPLICA_EXPORTING).unless(silent).on(*scope.host)
    heard = by("count", scope.group, by("group", scope.host, talking.or_(fresh(scope, scope.scrapes, 0))))
    too_few = heard.or_(scope.own(names.TARGET_REPLICAS) * 0).on(*scope.group).below(_required(scope))
    # It reads itself, as the last samples leave the five minutes.
    return scope.record(names.TARGET_BLIND, too_few.and_(silent.or_(scope.own(names.TARGET_BLIND))).on(*scope.group))


def _too_few_verdicts(scope: Scope) -> Expr:
    verdicts = by("count", scope.group, by("group", scope.host, scope.own(names.REPLICA_PROBE_STATE)))
    listed = len(scope.plan.spec.targets[scope.target.name].urls or ())
    return verdicts.or_(scope.own(names.TARGET_REPLICAS) * 0).on(*scope.group).below(listed)


def _required(scope: Scope) -> int:
    return max(scope.target.min_replicas, 1)


# It has no `outage`: an incident of its own cannot swallow a hang that the probe still sees.
@Alert("MonitoringBlind", "page", names.BOARD_MONITORING)
def monitoring_blind(scope: Scope) -> Iterator[Condition]:
    blind = scope.own(names.TARGET_BLIND) * scope.own(names.TARGET_MODEL)
    yield Condition(
        blind.on(*scope.group).group_left(scope.model_label),
        _confirmation(scope),
        summary=f"Samples of {scope.target.name} have stopped arriving, so an outage would go unseen",
        value=f"{{{{ $value }}}} of the {_required(scope)} required replica(s) still report; the rest may be healthy",
    )
