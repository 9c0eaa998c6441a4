"""What each engine exports: signals.yaml has the meanings, and every other file one exporter's sources."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

from tokenpager.catalogue.schema import EngineFile, SignalEntry, SignalsFile, SourceEntry
from tokenpager.document import parse_yaml
from tokenpager.fields import SectionT, validate
from tokenpager.model import Engine, Signal, Source


@dataclass(frozen=True)
class Catalogue:
    signals: Mapping[str, Signal]
    engines: Mapping[str, Engine]
    gpu_signals: Mapping[str, Signal]
    gpu_exporter: Engine

    def extended(self, entries: Mapping[str, SignalEntry]) -> "Catalogue":
        """With a spec's signals added. Sources given for an engine replace the ones it had."""
        signals, engines = dict(self.signals), dict(self.engines)
        for name, entry in sorted(entries.items()):
            known = signals.get(name)
            changes = entry.model_dump(exclude={"sources"}, exclude_none=True)
            signals[name] = replace(known, **changes) if known else _signal(name, entry, custom=True)
            for engine_name, listed in entry.sources.items():
                engine = engines[engine_name]
                sources = tuple(_source(source, engine.has_model) for source in listed)
                engines[engine_name] = replace(engine, sources={**engine.sources, name: sources})
        return replace(self, signals=signals, engines=engines)


@cache
def load_catalogue() -> Catalogue:
    meanings = _read("signals", SignalsFile)
    stems = sorted(file.name.removesuffix(".yaml") for file in (files(__name__) / "engines").iterdir())
    return Catalogue(
        signals={name: _signal(name, entry) for name, entry in meanings.signals.items()},
        engines={name: _engine("engines", name) for name in stems},
        gpu_signals={name: _signal(name, entry) for name, entry in meanings.gpu_signals.items()},
        gpu_exporter=_engine("gpus", "dcgm"),
    )


def _read(stem: str, schema: type[SectionT]) -> SectionT:
    name = f"{stem}.yaml"
    return validate(schema, parse_yaml((files(__name__) / name).read_text(encoding="utf-8"), name))


def _engine(folder: str, name: str) -> Engine:
    entry = _read(f"{folder}/{name}", EngineFile)
    sources = {
        signal: tuple(_source(source, entry.has_model) for source in listed) for signal, listed in entry.sources.items()
    }
    return Engine(name=name, sources=sources, **entry.model_dump(exclude={"sources", "shared"}))


def _signal(name: str, entry: SignalEntry, custom: bool = False) -> Signal:
    unit = entry.unit or "count"
    return Signal(
        name=name,
        type=entry.type or "gauge",
        title=entry.title or name.replace("_", " ").capitalize(),
        unit=unit,
        description=entry.description or "",
        combine=entry.combine or ("sum" if unit in ("tokens", "requests", "count", "bytes", "watts") else "max"),
        breakdown=entry.breakdown,
        share_of=entry.share_of,
        additive=bool(entry.additive),
        per_request=bool(entry.per_request),
        custom=custom,
    )


def _source(entry: SourceEntry, engine_has_model: bool) -> Source:
    return Source(
        metric=entry.metric,
        matchers=dict(sorted(entry.matchers.items())),
        counted=dict(sorted(entry.counted.items())),
        scale=entry.scale,
        valid=(entry.valid[0], entry.valid[1]) if entry.valid else None,
        layouts=tuple(map(tuple, entry.buckets)),
        repeats=tuple(entry.repeats),
        has_model=engine_has_model if entry.has_model is None else entry.has_model,
        breakdown=entry.breakdown,
        since=entry.since,
        until=entry.until,
        needs=entry.needs,
        optional_until=entry.optional_until,
        lazy=entry.lazy,
        edges_vary=entry.edges_vary,
    )
