"""Raw series from Prometheus as columns, with aliases, spellings and ranks settled. No recording rule is needed."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from statistics import fmean

from tokenpager.clients.prometheus import Prometheus, Series
from tokenpager.errors import Unreachable
from tokenpager.live.history.diagnose.cells import Column, Grid, combined, increases, levels
from tokenpager.model import Signal, Source
from tokenpager.monitors.sources import raw, regex_matchers
from tokenpager.promql import Matcher, Selector, call
from tokenpager.units import duration

Found = Sequence[tuple[Source, Sequence[Series]]]  # a signal's aliases, preferred first

_COMBINE: Mapping[str, Callable[[list[float]], float]] = {"sum": sum, "max": max, "avg": fmean}
_MOST_FAILURES = 5


@dataclass
class Fetcher:
    """A query that fails after others have worked is noted in `failures`, and the diagnosis goes on without it."""

    prometheus: Prometheus
    failures: list[str] = field(default_factory=list)
    answered: bool = False

    def series(self, selector: Selector, grid: Grid) -> list[Series]:
        # A plain selector would repeat a vanished series for five minutes, which reads as a stall.
        # last_over_time keeps metric names, so it is safe over several spellings.
        query = call("last_over_time", selector.over(duration(grid.step)))
        points: dict[tuple[tuple[str, str], ...], list[tuple[float, float]]] = defaultdict(list)
        try:
            for window in grid.to_fetch():
                for found in self.prometheus.query_range(query, window.start, window.end, grid.step):
                    # Some stores move the steps to multiples of their length.
                    shift = (window.start - found.points[0][0]) % grid.step if found.points else 0
                    known = ((round(at + shift), value) for at, value in found.points if math.isfinite(value))
                    points[tuple(sorted(found.labels.items()))].extend(known)
                self.answered = True
        except Unreachable as error:
            if not self.answered or len(self.failures) >= _MOST_FAILURES:
                raise
            self.failures.append(f"{min(selector.metrics(), key=len)}: {error}")
            return []
        return [Series(dict(labels), tuple(values)) for labels, values in points.items() if values]

    def sources(
        self, sources: Iterable[Source], suffix: str, matchers: Sequence[Matcher], model_label: str, grid: Grid
    ) -> Found:
        found = []
        for source in sources:
            selector = raw(source, suffix, matchers, model_label).where(*regex_matchers(source.counted))
            found.append((source, [kept for s in self.series(selector, grid) if (kept := _valid(s, source)).points]))
        return found


def _valid(series: Series, source: Source) -> Series:
    if not source.valid:
        return series
    low, high = map(float, source.valid)
    return Series(series.labels, tuple(point for point in series.points if low <= point[1] <= high))


def column(signal: Signal, found: Found, grid: Grid, watched_since: float = math.inf) -> Column | None:
    """One server's signal: the largest over ranks that repeat each other, then combined over the rest."""
    aliases = []
    for source, listed in found:
        repeated = defaultdict(list)
        for series in listed:
            # One process has one spelling at a time, so spellings never add up.
            ignored = ("__name__", "le", *source.repeats)
            key = frozenset(item for item in series.labels.items() if item[0] not in ignored)
            points = series.points
            repeated[key].append(
                levels(points, grid) if signal.type == "gauge" else increases(points, grid, watched_since)
            )
        if repeated:
            how = _COMBINE[signal.combine] if signal.type == "gauge" else sum
            values, scale = combined((combined(ranks, max) for ranks in repeated.values()), how), float(source.scale)
            aliases.append(values if scale == 1 else [value and value * scale for value in values])
    return combined(aliases, sum if signal.additive else lambda values: values[0]) if aliases else None
