"""What the servers, their Prometheus and the catalogue say about a metric that a user's query names."""

import math
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from difflib import get_close_matches

from tokenpager.catalogue import Catalogue
from tokenpager.clients.prometheus import Prometheus
from tokenpager.live.check.against.selectors import Problem, names_in
from tokenpager.live.check.against.thresholds import Range
from tokenpager.live.check.contract import Contract
from tokenpager.live.check.signals import State, known_metrics, stem
from tokenpager.live.scrape import Sample, Scrape
from tokenpager.live.scrape.readings import bare_name, is_own
from tokenpager.model import Engine, Signal, Source
from tokenpager.promql import select
from tokenpager.signals.resolve import own_model_label

HISTOGRAM_PARTS = ("_bucket", "_sum", "_count")
_TYPO = 0.92  # how alike two names must be to call one a slip of the other


@dataclass(frozen=True)
class Server:
    scrape: Scrape
    contract: Contract
    engine: Engine


@dataclass(frozen=True)
class _Entry:
    engine: Engine
    signal: Signal
    source: Source


class Metrics:
    """With `prometheus`, what it stores decides. Without, a scrape only suggests what a Prometheus would store."""

    def __init__(self, servers: Sequence[Server], catalogue: Catalogue, prometheus: Prometheus | None) -> None:
        self._servers, self._prometheus = servers, prometheus
        self.is_stored = prometheus is not None
        self.model_labels = {own_model_label(server.engine, server.scrape.model_label) for server in servers}
        present = {server.engine.name: server.engine for server in servers}
        self.engines = [*present.values(), *(e for name, e in catalogue.engines.items() if name not in present)]
        self.scraped: dict[str, list[Sample]] = {}
        for name, samples in (pair for server in servers for pair in server.scrape.series.items()):
            self.scraped.setdefault(name, []).extend(samples)
        self._stored: dict[str, list[Sample]] = {}
        self._folded = {name.replace(":", "_"): name for name in self.scraped}
        self.catalogued: dict[str, list[_Entry]] = {}
        signals = {**catalogue.signals, **catalogue.gpu_signals}
        for engine in (*self.engines, *catalogue.gpu_exporters.values()):
            for signal, source in ((signals[name], s) for name, listed in engine.sources.items() for s in listed):
                for name in (name for suffix in signal.suffixes for name in source.spellings(suffix)):
                    self.catalogued.setdefault(name, []).append(_Entry(engine, signal, source))

    def samples(self, name: str) -> list[Sample]:
        if not self._prometheus:
            return self.scraped.get(name, [])
        if name not in self._stored:
            found = self._prometheus.query(select(name))
            labelled = (({k: v for k, v in series.labels.items() if k != "__name__"}, series) for series in found)
            self._stored[name] = [Sample(labels, series.value) for labels, series in labelled]
        return self._stored[name]

    def spelled_otherwise(self, name: str) -> str | None:
        """The scraped name that differs only in `:` and `_`, which depends on who scrapes."""
        return self._folded.get(name.replace(":", "_"))

    def owner(self, name: str) -> Engine | None:
        """None for another program's metric. A second colon marks somebody's recording rule."""
        if name.count(":") > 1:
            return None
        checked = {server.engine.name for server in self._servers}
        entries = self.catalogued.get(name, ())
        unprefixed = (e.engine for e in entries if e.engine.name in checked and name in self.scraped)
        return next((engine for engine in self.engines if is_own(name, engine)), None) or next(unprefixed, None)

    def is_counter(self, name: str) -> bool:
        entries = self.catalogued.get(name, ())
        return name.endswith(("_total", *HISTOGRAM_PARTS)) or any(entry.signal.type != "gauge" for entry in entries)

    def range_of(self, name: str) -> Range | None:
        for entry in self.catalogued.get(name, ())[:1]:
            if entry.signal.unit == "ratio" and entry.signal.type == "gauge":
                high = float(1 / entry.source.scale)
                # Outside `valid` lie markers for "not available", such as -1, which a query may look for.
                return Range(-math.inf if entry.source.valid else 0, high, f"{name} runs from 0 to {high:g}")
            if not entry.source.valid:
                return Range(0, math.inf, f"{name} is never negative")
        return None

    def highest_edge(self, name: str) -> float | None:
        with suppress(KeyError, ValueError):
            samples = self.samples(self.spelled_otherwise(name) or name) if self.owner(name) else ()
            return max(filter(math.isfinite, (float(sample.labels["le"]) for sample in samples)))
        return None

    def is_part_of(self, name: str, whole: str) -> bool:
        wholes = {entry.signal.name for entry in self.catalogued.get(whole, ())}
        return any(e.signal.share_of in wholes and not e.signal.additive for e in self.catalogued.get(name, ()))

    def why_absent(self, name: str, owner: Engine) -> Problem:
        what = f"{name} is not exported"
        servers = [server for server in self._servers if server.engine.name == owner.name]
        if not servers:
            return self._of_another_engine(name, owner)
        bare = bare_name(name, owner) or name
        if same := next((n for n in self.scraped if stem(bare_name(n, owner) or "") == stem(bare)), None):
            return Problem(what, rename=(name, self._in_spelling_of(name, same, owner)), is_certain=True)
        if self.spelled_otherwise(f"{name}_bucket"):
            return Problem(f"{name} is a histogram", "add _bucket, _sum or _count to its name")
        entries = [entry for entry in self.catalogued.get(name, ()) if entry.engine.name == owner.name]
        for entry, alias, new_name in ((e, *pair) for e in entries for pair in self._aliases(name, e)):
            # Only a name that was dropped is safe to replace. A newer one works after the next upgrade.
            older = "" if entry.source.until else f"{owner.title} has {name} from {entry.source.since}"
            if entry.source.until or alias.until:
                return Problem(what, older, (name, self._in_spelling_of(name, new_name, owner)), is_certain=not older)
        family = next((bare.removesuffix(part) for part in HISTOGRAM_PARTS if bare.endswith(part)), bare)
        if (advice := owner.retired.get(bare, owner.retired.get(family))) is not None:
            needed = [other for other in names_in(advice) if is_own(other, owner)]
            works = all(self.spelled_otherwise(n) or self.spelled_otherwise(f"{n}_bucket") for n in needed)
            return Problem(what if works else f"{what}, nor is its successor", f"use {advice}", is_fault=works)
        if entries:
            return _of_source(what, entries[0], servers[0].contract)
        return self._uncatalogued(name, owner, is_known=bool({stem(bare), family} & known_metrics(owner).keys()))

    def _aliases(self, name: str, entry: _Entry) -> Iterator[tuple[Source, str]]:
        """The signal's other sources that the servers have and that give the same numbers, each with its name."""
        part = next(suffix for suffix in entry.signal.suffixes if name in entry.source.spellings(suffix))
        for alias in () if entry.signal.additive else entry.engine.sources[entry.signal.name]:
            if alias.scale == entry.source.scale:
                yield from ((alias, spelling) for spelling in alias.spellings(part) if spelling in self.scraped)

    def _in_spelling_of(self, written: str, name: str, owner: Engine) -> str:
        """Without a Prometheus to ask, the user knows best whether it stores `:` or `_`."""
        if self._prometheus:
            return name
        folded = owner.prefix.replace(":", "_")
        return name.replace(folded, owner.prefix, 1) if ":" in written else name.replace(":", "_")

    def _of_another_engine(self, name: str, owner: Engine) -> Problem:
        what = f"{name} is {owner.title}'s, and no server here runs {owner.title}"
        states = {signal: state.metrics for signal, state in self._servers[0].contract.signals.items()}
        for entry in self.catalogued.get(name, ())[:1]:
            part = next(suffix for suffix in entry.signal.suffixes if name in entry.source.spellings(suffix))
            for metric in states.get(entry.signal.name, ())[:1]:
                return Problem(what, f"if it is meant for this server, the nearest metric is {metric}{part}")
        return Problem(what, f"check it against a {owner.title} server")

    def _uncatalogued(self, name: str, owner: Engine, is_known: bool) -> Problem:
        if is_known:
            what = f"{name} is not exported: it needs a feature, an event or another {owner.title} release"
            return Problem(what, is_fault=False)
        own = (other for other in self.scraped if is_own(other, owner))
        if nearest := get_close_matches(name[:200], list(own), 1, _TYPO):
            return Problem(f"{name} is not exported", f"did you mean {nearest[0]}?")
        what = f"{name} is not here, and not known as {owner.title}'s own: a router, plugin or rule may provide it"
        return Problem(what, is_fault=False)


def _of_source(what: str, entry: _Entry, contract: Contract) -> Problem:
    found = contract.signals.get(entry.signal.name)
    if found and found.renamed_to:
        return Problem(what, f"{found.renamed_to} is new here; use it if it means the same")
    if found and found.state in (State.BROKEN, State.UNSUPPORTED):
        return Problem(f"{what}: {found.cause}", "there is no replacement on this server")
    if found and found.state != State.OK:
        return Problem(f"{what}: {found.cause}", is_fault=False)
    if entry.source.needs:
        return Problem(f"{what}: it needs {entry.source.needs}", is_fault=False)
    return Problem(what, "there is no replacement on this server")
