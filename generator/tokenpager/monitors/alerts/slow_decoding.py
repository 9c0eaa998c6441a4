"""Decoding that is far slower than is usual for the same replica. No fixed speed suits both a GPU and a CPU."""

from collections.abc import Iterator
from decimal import Decimal

from tokenpager import names
from tokenpager.model import RecordingRule, Target
from tokenpager.monitors.alerts.counters import reliable
from tokenpager.monitors.alerts.definition import Alert, Condition, Outage
from tokenpager.monitors.scope import Scope
from tokenpager.plan import Plan
from tokenpager.promql import Expr, any_of, call

TIMES_SLOWER = 8
# A larger batch slows each request too, but then the engine as a whole gets this much more done.
TIMES_BUSIER = 3
USUAL_WINDOW = "2h"
FEWEST_USUAL_STEPS = 8
# llama.cpp counts each batch of a long prompt as one step.
FEWEST_STEPS_SEEN = 5


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    if not (ways := list(_token_times(scope))):
        return
    timing, now = scope.plan.timing, scope.own(names.REPLICA_TOKEN_TIME)
    yield scope.record(names.REPLICA_TOKEN_TIME, reliable(scope, any_of(ways)))

    normal = scope.own(names.REPLICA_NORMAL_TOKEN_TIME).over(USUAL_WINDOW)
    known = call("count_over_time", normal).at_least(FEWEST_USUAL_STEPS * timing.step // timing.interval)
    slowdown = (now / call("quantile_over_time", Decimal("0.75"), normal)).and_(known)
    if scope.target.has("prompt_tokens", "generation_tokens"):
        prompt, generated = (
            scope.by_replica("rate", scope.copy(n), timing.rate_window) for n in ("prompt_tokens", "generation_tokens")
        )
        yield scope.record(names.REPLICA_TOKEN_RATE, (prompt + generated).and_(now).on(*scope.replica))
        work = scope.own(names.REPLICA_TOKEN_RATE)
        usual_work = call("quantile_over_time", Decimal("0.5"), work.over(USUAL_WINDOW)).above(0)
        slowdown = slowdown.unless(work.above(usual_work * TIMES_BUSIER))
    yield scope.record(names.REPLICA_SLOWDOWN, slowdown)
    # Or the slow speed would soon become the usual one, and the page would clear by itself.
    yield scope.record(names.REPLICA_NORMAL_TOKEN_TIME, now.unless(_too_slow(scope)))


def is_measurable(plan: Plan, target: Target) -> bool:
    return any(_token_times(Scope(plan, target)))


def _token_times(scope: Scope) -> Iterator[Expr]:
    """Seconds between two tokens of one request, best way first. All but the last need no request to finish."""
    target, timing = scope.target, scope.plan.timing
    window = timing.window(2)

    def mean(histogram: str) -> Expr:
        seconds, count = (
            scope.by_replica("rate", scope.copy(histogram, suffix), window) for suffix in ("_sum", "_count")
        )
        return seconds / count.above(0)

    running = scope.by_replica("min_over_time", scope.copy("running"), window).above(0)
    if target.has("inter_token_latency"):
        yield mean("inter_token_latency")
    if target.has("running") and _counts_tokens_as_made(scope):
        yield running / scope.by_replica("rate", scope.copy("generation_tokens"), window).above(0)
    elif target.has("running", "decode_steps"):
        fewest = (Decimal(FEWEST_STEPS_SEEN) / (2 * timing.step)).quantize(Decimal("0.001"))
        yield running.above(0).as_bool() / scope.by_replica("rate", scope.copy("decode_steps"), window).above(fewest)
    elif target.has("time_per_output_token"):
        yield mean("time_per_output_token")


def _counts_tokens_as_made(scope: Scope) -> bool:
    sources = scope.target.engine.sources
    return "progress" in sources and sources["progress"] == sources.get("generation_tokens")


def _too_slow(scope: Scope) -> Expr:
    return scope.own(names.REPLICA_SLOWDOWN).above(TIMES_SLOWER)


@Alert("DecodingSlow", "page", names.BOARD_REPLICAS, outage=(Outage.DEGRADED, 56), diagnose=True)
def decoding_slow(scope: Scope) -> Iterator[Condition]:
    if any(_token_times(scope)):
        yield Condition(
            _too_slow(scope),
            # With the window, this outlasts a long prefill, which slows the requests in its batch.
            scope.plan.timing.at_least(max(scope.target.prefill_allowance - 15, 105), steps=3),
            summary=f"{scope.replica_text} makes tokens far more slowly than usual",
            value='each token takes {{ $value | printf "%.0f" }} times as long as in the last ' + USUAL_WINDOW,
        )
