"""Rates for each of a gateway's largest tenants, and one for all the others, so that their number stays bounded."""

from tokenpager import names
from tokenpager.model import RuleGroup, Tenants
from tokenpager.monitors.scope import Scope
from tokenpager.plan import Plan
from tokenpager.promql import Expr, any_of, by, call, set_label
from tokenpager.signals.tenants import FIGURES, MEMORY, by_tenant, rises
from tokenpager.units import duration

RANKED_OVER = 3600


def interval(plan: Plan) -> int:
    """These rules read every scraped series, so they run less often than the alerts."""
    return max(60, 2 * plan.timing.interval)


def groups(scope: Scope) -> tuple[RuleGroup, ...]:
    tenants, target, seconds = scope.target.tenants, scope.target, interval(scope.plan)
    figures = [(signal, suffix) for signal, suffix in FIGURES if target.has(signal)]
    if not tenants or not figures:
        return ()
    each, kept = (*scope.group, names.TENANT), scope.own(names.TENANT_KEPT)
    # Tokens decide, and requests rank the tenants that got none.
    counts = [pair for pair in figures if pair[0] not in ("errors", "e2e_latency")] or figures
    sizes = (set_label(_rise(scope, tenants, *pair, RANKED_OVER), names.SIGNAL, pair[0]) for pair in counts)
    largest = by("topk", scope.group, tenants.keep, by("sum", each, any_of(sizes)).above(0))
    rules = [scope.record(names.TENANT_KEPT, largest)]
    for signal, suffix in figures:
        rates = _rise(scope, tenants, signal, suffix, seconds) / seconds
        others = set_label(by("sum", scope.group, rates.unless(kept).on(*each)), names.TENANT, names.OTHER_TENANTS)
        listed = any_of([rates.and_(kept).on(*each), by("group", each, kept) * 0, others])
        name = names.per_tenant(scope.plan.catalogue.signals[signal].stem(suffix))
        rules.append(scope.record(name, listed))
    return (RuleGroup(f"tokenpager-tenants-{target.name}", seconds, tuple(rules)),)


def _rise(scope: Scope, tenants: Tenants, signal: str, suffix: str, seconds: int) -> Expr:
    # A step back, every scrape has been stored, so that no sample falls between two evaluations.
    step, every = scope.plan.timing.step, interval(scope.plan)
    # Without an earlier scrape, a count may be months old.
    watched = call("max_over_time", scope.scrapes.over(duration(MEMORY)).offset(duration(step + every))).equal_to(1)
    if scope.target.has("start_time"):
        watched = watched.or_(scope.copy("start_time").above(call("time") - MEMORY))
    return by_tenant(tenants, rises(scope.reader, signal, suffix, seconds, step, watched), scope.group)
