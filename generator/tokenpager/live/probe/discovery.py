"""A selector target's replicas and their addresses, from the Prometheus that scrapes them."""

import time
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import replace
from urllib.parse import parse_qs, urlsplit

from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import UserError
from tokenpager.live.probe.target import ProbeTarget, Replica
from tokenpager.promql import Expr, by, present, select
from tokenpager.signals.query import Reader
from tokenpager.units import server_url

# The list of scrape targets can be tens of megabytes, so it is read only for new replicas, and this often.
ADDRESS_SECONDS = 300
_TARGET = ("job", "instance")

Labels = Mapping[str, str]
ScrapeTargets = dict[tuple[str, ...], list[tuple[Labels, str]]]  # by job and instance: labels and scrape URL


class Discovery:
    def __init__(self, probed: ProbeTarget) -> None:
        self._probed = probed
        labels = probed.plan.labels
        self._identity = (labels.replica, *labels.group_by)
        self._kept = (*self._identity, *_TARGET)
        self._scrape_urls: dict[tuple[str, ...], str | None] = {}
        self._addresses_due = 0.0

    def replicas(self, prometheus: Prometheus) -> list[Replica]:
        """Raises UserError when Prometheus gives no answer."""
        found: dict[tuple[str, ...], Labels] = {}
        for query in self._queries():
            rows = [series.labels for series in prometheus.query(by("group", self._kept, query))]
            for labels in sorted(rows, key=lambda row: _values(row, self._kept)):
                found.setdefault(_values(labels, self._identity), labels)
        wanted = {_values(labels, self._kept): labels for labels in found.values()}
        if wanted.keys() - self._scrape_urls.keys() or time.monotonic() >= self._addresses_due:
            self._addresses_due = time.monotonic() + ADDRESS_SECONDS
            scraped = _scrape_targets(prometheus)
            self._scrape_urls = {
                key: _scrape_url(labels, scraped) or self._scrape_urls.get(key) for key, labels in wanted.items()
            }
        return [replica for labels in found.values() if (replica := self._replica(labels))]

    def _queries(self) -> Iterator[Expr]:
        """Replicas that export the engine's metrics, then those whose metrics are off or broken."""
        target, labels = self._probed.target, self._probed.plan.labels
        scope = (*target.matchers, present(labels.replica))
        reader = Reader(target.engine, self._probed.plan.catalogue.signals, labels.model, tuple(self._identity), scope)
        yield reader.present(fewest=2)
        scraped: Expr = select("up", *scope)
        if routers := reader.routers():
            scraped = scraped.unless(routers).on(*self._identity)
        yield scraped

    def _replica(self, labels: Labels) -> Replica | None:
        name, scrape = labels[self._identity[0]], self._probed.scrape
        try:
            if scrape_url := self._scrape_urls.get(_values(labels, self._kept)):
                return self._as_scraped(name, scrape_url, labels)
            address = labels.get("instance", name)
            url = server_url(address if "://" in address else f"{scrape.get('scheme', 'http')}://{address}")
            if not urlsplit(url).port and not urlsplit(url).path and "://" not in address:
                url += f":{self._probed.target.engine.port}"
            return self._probed.replica(name, url, labels)
        except ValueError:
            # It is left without a verdict, which ProbeDown reports.
            return None

    def _as_scraped(self, name: str, scrape_url: str, labels: Labels) -> Replica:
        parts = urlsplit(scrape_url)
        host = f"{parts.scheme}://{parts.netloc}"
        root = server_url(host + parts.path)
        if urlsplit(root).path == parts.path.rstrip("/"):
            root = server_url(host)
        replica = self._probed.replica(name, root, labels)
        path = self._probed.scrape.get("metrics_path", parts.path.removeprefix(urlsplit(root).path))
        return replace(replica, metrics_path=path, params=replica.params or parse_qs(parts.query))


def _scrape_targets(prometheus: Prometheus) -> ScrapeTargets:
    """Empty on a long-term store, unless it scrapes for itself."""
    scraped: ScrapeTargets = {}
    with suppress(UserError, KeyError, TypeError, AttributeError):
        for entry in prometheus.api("targets", {"state": "active"})["activeTargets"]:
            scraped.setdefault(_values(entry["labels"], _TARGET), []).append((entry["labels"], str(entry["scrapeUrl"])))
    return scraped


def _scrape_url(labels: Labels, scraped: ScrapeTargets) -> str | None:
    """A series may have labels that its scrape target lacks: external ones, or the exporter's own."""
    candidates = scraped.get(_values(labels, _TARGET), ())
    return next((url for own, url in candidates if all(own.get(k, v) == v for k, v in labels.items())), None)


def _values(labels: Labels, names: tuple[str, ...]) -> tuple[str, ...]:
    return tuple(labels.get(name, "") for name in names)
