"""Which period is explained, and which earlier one it is compared with."""

import math
import re
from dataclasses import dataclass
from datetime import UTC, datetime

from tokenpager.errors import UserError

PERIOD = 30 * 60
BASELINE = 60 * 60
_YEAR_2100 = 4_102_444_800


@dataclass(frozen=True)
class Window:
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start


@dataclass(frozen=True)
class Periods:
    period: Window
    baseline: Window


def parse_time(text: str) -> float:
    """RFC 3339 or Unix seconds. Raises ValueError with the remedy."""
    text = text.strip()
    if re.fullmatch(r"[0-9]+(\.[0-9]+)?", text):
        seconds = float(text)
    else:
        try:
            moment = datetime.fromisoformat(text.upper())
        except ValueError:
            raise ValueError(f"{text} is not a time; write 2026-01-31T03:04:05Z or Unix seconds") from None
        if moment.tzinfo is None:
            raise ValueError(f"{text} has no time zone; add Z or an offset such as +01:00")
        seconds = moment.timestamp()
    if not 0 <= seconds < _YEAR_2100:
        raise ValueError(f"{text} is not between 1970 and 2100; give Unix time in seconds, not milliseconds")
    return seconds


def rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(round(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def choose(
    now: float,
    *,
    at: float | None = None,
    end: float | None = None,
    length: float = PERIOD,
    baseline_end: float | None = None,
    baseline_length: float = BASELINE,
) -> Periods:
    """An alert starts after its trouble does, so `at` is the middle of the period, which stops short at `now`."""
    if at is not None and end is not None:
        raise UserError("--at and --end both place the period; give one of them")
    for flag, moment in (("--at", at), ("--end", end)):
        # A minute allows for clocks that differ.
        if moment is not None and moment > now + 60:
            raise UserError(f"{flag} {rfc3339(moment)} is in the future (it is {rfc3339(now)}); check its time zone")
    last = at + length / 2 if at is not None else now if end is None else end
    first = math.ceil(min(last - length, now - 10))
    period = Window(first, math.ceil(min(last, now)))
    before = first if baseline_end is None else math.floor(baseline_end)
    if before > first:
        raise UserError(f"--baseline-end must not be after the period's start, {rfc3339(first)}; give an earlier time")
    return Periods(period, Window(before - baseline_length, before))
