"""Queries on our recording rules: exact, cheap, and the same for every engine."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from typing import Self

from tokenpager import names
from tokenpager.model import Slo, Target
from tokenpager.monitors import summaries
from tokenpager.monitors.alerts import gpus
from tokenpager.monitors.boards.model import Query, Variable
from tokenpager.monitors.boards.rules import BURN_WINDOW, burn_rate
from tokenpager.monitors.boards.view import (
    GPU_HOST,
    MODEL,
    RATE_WINDOW,
    REPLICA,
    STEP,
    TARGET,
    TIME_RANGE,
    AtEnd,
    GpuQuery,
    Labels,
    Queries,
    Usage,
    View,
    chosen,
    legend,
    percentile,
)
from tokenpager.promql import Expr, Matcher, Selector, any_of, by, call, equals, one_of, select
from tokenpager.units import duration


@dataclass(frozen=True)
class Recorded(View):
    only: tuple[Matcher, ...] = ()

    @property
    def model(self) -> Labels:
        return (*self.groups, names.TARGET, self.plan.labels.model)

    @property
    def budget_period(self) -> str:
        return "over its period, or as much of that as Prometheus holds"

    def of_ours(self, *, model: bool = False) -> tuple[Matcher, ...]:
        # Alerts on GPUs and on the pipeline have none of these labels, and concern every selection.
        filters = (chosen(names.TARGET, TARGET), *self.group_filters)
        if not model:
            return filters
        return tuple(replace(m, value=f"{m.value}|") for m in (*filters, chosen(self.plan.labels.model, MODEL)))

    def _of_target(self, name: str) -> Selector:
        return select(name, *self.of_ours(), *self.only)

    def _of_model(self, name: str, *matchers: Matcher) -> Selector:
        return self._of_target(name).where(chosen(self.plan.labels.model, MODEL), *matchers)

    def _of_replica(self, name: str) -> Selector:
        return self._of_model(name, chosen(self.plan.labels.replica, REPLICA))

    def value(self, signal: str, labels: Labels, suffix: str = "") -> Expr:
        known = self.signal(signal)
        stem = known.stem(suffix)
        if self.plan.labels.replica in labels:
            series = self._of_replica(names.per_replica(stem))
        else:
            series = self._of_model(names.per_model(stem))
        # This also drops labels that a long-term store adds, so that any two values match.
        return by(known.operator, labels, series)

    def by_rank(self, signal: str) -> Expr:
        known = self.signal(signal)
        copy = self._of_replica(names.copy(known.stem()))
        values = copy if known.type == "gauge" else summaries.rate(self.plan, copy)
        return by(known.operator, self.rank, values)

    def judged_by(self, series: str, *signals: str) -> Queries:
        return (Query(by("max", self.replica, self._of_replica(series)), legend(self.replica), signals),)

    def quantile(self, signal: str, quantile: Decimal) -> Queries:
        series = self._of_model(names.quantiles(signal), equals(names.QUANTILE, str(quantile)))
        return (Query(series, legend(self.model, f"{percentile(quantile)} {legend([names.BOUND])}"), (signal,)),)

    def buckets(self, signal: str) -> Expr:
        series = self._of_model(names.per_model(self.signal(signal).stem("_bucket")))
        edges = (*self.groups, "le")

        def samples(labels: Labels, buckets: Selector) -> Expr:
            return by("sum", labels, call("count_over_time", AtEnd(buckets.over(TIME_RANGE))))

        # Grafana subtracts neighbouring buckets point by point, so keep the edges that all models had throughout.
        everything = samples(self.groups, series.where(equals("le", "+Inf")))
        return by("sum", edges, series).and_(samples(edges, series).at_least(everything).on(*self.groups).group_left())

    def over_range(self, function: str, signal: str) -> Expr:
        copy = self._of_replica(names.copy(self.signal(signal).stem()))
        return by("max", self.replica, call(function, copy.over(TIME_RANGE)))

    def resets(self, signal: str) -> Expr:
        copy = self._of_replica(names.copy(self.signal(signal).stem()))
        return by("max", self.replica, call("resets", copy.over(RATE_WINDOW)))

    def replicas(self, labels: Labels) -> Expr:
        if self.plan.labels.replica in labels:
            return by("sum", labels, self._of_replica(names.REPLICA_UP))
        none = by("group", labels, self._of_model(names.TARGET_MODEL)) * 0
        counted = by("sum", labels, self._of_model(names.MODEL_REPLICAS))
        return counted.or_(none).on(*self.plan.labels.of_target)

    def minimum_replicas(self) -> Queries:
        minimum = select(names.TARGET_MIN_REPLICAS, chosen(names.TARGET, TARGET))
        return (Query(minimum, legend([names.TARGET], "minimum")),)

    def abandoned(self) -> Queries:
        signals = ("accepted", "request_n") if self.has("accepted", "request_n") else ("aborts",)
        rate = by("sum", self.model, self._of_model(names.MODEL_ABANDONED))
        return (Query(rate, legend(self.model, "abandoned"), signals),)

    def starts(self) -> Expr:
        return call("max_over_time", self._of_model(names.REPLICA_STARTED).over(STEP))

    def status(self) -> Expr:
        return by("max", self.model, self._statuses())

    def status_in_step(self) -> Expr:
        # The worst in the step, or a short outage would fall between the steps of a long time range.
        return by("max", self.model, call("max_over_time", self._statuses().over(STEP)))

    def _statuses(self) -> Selector:
        # A target that has never reported a model has no name for it.
        named = replace(chosen(self.plan.labels.model, MODEL), value=f"${MODEL}|")
        return self._of_target(names.MODEL_STATUS).where(named)

    def burn_rates(self) -> Queries:
        return self._of_slos(burn_rate(self._of_model(names.SLO_BAD_SHARE, equals(names.WINDOW, BURN_WINDOW))))

    def budgets(self) -> Queries:
        return self._of_slos(call("sort", self._of_model(names.SLO_BUDGET_LEFT)))

    def met(self, slo: Slo) -> Expr:
        whole = (equals(names.SLO, slo.name), equals(names.WINDOW, duration(slo.period)))
        return self._of_model(names.SLO_BAD_SHARE, *whole) * -1 + 1

    def _of_slos(self, expr: Expr) -> Queries:
        signals = [slo.signal.name for target in self.targets for slo in target.slos]
        has_any = signals or any(target.slos for target in self.plan.synthetic_targets)
        return (Query(expr, legend((*self.model, names.SLO)), tuple(signals[:1])),) if has_any else ()

    def scrapes(self, metric: str, read: Callable[[Selector], Expr] = lambda series: series) -> Queries:
        replica = self.plan.labels.replica
        labels = (*self.groups, "job", replica)
        # Prometheus's own series have no target label, so go by the jobs in which the targets' replicas were seen.
        signals = self.plan.catalogue.signals
        first = (signals["running" if t.has("running") else next(iter(t.engine.sources))] for t in self.targets)
        copies = dict.fromkeys(self._of_target(names.copy(signal.stem(signal.suffixes[-1]))) for signal in first)
        jobs = by("group", ("job",), any_of(call("last_over_time", copy.over("1h")) for copy in copies))
        own = select(metric, *self.group_filters, chosen(replica, REPLICA))
        listed = [target.name for target in self.targets if not self.plan.spec.targets[target.name].selector]
        found: Expr = read(own).and_(jobs).on("job")
        if listed:
            found = found.or_(read(own.where(one_of("job", listed), chosen("job", TARGET))))
        return (Query(by("max", labels, found), legend(labels)),)

    def _gpus(self, signal: str) -> Selector:
        return select(names.copy(self.plan.catalogue.gpu_signals[signal].stem()), *self.group_filters)

    def gpu_queries(self) -> Sequence[GpuQuery]:
        return [self._gpu]

    def _gpu(self, name: str, function: str = "") -> Expr:
        known = self.plan.catalogue.gpu_signals[name]
        series = self._gpus(name).where(chosen("instance", GPU_HOST))
        values = call(function, series.over(RATE_WINDOW)) if function else series
        return by("max", (*gpus.identity(self.plan), *filter(None, [known.breakdown])), values)

    def usage(self) -> tuple[Usage, ...]:
        labels = (*self.groups, names.TARGET)
        rates = self._of_target(names.per_model("generation_tokens_total"))
        power = by("max", (*self.groups, "UUID"), self._gpus("gpu_power"))
        if any(target.gpus for target in self.plan.spec.targets.values()):
            assigned = self._of_target(names.GPU_ASSIGNED)
            watts = by("sum", labels, (assigned * power).on(*self.groups, "UUID").group_left())
            return (Usage(legend(labels), by("sum", labels, assigned), watts, by("sum", labels, rates)),)
        if len(self.plan.engine_targets) > 1:
            return ()
        count, watts, tokens = (
            by("count", self.groups, power),
            by("sum", self.groups, power),
            by("sum", self.groups, rates),
        )
        return (Usage(legend(self.groups, "all GPUs"), count, watts, tokens),)

    def narrowed(self, targets: Sequence[Target]) -> tuple[Self, ...]:
        named = one_of(names.TARGET, (target.name for target in targets))
        return (replace(self, targets=tuple(targets), only=(named,)),) if targets else ()

    def variables(self) -> tuple[Variable, ...]:
        model, replica = self.plan.labels.model, self.plan.labels.replica
        return (
            *self.group_variables(select(names.TARGET_REPLICAS)),
            Variable(TARGET, "Target", names.TARGET, select(names.TARGET_INFO)),
            Variable(MODEL, "Model", model, self._of_target(names.MODEL_STATUS)),
            Variable(REPLICA, "Replica", replica, self._of_model(names.REPLICA_UP)),
            Variable(GPU_HOST, "GPU exporter", "instance", gpus.any_gpu(self.plan).where(*self.group_filters)),
        )
