"""Engines that work, while the requests in their queue are not served."""

from collections.abc import Iterator
from decimal import Decimal

from tokenpager import names
from tokenpager.monitors.alerts.counters import reliable
from tokenpager.monitors.alerts.definition import Alert, Condition, Outage
from tokenpager.monitors.alerts.stalls import REPLY_EDGES, recent_rise, throughout, unless_asleep
from tokenpager.monitors.scope import Scope
from tokenpager.promql import by, call
from tokenpager.units import duration

BACKLOG_SECONDS = 300


@Alert(
    "BacklogStuck",
    "page",
    names.BOARD_SCHEDULER,
    ("completions", "waiting"),
    outage=(Outage.DEGRADED, 60),
    diagnose=True,
)
def backlog_stuck(scope: Scope) -> Iterator[Condition]:
    timing = scope.plan.timing
    seconds = max(BACKLOG_SECONDS, 5 * timing.interval)
    waiting, window = scope.copy("waiting"), duration(seconds)
    standing = call("min_over_time", waiting.over(window)).above(0).and_(waiting).and_(waiting.offset(window))
    finishing = call("changes", scope.copy("completions").over(window)).above(0)
    stuck = by("sum", scope.replica, standing).unless(finishing).on(*scope.replica)
    quiet, silent = scope.own(names.REPLICA_QUIET), scope.own(names.REPLICA_SILENT)
    yield Condition(
        unless_asleep(scope, stuck.unless(quiet).on(*scope.replica).unless(silent).on(*scope.host)),
        timing.at_least(30),
        summary=f"Requests are waiting on {scope.replica_text} and none is finishing",
        value=f"at least {{{{ $value }}}} waiting, none finished in {window}",
    )


@Alert(
    "ClientsGivingUp",
    "page",
    names.BOARD_SCHEDULER,
    ("response_time", "request_n", "waiting"),
    outage=(Outage.DEGRADED, 70),
    diagnose=True,
)
def clients_giving_up(scope: Scope) -> Iterator[Condition]:
    """Code-completion clients cancel all day, so abandonment pages only together with a standing queue."""
    timing = scope.plan.timing
    every, quick = (recent_rise(scope, scope.copy("response_time", "_bucket").where(le)) for le in REPLY_EDGES)
    slow = reliable(scope, every - quick)
    finished = recent_rise(scope, scope.copy("request_n", "_count"))
    finished_share = (finished / slow.at_least(5)).at_most(Decimal("0.4"))
    queued = throughout(scope.plan, scope.copy("waiting"))
    yield Condition(
        finished_share.and_(queued).on(*scope.replica).unless(scope.own(names.REPLICA_QUIET)).on(*scope.replica),
        timing.at_least(30, steps=2),
        summary=f"{scope.replica_text} is overloaded, and clients give up before they get an answer",
        value="at most {{ $value | humanizePercentage }} of slow requests finish",
        # The requests that drain from the queue keep SloBurnSevere firing a little longer. It must stay inhibited.
        keep_firing_for=timing.at_least(30, steps=2),
    )
