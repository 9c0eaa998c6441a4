"""PromQL as trees, so that users' text is only ever a quoted string and each query knows its metrics."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import cached_property, lru_cache, reduce
from typing import Literal, Union

Operand = Union["Expr", Decimal, int]

_WIDTH = 100
_COMPARISONS = ("==", "!=", "<", "<=", ">", ">=")
_PRECEDENCE = {"or": 1, "and": 2, "unless": 2, **dict.fromkeys(_COMPARISONS, 3), "+": 4, "-": 4, "*": 5, "/": 5}


@lru_cache(maxsize=4096)
def quote(text: str) -> str:
    """A string literal. `$`, `[[` and `%{` are spelled in hex, or Grafana and vmalert would expand them."""
    escaped = text.replace("\\", "\\\\").replace('"', '\\"')
    return '"' + re.sub(r"[\x00-\x1f\x7f$]|\[(?=\[)|%(?=\{)", lambda m: f"\\x{ord(m[0]):02x}", escaped) + '"'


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
        return self.label + self.op + (f'"{self.value}"' if self.is_variable else quote(self.value))


def equals(label: str, value: str) -> Matcher:
    return Matcher(label, "=", value)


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
    """`str()` gives one line and `pretty()` wraps it. Comparisons are methods, as they filter rather than test."""

    def children(self) -> Sequence["Expr"]:
        return ()

    def metrics(self) -> frozenset[str]:
        """Every series name that the query reads."""
        return frozenset().union(*(child.metrics() for child in self.children()))

    def __str__(self) -> str:
        return self._line

    @cached_property
    def _line(self) -> str:
        """Kept, as wrapping asks for it again at every level."""
        raise NotImplementedError

    def pretty(self, width: int = _WIDTH) -> str:
        line = str(self)
        return line if len(line) <= width else self._wrapped(width)

    def _wrapped(self, width: int) -> str:
        return str(self)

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


@dataclass(frozen=True)
class Constant(Expr):
    text: str

    def __str__(self) -> str:
        return self.text


@dataclass(frozen=True)
class Selector(Expr):
    """`name` may be empty when a matcher selects on `__name__`; `aliases` then lists what it stands for."""

    name: str
    matchers: tuple[Matcher, ...] = ()
    window: str = ""
    shift: str = ""
    aliases: tuple[str, ...] = ()

    def where(self, *matchers: Matcher) -> "Selector":
        return replace(self, matchers=self.matchers + matchers)

    def without(self, label: str) -> "Selector":
        return replace(self, matchers=tuple(matcher for matcher in self.matchers if matcher.label != label))

    def over(self, window: str) -> "Selector":
        return replace(self, window=window)

    def offset(self, shift: str) -> "Selector":
        return replace(self, shift=shift)

    def metrics(self) -> frozenset[str]:
        return frozenset(self.aliases or (self.name,))

    @cached_property
    def _line(self) -> str:
        matchers = "{" + ", ".join(map(str, self.matchers)) + "}" if self.matchers else ""
        window = f"[{self.window}]" if self.window else ""
        return self.name + matchers + window + (f" offset {self.shift}" if self.shift else "")


@dataclass(frozen=True)
class Call(Expr):
    """A function or an aggregation; `head` is everything before the bracket."""

    head: str
    arguments: tuple[Expr, ...]

    def children(self) -> Sequence[Expr]:
        return self.arguments

    @cached_property
    def _line(self) -> str:
        return f"{self.head}({', '.join(map(str, self.arguments))})"

    def _wrapped(self, width: int) -> str:
        lines: list[str] = []
        for index, argument in enumerate(self.arguments):
            if index and isinstance(argument, Constant) and isinstance(self.arguments[index - 1], Constant):
                lines[-1] += f", {argument}"
            else:
                lines.append(argument.pretty(width - 2))
        return self.head + _block(",\n".join(lines))


@dataclass(frozen=True)
class Binary(Expr):
    left: Expr
    op: str
    right: Expr
    modifier: str = ""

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

    @cached_property
    def _line(self) -> str:
        left, right = (f"({side})" if bracketed else str(side) for side, bracketed in self._sides())
        return f"{left} {self.op}{self.modifier} {right}"

    def _modified(self, modifier: str) -> "Binary":
        return replace(self, modifier=f"{self.modifier} {modifier}")

    def _sides(self) -> tuple[tuple[Expr, bool], ...]:
        return (
            (self.left, self._brackets(self.left, on_tie=False)),
            (self.right, self._brackets(self.right, on_tie=True)),
        )

    def _brackets(self, side: Expr, on_tie: bool) -> bool:
        if not isinstance(side, Binary):
            return False
        # `and` binds tighter than `or` without them, but few readers know that.
        if self.op == "or" and side.op in ("and", "unless"):
            return True
        own, inner = _PRECEDENCE[self.op], _PRECEDENCE[side.op]
        return inner < own or (inner == own and on_tie)

    def _wrapped(self, width: int) -> str:
        left, right = (
            _bracketed(side, width) if bracketed else side.pretty(width) for side, bracketed in self._sides()
        )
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
    return call(f"{operator} by {_listed(kept)} " if kept else operator, *arguments)


def without(operator: str, labels: Iterable[str], vector: Expr) -> Call:
    return call(f"{operator} without {_listed(labels)} ", vector)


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
    return operand if isinstance(operand, Expr) else Constant(format(Decimal(operand).normalize(), "f"))


def _listed(labels: Iterable[str]) -> str:
    return f"({', '.join(dict.fromkeys(labels))})"


def _block(text: str) -> str:
    return f"(\n{text}".replace("\n", "\n  ") + "\n)"


def _bracketed(expr: Expr, width: int) -> str:
    text = expr.pretty(width - 2)
    return _block(text) if "\n" in text else f"({text})"
