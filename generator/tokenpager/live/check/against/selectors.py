"""Which selectors a foreign query needs in order to return anything."""

import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, TypeVar

import promql_parser

# What a dashboard variable becomes inside a string. A matcher that holds one may match anything.
VARIABLE = "__variable__"
# The parser recurses natively, and a few thousand levels crash the process.
MOST_NESTING = 300

_STRING = r"""("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*+`)"""
_VARIABLE = r"(?:\$\{[^{}]*+\}|\$\w++|\[\[[\w:]++\]\])"
_NESTING = re.compile(r"[-+*/%^<>(\[]|[=!]=|\b(?i:and|or|unless|atan2)\b")
_OPERATORS = {"Equal": "=", "NotEqual": "!=", "Re": "=~", "NotRe": "!~"}
_CHILDREN = ("lhs", "rhs", "expr", "param", "vector_selector")

Problem = TypeVar("Problem")


@dataclass(frozen=True)
class Wanted:
    """A selector. `name` is a regex when `is_regex`."""

    name: str
    is_regex: bool = False
    matchers: tuple[tuple[str, str, str], ...] = ()  # label, operator, value


# None for a selector that cannot be judged; otherwise what is wrong with it, if anything.
Judge = Callable[[Wanted], Sequence[Problem] | None]


def problems_of(query: str, judge: Judge[Problem]) -> list[Problem] | None:
    """What keeps the query from returning data; None when it has no selector that can be judged."""
    if len(_NESTING.findall(re.sub(_STRING, "", query))) <= MOST_NESTING:
        with suppress(ValueError, RecursionError):
            return _problems(promql_parser.parse(_without_variables(query)), judge)
    # Too deep, or templating that does not parse: go by the names alone.
    outside = re.sub(r"\{[^{}]*+\}", " ", re.sub(_VARIABLE, VARIABLE, re.sub(_STRING, "", query)))
    names = dict.fromkeys(name for name in re.findall(r"[a-zA-Z_:][\w:]*", outside) if VARIABLE not in name)
    return _combined([judge(Wanted(name)) for name in names], any_will_do=bool(re.search(r"\bor\b", outside)))


def _without_variables(query: str) -> str:
    parts = re.split(_STRING, query)
    for index, part in enumerate(parts):
        if index % 2 == 0:
            part = re.sub(rf"(\[|offset\s+)\s*{_VARIABLE}[smhd]?", r"\g<1>5m", part)
            part = re.sub(rf":\s*{_VARIABLE}[smhd]?\s*\]", ":1m]", part)
            part = re.sub(r"(?i)\b(?:by|without|on|ignoring)\s*\([^()]*+\)", _labels_without_variables, part)
        parts[index] = re.sub(_VARIABLE, VARIABLE if index % 2 else "1", part)
    return "".join(parts)


def _labels_without_variables(clause: re.Match[str]) -> str:
    return re.sub(_VARIABLE, VARIABLE, clause[0])


def _problems(node: Any, judge: Judge[Problem]) -> list[Problem] | None:
    if isinstance(node, promql_parser.VectorSelector):
        wanted = _wanted(node)
        found = judge(wanted) if wanted else None
        return None if found is None else list(found)
    operator = str(node.op) if isinstance(node, promql_parser.BinaryExpr) else ""
    children = [child for name in _CHILDREN if (child := getattr(node, name, None))] + list(getattr(node, "args", ()))
    results = [_problems(child, judge) for child in children]
    return _combined(results, any_will_do=operator == "or")


def _combined(results: Sequence[Sequence[Problem] | None], any_will_do: bool) -> list[Problem] | None:
    # `or vector(0)` is not judged, so it cannot hide a dead selector.
    judged = [result for result in results if result is not None]
    if not judged:
        return None
    return [] if any_will_do and not all(judged) else [problem for result in judged for problem in result]


def _wanted(selector: Any) -> Wanted | None:
    matchers = tuple(
        (matcher.name, _OPERATORS[str(matcher.op).rpartition(".")[2]], matcher.value)
        for matcher in selector.matchers.matchers
        if VARIABLE not in matcher.value
    )
    if selector.name:
        return Wanted(selector.name, False, matchers)
    named = ((operator, value) for label, operator, value in matchers if label == "__name__" and operator[0] == "=")
    return next((Wanted(value, operator == "=~", matchers) for operator, value in named), None)
