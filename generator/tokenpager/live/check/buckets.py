"""A scrape's bucket edges, against the catalogue's and against the SLOs'."""

from collections.abc import Iterator, Mapping, Sequence
from decimal import Decimal

from tokenpager.live.scrape import Scrape, readings_of
from tokenpager.model import Engine, Finding, Layout, Signal, Slo, Source
from tokenpager.units import number

_MOST_EDGES_SHOWN = 120


def layouts_of(scrape: Scrape, engine: Engine, signals: Mapping[str, Signal]) -> dict[str, set[Layout]]:
    """For each histogram signal that is there, its layouts: one, unless the scrape joins several servers."""
    readings = {
        name: readings_of(scrape, engine, name, "_bucket")
        for name, signal in signals.items()
        if signal.type == "histogram"
    }
    return {name: found[0].layouts() for name, found in readings.items() if found}


def overridden(layouts: Mapping[str, set[Layout]], engine: Engine) -> dict[str, Layout]:
    """The histograms whose edges no known release has."""
    return {
        signal: layout
        for signal, found in layouts.items()
        for layout in sorted(found)
        if any(source.layouts for source in engine.sources[signal])
        and not any(_fits(layout, source) for source in engine.sources[signal])
    }


def changed_buckets(
    layouts: Mapping[str, set[Layout]], engine: Engine, declared: Mapping[str, Sequence[Decimal]]
) -> Iterator[Finding]:
    for signal, layout in overridden(layouts, engine).items():
        fix = f"give the target `buckets: {{{signal}: [{listed(layout)}]}}`, so that SLOs are checked against them"
        if signal in declared:
            evidence = f"against the spec's buckets, {difference(declared[signal], layout)}"
            yield Finding("buckets-changed", "warning", signal, evidence, fix)
        else:
            evidence = f"no known {engine.title} release has these edges; quantiles still work"
            yield Finding("buckets-changed", "info", signal, evidence, fix)


def lost_slo_edges(layouts: Mapping[str, set[Layout]], slos: Sequence[Slo]) -> Iterator[Finding]:
    for slo in slos:
        edge = slo.threshold
        lacking = [layout for layout in sorted(layouts.get(slo.signal.name, ())) if edge not in layout]
        if edge is not None and lacking:
            nearest = [e for e in lacking[0] if e < edge][-1:] + [e for e in lacking[0] if e > edge][:1]
            yield Finding(
                "slo-edge-gone",
                "error",
                slo.name,
                f"{slo.signal.name} has no bucket edge at {number(edge)}, so the SLO ({slo.description}) "
                f"cannot be computed; nearest edges: {listed(nearest)}",
                "add that edge to the server's buckets, or list its edges under the target's `buckets` "
                "and move the SLO's `under` to one of them",
            )


def difference(old: Sequence[Decimal], new: Sequence[Decimal]) -> str:
    changes = (("lost", sorted(set(old) - set(new))), ("gained", sorted(set(new) - set(old))))
    return "it " + " and ".join(f"{verb} the edges {listed(edges)}" for verb, edges in changes if edges)


def listed(edges: Sequence[Decimal]) -> str:
    return ", ".join(map(number, edges[:_MOST_EDGES_SHOWN])) + (", ..." if len(edges) > _MOST_EDGES_SHOWN else "")


def _fits(layout: Layout, source: Source) -> bool:
    return source.edges_vary or layout in source.layouts
