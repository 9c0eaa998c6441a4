"""Signals in a scrape, and which exporter it comes from."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation

from tokenpager.live.scrape.text import Sample, Scrape
from tokenpager.model import Engine, Layout, Signal, Source
from tokenpager.signals import resolve


@dataclass(frozen=True)
class Reading:
    """The series of one source that pass its matchers."""

    source: Source
    name: str  # as scraped
    samples: Sequence[Sample]

    def layouts(self) -> set[Layout]:
        """The edges of each histogram among `_bucket` samples, without +Inf."""
        edges: dict[frozenset[tuple[str, str]], set[Decimal]] = {}
        for sample in self.samples:
            if (edge := _edge(sample)) is not None:
                edges.setdefault(frozenset(pair for pair in sample.labels.items() if pair[0] != "le"), set()).add(edge)
        return {tuple(sorted(found)) for found in edges.values()}


def readings_of(scrape: Scrape, engine: Engine, signal: str, suffix: str = "") -> list[Reading]:
    """Each source of the signal that the scrape has, preferred first."""
    found = []
    for source in engine.sources.get(signal, ()):
        spelled = {
            name: samples for name in source.spellings(suffix) if (samples := _samples(scrape, name, source, engine))
        }
        if spelled:
            found.append(Reading(source, next(iter(spelled)), [s for samples in spelled.values() for s in samples]))
    return found


def signal_value(
    scrape: Scrape,
    engine: Engine,
    signal: Signal,
    suffix: str = "",
    *,
    model: str | None = None,
    le: Decimal | None = None,
) -> float | None:
    """One number for the whole server or for one model, or None when the scrape does not have it.

    A histogram takes the suffix `_count`, `_sum`, or `_bucket` with `le`.
    """
    label = resolve.own_model_label(engine, scrape.model_label)

    def wanted(reading: Reading) -> Iterable[resolve.Series]:
        return (
            (sample.labels, [sample.value])
            for sample in reading.samples
            if resolve.is_valid(reading.source, sample.value)
            and (model is None or sample.labels.get(label, model) == model)
            and (le is None or _edge(sample) == le)
        )

    readings = readings_of(scrape, engine, signal.name, suffix)
    values = resolve.combine(signal, [(reading.source, wanted(reading)) for reading in readings])
    return values[0] if values else None


def models_of(scrape: Scrape, engine: Engine) -> tuple[str, ...]:
    """The values of the model label on the engine's own metrics."""
    label = resolve.own_model_label(engine, scrape.model_label)
    own = (sample for name in _evidence(scrape, engine) for sample in scrape.series.get(name, ()))
    return tuple(sorted({sample.labels[label] for sample in own if sample.labels.get(label)}))


def detect_engines(scrape: Scrape, engines: Iterable[Engine]) -> list[Engine]:
    """The exporters whose metrics are here, the one that explains most first. A router is no engine."""
    found = [(_evidence(scrape, engine), engine) for engine in engines if not is_router(scrape, engine)]
    detected, explained = [], set[str]()
    for evidence, engine in sorted(found, key=lambda pair: -sum(pair[0].values())):
        # Exporters share names, such as those that others took from vLLM.
        if not explained.issuperset(evidence):
            detected.append(engine)
            explained.update(evidence)
    return detected


def is_router(scrape: Scrape, engine: Engine) -> bool:
    if not engine.router_label:
        return False
    own = (sample for name, samples in scrape.series.items() if is_own(name, engine) for sample in samples)
    return any(_from_router(sample, scrape, engine) for sample in own) and not models_of(scrape, engine)


def is_own(name: str, engine: Engine) -> bool:
    return bare_name(name, engine) is not None


def bare_name(name: str, engine: Engine) -> str | None:
    """What follows the engine's prefix in any spelling, or None for a name without it."""
    prefixes = (engine.prefix, engine.prefix.replace(":", "_")) if engine.prefix else ()
    starts = (outer + prefix for outer in ("", *engine.outer_prefixes) for prefix in prefixes)
    return next((name.removeprefix(start) for start in starts if name.startswith(start)), None)


def _evidence(scrape: Scrape, engine: Engine) -> Mapping[str, int]:
    """The scrape's names that speak for the exporter. Being a source, and matching its labels, each count for more."""
    weights = {name: 1 for name in (*scrape.series, *scrape.types) if is_own(name, engine)}
    label = resolve.own_model_label(engine, scrape.model_label)

    def is_generic(name: str) -> bool:
        return engine.has_model and not is_own(name, engine)

    for source in (source for sources in engine.sources.values() for source in sources):
        # Without the prefix or the model label, a name such as http_requests_total may be anybody's.
        if source.has_model or (source.metric.startswith(engine.prefix) and not engine.has_model):
            for name in (name for suffix in ("", "_count", "_sum", "_bucket") for name in source.spellings(suffix)):
                found = _samples(scrape, name, source, engine)
                if found and (not is_generic(name) or any(label in sample.labels for sample in found)):
                    weights[name] = 2 + len(source.matchers)
    return weights


def _samples(scrape: Scrape, name: str, source: Source, engine: Engine) -> list[Sample]:
    listed = scrape.series.get(name, ())
    return [s for s in listed if resolve.matches(s.labels, source.matchers) and not _from_router(s, scrape, engine)]


def _from_router(sample: Sample, scrape: Scrape, engine: Engine) -> bool:
    label = resolve.own_model_label(engine, scrape.model_label)
    return engine.router_label in sample.labels and label not in sample.labels


def _edge(sample: Sample) -> Decimal | None:
    try:
        edge = Decimal(sample.labels.get("le", ""))
    except InvalidOperation:
        return None
    return edge if edge.is_finite() and abs(edge.adjusted()) < 30 else None
