"""Queries on one engine's scraped metrics, for any Prometheus: no recording rule, and no job name of ours."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

from tokenpager import names
from tokenpager.model import Engine, Slo, Source, Target
from tokenpager.monitors.alerts import gpus
from tokenpager.monitors.boards import mixed
from tokenpager.monitors.boards.model import Panel, Query, Variable
from tokenpager.monitors.boards.raw import Reader
from tokenpager.monitors.boards.rules import BURN_WINDOW, RESTART_MEMORY
from tokenpager.monitors.boards.status import Status
from tokenpager.monitors.boards.view import (
    GPU_HOST,
    MODEL,
    RATE_WINDOW,
    REPLICA,
    STEP,
    TIME_RANGE,
    Labels,
    Queries,
    Subquery,
    Usage,
    View,
    chosen,
    legend,
    percentile,
    ratio,
)
from tokenpager.monitors.sources import raw, scaled, within_range
from tokenpager.plan import matchers_of, replica_name
from tokenpager.promql import (
    Expr,
    Matcher,
    Selector,
    any_of,
    by,
    call,
    equals,
    label_replace,
    one_of,
    present,
    select,
    select_any,
)
from tokenpager.signals import resolve

_EVERYTHING = equals("le", "+Inf")


@dataclass(frozen=True)
class Portable(View):
    """`targets` all run `engine`."""

    engine: Engine
    window: str = RATE_WINDOW
    only: tuple[Matcher, ...] = ()

    @property
    def model(self) -> Labels:
        # Jobs stay apart, whatever they are called: two deployments may serve one model name.
        named = [self.plan.labels.model] if self.engine.has_model else []
        return tuple(dict.fromkeys((*self.groups, "job", *named)))

    @property
    def budget_period(self) -> str:
        return "over the selected time range, as if that were its period"

    @property
    def reader(self) -> Reader:
        labels = self.plan.labels
        model = [chosen(labels.model, MODEL)] if self.engine.has_model else []
        host = tuple(dict.fromkeys((*self.groups, "job", labels.replica)))
        return Reader(
            self.engine, labels.model, host, (*self.group_filters, *model, chosen(labels.replica, REPLICA), *self.only)
        )

    def has(self, *signals: str) -> bool:
        return all(signal in self.engine.sources for signal in signals)

    def tiles(self) -> Self:
        return replace(self, window=self.plan.timing.rate_window)

    def caveats(self) -> tuple[Panel, ...]:
        return (mixed.tile(self.reader, self.plan.catalogue.signals, self.model),)

    def of_ours(self, *, model: bool = False) -> tuple[Matcher, ...]:
        if not model:
            return self.group_filters
        filters = (*self.group_filters, chosen(self.plan.labels.model, MODEL))
        return tuple(replace(matcher, value=f"{matcher.value}|") for matcher in filters)

    def value(self, signal: str, labels: Labels, suffix: str = "") -> Expr:
        known = self.signal(signal)
        if known.type == "gauge":
            return self.reader.gauge(known, labels)
        return self.reader.rate(known, labels, suffix, self.window)

    def quantile(self, signal: str, quantile: Decimal) -> Queries:
        edges = (*self.model, "le")
        estimate = call("histogram_quantile", quantile, self.value(signal, edges, "_bucket"))
        series = self.reader.any_alias([(source, "_bucket") for source in self.engine.sources[signal]])
        # PromQL cannot read `le` as a number, but p100 of a histogram made to lie in one bucket is its edge.
        first = call("histogram_quantile", 1, by("count", edges, series))
        last = call(
            "histogram_quantile", 1, by("group", edges, series.where(_EVERYTHING)).or_(by("group", edges, series) * 0)
        )
        cases = {
            "": estimate.above(first).below(last),
            names.AT_MOST: first.at_least(estimate),
            names.AT_LEAST: last.at_most(estimate),
        }
        name = percentile(quantile)
        return tuple(Query(expr, legend(self.model, f"{name} {bound}"), (signal,)) for bound, expr in cases.items())

    def buckets(self, signal: str) -> Expr:
        return self.value(signal, (*self.groups, "le"), "_bucket")

    def over_range(self, function: str, signal: str) -> Expr:
        # The last alias is the one that most releases have.
        source = self.engine.sources[signal][-1]
        values = by("max", self.reader.host, self.reader.ranged(function, source, "", TIME_RANGE))
        seen = by("group", self.replica, call("last_over_time", self.reader.alive.over(TIME_RANGE)))
        return (seen * values).on(*self.reader.host).group_left()

    def replicas(self, labels: Labels) -> Expr:
        up = by("group", self.replica, self.reader.alive)
        return up if labels == self.replica else by("count", labels, up).or_(self._lately() * 0)

    def _lately(self) -> Expr:
        return by("group", self.model, call("last_over_time", self.reader.alive.over("1h")))

    def abandoned(self) -> Queries:
        if not self.has("accepted", "request_n"):
            return self.line("aborts", "abandoned")
        unfinished = self.value("accepted", self.replica) - self.value("request_n", self.replica, "_count")
        rate = by("sum", self.model, call("clamp_min", unfinished, 0))
        return (Query(rate, legend(self.model, "abandoned"), ("accepted", "request_n")),)

    def starts(self) -> Expr:
        reader = self.reader

        def now(series: Selector) -> Expr:
            return by("max", reader.host, series)

        def earlier(series: Selector) -> Expr:
            # Joined first, or a name that an upgrade dropped would keep its high count for the whole memory.
            return call("last_over_time", Subquery(now(series), RESTART_MEMORY, "1m", STEP))

        ways: list[Expr] = [now(reader.alive).unless(earlier(reader.alive))]
        if self.has("start_time"):
            start = reader.now(self.engine.sources["start_time"][0])
            ways.append(now(start).above(earlier(start) + 1))
        if self.has("progress"):
            progress = reader.now(self.engine.sources["progress"][-1])
            ways.append(now(progress).below(earlier(progress)))
        return by("group", self.replica, reader.alive).and_(any_of(ways)).on(*reader.host)

    def status(self) -> Queries:
        reader, alive = self.reader, by("group", self.model, self.reader.alive)

        def throughout(signal: str) -> Expr:
            return reader.ranged("min_over_time", self.engine.sources[signal][0], "", self.window).above(0)

        # The first that applies wins.
        cases: dict[Status, Expr] = {Status.DOWN: self._lately().unless(alive)}
        working = self.value("progress", self.replica).above(0) if self.has("progress") else None
        if working and self.has("running"):
            cases[Status.NO_PROGRESS] = throughout("running").unless(working).on(*reader.host)
        if self.has("waiting"):
            cases[Status.QUEUEING] = throughout("waiting")
        if working:
            cases[Status.WORKING] = working
        worst = any_of([*(by("group", self.model, holds) * status for status, holds in cases.items()), alive * 0])
        return (Query(call("sort_desc", worst), legend(self.model)),)

    def burn_rates(self) -> Queries:
        return tuple(self._burns(BURN_WINDOW))

    def budgets(self) -> Queries:
        return tuple(replace(query, expr=query.expr * -1 + 1) for query in self._burns(TIME_RANGE))

    def _burns(self, window: str) -> Iterator[Query]:
        for slo, view in self.slos():
            burn = replace(view, window=window)._bad_share(slo) / (1 - slo.objective)
            yield Query(burn, legend(self.model, slo.name), (slo.signal.name,))

    def met(self, slo: Slo) -> Expr:
        return replace(self, window=TIME_RANGE)._bad_share(slo) * -1 + 1

    def _bad_share(self, slo: Slo) -> Expr:
        if slo.threshold is None:
            return self.share(slo.signal.name)[0].expr
        reader = self.reader
        edge = resolve.bucket(slo.threshold)

        def good(source: Source) -> Expr:
            return reader.ranged("rate", source, "_bucket", self.window, edge)

        def every(source: Source) -> Expr:
            # A replica that lacks the edge would count as all bad.
            has_edge = call("last_over_time", reader.now(source, "_bucket").where(edge).over(self.window))
            return reader.ranged("rate", source, "_bucket", self.window, _EVERYTHING).and_(has_edge).ignoring("le")

        met = ratio(*(reader.combined(slo.signal, "sum", self.model, read) for read in (good, every)))
        return call("clamp_min", met * -1 + 1, 0)

    def scrapes(self, metric: str) -> Queries:
        host = self.reader.host
        own = select(metric, *self.group_filters, chosen(self.plan.labels.replica, REPLICA))
        return (Query(by("max", host, own.and_(self._lately()).on(*self.groups, "job")), legend(host)),)

    def _gpus(self, signal: str, *matchers: Matcher) -> Selector:
        scope = (*matchers_of(self.plan.spec.gpus.selector), *self.group_filters, *matchers)
        return raw(self.plan.catalogue.gpu_exporter.sources[signal][0], "", scope, "")

    def gpu(self, signal: str, function: str = "", *matchers: Matcher) -> Expr:
        known, source = self.plan.catalogue.gpu_signals[signal], self.plan.catalogue.gpu_exporter.sources[signal][0]
        series = self._gpus(signal, *(matchers or [chosen("instance", GPU_HOST)]))
        values = within_range(series, source)
        if function:
            values = call(function, series.over(RATE_WINDOW)).and_(values)
        values = label_replace(values, "Hostname", "$1", "hostname", "(.+)")
        return scaled(by("max", (*gpus.identity(self.plan), *filter(None, [known.breakdown])), values), source)

    def usage(self) -> tuple[Usage, ...]:
        if not self.has("generation_tokens"):
            return ()
        entries = self.plan.spec.targets
        if len(entries) == 1 and not entries[self.targets[0].name].gpus:
            return (self._usage("selected GPUs", self.reader, ()),)
        return tuple(
            # All of the target's GPUs go with all of its tokens, whichever model or replica is selected.
            self._usage(
                target.name,
                replace(self.reader, filters=(*self.group_filters, *self._selecting(target))),
                matchers_of(entries[target.name].gpus),
            )
            for target in self.targets
            if entries[target.name].gpus
        )

    def _usage(self, name: str, reader: Reader, mapping: tuple[Matcher, ...]) -> Usage:
        power = by("max", (*self.groups, "UUID"), self.gpu("gpu_power", "", *mapping))
        tokens = reader.rate(self.signal("generation_tokens"), self.groups, "", self.window)
        return Usage(legend(self.groups, name), by("count", self.groups, power), by("sum", self.groups, power), tokens)

    def narrowed(self, targets: Sequence[Target]) -> tuple[Self, ...]:
        return tuple(replace(self, targets=(target,), only=self._selecting(target)) for target in targets)

    def _selecting(self, target: Target) -> tuple[Matcher, ...]:
        """By what the spec says of its servers, as another Prometheus may give them any job name."""
        entry, labels = self.plan.spec.targets[target.name], self.plan.labels
        if entry.urls:
            return (one_of(labels.replica, map(replica_name, entry.urls)),)
        if entry.serve and target.model and self.engine.has_model:
            return (equals(labels.model, target.model),)
        return target.matchers

    def variables(self, engines: Sequence[Engine]) -> tuple[Variable, ...]:
        labels = self.plan.labels
        alive = [replace(self.reader, engine=engine, filters=()).alive for engine in engines]
        patterns = (selector.name or selector.matchers[0].value for selector in alive)
        among = select_any(
            [name for selector in alive for name in sorted(selector.metrics())], pattern="|".join(patterns)
        )
        grouped = among.where(*self.group_filters)
        # An engine without a model label ignores the model variable.
        by_model = [present(labels.model), chosen(labels.model, MODEL)] if all(e.has_model for e in engines) else []
        return (
            *self.group_variables(among),
            Variable(MODEL, "Model", labels.model, grouped, hidden=not any(engine.has_model for engine in engines)),
            Variable(REPLICA, "Replica", labels.replica, grouped.where(*by_model)),
            Variable(GPU_HOST, "GPU exporter", "instance", self._gpus("gpu_temperature")),
        )
