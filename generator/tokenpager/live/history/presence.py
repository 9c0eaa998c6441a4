"""When a target's models were served, when they were down, and when nothing can be said."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

from tokenpager.live.history.counters import Counters, Host, Model
from tokenpager.live.history.runs import Key, Run, Stretch, extend, joined, outside, shared
from tokenpager.live.history.scrapes import Scrapes
from tokenpager.live.history.store import fetch_range
from tokenpager.monitors.alerts.replicas import ROLLOUT_SECONDS
from tokenpager.monitors.unanswered import DOWN_STEPS
from tokenpager.plan.timing import Timing
from tokenpager.promql import Expr, by, call, select
from tokenpager.units import duration

HOUR = 3600
_STEPS_AT_ONCE = 6000

Group = tuple[str, ...]
T = TypeVar("T")


@dataclass(frozen=True)
class Presence:
    """Read at every scrape. A stretch holds the step before each of its times, and so a step more than it spans."""

    counters: Counters
    scrapes: Scrapes
    least_step: int = 0

    @cached_property
    def timing(self) -> Timing:
        """By the scrapes that were stored, whatever the spec says."""
        return Timing(self.scrapes.intervals[self.counters.target.name])

    @property
    def step(self) -> int:
        return max(self.timing.step, self.least_step)

    @property
    def _times(self) -> Stretch:
        """From an hour early, to know of an outage that was under way."""
        window = self.counters.grid.window
        return int(window.start - HOUR) // self.step * self.step, math.ceil(window.end / self.step) * self.step

    def runs(self, expr: Expr) -> dict[Key, list[Run]]:
        found: dict[Key, list[Run]] = defaultdict(list)
        first, last = self._times
        for start in range(first, last + 1, _STEPS_AT_ONCE * self.step):
            end = min(start + (_STEPS_AT_ONCE - 1) * self.step, last)
            for series in fetch_range(self.counters.prometheus, expr, start, end, self.step):
                runs = found[tuple(sorted(series.labels.items()))]
                for at, value in series.points:
                    extend(runs, round(at), value, self.step)
        return found

    def seconds(self, runs: Iterable[Run | Stretch]) -> list[float]:
        """In each step of the grid."""
        return self.counters.grid.totals((run[0] - self.step, run[1], 1) for run in runs)

    def covered(self, runs: Iterable[Run | Stretch]) -> list[Stretch]:
        return joined(((run[0], run[1]) for run in runs), self.step)

    @property
    def _patience(self) -> str:
        """Where no stale marker ends a series, a plain selector would repeat it for five minutes."""
        return duration(self.timing.interval * 5 // 2)

    @cached_property
    def _exporting(self) -> Mapping[Key, Sequence[Run]]:
        reader = self.counters.reader
        now, lately = (by("group", reader.replica, reader.present(within, 2)) for within in ("", self._patience))
        return self.runs(now.and_(lately))

    def _grouped(self, owner: Callable[[Mapping[str, str]], T]) -> dict[T, list[Stretch]]:
        found: dict[T, list[Run]] = defaultdict(list)
        for labels, runs in self._exporting.items():
            found[owner(dict(labels))] += runs
        return {each: self.covered(runs) for each, runs in found.items()}

    @cached_property
    def replicas(self) -> Mapping[Model, Sequence[Stretch]]:
        """When each model had a replica that exported its metrics."""
        return self._grouped(self.counters.model_of)

    @cached_property
    def hosts(self) -> Mapping[Host, Sequence[Stretch]]:
        return self._grouped(self.counters.host_of)

    @cached_property
    def _answering(self) -> Mapping[Group, Sequence[Run]]:
        """How many scrapes succeed, while any is tried."""
        scope = self.counters.scope
        tried = scope.scrapes.and_(call("last_over_time", scope.scrapes.over(self._patience)))
        found = self.runs(by("sum", scope.group, tried))
        return {self.counters.group_of(dict(labels)): runs for labels, runs in found.items()}

    @cached_property
    def none_left(self) -> Mapping[Group, Sequence[Stretch]]:
        """When every scrape failed, or Prometheus had no server to scrape."""
        found = {}
        for group, runs in self._answering.items():
            silent = list(outside(runs[0][0], self._times[1], self.covered(runs), self.step))
            removed = [stretch for stretch in silent if self._went_stale(group, stretch[0])]
            failing = [run for run in runs if not run[2]]
            found[group] = self.covered([*failing, *(shared(removed, self._scraping) if removed else ())])
        return found

    def _went_stale(self, group: Group, at: int) -> bool:
        left = self.scrapes.fetch(self.counters.scope.scrapes, at, at)
        return all(self.counters.group_of(series.labels) != group for series in left)

    @cached_property
    def _scraping(self) -> list[Stretch]:
        found = self.runs(call("group", call("last_over_time", select("up").over("2m"))))
        return self.covered(run for runs in found.values() for run in runs)

    @cached_property
    def watched(self) -> Mapping[Group, Sequence[Stretch]]:
        """When its requests were counted, or it is known to have had no replica."""
        found: dict[Group, list[Run | Stretch]] = defaultdict(list)
        # When synthetic checks end, only the probe is known to be gone.
        for group, stretches in () if self.counters.target.is_synthetic else self.none_left.items():
            found[group] += stretches
        for model, runs in self.replicas.items():
            found[model.group] += runs
        return {group: self.covered(runs) for group, runs in found.items()}

    @cached_property
    def downtime(self) -> Mapping[Model, Sequence[Stretch]]:
        """As the error budgets have it: not while starting, after a rename, or for a target that scales to zero."""
        found: dict[Model, list[Stretch]] = defaultdict(list)
        target = self.counters.target
        # Synthetic checks count an outage themselves.
        for group in self.watched if target.min_replicas and not target.is_synthetic else ():
            served = {model: self.covered(runs) for model, runs in self.replicas.items() if model.group == group}
            for model, stretch in (*self._before_any(group, served), *self._after_leaving(group, served)):
                found[model].append(stretch)
        lasted = (DOWN_STEPS - 1) * self.step
        return {model: [(a, b) for a, b in self.covered(own) if b - a >= lasted] for model, own in found.items()}

    def _before_any(self, group: Group, served: Mapping[Model, list[Stretch]]) -> Iterator[tuple[Model, Stretch]]:
        target = self.counters.target
        unknown = Model(group, target.model or target.name)
        until, model = min(((own[0][0], model) for model, own in served.items()), default=(self._times[1] + 1, unknown))
        if runs := self._answering.get(group):
            for stretch in shared(self.none_left[group], [(runs[0][0] + target.startup_grace, until - 1)]):
                if stretch[0] <= stretch[1]:
                    yield model, stretch

    def _after_leaving(self, group: Group, served: Mapping[Model, list[Stretch]]) -> Iterator[tuple[Model, Stretch]]:
        none_left = self.none_left.get(group, ())
        for model, own in served.items():
            others = self.covered(stretch for other, listed in served.items() if other != model for stretch in listed)
            for gone, back in outside(own[0][0], self._times[1], own, self.step):
                newer = (listed[0][0] for listed in served.values() if listed[0][0] > own[0][0] + self.step)
                renamed = min((at for at in newer if at >= gone - ROLLOUT_SECONDS), default=back + self.step)
                if gone <= (back := min(back, renamed - self.step)):
                    outages = [each for each in shared([(gone, back)], none_left) if each[0] <= gone + HOUR]
                    yield from ((model, each) for each in (*outages, *shared([(gone, min(back, gone + HOUR))], others)))
