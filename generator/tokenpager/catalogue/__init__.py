"""What each exporter publishes: signals.yaml has the meanings, and every other file one exporter's sources."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from importlib.resources import files
from importlib.resources.abc import Traversable
from pathlib import PurePath
from typing import Any

from tokenpager.catalogue.schema import ExporterFile, SignalEntry, SignalsFile, SourceEntry, source_problem
from tokenpager.document import Document, parse_yaml
from tokenpager.errors import suggest
from tokenpager.fields import validate
from tokenpager.model import Engine, Signal, Source


@dataclass(frozen=True)
class Catalogue:
    signals: Mapping[str, Signal]
    engines: Mapping[str, Engine]  # gateways too: whatever a target can be
    gpu_signals: Mapping[str, Signal]
    gpu_exporters: Mapping[str, Engine]
    # Servers with no metrics. No scrape can be one's, so each joins `engines` only for a spec that uses it.
    synthetic: Mapping[str, Engine] = field(default_factory=dict)

    @property
    def gpu_exporter(self) -> Engine:
        """The one that the compose stack runs."""
        return self.gpu_exporters["dcgm"]

    def signals_of(self, exporter: Engine) -> dict[str, Signal]:
        """Those that it has, and those that it lacks though others of its kind have them."""
        if exporter.kind == "gpu":
            return dict(self.gpu_signals)
        return {name: s for name, s in self.signals.items() if exporter.kind in s.kinds or name in exporter.sources}

    def with_files(self, documents: Iterable[Document]) -> "Catalogue":
        """With more exporters, each named by its file's stem. One of the same name and kind is replaced."""
        engines, gpu_exporters, synthetic = dict(self.engines), dict(self.gpu_exporters), dict(self.synthetic)
        for document in documents:
            exporter = self._exporter(document)
            {"gpu": gpu_exporters, "synthetic": synthetic}.get(exporter.kind, engines)[exporter.name] = exporter
        return replace(self, engines=engines, gpu_exporters=gpu_exporters, synthetic=synthetic)

    def with_synthetic(self, used: Iterable[str]) -> "Catalogue":
        """A user's own engine of the same name wins."""
        joining = {name: self.synthetic[name] for name in sorted(self.synthetic.keys() & set(used))}
        return replace(self, engines={**joining, **self.engines})

    def extended(self, entries: Mapping[str, SignalEntry]) -> "Catalogue":
        """With a spec's signals added. Sources given for an engine replace the ones it had."""
        signals, engines = dict(self.signals), dict(self.engines)
        for name, entry in sorted(entries.items()):
            known = signals.get(name)
            changes = entry.model_dump(exclude={"sources"}, exclude_none=True)
            signals[name] = replace(known, **changes) if known else _signal(name, entry, custom=True)
            for engine_name, listed in entry.sources.items():
                engine = engines[engine_name]
                engines[engine_name] = replace(engine, sources={**engine.sources, name: _sources(listed, engine)})
        return replace(self, signals=signals, engines=engines)

    def _exporter(self, document: Document) -> Engine:
        if document.data is None:
            raise document.error((), "the file is empty; it needs `has_model` and `sources`")
        entry = validate(ExporterFile, document)
        self._check_signals(entry, document)
        name = exporter_name(document.name)
        values = {key: value for key, value in entry if key not in ("sources", "shared")}
        exporter = replace(Engine(name=name, sources={}, **values), title=entry.title or name)
        return replace(exporter, sources={key: _sources(listed, exporter) for key, listed in entry.sources.items()})

    def _check_signals(self, entry: ExporterFile, document: Document) -> None:
        own, others = (self.gpu_signals, self.signals) if entry.kind == "gpu" else (self.signals, self.gpu_signals)
        for section, listed in (("sources", entry.sources), ("lacks", entry.lacks)):
            for name in (name for name in listed if name not in own):
                kind = "engine" if entry.kind == "gpu" else "gpu"
                remedy = f"it needs a file with `kind: {kind}`" if name in others else suggest(name, own)
                raise document.error((section, name), f"{name}: not a signal of kind {entry.kind}; {remedy}")
        for name, sources in entry.sources.items():
            for index, source in enumerate(sources):
                if problem := source_problem(source, own[name].type):
                    raise document.error(("sources", name, index, "metric"), f"metric: {problem}")


@cache
def load_catalogue() -> Catalogue:
    """The files that come with tokenpager."""
    meanings = validate(SignalsFile, _read(files(__name__) / "signals.yaml"))
    signals, of_gateways, gpu_signals = (
        {name: _signal(name, entry) for name, entry in listed.items()}
        for listed in (meanings.signals, meanings.gateway_signals, meanings.gpu_signals)
    )
    signals |= {name: replace(signals[name], kinds=("engine", "gateway")) for name in meanings.shared_with_gateways}
    signals |= {name: replace(signal, kinds=("gateway",)) for name, signal in of_gateways.items()}
    folders = (folder for folder in files(__name__).iterdir() if folder.is_dir())
    found = (file for folder in folders for file in folder.iterdir() if file.name.endswith(".yaml"))
    return Catalogue(signals, {}, gpu_signals, {}).with_files(map(_read, sorted(found, key=lambda file: file.name)))


def exporter_name(path: str) -> str:
    return PurePath(path).stem.lower()


def _read(file: Traversable) -> Document:
    return parse_yaml(file.read_text(encoding="utf-8"), file.name)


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


def _sources(entries: Sequence[SourceEntry], exporter: Engine) -> tuple[Source, ...]:
    def source(entry: SourceEntry) -> Source:
        streams = {entry.streams_only: "true|"} if entry.streams_only else {}
        converted: dict[str, Any] = {
            "matchers": dict(sorted((entry.matchers | streams).items())),
            "counted": dict(sorted(entry.counted.items())),
            "valid": tuple(entry.valid) if entry.valid else None,
            "layouts": tuple(map(tuple, entry.buckets)),
            "repeats": tuple(entry.repeats),
            "has_model": exporter.has_model if entry.has_model is None else entry.has_model,
            "additive": any(other.additive for other in entries),
            "outer_prefixes": tuple(exporter.outer_prefixes),
        }
        return Source(**{key: value for key, value in entry if key != "buckets"} | converted)

    return tuple(map(source, entries))
