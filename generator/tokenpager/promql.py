"""PromQL as trees, so that users' text is only ever a quoted string and each query knows its metrics."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, lru_cache, reduce
from operator import attrgetter
from typing import Literal, Union

Operand = Union["Expr", Decimal, int]

_WIDTH = 100
_TEXT = attrgetter("text")
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_PRECEDENCE = {"or": 1, "and": 2, "unless": 2, **dict.fromkeys(_COMPARISONS, 3), "+": 4, "-": 4, "*": 5, "/": 5}


@lru_cache(maxsize=4096)
def quote(text: str) -> str:
    """A string literal. `$`, `[[` and `%{` are spelled in hex, or Grafana and vmalert would expand them."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + re.sub(r"[\x00-\x1f\x7f$]|\[(?=\[)|%(?=\{)", lambda m: f"\\x{ord(m[0]):02x}", escaped) + '"'


@lru_cache(maxsize=4096)
def escape_regex(text: str) -> str:
    # re.escape also escapes spaces and other characters that RE2 may refuse to see escaped.
    return re.sub(r"[\\.+*?()|\[\]{}^$]", r"\\\g<0>", text)


@dataclass(frozen=True)
class Matcher:
    label: str
    op: Literal["=", "!=", "=~", "!~"]
    value: str
    is_variable: bool = False  # a dashboard variable of ours, left for Grafana to expand

    def __str__(self) -> str:
        return self.text

    @cached_property
    def text(self) -> str:
        return self.label + self.op + (f'"{self.value}"' if self.is_variable else quote(self.value))


@lru_cache(maxsize=4096)
def equals(label: str, value: str) -> Matcher:
    return Matcher(label, "=", value)


@lru_cache
def present(label: str) -> Matcher:
    return Matcher(label, "!=", "")


def one_of(label: str, values: Iterable[str]) -> Matcher:
    choices = sorted(set(values))
    return (
        equals(label, choices[0]) if len(choices) == 1 else Matcher(label, "=~", "|".join(map(escape_regex, choices)))
    )


def none_of(label: str, values: Iterable[str]) -> Matcher:
    matcher = one_of(label, values)
    return replace(matcher, op="!=" if matcher.op == "=" else "!~")


class Expr:
    """`str()` gives one line and `pretty()` wraps it. Comparisons are methods, as they filter rather than test.

    A node never changes. It is not `frozen` only because a large fleet would take much longer to generate.
    """

    text: str  # on one line; each kind of node sets it when it is made
    precedence = max(_PRECEDENCE.values()) + 1

    def children(self) -> Sequence["Expr"]:
        return ()

    def metrics(self) -> frozenset[str]:
        """Every series name that the query reads."""
        return frozenset().union(*(child.metrics() for child in self.children()))

    def __str__(self) -> str:
        return self.text

    def pretty(self, width: int = _WIDTH) -> str:
        return self.text if len(self.text) <= width else self._wrapped(width)

    def _wrapped(self, width: int) -> str:
        return self.text

    def __add__(self, other: Operand) -> "Binary":
        return Binary(self, "+", _expr(other))

    def __sub__(self, other: Operand) -> "Binary":
        return Binary(self, "-", _expr(other))

    def __mul__(self, other: Operand) -> "Binary":
        return Binary(self, "*", _expr(other))

    def __truediv__(self, other: Operand) -> "Binary":
        return Binary(self, "/", _expr(other))

    def above(self, other: Operand) -> "Binary":
        return Binary(self, ">", _expr(other))

    def at_least(self, other: Operand) -> "Binary":
        return Binary(self, ">=", _expr(other))

    def below(self, other: Operand) -> "Binary":
        return Binary(self, "<", _expr(other))

    def at_most(self, other: Operand) -> "Binary":
        return Binary(self, "<=", _expr(other))

    def equal_to(self, other: Operand) -> "Binary":
        return Binary(self, "==", _expr(other))

    def and_(self, other: "Expr") -> "Binary":
        return Binary(self, "and", other)

    def or_(self, other: "Expr") -> "Binary":
        return Binary(self, "or", other)

    def unless(self, other: "Expr") -> "Binary":
        return Binary(self, "unless", other)


@dataclass(unsafe_hash=True)
class Constant(Expr):
    text: str


@dataclass(unsafe_hash=True)
class Selector(Expr):
    """`name` may be empty when a matcher selects on `__name__`; `aliases` then lists what it stands for."""

    name: str
    matchers: tuple[Matcher, ...] = ()
    window: str = ""
    shift: str = ""
    aliases: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        matchers = "{" + ", ".join(map(_TEXT, self.matchers)) + "}" if self.matchers else ""
        window = f"[{self.window}]" if self.window else ""
        self.text = self.name + matchers + window + (f" offset {self.shift}" if self.shift else "")

    def where(self, *matchers: Matcher) -> "Selector":
        return self._with(self.matchers + matchers) if matchers else self

    def without(self, label: str) -> "Selector":
        return self._with(tuple(matcher for matcher in self.matchers if matcher.label != label))

    def over(self, window: str) -> "Selector":
        return Selector(self.name, self.matchers, window, self.shift, self.aliases)

    def offset(self, shift: str) -> "Selector":
        return self if shift == self.shift else Selector(self.name, self.matchers, self.window, shift, self.aliases)

    def _with(self, matchers: tuple[Matcher, ...]) -> "Selector":
        return Selector(self.name, matchers, self.window, self.shift, self.aliases)

    def metrics(self) -> frozenset[str]:
        return frozenset(self.aliases or (self.name,))


@dataclass(unsafe_hash=True)
class Call(Expr):
    """A function or an aggregation; `head` is everything before the bracket."""

    head: str
    arguments: tuple[Expr, ...]

    def __post_init__(self) -> None:
        self.text = f"{self.head}({', '.join(map(_TEXT, self.arguments))})"

    def children(self) -> Sequence[Expr]:
        return self.arguments

    def _wrapped(self, width: int) -> str:
        lines: list[str] = []
        for index, argument in enumerate(self.arguments):
            if index and isinstance(argument, Constant) and isinstance(self.arguments[index - 1], Constant):
                lines[-1] += f", {argument}"
            else:
                lines.append(argument.pretty(width - 2))
        return self.head + _block(",\n".join(lines))


@dataclass(unsafe_hash=True)
class Binary(Expr):
    left: Expr
    op: str
    right: Expr
    modifier: str = ""

    def __post_init__(self) -> None:
        own = self.precedence = _PRECEDENCE[self.op]
        left, right = self.left.precedence, self.right.precedence
        # `and` binds tighter than `or` without brackets, but few readers know that.
        unclear = _PRECEDENCE["and"] if self.op == "or" else 0
        self._brackets = on_left, on_right = (left < own or left == unclear, right <= own or right == unclear)
        first = f"({self.left.text})" if on_left else self.left.text
        second = f"({self.right.text})" if on_right else self.right.text
        self.text = f"{first} {self.op}{self.modifier} {second}"

    def on(self, *labels: str) -> "Binary":
        return self._modified(f"on {_listed(labels)}")

    def ignoring(self, *labels: str) -> "Binary":
        return self._modified(f"ignoring {_listed(labels)}")

    def group_left(self, *labels: str) -> "Binary":
        return self._modified(f"group_left {_listed(labels)}")

    def as_bool(self) -> "Binary":
        """1 or 0 instead of filtering. Call it before `on`."""
        return self._modified("bool")

    def children(self) -> Sequence[Expr]:
        return (self.left, self.right)

    def _modified(self, modifier: str) -> "Binary":
        return Binary(self.left, self.op, self.right, f"{self.modifier} {modifier}")

    def _wrapped(self, width: int) -> str:
        left = _bracketed(self.left, width) if self._brackets[0] else self.left.pretty(width)
        right = _bracketed(self.right, width) if self._brackets[1] else self.right.pretty(width)
        return f"{left}{' ' if isinstance(self.right, Constant) else chr(10)}{self.op}{self.modifier} {right}"


def select(name: str, *matchers: Matcher) -> Selector:
    return Selector(name, matchers)


def select_any(names: Sequence[str], *matchers: Matcher, pattern: str = "") -> Selector:
    """Series under any of the names; `pattern` is a shorter regex for the same set. Not safe inside `rate`."""
    if len(names) == 1:
        return select(names[0], *matchers)
    return Selector("", (Matcher("__name__", "=~", pattern or "|".join(names)), *matchers), aliases=tuple(names))


def call(function: str, *arguments: Operand) -> Call:
    return Call(function, tuple(map(_expr, arguments)))


def by(operator: str, labels: Iterable[str], *arguments: Operand) -> Call:
    """An aggregation, such as `by("sum", ["le"], x)` or `by("topk", ["job"], 1, x)`."""
    kept = tuple(labels)
    return Call(f"{operator} by {_listed(kept)} " if kept else operator, tuple(map(_expr, arguments)))


def without(operator: str, labels: Iterable[str], vector: Expr) -> Call:
    return call(f"{operator} without {_listed(tuple(labels))} ", vector)


def any_of(vectors: Iterable[Expr]) -> Expr:
    """Of no vectors, an empty one."""
    return reduce(Expr.or_, list(vectors) or [call("vector", 0).above(0)])


def rise(counter: Selector, *narrowed: Matcher) -> Expr:
    """Its increase, if it rose. VictoriaMetrics's `increase` alone takes a new series' first value for a rise."""
    return call("increase", counter.where(*narrowed)).and_(call("rate", counter).above(0))


def label_replace(vector: Expr, label: str, replacement: str, source: str, regex: str) -> Call:
    """`replacement` is a template of ours, such as `$1`; users' text goes through `set_label`."""
    texts = (quote(label), f'"{replacement}"', quote(source), quote(regex))
    return call("label_replace", vector, *map(Constant, texts))


def copy_label(vector: Expr, source: str, label: str) -> Expr:
    return vector if source == label else label_replace(vector, label, "$1", source, "(.*)")


def set_label(vector: Expr, label: str, text: str) -> Call:
    """Gives the label to the series that lack it."""
    return call("label_replace", vector, *(Constant(quote(t)) for t in (label, text.replace("$", "$$"), label, "")))


def _expr(operand: Operand) -> Expr:
    return operand if isinstance(operand, Expr) else _number(operand)


@lru_cache(maxsize=256)
def _number(value: Decimal | int) -> Constant:
    return Constant(format(Decimal(value).normalize(), "f"))


@lru_cache(maxsize=256)
def _listed(labels: tuple[str, ...]) -> str:
    return f"({', '.join(dict.fromkeys(labels))})"


def _block(text: str) -> str:
    return f"(\n{text}".replace("\n", "\n  ") + "\n)"


def _bracketed(expr: Expr, width: int) -> str:
    text = expr.pretty(width - 2)
    return _block(text) if "\n" in text else f"({text})"
