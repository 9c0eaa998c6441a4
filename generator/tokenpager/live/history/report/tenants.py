"""A gateway's requests by team or key alias. Prometheus does the sums, so no key or address is ever fetched."""

from collections import Counter, defaultdict
from collections.abc import Collection, Mapping
from dataclasses import replace

from tokenpager import names
from tokenpager.live.history.counters import Counters
from tokenpager.live.history.store import fetch_range
from tokenpager.model import Tenants
from tokenpager.promql import equals
from tokenpager.signals.tenants import FIGURES, TOKENS, by_tenant

Totals = Mapping[str, Mapping[str, float]]  # by signal and suffix, then by tenant


def totals(counters: Counters, tenants: Tenants) -> Totals:
    """There may be thousands of tenants, so each counter is read only at the ends of each life of a server."""
    found: dict[str, dict[str, float]] = {}
    for signal, suffix in (figure for figure in FIGURES if counters.target.has(figure[0])):
        own = found[signal + suffix] = defaultdict(float)
        for host, at, window, sign in counters.readings():
            only = map(equals, counters.scope.host, (*host.group, host.name))
            reader = replace(counters.reader, filters=(*counters.reader.filters, *only))
            query = by_tenant(tenants, reader.series(signal, suffix, "last_over_time", window), ())
            for series in fetch_range(counters.prometheus, query, at, at, 1):
                own[series.labels[names.TENANT]] += sign * series.value
    # A failure counter is absent until something fails. Any other that is absent is unknown.
    return {name: own for name, own in found.items() if own or (name == "errors" and found.get("responses"))}


def by_size(found: Totals) -> list[str]:
    """The tenants that sent anything."""
    tokens, requests = _tokens(found), found.get("responses", {})
    active = {tenant for own in found.values() for tenant, amount in own.items() if amount >= 0.5}
    return sorted(active, key=lambda tenant: (-tokens[tenant], -requests.get(tenant, 0), tenant))


def _tokens(found: Totals) -> Counter[str]:
    tokens = Counter[str]()
    for name in TOKENS:
        tokens.update({tenant: round(amount) for tenant, amount in found.get(name, {}).items()})
    return tokens


def figures(found: Totals, tenants: Collection[str]) -> dict[str, float | None]:
    """Of these tenants together."""

    def total(name: str) -> float | None:
        return max(sum(found[name].get(tenant, 0) for tenant in tenants), 0) if name in found else None

    tokens, seconds, timed = _tokens(found), total("e2e_latency_sum"), total("e2e_latency_count")
    return {
        "requests": total("responses"),
        "errors": total("errors"),
        "prompt_tokens": total(TOKENS[0]),
        "generation_tokens": total(TOKENS[1]),
        "mean_latency": seconds / timed if timed and seconds is not None else None,
        "cost_share": sum(tokens[tenant] for tenant in tenants) / whole if (whole := tokens.total()) else None,
    }
