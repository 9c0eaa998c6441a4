"""Causes of slowness inside the engine. They make tickets; the slowness itself pages."""

from collections.abc import Iterator
from decimal import Decimal

from tokenpager import names
from tokenpager.monitors.alerts.definition import Alert, Condition
from tokenpager.monitors.scope import Scope
from tokenpager.promql import by, call, rise


@Alert("KvCacheFull", "ticket", names.BOARD_SCHEDULER, ("kv_cache_usage",), threshold=Decimal("0.9"), diagnose=True)
def kv_cache_full(scope: Scope) -> Iterator[Condition]:
    usage = by("max", scope.replica, call("avg_over_time", scope.copy("kv_cache_usage").over("5m")))
    yield Condition(
        usage.above(kv_cache_full.threshold_in(scope.plan, scope.target)),
        for_=600,
        summary=f"The KV cache on {scope.replica_text} is nearly full",
        value="{{ $value | humanizePercentage }} in use, averaged over 5m",
    )


@Alert("PreemptionsHigh", "ticket", names.BOARD_SCHEDULER, ("preemptions",), diagnose=True)
def preemptions_high(scope: Scope) -> Iterator[Condition]:
    yield Condition(
        scope.by_replica("increase", scope.copy("preemptions"), "5m").at_least(5),
        for_=600,
        summary=f"{scope.replica_text} keeps evicting running requests for lack of KV cache",
        value='{{ $value | printf "%.0f" }} preemptions in 5m',
    )


@Alert("KvTransferFailing", "ticket", names.BOARD_REPLICAS, ("kv_transfer_failures",))
def kv_transfer_failing(scope: Scope) -> Iterator[Condition]:
    failures = scope.copy("kv_transfer_failures")
    # SGLang creates the counter with its first failure, which `increase` cannot see.
    watched_before = scope.own(names.REPLICA_EXPORTING).offset("10m")
    first = failures.unless(failures.offset("10m")).and_(watched_before).on(*scope.replica)
    yield Condition(
        by("sum", scope.replica, first.or_(rise(failures.over("10m")))).above(0),
        for_=60,
        summary=f"KV-cache transfers are failing on {scope.replica_text}",
        value='{{ $value | printf "%.0f" }} failure(s) in 10m',
    )
