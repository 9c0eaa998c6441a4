"""Causes that take both layers to see: a gateway at fault while its engines are well, and one tenant's burst."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from tokenpager import names
from tokenpager.clients.prometheus import Prometheus
from tokenpager.live.history import words
from tokenpager.live.history.diagnose.causes import Cause, cause_of
from tokenpager.live.history.diagnose.incidents import Incident
from tokenpager.live.history.diagnose.verdict import Diagnosis
from tokenpager.live.history.period import Window
from tokenpager.live.history.samples import REPLICAS, Samples
from tokenpager.model import Target
from tokenpager.monitors.scope import Scope
from tokenpager.plan import Plan
from tokenpager.promql import equals
from tokenpager.signals.tenants import TOKENS, by_tenant, rises

# The two layers are scraped at different moments, and count a request at different points of its life.
_SLACK = 60
_FROM_LOAD = {
    *("more-traffic", "longer-prompts", "longer-outputs", "prefix-cache"),
    *("kv-cache", "token-budget", "at-capacity", "unexplained"),
}


def comparable(target: Target) -> Target:
    """A router times a stream only until it starts, which still shows when clients wait longer than usual."""
    sources = target.engine.sources
    if "gateway_reply_time" not in sources:
        return target
    timed = {"e2e_latency": sources["gateway_reply_time"], **sources}
    return replace(target, engine=replace(target.engine, sources=timed))


def across_layers(diagnoses: Sequence[Diagnosis], plan: Plan, prometheus: Prometheus) -> list[Diagnosis]:
    targets = {target.name: target for target in plan.targets}

    def beside(one: Diagnosis, named: Sequence[str]) -> list[Diagnosis]:
        return [other for other in diagnoses if other.fleet.target in named and other.fleet.labels == one.fleet.labels]

    def explained(diagnosis: Diagnosis, incident: Incident) -> Incident:
        target = targets.get(diagnosis.fleet.target)
        if diagnosis.fleet.engine.kind == "gateway":
            incident = _of_gateway(diagnosis, incident, beside(diagnosis, target.backends if target else ()))
        if target and incident.causes[0].code in _FROM_LOAD:
            gateways = beside(diagnosis, (target.name,) if target.is_gateway else target.gateways)
            bursts = (_burst(Scope(plan, targets[g.fleet.target]), g, incident.window, prometheus) for g in gateways)
            incident = replace(incident, causes=(*filter(None, bursts), *incident.causes))
        return incident

    return [replace(each, incidents=tuple(explained(each, one) for one in each.incidents)) for each in diagnoses]


def _of_gateway(gateway: Diagnosis, incident: Incident, engines: Sequence[Diagnosis]) -> Incident:
    """A gateway shows its engines' trouble as its own, so it is at fault only if they show none."""
    window, own = incident.window, incident.causes[0]
    if own.code in ("not-reporting", "restart"):
        return replace(incident, causes=(cause_of("gateway", 1, f"The gateway was down or frozen. {own.evidence}"),))
    theirs = [
        replace(cause, share=0, evidence=f"Behind it, on {engine.fleet.title}: {cause.evidence}")
        for engine in engines
        for other in engine.incidents
        if other.window.start - _SLACK < window.end and window.start < other.window.end + _SLACK
        for cause in other.causes[:1]
    ]
    if theirs:
        return replace(incident, causes=tuple(theirs))
    if not engines:
        evidence = "No engine behind it has data or is among its `targets`, so either layer may be at fault."
        return replace(
            incident, causes=(cause_of("unexplained", 1, evidence), *incident.causes[: own.code == "errors"])
        )
    if incident.verdict == "outage":
        evidence = f"{own.evidence} The engines behind it showed no trouble then."
        return replace(incident, causes=(cause_of("gateway", 1, evidence),))
    added, inside = _added_latency(gateway, window), max(_added_latency(engine, window) for engine in engines)
    evidence = (
        f"Requests took {words.seconds(added)} longer than usual, and {words.seconds(inside)} longer in an engine."
    )
    return replace(incident, causes=(cause_of("gateway" if inside < added / 2 else "unexplained", 1, evidence),))


def _added_latency(diagnosis: Diagnosis, window: Window) -> float:
    fleet, before = diagnosis.fleet, diagnosis.before
    now = before.during(fleet.steps.within(window))
    return max(0, now.latency - before.latency) if fleet.counts_requests and now.latency and before.latency else 0


def _burst(scope: Scope, gateway: Diagnosis, window: Window, prometheus: Prometheus) -> Cause | None:
    """One tenant at least doubled, added a quarter of the usual load, and made most of the growth."""
    tenants, fleet = scope.target.tenants, gateway.fleet
    seen = [step for step in range(len(fleet.steps.times)) if fleet.signals[REPLICAS][step]]
    # A request is counted when it ends, so the first of a burst come before the engine is slow.
    earlier = Window(max(fleet.steps.times[seen[0]], window.start - 3600), window.start - _SLACK)
    if not tenants or earlier.seconds < _SLACK or not Samples(fleet.signals, fleet.steps.within(earlier)).finished:
        return None
    signals = scope.having(TOKENS) or ["responses"]
    reader = replace(scope.reader, filters=(*scope.target.matchers, *(equals(*pair) for pair in fleet.labels.items())))

    def rates(period: Window) -> Counter[str]:
        found = Counter[str]()
        for signal in signals:
            query = by_tenant(tenants, rises(reader, signal, "", round(period.seconds), 0), ())
            found.update(
                {s.labels[names.TENANT]: s.value / period.seconds for s in prometheus.query(query, period.end)}
            )
        return found

    before, now = rates(earlier), rates(window)
    grown = now - before
    for tenant, extra in grown.most_common(1):
        others_grew = now.total() - now[tenant] > 1.5 * (before.total() - before[tenant]) + extra / 10
        is_alone = before.keys() | now.keys() == {tenant}
        if extra >= max(before[tenant], before.total() / 4) and not others_grew and not is_alone:
            unit = "requests" if signals == ["responses"] else "tokens"
            evidence = (
                f"{tenant} went from {words.figure(before[tenant])} to {words.figure(now[tenant])} {unit} a second "
                f"through {scope.target.name}, and all other tenants from "
                f"{words.figure(before.total() - before[tenant])} to {words.figure(now.total() - now[tenant])}."
            )
            return cause_of("tenant-burst", 0, evidence)
    return None
