"""Which alerts and panels work, found by following their queries through the recording rules to the signals."""

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tokenpager import names
from tokenpager.live.check.contract import Contract
from tokenpager.live.check.signals import State
from tokenpager.model import AlertingRule, Layout, RecordingRule, Target
from tokenpager.monitors import rule_files
from tokenpager.monitors.alerts import ALERTS
from tokenpager.monitors.boards import recorded_boards
from tokenpager.monitors.scope import Scope
from tokenpager.plan import Plan
from tokenpager.promql import Binary, Call, Expr, Matcher, Selector
from tokenpager.units import number

PARTIAL = "partial"  # it still has data, but one of its branches is broken

_BEST_FIRST = (State.OK, State.WAITING, State.OPTIONAL, State.UNSUPPORTED, State.BROKEN)


@dataclass(frozen=True)
class Item:
    """An alert or a panel."""

    name: str
    state: str  # a State, or PARTIAL
    signals: tuple[str, ...]  # those that are to blame, when it is not OK


@dataclass(frozen=True)
class Impact:
    alerts: tuple[Item, ...] = ()
    panels: tuple[Item, ...] = ()


@dataclass(frozen=True)
class _Outcome:
    state: State = State.OK
    because: frozenset[str] = frozenset()
    broken: frozenset[str] = frozenset()
    read: frozenset[str] = frozenset()  # every signal underneath


def impact_of(contract: Contract, target: Target, plan: Plan) -> Impact:
    """An engine's scrape says nothing of GPUs, the probe or Prometheus, and a GPU exporter's only of GPUs."""
    of_gpus = bool(contract.engine and contract.engine.kind == "gpu")
    # The probe only corrects the rules' figures, so its series must not make a blind alert look alive.
    target = replace(target, probed=False)
    plan = replace(plan, targets=(target,))
    tracer = _Tracer(contract, plan)
    alerts = dict(tracer.alerts("gpus" if of_gpus else "target"))
    for name, alert in () if of_gpus else sorted(ALERTS.items()):
        if alert.group == "target" and alert.concerns(Scope(plan, target)) and (lacking := alert.lacking(target)):
            alerts[name] = _Outcome(State.UNSUPPORTED, frozenset(lacking))
    panels = {}
    for board in recorded_boards(plan):
        prefix = f"{board.title.rpartition(': ')[2]} / "
        for panel in (panel for panel in board.panels if panel.origin == ("gpus" if of_gpus else "engine")):
            outcome = _either([tracer.of(query.expr) for query in panel.queries])
            if outcome.read or target.engine.kind == "engine":
                panels[prefix + panel.title] = outcome
        for title, signals in board.left_out.items():
            if contract.signals.keys() >= set(signals) and not target.is_synthetic:
                panels[prefix + title] = _Outcome(State.UNSUPPORTED, frozenset(signals))
    return Impact(_items(alerts), _items(panels))


def _items(outcomes: Mapping[str, _Outcome]) -> tuple[Item, ...]:
    return tuple(_item(name, outcome) for name, outcome in outcomes.items())


def _item(name: str, outcome: _Outcome) -> Item:
    if outcome.broken:
        return Item(name, PARTIAL if outcome.state == State.OK else State.BROKEN, tuple(sorted(outcome.broken)))
    return Item(name, outcome.state, tuple(sorted(outcome.because)))


def _either(outcomes: Sequence[_Outcome]) -> _Outcome:
    # A filler such as `or up * 0` is no substitute for a signal.
    states = [outcome.state for outcome in outcomes if outcome.read]
    return _joined(outcomes, min(states, key=_BEST_FIRST.index, default=State.OK))


def _both(outcomes: Sequence[_Outcome]) -> _Outcome:
    return _joined(outcomes, max((outcome.state for outcome in outcomes), key=_BEST_FIRST.index, default=State.OK))


def _joined(outcomes: Sequence[_Outcome], state: State) -> _Outcome:
    def union(sets: Iterable[frozenset[str]]) -> frozenset[str]:
        return frozenset().union(*sets)

    because = union(outcome.because for outcome in outcomes if outcome.state == state)
    return _Outcome(state, because, union(o.broken for o in outcomes), union(o.read for o in outcomes))


class _Tracer:
    def __init__(self, contract: Contract, plan: Plan) -> None:
        self._contract = contract
        rules = [rule for groups in rule_files(plan).values() for group in groups for rule in group.rules]
        self._alerts = [rule for rule in rules if isinstance(rule, AlertingRule)]
        self._recordings: dict[str, list[RecordingRule]] = {}
        for rule in rules:
            if isinstance(rule, RecordingRule):
                self._recordings.setdefault(rule.name, []).append(rule)
        every = {**plan.catalogue.signals, **plan.catalogue.gpu_signals}
        signals = [every[name] for name in contract.signals]
        self._copies = {
            names.copy(signal.stem(suffix)): signal.name for signal in signals for suffix in signal.suffixes
        }
        self._known: dict[tuple[str, str | None], _Outcome] = {}

    def alerts(self, group: str) -> Iterator[tuple[str, _Outcome]]:
        for alert in (alert for alert in self._alerts if ALERTS[alert.name].group == group):
            slo = alert.labels.get(names.SLO)
            # The tickets about monitoring itself fire because a signal is missing, not in spite of it.
            outcome = _Outcome() if alert.board == names.BOARD_MONITORING else self.of(alert.expr)
            yield f"{alert.name} ({slo})" if slo else alert.name, outcome

    def of(self, expr: Expr, slo: str | None = None) -> _Outcome:
        if isinstance(expr, Selector):
            slo = next((m.value for m in expr.matchers if m.label == names.SLO and m.op == "="), slo)
            return _either([self._of_series(name, expr.matchers, slo) for name in sorted(expr.metrics())])
        if isinstance(expr, Call) and expr.head.startswith("absent"):
            return _Outcome()
        parts = [self.of(child, slo) for child in expr.children()]
        if isinstance(expr, Binary) and expr.op == "unless":
            return replace(_joined(parts, parts[0].state), because=parts[0].because)
        return _either(parts) if isinstance(expr, Binary) and expr.op == "or" else _both(parts)

    def _of_series(self, name: str, matchers: Sequence[Matcher], slo: str | None) -> _Outcome:
        if signal := self._copies.get(name):
            return self._of_signal(signal, matchers)
        if (name, slo) not in self._known:
            # A rule that reads its own last value gets nothing new from that.
            self._known[name, slo] = _Outcome()
            rules = [
                rule for rule in self._recordings.get(name, ()) if rule.labels.get(names.SLO, slo) == slo or not slo
            ]
            self._known[name, slo] = _either([self.of(rule.expr, slo) for rule in rules])
        return self._known[name, slo]

    def _of_signal(self, signal: str, matchers: Sequence[Matcher]) -> _Outcome:
        state, own = self._contract.signals[signal].state, frozenset([signal])
        if not all(_has_edge(layout, matchers) for layout in self._contract.layouts.get(signal, ())):
            state = State.BROKEN
        none: frozenset[str] = frozenset()
        return _Outcome(state, none if state == State.OK else own, own if state == State.BROKEN else none, own)


def _has_edge(layout: Layout, matchers: Sequence[Matcher]) -> bool:
    written = {"+Inf", *(number(edge) + ending for edge in layout for ending in ("", ".0"))}
    return all(
        matcher.value in written if matcher.op == "=" else any(re.fullmatch(matcher.value, edge) for edge in written)
        for matcher in matchers
        if matcher.label == "le" and matcher.op in ("=", "=~")
    )
