"""Engines that are up but not serving. Latency histograms cannot show this: they see only requests that finish."""

from collections.abc import Iterator
from decimal import Decimal
from functools import reduce

from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors.alerts.definition import Alert, Condition, Outage
from tokenpager.monitors.scope import Scope
from tokenpager.names import ProbeState
from tokenpager.plan import Plan
from tokenpager.promql import Expr, Selector, any_of, by, call, equals
from tokenpager.units import duration

STEPS = 3  # of silence, before a replica counts as quiet
BACKLOG_SECONDS = 300
_OTHER_SIGNS_OF_LIFE = ("running", "kv_cache_usage", "prompt_tokens")


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    held: list[Expr] = [by("sum", scope.replica, scope.copy(name)) for name in scope.having(("running", "waiting"))]
    if held:
        yield scope.record(names.REPLICA_LOAD, reduce(Expr.__add__, held))

    asleep: list[Expr] = [scope.probe_state(ProbeState.SLEEPING)] if scope.target.probed else []
    if scope.target.has("awake"):
        asleep.append(scope.copy("awake").equal_to(0))
    if asleep:
        yield scope.record(names.REPLICA_ASLEEP, by("group", scope.host, any_of(asleep)))

    if scope.target.has("progress"):
        yield scope.record(names.REPLICA_QUIET, _unless_asleep(scope, _quiet(scope)))
    if _sees_abandonment(scope):
        buckets = scope.copy("response_time", "_bucket")
        slow = (buckets.where(equals("le", "+Inf")) - buckets.where(equals("le", "1.0"))).ignoring("le")
        yield scope.record(names.REPLICA_SLOW_REPLIES, slow)


def _sees_abandonment(scope: Scope) -> bool:
    return scope.target.has("response_time", "request_n")


def _unless_asleep(scope: Scope, replicas: Expr) -> Expr:
    if scope.target.probed or scope.target.has("awake"):
        return replicas.unless(scope.own(names.REPLICA_ASLEEP)).on(*scope.host)
    return replicas


def _quiet(scope: Scope) -> Expr:
    timing = scope.plan.timing
    window = timing.window(STEPS)
    watched = call("count_over_time", scope.copy("progress").over(window)).at_least(
        STEPS * timing.step // timing.interval
    )
    quiet: Expr = by("group", scope.replica, watched)
    for signal in scope.having(("progress", *_OTHER_SIGNS_OF_LIFE)):
        quiet = quiet.unless(call("changes", scope.copy(signal).over(window)).above(0)).on(*scope.replica)
    return quiet


def throughout(plan: Plan, gauge: Selector) -> Expr:
    """Above 0 for as long as it takes a replica to count as quiet."""
    return call("min_over_time", gauge.over(plan.timing.window(STEPS))).above(0)


def _rise(scope: Scope, counter: str) -> Expr:
    return by("sum", scope.replica, call("increase", scope.own(counter).over(scope.plan.timing.window(STEPS))))


@Alert(
    "EngineStalled",
    "page",
    names.BOARD_SCHEDULER,
    ("progress", "running"),
    or_probe=True,
    outage=(Outage.DOWN, 40),
    diagnose=True,
)
def engine_stalled(scope: Scope) -> Iterator[Condition]:
    load = scope.own(names.REPLICA_LOAD)
    # An idle engine is quiet too, so the work must have been there for as long as the silence.
    wanted = throughout(scope.plan, load)
    if _sees_abandonment(scope):
        # A hung vLLM leaves both gauges at 0, but each client that times out ends a slow reply.
        wanted = wanted.or_(
            load.and_(_rise(scope, names.REPLICA_SLOW_REPLIES).above(Decimal("1.5"))).on(*scope.replica)
        )
    stalled = wanted.and_(scope.own(names.REPLICA_QUIET))
    if scope.target.probed:
        verdict = scope.probe_state(ProbeState.STALLED, ProbeState.FAILING)
        confirmed = load.or_(scope.own(names.REPLICA_UP) * 0).and_(verdict).on(*scope.host)
        stalled = stalled.unless(scope.probe_state(ProbeState.SERVING)).on(*scope.host).or_(confirmed)
    yield Condition(
        stalled,
        scope.plan.timing.at_least(30),
        summary=f"The engine on {scope.replica_text} has stopped making tokens",
        value="no progress for over a minute, {{ if gt $value 0.0 }}with {{ $value }} request(s) reported as running "
        "or waiting{{ else }}and requests get no answer although its gauges read 0{{ end }}",
    )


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
    yield Condition(
        _unless_asleep(scope, stuck.unless(scope.own(names.REPLICA_QUIET)).on(*scope.replica)),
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
    slow, finished = _rise(scope, names.REPLICA_SLOW_REPLIES), _rise(scope, names.copy("request_n_count"))
    finished_share = (finished / slow.at_least(5)).at_most(Decimal("0.4"))
    queued = throughout(scope.plan, scope.copy("waiting"))
    yield Condition(
        finished_share.and_(queued).on(*scope.replica).unless(scope.own(names.REPLICA_QUIET)).on(*scope.replica),
        timing.at_least(45, steps=2),
        summary=f"{scope.replica_text} is overloaded, and clients give up before they get an answer",
        value="at most {{ $value | humanizePercentage }} of slow requests finish",
        # The requests that drain from the queue keep SloBurnSevere firing a little longer. It must stay inhibited.
        keep_firing_for=timing.at_least(30, steps=2),
    )
