"""A gateway's counters by tenant. Its series name keys, users and addresses, so no query here returns them."""

from dataclasses import replace

from tokenpager import names
from tokenpager.model import Tenants
from tokenpager.promql import Expr, by, label_replace
from tokenpager.signals.query import Reader
from tokenpager.units import duration

# A series that has been away for longer is taken to have started again from 0.
MEMORY = 600
TOKENS = ("gateway_prompt_tokens", "gateway_generation_tokens")
# What is split by tenant: a signal and its suffix.
FIGURES = (
    ("responses", ""),
    ("errors", ""),
    ("gateway_prompt_tokens", ""),
    ("gateway_generation_tokens", ""),
    ("e2e_latency", "_sum"),
    ("e2e_latency", "_count"),
)
# An e-mail address, a key, a hash, or an IPv4 or IPv6 address, anywhere in a name.
PRIVATE = (
    r"(?s).*(@|\bsk-|[0-9a-fA-F]{32}|[0-9]{1,3}(\.[0-9]{1,3}){3}|[0-9a-fA-F]::|::[0-9a-fA-F]|([0-9a-fA-F]+:){7}).*"
)
# LiteLLM writes Python's None.
NOBODY = "(None)?"


def by_tenant(tenants: Tenants, values: Expr, labels: tuple[str, ...]) -> Expr:
    """Sums scraped series by `labels` and `names.TENANT`."""
    named = label_replace(by("sum", (*labels, tenants.label), values), names.TENANT, "$1", tenants.label, "(?s)(.*)")
    named = label_replace(named, names.TENANT, names.NO_TENANT, tenants.label, NOBODY)
    if tenants.hides_private:
        named = label_replace(named, names.TENANT, names.HIDDEN_TENANT, tenants.label, PRIVATE)
    return by("sum", (*labels, names.TENANT), named)


def rises(reader: Reader, signal: str, suffix: str, seconds: int, offset: int, watched: Expr | None = None) -> Expr:
    """Each series' rise over `seconds`. `increase` would lose its first request, and most series see few.

    A new series counts in full, but only on the hosts in `watched` if that is given.
    """

    def last(window: int, ago: int) -> Expr:
        earlier = replace(reader, exporting=None, offset=duration(ago) if ago else "")
        return earlier.series(signal, suffix, "last_over_time", duration(window))

    now, before = last(min(seconds, MEMORY), offset), last(MEMORY, offset + seconds)
    return (now - before).at_least(0).or_(now.and_(watched).on(*reader.host) if watched else now).above(0)
