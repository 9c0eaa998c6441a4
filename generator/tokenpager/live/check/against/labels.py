"""Label matchers that no series of a metric passes."""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from difflib import get_close_matches

from tokenpager.live.check.against.selectors import VARIABLE, Matcher, Problem, Selector
from tokenpager.live.check.contract import some
from tokenpager.live.scrape import Sample

# What Prometheus, its operator and Kubernetes discovery usually add to a scrape.
USUAL_TARGET_LABELS = frozenset(
    {"job", "instance", "namespace", "pod", "container", "service", "endpoint", "node", "cluster", "app"}
)


@dataclass(frozen=True)
class LabelJudge:
    model_labels: Collection[str]
    target_labels: Collection[str]  # added by Prometheus, not by the engine
    engine_labels: Collection[str]  # on any of the engines' metrics
    is_stored: bool  # the samples come from Prometheus, so they have all their labels

    def problem(self, selector: Selector, samples: Sequence[Sample], is_counter: bool) -> Problem | None:
        """With the first matcher that leaves no series."""
        for label, operator, value in selector.matchers:
            if operator[0] == "!" or (label in self.target_labels and not self.is_stored):
                continue
            is_variable = VARIABLE in value
            passing = [s for s in samples if _matches(*(("=~", ".+") if is_variable else (operator, value)), s, label)]
            if passing:
                samples = passing
            elif not any(label in sample.labels for sample in samples):
                if problem := self._missing_label(selector.name, label, samples, is_variable):
                    return problem
            else:
                return self._missing_value(selector.name, (label, operator, value), samples, is_counter)
        return None

    def _missing_label(self, name: str, label: str, samples: Sequence[Sample], is_variable: bool) -> Problem | None:
        present = sorted({other for sample in samples for other in sample.labels})
        what = f"{name} has no label {label}"
        longer = [other for other in present if label in other.split("_") or other in label.split("_")]
        if nearest := get_close_matches(label.lower(), present, 1, 0.8) or longer:
            unless = "" if self.is_stored else ", unless your Prometheus adds it by relabelling"
            return Problem(what, f"use the label {nearest[0]} in place of {label}{unless}")
        # An empty variable matches series without the label, and many published dashboards count on that.
        if is_variable:
            return None
        if self.is_stored or label in self.engine_labels or label in self.model_labels:
            return Problem(what, f"its labels are {some(present, 20) or 'none'}")
        return Problem(f"{what} here, but Prometheus may add it", "check against your Prometheus", is_fault=False)

    def _missing_value(self, name: str, matcher: Matcher, samples: Sequence[Sample], is_counter: bool) -> Problem:
        label, operator, value = matcher
        values = list(dict.fromkeys(sample.labels[label] for sample in samples if label in sample.labels))
        what, listing = f'{name} has no {label}{operator}"{value}"', f"its values are {some(values, 40)}"
        if same := next((other for other in values if _normalised(other) == _normalised(value)), None):
            if label == "le" and value == f"{same}.0" and not self.is_stored:
                return Problem(f"{what} here, but Prometheus 3 stores it so", is_fault=False)
            return Problem(what, f'use {label}="{same}"')
        # A counter at 0 was created ahead of its events, and then so were the others.
        is_lazy = is_counter and (name.endswith("_bucket") or all(sample.value for sample in samples))
        if label in ("le", *self.model_labels, *self.target_labels) or not _may_appear(matcher, values, is_lazy):
            return Problem(what, listing)
        return Problem(f"{what} yet; the series may appear with its first event", listing, is_fault=False)


def _may_appear(matcher: Matcher, values: Sequence[str], is_lazy: bool) -> bool:
    label, operator, value = matcher
    for statuses in ([f"{digit}xx" for digit in range(1, 6)], list(map(str, range(100, 600)))):
        if set(values) <= set(statuses):
            return any(_matches(operator, value, Sample({label: status}, 0), label) for status in statuses)
    return is_lazy


def _matches(operator: str, value: str, sample: Sample, label: str) -> bool:
    found = sample.labels.get(label, "")
    try:
        return value == found if operator == "=" else bool(re.fullmatch(value, found))
    except re.error:
        return True


def _normalised(value: str) -> str:
    return value.lower().removesuffix(".0")
