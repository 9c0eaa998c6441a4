"""What the probe watches: targets with their settings, and their replicas."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from tokenpager import names
from tokenpager.clients.access import scrape_access
from tokenpager.clients.http import Access, bearer, read_secret
from tokenpager.model import Target
from tokenpager.plan import Plan, replica_name
from tokenpager.spec.targets import TargetProbe, TargetSpec

Sample = tuple[str, dict[str, str], float]  # a name, labels and a value


@dataclass(frozen=True)
class Replica:
    name: str  # its replica label in Prometheus
    group: tuple[tuple[str, str], ...]  # the spec's group_by labels
    url: str  # the server's root
    metrics_path: str
    params: Mapping[str, list[str]] = field(default_factory=dict)

    @property
    def key(self) -> tuple[str, ...]:
        return (self.name, *(value for _, value in self.group))


@dataclass
class ProbeTarget:
    """A target, with everything that the spec says about reaching it. A reload replaces its target and plan."""

    target: Target
    plan: Plan
    root: Path  # where relative paths start

    @property
    def entry(self) -> TargetSpec:
        return self.plan.spec.targets[self.target.name]

    @property
    def settings(self) -> TargetProbe:
        return self.entry.probe_settings

    @property
    def scrape(self) -> dict[str, Any]:
        options: dict[str, Any] = self.entry.model_dump(include={"scrape"}, exclude_none=True).get("scrape", {})
        return options

    @property
    def shares_url(self) -> bool:
        """Whether requests go through one door to any of several replicas."""
        return bool(self.settings.url and (self.entry.selector or len(self.entry.urls or ()) > 1))

    def replica(self, name: str, url: str, labels: Mapping[str, str]) -> Replica:
        group = tuple((label, labels.get(label, "")) for label in self.plan.labels.group_by)
        params = {key: list(map(str, values)) for key, values in self.scrape.get("params", {}).items()}
        return Replica(name, group, url, self.scrape.get("metrics_path", self.target.engine.metrics_path), params)

    def listed_replicas(self) -> list[Replica]:
        """Those that the spec itself names; none for a selector. The bundle's own probe spec lists `serve` as a URL."""
        urls = self.entry.urls or []
        if serve := self.entry.serve:
            urls = [f"http://127.0.0.1:{serve.port or self.target.engine.port}"]
        return [self.replica(replica_name(url), url, self.entry.labels) for url in urls]

    def api_url(self, replica: Replica) -> str:
        if not self.settings.port:
            return self.settings.url or replica.url
        parts = urlsplit(replica.url)
        host = parts.netloc.rpartition(":")[0] if parts.port else parts.netloc
        return f"{parts.scheme}://{host}:{self.settings.port}"

    def metrics_access(self) -> Access:
        return scrape_access(self.entry, self.root)

    def api_access(self) -> Access:
        """The API key wins over the scrape's credentials, which are never sent to another address."""
        access, key_file = self.metrics_access(), self.entry.api_key_file
        inherited = {} if self.settings.url or self.settings.port else access.headers
        return replace(access, headers={**inherited, **bearer(key_file and read_secret(self.root / key_file))})

    def labels(self, replica: Replica) -> dict[str, str]:
        return {**dict(replica.group), names.TARGET: self.target.name, names.PROBE_REPLICA: replica.name}
