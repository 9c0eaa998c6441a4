"""Exact increases of a target's counters over weeks, through restarts and renames.

`increase` extrapolates, and takes no first sample. So counters are read once a step, and scrape by scrape only where a
series resets, returns or takes over from another.
"""

import math
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple

from tokenpager import names
from tokenpager.clients.prometheus import Prometheus
from tokenpager.live.history.grid import Grid
from tokenpager.live.history.runs import joined
from tokenpager.live.history.store import fetch_range
from tokenpager.model import Source, Target
from tokenpager.monitors.scope import Scope
from tokenpager.plan import Plan
from tokenpager.promql import Expr, Matcher, Selector, any_of, by, call, equals, one_of, select, select_any
from tokenpager.signals import resolve
from tokenpager.signals.query import Reader
from tokenpager.units import duration

INF = Decimal("Infinity")  # as an edge: every observation
Rises = dict[int, float]  # by the index of each step that has data

_HOST_STEPS_AT_ONCE = 100_000
_WARMING_UP = 120  # seconds


class Model(NamedTuple):
    group: tuple[str, ...]  # its values of the spec's `group_by`
    name: str

    def __str__(self) -> str:
        return " in ".join(filter(None, (self.name, "/".join(filter(None, self.group)))))


class Host(NamedTuple):
    group: tuple[str, ...]
    name: str


class _Life(NamedTuple):
    new_after: float  # a series that appears later has risen from zero; an earlier one may have counted for months
    restarts: Sequence[tuple[float, float]] = ()  # the last scrape before each, and the first after it
    end: float | None = None  # of its counts


@dataclass(eq=False)
class _Counter:
    source: Source
    labels: Mapping[str, str]
    points: dict[float, float] = field(default_factory=dict)


@dataclass(frozen=True)
class Counters:
    prometheus: Prometheus
    plan: Plan
    target: Target
    grid: Grid

    @cached_property
    def scope(self) -> Scope:
        return Scope(self.plan, self.target)

    @cached_property
    def reader(self) -> Reader:
        """Of scraped series alone."""
        target, scope = self.target, self.scope
        return Reader(target.engine, self.plan.catalogue.signals, scope.model_label, scope.host, target.matchers)

    def group_of(self, labels: Mapping[str, str]) -> tuple[str, ...]:
        return tuple(labels.get(label, "") for label in self.plan.labels.group_by)

    def host_of(self, labels: Mapping[str, str]) -> Host:
        return Host(self.group_of(labels), labels.get(self.plan.labels.replica, ""))

    def model_of(self, labels: Mapping[str, str], label: str = "") -> Model:
        own = labels.get(label or self.plan.labels.model) if self.target.engine.has_model else None
        return Model(self.group_of(labels), own or self.target.model or self.target.name)

    @cached_property
    def serving(self) -> Mapping[Host, Mapping[int, Model]]:
        """What each host serves in the steps in which it was scraped; after a rename, the new name."""
        exporting = by("group", self.reader.replica, self.reader.present(duration(self.grid.step), fewest=2))
        found: dict[Host, dict[int, Model]] = defaultdict(dict)
        for series in sorted(self.grid.sampled(self.prometheus, exporting), key=lambda series: series.points[0][0]):
            model = self.model_of(series.labels)
            found[self.host_of(series.labels)] |= {self.grid.index(at): model for at, _ in series.points}
        return dict(found)

    def model_at(self, host: Host, step: int) -> Model:
        steps = self.serving[host]
        return steps.get(step) or steps[max((each for each in steps if each < step), default=min(steps))]

    def by_replica(
        self, signal: str, suffix: str = "", edge: Decimal | None = None
    ) -> Iterator[tuple[tuple[Host, Model], Rises]]:
        """A histogram takes the suffix `_sum`, `_count`, or `_bucket` with an edge."""
        for host, counters in self._read(signal, suffix, edge, self._lives):
            for model, rises in self._combined(signal, host, counters, self._first_rises(host, counters)).items():
                yield (host, model), rises

    def of_probe(self, metric: str, *matchers: Matcher) -> dict[tuple[Host, Model], Rises]:
        """The probe's own requests to each replica, to be taken out. Synthetic checks are all that there is."""
        if self.target.is_synthetic:
            return {}
        selector, start = select(metric, equals(names.TARGET, self.target.name), *matchers), self.grid.window.start
        found: dict[tuple[Host, Model], Rises] = defaultdict(lambda: defaultdict(float))
        for series in self.grid.sampled(self.prometheus, call("last_over_time", selector.over(self._step))):
            host = Host(self.group_of(series.labels), series.labels.get(names.PROBE_REPLICA, ""))
            points = series.points if series.points[0][0] == start else ((start, 0), *series.points)
            for (_, before), (at, after) in pairwise(points) if host in self.serving else ():
                step = self.grid.index(at)
                found[host, self.model_at(host, step)][step] += after - before if after >= before else after
        return found

    def readings(self) -> Iterator[tuple[Host, float, str, int]]:
        """(host, time, range, sign): a counter's last values in these ranges, added with their signs, are its rise."""
        for host, life in self._lives.items():
            if life.end is not None:
                yield host, life.new_after, self._step, -1
                born = -math.inf
                for end, reborn in (*life.restarts, (life.end, 0)):
                    seconds = int(min(self.grid.step, end - born + self._interval))
                    yield host, end, _short_of(seconds), 1
                    born = reborn

    @property
    def _interval(self) -> int:
        return math.gcd(self.plan.timing.interval, self.grid.step)

    def _last(self, source: Source, selector: Selector, window: str) -> Expr:
        values = call("last_over_time", selector.over(window))
        # A gateway has series for each key and client. Within one life of a server, their sum is a counter too.
        kept = ("__name__", *self.scope.replica, "le", *source.counted, *source.repeats)
        return by("sum", dict.fromkeys(kept), values) if self.target.is_gateway else values

    @property
    def _step(self) -> str:
        return duration(self.grid.step)

    def _read(
        self, signal: str, suffix: str, edge: Decimal | None, lives: Mapping[Host, _Life]
    ) -> Iterator[tuple[Host, list[_Counter]]]:
        restarts = [
            (host, self.grid.index(at)) for host, life in lives.items() for both in life.restarts for at in both
        ]
        engine, model_label = self.target.engine, self.plan.labels.model
        bucket = [] if edge is None else [equals("le", "+Inf") if edge == INF else resolve.bucket(edge)]
        for narrowed in self._batches():
            matchers = (*self.target.matchers, *bucket, *narrowed)
            selectors = [
                (source, resolve.selector(engine, source, suffix, matchers, model_label))
                for source in engine.sources.get(signal, ())
            ]
            found: dict[Host, dict[object, _Counter]] = defaultdict(dict)
            for index, (source, selector) in enumerate(selectors):
                for series in self.grid.sampled(self.prometheus, self._last(source, selector, self._step)):
                    points = {at: value for at, value in series.points if math.isfinite(value)}
                    if points and (host := self.host_of(series.labels)) in self.serving:
                        found[host][index, frozenset(series.labels.items())] = _Counter(source, series.labels, points)
            if found:
                self._refine(found, selectors, (*restarts, *self._resets(selectors, suffix), *self._changes(found)))
            for host, counters in found.items():
                for counter in counters.values():
                    counter.points = dict(sorted(counter.points.items()))
                yield host, [counter for counter in counters.values() if counter.points]

    def _batches(self) -> Iterator[tuple[Matcher, ...]]:
        """A large fleet is read a few hosts at a time."""
        steps: dict[str, int] = defaultdict(int)
        for host, serving in self.serving.items():
            steps[host.name] += len(serving)
        batches, size = [list[str]()], 0
        for name, count in steps.items():
            if size and size + count > _HOST_STEPS_AT_ONCE:
                batches, size = [*batches, []], 0
            batches[-1].append(name)
            size += count
        return ((one_of(self.plan.labels.replica, batch),) if batches[1:] else () for batch in batches)

    def _refine(
        self,
        found: Mapping[Host, Mapping[object, _Counter]],
        selectors: Sequence[tuple[Source, Selector]],
        steps: Iterable[tuple[Host, int]],
    ) -> None:
        """Replaces the points of each irregular step by one for every scrape."""
        irregular: dict[int, set[Host]] = defaultdict(set)
        for host, step in steps:
            if host in found:
                irregular[step].add(host)
        interval = self._interval
        for first, last in joined(((step, step) for step in irregular), within=2):
            hosts = set[Host]().union(*(irregular.get(step, ()) for step in range(first, last + 1)))
            window = self.grid.between(range(first, last + 1))
            start, end = (int(window.start) // interval + 1) * interval, int(window.end) // interval * interval
            for counter in (counter for host in hosts for counter in found[host].values()):
                for at in self.grid.edges[first + 1 : last + 2]:
                    if start <= at <= end:
                        counter.points.pop(at, None)
            only = one_of(self.plan.labels.replica, (host.name for host in hosts))
            for index, (source, selector) in enumerate(selectors) if start <= end else ():
                query = self._last(source, selector.where(only), _short_of(interval))
                for series in fetch_range(self.prometheus, query, start, end, interval):
                    key, host = (index, frozenset(series.labels.items())), self.host_of(series.labels)
                    if host in hosts and key in found[host]:
                        found[host][key].points |= {at: value for at, value in series.points if math.isfinite(value)}

    def _resets(self, selectors: Sequence[tuple[Source, Selector]], suffix: str) -> Iterator[tuple[Host, int]]:
        """A restarted counter may pass its old value within a step."""
        window = duration(2 * self.grid.step)
        apart = (
            select_any(spellings, *selector.without("__name__").matchers, pattern=pattern)
            for source, selector in selectors
            for spellings, pattern in source.apart(suffix)
        )
        fell = by("group", self.scope.host, any_of(call("resets", each.over(window)).above(0) for each in apart))
        for series in self.grid.sampled(self.prometheus, fell):
            yield from ((self.host_of(series.labels), self.grid.index(at)) for at, _ in series.points)

    def _changes(self, found: Mapping[Host, Mapping[object, _Counter]]) -> Iterator[tuple[Host, int]]:
        edges, index = self.grid.edges, self.grid.index
        for host, counters in found.items():
            ends = {index(max(each.points)) for each in counters.values() if edges[-1] not in each.points}
            joins = min(self.serving[host])
            for counter in counters.values():
                times = list(counter.points)
                yield from ((host, index(b)) for a, b in pairwise(times) if b - a > self.grid.step)
                falls = ((a, b) for a, b in pairwise(times) if counter.points[b] < counter.points[a])
                yield from ((host, index(at)) for pair in falls for at in pair)
                born = index(times[0])
                if times[0] > edges[0] and (born <= joins or not ends.isdisjoint(range(born - 2, born + 1))):
                    yield host, born

    def _first_scrapes(self) -> Mapping[Host, float]:
        """The range's start, for a host that was scraped by then."""
        interval, edges, found = self._interval, self.grid.edges, dict[Host, float]()
        exporting = by("group", self.scope.host, self.reader.present(_short_of(interval), fewest=2))
        for step in sorted({min(steps) for steps in self.serving.values()}):
            start = int(edges[step] - (0 if step else self.grid.step)) // interval * interval
            for series in fetch_range(self.prometheus, exporting, start, edges[step + 1], interval):
                found.setdefault(self.host_of(series.labels), max(series.points[0][0], edges[0]))
        return {host: found.get(host, edges[min(steps) + 1]) for host, steps in self.serving.items()}

    @cached_property
    def _lives(self) -> Mapping[Host, _Life]:
        """By the counter that rises most steadily."""
        lives = {host: _Life(at) for host, at in self._first_scrapes().items()}
        signals, own = self.plan.catalogue.signals, self.target.engine.sources
        sign = next(
            (name for name in ("progress", "responses", *own) if name in own and signals[name].type == "counter"), ""
        )
        for host, counters in self._read(sign, "", None, {}):
            first = min((min(counter.points) for counter in counters), default=math.inf)
            soon = first + _WARMING_UP + self.grid.step
            at_first = sum(counter.points.get(first, 0) for counter in counters)
            later = sum(max((v for at, v in each.points.items() if at <= soon), default=0) for each in counters)
            has_just_started = first > self.grid.window.start and at_first <= later - at_first
            pairs = (pair for counter in counters for pair in pairwise(counter.points.items()))
            falls = {(start, end) for (start, before), (end, after) in pairs if after < before}
            new_after = min(lives[host].new_after, first - self._interval * has_just_started)
            end = max((max(counter.points) for counter in counters), default=None)
            lives[host] = _Life(max(new_after, self.grid.window.start), sorted(falls), end)
        return lives

    def _first_rises(self, host: Host, counters: Sequence[_Counter]) -> dict[_Counter, float]:
        """What the first sample of each new series adds. A renamed one goes on from where the old one ended."""
        renamable = {"__name__", "le", resolve.own_model_label(self.target.engine, self.plan.labels.model)}
        ends = [(each, *next(reversed(each.points.items()))) for each in counters]
        ends = [end for end in ends if end[1] < self.grid.window.end]
        rises = {}
        for counter in counters:
            born, value = next(iter(counter.points.items()))
            if born > self.grid.window.start and born > self._lives[host].new_after:
                earlier = (
                    last
                    for old, ended, last in ends
                    if born - 2 * self.grid.step <= ended <= born
                    and next(iter(old.points)) < born
                    and last <= value
                    and all(counter.labels.get(k, v) == v for k, v in old.labels.items() if k not in renamable)
                )
                rises[counter] = value - max(earlier, default=0)
        return rises

    def _combined(
        self, signal: str, host: Host, counters: Sequence[_Counter], first_rises: Mapping[_Counter, float]
    ) -> dict[Model, Rises]:
        start, end, edges = self.grid.window.start, self.grid.window.end, self.grid.edges
        seen = {at for counter in counters for at in counter.points} or {start}
        times = sorted(seen.union(edges[self.grid.index(min(seen)) : self.grid.index(max(seen)) + 1]))
        steps, position = [self.grid.index(at) for at in times], {at: index for index, at in enumerate(times)}
        restarts = self._lives[host].restarts
        rises = {
            each: _rises(each.points.items(), times, position, first_rises.get(each), restarts) for each in counters
        }
        label = resolve.own_model_label(self.target.engine, self.plan.labels.model)
        named = {each: self.model_of(each.labels, label) for each in counters if each.source.has_model}
        models, found = {*named.values(), *self.serving[host].values()}, {}

        def own(counter: _Counter, model: Model) -> Sequence[float | None]:
            """A series without a model label belongs to whatever its host serves at the time."""
            if counter in named or len(models) == 1:
                return rises[counter]
            pairs = zip(rises[counter], steps, strict=True)
            return [rise and rise * (self.model_at(host, step) == model) for rise, step in pairs]

        for model in models:
            mine = [each for each in counters if named.get(each, model) == model]
            sources = [
                (source, [(each.labels, own(each, model)) for each in mine if each.source is source])
                for source in self.target.engine.sources[signal]
            ]
            totals: Rises = {}
            values = resolve.combine(self.plan.catalogue.signals[signal], sources) or ()
            for at, step, rise in zip(times, steps, values, strict=False):
                if rise is not None and start < at <= end:
                    totals[step] = totals.get(step, 0) + rise
            if totals:
                found[model] = totals
        return found


def _short_of(seconds: int) -> str:
    """Prometheus 2 includes a sample on a range's far edge, and would find it in two ranges."""
    return duration(seconds - Decimal("0.001"))


def _rises(
    points: Iterable[tuple[float, float]],
    times: Sequence[float],
    position: Mapping[float, int],
    first: float | None,
    restarts: Sequence[tuple[float, float]],
) -> list[float | None]:
    """The rise up to each of the times. One over a gap is spread across it."""
    rises: list[float | None] = [None] * len(times)
    rises[position[next(iter(points))[0]]] = first
    for (start, before), (end, after) in pairwise(points):
        index = position[end]
        restart = bisect_left(restarts, (start,))
        # A series that starts with its first event may return from a restart at its old value.
        if after < before or (restart < len(restarts) and restarts[restart][1] < end):
            rises[index] = after
        elif times[index - 1] == start:
            rises[index] = after - before
        else:
            for inside in range(position[start] + 1, index + 1):
                rises[inside] = (after - before) * (times[inside] - times[inside - 1]) / (end - start)
    return rises
