"""Where panels go on Grafana's grid."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

from tokenpager.monitors.boards.model import Panel

COLUMNS = 24
_HEIGHTS = {"tile": 4, "chart": 8, "stack": 8, "table": 8, "timeline": 8, "heatmap": 9}


@dataclass(frozen=True)
class Place:
    x: int
    y: int
    w: int
    h: int


def placed(panels: Sequence[Panel], top: int) -> Iterator[tuple[Panel, Place]]:
    """In order, widened to fill each line, so that a panel which an engine lacks leaves no hole."""
    for line in _lines(panels):
        height, wanted, x = _height(line[0]), sum(panel.width for panel in line), 0
        for index, panel in enumerate(line, 1):
            right = COLUMNS * sum(earlier.width for earlier in line[:index]) // wanted
            yield panel, Place(x, top, right - x, height)
            x = right
        top += height


def _height(panel: Panel) -> int:
    return panel.height or _HEIGHTS[panel.kind]


def _lines(panels: Sequence[Panel]) -> list[list[Panel]]:
    lines: list[list[Panel]] = []
    for panel in panels:
        last = lines[-1] if lines else []
        if last and _height(last[0]) == _height(panel) and sum(p.width for p in last) + panel.width <= COLUMNS:
            last.append(panel)
        else:
            lines.append([panel])
    # Two and two looks better than three and one.
    for above, below in pairwise(lines):
        if len(below) == 1 and len(above) > 2 and _height(above[0]) == _height(below[0]) and below[0].width < 12:
            below.insert(0, above.pop())
    return lines
