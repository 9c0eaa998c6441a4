"""One stage's rules over any length of time, in pieces that bound promtool's memory.

Each piece starts early. During that warm-up, alerts, rules that read themselves and rules behind long windows repeat
what they gave in the piece before, so that the next evaluation finds the state that an unbroken run would have.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

from tokenpager.errors import UserError
from tokenpager.live.history.backtest import promtool
from tokenpager.live.history.backtest.graph import ALERTS, Graph, Rule, rewritten, seconds, selectors
from tokenpager.live.history.backtest.pruning import Pruner
from tokenpager.live.history.backtest.stages import HANDED_ON, Stage
from tokenpager.live.history.runs import Key, Run, Stretch, extend, outside, within
from tokenpager.promql import Call, Expr, Selector, one_of, select
from tokenpager.units import duration

# Every series of every selector, from a time that depends on the selector, until another.
Since = Callable[[Selector], int]
Supply = Callable[[Since, int], Iterable[tuple[Selector, Key, list[Run]]]]

# Each piece repeats a warm-up of hours, so they are as long as memory allows.
SAMPLES_PER_PIECE = 2_400_000
STEPS_PER_PIECE = (240, 2880)
_LONGEST_RECOMPUTED = 15 * 60
_MOST_FAILURES = 8


@dataclass
class Replay:
    program: str
    stage: Stage
    supply: Supply
    since: Callable[[Rule], float]  # when it could first be judged, as far as has been supplied
    pauses: list[Stretch]  # in which no rule is evaluated; a failed evaluation adds one
    hand_on_every: int = 0
    failures: list[str] = field(default_factory=list)
    results: dict[Key, list[Run]] = field(default_factory=lambda: defaultdict(list))

    def __post_init__(self) -> None:
        graph, step = self.stage.graph, self.stage.step
        reads = [pair for pairs in graph.reads.values() for pair in pairs]
        far = {writer for writer, reach in reads if reach > _LONGEST_RECOMPUTED}
        carried = far | graph.feeding_back() | {rule for rule in graph.rules if rule.alert}
        self._carried = {rule: index for index, rule in enumerate(graph.rules) if rule in carried}
        # Where labels do not tell which of two rules wrote a series, each writes under a name of its own first.
        self._kept_as = {
            rule: f"backtest:kept{index}" if not rule.alert and graph.has_namesake(rule) else rule.name
            for rule, index in self._carried.items()
        }

        # How long before a piece each input must start, by the longest chain of recomputed rules that reads it.
        self._lead_ins: dict[Selector, int] = defaultdict(int)
        # Likewise for what a carried rule gave. Hours of every replica's series would fill promtool's memory.
        read_back = {rule: self._linger(rule) + step for rule in carried}

        @cache
        def lead(rule: Rule, ahead: int) -> None:
            ahead += self._linger(rule) + step
            for each, reach in selectors(rule.expr):
                plain = each.over("").offset("")
                self._lead_ins[plain] = max(self._lead_ins[plain], self._whole_steps(ahead + reach))
            for writer, reach in graph.reads[rule]:
                if writer in carried:
                    read_back[writer] = max(read_back[writer], ahead + reach)
                else:
                    lead(writer, ahead + reach)

        for rule in graph.rules:
            lead(rule, 0)
        self._lead_in = max((span for each, span in self._lead_ins.items() if not graph.writers(each)), default=step)
        holds = {rule: rule.alert.for_ if rule.alert else 0 for rule in carried}
        # The seconds before a piece that each carried rule repeats. An alert must sit out its `for` again.
        self._repeated = {rule: self._whole_steps(read_back[rule] + holds[rule]) for rule in carried}
        longest_read = max((reach for _, reach in reads), default=0)
        self._warm_up = self._lead_in + self._whole_steps(longest_read + max(holds.values(), default=0))

    def run(self, first: int, last: int, progress: Callable[[float], None] = lambda share: None) -> None:
        step, at, series = self.stage.step, first, 0
        while at <= last and self.stage.graph.rules:
            progress((at - first) / (last - first + step))
            until, origin = self._end_of_piece(at, last, series), max(at - self._warm_up, first)
            try:
                series = self._piece(origin, at, until, last)
            except promtool.RuleFailed as failure:
                if len(self.failures) >= _MOST_FAILURES:
                    raise UserError(f"{failure}; `tokenpager check` tells what is wrong with the series") from None
                failed = origin + failure.seconds
                self.pauses.append((failed, failed + step * 4 ** (len(self.failures) + 1)))
                self.failures.append(str(failure))
                continue
            at = until + step

    def _end_of_piece(self, first: int, last: int, series_before: int) -> int:
        step, (fewest, most) = self.stage.step, STEPS_PER_PIECE
        if last < first + fewest * step:
            return last

        def series_at(at: int) -> int:
            return sum(1 for _ in self.supply(lambda _: at, at))

        series = max(1, series_before, series_at(first), series_at(min(first + (most - 1) * step, last)))
        return min(first + (min(max(SAMPLES_PER_PIECE // series, fewest), most) - 1) * step, last)

    def _piece(self, origin: int, first: int, last: int, end: int) -> int:
        """Evaluates from `origin`, and keeps the results from `first` to `last`. Returns how many series it took."""
        step, graph = self.stage.step, self.stage.graph
        # promtool reserves memory for each step before a series starts. So what is supplied is stored this much
        # earlier, and read with an offset.
        offset = max(0, first - self._lead_in - origin)
        inputs, supplied = self._supplied(origin + offset, first, last)
        running = list(outside(origin, last, self.pauses, step))

        def add(labels: Key, runs: list[Run]) -> None:
            inputs[labels] = promtool.input_series(labels, runs, origin, step)

        switches = {rule: first - self._linger(rule) for rule in self._carried}
        earlier = {
            rule: found
            for rule, at in switches.items()
            if (found := self._earlier(rule, max(origin, first - self._repeated[rule]), at - step))
        }
        pruner = Pruner(graph, supplied, earlier)
        exprs = {
            rule: _on_the_clock(pruner.pruned(rule.expr), graph, origin, offset)
            for rule in graph.rules
            if rule in pruner.possible
        }
        for rule, index in ((rule, index) for rule, index in self._carried.items() if rule in exprs):
            always = [(origin, last)] if rule.outlasts_pauses else running
            switch = self._next_step(rule, switches[rule], origin, last)
            if (live := within(((*stretch, 1.0) for stretch in always), switch, last)) != [(origin, last, 1.0)]:
                add((("__name__", f"backtest:live{index}"),), live)
                exprs[rule] = exprs[rule].and_(select(f"backtest:live{index}")).on()
            if rule in earlier:
                for labels, runs in earlier[rule].items():
                    add((("__name__", f"backtest:earlier{index}"), *labels), runs)
                exprs[rule] = exprs[rule].or_(select(f"backtest:earlier{index}"))

        rules = [data for rule, expr in exprs.items() for data in self._written(rule, expr)]
        queries = list(self._queries(first, last, is_final=last == end))
        timed = [(query, at - origin) for query, at in queries]
        for index, labels, value in promtool.evaluate(self.program, rules, inputs.values(), step, timed):
            is_handed_on = dict(labels)["__name__"].startswith(HANDED_ON)
            extend(self.results[labels], queries[index][1], value, self.hand_on_every if is_handed_on else step)
        self._forget(last - self._warm_up)
        return len(inputs)

    def _supplied(self, origin: int, first: int, last: int) -> tuple[dict[Key, str], dict[Selector, list[Key]]]:
        """promtool's input for each series that a piece reads, and the series of each selector."""
        inputs, supplied, starts = dict[Key, str](), dict[Selector, list[Key]](), dict[Key, int]()
        running = list(outside(origin, last, self.pauses, self.stage.step))
        for selector, labels, runs in self.supply(lambda each: max(origin, first - self._lead_ins[each]), last):
            if runs := [run for stretch in running for run in within(runs, *stretch)]:
                supplied.setdefault(selector, []).append(labels)
                # Several selectors may match one series, and each starts at a time of its own.
                if runs[0][0] < starts.get(labels, math.inf):
                    starts[labels] = runs[0][0]
                    inputs[labels] = promtool.input_series(labels, runs, origin, self.stage.step)
        return inputs, supplied

    def _written(self, rule: Rule, expr: Expr) -> Iterator[Mapping[str, Any]]:
        if (name := self._kept_as.get(rule, rule.name)) != rule.name:
            yield {**rule.data, "record": name, "expr": str(expr)}
            expr = select(name)
        yield {**rule.data, "expr": str(expr)}

    def _queries(self, first: int, last: int, is_final: bool) -> Iterator[tuple[str, int]]:
        carried = select("", one_of("__name__", {ALERTS, *self._kept_as.values()}))
        for at in range(first, last + 1, self.stage.step):
            yield (ALERTS if is_final or at < last - self._warm_up else str(carried)), at
            if self.hand_on_every and at % self.hand_on_every == 0:
                yield f'{{__name__=~"{HANDED_ON}.+"}}', at

    def _earlier(self, rule: Rule, first: int, last: int) -> dict[Key, list[Run]]:
        """What the rule's expression gave. For an alert, that is when it was pending or firing."""
        found: dict[Key, list[Run]] = defaultdict(list)
        own = {("__name__", self._kept_as[rule]), *((name, value) for name, value in rule.labels.items() if value)}
        for labels, runs in self.results.items():
            if own.issubset(labels) and (runs := within(runs, first, last)):
                found[tuple(each for each in labels if each[0] not in ("__name__", "alertname", "alertstate"))] += runs
        return {labels: _without_overlaps(runs, self.stage.step) for labels, runs in found.items()}

    def _forget(self, before: int) -> None:
        for labels, runs in list(self.results.items()):
            if not dict(labels)["__name__"].startswith((ALERTS, HANDED_ON)):
                runs[:] = [run for run in runs if run[1] >= before]
                if not runs:
                    del self.results[labels]

    def _next_step(self, rule: Rule, switch: int, origin: int, last: int) -> int:
        return origin + self._whole_steps(min(max(self.since(rule), switch, origin), last + 1) - origin)

    def _linger(self, rule: Rule) -> int:
        """An alert takes over this much earlier, or `keep_firing_for` would count from the warm-up's end."""
        return self._whole_steps(rule.alert.keep_firing_for) if rule.alert else 0

    def _whole_steps(self, seconds: float) -> int:
        return math.ceil(seconds / self.stage.step) * self.stage.step


def _on_the_clock(expr: Expr, graph: Graph, origin: int, offset: int) -> Expr:
    """promtool's clock reads 0 at `origin`, and series that no rule writes are stored `offset` seconds early."""

    def is_supplied(node: Expr) -> bool:
        return isinstance(node, Selector) and not graph.writers(node)

    def change(node: Expr) -> Expr | None:
        if isinstance(node, Call) and node.head in ("time", "timestamp"):
            inner = tuple(rewritten(each, change) for each in node.arguments)
            return Call(node.head, inner) + (origin + offset * any(map(is_supplied, node.arguments)))
        if offset and isinstance(node, Selector) and is_supplied(node):
            return node.offset(duration(seconds(node.shift) + offset))
        return None

    return rewritten(expr, change)


def _without_overlaps(runs: Iterable[Run], step: int) -> list[Run]:
    """Two rules of one name may have an alert pending and firing at once."""
    kept: list[Run] = []
    for first, last, value in sorted(runs):
        kept += within([(first, last, value)], kept[-1][1] + step if kept else first, last)
    return kept
