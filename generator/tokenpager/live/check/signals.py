"""Whether each signal is in a scrape, and if not, whether the server's release should have it."""

import re
from collections.abc import Mapping
from dataclasses import dataclass, replace
from difflib import SequenceMatcher
from enum import StrEnum
from itertools import islice

from tokenpager.live.scrape import Scrape, readings_of, signal_value
from tokenpager.live.scrape.readings import bare_name
from tokenpager.model import Engine, Signal, Source

# How alike two names must be to suggest a rename, and to claim one for a metric that might just be absent.
SIMILAR, NEARLY_SAME = 0.6, 0.85
_MOST_CANDIDATES = 300

Version = tuple[int, ...]


class State(StrEnum):
    OK = "ok"
    WAITING = "waiting"  # for a first finished request
    OPTIONAL = "optional"  # needs a feature or an event
    UNSUPPORTED = "unsupported"  # this engine or version never had it
    BROKEN = "broken"


@dataclass(frozen=True)
class SignalState:
    state: State
    metrics: tuple[str, ...] = ()  # as scraped
    cause: str = ""
    renamed_from: str | None = None
    renamed_to: str | None = None


def parse_version(text: str | None) -> Version:
    """The numbers of a release; empty for anything else, such as a development build."""
    match = re.fullmatch(r"v?([0-9]{1,9}(?:\.[0-9]{1,9})+)(?:\.post[0-9]+)?(?:\+.*)?", text or "")
    return tuple(map(int, match[1].split("."))) if match else ()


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


def signal_states(
    scrape: Scrape, engine: Engine, signals: Mapping[str, Signal], version: str | None
) -> dict[str, SignalState]:
    first_seen = known_metrics(engine)
    names = (bare_name(name, engine) for name in scrape.families())
    release = Release(parse_version(version), max((first_seen.get(stem(n), ()) for n in names if n), default=()))
    finished = has_finished(scrape, engine, signals)
    # A histogram with nothing in it shows that this server creates its series at start.
    eager = any(signal_value(scrape, engine, s, "_count") == 0 for s in signals.values() if s.per_request)
    survey = _Survey(scrape, engine, release, finished, finished or eager, unknown_metrics(scrape, engine))
    return {name: survey.state(signal) for name, signal in signals.items()}


def has_finished(scrape: Scrape, engine: Engine, signals: Mapping[str, Signal]) -> bool:
    """Several witnesses, so that one renamed metric does not pass for a fresh server."""
    witnesses = ["completions", "e2e_latency"]
    if all(source.lazy for source in engine.sources.get("generation_tokens", ())):
        witnesses.append("generation_tokens")
    counters = [name for name in engine.sources if signals[name].type != "gauge"]
    witnesses = [name for name in witnesses if name in counters] or counters
    values = (signal_value(scrape, engine, signals[name], signals[name].suffixes[-1]) for name in witnesses)
    return not witnesses or any(values)


def unknown_metrics(scrape: Scrape, engine: Engine) -> dict[str, bool]:
    """The engine's metrics that the catalogue has never heard of, and whether each is a histogram."""
    known = known_metrics(engine)
    return {
        name: is_histogram
        for name, is_histogram in sorted(scrape.families().items())
        if (bare := bare_name(name, engine)) and stem(bare) not in known
    }


def likeness(one: str, other: str) -> float:
    """From 0 to 1, by letters or, as words get reordered, by words."""
    words, other_words = set(one.split("_")), set(other.split("_"))
    shared = 2 * len(words & other_words) / (len(words) + len(other_words))
    return max(shared, SequenceMatcher(None, one[:100], other[:100]).ratio())


def _has_successor(retired: Source, lasting: list[Source]) -> bool:
    return any(parse_version(source.since) <= parse_version(retired.until) for source in lasting)


@dataclass(frozen=True)
class _Survey:
    scrape: Scrape
    engine: Engine
    release: Release
    finished: bool
    has_lazy_series: bool
    unknown: Mapping[str, bool]

    def state(self, signal: Signal) -> SignalState:
        if signal.name not in self.engine.sources:
            return SignalState(State.UNSUPPORTED, cause=self.engine.why_lacking(signal.name))
        parts = {suffix: readings_of(self.scrape, self.engine, signal.name, suffix) for suffix in signal.suffixes}
        if not any(parts.values()):
            absent = self._absent(signal)
            return absent if self.engine.kind == "gpu" else self._with_rename(signal, absent)
        if gone := [suffix for suffix, readings in parts.items() if not readings]:
            metric = next(readings[0].source.metric for readings in parts.values() if readings)
            return SignalState(State.BROKEN, cause=f"{metric} has no {' or '.join(gone)} series")
        suffix = signal.suffixes[-1]
        used = parts[suffix] if signal.additive else parts[suffix][:1]
        metrics = tuple(reading.name.removesuffix(suffix) for reading in used)
        value = signal_value(self.scrape, self.engine, signal, suffix)
        if value is None:
            return SignalState(State.OPTIONAL, metrics, f"{metrics[0]} has no valid value, so the feature is off")
        if signal.type == "histogram" and not value and not self.finished:
            return SignalState(State.WAITING, metrics, "no request has finished yet")
        return SignalState(State.OK, metrics)

    def _absent(self, signal: Signal) -> SignalState:
        sources = self.engine.sources[signal.name]
        # What a GPU exporter has depends on the card, the driver and its list of fields.
        if self.engine.kind == "gpu":
            needs = next((f"needs {source.needs}" for source in sources if source.needs), "is not exported")
            return SignalState(State.OPTIONAL, cause=f"{' or '.join(dict.fromkeys(s.metric for s in sources))} {needs}")
        # A source that was retired still counts when another took its place: every release then has one of them.
        lasting = [source for source in sources if not source.until]
        due = [source for source in sources if lasting and self.release.reaches(source.since)]
        due = [source for source in due if not source.until or _has_successor(source, lasting)]
        if required := [source for source in due if self._is_unconditional(source)]:
            return SignalState(State.BROKEN, cause=self._what_is_wrong(required[0], signal))
        if not self.has_lazy_series and any(source.lazy for source in due):
            return SignalState(State.WAITING, cause="no request has finished yet")
        if source := next((source for source in due or lasting if source.needs), None):
            age = "" if due else f", and {self.engine.title} {source.since} or later"
            return SignalState(State.OPTIONAL, cause=f"{source.metric} needs {source.needs}{age}")
        if due:
            return SignalState(State.OPTIONAL, cause=f"up to {due[0].optional_until}, some settings lack it")
        span = (
            f"from {lasting[-1].since}"
            if lasting
            else f"up to {max((source.until for source in sources), key=parse_version)}"
        )
        return SignalState(State.UNSUPPORTED, cause=f"{self.engine.title} has it {span}")

    def _is_unconditional(self, source: Source) -> bool:
        if source.optional_until and not self.release.is_after(source.optional_until):
            return False
        return self.has_lazy_series if source.lazy else not source.needs

    def _what_is_wrong(self, source: Source, signal: Signal) -> str:
        if any(name in self.scrape.series for name in source.spellings(signal.suffixes[0])):
            wanted = ", ".join(f'{label}=~"{regex}"' for label, regex in source.matchers.items())
            return f"{source.metric} has no series with {wanted or 'the model label'}"
        return f"{source.metric} is not exported"

    def _with_rename(self, signal: Signal, absent: SignalState) -> SignalState:
        scores = (
            (likeness(stem(old), stem(bare_name(name, self.engine) or name)), name, source.metric)
            for source in self.engine.sources[signal.name]
            if (old := bare_name(source.metric, self.engine)) and (absent.state == State.BROKEN or not source.until)
            for name, is_histogram in islice(self.unknown.items(), _MOST_CANDIDATES)
            if is_histogram == (signal.type == "histogram")
        )
        score, name, metric = max(scores, default=(0, "", ""))
        if score < (SIMILAR if absent.state == State.BROKEN else NEARLY_SAME):
            return absent
        return replace(
            absent,
            state=State.BROKEN,
            cause=f"{metric} is gone, and {name} is new",
            renamed_from=metric,
            renamed_to=name,
        )
