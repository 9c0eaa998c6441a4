"""Grafana's ids for our units."""

from tokenpager.render.grafana.text import plain

_IDS = {
    "seconds": "s",
    "milliseconds": "ms",
    "tokens": "short",
    "requests": "short",
    "count": "short",
    "ratio": "percentunit",
    "bytes": "bytes",
    "watts": "watt",
    "joules": "joule",
    "celsius": "celsius",
    "hertz": "hertz",
    "times": "suffix:x",
    "tokens/J": "suffix:tok/J",
    "tokens/s": "suffix:tok/s",
    "requests/s": "reqps",
    "bytes/s": "binBps",
    "joules/s": "watt",
    "seconds/s": "suffix:s/s",
    "milliseconds/s": "suffix:ms/s",
}


def unit_id(unit: str, currency: str) -> str:
    if unit == "money":
        return "currencyUSD" if currency == "USD" else f"suffix:{plain(currency)}"
    return _IDS.get(unit, "suffix:/s")
