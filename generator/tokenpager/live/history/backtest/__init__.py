"""Would it have paged? The spec's own rules, replayed over the history in a Prometheus."""

import math
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tokenpager import names
from tokenpager.live.history.backtest import promtool
from tokenpager.live.history.backtest.graph import ALERTS, Rule, seconds, selectors
from tokenpager.live.history.backtest.replay import Replay, Since, Supply
from tokenpager.live.history.backtest.routing import Firing, deliver
from tokenpager.live.history.backtest.stages import HANDED_ON, LONGEST_FAST_WINDOW, Stages, stages
from tokenpager.live.history.period import Window, rfc3339, roughly
from tokenpager.live.history.runs import Key, Run, runs_of, within
from tokenpager.live.history.scrapes import Scrapes
from tokenpager.live.history.store import History, first_sample
from tokenpager.live.up.programs import monitoring_program
from tokenpager.model import AlertingRule
from tokenpager.promql import Selector, select
from tokenpager.units import duration

# These fire when the probe is missing, which it always was before tokenpager was installed.
_ABOUT_THE_PROBE = ("ProbeDown", "CanaryNotRunning")


@dataclass(frozen=True)
class Unjudged:
    name: str
    target: str | None
    reason: str


@dataclass(frozen=True)
class Backtest:
    history: History
    firings: Sequence[Firing]  # by their start
    unjudged: Sequence[Unjudged]
    notes: Sequence[str]
    stages: Stages


def backtest(
    history: History, wanted: Callable[[AlertingRule], bool] = lambda alert: alert.severity != "none"
) -> Backtest:
    return _Backtester(history, wanted).run()


class _Backtester:
    def __init__(self, history: History, wanted: Callable[[AlertingRule], bool]) -> None:
        self.history, self.plan, self.program = history, history.plan, monitoring_program("promtool")
        watched = {None, *history.starts}
        self.stages = stages(self.plan, lambda alert: wanted(alert) and alert.labels.get(names.TARGET) in watched)
        self.scrapes = Scrapes(history)
        self.first_seen: dict[Selector, int] = {}

    def run(self) -> Backtest:
        fast, slow, window = self.stages.fast, self.stages.slow, self.history.window
        first, last = int(self._start()) // slow.step * slow.step, int(window.end) // fast.step * fast.step
        stopped = list(self.scrapes.pauses(first, last))

        def supply(start: Since, end: int) -> Iterator[tuple[Selector, Key, list[Run]]]:
            yield from self._stored(start, end)
            yield from self._handed_back(handed_on, start, end)

        def handed_on(start: Since, end: int) -> Iterator[tuple[Selector, Key, list[Run]]]:
            for labels, runs in early.results.items():
                if (name := dict(labels)["__name__"]).startswith(HANDED_ON):
                    yield select(name), labels, within(runs, start(select(name)), end)

        early = Replay(self.program, fast, supply, self._since, list(stopped), slow.step)
        early.run(first, last, lambda share: self.history.progress("Replaying the rules", share))
        coarse = [(-(-start // slow.step) * slow.step, end // slow.step * slow.step) for start, end in early.pauses]
        late = Replay(self.program, slow, handed_on, self._since, [(a, b) for a, b in coarse if a <= b])
        late.run(first, last // slow.step * slow.step)

        firings = [firing for replay in (early, late) for firing in self._firings(replay, last)]
        deliver(firings, self.plan)
        notes = [
            *self._notes(),
            *(f"Nothing was judged from {Window(*each)}: Prometheus scraped nothing then." for each in stopped),
            *(
                f"Nothing was judged from {Window(start, min(end, last))}, because {failure}."
                for replay in (early, late)
                for (start, end), failure in zip(reversed(replay.pauses), reversed(replay.failures), strict=False)
            ),
        ]
        shown = sorted((each for each in firings if each.end > window.start), key=lambda each: (each.start, each.name))
        return Backtest(self.history, shown, list(dict.fromkeys(self._unjudged(last))), notes, self.stages)

    def _start(self) -> float:
        """Early enough that every page has its whole window when the range begins."""
        start = self.history.window.start
        before = Window(max(start - LONGEST_FAST_WINDOW, 0), start + 1)
        found = (first_sample(self.history.prometheus, self.plan, target, before) for target in self.scrapes.targets)
        return min(start, *(math.inf if at is None else at for at in found))

    def _stored(self, first: Since, last: int) -> Iterator[tuple[Selector, Key, list[Run]]]:
        for selector, query in self.stages.stored.items():
            named = {} if isinstance(query, Selector) else {"__name__": selector.name}
            for series in self.scrapes.fetch(query, first(selector), last):
                runs = runs_of(series.points, self.stages.fast.step)
                self.first_seen[selector] = min(runs[0][0], self.first_seen.get(selector, last))
                yield selector, tuple(sorted({**series.labels, **named}.items())), runs

    def _handed_back(self, handed_on: Supply, since: Since, last: int) -> Iterator[tuple[Selector, Key, list[Run]]]:
        """Sums over days, held through a piece at the value that they have when it begins."""
        for selector, rules in self.stages.handed_back.items():
            for rule in rules:
                yield from (
                    (selector, *found) for found in self._held(selector.name, rule, handed_on, since(selector), last)
                )

    def _held(self, name: str, rule: Rule, handed_on: Supply, first: int, last: int) -> Iterator[tuple[Key, list[Run]]]:
        step = self.stages.slow.step
        origin = (first - max(reach for _, reach in selectors(rule.expr))) // step * step
        read = ((labels, runs) for _, labels, runs in handed_on(lambda _: origin, first) if runs)
        if inputs := [promtool.input_series(labels, runs, origin, step) for labels, runs in read]:
            query = (str(rule.expr), first // step * step - origin)
            for _, labels, value in promtool.evaluate(self.program, [], inputs, step, [query]):
                yield tuple(sorted({**dict(labels), **rule.labels, "__name__": name}.items())), [(first, last, value)]

    def _since(self, rule: Rule) -> float:
        """Before any of its series existed, it would only have reported that they are missing."""
        needs = rule.needs
        if rule.alert and rule.alert.name in _ABOUT_THE_PROBE:
            needs = tuple(filter(self._is_the_probes, needs))
        return min((self.first_seen.get(each, math.inf) for each in needs), default=-math.inf)

    def _is_the_probes(self, selector: Selector) -> bool:
        return self._metric(selector).startswith("tokenpager_")

    def _is_a_gpus(self, selector: Selector) -> bool:
        signals = (own for exporter in self.plan.catalogue.gpu_exporters.values() for own in exporter.sources.values())
        return any(self._metric(selector) in source.spellings() for sources in signals for source in sources)

    def _probed(self) -> set[str]:
        """The targets that a probe has watched."""
        seen = filter(self._is_the_probes, self.first_seen)
        return {matcher.value for each in seen for matcher in each.matchers if matcher.label == names.TARGET}

    def _metric(self, selector: Selector) -> str:
        stored, _ = next(selectors(self.stages.stored[selector]))
        return next(iter(stored.aliases), stored.name)

    def _firings(self, replay: Replay, last: int) -> Iterator[Firing]:
        step, rules = replay.stage.step, defaultdict(list)
        for rule in replay.stage.graph.rules:
            rules[rule.labels.get("alertname")].append(rule)
        for key, runs in replay.results.items():
            labels = dict(key)
            if labels.pop("__name__") == ALERTS and labels.pop("alertstate") == "firing":
                named = rules[labels["alertname"]]
                alert = next(rule.alert for rule in named if rule.alert and rule.labels.items() <= labels.items())
                for start, end, _ in runs:
                    ongoing = end + step > last
                    yield Firing(
                        labels,
                        start,
                        last if ongoing else end + step,
                        is_page=alert.severity == "page",
                        summary=_filled(alert.summary, labels),
                        ongoing=ongoing,
                    )

    def _unjudged(self, last: int) -> Iterator[Unjudged]:
        graph = self.stages.graph
        possible = graph.possible(lambda selector: selector.offset("") in self.first_seen)
        for rule in graph.rules:
            if not rule.alert:
                continue
            since = max(self._since(rule), min(self.first_seen.values(), default=last))
            lacking = [selector for selector in rule.needs if selector not in self.first_seen]
            if rule not in possible or since > last:
                is_for_probe = not lacking or rule.alert.name in _ABOUT_THE_PROBE or self._is_the_probes(lacking[0])
                if is_for_probe and rule.labels.get(names.TARGET) not in self._probed():
                    reason = "there was no probe then"
                elif self._metric(lacking[0]) == names.PROBE_FINDING:
                    continue  # the probe exports it only when it finds something
                elif self._is_a_gpus(lacking[0]):
                    reason = "Prometheus has no GPU metric for it"
                else:
                    reason = f"Prometheus has no {self._metric(lacking[0])}"
            elif since > self.history.starts.get(rule.labels.get(names.TARGET, ""), self.history.window.start) + 600:
                reason = f"judged only from {rfc3339(since)}, when its series first appear"
            elif (needed := self._history_needed(rule)) > last - since:
                reason = (
                    f"too little history: it needs {duration(needed)}, and the replay covers {roughly(last - since)}"
                )
            else:
                continue
            yield Unjudged(rule.alert.name, rule.labels.get(names.TARGET), reason)

    def _history_needed(self, rule: Rule) -> int:
        """Its `for`, or the longest window of a burn rate that it reads."""
        read = self.stages.graph.reads[rule] if names.SLO in rule.labels else []
        windows = (seconds(each.labels.get(names.WINDOW, "")) for each, _ in read)
        return max((rule.alert.for_ if rule.alert else 0, *windows))

    def _notes(self) -> Iterator[str]:
        for target in self.scrapes.targets:
            if (interval := self.scrapes.intervals[target.name]) > 1.4 * self.plan.timing.interval:
                yield (
                    f"Target {target.name} was scraped every {duration(interval)}, but the rules are made for "
                    f"{duration(self.plan.timing.interval)} and may misjudge it. "
                    f"Set `scrape_interval: {duration(interval)}` in the spec."
                )
            if target.probed and target.name not in self._probed():
                yield (
                    f"No probe watched target {target.name}, so its alerts were judged by the engine's metrics alone. "
                    "With the probe, a hang pages sooner, and also while no request is running."
                )


def _filled(template: str, labels: Mapping[str, str]) -> str:
    """An alert's summary, unless it takes more than labels to write."""
    label = re.compile(r"\{\{ \$labels\.(\w+) \}\}")
    return "" if "{{" in label.sub("", template) else label.sub(lambda found: labels.get(found[1], ""), template)
