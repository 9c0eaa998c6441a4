"""Parsing a user's query, and finding the selectors that it needs in order to return anything."""

import re
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

import promql_parser

# What a dashboard variable becomes inside a string. Elsewhere it becomes NaN, a number that nothing is known about.
VARIABLE = "__variable__"
# The parser recurses natively, and a few thousand levels crash the process.
MOST_NESTING = 300

_STRING = r"""("(?:[^"\\]|\\.)*+"|'(?:[^'\\]|\\.)*+'|`[^`]*+`|#.*+)"""
_VARIABLE = r"(?:\$\{[^{}]*+\}|\$\w++|\[\[[\w:]++\]\]|\{\{[^{}]*+\}\})"
_NAME = r"(?<![\w:$])[a-zA-Z_:][\w:]*+"
_NESTING = re.compile(r"[-+*/%^<>(\[]|[=!]=|\b(?i:and|or|unless|atan2)\b")
_OPERATORS = {"Equal": "=", "NotEqual": "!=", "Re": "=~", "NotRe": "!~"}
_CHILDREN = ("lhs", "rhs", "expr", "param", "vector_selector")

Matcher = tuple[str, str, str]  # label, operator, value


@dataclass(frozen=True)
class Selector:
    name: str
    is_regex: bool = False  # of the name
    matchers: tuple[Matcher, ...] = ()


@dataclass(frozen=True)
class Problem:
    """Why a selector returns nothing."""

    what: str
    advice: str = ""
    rename: tuple[str, str] | None = None  # the same metric under another name
    is_certain: bool = field(default=False, kw_only=True)  # the rename may be applied without a look
    is_fault: bool = field(default=True, kw_only=True)  # otherwise data may still come, or exist where we cannot see


# None for a selector that cannot be judged; otherwise what is wrong with it, if anything.
Judge = Callable[[Selector], list[Problem] | None]


def parse(query: str) -> Any:
    """The syntax tree, or None when the query is too deep or its templating does not parse."""
    if len(_NESTING.findall(re.sub(_STRING, "", query))) <= MOST_NESTING:
        with suppress(ValueError):
            return promql_parser.parse(_without_variables(query))
    return None


def problems_of(query: str, judge: Judge) -> list[Problem] | None:
    """What keeps the query from returning data; None when it has no selector that can be judged."""
    with suppress(RecursionError):
        if (tree := parse(query)) is not None:
            return _problems(tree, judge)
    names = names_in(query)
    return combined([judge(Selector(name)) for name in names], any_will_do="or" in names)


def names_in(query: str) -> list[str]:
    """The words outside strings and braces: metrics, functions and grouping labels."""
    outside = re.sub(r"\{[^{}]*+\}", " ", re.sub(_VARIABLE, VARIABLE, re.sub(_STRING, "", query)))
    return [name for name in dict.fromkeys(re.findall(_NAME, outside)) if VARIABLE not in name]


def renamed(query: str, renames: Mapping[str, str]) -> str:
    """Strings and comments are left alone."""
    parts = re.split(_STRING, query)
    parts[::2] = [re.sub(_NAME, lambda name: renames.get(name[0], name[0]), part) for part in parts[::2]]
    return "".join(parts)


def children(node: Any) -> list[Any]:
    return [child for name in _CHILDREN if (child := getattr(node, name, None))] + list(getattr(node, "args", ()))


def combined(results: Sequence[list[Problem] | None], any_will_do: bool) -> list[Problem] | None:
    # `or vector(0)` is not judged, so it cannot hide a dead selector.
    judged = [result for result in results if result is not None]
    if any_will_do and (hopeful := [result for result in judged if not any(p.is_fault for p in result)]):
        return min(hopeful, key=len)
    return [problem for result in judged for problem in result] if judged else None


def selector_of(node: Any) -> Selector | None:
    matchers = tuple(
        (matcher.name, _OPERATORS[str(matcher.op).rpartition(".")[2]], matcher.value)
        for matcher in node.matchers.matchers
    )
    named = [(value, operator) for label, operator, value in matchers if label == "__name__" and operator[0] == "="]
    name, operator = (node.name, "=") if node.name else next(iter(named), ("", ""))
    if not name or VARIABLE in name or "NaN" in name:
        return None
    return Selector(name, operator == "=~", tuple(matcher for matcher in matchers if matcher[0] != "__name__"))


def _without_variables(query: str) -> str:
    parts = re.split(_STRING, query)
    for index, part in enumerate(parts):
        if index % 2 == 0:
            part = re.sub(rf"(\[|offset\s+)\s*{_VARIABLE}[smhd]?", r"\g<1>5m", part)
            part = re.sub(rf":\s*{_VARIABLE}[smhd]?\s*\]", ":1m]", part)
            part = re.sub(rf"(?<=[{{,])\s*{_VARIABLE}\s*(?=\}})", "", part)
            part = re.sub(r"(?i)\b(?:by|without|on|ignoring)\s*\([^()]*+\)", _labels_without_variables, part)
        parts[index] = re.sub(_VARIABLE, VARIABLE if index % 2 else "NaN", part)
    return "".join(parts)


def _labels_without_variables(clause: re.Match[str]) -> str:
    return re.sub(_VARIABLE, VARIABLE, clause[0])


def _problems(node: Any, judge: Judge) -> list[Problem] | None:
    if isinstance(node, promql_parser.VectorSelector):
        selector = selector_of(node)
        return judge(selector) if selector else None
    is_or = isinstance(node, promql_parser.BinaryExpr) and str(node.op) == "or"
    return combined([_problems(child, judge) for child in children(node)], any_will_do=is_or)
