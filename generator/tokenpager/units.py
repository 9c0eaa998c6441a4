"""Durations, percentages and addresses as people type them, and their one written form."""

import re
from decimal import Decimal
from functools import lru_cache
from urllib.parse import urlsplit

_SECONDS = {
    "w": Decimal(604800),
    "d": Decimal(86400),
    "h": Decimal(3600),
    "m": Decimal(60),
    "s": Decimal(1),
    "ms": Decimal("0.001"),
}
_PART = r"([0-9]{1,9}(?:\.[0-9]{1,9})?|\.[0-9]{1,9}) ?(ms|[wdhms])"


def parse_duration(text: object) -> Decimal:
    """Seconds. Raises ValueError with the remedy."""
    lowered = str(text).strip().lower()
    if not re.fullmatch(f"(?:{_PART} ?)+", lowered):
        raise ValueError(f"{text} is not a duration; write a number and a unit (ms, s, m, h, d or w), such as 30s")
    return sum((Decimal(amount) * _SECONDS[unit] for amount, unit in re.findall(_PART, lowered)), Decimal(0))


@lru_cache(maxsize=256)
def duration(seconds: Decimal | int) -> str:
    """The largest whole unit, as Prometheus writes it: 300ms, 90s, 5m."""
    for unit in ("d", "h", "m", "s"):
        if seconds and seconds % _SECONDS[unit] == 0:
            return f"{number(seconds / _SECONDS[unit])}{unit}"
    return f"{number(seconds * 1000)}ms" if seconds else "0s"


def parse_percent(text: object) -> Decimal:
    """A share from 0 to 1. Raises ValueError with the remedy."""
    match = re.fullmatch(r"([0-9]{1,3}(?:\.[0-9]{1,9})?) ?%", str(text).strip())
    if not match or Decimal(match[1]) > 100:
        raise ValueError(f"{text} is not a percentage; write it with its sign, such as 99.5%")
    return Decimal(match[1]) / 100


def percent(share: Decimal) -> str:
    return f"{number(share * 100)}%"


def number(value: Decimal | int | float) -> str:
    """No exponent, trailing zero or float noise."""
    return format(Decimal(str(value)).normalize(), "f")


def parse_url(text: str) -> str:
    """An http(s) URL without a trailing slash; `http://` may be left out. Raises ValueError with the remedy."""
    text = text.strip()
    try:
        parts = urlsplit(text if "://" in text else f"http://{text}")
        host, port = parts.hostname or "", parts.port
    except ValueError:
        raise ValueError("not a URL; write http://host:port") from None
    if "@" in parts.netloc:
        raise ValueError("a URL must not hold a user or password; give credentials in a file")
    if parts.query or parts.fragment:
        raise ValueError("a URL must not have a ? or # part; remove it")
    if parts.scheme not in ("http", "https") or not re.fullmatch(r"[\w.:-]+", host) or re.search(r"\s", text):
        raise ValueError(f"{text} is not an http or https URL; write http://host:port")
    host = f"[{host}]" if ":" in host else host
    return f"{parts.scheme}://{host}{f':{port}' if port else ''}{parts.path.rstrip('/')}"


def parse_listen(text: str) -> tuple[str, int]:
    """HOST:PORT, or a port on 127.0.0.1. Raises ValueError with the remedy."""
    match = re.fullmatch(r"(?:(?:\[(.+)\]|([^:]*)):)?([0-9]{1,5})", text.strip())
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{text} is not an address; write HOST:PORT, such as 0.0.0.0:9477")
    # As for Prometheus, `:9477` means every interface.
    return match[1] or match[2] or ("0.0.0.0" if match[2] == "" else "127.0.0.1"), int(match[3])


def server_url(text: str) -> str:
    """An inference server's root, however much of an API or metrics path was typed after it."""
    parts = urlsplit(parse_url(text))
    path = re.sub(r"(?i)(/v1(/(chat/completions|completions|models))?|(/prometheus)?/metrics)$", "", parts.path)
    return f"{parts.scheme}://{parts.netloc}{path}"
