"""A chart as inline SVG. It needs no script, so it shows wherever the report is opened."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from html import escape

from tokenpager.live.history.diagnose import words
from tokenpager.live.history.diagnose.cells import Grid, runs
from tokenpager.live.history.diagnose.charts import Chart, points
from tokenpager.live.history.diagnose.verdict import Diagnosis

_LEFT, _RIGHT, _TOP, _BOTTOM = 52, 6, 18, 20
_BREAK = 14  # between a baseline and a period that are not adjacent


@dataclass(frozen=True)
class _Frame:
    grid: Grid
    width: int
    height: int
    top: float

    @property
    def gap(self) -> int:
        apart = self.grid.window(self.grid.baseline).end < self.grid.window(self.grid.period).start
        return _BREAK if apart else 0

    def across(self, cells: range) -> tuple[float, float]:
        scale = (self.width - _LEFT - _RIGHT - self.gap) / len(self.grid.ends)
        left, right = (self.gap if cell >= self.grid.period.start else 0 for cell in (cells[0], cells[-1]))
        return _LEFT + left + cells.start * scale, _LEFT + right + cells.stop * scale

    def y(self, value: float) -> float:
        return self.height - _BOTTOM - min(1, max(0, value) / self.top) * (self.height - _TOP - _BOTTOM)


def draw(chart: Chart, diagnosis: Diagnosis, width: int, height: int) -> str:
    rows = [[max(0, value or 0) for value in row] for row in zip(*chart.lines.values(), strict=True)]
    highest = max(map(sum if chart.stacked else max, rows))
    frame = _Frame(diagnosis.subject.grid, width, height, chart.top or _round_up(highest))
    marks = (_bars if chart.stacked else _lines)(chart, frame, points(diagnosis))
    body = "".join((*_background(diagnosis, frame), *_axes(chart, frame), *marks, *_restarts(diagnosis, frame)))
    return f'<svg viewBox="0 0 {width} {height}" role="img" aria-label="{escape(chart.title)}">{body}</svg>'


def _round_up(value: float) -> float:
    if value <= 0:
        return 1
    power = 10.0 ** math.floor(math.log10(value))
    return next(step * power for step in (1, 2, 3, 4, 6, 8, 10, 20) if step * power >= value)


def _rect(kind: str, left: float, right: float, top: float, bottom: float, tip: str = "") -> str:
    place = f'x="{left:.1f}" y="{top:.1f}" width="{right - left:.1f}" height="{bottom - top:.1f}"'
    return f'<rect class="{kind}" {place}>' + (f"<title>{escape(tip)}</title>" if tip else "") + "</rect>"


def _text(x: float, y: float, text: str, anchor: str = "start") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{escape(text)}</text>'


def _background(diagnosis: Diagnosis, frame: _Frame) -> Iterator[str]:
    grid, floor = frame.grid, frame.y(0)
    yield _rect("baseline", *frame.across(grid.baseline), _TOP, floor)
    if diagnosis.trouble:
        cells = grid.between(diagnosis.trouble.start, diagnosis.trouble.end)
        yield _rect("trouble", *frame.across(cells), _TOP, floor)
    (first, last), (start, end) = frame.across(grid.baseline), frame.across(grid.period)
    before, during, below = grid.window(grid.baseline), grid.window(grid.period), frame.height - 5
    yield _text(first, _TOP - 6, "baseline")
    yield _text(min(max(start, first + 55), end - 40), _TOP - 6, "period")
    yield _text(first, below, words.clock(before.start))
    yield _text(end, below, words.clock(during.end), "end")
    if frame.gap and last - first > 170 and end - start > 125:
        yield _text(last, below, words.clock(before.end), "end") + _text(start, below, words.clock(during.start))
    elif start - first > 95 and end - start > 85:
        yield _text(start, below, words.clock(during.start), "middle")


def _axes(chart: Chart, frame: _Frame) -> Iterator[str]:
    for value in (0, frame.top / 2, frame.top):
        y = frame.y(value)
        yield f'<path class="rule" d="M{_LEFT} {y:.1f}H{frame.width - _RIGHT}"/>'
        yield _text(_LEFT - 6, y + 4, chart.spell(value) if value else "0", "end")


def _bars(chart: Chart, frame: _Frame, cells: Sequence[range]) -> Iterator[str]:
    for index, point in enumerate(cells):
        (left, right), base = frame.across(point), 0.0
        for colour, (name, line) in enumerate(chart.lines.items()):
            if (value := line[index]) and value > 0:
                tip = f"{name}: {chart.spell(value)} {words.span(frame.grid.window(point))}"
                yield _rect(f"bar c{colour}", left + 0.5, right - 0.5, frame.y(base + value), frame.y(base), tip)
                base += value


def _lines(chart: Chart, frame: _Frame, cells: Sequence[range]) -> Iterator[str]:
    for colour, line in reversed(list(enumerate(chart.lines.values()))):
        path = []
        # A line breaks where there is no data; a lone point shows by its round cap.
        for run in runs(index for index, value in enumerate(line) if value is not None):
            for index in run:
                starts = index == run.start or (frame.gap and cells[index].start == frame.grid.period.start)
                at = f"{sum(frame.across(cells[index])) / 2:.1f} {frame.y(line[index] or 0):.1f}"
                path.append(f"M{at}h0" if starts else f"L{at}")
        yield f'<path class="line c{colour}" d="{"".join(path)}"/>'


def _restarts(diagnosis: Diagnosis, frame: _Frame) -> Iterator[str]:
    for at in sorted({restart.at for restart in diagnosis.subject.restarts}):
        if cells := frame.grid.between(at - frame.grid.step, at):
            yield f'<path class="restart" d="M{frame.across(cells)[0]:.1f} {_TOP}V{frame.y(0):.1f}"/>'
