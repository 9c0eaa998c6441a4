"""One target's view of the plan, from which its rules are written."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property, lru_cache

from tokenpager import names
from tokenpager.model import RecordingRule, Target
from tokenpager.plan import Plan
from tokenpager.promql import Expr, Matcher, Selector, by, call, copy_label, equals, one_of, select
from tokenpager.signals.query import Reader


@lru_cache(maxsize=512)
def _of_target(name: str, target: str) -> Selector:
    return select(name, equals(names.TARGET, target))


@dataclass(frozen=True)
class Scope:
    """The label tuples leave out `target`: raw series lack it, and every rule adds it to its result."""

    plan: Plan
    target: Target

    @property
    def model_label(self) -> str:
        return self.plan.labels.model

    @property
    def group(self) -> tuple[str, ...]:
        return self.plan.labels.group_by

    @cached_property
    def model(self) -> tuple[str, ...]:
        return (*self.group, self.model_label)

    @cached_property
    def host(self) -> tuple[str, ...]:
        """A replica, whichever model it serves."""
        return (*self.group, self.plan.labels.replica)

    @cached_property
    def replica(self) -> tuple[str, ...]:
        return (*self.host, self.model_label)

    @property
    def scrapes(self) -> Selector:
        return select(names.SYNTHETIC_UP if self.target.is_synthetic else "up", *self.target.matchers)

    def own(self, name: str, *matchers: Matcher) -> Selector:
        """A series that carries this target's name."""
        return _of_target(name, self.target.name).where(*matchers)

    def copy(self, signal: str, suffix: str = "") -> Selector:
        return self.own(names.copy(self.plan.catalogue.signals[signal].stem(suffix)))

    @cached_property
    def reader(self) -> Reader:
        signals, exporting = self.plan.catalogue.signals, self.own(names.REPLICA_EXPORTING)
        return Reader(self.target.engine, signals, self.model_label, self.host, self.target.matchers, exporting)

    def from_probe(self, series: Expr, *kept: str) -> Expr:
        """The probe's series under the user's replica label. Several probes may report the same replica."""
        exported = by("max", (*self.group, names.PROBE_REPLICA, *kept), series)
        return by("max", (*self.host, *kept), copy_label(exported, names.PROBE_REPLICA, self.plan.labels.replica))

    def probe_state(self, *states: names.ProbeState) -> Selector:
        return self.own(names.REPLICA_PROBE_STATE, one_of("state", states))

    def with_model(self, series: Expr) -> Expr:
        """Adds the model label of each series' replica, and drops those of anything that is not an engine."""
        return self.reader.with_model(series)

    def by_replica(self, function: str, series: Selector, window: str) -> Expr:
        """A range function of the series, summed over each replica's ranks and parts."""
        return by("sum", self.replica, call(function, series.over(window)))

    @cached_property
    def expected_signals(self) -> frozenset[str]:
        """Those that the target has, or that others of its kind have."""
        return frozenset(self.plan.catalogue.signals_of(self.target.engine))

    def having(self, signals: Iterable[str]) -> list[str]:
        return [signal for signal in signals if self.target.has(signal)]

    def record(self, name: str, expr: Expr, **labels: str) -> RecordingRule:
        return RecordingRule(name, expr, {names.TARGET: self.target.name, **labels})

    def label(self, name: str) -> str:
        """A label's value in an alert's text."""
        return f"{{{{ $labels.{name} }}}}"

    @property
    def replica_text(self) -> str:
        return self.label(self.plan.labels.replica)
