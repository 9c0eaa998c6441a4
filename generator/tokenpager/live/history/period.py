"""Stretches of time, as people type them and as we write them."""

import re
from dataclasses import dataclass
from datetime import UTC, datetime

from tokenpager.errors import UserError
from tokenpager.units import parse_duration

DAY = 86400
_YEAR_2100 = 4_102_444_800


@dataclass(frozen=True)
class Window:
    start: float
    end: float

    @property
    def seconds(self) -> float:
        return self.end - self.start

    def __str__(self) -> str:
        start, end = written(self.start), written(self.end)
        return f"{start} to {end.removeprefix(start[:11])} UTC"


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


def parse_moment(text: str, now: float) -> float:
    """Also a date, which starts at midnight UTC, or how long ago: 7d, now-7d or now."""
    text = text.strip().lower()
    if text == "now":
        return now
    if re.match(r"[0-9]{4}-[0-9]{2}-[0-9]{2}[t ]", text) or re.fullmatch(r"[0-9]{9,}(\.[0-9]+)?", text):
        return parse_time(text)
    try:
        if re.fullmatch(r"[0-9]{4}-[0-9]{2}-[0-9]{2}", text):
            return parse_time(f"{text}T00:00:00Z")
        return max(now - float(parse_duration(text.removeprefix("now").removeprefix("-"))), 0)
    except ValueError:
        forms = "a date such as 2026-01-31, a time such as 2026-01-31T03:04:05Z, or how long ago, such as 7d"
        raise ValueError(f"{text} is not a time; write {forms}") from None


def between(start: float | None, end: float | None, now: float, length: float) -> Window:
    """From `--from` and `--to`. Without them, it is the `length` seconds up to now. It never ends in the future."""
    last = now if end is None else min(end, now)
    first = last - length if start is None else start
    if first >= now:
        raise UserError(f"--from {rfc3339(first)} is not in the past (it is {rfc3339(now)}); check its time zone")
    if first >= last:
        raise UserError(f"--from {rfc3339(first)} is not before --to {rfc3339(last)}; swap them, or widen the range")
    return Window(first, last)


def rfc3339(seconds: float) -> str:
    return datetime.fromtimestamp(round(seconds), UTC).strftime("%Y-%m-%dT%H:%M:%SZ")


def written(seconds: float) -> str:
    """A moment in UTC, for people."""
    return rfc3339(seconds).replace("T", " ").removesuffix("Z")


def roughly(seconds: float) -> str:
    """A length of time in at most two units, such as 2h 5m."""
    left, parts = round(seconds), list[str]()
    for unit, size in (("d", DAY), ("h", 3600), ("m", 60), ("s", 1)):
        count, left = divmod(left, size)
        if count or parts:
            parts.append(f"{count}{unit}" if count else "")
    return " ".join(parts[:2]).strip() or "0s"
