"""Queries on one engine's scraped metrics, for any Prometheus: no recording rule, and no job name of ours."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, partial
from typing import Self

from tokenpager import names
from tokenpager.model import Engine, Slo, Target
from tokenpager.monitors.alerts import gpus
from tokenpager.monitors.boards import mixed
from tokenpager.monitors.boards.budgets import Estimates
from tokenpager.monitors.boards.model import Panel, Query, Variable
from tokenpager.monitors.boards.rules import BURN_WINDOW, RESTART_MEMORY
from tokenpager.monitors.boards.status import Status
from tokenpager.monitors.boards.view import (
    GPU_HOST,
    MODEL,
    RATE_WINDOW,
    REPLICA,
    STEP,
    TIME_RANGE,
    GpuQuery,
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
from tokenpager.plan import matchers_of, replica_name
from tokenpager.promql import (
    Expr,
    Matcher,
    Selector,
    any_of,
    by,
    call,
    equals,
    one_of,
    present,
    select,
)
from tokenpager.signals import resolve
from tokenpager.signals.query import Reader, gpu_reader

_EVERYTHING = equals("le", "+Inf")
_TOKENS = ("prompt_tokens", "generation_tokens")


@dataclass(frozen=True)
class Portable(View):
    """`targets` all run `engine`."""

    engine: Engine
    window: str = RATE_WINDOW
    only: tuple[Matcher, ...] = ()

    @property
    def model(self) -> Labels:
        # Jobs stay apart, whatever they are called: two deployments may serve one model name.
        named = [self.model_label] if self.engine.has_model else []
        return tuple(dict.fromkeys((*self.groups, "job", *named)))

    @property
    def model_label(self) -> str:
        return resolve.own_model_label(self.engine, self.plan.labels.model)

    @property
    def budget_period(self) -> str:
        return "over the selected time range, as if that were its period"

    @cached_property
    def reader(self) -> Reader:
        replica = self.plan.labels.replica
        model = [chosen(self.model_label, MODEL)] if self.engine.has_model else []
        host = tuple(dict.fromkeys((*self.groups, "job", replica)))
        filters = (*self.group_filters, *model, chosen(replica, REPLICA), *self.only)
        return Reader(self.engine, self.plan.catalogue.signals, self.model_label, host, filters)

    def has(self, *signals: str) -> bool:
        return all(signal in self.engine.sources for signal in signals)

    def tiles(self) -> Self:
        return replace(self, window=self.plan.timing.rate_window)

    def caveats(self) -> tuple[Panel, ...]:
        counters = (mixed.counters_tile(self.resets("progress"), self.engine.name),) if self.has("progress") else ()
        return (mixed.tile(self.reader, self.model), *counters)

    def of_ours(self, *, model: bool = False) -> tuple[Matcher, ...]:
        if not model:
            return self.group_filters
        filters = (*self.group_filters, chosen(self.plan.labels.model, MODEL))
        return tuple(replace(matcher, value=f"{matcher.value}|") for matcher in filters)

    def value(self, signal: str, labels: Labels, suffix: str = "") -> Expr:
        known = self.signal(signal)
        function = "" if known.type == "gauge" else "rate"
        values = self.reader.series(signal, suffix, function, self.window)
        return by(known.operator, labels, self._throughput(self.reader, signal) if signal in _TOKENS else values)

    def _throughput(self, reader: Reader, signal: str) -> Expr:
        """Without the counters that jump back and forth. A tile speaks for other rates, to keep their queries short."""
        rates, resets = (reader.series(signal, "", function, self.window) for function in ("rate", "resets"))
        return rates.unless(resets.above(mixed.MOST_RESETS))

    def divisor(self, signal: str, labels: Labels, suffix: str = "") -> Expr:
        filters = tuple(matcher for matcher in self.reader.filters if matcher != chosen(self.model_label, MODEL))
        return by("sum", labels, replace(self.reader, filters=filters).series(signal, suffix, "rate", self.window))

    def by_rank(self, signal: str) -> Expr:
        return self.value(signal, self.rank)

    def quantile(self, signal: str, quantile: Decimal) -> Queries:
        edges = (*self.model, "le")
        estimate = call("histogram_quantile", quantile, self.value(signal, edges, "_bucket"))
        # These are matched with the estimate by model, so they need no filter on it.
        found = [s.without(self.model_label) for s in self.reader.edges(signal)]
        series, highest = any_of(found), any_of(s.without(self.plan.labels.replica).where(_EVERYTHING) for s in found)
        # PromQL cannot read `le` as a number, but p100 of a histogram made to lie in one bucket is its edge.
        first = call("histogram_quantile", 1, by("count", edges, series))
        last = call("histogram_quantile", 1, by("group", edges, highest).or_(by("group", edges, series) * 0))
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
        reader = replace(self.reader, exporting=by("group", self.replica, self.reader.present(TIME_RANGE)))
        return by("max", self.replica, reader.series(signal, "", function, TIME_RANGE))

    def resets(self, signal: str) -> Expr:
        return by("max", self.replica, self.reader.series(signal, "", "resets", self.window))

    def replicas(self, labels: Labels) -> Expr:
        up = by("group", self.replica, self.reader.present())
        return up if labels == self.replica else by("count", labels, up).or_(self._lately() * 0)

    def _lately(self) -> Expr:
        return by("group", self.model, self.reader.present("1h"))

    def abandoned(self) -> Queries:
        if not self.has("accepted", "request_n"):
            return self.line("aborts", "abandoned")
        unfinished = self.value("accepted", self.replica) - self.value("request_n", self.replica, "_count")
        rate = by("sum", self.model, call("clamp_min", unfinished, 0))
        return (Query(rate, legend(self.model, "abandoned"), ("accepted", "request_n")),)

    def starts(self) -> Expr:
        reader = self.reader

        def now(signal: str = "") -> Expr:
            return by("max", reader.host, any_of(reader.scraped(signal)) if signal else reader.present())

        def earlier(signal: str = "") -> Expr:
            # Joined first, or a name that an upgrade dropped would keep its high count for the whole memory.
            return call("last_over_time", Subquery(now(signal), RESTART_MEMORY, "1m", STEP))

        ways: list[Expr] = [now().unless(earlier())]
        if self.has("start_time"):
            ways.append(now("start_time").above(earlier("start_time") + 1))
        if self.has("progress"):
            ways.append(now("progress").below(earlier("progress")))
        return by("group", self.replica, reader.present()).and_(any_of(ways)).on(*reader.host)

    def status(self) -> Expr:
        alive = by("group", self.model, self.reader.present())

        # The first that applies wins.
        cases: dict[Status, Expr] = {Status.DOWN: self.reader.present("1h").unless(alive).on(*self.model)}
        if self.has("progress", "running"):
            cases[Status.NO_PROGRESS] = self._estimates.hung(self.window)
        if self.has("waiting"):
            cases[Status.QUEUEING] = self.reader.series("waiting", "", "min_over_time", self.window).above(0)
        if self.has("progress"):
            cases[Status.WORKING] = self.reader.series("progress", "", "rate", self.window).above(0)
        return any_of([*(by("group", self.model, holds) * status for status, holds in cases.items()), alive * 0])

    @property
    def _estimates(self) -> Estimates:
        return Estimates(self.reader, self.plan.timing, self.model)

    def burn_rates(self) -> Queries:
        def burn(view: Portable, slo: Slo) -> Expr:
            counted, every = view._counts(slo, "rate", BURN_WINDOW)
            share = ratio(counted, every) if slo.threshold is None else ratio(counted, every) * -1 + 1
            return call("clamp_min", share, 0) / (1 - slo.objective)

        return self._of_slos(burn)

    def budgets(self) -> Queries:
        return self._of_slos(lambda view, slo: (view.met(slo) - slo.objective) / (1 - slo.objective))

    def _of_slos(self, figure: Callable[[Self, Slo], Expr]) -> Queries:
        return tuple(
            Query(figure(view, slo), legend(self.model, slo.name), (slo.signal.name,)) for slo, view in self.slos()
        )

    def met(self, slo: Slo) -> Expr:
        estimates = self._estimates
        counted, every = self._counts(slo, "increase", TIME_RANGE, estimates.given_up(slo))
        good = ratio(counted, every) * -1 + 1 if slo.threshold is None else ratio(counted, every)
        met: Expr = call("clamp", good, 0, 1)
        if all(target.min_replicas for target in self.targets):
            # Requests are taken to arrive as fast while no replica is up as otherwise.
            met = (met * estimates.time_up()).ignoring(self.model_label).group_left()
        return met

    def _counts(self, slo: Slo, function: str, window: str, given_up: Expr | None = None) -> tuple[Expr, Expr]:
        """The events that the SLO's metric counts, which are the good ones for a histogram; and all events."""
        reader, signal = self.reader, slo.signal.name
        if window == TIME_RANGE:
            reader = replace(reader, exporting=by("group", self.replica, reader.present(TIME_RANGE)))

        def total(values: Expr, more: Expr | None = None) -> Expr:
            return by("sum", self.model, values.or_(more) if more else values)

        if slo.threshold is None:
            bad, every = (reader.series(name, "", function, window) for name in (signal, slo.signal.share_of or ""))
            return total(bad, given_up), total(every)
        edge = resolve.bucket(slo.threshold)
        good, every = (reader.series(signal, "_bucket", function, window, [le]) for le in (edge, _EVERYTHING))
        # A replica that lacks the edge would count as all bad.
        edges = (s.without(self.model_label).without(self.plan.labels.replica) for s in reader.edges(signal))
        has_edge = any_of(call("last_over_time", s.where(edge).over(window)) for s in edges)
        return total(good), total(every.and_(has_edge).on(*reader.host), given_up)

    def scrapes(self, metric: str, read: Callable[[Selector], Expr] = lambda series: series) -> Queries:
        host = self.reader.host
        own = select(metric, *self.group_filters, chosen(self.plan.labels.replica, REPLICA))
        return (Query(by("max", host, read(own).and_(self._lately()).on(*self.groups, "job")), legend(host)),)

    def _gpu_readers(self, *matchers: Matcher) -> list[Reader]:
        catalogue, filters = self.plan.catalogue, (*matchers_of(self.plan.spec.gpus.selector), *self.group_filters)
        return [
            gpu_reader(exporter, catalogue.gpu_signals, self.groups, (*filters, *matchers))
            for exporter in catalogue.gpu_exporters.values()
        ]

    def gpu_queries(self) -> Sequence[GpuQuery]:
        readers = self._gpu_readers(chosen("instance", GPU_HOST))
        return [partial(reader.gpus, labels=gpus.identity(self.plan), window=RATE_WINDOW) for reader in readers]

    def usage(self) -> tuple[Usage, ...]:
        entries = self.plan.spec.targets
        if len(entries) == 1 and not entries[self.targets[0].name].gpus:
            return tuple(self._usage("selected GPUs", self.reader, (chosen("instance", GPU_HOST),)))
        return tuple(
            usage
            for target in self.targets
            if entries[target.name].gpus
            # All of the target's GPUs go with all of its tokens, whichever model or replica is selected.
            for usage in self._usage(
                target.name,
                replace(self.reader, filters=(*self.group_filters, *self._selecting(target))),
                matchers_of(entries[target.name].gpus),
            )
        )

    def _usage(self, name: str, reader: Reader, mapping: tuple[Matcher, ...]) -> Iterator[Usage]:
        tokens = by("sum", self.groups, self._throughput(reader, "generation_tokens"))
        for exporter in self._gpu_readers(*mapping):
            if "gpu_power" in exporter.engine.sources:
                power = exporter.gpus("gpu_power", labels=(*self.groups, "UUID"))
                yield Usage(
                    legend(self.groups, name), by("count", self.groups, power), by("sum", self.groups, power), tokens
                )

    def narrowed(self, targets: Sequence[Target]) -> tuple[Self, ...]:
        return tuple(replace(self, targets=(target,), only=self._selecting(target)) for target in targets)

    def _selecting(self, target: Target) -> tuple[Matcher, ...]:
        """By what the spec says of its servers, as another Prometheus may give them any job name."""
        entry, labels = self.plan.spec.targets[target.name], self.plan.labels
        if entry.urls:
            return (one_of(labels.replica, map(replica_name, entry.urls)),)
        if entry.serve and target.model and self.engine.has_model:
            return (equals(self.model_label, target.model),)
        return target.matchers

    def variables(self, engines: Sequence[Engine]) -> tuple[Variable, ...]:
        among = _exported_by([replace(self.reader, engine=engine) for engine in engines])
        grouped = among.where(*self.group_filters)
        own = {resolve.own_model_label(engine, self.plan.labels.model) for engine in engines if engine.has_model}
        label = next(iter(own)) if len(own) == 1 else self.plan.labels.model
        # An engine without a model label ignores the model variable.
        by_model = [present(label), chosen(label, MODEL)] if len(own) == 1 and all(e.has_model for e in engines) else []
        gpu_hosts = _exported_by(self._gpu_readers()).where(*self._gpu_readers()[0].filters)
        return (
            *self.group_variables(among),
            Variable(MODEL, "Model", label, grouped, hidden=not own),
            Variable(REPLICA, "Replica", self.plan.labels.replica, grouped.where(*by_model)),
            Variable(GPU_HOST, "GPU exporter", "instance", gpu_hosts),
        )


def _exported_by(readers: Sequence[Reader]) -> Selector:
    """A variable takes a single selector, so this goes by names alone."""
    sources = [pair for reader in readers for pair in resolve.presence(reader.engine, reader.signals, fewest=1)]
    return resolve.any_name(sources)
