"""Which rules the alerts need, what each reads, and how far back."""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tokenpager.model import AlertingRule, RuleGroup
from tokenpager.monitors import rule_files
from tokenpager.plan import Plan
from tokenpager.promql import Binary, Call, Constant, Expr, Matcher, Selector
from tokenpager.render.rules import group_data
from tokenpager.units import parse_duration

ALERTS = "ALERTS"
_FILLS_IN = ("absent", "absent_over_time", "vector", "scalar", "time")


@dataclass(eq=False)
class Rule:
    """A generated rule. The replay rewrites `expr` to read the series that it supplies."""

    name: str  # of the series that it writes
    labels: Mapping[str, str]  # that all of those have
    expr: Expr
    interval: int
    alert: AlertingRule | None
    data: Mapping[str, Any]  # as in its rule file
    needs: tuple[Selector, ...] = ()  # the stored series behind it, nearest first
    outlasts_pauses: bool = False  # it stands for stored samples, which a restart of Prometheus keeps

    def may_write(self, selector: Selector) -> bool:
        return all(matches(m, self.labels[m.label]) for m in selector.matchers if m.label in self.labels)


def matches(matcher: Matcher, value: str) -> bool:
    is_equal = re.fullmatch(matcher.value, value, re.DOTALL) if "~" in matcher.op else matcher.value == value
    return bool(is_equal) != matcher.op.startswith("!")


def rules_of(plan: Plan) -> list[Rule]:
    """In the order of evaluation."""
    rules = []
    for group in (group for groups in rule_files(plan).values() for group in groups):
        for rule in group.rules:
            (data,) = group_data(RuleGroup(group.name, group.interval, (rule,)), plan)["rules"]
            data.pop("annotations", None)
            if isinstance(rule, AlertingRule):
                labels = {**rule.labels, "alertname": rule.name}
                rules.append(Rule(ALERTS, labels, rule.expr, group.interval, rule, data))
            else:
                rules.append(Rule(rule.name, rule.labels, rule.expr, group.interval, None, data))
    return rules


def is_recorded(selector: Selector) -> bool:
    """Our own series. The replay never fetches these: other rules, or another spec, may have written them."""
    return all(name.startswith(("tokenpager:", ALERTS)) for name in selector.metrics())


def seconds(text: str) -> int:
    return round(parse_duration(text)) if text else 0


def selectors(expr: Expr, outer: int = 0) -> Iterator[tuple[Selector, int]]:
    """Each selector, with the seconds that it looks back, counting the subqueries around it."""
    reach = outer + seconds(getattr(expr, "window", "")) + seconds(getattr(expr, "shift", ""))
    if isinstance(expr, Selector):
        yield expr, reach
    for child in expr.children():
        yield from selectors(child, reach)


def rewritten(expr: Expr, change: Callable[[Expr], Expr | None]) -> Expr:
    """Replaces the outermost nodes for which `change` gives something."""
    if (changed := change(expr)) is not None:
        return changed
    node: Any = expr
    parts: dict[str, Any] = {}
    for name in node.__dataclass_fields__:
        if isinstance(value := getattr(node, name), Expr):
            parts[name] = rewritten(value, change)
        elif isinstance(value, tuple) and value and isinstance(value[0], Expr):
            parts[name] = tuple(rewritten(each, change) for each in value)
    return replace(node, **parts) if parts else expr


def range_of(expr: Expr) -> Selector | None:
    """The range selector of a call such as `rate(x[5m])`."""
    arguments = expr.arguments if isinstance(expr, Call) else ()
    return next((each for each in arguments if isinstance(each, Selector) and each.window), None)


class Graph:
    def __init__(self, rules: Sequence[Rule]) -> None:
        self.rules = list(rules)
        self._named: dict[str, list[Rule]] = defaultdict(list)
        for rule in rules:
            self._named[rule.name].append(rule)
        # Of each rule: the rules that it reads, each with the seconds that it looks back.
        self.reads = {
            rule: [(writer, reach) for each, reach in selectors(rule.expr) for writer in self.writers(each)]
            for rule in rules
        }

    def writers(self, selector: Selector) -> list[Rule]:
        named = (rule for name in sorted(selector.metrics()) for rule in self._named.get(name, ()))
        return [rule for rule in named if rule.may_write(selector)]

    def has_namesake(self, rule: Rule) -> bool:
        """Whether another rule's series could pass for this one's."""
        own = Selector(rule.name, tuple(Matcher(label, "=", value) for label, value in rule.labels.items()))
        return len(self.writers(own)) > 1

    def behind(self, rules: Iterable[Rule]) -> list[Rule]:
        """These rules and all that they read, nearest first."""
        found = dict.fromkeys(rules)
        queue = list(found)
        for rule in queue:
            for writer, _ in self.reads[rule]:
                if writer not in found:
                    found[writer] = None
                    queue.append(writer)
        return queue

    def only(self, rules: Collection[Rule]) -> "Graph":
        kept = set(rules)
        return Graph([rule for rule in self.rules if rule in kept])

    def feeding_back(self) -> set[Rule]:
        """A rule of every loop: one that reads its own output, directly or through others."""
        found, path, done = set[Rule](), set[Rule](), set[Rule]()

        def visit(rule: Rule) -> None:
            if rule in path:
                found.add(rule)
            elif rule not in done:
                path.add(rule)
                for writer, _ in self.reads[rule]:
                    visit(writer)
                path.remove(rule)
                done.add(rule)

        for rule in self.rules:
            visit(rule)
        return found

    def possible(self, has_data: Callable[[Selector], bool], given: Iterable[Rule] = ()) -> set[Rule]:
        """The rules that could have a result, whatever the values of the series that are there."""
        found, count = set(given), -1
        while count < len(found):
            count = len(found)
            for rule in self.rules:
                if rule not in found and self.may_answer(rule.expr, has_data, found):
                    found.add(rule)
        return found

    def may_answer(self, expr: Expr, has_data: Callable[[Selector], bool], possible: set[Rule]) -> bool:
        if isinstance(expr, Selector):
            return has_data(expr) or not possible.isdisjoint(self.writers(expr))
        if isinstance(expr, Constant) or (isinstance(expr, Call) and expr.head in _FILLS_IN):
            return True
        answers = (self.may_answer(child, has_data, possible) for child in expr.children())
        if isinstance(expr, Binary) and expr.op in ("or", "unless"):
            return any(answers) if expr.op == "or" else next(answers)
        return all(answers)
