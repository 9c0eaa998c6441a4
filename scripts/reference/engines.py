"""What each exporter in the catalogue has, and why it lacks the rest."""

from collections.abc import Iterator, Mapping, Sequence

from packaging.version import Version

from scripts.reference.markdown import document, table
from tokenpager.catalogue import load_catalogue
from tokenpager.model import Engine, Signal, Source

_NEWEST = "9999999"


def page() -> str:
    catalogue = load_catalogue()
    exporters = sorted(catalogue.engines.values(), key=lambda exporter: (exporter.kind, -len(exporter.sources)))
    engines, gateways = ([each for each in exporters if each.kind == kind] for kind in ("engine", "gateway"))
    switches = ((e.title, f"`{e.name}`", f"`:{e.port}{e.metrics_path}`", e.switch) for e in exporters)
    return document(
        "Reference: engines and their signals",
        "[Engines](../engines.md) says what has been run, and what to watch out for.",
        table(("Program", "Name in the spec", "Metrics are at", "If they are missing"), switches),
        "[Servers with no metrics](../no-metrics.md) are "
        + " and ".join(f"`{name}`" for name in catalogue.synthetic)
        + ".",
        "## Signals",
        "A version is the first or last release that we have read with the signal. We have not read every release.",
        _matrix(catalogue.signals_of(engines[0]), engines),
        "## Gateway signals",
        _matrix(catalogue.signals_of(gateways[0]), gateways),
        "## GPU signals",
        _matrix(catalogue.gpu_signals, list(catalogue.gpu_exporters.values())),
        *(block for engine in exporters for block in _metrics(engine, catalogue.signals)),
    )


def _matrix(signals: Mapping[str, Signal], exporters: Sequence[Engine]) -> str:
    rows = (
        (f"`{name}`", signal.description or signal.title, *(_has(each.sources.get(name, ())) for each in exporters))
        for name, signal in signals.items()
    )
    return table(("Signal", "Meaning", *(exporter.title for exporter in exporters)), rows)


def _has(sources: Sequence[Source]) -> str:
    """The releases that have any of the sources, with those that overlap joined."""
    spans: list[tuple[str | None, str | None]] = []
    for source in sorted(sources, key=lambda source: Version(source.since or "0")):
        if spans and Version(source.since or "0") <= Version(spans[-1][1] or _NEWEST):
            until = max(spans[-1][1], source.until, key=lambda release: Version(release or _NEWEST))
            spans[-1] = (spans[-1][0], until)
        else:
            spans.append((source.since, source.until))
    return "; ".join(_releases(*span) or "yes" for span in spans) or "no"


def _releases(since: str | None, until: str | None) -> str:
    if until:
        return f"{since or 'up'} to {until}"
    return f"{since}+" if since else ""


def _metrics(engine: Engine, signals: Mapping[str, Signal]) -> Iterator[str]:
    def described(source: Source) -> str:
        notes = "; ".join(
            filter(None, (_releases(source.since, source.until), source.needs and f"needs {source.needs}"))
        )
        return f"`{source.metric}`" + (f" ({notes})" if notes else "")

    def row(name: str) -> tuple[str, str]:
        found = ", ".join(dict.fromkeys(map(described, engine.sources.get(name, ()))))
        return f"`{name}`", found or f"None: {engine.lacks[name]}"

    yield f"## {engine.title}"
    yield table(("Signal", "Read from"), (row(name) for name in signals if name in (*engine.sources, *engine.lacks)))
