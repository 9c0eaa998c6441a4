"""What a release defines and the catalogue lacks, or gets wrong."""

from collections.abc import Iterator, Sequence
from decimal import Decimal

from scripts.catalogue_audit.definitions import Definition
from tokenpager.catalogue import load_catalogue
from tokenpager.live.check.signals import known_metrics, parse_version, stem
from tokenpager.model import Engine, Signal, Source
from tokenpager.units import number

# Its ranks serve different requests, so they are added up.
_DATA_PARALLEL = "dp_rank"


def gaps(engine: Engine, version: str, found: Sequence[Definition]) -> list[str]:
    known = known_metrics(engine)
    lines = [
        f"new metric {d.name} ({d.type}; labels {', '.join(d.labels)}; {d.path}): add it to sources or unused"
        for d in found
        if stem(d.name.removeprefix(engine.prefix)) not in known
    ]
    for name, sources in engine.sources.items():
        for source in (source for source in sources if source.metric.startswith(engine.prefix)):
            family = source.metric.removesuffix("_count")
            own = [definition for definition in found if stem(definition.name) == stem(family)]
            lines += _range_gaps(source, parse_version(version), own)
            if family == source.metric:
                lines += (
                    line
                    for definition in own
                    for line in _shape_gaps(load_catalogue().signals[name], source, definition)
                )
    return list(dict.fromkeys(lines))


def _range_gaps(source: Source, version: tuple[int, ...], own: Sequence[Definition]) -> Iterator[str]:
    begun = version >= parse_version(source.since)
    ended = source.until is not None and version > parse_version(source.until)
    if not own and begun and not ended:
        yield f"{source.metric} is gone: set its `until` and add its successor, or move its `since`"
    # With matchers, `since` dates the label value rather than the metric.
    if own and not begun and not source.matchers:
        yield f"{source.metric} is older than its `since` ({source.since})"


def _shape_gaps(signal: Signal, source: Source, definition: Definition) -> Iterator[str]:
    # A gauge that only rises may stand for a counter.
    if definition.type not in ("unknown", signal.type) and (definition.type, signal.type) != ("gauge", "counter"):
        yield f"{source.metric} is a {definition.type}, and {signal.name} is a {signal.type}"
    edges = tuple(Decimal(str(edge)) for edge in definition.buckets or ())
    if edges and edges not in source.layouts:
        yield f"{source.metric} has new buckets: [{', '.join(map(number, edges))}]"
    for label in definition.labels:
        if label.endswith("_rank") and label not in (*source.repeats, _DATA_PARALLEL):
            yield f"{source.metric} has the rank label {label}: if its ranks repeat requests, add it to `repeats`"
    if "..." not in definition.labels:
        needed = [label for label, regex in {**source.matchers, **source.counted}.items() if regex]
        for label in (*needed, *filter(None, [source.breakdown]), *["model_name"] * source.has_model):
            if label not in definition.labels:
                yield f"{source.metric} has no label {label}"
