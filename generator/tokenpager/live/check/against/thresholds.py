"""Comparisons with a number that the metric can never reach."""

import math
import operator
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any, Protocol

import promql_parser

from tokenpager.live.check.against.selectors import children, parse, selector_of

_ARITHMETIC: Mapping[str, Callable[[float, float], float]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
}
_MIRRORED = {">": "<", ">=": "<=", "<": ">", "<=": ">=", "==": "==", "!=": "!="}
_WITHIN_THEIR_INPUT = ("avg", "max", "min", "last", "quantile", "topk", "bottomk")


@dataclass(frozen=True)
class Range:
    low: float
    high: float
    why: str = ""  # empty for a plain number


class Ranges(Protocol):
    def range_of(self, name: str) -> Range | None: ...

    def highest_edge(self, name: str) -> float | None: ...

    def is_part_of(self, name: str, whole: str) -> bool: ...


def impossible_thresholds(query: str, metrics: Ranges) -> Iterator[tuple[str, str]]:
    """What is wrong with each, and the advice."""
    nodes = [tree] if (tree := parse(query)) is not None else []
    while nodes:
        node = nodes.pop()
        nodes += children(node)
        if isinstance(node, promql_parser.BinaryExpr) and (comparison := str(node.op)) in _MIRRORED:
            left = right = None
            with suppress(RecursionError):
                left, right = range_of(node.lhs, metrics), range_of(node.rhs, metrics)
            if left and not left.why:
                left, right, comparison = right, left, _MIRRORED[comparison]
            if left and left.why and right and not right.why:
                yield from _judged(left, comparison, right.low)


def range_of(node: Any, metrics: Ranges) -> Range | None:
    """The values that the expression can have, or None when they are not known."""
    if isinstance(node, promql_parser.NumberLiteral):
        return Range(node.val, node.val) if math.isfinite(node.val) else None
    if isinstance(node, promql_parser.VectorSelector):
        return metrics.range_of(name) if (name := _only_metric(node)) else None
    if isinstance(node, promql_parser.ParenExpr | promql_parser.SubqueryExpr | promql_parser.MatrixSelector):
        return range_of(children(node)[0], metrics)
    if isinstance(node, promql_parser.BinaryExpr):
        return _of_binary(node, metrics)
    if isinstance(node, promql_parser.AggregateExpr):
        return _of_function(str(node.op), node.expr, metrics)
    if isinstance(node, promql_parser.Call) and node.args:
        return _of_function(node.func.name.removesuffix("_over_time"), node.args[-1], metrics)
    return None


def _of_function(name: str, argument: Any, metrics: Ranges) -> Range | None:
    if name == "histogram_quantile":
        metric = _only_metric(argument)
        edge = metrics.highest_edge(metric) if metric else None
        why = f"a quantile of {metric} is at most its highest bucket edge"
        return None if edge is None else Range(-math.inf, edge, why)
    inner = range_of(argument, metrics)
    if name in ("sum", "rate", "irate", "increase") and inner and inner.why and inner.low >= 0:
        return Range(0, math.inf, "the value is never negative")
    return inner if name in (*_WITHIN_THEIR_INPUT, "vector", "scalar") else None


def _of_binary(node: Any, metrics: Ranges) -> Range | None:
    symbol = str(node.op)
    if symbol == "/" and (part := _only_metric(node.lhs)) and (whole := _only_metric(node.rhs)):
        is_share = metrics.is_part_of(part, whole) and str(node.lhs).replace(part, whole) == str(node.rhs)
        return Range(0, 1, f"{part} over {whole} runs from 0 to 1") if is_share else None
    left, right = range_of(node.lhs, metrics), range_of(node.rhs, metrics)
    if symbol in ("and", "unless"):
        return left
    if not (left and right):
        return None
    if symbol == "or":
        return Range(min(left.low, right.low), max(left.high, right.high), left.why or right.why or "it is a constant")
    if symbol in _ARITHMETIC and not (right.why and (left.why or symbol == "/")):
        with suppress(ZeroDivisionError):
            ends = [_ARITHMETIC[symbol](a, b) for a in (left.low, left.high) for b in (right.low, right.high)]
            if not any(map(math.isnan, ends)):
                return replace(left if left.why else right, low=min(ends), high=max(ends))
    return None


def _only_metric(node: Any) -> str | None:
    """The metric under functions and aggregations."""
    while not isinstance(node, promql_parser.VectorSelector):
        if isinstance(node, promql_parser.BinaryExpr) or not children(node):
            return None
        node = children(node)[0]
    selector = selector_of(node)
    return selector.name if selector and not selector.is_regex else None


def _judged(values: Range, comparison: str, threshold: float) -> Iterator[tuple[str, str]]:
    too_high = threshold > values.high or (threshold == values.high and comparison == ">")
    too_low = threshold < values.low or (threshold == values.low and comparison == "<")
    if too_high:
        outcome = "never" if comparison in (">", ">=", "==") else "always"
        advice = f"use a threshold below {values.high:g}"
        if values.high == 1 and 1 < threshold <= 100:
            advice += f": {threshold:g}% is {threshold / 100:g}"
    # `>= 0` and `> -1` are idioms for "has any value".
    elif too_low and comparison in ("<", "<=", "=="):
        outcome, advice = "never", f"use a threshold above {values.low:g}"
    else:
        return
    yield f"{values.why}, so `{comparison} {threshold:g}` is {outcome} true", advice
