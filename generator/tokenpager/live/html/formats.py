"""Numbers and times as people read them. Units go by Grafana's ids, such as `s`, `percentunit` or `suffix:tok/s`."""

import math
from dataclasses import dataclass
from datetime import UTC, datetime


@dataclass(frozen=True)
class Unit:
    """Data rather than code, since static/charts.js labels axes by the same table."""

    sizes: tuple[tuple[float, str], ...]  # ascending, each with what follows the number
    prefix: str = ""


def _scaled(base: int, *suffixes: str, first: int = 0) -> tuple[tuple[float, str], ...]:
    return tuple((base**power, suffix) for power, suffix in enumerate(suffixes, first))


def _metric(symbol: str) -> Unit:
    return Unit(_scaled(1000, *(f" {prefix}{symbol}" for prefix in ("m", "", "k", "M", "G", "T")), first=-1))


def _binary(symbol: str) -> Unit:
    return Unit(_scaled(1024, *(f" {prefix}{symbol}" for prefix in ("", "Ki", "Mi", "Gi", "Ti"))))


_TIME = ((1e-6, " µs"), (1e-3, " ms"), (1, " s"), (60, " min"), (3600, " hours"), (86400, " days"))
_UNITS = {
    "none": Unit(((1, ""),)),
    "short": Unit(_scaled(1000, "", " K", " Mil", " Bil", " Tri")),
    "s": Unit(_TIME),
    "ms": Unit(tuple((size * 1000, suffix) for size, suffix in _TIME)),
    "percentunit": Unit(((0.01, "%"),)),
    "reqps": Unit(_scaled(1000, " req/s", "K req/s", "M req/s")),
    "cps": Unit(_scaled(1000, " c/s", "K c/s", "M c/s")),
    "bytes": _binary("B"),
    "binBps": _binary("B/s"),
    "watt": _metric("W"),
    "joule": _metric("J"),
    "hertz": _metric("Hz"),
    "celsius": Unit(((1, " °C"),)),
    "currencyUSD": Unit(_scaled(1000, "", "K", "M", "B"), prefix="$"),
}


def unit_of(name: str) -> Unit:
    """Raises KeyError for a unit that we cannot write."""
    kind, _, text = name.partition(":")
    return Unit(((1, f" {text}"),)) if kind == "suffix" else _UNITS[name]


def quantity(value: float | None, unit: str = "short", decimals: int | None = None) -> str:
    """Three significant digits unless `decimals` is given: 0.25 in `s` is "250 ms". No value is a dash."""
    if value is None or math.isnan(value):
        return "-"
    sign, known = "-" if value < 0 else "", unit_of(unit)
    if math.isinf(value):
        return f"{sign}∞"
    size, suffix = next((pair for pair in reversed(known.sizes) if pair[0] <= (abs(value) or 1)), known.sizes[0])
    scaled = abs(value) / size
    if decimals is not None:
        return f"{sign}{known.prefix}{scaled:,.{decimals}f}{suffix}"
    places = min(9, max(0, 2 - math.floor(math.log10(scaled or 1))))
    # 99.96% must not read as 100%.
    if unit == "percentunit" and 99 < scaled < 100:
        places = min(6, max(2, 1 - math.floor(math.log10(100 - scaled))))
    digits = f"{scaled:,.{places}f}"
    return f"{sign}{known.prefix}{digits.rstrip('0').rstrip('.') if places else digits}{suffix}"


def utc(at: float) -> str:
    return datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S UTC")
