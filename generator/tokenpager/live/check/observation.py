"""What a source of any kind gives `check` about one server."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from tokenpager.clients.http import Access
from tokenpager.live.scrape import Scrape
from tokenpager.model import Finding, Target

Params = Mapping[str, list[str]]


@dataclass(frozen=True)
class Address:
    """How to reach a server. `path` is its metrics route, when that is known."""

    url: str
    access: Access = field(default_factory=Access)
    timeout: float = 10
    path: str | None = None
    params: Params = field(default_factory=dict, repr=False)


@dataclass(frozen=True)
class Observation:
    name: str
    scrape: Scrape | None  # None when `findings` say why there is none
    target: Target | None = None
    version: str | None = None
    findings: tuple[Finding, ...] = ()
    address: Address | None = None  # only for a server that we can send requests to
    other_views: Mapping[str, Scrape] = field(default_factory=dict)  # by scraper, where names are spelled otherwise
