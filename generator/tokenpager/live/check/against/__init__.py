"""Which of other people's queries are dead on these servers, and what to write instead."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from tokenpager.catalogue import Catalogue
from tokenpager.live.check.against.files import UserQuery
from tokenpager.live.check.against.selectors import Wanted, problems_of
from tokenpager.live.check.contract import Contract, some
from tokenpager.live.check.signals import NEARLY_SAME, State, has_finished, known_metrics, likeness, stem
from tokenpager.live.scrape import Sample, Scrape
from tokenpager.live.scrape.readings import bare_name, is_own
from tokenpager.model import Engine, Finding

_PARTS = ("_bucket", "_sum", "_count")
_LONGEST_SHOWN = 400


@dataclass(frozen=True)
class _Problem:
    what: str
    advice: str = ""
    rename: tuple[str, str] | None = None
    passing: bool = False  # the metric will come with traffic or a feature


@dataclass(frozen=True)
class Server:
    """One scraper's view of one engine."""

    scrape: Scrape
    contract: Contract
    engine: Engine
    scraper: str = ""  # named when curl sees other names


def dead_queries(queries: Sequence[UserQuery], servers: Sequence[Server], catalogue: Catalogue) -> Iterator[Finding]:
    """A query is dead for a scraper when none of the servers gives it data."""
    recorded = {query.records: query for query in queries if query.records}
    scrapers = dict.fromkeys(server.scraper for server in servers)
    judges = {name: [_Judge(s, catalogue, recorded) for s in servers if s.scraper == name] for name in scrapers}
    checked = dead = 0
    for query in queries:
        verdicts = {name: _best([judge.problems(query) for judge in listed]) for name, listed in judges.items()}
        checked += any(problems is not None for problems in verdicts.values())
        if failing := next(((name, problems) for name, problems in verdicts.items() if problems), None):
            finding = _finding(query, *failing)
            dead += finding.severity != "info"
            yield finding
    evidence = f"{dead} dead of {checked} queries on engine metrics; {len(queries) - checked} others were not judged"
    yield Finding("queries-checked", "info", "your files", evidence, "")


def _best(verdicts: Sequence[list[_Problem] | None]) -> list[_Problem] | None:
    judged = [problems for problems in verdicts if problems is not None]
    return min(judged, key=lambda problems: (sum(not p.passing for p in problems), len(problems)), default=None)


def _finding(query: UserQuery, scraper: str, found: Sequence[_Problem]) -> Finding:
    problems = list(dict.fromkeys(found))
    lasting = [problem for problem in problems if not problem.passing]
    subject = f"{query.place} {query.title}".strip()
    seen = f"as {scraper} scrapes it, " if scraper else ""
    evidence = f"{_short(query.text)}: {seen}{'; '.join(problem.what for problem in lasting or problems)}"
    if not lasting:
        return Finding("query-waiting", "info", subject, evidence, "")
    rewritten = query.text
    for old, new in (problem.rename for problem in lasting if problem.rename):
        rewritten = re.sub(rf"(?<![\w:]){re.escape(old)}(?![\w:])", new, rewritten)
    advice = [f"write {_short(rewritten)}"] if rewritten != query.text else []
    advice += dict.fromkeys(problem.advice for problem in lasting if problem.advice)
    return Finding("dead-query", "error", subject, evidence, "; ".join(advice))


def _short(query: str) -> str:
    line = re.sub(r"\s*\n\s*", " ", query)
    return line if len(line) <= _LONGEST_SHOWN else f"{line[:_LONGEST_SHOWN]} ..."


class _Judge:
    def __init__(self, server: Server, catalogue: Catalogue, recorded: Mapping[str, UserQuery]) -> None:
        self._server, self._engine, self._series = server, server.engine, server.scrape.series
        self._catalogue, self._recorded = catalogue, recorded
        self._results: dict[UserQuery, list[_Problem] | None] = {}
        self._served = has_finished(server.scrape, server.engine, catalogue.signals)
        self._by_stem = {stem(bare): name for name in self._series if (bare := bare_name(name, self._engine))}
        self._signals: dict[str, str] = {}
        for engine in (self._engine, *catalogue.engines.values()):
            for signal, sources in engine.sources.items():
                for name in (n for source in sources if is_own(source.metric, engine) for n in source.spellings()):
                    self._signals.setdefault(name, signal)

    def problems(self, query: UserQuery) -> list[_Problem] | None:
        if query not in self._results:
            self._results[query] = None  # a rule may read itself
            self._results[query] = problems_of(query.text, self._of_selector)
        return self._results[query]

    def _of_selector(self, wanted: Wanted) -> list[_Problem] | None:
        if wanted.is_regex:
            return self._of_pattern(wanted.name)
        if wanted.name in self._series:
            return list(self._of_labels(wanted, self._series[wanted.name]))
        if rule := self._recorded.get(wanted.name):
            inherited = self.problems(rule)
            what = f"{wanted.name} is recorded from an empty query"
            return inherited and [_Problem(what, f"mend {rule.place}", passing=all(p.passing for p in inherited))]
        owner = next((e for e in self._catalogue.engines.values() if is_own(wanted.name, e)), None)
        # A second colon is a recording rule from a file that we were not given.
        return [self._absent(wanted.name, owner)] if owner and wanted.name.count(":") < 2 else None

    def _of_pattern(self, pattern: str) -> list[_Problem] | None:
        try:
            if any(re.fullmatch(pattern, name) for name in self._series):
                return []
            known = (name + part for name in self._signals for part in ("", *_PARTS))
            example = next((name for name in known if re.fullmatch(pattern, name)), None)
        except re.error:
            return None
        problems = self._of_selector(Wanted(example)) if example else None
        return problems and [replace(p, rename=None, advice=p.rename[1] if p.rename else p.advice) for p in problems]

    def _of_labels(self, wanted: Wanted, samples: Sequence[Sample]) -> Iterator[_Problem]:
        """Only these two labels: others may be Prometheus's own, or get a value with a later event."""
        for label, operator, value in wanted.matchers:
            values = list(dict.fromkeys(sample.labels[label] for sample in samples if label in sample.labels))
            if label in ("le", self._server.scrape.model_label) and values and not _can_match(operator, value, values):
                same = next((other for other in values if other.removesuffix(".0") == value.removesuffix(".0")), None)
                advice = f'use {label}="{same}"' if same else f"its values are {some(values, 40)}"
                yield _Problem(f'{wanted.name} has no {label}{operator}"{value}"', advice)

    def _absent(self, name: str, owner: Engine) -> _Problem:
        what, bare = f"{name} is not exported", bare_name(name, owner) or name
        part = next((part for part in _PARTS if name.endswith(part) and name not in self._signals), "")
        if owner.name == self._engine.name and (respelled := self._by_stem.get(stem(bare))):
            return _Problem(what, rename=(name, respelled))
        if f"{name}_bucket" in self._series:
            return _Problem(f"{name} is a histogram", "add _bucket, _sum or _count to its name")
        family = name.removesuffix(part)
        signal = self._signals.get(family) or self._signals.get(f"{family}_total")
        found = self._server.contract.signals.get(signal or "")
        if found and (now := found.renamed_to or next(iter(found.metrics), None)) and now + part in self._series:
            return _Problem(what, rename=(name, now + part))
        if advice := owner.retired.get(bare.removesuffix(part)) if owner.name == self._engine.name else None:
            return _Problem(what, f"use {advice}")
        if found and found.state in (State.WAITING, State.OPTIONAL) and owner.name == self._engine.name:
            return _Problem(f"{what}: {found.cause}", passing=True)
        if found:
            return _Problem(f"{what}: {found.cause or 'it is gone'}", "there is no replacement on this server")
        return self._uncatalogued(name, bare.removesuffix(part), part)

    def _uncatalogued(self, name: str, bare: str, part: str) -> _Problem:
        what = f"{name} is not exported"
        if stem(bare) in known_metrics(self._engine):
            waits = not self._served and not self._server.contract.layouts
            advice = "this release has dropped it, or it needs a feature that is off; there is no replacement"
            return _Problem(f"{what} yet" if waits else what, advice, passing=waits)
        names = (other for other in self._server.scrape.families() if is_own(other, self._engine))
        scores = ((likeness(bare, bare_name(other, self._engine) or ""), other) for other in names)
        score, nearest = max(scores, default=(0, ""))
        if score >= NEARLY_SAME and nearest + part in self._series:
            return _Problem(what, f"did you mean {nearest + part}?")
        return _Problem(what, f"no {self._engine.title} release that tokenpager knows has it; is it a router's?")


def _can_match(operator: str, value: str, values: Sequence[str]) -> bool:
    try:
        return operator[0] == "!" or any(value == v if operator == "=" else re.fullmatch(value, v) for v in values)
    except re.error:
        return True
