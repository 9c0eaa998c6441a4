"""What the rules would have found in Prometheus at each evaluation."""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property
from itertools import pairwise
from statistics import median

from tokenpager.clients.prometheus import Denied, Series
from tokenpager.live.history.grid import Grid
from tokenpager.live.history.runs import Stretch, outside, runs_of
from tokenpager.live.history.store import History, fetch_range, signs_of_life
from tokenpager.model import Target
from tokenpager.promql import Call, Expr, Selector, any_of, call, select
from tokenpager.units import duration

_LOOKBACK = 300


class Scrapes:
    """The server picks each evaluation's sample, since only it knows the stale markers: its API never returns them."""

    def __init__(self, history: History) -> None:
        self.history, self.step = history, history.plan.timing.interval
        self.targets = [target for target in history.plan.targets if target.name in history.starts]
        try:
            self._range(call("default_rollup", select("up").over("1s")), 0, 0)
            self._is_metricsql = True
        except Denied:
            self._is_metricsql = False
        self.intervals = {target.name: self._interval(target) for target in self.targets}

    @cached_property
    def grid(self) -> Grid:
        return Grid.over(self.history.window, max(self.intervals.values()))

    def fetch(self, expr: Expr, first: int, last: int) -> list[Series]:
        """`expr` is a selector, or a function of one."""
        if self._is_metricsql:
            # In a range query, VictoriaMetrics looks back only a scrape or so. For a rule, it looks back five minutes.
            if isinstance(expr, Selector):
                expr = call("default_rollup", expr.over(duration(_LOOKBACK)))
            elif isinstance(expr, Call) and expr.head == "timestamp" and isinstance(of := expr.arguments[0], Selector):
                of = of.over(duration(_LOOKBACK))
                expr = replace(expr, arguments=(of,)).and_(call("default_rollup", of))
        return self._range(expr, first, last)

    def pauses(self, first: int, last: int) -> Iterator[Stretch]:
        """When Prometheus itself was not running, and so evaluated no rule."""
        step, interval = self.step, max(self.step, *self.intervals.values())
        patience = min(interval * 5 // 2, _LOOKBACK - 1)
        signs = [sign for target in self.targets for sign in signs_of_life(self.history.plan, target)]
        for start, end in self._silences(signs, patience, first, last):
            if start == first:
                continue  # before the first sample
            inside = (start + 2 * step, end - 2 * step)
            elsewhere = list(self._silences([select("up")], patience, *inside))
            if inside[0] <= inside[1] and elsewhere != [inside]:
                # Other jobs were scraped, perhaps less often.
                yield from ((since, until) for since, until in elsewhere if until - since > _LOOKBACK)
            elif any(self.fetch(sign, start, start) for sign in signs):
                # Nor did stale markers end the series, as they do when a target is removed.
                yield start - (patience - interval) // step * step, end

    def _silences(self, signs: list[Selector], patience: int, first: int, last: int) -> Iterator[Stretch]:
        heard = call("group", any_of(call("last_over_time", sign.over(duration(patience))) for sign in signs))
        runs = [run for found in self._range(heard, first, last) for run in runs_of(found.points, self.step)]
        return outside(first, last, [(start, end) for start, end, _ in runs], self.step)

    def _interval(self, target: Target) -> int:
        """The seconds between its scrapes, or the spec's if they are closer."""
        first = int(self.history.starts[target.name]) // self.step * self.step
        for sign in signs_of_life(self.history.plan, target):
            found = self.fetch(call("timestamp", sign), first, first + 900)
            if gaps := [b - a for series in found for (_, a), (_, b) in pairwise(series.points) if b > a]:
                return max(round(median(gaps)), self.step)
        return self.step

    def _range(self, expr: Expr, first: int, last: int) -> list[Series]:
        return fetch_range(self.history.prometheus, expr, first, last, self.step)
