"""A long range cut into steps, over which counts are kept."""

import math
from bisect import bisect_left
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from tokenpager.clients.prometheus import Prometheus, Series
from tokenpager.live.history.period import Window
from tokenpager.live.history.store import fetch_range
from tokenpager.promql import Expr

LONGEST_STEP = 300
_MOST_SHORT_STEPS = 720


@dataclass(frozen=True)
class Grid:
    """Steps end at multiples of `step`, where every store evaluates alike. The first and the last may be shorter."""

    window: Window
    step: int

    @staticmethod
    def over(window: Window, scrape_interval: int) -> "Grid":
        """Each step holds several scrapes."""
        wanted = 60 if window.seconds <= 60 * _MOST_SHORT_STEPS else LONGEST_STEP
        return Grid(window, wanted * math.ceil(4 * scrape_interval / wanted))

    @cached_property
    def edges(self) -> Sequence[float]:
        start, end = self.window.start, self.window.end
        return [start, *range((int(start) // self.step + 1) * self.step, math.ceil(end), self.step), end]

    @cached_property
    def lengths(self) -> Sequence[float]:
        return [end - start for start, end in pairwise(self.edges)]

    def __len__(self) -> int:
        return len(self.edges) - 1

    def index(self, at: float) -> int:
        """Of the step that holds this moment; a step holds its end, and not its start."""
        return min(max(bisect_left(self.edges, at) - 1, 0), len(self) - 1)

    def between(self, steps: range) -> Window:
        return Window(self.edges[steps.start], self.edges[steps.stop])

    def zeros(self) -> list[float]:
        return [0.0] * len(self)

    def summed(self, several: Iterable[Mapping[int, float]]) -> list[float]:
        amounts = self.zeros()
        for own in several:
            for step, amount in own.items():
                amounts[step] += amount
        return amounts

    def totals(self, rates: Iterable[tuple[float, float, float]]) -> list[float]:
        """From (start, end, amount per second), the amount in each step."""
        amounts = self.zeros()
        for start, end, rate in rates:
            for step in range(self.index(start), self.index(end) + 1):
                amounts[step] += rate * max(min(end, self.edges[step + 1]) - max(start, self.edges[step]), 0)
        return amounts

    def sampled(self, prometheus: Prometheus, expr: Expr) -> list[Series]:
        """Its value at every edge."""
        start, *inner, end = self.edges
        found: dict[frozenset[tuple[str, str]], list[tuple[float, float]]] = {}
        for first, last in ((start, start), *([(inner[0], inner[-1])] if inner else []), (end, end)):
            for series in fetch_range(prometheus, expr, first, last, self.step):
                points = [(first, series.value)] if first == last else series.points
                found.setdefault(frozenset(series.labels.items()), []).extend(points)
        return [Series(dict(labels), tuple(points)) for labels, points in found.items()]


def added(several: Iterable[Sequence[float]]) -> list[float]:
    return [sum(values) for values in zip(*several, strict=True)]
