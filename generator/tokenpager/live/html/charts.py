"""What a chart shows. static/charts.js draws it with Plotly."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import Any, Literal

from tokenpager.live.html.formats import unit_of

Point = tuple[float, float | None]


@dataclass(frozen=True)
class Line:
    name: str  # empty for a chart's only line, which needs no legend
    points: Sequence[Point]  # (x, value) in the order of x; None or NaN leaves a gap
    style: Literal["line", "dashed", "points", "bars"] = "line"
    colour: str | None = None  # green, blue, yellow, orange, red, purple or grey; otherwise the palette's next


@dataclass(frozen=True)
class Span:
    """A shaded stretch of the x axis, or a vertical line if it has no length. The tooltip shows its label."""

    start: float
    end: float
    label: str = ""
    colour: str = "red"


@dataclass(frozen=True)
class Threshold:
    value: float
    label: str = ""
    colour: str = "red"


@dataclass(frozen=True)
class Chart:
    title: str
    lines: Sequence[Line]
    unit: str = "short"  # see `formats`
    kind: Literal["plain", "stacked", "heatmap", "states"] = "plain"  # in the last two, each line is a row
    spans: Sequence[Span] = ()
    thresholds: Sequence[Threshold] = ()
    top: float | None = None  # of the y axis, unless a value is higher
    step: float | None = None  # points further apart than this are not joined
    x_range: tuple[float, float] | None = None
    x_unit: str | None = None  # None for Unix time
    x_title: str = ""
    decimals: int | None = None
    states: Mapping[str, tuple[str, str]] | None = None  # the word and colour of each value, for that kind

    def data(self) -> dict[str, Any]:
        """The JSON that `drawChart` takes."""
        return vars(self) | {
            "lines": [vars(line) | {"points": list(_with_gaps(line.points, self.step))} for line in self.lines],
            "unit": asdict(unit_of(self.unit)),
            "x_unit": self.x_unit and asdict(unit_of(self.x_unit)),
            "spans": [vars(span) for span in self.spans],
            "thresholds": [vars(threshold) for threshold in self.thresholds],
        }


def _with_gaps(points: Sequence[Point], step: float | None) -> Iterator[Point]:
    previous = math.inf
    for x, value in points:
        if step and x - previous > 1.5 * step:
            yield previous + step, None
        yield x, value if value is not None and math.isfinite(value) else None
        previous = x
