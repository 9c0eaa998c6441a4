"""The rules of `resolve` as PromQL on scraped series."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from itertools import groupby

from tokenpager.model import Engine, Signal, Source
from tokenpager.promql import (
    Expr,
    Matcher,
    Selector,
    any_of,
    by,
    call,
    copy_label,
    equals,
    label_replace,
    present,
    select_any,
    set_label,
    without,
)
from tokenpager.signals import resolve

Labels = tuple[str, ...]

# Holds the spelling as scraped, so that `1` and `1.0` stay distinct series until `max` merges them.
_RAW_LE = "raw_le"


@dataclass(frozen=True)
class Reader:
    """Reads the signals of one exporter's series that pass `filters`."""

    engine: Engine
    signals: Mapping[str, Signal]
    model_label: str
    host: Labels  # one server process, or one GPU
    filters: tuple[Matcher, ...]
    exporting: Expr | None = None  # a recorded series to use in place of `present`
    offset: str = ""  # of range functions

    @cached_property
    def replica(self) -> Labels:
        return (*self.host, self.model_label) if self.engine.has_model else self.host

    def selector(self, source: Source, suffix: str = "") -> Selector:
        return resolve.selector(self.engine, source, suffix, self.filters, self.model_label)

    def any_source(self, sources: Iterable[tuple[Source, str]]) -> list[Selector]:
        """As few selectors as read all of these sources, each with its suffix."""
        alike: dict[tuple[Matcher, ...], list[tuple[Source, str]]] = {}
        for source, suffix in sources:
            alike.setdefault(self.selector(source, suffix).without("__name__").matchers, []).append((source, suffix))
        return [resolve.any_name(listed, *matchers) for matchers, listed in alike.items()]

    def present(self, within: str = "", fewest: int = 1) -> Expr:
        """Series of each replica that exports its metrics, now or `within` a time. Their values mean nothing."""
        found = self.any_source(resolve.presence(self.engine, self.signals, fewest))
        return self._renamed(any_of(call("last_over_time", s.over(within)) if within else s for s in found))

    def scraped_at(self) -> Expr:
        """When each server's metrics were last scraped. A rule's result carries the time of its evaluation instead."""
        sources = resolve.presence(self.engine, self.signals, 1)
        apart = (part for pair in sources for part in self._spelled_apart(*pair, self.selector(*pair)))
        return by("max", self.host, any_of(call("timestamp", part) for part in apart))

    def routers(self) -> Selector | None:
        """Series of the routers that export the engine's metric names."""
        if not self.engine.router_label:
            return None
        (series, *_) = self.any_source(resolve.presence(self.engine, self.signals, 1))
        label = resolve.own_model_label(self.engine, self.model_label)
        return series.without(label).where(present(self.engine.router_label), equals(label, ""))

    def parts(
        self, name: str, suffix: str = "", function: str = "", window: str = "", where: Sequence[Matcher] = ()
    ) -> list[Expr]:
        """The signal's series, or a range function of them: one vector, or one for each source if it is additive."""
        if not (sources := self.engine.sources.get(name)):
            return []
        signal = self.signals[name]
        if _adds_up(signal, sources):
            return [self._part(signal, [source], suffix, function, window, where) for source in sources]
        # Aliases that are treated alike share one wrapper, which keeps the query short.
        parts = [
            self._part(signal, list(run), suffix, function, window, where) for _, run in groupby(sources, _treatment)
        ]
        return [_first_found(self.replica, parts)]

    def series(
        self, name: str, suffix: str = "", function: str = "", window: str = "", where: Sequence[Matcher] = ()
    ) -> Expr:
        """`parts` as one vector, to be aggregated. Empty if the exporter lacks the signal."""
        parts = self.parts(name, suffix, function, window, where)
        # `or` would drop a series whose labels another source has too.
        return any_of(set_label(part, "part", str(n)) if n > 1 else part for n, part in enumerate(parts, 1))

    def by_host(self, name: str) -> Expr:
        """A gauge or a count as it was scraped, for each server and all of its models. It is shorter than `series`."""
        signal, sources, parts = self.signals[name], self.engine.sources[name], []
        for source in sources:
            series = self.selector(source, signal.suffixes[-1]).without(self.model_label)
            values: Expr = series.where(*resolve.regex_matchers(source.counted))
            values = by("sum", self.host, without("max", source.repeats, values) if source.repeats else values)
            parts.append(values if source.scale == 1 else values * source.scale)
        if len(parts) > 1 and _adds_up(signal, sources):
            return by("sum", self.host, any_of(set_label(part, "part", str(n)) for n, part in enumerate(parts)))
        return any_of(parts)

    def scraped(self, name: str, suffix: str = "") -> list[Selector]:
        """All of the signal's sources as they are, for questions about labels, or about whether a value fell."""
        return self.any_source((source, suffix) for source in self.engine.sources.get(name, ()))

    def edges(self, name: str) -> list[Selector]:
        """A histogram's buckets, for their `le` alone. Reading one twice does no harm, so any prefix will do."""
        sources = self.engine.sources.get(name, ())
        pattern = "|".join(".*" * bool(s.outer_prefixes) + s.metric.replace(":", ".") + "_bucket" for s in sources)
        return [
            select_any(sorted(found.metrics()), *found.without("__name__").matchers, pattern=pattern)
            for found in self.scraped(name, "_bucket")
        ]

    def gpus(self, name: str, function: str = "", *, labels: Labels, window: str = "") -> Expr:
        """By `labels`, which may be any of `names.GPU_LABELS`. A GPU that pods share is listed once for each."""
        values = self.gpu_renamed(self.series(name, "", function, window), labels)
        return by("max", (*labels, *filter(None, [self.signals[name].breakdown])), values)

    def gpu_renamed(self, values: Expr, labels: Labels) -> Expr:
        for label, before, own in resolve.gpu_renames(self.engine):
            if label in labels:
                values = label_replace(values, label, f"{before}$1", own, "(.+)")
        return values

    def with_model(self, values: Expr) -> Expr:
        one_model = by("topk", self.host, 1, self.exporting or by("group", self.replica, self.present()))
        return (values * one_model).on(*self.host).group_left(self.model_label)

    def _part(
        self,
        signal: Signal,
        aliases: Sequence[Source],
        suffix: str,
        function: str,
        window: str,
        where: Sequence[Matcher],
    ) -> Expr:
        source = aliases[0]
        replica = self.replica if source.has_model else self.host
        counted = resolve.regex_matchers(source.counted)
        own = (resolve.own_model_label(self.engine, label) if label == self.model_label else label for label in replica)
        found = [self._values(alias, suffix, function, window, (*where, *counted)) for alias in aliases]
        values = _first_found(tuple(own), found)
        if signal.breakdown and source.breakdown:
            values = copy_label(values, source.breakdown, signal.breakdown)
        repeats = source.repeats
        if suffix == "_bucket" and not function:
            values = label_replace(copy_label(values, "le", _RAW_LE), "le", "$1.0", "le", "([0-9]+)")
            repeats += (_RAW_LE,)
        # This also drops the name, and with it the difference between two spellings.
        if repeats or (not function and len(source.spellings()) > 1):
            values = without("max", repeats, values)
        values = self._renamed(values) if source.has_model else values
        if counted:
            # An error series is born at 1, which `rate` cannot see; its siblings supply the 0 before it.
            kept = (*replica, *filter(None, [signal.breakdown]))
            siblings = self.selector(source)
            zero = by("group", kept, self._renamed(siblings) if source.has_model else siblings) * 0
            values = (values if function else by("sum", kept, values)).or_(zero)
        elif self.engine.kind == "gateway" and not function:
            values = self._of_whole_gateway(signal, source, suffix, values, replica)
        return self._of_replicas(source, values if source.scale == 1 else values * source.scale)

    def _of_whole_gateway(self, signal: Signal, source: Source, suffix: str, values: Expr, kept: Labels) -> Expr:
        """A gateway's series name keys and users, and each is born at 1. Their sum is private, and loses no birth."""
        total = by(signal.operator, (*kept, "le") if suffix == "_bucket" else kept, values)
        if signal.type == "counter" and source.needs and not source.lazy:
            return total.or_(by("group", kept, self.exporting or self.present()) * 0)
        return total

    def _values(self, source: Source, suffix: str, function: str, window: str, where: Sequence[Matcher]) -> Expr:
        series = self.selector(source, suffix).where(*where)
        valid = series.at_least(source.valid[0]).at_most(source.valid[1]) if source.valid else series
        if not function:
            return valid
        parts = self._spelled_apart(source, suffix, series)
        values = any_of(call(function, part.over(window).offset(self.offset)) for part in parts)
        return values.and_(valid) if source.valid else values

    def _spelled_apart(self, source: Source, suffix: str, series: Selector) -> Iterator[Selector]:
        """Range functions drop the name, and fail on two series that differ in nothing else."""
        matchers = series.without("__name__").matchers
        # Routers export gauges only.
        if self.engine.prefix and source.metric.startswith(self.engine.prefix):
            matchers = tuple(matcher for matcher in matchers if matcher != present(self.model_label))
        for spellings, pattern in source.apart(suffix):
            yield select_any(spellings, *matchers, pattern=pattern)

    def _renamed(self, values: Expr) -> Expr:
        return copy_label(values, resolve.own_model_label(self.engine, self.model_label), self.model_label)

    def _of_replicas(self, source: Source, values: Expr) -> Expr:
        """Gives the model label to series that lack it. Names such as http_requests_total are everybody's."""
        if source.has_model:
            return values
        if self.exporting or self.engine.has_model:
            return self.with_model(values)
        return values if source.metric.startswith(self.engine.prefix) else values.and_(self.present()).on(*self.host)


def gpu_reader(exporter: Engine, signals: Mapping[str, Signal], groups: Labels, filters: Iterable[Matcher]) -> Reader:
    index = next((own for label, _, own in resolve.gpu_renames(exporter) if label == "gpu"), "gpu")
    return Reader(exporter, signals, "", (*groups, "instance", index), tuple(filters))


def _adds_up(signal: Signal, sources: Sequence[Source]) -> bool:
    return signal.additive or any(source.additive for source in sources)


def _treatment(source: Source) -> object:
    return (
        source if source.counted else (source.scale, source.repeats, source.has_model, source.breakdown),
        len(source.spellings()) > 1,
    )


def _first_found(labels: Labels, aliases: Sequence[Expr]) -> Expr:
    """On each replica, the first alias that it exports: some releases export the old and the new name at once."""
    return reduce(lambda found, alias: found.or_(alias).on(*labels), aliases)
