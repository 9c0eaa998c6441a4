"""Measured figures as people read them: three digits at most."""

import textwrap
from collections.abc import Sequence
from datetime import UTC, datetime

from tokenpager.live.history.period import Window

_WIDTH = 110


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{float(f'{value:.3g}' if abs(value) >= 1 else f'{value:.2g}'):g}"


def seconds(value: float) -> str:
    if abs(value) < 0.9995:
        return f"{round(value * 1000, None if abs(value) >= 0.01 else 1) or 0:g} ms"
    return f"{figure(value)} s" if abs(value) < 180 else f"{figure(value / 60)} min"


def share(value: float) -> str:
    if 0.995 <= value < 1:
        return "over 99%"
    return f"{value:.0%}" if value >= 0.095 or value <= 0 else f"{float(f'{value * 100:.2g}'):g}%"


def clock(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%H:%M:%S")


def span(window: Window) -> str:
    return f"from {clock(window.start)} to {clock(window.end)}"


def some(names: Sequence[str]) -> str:
    return ", ".join(names[:3]) + (f" and {len(names) - 3} more" if len(names) > 3 else "")


def wrapped(text: str, indent: int, heading: str = "") -> str:
    """The heading stands in the first line's indent. Flags and commands are never broken within a word."""
    first, later = heading.ljust(indent), " " * indent
    return textwrap.TextWrapper(_WIDTH, first, later, break_on_hyphens=False, break_long_words=False).fill(text)
