"""Engines that are up but not serving. Latency histograms cannot show this: they see only requests that finish."""

from collections.abc import Iterator, Sequence
from decimal import Decimal
from functools import reduce

from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors.alerts.definition import Alert, Condition, Outage
from tokenpager.monitors.alerts.error_ratio import LAST_TRAFFIC, firing
from tokenpager.monitors.alerts.layers import unless_hidden
from tokenpager.monitors.scope import Scope
from tokenpager.names import ProbeState
from tokenpager.plan import Plan
from tokenpager.promql import Expr, Selector, any_of, by, call, equals
from tokenpager.units import duration

# Steps without a sign of life before a replica counts as quiet, and before it pages within the prefill allowance.
QUIET_STEPS, DECODING_STEPS, GIVING_UP_STEPS = 3, 4, 5
# Scrapes are not exactly a step apart.
SLACK_SECONDS = 5
# A reply between these two buckets is slow.
REPLY_EDGES = (equals("le", "+Inf"), equals("le", "1.0"))
_SIGNS_OF_LIFE = ("progress", "running", "kv_cache_usage", "prompt_tokens")


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    target = scope.target
    if held := [_total(scope, scope.copy(name)) for name in scope.having(("running", "waiting"))]:
        yield scope.record(names.REPLICA_LOAD, reduce(Expr.__add__, held))

    asleep: list[Expr] = [scope.probe_state(ProbeState.SLEEPING)] if target.probed else []
    if target.has("awake"):
        asleep.append(scope.copy("awake").equal_to(0))
    if asleep:
        yield scope.record(names.REPLICA_ASLEEP, by("group", scope.host, any_of(asleep)))

    if target.has("response_time", "request_n"):
        every, quick = (scope.copy("response_time", "_bucket").where(le) for le in REPLY_EDGES)
        yield scope.record(names.REPLICA_SLOW_REPLIES, (every - quick).ignoring("le"))
    if target.has("progress"):
        yield from _stillness(scope)
    if target.has("progress", "running"):
        yield from _decoding(scope)
        if leaving := _given_up(scope):
            yield scope.record(names.REPLICA_GIVEN_UP, leaving)


def _total(scope: Scope, series: Expr) -> Expr:
    return by("sum", scope.replica, series)


def _change(scope: Scope, series: Selector) -> Expr:
    """Between its last two samples, even if scrapes were lost between them."""
    return call("idelta", series.over(_memory(scope)))


def _lasted(scope: Scope, steps: int, still: Expr | None = None) -> Expr:
    return (still or scope.own(names.REPLICA_STILL)).above(steps * scope.plan.timing.step - SLACK_SECONDS)


def _still(scope: Scope, since: Expr) -> Expr:
    still = call("abs", (since - scope.own(names.REPLICA_SCRAPED_AT)).on(*scope.host).group_left())
    return still.and_(scope.copy("progress")).on(*scope.replica)


def _last_move(scope: Scope) -> Expr:
    return call("last_over_time", scope.own(names.REPLICA_MOVED_AT).over(_memory(scope)))


def _memory(scope: Scope) -> str:
    return duration(max(900, 2 * scope.target.prefill_allowance))


def unless_asleep(scope: Scope, replicas: Expr) -> Expr:
    if scope.target.probed or scope.target.has("awake"):
        return replicas.unless(scope.own(names.REPLICA_ASLEEP)).on(*scope.host)
    return replicas


def throughout(plan: Plan, gauge: Selector) -> Expr:
    """Above 0 for as long as it takes a replica to count as quiet."""
    return call("min_over_time", gauge.over(plan.timing.window(QUIET_STEPS))).above(0)


def recent_rise(scope: Scope, counter: Selector) -> Expr:
    return scope.by_replica("increase", counter, scope.plan.timing.window(QUIET_STEPS))


def _stillness(scope: Scope) -> Iterator[RecordingRule]:
    """The clock runs on the times of the scrapes, so it stands while no sample arrives."""
    scraped_at, memory = scope.own(names.REPLICA_SCRAPED_AT), _memory(scope)
    signs = (call("abs", _change(scope, scope.copy(name))).above(0) for name in scope.having(_SIGNS_OF_LIFE))
    moved = by("group", scope.replica, any_of(signs))
    yield scope.record(names.REPLICA_MOVED_AT, (moved * scraped_at).on(*scope.host).group_left())

    watched = by("group", scope.replica, scope.copy("progress"))
    first_seen = (watched * call("min_over_time", scraped_at.over(memory))).on(*scope.host).group_left()
    yield scope.record(names.REPLICA_STILL, _still(scope, _last_move(scope).or_(first_seen).on(*scope.replica)))
    yield scope.record(
        names.REPLICA_QUIET, unless_asleep(scope, by("group", scope.replica, _lasted(scope, QUIET_STEPS)))
    )


def _decoding(scope: Scope) -> Iterator[RecordingRule]:
    """How many requests were past their first token, at each moment of progress. The others are in prefill."""
    running = _total(scope, scope.copy("running"))
    estimates: list[Expr] = [running.equal_to(0)]
    if scope.target.has("time_to_first_token", "completions"):
        # On vLLM, only the 2xx responses include the streams that their clients dropped.
        endings = [scope.copy(name) for name in scope.having(("accepted", "completions"))]
        begun = ("first_tokens",) if scope.target.has("first_tokens") else ("time_to_first_token", "_count")
        yield scope.record(names.REPLICA_STREAMS, _open_streams(scope, scope.copy(*begun), endings))
        # That difference drifts, so only its last change is used: the batch before it, plus the streams gained.
        before = running - _total(scope, _change(scope, scope.copy("running")))
        gained = _total(scope, _change(scope, scope.own(names.REPLICA_STREAMS)))
        # That batch may have been in prefill itself, and then so may a lone request that has replaced it.
        replaced = any_of(_total(scope, _change(scope, counter)) for counter in endings).at_least(before)
        estimates += [gained.at_most(0).and_(running.equal_to(1)).and_(replaced), before + gained]
    elif scope.target.has("completions"):
        # A request that took the place of a finished one may be in prefill.
        estimates.append(running - _total(scope, _change(scope, scope.copy("completions"))).above(0).as_bool())
    progressed = _change(scope, scope.copy("progress")).above(0)
    yield scope.record(names.REPLICA_DECODING, any_of([*estimates, running]).and_(progressed).on(*scope.replica))


def _open_streams(scope: Scope, begun: Selector, endings: Sequence[Selector]) -> Expr:
    def dated(counter: Selector) -> Expr:
        return by("max", scope.replica, call("timestamp", counter))

    streams = _total(scope, begun) - any_of(_total(scope, counter) for counter in endings)
    # vmalert may show one counter's newest copy before the other's. Just before a hang, that would read as a prefill.
    return streams.and_(dated(begun).equal_to(any_of(map(dated, endings))))


def _given_up(scope: Scope) -> Expr | None:
    """A hung vLLM leaves both gauges at 0, but each client that times out ends a slow reply."""
    if scope.target.has("response_time", "request_n"):
        left = recent_rise(scope, scope.own(names.REPLICA_SLOW_REPLIES))
    elif scope.target.has("aborts"):
        left = recent_rise(scope, scope.copy("aborts"))
    else:
        return None
    if scope.target.probed:
        own = recent_rise(scope, scope.own(names.REPLICA_PROBE_REQUESTS, equals("outcome", "timeout")))
        left = (left - own).or_(left)
    return left.and_(scope.own(names.REPLICA_QUIET)).on(*scope.replica)


def _stalled_by_metrics(scope: Scope) -> Iterator[Expr]:
    """A long prefill looks like a hang, so it gets its allowance, unless requests were decoding or clients leave."""
    timing, allowance, load = scope.plan.timing, scope.target.prefill_allowance, scope.own(names.REPLICA_LOAD)

    def stalled(replicas: Expr, *unless_probe_says: ProbeState) -> Expr:
        # Gauges can go stale, and the probe looks more often than Prometheus.
        if scope.target.probed:
            replicas = replicas.unless(scope.probe_state(*unless_probe_says)).on(*scope.host)
        return replicas.and_(watched)

    # vmalert sees that a replica is back before it sees its progress.
    watched = call("count_over_time", load.over(timing.window(4))).at_least(3 * timing.step // timing.interval)
    steps = max(allowance // timing.step + 1, DECODING_STEPS)
    held = call("min_over_time", load.over(timing.window(steps))).above(0)
    yield stalled(_lasted(scope, steps).and_(held), ProbeState.SERVING)

    # The offset leaves out progress that the clock has yet to see: vmalert shows each rule's result late.
    decoding = scope.own(names.REPLICA_DECODING).over(_memory(scope)).offset(duration(2 * timing.step))
    interrupted = call("last_over_time", decoding).above(0).and_(throughout(scope.plan, load))
    # Read from the recorded series, the time would reach vmalert an interval later.
    halted = _lasted(scope, DECODING_STEPS, _still(scope, _last_move(scope)))
    yield stalled(halted.and_(interrupted), ProbeState.SERVING, ProbeState.WAITING)

    if _given_up(scope):
        given_up = scope.own(names.REPLICA_GIVEN_UP)
        now, before = (found.above(Decimal("1.5")) for found in (given_up, given_up.offset(duration(2 * timing.step))))
        # Clients time out in waves, and back off. A lull among them is no recovery.
        lately = call("max_over_time", given_up.over(LAST_TRAFFIC)).above(Decimal("1.5"))
        leaving = now.and_(before).or_(lately.and_(firing(scope, engine_stalled.name)).on(*scope.replica))
        yield stalled(_lasted(scope, GIVING_UP_STEPS).and_(leaving), ProbeState.SERVING)


def stalled_by_probe(scope: Scope) -> Expr:
    """The probe has done its own waiting before it says `stalled`. A server that is shutting down fails briefly."""
    timing, failing = scope.plan.timing, scope.probe_state(ProbeState.FAILING)
    lasting = call("count_over_time", failing.over(timing.window(2))).above(2 * timing.step // timing.interval)
    return scope.probe_state(ProbeState.STALLED).or_(unless_hidden(scope, failing.and_(lasting)))


@Alert(
    "EngineStalled",
    "page",
    names.BOARD_OVERVIEW,
    ("progress", "running"),
    kinds=("engine",),
    or_probe=True,
    outage=(Outage.DOWN, 40),
    diagnose=True,
    confirm=True,
)
def engine_stalled(scope: Scope) -> Iterator[Condition]:
    signs = _stalled_by_metrics(scope) if scope.target.has("progress", "running") else ()
    stalled: Expr = by("max", scope.replica, unless_asleep(scope, any_of(signs)))
    if scope.target.probed:
        replicas = by("max", scope.replica, scope.own(names.REPLICA_STILL).or_(scope.own(names.REPLICA_UP) * 0))
        stalled = stalled.or_(replicas.and_(stalled_by_probe(scope)).on(*scope.host))
    yield Condition(
        stalled,
        for_=0,
        summary=f"The engine on {scope.replica_text} has stopped making tokens",
        value="{{ if gt $value 1.0 }}no progress for at least {{ $value | humanizeDuration }}"
        "{{ else }}the probe's request gets no answer{{ end }}",
    )
