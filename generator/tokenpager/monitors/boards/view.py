"""What panels may ask for. The portable and the recorded set each answer in their own way."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Protocol, Self

from tokenpager import names
from tokenpager.model import Signal, Slo, Target
from tokenpager.monitors.boards.model import Panel, Query, Variable
from tokenpager.plan import Plan
from tokenpager.promql import Call, Expr, Matcher, Selector, by, call, copy_label, select

Labels = tuple[str, ...]
Queries = tuple[Query, ...]

# Grafana fills these in.
STEP, RATE_WINDOW, TIME_RANGE = "$__interval", "$__rate_interval", "$__range"
DATASOURCE, TARGET, MODEL, REPLICA = "datasource", "target", "model", "replica"
GPU_HOST, GPU_PRICE = "gpu_host", "gpu_price"


def chosen(label: str, variable: str) -> Matcher:
    return Matcher(label, "=~", f"${variable}", is_variable=True)


def group_variable(label: str) -> str:
    return f"{label}_label" if label in (DATASOURCE, MODEL, REPLICA, GPU_HOST, GPU_PRICE) else label


def legend(labels: Iterable[str], name: str = "") -> str:
    return " ".join([*(f"{{{{{label}}}}}" for label in labels), name]).strip()


def ratio(part: Expr, whole: Expr) -> Expr:
    """Absent, rather than 0 or NaN, when there is nothing to divide by."""
    return part / whole.above(0)


def percentile(quantile: Decimal) -> str:
    return f"p{quantile * 100:.0f}"


class GpuQuery(Protocol):
    def __call__(self, name: str, function: str = "") -> Expr:
        """A signal for each GPU: the latest value, or a range function of it."""


@dataclass(frozen=True)
class Usage:
    """Some GPUs and the tokens that they produce, both by the same labels."""

    legend: str
    gpus: Expr
    watts: Expr
    tokens: Expr


@dataclass(frozen=True)
class View(ABC):
    plan: Plan
    targets: tuple[Target, ...]

    @property
    @abstractmethod
    def model(self) -> Labels:
        """The labels of one served model. Sums stay within them."""

    @abstractmethod
    def value(self, signal: str, labels: Labels, suffix: str = "") -> Expr:
        """A gauge, or a counter's rate. `labels` is `model` or `replica`, perhaps with the signal's breakdown."""

    @abstractmethod
    def by_rank(self, signal: str) -> Expr:
        """A gauge, or a counter's rate, by `rank`."""

    @abstractmethod
    def quantile(self, signal: str, quantile: Decimal) -> Queries:
        """By model. In the first or last bucket, the value is that bucket's edge and the legend says so."""

    @abstractmethod
    def buckets(self, signal: str) -> Expr:
        """Cumulative rates by `le` and the grouping labels."""

    @abstractmethod
    def over_range(self, function: str, signal: str) -> Expr:
        """A range function over the whole time range: its highest result for each replica."""

    @abstractmethod
    def resets(self, signal: str) -> Expr:
        """How often a counter has fallen lately, by replica."""

    @abstractmethod
    def replicas(self, labels: Labels) -> Expr:
        """How many are up."""

    @abstractmethod
    def abandoned(self) -> Queries:
        """Requests per second that clients gave up on."""

    @abstractmethod
    def starts(self) -> Expr:
        """Present for a replica in the step in which it restarted or joined."""

    @abstractmethod
    def status(self) -> Expr:
        """A `status.Status` for each model."""

    @abstractmethod
    def burn_rates(self) -> Queries:
        """For each SLO, the recent share of bad events over the share allowed."""

    @abstractmethod
    def budgets(self) -> Queries:
        """For each SLO, the share of its budget that is left."""

    @abstractmethod
    def met(self, slo: Slo) -> Expr:
        """The share of good events over `budget_period`."""

    @abstractmethod
    def scrapes(self, metric: str, read: Callable[[Selector], Expr] = lambda series: series) -> Queries:
        """One of the series that Prometheus keeps about each scrape, for each replica, through `read`."""

    @abstractmethod
    def gpu_queries(self) -> Sequence[GpuQuery]:
        """Together they read every GPU."""

    @abstractmethod
    def usage(self) -> tuple[Usage, ...]: ...

    @abstractmethod
    def narrowed(self, targets: Sequence[Target]) -> tuple[Self, ...]:
        """Views that together show only these of its targets."""

    @abstractmethod
    def of_ours(self, *, model: bool = False) -> tuple[Matcher, ...]:
        """The variables as filters for series that we label: alerts, and what the probe exports."""

    @property
    @abstractmethod
    def budget_period(self) -> str:
        """What `budgets` covers, in words."""

    def divisor(self, signal: str, labels: Labels, suffix: str = "") -> Expr:
        """`value`, perhaps with more series, which the division drops."""
        return self.value(signal, labels, suffix)

    def tiles(self) -> Self:
        """The view for single figures, whose window must not grow with the time range."""
        return self

    def status_in_step(self) -> Expr:
        """`status` for one step of a chart."""
        return self.tiles().status()

    def caveats(self) -> tuple[Panel, ...]:
        """Tiles that say when this set's figures cannot be trusted."""
        return ()

    def minimum_replicas(self) -> Queries:
        return ()

    def judged_by(self, series: str, *signals: str) -> Queries:
        """For each replica, a series that the alert rules record. The portable set has none."""
        return ()

    @property
    def rank(self) -> Labels:
        """The labels of one data-parallel rank. They are those of its replica if the engine has no ranks."""
        ranks = (target.engine.rank_label for target in self.targets if target.engine.rank_label)
        return tuple(dict.fromkeys((*self.replica, *ranks)))

    @property
    def groups(self) -> Labels:
        return self.plan.labels.group_by

    @property
    def replica(self) -> Labels:
        return tuple(dict.fromkeys((*self.model, self.plan.labels.replica)))

    @property
    def group_filters(self) -> tuple[Matcher, ...]:
        return tuple(chosen(label, group_variable(label)) for label in self.groups)

    @property
    def probed(self) -> bool:
        return any(target.probed for target in self.targets)

    def signal(self, name: str) -> Signal:
        return self.plan.catalogue.signals[name]

    def has(self, *signals: str) -> bool:
        return not signals or any(target.has(*signals) for target in self.targets)

    def line(self, signal: str, name: str = "", labels: Labels = ()) -> Queries:
        kept = (*(labels or self.model), *filter(None, [self.signal(signal).breakdown]))
        return (Query(self.value(signal, kept), legend(kept, name), (signal,)),)

    def mean(self, signal: str, name: str = "", labels: Labels = ()) -> Queries:
        kept = labels or self.model
        mean = ratio(self.value(signal, kept, "_sum"), self.divisor(signal, kept, "_count"))
        return (Query(mean, legend(kept, name), (signal,)),)

    def share(self, signal: str, name: str = "", labels: Labels = ()) -> Queries:
        whole, kept = self.signal(signal).share_of or signal, labels or self.model
        share = ratio(self.value(signal, kept), self.divisor(whole, kept))
        return (Query(share, legend(kept, name), (signal, whole)),)

    def quantiles(self, signal: str, quantiles: Iterable[Decimal]) -> Queries:
        return tuple(query for q in quantiles for query in self.quantile(signal, q))

    def slos(self) -> Iterator[tuple[Slo, Self]]:
        """Each distinct SLO, with a view of the targets that have it."""
        promised: dict[Slo, list[Target]] = {}
        for target in self.targets:
            for slo in target.slos:
                promised.setdefault(slo, []).append(target)
        for slo, targets in promised.items():
            is_everyones = len(targets) == len(self.targets) and not self.plan.synthetic_targets
            for view in (self,) if is_everyones else self.narrowed(targets):
                yield slo, view

    def alerts(self, *matchers: Matcher) -> Selector:
        firing = Matcher("alertstate", "=", "firing")
        return select("ALERTS", firing, *self.of_ours(model=True), *matchers)

    def from_probe(self, metric: str) -> Selector:
        return select(metric, *self.of_ours(), chosen(names.PROBE_REPLICA, REPLICA))

    def versions(self) -> Expr:
        """1 for each replica that the probe knows, with the labels of `version_key` and `version`."""
        info = by("group", (*self.groups, names.PROBE_REPLICA, "version"), self.from_probe(names.PROBE_ENGINE_INFO))
        return by("topk", self.version_key, 1, copy_label(info, names.PROBE_REPLICA, self.plan.labels.replica))

    @property
    def version_key(self) -> Labels:
        return (*self.groups, self.plan.labels.replica)

    def group_variables(self, among: Selector) -> tuple[Variable, ...]:
        filters = self.group_filters
        return tuple(
            Variable(group_variable(label), label, label, among.where(*filters[:index]))
            for index, label in enumerate(self.groups)
        )


@dataclass(unsafe_hash=True)
class Subquery(Expr):
    inner: Expr
    window: str
    step: str
    shift: str = ""

    def children(self) -> Sequence[Expr]:
        return (self.inner,)

    def __post_init__(self) -> None:
        inner = self.inner if isinstance(self.inner, Call) else f"({self.inner})"
        self.text = f"{inner}[{self.window}:{self.step}]" + (f" offset {self.shift}" if self.shift else "")


@dataclass(unsafe_hash=True)
class AtEnd(Expr):
    """Read once, at the end of the time range, for every step."""

    series: Selector

    def children(self) -> Sequence[Expr]:
        return (self.series,)

    def __post_init__(self) -> None:
        self.text = f"{self.series} @ end()"


def total_over_range(values: Expr) -> Expr:
    """Proportional to the integral, so two of these divide into a ratio of totals."""
    return call("sum_over_time", Subquery(values, TIME_RANGE, STEP))
