"""Observing servers through the Prometheus that scrapes them."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import pairwise
from statistics import median

from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import Unreachable, UserError
from tokenpager.live.check.contract import metrics_off
from tokenpager.live.check.sources.server import Address, Observation
from tokenpager.live.scrape import Sample, Scrape, detect_engines
from tokenpager.live.scrape.readings import is_own
from tokenpager.model import Engine, Finding, Target
from tokenpager.plan import Plan
from tokenpager.promql import Matcher, by, equals, present, select
from tokenpager.units import duration

# Scrapes are never quite on time.
_SLACK = 1.1
_TARGET_GROUP = "tokenpager-target-"


def is_prometheus(address: Address) -> bool:
    with suppress(UserError), address.as_prometheus() as prometheus:
        return [series.value for series in prometheus.query("vector(1)")] == [1]
    return False


def observe_prometheus(address: Address, plan: Plan, targets: Sequence[Target]) -> list[Observation]:
    """Each replica of the targets; without any, every replica that has an engine's metrics."""
    with address.as_prometheus() as prometheus:
        store = _Store(prometheus, plan)
        found = [seen for target in (*targets,) or (None,) for seen in store.observe(target)]
    fix = "check the store's health and limits, then run this again"
    if warnings := [Finding("incomplete-answer", "warning", "Prometheus", text, fix) for text in prometheus.warnings]:
        found.append(Observation(address.url, None, findings=tuple(warnings)))
    return [replace(seen, prometheus=address) for seen in found]


def uncovered_replicas(prometheus: Prometheus, plan: Plan) -> tuple[str, ...]:
    """The servers of any engine that no target selects, each as `job/instance (engine)`."""
    engines = list(plan.catalogue.engines.values())
    labels = (*plan.labels.group_by, "job", "instance")
    exported = select("", Matcher("__name__", "=~", _names(engines, own_only=True)))

    def replicas(*matchers: Matcher) -> set[tuple[tuple[str, str], ...]]:
        return {_key(found.labels, labels) for found in prometheus.query(by("max", labels, exported.where(*matchers)))}

    uncovered = replicas().difference(*(replicas(*target.matchers) for target in plan.targets))
    scrapes = (_scrape(prometheus, replica, _names(engines), plan.labels.model) for replica in sorted(uncovered))
    return tuple(f"{s.origin} ({engine.title})" for s in scrapes for engine in detect_engines(s, engines)[:1])


class _Store:
    def __init__(self, prometheus: Prometheus, plan: Plan) -> None:
        self._prometheus = prometheus
        self._plan = plan
        self._engines = list(self._plan.catalogue.engines.values())
        self._identity = tuple(dict.fromkeys((*self._plan.labels.group_by, "job", self._plan.labels.replica)))
        self._names = _names(self._engines)
        self._rule_intervals = _rule_intervals(prometheus)

    def observe(self, target: Target | None) -> Iterator[Observation]:
        scope = (*(target.matchers if target else ()), present(self._plan.labels.replica))
        exporting = self._replicas(Matcher("__name__", "=~", _names(self._engines, own_only=True)), *scope)
        observations = [self._observed(replica, target) for replica in exporting]
        engines = [seen for seen in observations if seen.scrape and detect_engines(seen.scrape, self._engines)]
        # A router beside its engines is as it should be.
        yield from engines or observations
        jobs = {dict(replica)["job"] for replica in exporting}
        silent = [
            self._silent(replica, bool(value), target)
            for replica, value in self._replicas(equals("__name__", "up"), *scope).items()
            if replica not in exporting and (target or dict(replica)["job"] in jobs)
        ]
        yield from silent
        if not observations and not silent:
            yield Observation(self._prometheus.base_url, None, target, findings=self._nothing(target))

    def _replicas(self, *matchers: Matcher) -> dict[tuple[tuple[str, str], ...], float]:
        found = self._prometheus.query(by("max", self._identity, select("", *matchers)))
        replicas = {_key(series.labels, self._identity): series.value for series in found}
        return dict(sorted(replicas.items()))

    def _observed(self, replica: Sequence[tuple[str, str]], target: Target | None) -> Observation:
        own = [equals(*pair) for pair in replica]
        scrape = _scrape(self._prometheus, replica, self._names, self._plan.labels.model)
        interval = self._scrape_interval(own, min(scrape.series, default="up"))
        findings = (
            self._misfit(interval, target.name if target else dict(replica)["job"], bool(target)) if interval else ()
        )
        return Observation(scrape.origin, scrape, target, findings=findings, scrape_interval=interval)

    def _scrape_interval(self, own: Sequence[Matcher], any_metric: str) -> int | None:
        """From the samples themselves, as a long-term store knows no scrape configuration."""
        for metric in ("up", any_metric):
            for series in self._prometheus.query(select(metric, *own).over("15m"))[:1]:
                if gaps := [later - earlier for (earlier, _), (later, _) in pairwise(series.points[-6:])]:
                    return max(1, round(median(gaps)))
        return None

    def _misfit(self, scraped: int, target_name: str, has_spec: bool) -> tuple[Finding, ...]:
        if loaded := self._rule_intervals.get(target_name):
            expected, rules = loaded, "the loaded rules"
        else:
            expected, rules = self._plan.timing.interval, "the spec's rules" if has_spec else "the default rules"
        evidence = f"Prometheus scrapes every {duration(scraped)}, and {rules} are made for {duration(expected)}"
        fix = f"set `scrape_interval: {duration(scraped)}` in the spec, then regenerate and reload the rules"
        if scraped > expected * _SLACK:
            evidence += "; they would see the same sample twice, so fast pages may never fire"
            return (Finding("scrape-interval", "error", target_name, evidence, fix),)
        if scraped * _SLACK < expected:
            return (Finding("scrape-interval", "info", target_name, f"{evidence}; they work, and skip samples", fix),)
        return ()

    def _silent(self, replica: Sequence[tuple[str, str]], is_up: bool, target: Target | None) -> Observation:
        engines = [target.engine] if target else self._engines
        if is_up:
            finding = metrics_off("Prometheus scrapes it and gets no engine metric", engines)
        else:
            fix = f"Prometheus's Targets page has the error. If it is a 404 or 501: {metrics_off('', engines).fix}"
            finding = Finding("scrape-failing", "error", dict(replica)["job"], "its last scrape failed", fix)
        return Observation(_name(replica), None, target, findings=(finding,))

    def _nothing(self, target: Target | None) -> tuple[Finding, ...]:
        replica = self._plan.labels.replica
        if not target:
            return (metrics_off(f"Prometheus has no current engine metric with the label {replica}", self._engines),)
        evidence = f"no series matches {select('', *target.matchers, present(replica))}"
        fix = "compare the target's selector and `labels.replica` with Prometheus's Targets page"
        absent_by_design = target.min_replicas == 0
        return (Finding("no-replicas", "info" if absent_by_design else "error", target.name, evidence, fix),)


def _key(labels: Mapping[str, str], identity: Sequence[str]) -> tuple[tuple[str, str], ...]:
    return tuple((label, labels.get(label, "")) for label in identity)


def _scrape(prometheus: Prometheus, replica: Sequence[tuple[str, str]], metrics: str, model_label: str) -> Scrape:
    """The replica's latest samples, as if they were its page."""
    series: dict[str, list[Sample]] = {}
    for found in prometheus.query(select("", Matcher("__name__", "=~", metrics), *(equals(*pair) for pair in replica))):
        labels = dict(found.labels)
        series.setdefault(labels.pop("__name__", ""), []).append(Sample(labels, found.value))
    return Scrape(_name(replica), series, model_label=model_label)


def _name(replica: Sequence[tuple[str, str]]) -> str:
    return "/".join(value for _, value in replica if value)


def _names(engines: Sequence[Engine], own_only: bool = False) -> str:
    """A regex for the engines' metrics. Those that are not their own, such as http_requests_total, may be anybody's."""
    patterns = []
    for engine in engines:
        if engine.prefix:
            # A second colon would be somebody's recording rule.
            patterns.append(f"({'|'.join(engine.outer_prefixes)})?{engine.prefix.replace(':', '[:_]')}[a-zA-Z0-9_]+")
        for source in (source for sources in engine.sources.values() for source in sources):
            is_telling = source.has_model if engine.has_model else not engine.prefix
            if not is_own(source.metric, engine) and (is_telling or not own_only):
                patterns.append(f"{source.pattern()}(_bucket|_sum|_count)?")
    return "|".join(dict.fromkeys(patterns))


def _rule_intervals(prometheus: Prometheus) -> Mapping[str, int]:
    """By target. Empty where another program evaluates the rules."""
    with suppress(Unreachable, KeyError, TypeError, ValueError, AttributeError):
        groups = prometheus.api("rules", {"type": "alert"})["groups"]
        ours = (group for group in groups if group["name"].startswith(_TARGET_GROUP))
        return {group["name"].removeprefix(_TARGET_GROUP): round(float(group["interval"])) for group in ours}
    return {}
