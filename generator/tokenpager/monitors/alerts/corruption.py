"""Answers that arrive on time, with HTTP 200, and are garbage."""

from collections.abc import Iterator
from decimal import Decimal

from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors.alerts.counters import reliable
from tokenpager.monitors.alerts.definition import Alert, Condition, Outage
from tokenpager.monitors.alerts.error_ratio import HALF_EVENT, LAST_TRAFFIC
from tokenpager.monitors.scope import Scope
from tokenpager.promql import Expr, any_of, by, call

_NEEDS = ("corrupted", "completions")
_LEAST_SHARE = Decimal("0.1")
_FEWEST = 3


def _rise(scope: Scope, signal: str, window: str) -> Expr:
    return scope.by_replica("increase", scope.copy(signal), window)


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    if scope.target.has(*_NEEDS):
        corrupted, finished = (_rise(scope, signal, scope.plan.timing.window(4)) for signal in _NEEDS)
        yield scope.record(names.REPLICA_CORRUPTED_SHARE, reliable(scope, corrupted / finished.above(0)))


@Alert("OutputCorrupted", "page", names.BOARD_REPLICAS, _NEEDS, or_probe=True, outage=(Outage.DOWN, 48))
def output_corrupted(scope: Scope) -> Iterator[Condition]:
    found: list[Expr] = []
    if scope.target.has(*_NEEDS):
        share = by(
            "max", scope.replica, call("last_over_time", scope.own(names.REPLICA_CORRUPTED_SHARE).over(LAST_TRAFFIC))
        )
        several = _rise(scope, "corrupted", LAST_TRAFFIC).above(_FEWEST - HALF_EVENT)
        # A restart, which is the usual remedy, ends it without waiting for traffic.
        same_process = by("sum", scope.replica, scope.copy("corrupted")).above(0)
        found.append(share.above(_LEAST_SHARE).and_(several).and_(same_process))
    if scope.target.probed:
        corrupt = scope.from_probe(scope.own(names.PROBE_CORRUPT_OUTPUT).equal_to(1))
        found.append(scope.own(names.REPLICA_UP).and_(corrupt).on(*scope.host))
    yield Condition(
        any_of(by("max", scope.replica, replicas) for replicas in found),
        scope.plan.timing.at_least(30),
        summary=f"{scope.replica_text} answers with HTTP 200, but its output is garbage",
        value="{{ $value | humanizePercentage }} of the answers seen were computed from NaN values",
    )
