"""A week or a month for a manager, beside the one before. A figure that is not known is None."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime

from tokenpager import names
from tokenpager.live.history.attainment import Attainment, Counts, good_share
from tokenpager.live.history.counters import Model
from tokenpager.live.history.grid import Grid
from tokenpager.live.history.period import Window
from tokenpager.live.history.report import tenants as tenant_counts
from tokenpager.live.history.report.incidents import Incident, incidents
from tokenpager.live.history.report.usage import Cost, Usage
from tokenpager.live.history.runs import joined
from tokenpager.live.history.scrapes import Scrapes
from tokenpager.live.history.store import History
from tokenpager.model import Slo, Target

Figures = dict[str, float | None]

# With data for less of a period, no SLO counts as met and no total is compared.
ENOUGH_DATA = 0.95
AMOUNTS = ("requests", "prompt_tokens", "generation_tokens")
_RATIOS = ("coverage", "attained", "budget_left", "cost_per_million_tokens", "mean_latency", "cost_share")
_OF_GPUS = ("gpu_hours", "cost", "idle_gpu_hours", "idle_cost")


@dataclass(frozen=True)
class Row:
    target: str  # empty for all of them together
    now: Figures
    before: Figures = field(default_factory=dict)
    slo: Slo | None = None
    part: str = ""  # one model or tenant of the target

    @property
    def key(self) -> tuple[str, str, str]:
        return self.target, self.slo.name if self.slo else "", self.part

    def change(self, figure: str) -> float | None:
        """Now, less the period before."""
        now, before = self.now.get(figure), self.before.get(figure)
        coverages = ("coverage", "gpu_coverage") if figure in _OF_GPUS else ("coverage",)
        is_whole = all((own.get(each) or 0) >= ENOUGH_DATA for own in (self.now, self.before) for each in coverages)
        return None if now is None or before is None or not (is_whole or figure in _RATIOS) else now - before

    @property
    def is_met(self) -> bool | None:
        if (left := self.now.get("budget_left")) is None:
            return None
        is_whole = (self.now["coverage"] or 0) >= ENOUGH_DATA
        return False if round(left, 9) < 0 else is_whole or None


@dataclass(frozen=True)
class Timeline:
    """One target's steps, for charts."""

    grid: Grid
    usage: Usage
    slos: Mapping[Slo, Mapping[Model, Counts]]


@dataclass(frozen=True)
class Report:
    history: History
    usage: Sequence[Row]  # the first is of all targets
    slos: Sequence[Row]
    incidents: Sequence[Incident]
    timelines: Mapping[str, Timeline]
    tenants: Sequence[Row] = ()
    by_tenant: Mapping[str, tenant_counts.Totals] = field(default_factory=dict)  # of each gateway

    @property
    def period_before(self) -> Window:
        return period_before(self.history.asked)


def report(history: History) -> Report:
    now = _period(history, "Reading the period")
    before = _period(history.of(period_before(history.asked)), "Reading the period before")

    def compared(rows: Sequence[Row], earlier: Sequence[Row]) -> list[Row]:
        known = {row.key: row.now for row in earlier}
        return [replace(row, before=known.get(row.key, {})) for row in rows]

    return replace(
        now,
        usage=compared(now.usage, before.usage),
        slos=compared([row for row in now.slos if not row.part or _has_siblings(row, now.slos)], before.slos),
        tenants=list(_tenants(now, before)),
    )


def _tenants(now: Report, before: Report) -> Iterator[Row]:
    """The largest of this period by name, and all others together."""

    def figures(period: Report, gateway: str, tenants: Collection[str]) -> Figures:
        coverage = next(row.now["coverage"] for row in period.usage if row.target == gateway)
        return {"coverage": coverage} | tenant_counts.figures(period.by_tenant.get(gateway, {}), tenants)

    for target in now.history.plan.targets:
        if target.tenants and target.name in now.by_tenant:
            found = [period.by_tenant.get(target.name, {}) for period in (now, before)]
            active, keep = tenant_counts.by_size(found[0]), target.tenants.keep
            parts = {tenant: {tenant} for tenant in active[:keep]}
            if active[keep:]:
                parts[names.OTHER_TENANTS] = {*active, *tenant_counts.by_size(found[1])} - parts.keys()
            for part, own in parts.items():
                yield Row(target.name, figures(now, target.name, own), figures(before, target.name, own), part=part)


def _has_siblings(row: Row, rows: Sequence[Row]) -> bool:
    return any(other.part not in ("", row.part) and other.key[:2] == row.key[:2] for other in rows)


def period_before(window: Window) -> Window:
    """As many calendar months, or else as many seconds."""
    start, end = (datetime.fromtimestamp(at, UTC) for at in (window.start, window.end))
    if all(each == datetime(each.year, each.month, 1, tzinfo=UTC) for each in (start, end)):
        year, month = divmod(2 * (start.year * 12 + start.month) - (end.year * 12 + end.month) - 1, 12)
        return Window(max(datetime(year, month + 1, 1, tzinfo=UTC).timestamp(), 0), window.start)
    return Window(max(window.start - window.seconds, 0), window.start)


def _period(history: History, task: str) -> Report:
    plan, timelines, troubles = history.plan, dict[str, Timeline](), list[Incident]()
    by_tenant = {}
    if history.starts:
        scrapes = Scrapes(history)
        for index, target in enumerate(scrapes.targets):
            history.progress(task, index / len(scrapes.targets))
            attainment = Attainment.of(scrapes, target)
            counts = {slo: attainment.counts(slo) for slo in target.slos}
            timelines[target.name] = Timeline(scrapes.grid, Usage(attainment), counts)
            history.progress(task, (index + 0.4) / len(scrapes.targets))
            troubles += incidents(attainment, counts)
            history.progress(task, (index + 0.7) / len(scrapes.targets))
            if target.tenants:
                by_tenant[target.name] = tenant_counts.totals(attainment.counters, target.tenants)

    usage, slos, costs = list[Row](), list[Row](), dict[str, Cost | None]()
    for target in plan.targets:
        figures: Figures = {"coverage": 0}
        if line := timelines.get(target.name):
            figures = _usage(history, line.usage) | _incidents(
                [each for each in troubles if each.target == target.name]
            )
            if target in plan.engine_targets:
                others = (each.usage.reported_gpus for each in timelines.values() if each is not line)
                costs[target.name] = line.usage.cost(others)
                figures |= _priced(history, [costs[target.name]])
        usage.append(Row(target.name, figures))
        for slo in target.slos:
            slos += _attained(target, slo, line.slos[slo] if line else {}, figures["coverage"] or 0)
    total = (
        _total(history, usage) | _priced(history, list(costs.values())) | (_incidents(troubles) if timelines else {})
    )
    troubles.sort(key=lambda each: each.window.start)
    return Report(history, [Row("", total), *usage], slos, troubles, timelines, by_tenant=by_tenant)


def _usage(history: History, usage: Usage) -> Figures:
    amounts: Figures = {name: round(sum(steps)) for name, steps in usage.amounts.items()}
    return amounts | {"coverage": min(sum(usage.watched) / history.asked.seconds, 1)}


def _incidents(listed: Sequence[Incident]) -> Figures:
    """Those of several targets at the same time count once."""
    apart = joined(((round(each.window.start), round(each.window.end)) for each in listed), within=0)
    return {"incidents": len(apart), "incident_seconds": sum(end - start for start, end in apart)}


def _priced(history: History, costs: Sequence[Cost | None]) -> Figures:
    """Nothing unless every one is known."""
    known = [cost for cost in costs if cost]
    if not known or len(known) < len(costs):
        return {}
    hours, idle = sum(cost.hours for cost in known), _sum(cost.idle_hours for cost in known)
    coverage = min(*(cost.known / history.asked.seconds for cost in known), 1)
    figures: Figures = {"gpu_hours": hours, "idle_gpu_hours": idle, "gpu_coverage": coverage}
    if price := float(history.plan.spec.gpus.price_per_hour or 0):
        tokens, spent = sum(cost.compared_tokens for cost in known), sum(cost.compared_hours for cost in known) * price
        figures |= {"cost": hours * price, "idle_cost": idle and idle * price}
        figures["cost_per_million_tokens"] = spent / tokens * 1e6 if tokens >= 1 else None
    return figures


def _total(history: History, rows: Sequence[Row]) -> Figures:
    """Of the engines that have data. Its coverage is the lowest of any, so it shows that one is left out."""
    engines = {target.name: target for target in history.plan.engine_targets}
    own = [row for row in rows if row.target in engines]
    figures: Figures = {"coverage": min(row.now["coverage"] or 0 for row in own or rows)}
    for name in AMOUNTS:
        # An engine that only embeds has no generated tokens to be missing.
        counted = (row for row in own if name != "generation_tokens" or engines[row.target].has(name))
        figures[name] = _sum(row.now.get(name) for row in counted if row.now["coverage"])
    return figures


def _sum(values: Iterable[float | None]) -> float | None:
    listed = list(values)
    return sum(filter(None, listed)) if listed and None not in listed else None


def _attained(target: Target, slo: Slo, counts: Mapping[Model, Counts], coverage: float) -> Iterator[Row]:
    """The whole target, which a renamed model stays in, and then each model, which has a budget of its own."""
    parts = {"": list(counts.values())} | {str(model): [own] for model, own in counts.items()}
    for part, listed in parts.items():
        events, unjudged = sum(own.total for own in listed), sum(own.unjudged for own in listed)
        bad = min(max(sum(sum(own.bad) for own in listed), 0), events)
        figures: Figures = {"coverage": coverage * (events / (events + unjudged) if unjudged else 1)}
        if (attained := good_share(bad, events)) is not None:
            figures |= {
                "events": round(events),
                "bad": round(bad),
                "unanswered": round(sum(own.unanswered for own in listed)),
                "attained": attained,
                "budget_left": 1 - (1 - attained) / float(1 - slo.objective),
            }
        yield Row(target.name, figures, slo=slo, part=part)
