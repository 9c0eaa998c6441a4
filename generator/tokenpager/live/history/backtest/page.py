"""A backtest as one HTML file, with charts of what each alert read."""

import math
from collections.abc import Iterator, Sequence

from tokenpager import names
from tokenpager.live.history.backtest import Backtest, summary
from tokenpager.live.history.backtest.graph import Rule, selectors
from tokenpager.live.history.backtest.routing import Firing
from tokenpager.live.history.period import Window
from tokenpager.live.history.reader import Reader, Replica
from tokenpager.live.history.samples import Steps, Values, combined
from tokenpager.live.history.store import fetch_range
from tokenpager.live.html import Chart, Line, Span, Threshold, render
from tokenpager.model import Signal, Slo
from tokenpager.promql import Selector

MOST_CHARTED = 60
_MOST_CHARTS, _MOST_LINES, _MOST_STEPS = 4, 12, 240
_UNITS = {"seconds": "s", "milliseconds": "ms", "ratio": "percentunit"}
_COUNTED = {"progress": "Tokens computed", "response_time": "Responses ended, complete or not,"}


def as_html(result: Backtest, change: summary.Change | None) -> str:
    listed = [(firing, result) for firing in result.firings]
    listed += [(firing, change.result) for firing in change.added] if change else []
    charted = sorted(listed, key=lambda pair: (pair[0].notified is None, not pair[0].is_page))[:MOST_CHARTED]
    sections = []
    for index, (firing, of) in enumerate(sorted(charted, key=lambda pair: pair[0].start)):
        result.history.progress("Drawing the charts", index / len(charted))
        sections.append((firing, of, list(_Why(firing, of).charts())))
    return render(
        __package__,
        "backtest.html",
        summary=summary,
        result=result,
        change=change,
        sections=sections,
        uncharted=len(listed) - len(charted),
        notes=[*summary.notes(result, change), *result.history.notes()],
        **({} if sections else {"scripts": []}),
    )


class _Why:
    """The signals nearest behind one alert, from well before it until after it."""

    def __init__(self, firing: Firing, result: Backtest) -> None:
        self.firing, self.result, self.plan = firing, result, result.history.plan
        graph = result.stages.graph
        rules = [rule for rule in graph.rules if rule.alert and rule.labels.items() <= firing.labels.items()]
        self.behind: Sequence[Rule] = graph.behind(rules)
        lead = max(900, *(3 * rule.alert.for_ for rule in rules if rule.alert))
        window = Window(firing.start - lead, min(firing.end + lead / 3, result.history.window.end))
        step = self.plan.timing.interval * math.ceil(window.seconds / self.plan.timing.interval / _MOST_STEPS)
        self.window, self.steps = window, Steps.over(window, step)

    def charts(self) -> Iterator[Chart]:
        target = next((each for each in self.plan.targets if each.name == self.firing.labels.get(names.TARGET)), None)
        charts: list[Chart] = []
        if target:
            reader = Reader(self.result.history.prometheus, self.plan, target, self.steps).fitted(self.window)
            self.steps = reader.steps
            charts += self._of_signals(reader)
        # A gateway's own series name keys and clients.
        only_probe = bool(charts or (target and target.is_gateway))
        return iter([*charts, *self._as_stored(1 if charts else 2, only_probe)])

    def _of_signals(self, reader: Reader) -> Iterator[Chart]:
        signals, engine = self.plan.catalogue.signals, reader.target.engine
        copied = {
            names.copy(signals[name].stem(end)): name for name in engine.sources for end in signals[name].suffixes
        }
        read = [copied[rule.name] for rule in self.behind if rule.name in copied]
        slo = next((slo for slo in reader.target.slos if slo.name == self.firing.labels.get(names.SLO)), None)
        if slo:
            yield self._missed(reader, slo)
            read = ["running", "waiting"]
        elif (named := self.firing.labels.get(names.SIGNAL)) in engine.sources:
            read = [str(named)]
        elif self.plan.labels.replica not in self.firing.labels or not read:
            up = self._total({replica: reader.reporting(replica) for replica in reader.replicas})
            yield self._chart("Replicas that export metrics", [Line("", self._points([n or 0 for n in up]))])
        charts = (self._signal(reader, signals[name]) for name in dict.fromkeys(read) if name in engine.sources)
        drawn = (chart for chart in charts if chart)
        yield from (chart for _, chart in zip(range(_MOST_CHARTS), drawn, strict=False))

    def _missed(self, reader: Reader, slo: Slo) -> Chart:
        name = slo.signal.name
        if slo.threshold is None:
            bad, events = self._total(reader.read(name)), self._total(reader.read(str(slo.signal.share_of)))
        else:
            events, good = (
                self._total(reader.read(name, "_bucket", edge)) if edge else self._total(reader.read(name, "_count"))
                for edge in (None, slo.threshold)
            )
            bad = [None if n is None or ok is None else n - ok for n, ok in zip(events, good, strict=True)]
        shares = [(count or 0) / of if of else None for count, of in zip(bad, events, strict=True)]
        budget = Threshold(float(1 - slo.objective), "budget")
        title = f"Share of the finished requests that missed: {slo.description}"
        return self._chart(title, [Line("", self._points(shares))], "percentunit", [budget])

    def _signal(self, reader: Reader, signal: Signal) -> Chart | None:
        found = reader.read(signal.name, signal.suffixes[-1])
        own = [(replica.name, values) for replica, values in found.items() if self._is_about(replica)]
        title, unit, per = signal.title, _UNITS.get(signal.unit, "short"), 1
        if signal.type != "gauge":
            counted = (
                "Requests finished"
                if signal.per_request
                else f"{title}, observations"
                if signal.type == "histogram"
                else title
            )
            title, unit, per = f"{_COUNTED.get(signal.name, counted)} per second", "short", self.steps.step
        lines = [Line(name, self._points(values, per)) for name, values in own[:_MOST_LINES]]
        return self._chart(title, lines, unit) if lines else None

    def _as_stored(self, most: int, only_probe: bool) -> Iterator[Chart]:
        """For what is no engine's signal: the probe's verdicts, the GPUs and Prometheus itself."""
        stages, labels = self.result.stages, dict(self.firing.labels)
        for selector in self.behind[0].needs:
            query = stages.stored[selector]
            metric = min(next(selectors(query))[0].metrics(), key=len)
            if not most or (only_probe and not self._is_a_verdict(selector, metric)):
                continue
            times = self.steps.times
            lines = []
            for series in fetch_range(self.result.history.prometheus, query, times[0], times[-1], self.steps.step):
                own = {name: value for name, value in series.labels.items() if name not in ("__name__", "job")}
                if only_probe:
                    own[self.plan.labels.replica] = own.pop(names.PROBE_REPLICA, "")
                if all(labels.get(name, value) == value for name, value in own.items() if value) and any(
                    v for _, v in series.points
                ):
                    lines.append(
                        Line(", ".join(value for name, value in own.items() if name not in labels), series.points)
                    )
            if lines:
                most -= 1
                yield self._chart(metric, lines[:_MOST_LINES])

    def _is_a_verdict(self, selector: Selector, metric: str) -> bool:
        is_near = selector in self.behind[0].needs[:_MOST_CHARTS] or metric == names.PROBE_STATE
        return is_near and metric.startswith("tokenpager_") and not metric.endswith("_total")

    def _is_about(self, replica: Replica) -> bool:
        labels = self.plan.labels
        own = zip((*labels.group_by, labels.model, labels.replica), (*replica.group, *replica[1:]), strict=True)
        return all(self.firing.labels.get(name, value) == value for name, value in own if value)

    def _total(self, found: dict[Replica, Values]) -> Values:
        return combined([self.steps.empty(), *(v for replica, v in found.items() if self._is_about(replica))], sum)

    def _points(self, values: Sequence[float | None], per: float = 1) -> list[tuple[float, float | None]]:
        return [(at, value and value / per) for at, value in zip(self.steps.times, values, strict=True)]

    def _chart(self, title: str, lines: list[Line], unit: str = "short", limits: Sequence[Threshold] = ()) -> Chart:
        span, shown = Span(self.firing.start, self.firing.end, self.firing.name), (self.window.start, self.window.end)
        return Chart(title, lines, unit, spans=[span], thresholds=limits, step=self.steps.step, x_range=shown)
