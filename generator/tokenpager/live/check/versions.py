"""Which release a scrape comes from, as far as the server says or its metric names show."""

import re
from dataclasses import dataclass

from tokenpager.clients.http import Http
from tokenpager.errors import UserError
from tokenpager.live.scrape import Scrape
from tokenpager.live.scrape.readings import bare_name
from tokenpager.model import Engine, Source

Version = tuple[int, ...]


def parse_version(text: str | None) -> Version:
    """The numbers of a release; empty for anything else, such as a development build."""
    match = re.fullmatch(r"v?([0-9]{1,9}(?:\.[0-9]{1,9})+)(?:\.post[0-9]+)?(?:\+.*)?", text or "")
    return tuple(map(int, match[1].split("."))) if match else ()


def ask_version(http: Http, engine: Engine) -> str | None:
    """What the server says, or None."""
    for path, key in engine.version_routes.items():
        try:
            reply = http.request("GET", path, max_bytes=2**22)
            body = reply.json() if reply.status == 200 else None
        except UserError:
            continue
        if isinstance(body, dict) and isinstance(body.get(key), str):
            return str(body[key])[:100]
    return None


@dataclass(frozen=True)
class Release:
    stated: Version
    newest_metric: Version  # the latest `since` among the metrics seen

    def reaches(self, version: str | None) -> bool:
        """Whether it is surely that release or a later one.

        A `since` is the first sampled release with a metric, which may have come a little earlier. So seeing the metric
        proves only the samples before it.
        """
        wanted = parse_version(version)
        return not wanted or self.newest_metric > wanted or self.stated >= wanted

    def is_after(self, version: str) -> bool:
        return self.reaches(version) and max(self.stated, self.newest_metric) > parse_version(version)


def release_of(scrape: Scrape, engine: Engine, stated: str | None) -> Release:
    first_seen = known_metrics(engine)
    names = (bare_name(name, engine) for name in scrape.families())
    newest = max((first_seen.get(stem(name), ()) for name in names if name), default=())
    return Release(parse_version(stated), newest)


def known_metrics(engine: Engine) -> dict[str, Version]:
    """The `stem` of every metric in the catalogue, without the engine's prefix, and the first release that has it."""
    known = {stem(name): parse_version(since) for since, names in engine.unused.items() for name in names}
    sources: list[Source] = [source for listed in engine.sources.values() for source in listed]
    for source in sorted(sources, key=lambda source: parse_version(source.since), reverse=True):
        if name := bare_name(source.metric, engine):
            known[stem(name)] = parse_version(source.since)
    return known


def stem(name: str) -> str:
    """Ray drops `_total` from counters, so names are compared without it."""
    return name.removesuffix("_total")
