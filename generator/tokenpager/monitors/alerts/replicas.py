"""Which replicas and models are there, and the alerts for those that are not."""

from collections.abc import Iterator

from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors.alerts import silence
from tokenpager.monitors.alerts.definition import EVERY_KIND, Alert, Condition, Outage
from tokenpager.monitors.scope import Scope
from tokenpager.names import ProbeState
from tokenpager.promql import Expr, Matcher, any_of, by, call, equals, present, set_label
from tokenpager.units import duration

GROUP_MEMORY = "1d"
MODEL_MEMORY = "1h"
# A model that goes within this long of a new name appearing was renamed by a rollout.
ROLLOUT_SECONDS = 1800

_NOW = call("time")


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    """These come before the copies, which take a model label from them."""
    target, exporting = scope.target, by("group", scope.replica, scope.reader.present(fewest=2))
    yield scope.record(names.REPLICA_EXPORTING, _named(scope, exporting))
    yield from silence.of_replicas(scope)
    if target.probed:
        verdicts = silence.fresh(scope, scope.own(names.PROBE_STATE), 1)
        yield scope.record(names.REPLICA_PROBE_STATE, scope.from_probe(verdicts, "state"))
    yield scope.record(names.REPLICA_REACHABLE, by("group", scope.host, _reachable(scope)))

    # A replica whose metrics break keeps the model that it last reported.
    reachable = scope.own(names.REPLICA_REACHABLE)
    remembered = scope.own(names.REPLICA_UP).and_(reachable).on(*scope.host)
    up = scope.own(names.REPLICA_EXPORTING).or_(remembered).on(*scope.host).or_(reachable).on(*scope.host)
    if target.is_synthetic:
        # The probe goes on exporting for a server that has gone.
        up = up.and_(reachable).on(*scope.host)
    yield scope.record(names.REPLICA_UP, _named(scope, up.unless(silence.lost(scope)).on(*scope.host)))
    yield scope.record(names.MODEL_REPLICAS, by("count", scope.model, scope.own(names.REPLICA_UP)))
    yield from _target_size(scope)
    if target.engine.has_model:
        yield from _model_history(scope)


def _named(scope: Scope, series: Expr) -> Expr:
    if scope.target.engine.has_model:
        return series
    return set_label(series, scope.model_label, scope.target.model or scope.target.name)


def _reachable(scope: Scope) -> Expr:
    answering: Expr = scope.scrapes.where(present(scope.plan.labels.replica)).equal_to(1)
    if routers := scope.reader.routers():
        answering = answering.unless(routers).on(*scope.host)
    # The probe waits minutes for a request through a gateway, as an engine may be at fault.
    if not scope.target.probed or scope.target.is_gateway:
        return answering
    # A stalled replica counts, so that it pages once, as stalled, even when its /metrics hangs too.
    reached = (ProbeState.SERVING, ProbeState.WAITING, ProbeState.SLEEPING, ProbeState.STALLED, ProbeState.FAILING)
    return answering.or_(scope.probe_state(*reached))


def _target_size(scope: Scope) -> Iterator[RecordingRule]:
    target, timing = scope.target, scope.plan.timing
    role = scope.plan.spec.targets[target.name].role
    yield scope.record(names.TARGET_INFO, call("vector", 1), engine=target.engine.name, role=role or "both")
    yield scope.record(names.TARGET_MIN_REPLICAS, call("vector", target.min_replicas))

    yield scope.record(names.TARGET_REPLICAS, _count(scope))

    replicas, grace_until = scope.own(names.TARGET_REPLICAS), scope.own(names.TARGET_GRACE_UNTIL)
    # The short memory gives a stack that was switched off its grace again.
    earlier = call("last_over_time", grace_until.over(timing.window(4)))
    fresh = replicas * 0 + _NOW + target.startup_grace
    yield scope.record(
        names.TARGET_GRACE_UNTIL, any_of([replicas.at_least(max(target.min_replicas, 1)) * 0, earlier, fresh])
    )

    yield scope.record(names.TARGET_MODEL, _sole_model(scope))
    yield silence.of_target(scope)
    yield scope.record(names.TARGET_MISSING, _missing(scope))


def _count(scope: Scope) -> Expr:
    """Of the replicas that are up. It skips the series between: under vmalert, each would delay a page an interval."""
    reachable = scope.own(names.REPLICA_REACHABLE)
    heard = reachable if scope.target.is_synthetic else scope.own(names.REPLICA_EXPORTING).or_(reachable)
    counted: Expr = by("count", scope.group, by("group", scope.host, heard.unless(silence.lost(scope)).on(*scope.host)))
    if scope.group:
        seen = call("last_over_time", scope.own(names.MODEL_REPLICAS).over(GROUP_MEMORY))
        counted = counted.or_(by("group", scope.group, scope.scrapes.where(*map(present, scope.group)).or_(seen)) * 0)
    return counted.or_(call("vector", 0)).on()


def _missing(scope: Scope) -> Expr:
    short = (_count(scope) * -1 + scope.target.min_replicas).above(0)
    due = short.and_(scope.own(names.TARGET_GRACE_UNTIL).at_most(_NOW)).on(*scope.group)
    missing = due.unless(scope.own(names.TARGET_BLIND)).on(*scope.group)
    return (missing * scope.own(names.TARGET_MODEL)).on(*scope.group).group_left(scope.model_label)


def _sole_model(scope: Scope) -> Expr:
    """For naming the model in a page after its last replica has gone. The label is empty when there are several."""
    models = scope.own(names.MODEL_REPLICAS, present(scope.model_label))
    count = by("count", scope.group, models)
    current: Expr = by("group", scope.model, models.and_(count.equal_to(1)).on(*scope.group))
    replicas = scope.own(names.TARGET_REPLICAS)
    earlier = by("topk", scope.group, 1, scope.own(names.TARGET_MODEL)).and_(replicas).on(*scope.group)
    unknown: Expr = by("group", scope.group, replicas)
    if scope.target.model:
        unknown = set_label(unknown, scope.model_label, scope.target.model)
    for fallback in (by("group", scope.group, models), earlier, unknown):
        current = current.or_(fallback).on(*scope.group)
    return current


def _model_history(scope: Scope) -> Iterator[RecordingRule]:
    models, first_seen = scope.own(names.MODEL_REPLICAS, present(scope.model_label)), scope.own(names.MODEL_FIRST_SEEN)
    remembered = call("last_over_time", first_seen.over(MODEL_MEMORY))
    yield scope.record(names.MODEL_FIRST_SEEN, remembered.and_(models).or_(models * 0 + _NOW))
    yield scope.record(names.MODEL_GONE, remembered.unless(models))

    gone = scope.own(names.MODEL_GONE)
    newest = by("max", scope.group, first_seen.above(_NOW - max(ROLLOUT_SECONDS, scope.target.startup_grace)))
    succeeded = (gone + 2 * scope.plan.timing.interval).below(newest).on(*scope.group).group_left()
    yield scope.record(names.MODEL_RENAMED, gone.and_(scope.own(names.MODEL_RENAMED).or_(succeeded)))


def shortage_for(scope: Scope) -> int:
    return scope.plan.timing.at_least(45, steps=2)


@Alert("TargetVanished", "page", names.BOARD_MONITORING, outage=(Outage.DOWN, 10), whole_target=True)
def target_vanished(scope: Scope) -> Iterator[Condition]:
    if scope.target.min_replicas:
        none_left = _missing(scope).equal_to(scope.target.min_replicas)
        yield Condition(
            none_left.unless(scope.scrapes).on(*scope.group),
            shortage_for(scope),
            summary=f"Prometheus has no server to scrape for {scope.target.name}",
            value=f"0 replicas found, {scope.target.min_replicas} required",
        )


@Alert(
    "ReplicasBelowMinimum", "page", names.BOARD_REPLICAS, kinds=("engine",), outage=(Outage.DOWN, 20), whole_target=True
)
def replicas_below_minimum(scope: Scope) -> Iterator[Condition]:
    if scope.target.min_replicas:
        yield Condition(
            _missing(scope),
            shortage_for(scope),
            summary=f"{scope.target.name} has too few replicas",
            value=f"{{{{ $value }}}} missing of the {scope.target.min_replicas} required",
        )


@Alert("ModelVanished", "page", names.BOARD_REPLICAS, outage=(Outage.DOWN, 30))
def model_vanished(scope: Scope) -> Iterator[Condition]:
    target = scope.target
    if target.min_replicas and target.engine.has_model:
        unidentified = scope.own(names.MODEL_REPLICAS, equals(scope.model_label, ""))
        gone = scope.own(names.MODEL_GONE).unless(scope.own(names.MODEL_RENAMED)).unless(unidentified).on(*scope.group)
        yield Condition(
            gone.and_(scope.own(names.TARGET_REPLICAS).at_least(target.min_replicas)).on(*scope.group),
            shortage_for(scope),
            summary=f"No replica of {target.name} serves this model any more",
            value="0 replicas, while the target's other models are up",
        )


@Alert("ReplicaDown", "ticket", names.BOARD_REPLICAS, kinds=EVERY_KIND, follows_outage=True)
def replica_down(scope: Scope) -> Iterator[Condition]:
    target, seconds = scope.target, max(scope.target.startup_grace, 300)
    # A listed server that has scaled to zero cannot be told from one that is down.
    if target.min_replicas or scope.plan.spec.targets[target.name].selector:
        yield Condition(
            by("group", scope.host, scope.scrapes.equal_to(0)).unless(scope.own(names.REPLICA_UP)).on(*scope.host),
            seconds,
            summary=f"Replica {scope.replica_text} of {target.name} does not answer",
            value=f"down for over {duration(seconds)}",
        )


@Alert("ModelNameChanged", "ticket", names.BOARD_MONITORING)
def model_name_changed(scope: Scope) -> Iterator[Condition]:
    target, seconds = scope.target, scope.plan.timing.at_least(60)
    if target.engine.has_model and target.model:
        yield Condition(
            scope.own(names.MODEL_REPLICAS, present(scope.model_label), Matcher(scope.model_label, "!=", target.model)),
            seconds,
            summary=f"{target.name} reports a model name that the spec does not expect",
            value="on {{ $value }} replica(s)",
        )
    elif target.engine.has_model:
        yield Condition(
            scope.own(names.MODEL_RENAMED),
            seconds,
            summary=f"{target.name} no longer reports this model name, and a new one has appeared",
            value="its graphs and error budget start afresh under the new name",
        )
