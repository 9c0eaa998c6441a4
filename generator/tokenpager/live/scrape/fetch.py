"""Asking a server for its metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from tokenpager.clients.http import Http, Reply
from tokenpager.document import decode
from tokenpager.errors import Unreachable
from tokenpager.live.scrape.text import MAX_SCRAPE_BYTES, Scrape, parse_scrape

# What each scraper sends. prometheus_client 0.23 to 0.26 folds colons for some of them and not for others.
ACCEPT_HEADERS = {
    "Prometheus 2": "application/openmetrics-text;version=1.0.0,application/openmetrics-text;version=0.0.1;q=0.75,"
    "text/plain;version=0.0.4;q=0.5,*/*;q=0.1",
    "Prometheus 3": "application/openmetrics-text;version=1.0.0;escaping=allow-utf-8;q=0.6,"
    "application/openmetrics-text;version=0.0.1;q=0.5,text/plain;version=1.0.0;escaping=allow-utf-8;q=0.4,"
    "text/plain;version=0.0.4;q=0.3,*/*;q=0.2",
}

_FIXES = {
    400: "a llama.cpp router wants ?model=NAME after /metrics",
    401: "give the server's API key with --api-key-file, TOKENPAGER_API_KEY or the target's api_key_file",
    403: "give the server's API key with --api-key-file, TOKENPAGER_API_KEY or the target's api_key_file",
    404: "check the address, and that metrics are switched on",
    501: "metrics are switched off",
    503: "the server is still loading its model, or overloaded; try again shortly",
}


class NoMetrics(Unreachable):
    """The server answered, with a status other than 200."""

    def __init__(self, reply: Reply) -> None:
        fix = _FIXES.get(reply.status, "the server's log says why")
        if 300 <= reply.status < 400:
            fix = "a redirect, often to a login page; use the engine's own address"
        super().__init__(f"{reply.url}: HTTP {reply.status}; {fix}")
        self.status = reply.status

    @property
    def switched_off(self) -> bool:
        """SGLang has no such route without its switch, and llama.cpp says "not implemented"."""
        return self.status in (404, 501)


def fetch_scrape(
    http: Http, path: str = "/metrics", params: Mapping[str, Sequence[str]] | None = None, accept: str = "*/*"
) -> Scrape:
    """Raises Unreachable (NoMetrics and TimedOut among them) or BadScrape."""
    reply = _get(http, path, params, accept)
    scrape = parse_scrape(decode(reply.body, reply.url), reply.url)
    return replace(scrape, content_type=reply.headers.get("content-type", ""))


def fetch_page(
    http: Http, path: str = "/metrics", params: Mapping[str, Sequence[str]] | None = None, accept: str = "*/*"
) -> tuple[str, str]:
    """The text, and its URL without secrets."""
    reply = _get(http, path, params, accept)
    return decode(reply.body, reply.url), reply.url


def _get(http: Http, path: str, params: Mapping[str, Sequence[str]] | None, accept: str) -> Reply:
    options: dict[str, Any] = {"params": params or None, "headers": {"Accept": accept}}
    reply = http.request("GET", path, timeout=None, max_bytes=MAX_SCRAPE_BYTES, **options)
    # In early vLLM, /metrics is a mounted application, which redirects to itself with a slash.
    if reply.status in (307, 308) and reply.headers.get("location", "").partition("?")[0].endswith(f"{path}/"):
        reply = http.request("GET", f"{path}/", timeout=None, max_bytes=MAX_SCRAPE_BYTES, **options)
    if reply.status != 200:
        raise NoMetrics(reply)
    return reply
