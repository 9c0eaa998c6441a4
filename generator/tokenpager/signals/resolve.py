"""The rules for reading a signal, which recording rules, dashboards, scrapes and history all follow.

1. Select each source's series under all of its spellings.
2. Drop the values outside its `valid` range, and take series that it does not count as 0.
3. Keep the highest of the series that repeat each other, which are ranks and spellings. Then scale.
4. On each replica, use the first source that has a value, or add them all if the signal is `additive`.
"""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from statistics import fmean

from tokenpager import names
from tokenpager.model import Engine, Signal, Source
from tokenpager.promql import Matcher, Selector, equals, escape_regex, one_of, present, select_any
from tokenpager.units import number

Values = Sequence[float | None]  # one for each step; a scrape has a single step
Series = tuple[Mapping[str, str], Values]

_COMBINE: Mapping[str, Callable[[list[float]], float]] = {"sum": math.fsum, "max": max, "avg": fmean}


def selector(engine: Engine, source: Source, suffix: str, filters: Iterable[Matcher], model_label: str) -> Selector:
    """Every spelling at once. Of the range functions only `last_over_time`, which keeps names, may take it."""
    label = own_model_label(engine, model_label)
    matchers = [replace(matcher, label=label) if matcher.label == model_label else matcher for matcher in filters]
    if source.has_model:
        # This keeps out routers, which reuse engines' metric names.
        matchers.append(present(label))
    else:
        matchers = [matcher for matcher in matchers if matcher.label != label]
    matchers += regex_matchers(source.matchers)
    return select_any(source.spellings(suffix), *matchers, pattern=source.pattern(suffix))


def any_name(sources: Sequence[tuple[Source, str]], *matchers: Matcher) -> Selector:
    """Every spelling of several sources, each given with its suffix."""
    spellings = dict.fromkeys(name for source, suffix in sources for name in source.spellings(suffix))
    patterns = list(dict.fromkeys(source.pattern(suffix) for source, suffix in sources))
    start = "".join(patterns[0].partition("[:_]")[:2]) if len(patterns) > 1 else ""
    if start.endswith("[:_]") and all(pattern.startswith(start) for pattern in patterns):
        patterns = [f"{start}({'|'.join(pattern.removeprefix(start) for pattern in patterns)})"]
    pattern = "|".join(patterns)
    return select_any(list(spellings), *matchers, pattern=pattern)


def own_model_label(engine: Engine, model_label: str) -> str:
    return model_label if engine.kind == "gpu" else engine.labels.get("model", model_label)


def gpu_renames(exporter: Engine) -> Iterable[tuple[str, str, str]]:
    """A label of `names.GPU_LABELS`, the text that its value starts with, and the exporter's label with the rest."""
    for label, own in exporter.labels.items():
        before, _, name = own.removesuffix("}").rpartition("{")
        yield label, before, name


def gpu_labels(exporter: Engine, labels: Mapping[str, str]) -> dict[str, str]:
    renamed = {label: before + labels[own] for label, before, own in gpu_renames(exporter) if labels.get(own)}
    return {label: labels.get(label, "") for label in names.GPU_LABELS} | renamed


def regex_matchers(patterns: Mapping[str, str]) -> tuple[Matcher, ...]:
    return tuple(
        equals(label, pattern) if escape_regex(pattern) == pattern else Matcher(label, "=~", pattern)
        for label, pattern in patterns.items()
    )


def matches(labels: Mapping[str, str], patterns: Mapping[str, str]) -> bool:
    return all(re.fullmatch(regex, labels.get(label, "")) for label, regex in patterns.items())


def bucket(edge: Decimal, *, as_scraped: bool = True) -> Matcher:
    """Prometheus 3 and our rules store le="1.0", and Prometheus 2 whatever the exporter wrote."""
    plain = number(edge)
    spellings = {plain if "." in plain else f"{plain}.0", *([plain] if as_scraped else [])}
    # Go and prometheus_client switch to an exponent from 1e+06 up and below 0.0001.
    if edge and not Decimal("0.0001") <= edge < 10**6:
        spellings.add(f"{number(edge.scaleb(-edge.adjusted()))}e{edge.adjusted():+03}")
    return one_of("le", spellings)


def is_valid(source: Source, value: float) -> bool:
    return math.isfinite(value) and (not source.valid or source.valid[0] <= value <= source.valid[1])


def presence(engine: Engine, signals: Mapping[str, Signal], fewest: int = 2) -> list[tuple[Source, str]]:
    """The sources, each with its suffix, of which any shows that a replica is exporting its metrics."""
    found: list[list[tuple[Source, str]]] = []
    for name in dict.fromkeys(("running", "prompt_tokens", "completions", "gpu_temperature", *engine.sources)):
        own = [source for source in engine.sources.get(name, ()) if source.has_model == engine.has_model]
        if own:
            found.append([(source, signals[name].suffixes[-1]) for source in own])
        if len(found) == max(3, fewest):
            break
    # Stop at a signal that is always there, as others may need a setting or a first request.
    sure = next((n for n, listed in enumerate(found[:3], 1) if not all(source.needs for source, _ in listed)), 3)
    return [pair for listed in found[: max(sure, fewest)] for pair in listed]


def combine(signal: Signal, found: Iterable[tuple[Source, Iterable[Series]]]) -> list[float | None] | None:
    """One replica's value at each step, or None if no source has a series.

    `found` has, for each of the signal's sources in order, the series that `selector` gives, without the samples that
    fail `is_valid`. A counter's series may be given as its rates or increases. Give the buckets of one edge only.
    """
    sources, additive = [], signal.additive
    for source, listed in found:
        additive |= source.additive
        repeated = defaultdict(list)
        for labels, values in listed:
            identity = frozenset(item for item in labels.items() if item[0] not in ("__name__", "le", *source.repeats))
            factor = float(source.scale) if matches(labels, source.counted) else 0
            repeated[identity].append(values if factor == 1 else [value and value * factor for value in values])
        if repeated:
            operator = "sum" if source.counted else signal.operator
            sources.append(_each_step([_each_step(ranks, max) for ranks in repeated.values()], _COMBINE[operator]))
    if not sources:
        return None
    return _each_step(sources, _COMBINE[signal.operator] if additive else lambda values: values[0])


def _each_step(series: Sequence[Values], how: Callable[[list[float]], float]) -> list[float | None]:
    if len(series) == 1:
        return list(series[0])
    steps = ([value for value in step if value is not None] for step in zip(*series, strict=True))
    return [how(known) if known else None for known in steps]
