"""Series laid on one grid of equal cells, so that replicas, ranks and aliases can be combined cell by cell."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise

from tokenpager.live.history.diagnose.period import Periods, Window

Points = Sequence[tuple[float, float]]
Column = list[float | None]  # None where there is no data

MISSED_SCRAPES = 2  # in a row, before a gauge counts as absent
_STEPS = (1, 5, 15, 30, 60, 120, 300, 600, 1800)
_MOST_PERIOD_CELLS, _MOST_BASELINE_CELLS = 240, 720


@dataclass(frozen=True)
class Grid:
    """The baseline's cells, then the period's. They need not be adjacent."""

    periods: Periods
    step: int

    @staticmethod
    def over(periods: Periods) -> "Grid":
        least = max(periods.period.seconds / _MOST_PERIOD_CELLS, periods.baseline.seconds / _MOST_BASELINE_CELLS)
        return Grid(periods, next((step for step in _STEPS if step >= least), math.ceil(least)))

    @cached_property
    def ends(self) -> list[float]:
        last, baseline = self.periods.period.end, self.periods.baseline
        period = [last - self.step * back for back in range(max(1, round(self.periods.period.seconds / self.step)))]
        before = last - self.step * max(len(period), math.ceil((last - baseline.end) / self.step))
        earlier = [before - self.step * back for back in range(max(1, round(baseline.seconds / self.step)))]
        return sorted(earlier + period)

    @cached_property
    def cell_ending(self) -> dict[float, int]:
        return {end: cell for cell, end in enumerate(self.ends)}

    @cached_property
    def baseline(self) -> range:
        return range(bisect_right(self.ends, self.periods.baseline.end))

    @property
    def period(self) -> range:
        return range(len(self.baseline), len(self.ends))

    def window(self, cells: Sequence[int]) -> Window:
        return Window(self.ends[cells[0]] - self.step, self.ends[cells[-1]])

    def to_fetch(self) -> list[Window]:
        """With a lead-in, since a cell's increase needs the sample before it."""
        lead = self.step * (MISSED_SCRAPES + 1)
        before, during = self.window(self.baseline), self.window(self.period)
        if during.start - lead <= before.end:
            return [Window(before.start - lead, during.end)]
        return [Window(before.start - lead, before.end), Window(during.start - lead, during.end)]

    def between(self, start: float, end: float) -> range:
        """The cells that end after `start`, up to `end`."""
        return range(bisect_right(self.ends, start), bisect_right(self.ends, end))

    def empty(self) -> Column:
        return [None] * len(self.ends)


def levels(points: Points, grid: Grid) -> Column:
    """A gauge, held over a missed scrape or two."""
    column = grid.empty()
    following = [*(at for at, _ in points[1:]), grid.ends[-1] + grid.step]
    for (at, value), until in zip(points, following, strict=True):
        bridged = until - at <= grid.step * (MISSED_SCRAPES + 1)
        for cell in grid.between(at - grid.step / 2, (until if bridged else at + grid.step) - grid.step / 2):
            column[cell] = value
    return column


def increases(points: Points, grid: Grid, watched_since: float = math.inf) -> Column:
    """A counter's rise in each cell. One that appears after its server did has risen from zero."""
    column = grid.empty()
    first_at, first = points[0]
    if watched_since < first_at:
        for cell in grid.between(first_at - grid.step, first_at):
            column[cell] = first
    for (start, before), (end, after) in pairwise(points):
        if end - start == grid.step and after >= before and end in grid.cell_ending:
            column[grid.cell_ending[end]] = after - before
            continue
        # After a reset, what the new process has counted is recent.
        start, rise = (end - grid.step, after) if after < before else (start, after - before)
        for cell in grid.between(start, end):
            column[cell] = rise * grid.step / (end - start)
    return column


def combined(columns: Iterable[Column], how: Callable[[list[float]], float]) -> Column:
    first, *others = columns
    if not others:
        return first
    rows = ([value for value in row if value is not None] for row in zip(first, *others, strict=True))
    return [how(row) if row else None for row in rows]


def runs(cells: Iterable[int]) -> list[range]:
    """Ascending cells as stretches of consecutive ones."""
    found: list[range] = []
    for cell in cells:
        if found and found[-1].stop == cell:
            found[-1] = range(found[-1].start, cell + 1)
        else:
            found.append(range(cell, cell + 1))
    return found
