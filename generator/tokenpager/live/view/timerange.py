"""The `from` and `to` of Grafana's addresses."""

import re

from tokenpager.errors import UserError
from tokenpager.live.history.period import parse_time

_DAY = 86400
_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": _DAY, "w": 7 * _DAY, "M": 30 * _DAY, "y": 365 * _DAY}
LONGEST_DAYS = 400


def time_range(start: str, end: str, now: float, utc_offset: int = 0) -> tuple[int, int]:
    """`utc_offset`, in seconds, says where `now/d` finds midnight."""
    first, last = _moment("from", start, now, utc_offset), _moment("to", end, now, utc_offset)
    if first >= last:
        raise UserError(f"from ({start}) is not before to ({end}); choose an earlier start")
    if last - first > LONGEST_DAYS * _DAY:
        raise UserError(f"{start} to {end} is longer than {LONGEST_DAYS} days; choose a shorter time range")
    return first, last


def _moment(side: str, text: str, now: float, utc_offset: int) -> int:
    text = text.strip()
    if relative := re.fullmatch(r"now(?:([-+ ])([0-9]{1,6})([smhdwMy]))?(?:/([mhd]))?", text):
        sign, amount, unit, rounding = relative.groups()
        at = int(now) + (int(amount) * _SECONDS[unit] * (-1 if sign == "-" else 1) if amount else 0)
        whole = _SECONDS[rounding or "s"]
        return at - (at + utc_offset) % whole + (whole - 1 if side == "to" else 0)
    try:
        return int(parse_time(text[:-3] if re.fullmatch("[0-9]{12,13}", text) else text))
    except ValueError:
        forms = "now-1h, 2026-01-31T03:04:05Z, or Unix time in seconds or milliseconds"
        raise UserError(f"{side}: {text} is not a time; write {forms}") from None
