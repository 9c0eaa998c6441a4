"""A target's signals for each replica and step, from its raw series. No recording rule is needed."""

import math
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from statistics import median_low
from typing import NamedTuple

from tokenpager.clients.prometheus import Prometheus, Series
from tokenpager.live.history.period import Window
from tokenpager.live.history.samples import Steps, Values, combined
from tokenpager.live.history.store import fetch_range
from tokenpager.model import Engine, Signal, Source, Target
from tokenpager.plan import Plan, matchers_of
from tokenpager.promql import Matcher, Selector, call, one_of
from tokenpager.signals import resolve
from tokenpager.units import duration

Found = list[tuple[Source, list[Series]]]  # each of a signal's sources, in order


class Replica(NamedTuple):
    group: tuple[str, ...]  # its values of `Reader.group_by`
    model: str
    name: str


@dataclass(frozen=True)
class Reader:
    prometheus: Prometheus
    plan: Plan
    target: Target
    steps: Steps
    any_job: bool = False  # the target stands for every job that runs its engine

    @property
    def group_by(self) -> tuple[str, ...]:
        return (*self.plan.labels.group_by, *(("namespace", "job") if self.any_job else ()))

    def fitted(self, period: Window, baseline: Iterable[Window] = ()) -> "Reader":
        """With steps no shorter than the scrape interval, or one scrape would count as several observations."""
        found = [series for listed in self.replicas.values() for series in listed]
        gaps, reader = [b[0] - a[0] for series in found[:50] for a, b in pairwise(series.points)], self
        if len(gaps) > 2 and (interval := round(median_low(gaps))) > self.steps.step:
            reader = replace(reader, steps=Steps.over(period, interval, baseline))
        if self.any_job and found:
            # Unprefixed metrics, such as http_requests_total, are all over a shared Prometheus.
            jobs = one_of("job", (series.labels.get("job", "") for series in found))
            reader = replace(reader, target=replace(self.target, matchers=(*self.target.matchers, jobs)))
        return reader

    @cached_property
    def replicas(self) -> Mapping[Replica, list[Series]]:
        """Each with the series that show when it was reporting."""
        found, engine = defaultdict(list), self.target.engine
        for source, suffix in resolve.presence(engine, self.plan.catalogue.signals):
            for series in self._series_of(engine, source, suffix, self.target.matchers):
                found[self._replica(series, source)].append(series)
        return dict(sorted(found.items()))

    def reporting(self, replica: Replica) -> Values:
        """1 at the steps at which it was scraped."""
        return combined((self.steps.levels([(at, 1) for at, _ in s.points]) for s in self.replicas[replica]), max)

    def first_seen(self, replica: Replica) -> float:
        return min(series.points[0][0] for series in self.replicas[replica])

    def read(self, signal: str, suffix: str = "", edge: Decimal | None = None) -> dict[Replica, Values]:
        """A histogram takes the suffix `_sum`, `_count`, or `_bucket` with an edge."""
        return self.resolved(signal, self.raw(signal, suffix, edge))

    def raw(self, signal: str, suffix: str = "", edge: Decimal | None = None) -> dict[Replica, Found]:
        engine, found = self.target.engine, {replica: Found() for replica in self.replicas}
        matchers = (*self.target.matchers, *([] if edge is None else [resolve.bucket(edge)]))
        for source in engine.sources.get(signal, ()):
            index = defaultdict(list)
            for series in self._series_of(engine, source, suffix, matchers):
                index[self._replica(series, source)].append(series)
            for replica, sources in found.items():
                # A series without a model label belongs to whatever its host serves.
                sources.append((source, index[replica if source.has_model else replica._replace(model="")]))
        return found

    def resolved(self, signal: str, found: Mapping[Replica, Found]) -> dict[Replica, Values]:
        meaning = self.plan.catalogue.signals[signal]
        read = {replica: self._values(meaning, own, self.first_seen(replica)) for replica, own in found.items()}
        return {replica: values for replica, values in read.items() if values}

    def read_gpus(self, name: str) -> dict[tuple[str, ...], Values]:
        """By the values of the spec's `group_by`, followed by a name for the GPU."""
        matchers = (*self.plan.gpu_matchers, *matchers_of(self.plan.spec.targets[self.target.name].gpus))
        listed: dict[tuple[str, ...], Found] = defaultdict(list)
        for exporter in self.plan.catalogue.gpu_exporters.values():
            for source in exporter.sources.get(name, ()):
                own: dict[tuple[str, ...], list[Series]] = defaultdict(list)
                for series in self._series_of(exporter, source, "", matchers):
                    labels = resolve.gpu_labels(exporter, series.labels)
                    host = labels["Hostname"] or series.labels.get("hostname") or series.labels.get("instance", "")
                    group = (series.labels.get(label, "") for label in self.plan.labels.group_by)
                    # A GPU is listed once for each pod that shares it. Without their labels, the highest counts.
                    counted = {label: series.labels.get(label, "") for label in source.counted}
                    own[(*group, f"GPU {labels['gpu']} on {host}")].append(Series(counted, series.points))
                for gpu, found in own.items():
                    listed[gpu].append((source, found))
        signal = self.plan.catalogue.gpu_signals[name]
        return {gpu: values for gpu, sources in listed.items() if (values := self._values(signal, sources))}

    def series(self, selector: Selector) -> list[Series]:
        # A plain selector would repeat a vanished series for five minutes, which reads as a stall.
        query, step = call("last_over_time", selector.over(duration(self.steps.step))), self.steps.step
        points: dict[frozenset[tuple[str, str]], dict[float, float]] = defaultdict(dict)
        for window in self.steps.to_fetch:
            for found in fetch_range(self.prometheus, query, window.start, window.end, step):
                # Some stores move the steps to multiples of their length.
                moved = ((round(at + (window.start - at) % step), value) for at, value in found.points)
                points[frozenset(found.labels.items())].update(moved)
        return [Series(dict(labels), tuple(values.items())) for labels, values in points.items()]

    def _series_of(self, engine: Engine, source: Source, suffix: str, matchers: Sequence[Matcher]) -> list[Series]:
        found = self.series(resolve.selector(engine, source, suffix, matchers, self.plan.labels.model))
        valid = ((s.labels, tuple(point for point in s.points if resolve.is_valid(source, point[1]))) for s in found)
        return [Series(labels, points) for labels, points in valid if points]

    def _replica(self, series: Series, source: Source) -> Replica:
        labels, names = series.labels, self.plan.labels
        model = labels.get(resolve.own_model_label(self.target.engine, names.model), "") if source.has_model else ""
        return Replica(tuple(labels.get(label, "") for label in self.group_by), model, labels.get(names.replica, ""))

    def _values(self, signal: Signal, found: Found, since: float = math.inf) -> Values | None:
        def on_steps(series: Series) -> Values:
            gauge = signal.type == "gauge"
            return self.steps.levels(series.points) if gauge else self.steps.increases(series.points, since)

        return resolve.combine(signal, [(source, [(s.labels, on_steps(s)) for s in own]) for source, own in found])
