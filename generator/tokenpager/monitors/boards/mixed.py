"""The portable set's warnings: replicas that differ make quantiles wrong, and counters that jump make rates wrong."""

from dataclasses import replace

from tokenpager.monitors.boards.model import Panel, Query
from tokenpager.monitors.boards.view import TIME_RANGE, Labels, total_over_range
from tokenpager.promql import Expr, Matcher, Selector, any_of, by, call, copy_label
from tokenpager.signals import resolve
from tokenpager.signals.query import Reader

# In one rate window. More than this are no restart.
MOST_RESETS = 1


def counters_tile(resets: Expr, engine: str) -> Panel:
    return Panel(
        "tile",
        "Counters",
        "count",
        "Jumping: a replica's counters keep falling, as several processes answer its address in turn. Its token "
        "throughput is left out, and its other rates and shares on these boards are false. When so, find it under "
        "Counter resets on the Replicas board, and follow the CountersAlternating runbook.",
        (Query(call("max", resets).above(MOST_RESETS).as_bool(), engine, ("progress",)),),
        width=3,
        states={0: ("Steady", "neutral"), 1: ("Jumping: rates are false", "bad")},
    )


def tile(reader: Reader, model: Labels) -> Panel:
    differences = [_names_differ(reader, model), *_edges_differ(reader, model)]
    verdict = any_of([*(call("group", difference) for difference in differences), call("group", reader.present()) * 0])
    return Panel(
        "tile",
        "Versions and buckets",
        "count",
        "Mixed: a model's replicas differ in metric names or bucket edges, or have differed in this time range. "
        "Quantiles and heatmaps on these boards can then be far off, while means and rates hold. Select replicas of "
        "one version and a range after the upgrade, or use the recorded boards, which stay exact.",
        (Query(verdict, reader.engine.name),),
        width=3,
        points=60,
        states={0: ("Uniform", "neutral"), 1: ("Mixed", "warning")},
    )


def _names_differ(reader: Reader, model: Labels) -> Expr:
    """Some replica lacks a name that another has, or had, among those that every release exports from its start."""
    sources = [
        (source, reader.signals[name].suffixes[-1])
        for name, aliases in reader.engine.sources.items()
        if name == "running" or (len(aliases) > 1 and not reader.signals[name].additive)
        for source in aliases
        if not source.needs and not source.lazy and source.has_model == reader.engine.has_model
    ]
    series = reader.any_source(sources)
    earlier = any_of(call("last_over_time", selector.over(TIME_RANGE)) for selector in series)
    seen = by("count", model, by("group", (*model, "__name__"), earlier))
    own = by("count", reader.replica, by("group", (*reader.replica, "__name__"), any_of(series)))
    return seen.above(by("min", model, own))


def _edges_differ(reader: Reader, model: Labels) -> list[Expr]:
    """With one layout, every edge of a histogram has as many samples as every other."""
    histograms = [
        source
        for name, aliases in reader.engine.sources.items()
        for source in aliases
        if reader.signals[name].type == "histogram" and source.metric.startswith(reader.engine.prefix)
    ]
    if not histograms:
        return []
    buckets = resolve.any_name([(source, "_bucket") for source in histograms], *reader.filters)
    if reader.engine.prefix:
        pattern = replace(next(iter(histograms)), metric=f"{reader.engine.prefix}.+").pattern("_bucket")
        buckets = Selector(
            "", (Matcher("__name__", "=~", pattern), *reader.filters), aliases=tuple(sorted(buckets.metrics()))
        )
    per_edge = by("count", (*model, "metric", "le"), copy_label(buckets, "__name__", "metric"))
    return [by("stddev", (*model, "metric"), total_over_range(per_edge)).above(0)]
