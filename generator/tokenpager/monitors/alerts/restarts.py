"""Crash loops, whose gaps may each be too short for any other alert."""

from collections.abc import Iterator

from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors.alerts.definition import Alert, Condition, Outage
from tokenpager.monitors.scope import Scope
from tokenpager.promql import Expr, any_of, by, call
from tokenpager.units import duration

# A deploy and its rollback are two.
RESTARTS, WINDOW = 3, "30m"
# The longest that a restart may take, and how long a replica must then stay up for the alert to clear.
SETTLING = "15m"
_VALUE = "{{ $value }} restarts in " + WINDOW


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    if not (signs := list(_signs_of_restart(scope))):
        return
    yield scope.record(names.REPLICA_RESTARTED, by("group", scope.host, any_of(signs)))
    # One sample for each restart: the requests that the replica held when it went down.
    before = scope.own(names.REPLICA_LOAD).over(SETTLING).offset(duration(2 * scope.plan.timing.step))
    held = call("last_over_time", before).or_(scope.own(names.REPLICA_EXPORTING) * 0)
    restarts = scope.own(names.REPLICA_LOST)
    # vmalert may show the signs of one restart in several evaluations.
    counted = call("last_over_time", restarts.over(scope.plan.timing.window(2)))
    new = scope.own(names.REPLICA_RESTARTED).unless(counted).on(*scope.host)
    yield scope.record(names.REPLICA_LOST, held.and_(new).on(*scope.host))
    often = call("count_over_time", restarts.over(WINDOW)).at_least(RESTARTS)
    yield scope.record(names.REPLICA_CRASHES, often.and_(call("count_over_time", restarts.over(SETTLING))))


def _signs_of_restart(scope: Scope) -> Iterator[Expr]:
    """A failed scrape proves no restart. Nor does a fall alone: several API processes may take turns to answer."""
    start, progress = scope.copy("start_time"), scope.copy("progress")
    if scope.target.has("start_time"):
        never_earlier = call("resets", start.over(SETTLING)).equal_to(0)
        # VictoriaMetrics takes a series' first sample for a rise from 0.
        later = start.above(call("min_over_time", start.over(SETTLING)))
        yield later.and_(call("idelta", start.over(SETTLING)).above(1)).and_(never_earlier)
    if scope.target.has("progress"):
        was_down = call("min_over_time", scope.scrapes.over(scope.plan.timing.window(4))).equal_to(0)
        reset = progress.and_(call("idelta", progress.over(SETTLING)).below(0)).and_(was_down).on(*scope.host)
        yield reset.unless(start).on(*scope.host) if scope.target.has("start_time") else reset


def _costly(scope: Scope) -> Expr:
    """It took requests with it, or the target has no replica to spare."""
    looping = scope.own(names.REPLICA_CRASHES)
    costly: Expr = looping.and_(call("max_over_time", scope.own(names.REPLICA_LOST).over(WINDOW)).above(0))
    if least := scope.target.min_replicas:
        replicas = scope.own(names.TARGET_REPLICAS)
        fell_short = call("min_over_time", replicas.over(SETTLING)).below(least)
        no_spare = call("max_over_time", replicas.over(SETTLING)).at_most(least)
        costly = costly.or_(looping.and_(fell_short.or_(no_spare)).on(*scope.group))
    return costly


@Alert("CrashLooping", "page", names.BOARD_REPLICAS, outage=(Outage.DEGRADED, 54), diagnose=True)
def crash_looping(scope: Scope) -> Iterator[Condition]:
    if any(_signs_of_restart(scope)):
        summary = f"{scope.replica_text} keeps restarting, and requests are lost or too few replicas are left"
        yield Condition(_costly(scope), 0, summary, _VALUE)


@Alert("ReplicaRestarting", "ticket", names.BOARD_REPLICAS)
def replica_restarting(scope: Scope) -> Iterator[Condition]:
    if any(_signs_of_restart(scope)):
        summary = f"{scope.replica_text} keeps restarting, while the other replicas of {scope.target.name} serve"
        yield Condition(scope.own(names.REPLICA_CRASHES).unless(_costly(scope)), 0, summary, _VALUE)
