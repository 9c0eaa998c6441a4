"""The second layer: rates and quantiles for each replica and model, which the recorded boards read."""

from collections.abc import Iterator
from decimal import Decimal

from tokenpager import names
from tokenpager.model import RecordingRule, RuleGroup, Signal
from tokenpager.plan import Plan
from tokenpager.promql import Expr, Matcher, Selector, any_of, by, call, equals, none_of, select, set_label

QUANTILES = (Decimal("0.5"), Decimal("0.95"), Decimal("0.99"))

_EVERYTHING = equals("le", "+Inf")


def groups(plan: Plan) -> tuple[RuleGroup, ...]:
    """Histograms get their own group: they are most of the work, and groups run side by side."""
    used = [s for s in plan.catalogue.signals.values() if any(target.has(s.name) for target in plan.scraped_targets)]
    values = [rule for signal in used for rule in _values(plan, signal)]
    quantiles = [rule for signal in used if signal.type == "histogram" for rule in _distribution(plan, signal)]
    listed = {"values": (*values, *_abandoned(plan)), "quantiles": tuple(quantiles)}
    return tuple(
        RuleGroup(f"tokenpager-{name}", plan.timing.interval, rules) for name, rules in listed.items() if rules
    )


def rate(plan: Plan, copy: Selector) -> Expr:
    """Without the replicas whose counters jump back and forth."""
    rates = call("rate", copy.over(plan.timing.rate_window))
    return rates.unless(select(names.REPLICA_COUNTERS_UNRELIABLE)).on(*plan.labels.of_host)


def _copy(plan: Plan, stem: str) -> Selector:
    """Synthetic checks are no traffic, and too few for a rate or a quantile."""
    copy, synthetic = select(names.copy(stem)), [target.name for target in plan.synthetic_targets]
    return copy.where(none_of(names.TARGET, synthetic)) if synthetic else copy


def _values(plan: Plan, signal: Signal) -> Iterator[RecordingRule]:
    kept = tuple(filter(None, [signal.breakdown]))
    for stem in (signal.stem(suffix) for suffix in signal.suffixes if suffix != "_bucket"):
        copy = _copy(plan, stem)
        values = copy if signal.type == "gauge" else rate(plan, copy)
        yield RecordingRule(names.per_replica(stem), by(signal.operator, (*plan.labels.of_replica, *kept), values))
        yield RecordingRule(
            names.per_model(stem), by(signal.operator, (*plan.labels.of_model, *kept), select(names.per_replica(stem)))
        )


def _distribution(plan: Plan, signal: Signal) -> Iterator[RecordingRule]:
    model, stem = plan.labels.of_model, signal.stem("_bucket")
    copy = _copy(plan, stem).over(plan.timing.rate_window)
    # Adding unlike layouts gives wrong quantiles, so keep only the edges that every sample in the window has.
    samples = by("sum", (*model, "le"), call("count_over_time", copy))
    all_samples = by("sum", model, call("count_over_time", copy.where(_EVERYTHING)))
    shared = samples.at_least(all_samples).on(*model).group_left()
    yield RecordingRule(names.per_model(stem), by("sum", (*model, "le"), rate(plan, copy)).and_(shared))

    buckets = select(names.per_model(stem))
    total = by("max", model, buckets).above(0)
    finite = buckets.where(Matcher("le", "!=", "+Inf"))
    for edge, operator in (("first", "min"), ("last", "max")):
        yield RecordingRule(names.edge_shares(signal.name), by(operator, model, finite) / total, {"edge": edge})
    for quantile in QUANTILES:
        yield RecordingRule(names.quantiles(signal.name), _bounded(signal, quantile), {names.QUANTILE: str(quantile)})


def _bounded(signal: Signal, quantile: Decimal) -> Expr:
    """In the first or last bucket there is nothing to interpolate between, so report the edge and say so."""
    estimate = call("histogram_quantile", quantile, select(names.per_model(signal.stem("_bucket"))))
    first, last = (select(names.edge_shares(signal.name), equals("edge", edge)) for edge in ("first", "last"))
    # In the first bucket the estimate is its edge times quantile / share; this gives the edge back.
    first_edge = (estimate * (first / quantile).at_least(1)).ignoring("edge")
    last_edge = estimate.and_(last.below(quantile)).ignoring("edge")
    marked = set_label(first_edge, names.BOUND, names.AT_MOST).or_(set_label(last_edge, names.BOUND, names.AT_LEAST))
    return marked.or_(estimate.at_least(0)).ignoring(names.BOUND)


def _abandoned(plan: Plan) -> Iterator[RecordingRule]:
    ways: list[Expr] = []
    if any(target.has("aborts") for target in plan.targets):
        ways.append(select(names.per_replica("aborts_total")))
    if any(target.has("accepted", "request_n") for target in plan.targets):
        # vLLM answers 200 to a request that its client dropped, and leaves it out of the finish statistics.
        unfinished = select(names.per_replica("accepted_total")) - select(names.per_replica("request_n_count"))
        ways.append(call("clamp_min", unfinished, 0))
    if ways:
        yield RecordingRule(names.MODEL_ABANDONED, by("sum", plan.labels.of_model, any_of(ways)))
