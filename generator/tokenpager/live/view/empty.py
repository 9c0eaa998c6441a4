"""Why a panel is empty: which of the series that its queries read are there."""

import re
from collections.abc import Iterator
from typing import Literal

import promql_parser as ast

from tokenpager import names
from tokenpager.live.view.fields import Field
from tokenpager.live.view.queries import BoardQueries, Json
from tokenpager.promql import Matcher, Selector, call

_OPERATORS: dict[str, Literal["=", "!=", "=~", "!~"]] = {
    "MatchOp.Equal": "=",
    "MatchOp.NotEqual": "!=",
    "MatchOp.Re": "=~",
    "MatchOp.NotRe": "!~",
}
_SLO_FIGURES = (names.SLO_BAD_SHARE, names.SLO_BUDGET_LEFT)


def why_empty(board: BoardQueries, panel: Json) -> tuple[str, str]:
    """A heading, and a sentence or two."""
    hint = Field(panel["fieldConfig"]).setting("noValue")
    if not (missing := _missing_series(board, panel)):
        if re.search(r"\brequests?\b", hint):
            return "No traffic", "The metrics are there, but no request finished that this panel could measure."
        return "Nothing to show", hint
    everything = board.selecting({})
    if everything.selected != board.selected and not _missing_series(everything, panel):
        return "Nothing matches the selection", "Choose other values above, or All."
    return "Metric missing", f"{hint}. Prometheus has no {missing[0]} at this time."


def _missing_series(board: BoardQueries, panel: Json) -> list[str]:
    """Empty if any one query has all that it needs."""
    known: dict[str, bool] = {}

    def exists(selector: Selector, seconds: int) -> bool:
        query = str(call("group", call("last_over_time", selector.over(f"{seconds}s")) if seconds else selector))
        if query not in known:
            known[query] = bool(board.prometheus.query(query, board.end))
        return known[query]

    def missing(node: ast.Expr, seconds: int) -> list[str]:
        if isinstance(node, ast.VectorSelector):
            selector = _present_when_idle(node)
            named = [matcher.value for matcher in selector.matchers if matcher.label == "__name__"]
            return [] if exists(selector, seconds) else [selector.name or f"metric that matches {named[0]}"]
        if isinstance(node, ast.BinaryExpr) and str(node.op) == "or":
            return (left := missing(node.lhs, seconds)) and missing(node.rhs, seconds) and left
        return next(filter(None, (missing(part, seconds) for part in _needed(node))), [])

    found = []
    for _, request in board.requests(panel):
        if not (lacking := missing(ast.parse(request.query), request.end - request.start)):
            return []
        found += lacking
    return found


def _needed(node: ast.Expr) -> Iterator[ast.Expr]:
    if isinstance(node, ast.BinaryExpr):
        yield from (node.lhs,) if str(node.op) == "unless" else (node.lhs, node.rhs)
    elif isinstance(node, ast.Call):
        yield from node.args
    elif isinstance(node, ast.MatrixSelector):
        yield node.vector_selector
    elif isinstance(node, ast.AggregateExpr | ast.ParenExpr | ast.UnaryExpr | ast.SubqueryExpr):
        yield node.expr


def _present_when_idle(node: ast.VectorSelector) -> Selector:
    """Rules record quantiles and SLO figures only while requests finish, so these go by the count behind them."""
    name, dropped = node.name or "", ""
    if signal := re.fullmatch(names.quantiles("(.+)"), name):
        name, dropped = names.per_model(f"{signal[1]}_count"), names.QUANTILE
    elif name in _SLO_FIGURES:
        name, dropped = names.SLO_EVENTS_RATE, names.WINDOW
    matchers = (Matcher(m.name, _OPERATORS[str(m.op)], m.value) for m in node.matchers.matchers if m.name != dropped)
    return Selector(name, tuple(matchers))
