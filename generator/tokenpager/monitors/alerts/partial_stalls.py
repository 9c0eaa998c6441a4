"""Hangs that leave the replica as a whole looking busy or idle: one frozen rank, and a stuck KV hand-over."""

from collections.abc import Iterator

from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors.alerts.definition import Alert, Condition, Outage
from tokenpager.monitors.alerts.stalls import DECODING_STEPS, unless_asleep
from tokenpager.monitors.scope import Scope
from tokenpager.promql import Expr, Selector, any_of, by, call, present


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    if (label := scope.target.engine.rank_label) and scope.target.has("progress"):
        rank = (*scope.replica, label)
        watched = by("group", rank, _watched(scope, scope.copy("progress").where(present(label))))
        signs = any_of(_moved(scope, scope.copy(name)) for name in scope.having(("progress", "kv_cache_usage")))
        yield scope.record(names.RANK_QUIET, watched.unless(signs).on(*rank))
    if scope.target.has("handover"):
        yield scope.record(names.REPLICA_HANDOVER, by("sum", scope.replica, scope.copy("handover")))


def _steps(scope: Scope) -> int:
    """Either may be waiting for a long prefill."""
    return max(-(-scope.target.prefill_allowance // scope.plan.timing.step), DECODING_STEPS)


def _over_allowance(scope: Scope, function: str, series: Selector) -> Expr:
    return call(function, series.over(scope.plan.timing.window(_steps(scope))))


def _moved(scope: Scope, series: Selector) -> Expr:
    return _over_allowance(scope, "changes", series).above(0)


def _watched(scope: Scope, series: Selector) -> Expr:
    timing = scope.plan.timing
    return _over_allowance(scope, "count_over_time", series).at_least(_steps(scope) * timing.step // timing.interval)


def _while_heard(scope: Scope, replicas: Expr) -> Expr:
    return unless_asleep(scope, replicas.unless(scope.own(names.REPLICA_SILENT)).on(*scope.host))


@Alert(
    "RankStalled", "page", names.BOARD_REPLICAS, ("progress", "running"), outage=(Outage.DEGRADED, 52), diagnose=True
)
def rank_stalled(scope: Scope) -> Iterator[Condition]:
    if label := scope.target.engine.rank_label:
        rank = (*scope.replica, label)
        gauges = (scope.copy(name) for name in scope.having(("running", "waiting")))
        held = by("max", rank, any_of(_over_allowance(scope, "min_over_time", gauge).above(0) for gauge in gauges))
        frozen = scope.own(names.RANK_QUIET) * held
        others_work = _moved(scope, scope.copy("progress")).unless(scope.own(names.RANK_QUIET)).on(*rank)
        yield Condition(
            _while_heard(scope, frozen.on(*rank).and_(others_work).on(*scope.replica)),
            scope.plan.timing.step,
            summary=f"Data-parallel rank {scope.label(label)} on {scope.replica_text} has stopped making tokens",
            value="it holds at least {{ $value }} request(s), while other ranks work",
        )


@Alert("HandoverStuck", "page", names.BOARD_REPLICAS, ("handover", "progress"), outage=(Outage.DOWN, 45), diagnose=True)
def handover_stuck(scope: Scope) -> Iterator[Condition]:
    queue = scope.own(names.REPLICA_HANDOVER)
    standing = queue.and_(_over_allowance(scope, "min_over_time", queue).above(0)).and_(_watched(scope, queue))
    draining = _over_allowance(scope, "resets", queue).equal_to(_moved(scope, queue))
    # KV use is no sign of life here: a decode server reserves cache for each request that joins the queue.
    stuck = standing.unless(draining).unless(_moved(scope, scope.copy("progress"))).on(*scope.replica)
    yield Condition(
        _while_heard(scope, stuck),
        scope.plan.timing.step,
        summary=f"Requests on {scope.replica_text} are stuck between prefill and decode",
        value="{{ $value }} request(s) wait for a KV transfer, and no token is made",
    )
