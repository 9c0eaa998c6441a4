"""Which of a user's own queries return nothing or can never fire on these servers, and what to write instead."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace

from tokenpager.errors import UserError
from tokenpager.live.check.against.files import UserFile, UserQuery
from tokenpager.live.check.against.labels import USUAL_TARGET_LABELS, LabelJudge
from tokenpager.live.check.against.metrics import Metrics
from tokenpager.live.check.against.patch import Renames, patch_of
from tokenpager.live.check.against.selectors import Problem, Selector, combined, parse, problems_of, renamed
from tokenpager.live.check.against.thresholds import Range, impossible_thresholds, range_of
from tokenpager.model import Finding

_LONGEST_SHOWN = 400
_LONGEST_CHAIN = 20  # of recording rules that read each other


@dataclass(frozen=True)
class Review:
    findings: tuple[Finding, ...] = ()
    patch: str = ""


def review(files: Sequence[UserFile], metrics: Metrics, target_labels: Collection[str], with_patch: bool) -> Review:
    """`target_labels` are those that the spec says Prometheus adds."""
    queries = [query for file in files for query in file.queries]
    judge = _Judge(queries, metrics, target_labels)
    findings: list[Finding] = []
    renames = {}
    judged = faulty = 0
    for query in queries:
        problems = judge.problems(query)
        certain = dict(p.rename for p in problems or () if p.rename and p.is_certain)
        mended = replace(query, text=renamed(query.text, dict(p.rename for p in problems or () if p.rename)))
        remaining = [p for p in judge.problems(mended) or () if p.is_fault] if mended != query else None
        limits = list(dict.fromkeys(judge.thresholds(mended)))
        # A rename must leave the query working. One that wakes a wrong threshold could make it fire for ever.
        works = remaining == [] and not limits
        if works and mended.text == renamed(query.text, certain):
            renames[query] = certain
        found = [_empty(query, problems, mended.text if works else "", remaining or [], limits)] if problems else []
        if limits and not any(problem.is_fault for problem in problems or ()):
            what, advice = ("; ".join(parts) for parts in zip(*limits, strict=True))
            found.append(Finding("impossible-threshold", "error", _subject(query), _quoted(query, what), advice))
        judged += problems is not None or bool(found)
        faulty += any(finding.severity != "info" for finding in found)
        findings += found
    evidence = f"{faulty} dead of {judged} queries on engine metrics; {len(queries) - judged} others were not judged"
    findings.append(Finding("queries-checked", "info", "your files", evidence, ""))
    if not with_patch:
        return Review(tuple(findings))
    patched = _patched(files, renames)
    return Review((*findings, *patched.findings), patched.patch)


def unread_files(files: Sequence[UserFile]) -> Iterator[Finding]:
    for file in files:
        yield from (Finding("file-not-read", "error", str(file.path), error, "") for error in file.errors)
        if not file.errors and not file.queries:
            yield Finding("no-queries", "info", str(file.path), "it has no Prometheus query", "")


def _patched(files: Sequence[UserFile], renames: Renames) -> Review:
    findings, patch, count = [], "", 0
    for file in files:
        try:
            patch += patch_of(file, renames)
            count += sum(query in renames for query in file.queries)
        except UserError as error:
            findings.append(Finding("patch", "warning", str(file.path), str(error), ""))
    evidence = f"it mends {count} of the dead queries; it holds only certain renames that leave a query working"
    fix = "read it, then apply it with `git apply` or `patch -p1`" if patch else ""
    return Review((*findings, Finding("patch", "info", "the patch", evidence, fix)), patch)


def _empty(
    query: UserQuery, problems: list[Problem], working: str, remaining: list[Problem], limits: list[tuple[str, str]]
) -> Finding:
    faults = [problem for problem in problems if problem.is_fault]
    shown = list(dict.fromkeys([*faults, *remaining] if faults else problems))
    what = [problem.what for problem in shown]
    advice = [f"write {_short(working)}"] if working else ["{} is now {}".format(*p.rename) for p in shown if p.rename]
    advice += [problem.advice for problem in shown if problem.advice]
    if not faults:
        return Finding("query-waiting", "info", _subject(query), _quoted(query, "; ".join(what)), "; ".join(advice))
    advice += [f"{why}; {remedy}" for why, remedy in limits]
    fix = "; ".join(dict.fromkeys(advice))
    return Finding("dead-query", "error", _subject(query), _quoted(query, "; ".join(what)), fix)


def _subject(query: UserQuery) -> str:
    return f"{query.place} {query.title}".strip()


def _quoted(query: UserQuery, what: str) -> str:
    return f"{_short(query.text)}: {what}"


def _short(query: str) -> str:
    # On one line, a comment would swallow the rest of the query.
    line = query if "#" in query else re.sub(r"\s*\n\s*", " ", query)
    return line if len(line) <= _LONGEST_SHOWN else f"{line[:_LONGEST_SHOWN]} ..."


class _Judge:
    """Follows the recording rules in the same files."""

    def __init__(self, queries: Sequence[UserQuery], metrics: Metrics, target_labels: Collection[str]) -> None:
        self._metrics = metrics
        self._rules: dict[str, list[UserQuery]] = {}
        for query in queries:
            if query.records:
                self._rules.setdefault(query.records, []).append(query)
        self._problems: dict[UserQuery, list[Problem] | None] = {}
        self._ranges: dict[str, Range | None] = {}
        self._depth = 0
        added = {label for sample in metrics.samples("up") for label in sample.labels}
        exported = {
            label for name in metrics.scraped if metrics.owner(name) for label in metrics.scraped[name][0].labels
        }
        targets = {*USUAL_TARGET_LABELS, *target_labels, *added}
        self._labels = LabelJudge(metrics.model_labels, targets, exported, metrics.is_stored)
        self.highest_edge, self.is_part_of = metrics.highest_edge, metrics.is_part_of

    def problems(self, query: UserQuery) -> list[Problem] | None:
        if query not in self._problems and self._depth < _LONGEST_CHAIN:
            self._problems[query] = None  # a rule may read itself
            self._depth += 1
            self._problems[query] = problems_of(query.text, lambda selector: self._of_selector(selector, query))
            self._depth -= 1
        return self._problems.get(query)

    def thresholds(self, query: UserQuery) -> Iterator[tuple[str, str]]:
        for text in (query.text, *(f"({query.text}\n) > {threshold}" for threshold in query.thresholds)):
            yield from impossible_thresholds(text, self)

    def range_of(self, name: str) -> Range | None:
        if name not in self._ranges:
            self._ranges[name] = None
            rules = self._rules.get(name, ())
            if len(rules) == 1:
                self._ranges[name] = range_of(parse(rules[0].text), self)
            elif not rules:
                self._ranges[name] = self._metrics.range_of(name)
        return self._ranges[name]

    def _of_selector(self, selector: Selector, query: UserQuery) -> list[Problem] | None:
        name, metrics = selector.name, self._metrics
        if selector.is_regex:
            return self._of_pattern(name, query)
        if name in self._rules and name not in metrics.scraped:
            return self._of_recorded(name)
        if not (owner := metrics.owner(name)):
            return None
        # production-stack's router exports vLLM's names, labelled by `server`.
        of_router = bool(owner.router_label and re.search(rf"\b{owner.router_label}\s*[=!,)]", query.text))
        of_router |= bool(query.lists and query.lists == owner.router_label)
        spelled = name if metrics.is_stored else metrics.spelled_otherwise(name) or name
        samples = metrics.samples(spelled)
        if of_router and not any(owner.router_label in sample.labels for sample in samples):
            return [Problem(f"{name} by {owner.router_label} is a router's, and none is here", is_fault=False)]
        if not samples:
            return [metrics.why_absent(name, owner)]
        listed = ((query.lists, "=~", ".+"),) if query.lists else ()
        selector = replace(selector, matchers=(*selector.matchers, *listed))
        if problem := self._labels.problem(selector, samples, metrics.is_counter(name)):
            return [problem]
        if spelled != name:
            what = f"this scrape spells it {spelled}, but some scrapers store it as {name}"
            return [Problem(what, "change nothing until you have checked it against your Prometheus", is_fault=False)]
        return []

    def _of_recorded(self, name: str) -> list[Problem] | None:
        rules = self._rules[name]
        inherited = combined([self.problems(rule) for rule in rules], any_will_do=True)
        is_fault = any(problem.is_fault for problem in inherited or ())
        advice = f"mend {rules[0].place}" if is_fault else ""
        return inherited and [Problem(f"{name} is recorded from an empty query", advice, is_fault=is_fault)]

    def _of_pattern(self, pattern: str, query: UserQuery) -> list[Problem] | None:
        try:
            if any(re.fullmatch(pattern, name) for name in (*self._metrics.scraped, *self._rules)):
                return []
            example = next((name for name in self._metrics.catalogued if re.fullmatch(pattern, name)), None)
        except re.error:
            return None
        problems = self._of_selector(Selector(example), query) if example else None
        return problems and [replace(problem, is_certain=False) for problem in problems]
