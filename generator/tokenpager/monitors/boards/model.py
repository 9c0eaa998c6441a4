"""What a board is, without Grafana's vocabulary."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal

from tokenpager.promql import Expr, Selector

Kind = Literal["tile", "chart", "stack", "heatmap", "timeline", "table"]
Tone = Literal["plain", "good", "neutral", "notice", "warning", "bad"]
# Who must export something before a panel can have data.
Origin = Literal["engine", "gpus", "probe", "canary", "alerts", "prometheus", "alertmanager"]
CELL = "${__value.raw}"  # Grafana fills this in


@dataclass(frozen=True)
class Query:
    expr: Expr
    legend: str  # with {{label}} places; in a table, the heading of the value column, which is hidden when empty
    signals: tuple[str, ...] = ()  # it needs all of these, and is left out where one is lacking
    unit: str = ""  # of a table's column, when not the panel's


@dataclass(frozen=True)
class Panel:
    kind: Kind
    title: str
    unit: str  # a signal's unit, perhaps followed by /s, or one that render/grafana/units.py adds
    description: str  # what it shows, and what to do when it looks bad
    queries: tuple[Query, ...]
    no_data: str = ""  # the cause of an empty panel; worked out from the queries' signals when left out
    origin: Origin = "engine"
    width: int = 8  # at least, of 24
    height: int | None = None  # in lines of the grid; by default, the usual one of its kind
    levels: tuple[tuple[float, Tone], ...] = ()  # each tone holds from its value up
    states: Mapping[int, tuple[str, Tone]] = field(default_factory=dict)  # values shown as words
    no_data_briefly: str = ""  # for a narrow tile, which would shrink the whole cause until it is unreadable
    decimals: int | None = None
    points: int | None = None  # the most steps to divide the time range into; by default, one a pixel
    repeat: str = ""  # a variable; one copy of the panel for each selected value
    top: float | None = None  # a chart's axis reaches at least this, so that a low line looks low
    tones: Mapping[str, Tone] = field(default_factory=dict)  # of a chart's lines, by the last word of their names
    columns: tuple["Column", ...] = ()  # a table's labels that come first, in this order
    ascending: bool = False  # a table starts sorted by its first figure, from the highest unless this is set


@dataclass(frozen=True)
class Column:
    label: str
    heading: str
    link: str = ""  # with CELL in place of the cell's text
    tones: Mapping[str, Tone] = field(default_factory=dict)  # by the cell's text


@dataclass(frozen=True)
class Row:
    title: str
    panels: tuple[Panel, ...]


@dataclass(frozen=True)
class Variable:
    """The values of `label` on the series in `among`, or a number that the viewer types when there is no `among`."""

    name: str
    title: str
    label: str = ""
    among: Selector | None = None
    hidden: bool = False  # it filters nothing on this board, and is only carried to the next


@dataclass(frozen=True)
class Annotation:
    name: str
    expr: Expr
    title: str
    tags: tuple[str, ...]  # labels, each shown where a mark has it
    tone: Tone


@dataclass(frozen=True)
class Board:
    uid: str
    title: str
    description: str
    rows: tuple[Row, ...]
    variables: tuple[Variable, ...]
    annotations: tuple[Annotation, ...]
    step: int  # the finest resolution worth asking for, in seconds
    left_out: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # a panel's title -> the signals it lacks

    @property
    def panels(self) -> tuple[Panel, ...]:
        return tuple(panel for row in self.rows for panel in row.panels)
