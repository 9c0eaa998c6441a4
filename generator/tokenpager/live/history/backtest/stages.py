"""The rules, rewritten so that promtool can evaluate them.

promtool takes samples only at even steps from time 0, loads at most 10,000 samples for a query, and ignores a group's
interval. So whatever depends on a stored sample's own time is asked of the server, and slow groups and windows of days
form a second stage with a longer step.
"""

import math
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal

from tokenpager.live.history.backtest.graph import (
    Graph,
    Rule,
    is_recorded,
    range_of,
    rewritten,
    rules_of,
    seconds,
    selectors,
)
from tokenpager.model import AlertingRule
from tokenpager.plan import Plan
from tokenpager.promql import Call, Expr, Matcher, Selector, call, one_of, select
from tokenpager.units import duration

LONGEST_FAST_WINDOW = 6 * 3600
HANDED_ON = "backtest:handed"
_SLOW_STEP = 120
# How to put the results of these functions over short windows together.
_OVER_PARTS = {name: name for name in ("sum_over_time", "min_over_time", "max_over_time", "last_over_time")} | {
    "count_over_time": "sum_over_time",
    "present_over_time": "present_over_time",
}


@dataclass(frozen=True)
class Stage:
    graph: Graph
    step: int


@dataclass(frozen=True)
class Stages:
    graph: Graph  # all of the rules, before they are split
    stored: Mapping[Selector, Expr]  # what the fast stage selects -> the query to the server that supplies it
    fast: Stage
    slow: Stage  # it reads the fast stage's series whose names start with HANDED_ON
    handed_back: Mapping[Selector, Sequence[Rule]]  # what the fast stage selects -> the slow rules that supply it


def stages(plan: Plan, wanted: Callable[[AlertingRule], bool]) -> Stages:
    """For the wanted alerts, and only the rules that they need."""
    everything = Graph(rules_of(plan))
    needed = everything.only(everything.behind(rule for rule in everything.rules if rule.alert and wanted(rule.alert)))
    graph = Graph([each for index, rule in enumerate(needed.rules) for each in _with_memory(rule, index)])
    behind = {rule: graph.behind([rule]) for rule in graph.rules}
    edges = {rule: _edges(rule, graph) for rule in graph.rules}
    stored: dict[Selector, Expr] = {}
    direct = {rule: _read_from_server(rule, edges[rule], stored) for rule in graph.rules}
    for rule in graph.rules:
        rule.needs = tuple(dict.fromkeys(selector for each in behind[rule] for selector in direct[each]))

    step = plan.timing.interval
    slow_step = step * math.ceil(_SLOW_STEP / step)
    heavy = {rule for rule in graph.rules if rule.interval > step or _longest_window(rule) > LONGEST_FAST_WINDOW}
    looping: dict[Selector, Expr] = {}
    for rule in graph.rules:
        if loops := {each for each in heavy if rule not in heavy and rule in behind[each] and each in behind[rule]}:
            rule.expr = _read_from_slow(rule.expr, graph, loops, looping)
    cut = Graph(graph.rules)
    slow = dict.fromkeys(rule for rule in cut.rules if not heavy.isdisjoint(cut.behind([rule])))
    handed: dict[Selector, Expr] = {}
    later = {rule: replace(rule, expr=_read_from_fast(rule.expr, cut, slow, slow_step, handed)) for rule in slow}
    fast = [rule for rule in graph.rules if rule not in slow]
    fast += [Rule(each.name, {}, query, step, None, {"record": each.name}) for each, query in handed.items()]
    handed_back = {
        each: [later[writer] for read, _ in selectors(query) for writer in graph.writers(read)]
        for each, query in looping.items()
    }
    return Stages(graph, stored, Stage(Graph(fast), step), Stage(Graph(list(later.values())), slow_step), handed_back)


def _with_memory(rule: Rule, index: int) -> list[Rule]:
    """A `last_over_time` of days becomes two rules that remember the last value and its time, with the same result."""
    added: list[Rule] = []

    def change(node: Expr) -> Expr | None:
        past = range_of(node) if isinstance(node, Call) and node.head == "last_over_time" else None
        if not past or not is_recorded(past) or past.shift or seconds(past.window) <= LONGEST_FAST_WINDOW:
            return None
        now = past.over("")
        when, value = (select(f"tokenpager:backtest:{part}_{index}_{len(added)}") for part in ("when", "value"))
        recently = when.above(call("time") - seconds(past.window))
        for own, expr in ((when, call("timestamp", now).or_(recently)), (value, now.or_(value.and_(when)))):
            added.append(Rule(own.name, {}, expr, rule.interval, None, {"record": own.name}, outlasts_pauses=True))
        return value

    rule.expr = rewritten(rule.expr, change)
    return [*added, rule]


def _longest_window(rule: Rule) -> int:
    return max((reach for _, reach in selectors(rule.expr)), default=0)


def _edges(rule: Rule, graph: Graph) -> tuple[Matcher, ...]:
    """Narrows a histogram to the buckets that its readers name. The others are most of what there is to fetch."""
    if not rule.name.endswith("_bucket"):
        return ()
    edges = set()
    for selector in (each for reader in graph.rules for each, _ in selectors(reader.expr)):
        if rule.name in selector.metrics() and rule.may_write(selector):
            edge = next((m.value for m in selector.matchers if (m.label, m.op) == ("le", "=")), None)
            if edge is None:
                return ()
            edges |= {edge, edge.removesuffix(".0")}
    return (one_of("le", edges),)


def _stand_in(query: Expr, inputs: dict[Selector, Expr], prefix: str) -> Selector:
    known = next((selector for selector, each in inputs.items() if each == query), None)
    selector = known or select(f"{prefix}{len(inputs)}")
    inputs[selector] = query
    return selector


def _read_from_server(rule: Rule, edges: tuple[Matcher, ...], inputs: dict[Selector, Expr]) -> list[Selector]:
    """Rewrites the rule, adds to `inputs`, and returns those that it reads."""
    read = []

    def change(node: Expr) -> Expr | None:
        dated = node.arguments[0] if isinstance(node, Call) and node.head == "timestamp" else range_of(node)
        if isinstance(dated, Selector) and not is_recorded(dated):
            read.append(_stand_in(node, inputs, "backtest:stored"))
            return read[-1]
        if isinstance(node, Selector) and not is_recorded(node):
            read.append(plain := node.offset(""))
            narrowed = plain.where(*edges) if any(name.endswith("_bucket") for name in plain.metrics()) else plain
            inputs[plain] = narrowed if inputs.get(plain, narrowed) == narrowed else plain
        return None

    rule.expr = rewritten(rule.expr, change)
    return read


def _read_from_slow(expr: Expr, graph: Graph, loops: set[Rule], inputs: dict[Selector, Expr]) -> Expr:
    """A sum over days that feeds back into its own input would drag every burn-rate page into the slow stage."""

    def change(node: Expr) -> Expr | None:
        if isinstance(node, Selector) and (writers := graph.writers(node)) and loops.issuperset(writers):
            return _stand_in(node.over("").offset(""), inputs, "backtest:back").over(node.window).offset(node.shift)
        return None

    return rewritten(expr, change)


def _read_from_fast(expr: Expr, graph: Graph, slow: Collection[Rule], step: int, inputs: dict[Selector, Expr]) -> Expr:
    def is_fast(selector: Selector) -> bool:
        return not is_recorded(selector) or any(writer not in slow for writer in graph.writers(selector))

    def change(node: Expr) -> Expr | None:
        if isinstance(node, Call) and (whole := range_of(node)) and is_fast(whole):
            if node.head in _OVER_PARTS and seconds(whole.window) % step == 0:
                # Short of the step, as Prometheus 2 would count the sample on the far edge twice.
                part = call(node.head, whole.offset("").over(duration(step - Decimal("0.5"))))
                parts = _stand_in(part, inputs, HANDED_ON).over(whole.window).offset(whole.shift)
                return call(_OVER_PARTS[node.head], parts)
            if seconds(whole.window) + seconds(whole.shift) <= LONGEST_FAST_WINDOW:
                return _stand_in(node, inputs, HANDED_ON)
        if isinstance(node, Selector) and is_fast(node):
            sampled = _stand_in(node.over("").offset(""), inputs, HANDED_ON).over(node.window).offset(node.shift)
            is_both = not node.window and any(writer in slow for writer in graph.writers(node))
            return sampled.or_(node) if is_both else sampled
        return None

    return rewritten(expr, change)
