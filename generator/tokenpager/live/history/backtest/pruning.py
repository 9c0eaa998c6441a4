"""Cheaper queries with the same results, once it is known which series there are.

Rules are written for every engine version and every exporter, and most of promtool's time goes to looking for series.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace

from tokenpager.live.history.backtest.graph import Graph, Rule, matches, rewritten
from tokenpager.live.history.runs import Key
from tokenpager.promql import Binary, Call, Expr, Matcher, Selector, select_any

# These give another result when their argument is a bare selector, or has other matchers.
_SENSITIVE_TO_FORM = ("absent", "absent_over_time", "timestamp")


class Pruner:
    """`supplied` has the series of each selector, and the `given` rules have results whatever they read."""

    def __init__(self, graph: Graph, supplied: Mapping[Selector, Collection[Key]], given: Iterable[Rule]) -> None:
        self._graph, self._supplied = graph, supplied
        self.possible = graph.possible(self._has_data, given)
        # Under each name, the labels that are known of every series.
        self._labels: dict[str, list[Mapping[str, str]]] = defaultdict(list)
        for labels in map(dict, {key for keys in supplied.values() for key in keys}):
            self._labels[labels["__name__"]].append(labels)
        for rule in self.possible:
            self._labels[rule.name].append(rule.labels)

    def pruned(self, expr: Expr) -> Expr:
        return rewritten(expr, self._change)

    def _change(self, node: Expr) -> Expr | None:
        if isinstance(node, Call) and node.head in _SENSITIVE_TO_FORM:
            return node
        if isinstance(node, Binary) and node.op in ("or", "unless"):
            left, right = (self._graph.may_answer(side, self._has_data, self.possible) for side in node.children())
            if not right or (node.op == "or" and not left):
                return self.pruned(node.right if right else node.left)
        return self._narrowed(node) if isinstance(node, Selector) else None

    def _has_data(self, selector: Selector) -> bool:
        return selector.over("").offset("") in self._supplied

    def _narrowed(self, selector: Selector) -> Selector:
        """With only the names that exist, and only the matchers that leave something out."""
        names = sorted(name for name in selector.metrics() if name in self._labels)
        if not names:
            return selector

        def is_needed(matcher: Matcher) -> bool:
            every = (labels for name in names for labels in self._labels[name])
            return not all(matcher.label in labels and matches(matcher, labels[matcher.label]) for labels in every)

        narrowed = select_any(names, *filter(is_needed, selector.without("__name__").matchers))
        return replace(narrowed, window=selector.window, shift=selector.shift)
