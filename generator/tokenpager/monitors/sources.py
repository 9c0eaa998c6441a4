"""Selecting an engine's raw series."""

from collections.abc import Iterable, Mapping

from tokenpager.model import Source
from tokenpager.promql import Expr, Matcher, Selector, equals, escape_regex, present, select_any


def regex_matchers(patterns: Mapping[str, str]) -> tuple[Matcher, ...]:
    return tuple(
        equals(label, pattern) if escape_regex(pattern) == pattern else Matcher(label, "=~", pattern)
        for label, pattern in patterns.items()
    )


def source_matchers(source: Source, scope: Iterable[Matcher], model_label: str) -> tuple[Matcher, ...]:
    """`scope` and the source's own matchers. Requiring the model label keeps out routers that reuse engine names."""
    if source.has_model:
        return (*scope, present(model_label), *regex_matchers(source.matchers))
    return (*(matcher for matcher in scope if matcher.label != model_label), *regex_matchers(source.matchers))


def raw(source: Source, suffix: str, scope: Iterable[Matcher], model_label: str) -> Selector:
    """Every spelling at once, so not for use inside a range function."""
    matchers = source_matchers(source, scope, model_label)
    return select_any(source.spellings(suffix), *matchers, pattern=source.pattern(suffix))


def within_range(values: Expr, source: Source) -> Expr:
    return values.at_least(source.valid[0]).at_most(source.valid[1]) if source.valid else values


def scaled(values: Expr, source: Source) -> Expr:
    return values if source.scale == 1 else values * source.scale
