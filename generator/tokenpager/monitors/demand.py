"""The requests a second that a target should be able to serve, which its autoscaler divides by a replica's share."""

from collections.abc import Iterator

from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors.scope import Scope
from tokenpager.monitors.unanswered import unobserved_aborts
from tokenpager.names import ProbeState
from tokenpager.promql import Expr, Selector, any_of, by, call, equals, present
from tokenpager.spec.autoscale import Autoscale

STEPS = 8  # that rates look back over
_MEMORY = "1h"


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    if not (block := scope.plan.spec.targets[scope.target.name].autoscale):
        return
    serving = _served(scope) + _unserved(scope, block)
    # A hung replica keeps its place and asks for no more, however long its queue grows.
    hung = (by("group", scope.host, found) * block.requests_per_replica for found in _hung(scope))
    # When samples stop coming, a rate sinks for minutes before it vanishes.
    unheard = scope.own(names.REPLICA_SILENT)
    yield scope.record(names.REPLICA_DEMAND, any_of([*hung, serving]).unless(unheard).on(*scope.host))

    replicas = scope.own(names.REPLICA_DEMAND)
    total = by("sum", scope.group, replicas)
    # A pod that tells nothing may be serving or loading. Counting it would let each new pod ask for another.
    known = scope.scrapes.where(present(scope.plan.labels.replica)).or_(call("last_over_time", unheard.over(_MEMORY)))
    silent = known.unless(replicas).on(*scope.host)
    if routers := scope.reader.routers():
        silent = silent.unless(routers).on(*scope.host)
    own = scope.own(names.TARGET_DEMAND)
    recent = call("max_over_time", own.over(scope.plan.timing.window(STEPS)))
    earlier = by("max", scope.group, recent.or_(call("last_over_time", own.over(_MEMORY))))
    held = earlier.above(total).and_(silent).on(*scope.group)
    yield scope.record(names.TARGET_DEMAND, held.or_(total))


def _over(scope: Scope, function: str, series: Selector) -> Expr:
    return by("sum", scope.host, call(function, series.over(scope.plan.timing.window(STEPS))))


def _served(scope: Scope) -> Expr:
    """Requests that left. Some counters appear with the first request, so only an idle replica may lack them."""
    left = _over(scope, "rate", scope.copy("e2e_latency", "_count"))
    if scope.target.has("aborts"):
        aborts = _over(scope, "rate", scope.copy("aborts"))
        if scope.target.has("responses"):
            aborts = unobserved_aborts(aborts, _over(scope, "rate", scope.copy("responses")), left)
        left = (left + aborts).or_(left)
    if scope.target.has("accepted"):
        # vLLM counts a request that its client dropped only here, and one with several prompts only once.
        left = _over(scope, "rate", scope.copy("accepted")).above(left).or_(left)
    if scope.target.probed:
        probes = _over(scope, "rate", scope.own(names.REPLICA_PROBE_REQUESTS, equals("outcome", "ok")))
        left = call("clamp_min", left - probes, 0).or_(left)
    return left.or_(_over(scope, "max_over_time", scope.copy("running")).equal_to(0))


def _unserved(scope: Scope, block: Autoscale) -> Expr:
    """The growth of what it holds, and enough to clear its queue in one load time: at most one more replica."""
    held = scope.own(names.REPLICA_LOAD) if scope.target.has("waiting") else scope.copy("running")
    extra = _over(scope, "deriv", held)
    if scope.target.has("waiting"):
        extra += by("sum", scope.host, scope.copy("waiting")) / block.load_time
    return call("clamp", extra, 0, block.requests_per_replica).and_(held).on(*scope.host)


def _hung(scope: Scope) -> Iterator[Expr]:
    if scope.target.has("progress"):
        yield scope.own(names.REPLICA_QUIET).and_(scope.own(names.REPLICA_LOAD).above(0)).on(*scope.replica)
        if scope.target.has("aborts") or scope.target.has("response_time", "request_n"):
            yield scope.own(names.REPLICA_GIVEN_UP).above(0)
    if scope.target.probed:
        yield scope.probe_state(ProbeState.STALLED)
