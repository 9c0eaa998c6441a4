"""Which figures of a diagnosis are plotted over time."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from tokenpager.live.history.diagnose import words
from tokenpager.live.history.diagnose.cells import Column
from tokenpager.live.history.diagnose.summary import part_title
from tokenpager.live.history.diagnose.timeline import FINISHED, REPLICAS, SECONDS, SPENT, Columns, Stretch
from tokenpager.live.history.diagnose.verdict import Diagnosis

_MOST_POINTS = 90
_MOST_LINES = 4
_SHORTEST_POINT = 4  # seconds


@dataclass(frozen=True)
class Chart:
    title: str
    lines: Mapping[str, Column]  # one value for each of `points`
    spell: Callable[[float], str]
    shows: tuple[str, ...] = ()  # the causes that it is evidence of
    stacked: bool = False
    top: float | None = None


def points(diagnosis: Diagnosis) -> list[range]:
    """The cells behind each point."""
    grid = diagnosis.subject.grid
    size = math.ceil(max(len(grid.ends) / _MOST_POINTS, _SHORTEST_POINT / grid.step))
    return [part[start : start + size] for part in (grid.baseline, grid.period) for start in range(0, len(part), size)]


def charts(diagnosis: Diagnosis) -> list[Chart]:
    """The time split first, then the evidence in the order of its causes."""
    ranks = {cause.code: rank for rank, cause in enumerate(diagnosis.causes)}
    drawn = [chart for chart in _all(diagnosis, points(diagnosis)) if _has_data(chart)]
    return sorted(drawn, key=lambda c: (not c.stacked, min((ranks.get(code, 99) for code in c.shows), default=99)))


def _has_data(chart: Chart) -> bool:
    return any(value is not None for line in chart.lines.values() for value in line)


def _all(diagnosis: Diagnosis, cells: Sequence[range]) -> Iterator[Chart]:
    subject = diagnosis.subject
    fleet = [Stretch(subject.fleet, point) for point in cells]

    def of(figure: Callable[[Stretch], float | None], columns: Columns | None = None) -> Column:
        return [figure(stretch) for stretch in (fleet if columns is None else (Stretch(columns, p) for p in cells))]

    each = "request" if subject.counts_requests else "generated token"
    parts = diagnosis.now.parts or diagnosis.before.parts
    split = {part_title(part): [stretch.parts.get(part) for stretch in fleet] for part in parts}
    yield Chart(f"Mean time for a {each}, by when it finished", split, words.seconds, stacked=True)
    traffic = {"Arrived": of(lambda s: s.traffic), "Finished": of(lambda s: s.ratio(FINISHED, SECONDS))}
    traffic = traffic if subject.counts_requests else {"": traffic["Finished"]}
    yield Chart(f"{subject.unit.capitalize()} a second", traffic, words.figure, ("more-traffic", "stalled"))
    held = {"Running": of(lambda s: s.level("running")), "Waiting": of(lambda s: s.level("waiting"))}
    yield Chart("Requests in the engine", held, words.figure, ("more-traffic", "at-capacity", "stalled", "kv-cache"))
    prompts = {"": of(lambda s: s.prompt_length)}
    yield Chart(f"Prompt tokens for a {each}", prompts, words.figure, ("longer-prompts", "prefix-cache"))
    if subject.counts_requests:
        outputs = {"": of(lambda s: s.output_length)}
        yield Chart("Output tokens for a request", outputs, words.figure, ("longer-outputs",))
    usage = {"": of(lambda s: s.level("kv_cache_usage"))}
    yield Chart("KV-cache use, fullest replica", usage, words.share, ("kv-cache",), top=1)
    preemptions = {"": of(lambda s: s.ratio("preemptions", SECONDS))}
    yield Chart("Preemptions a second", preemptions, words.figure, ("kv-cache",))
    yield Chart("Prefix-cache hit rate", {"": of(lambda s: s.hit_rate)}, words.share, ("prefix-cache",), top=1)
    steps = {"": of(lambda s: s.mean("iteration_tokens"))}
    yield Chart("Tokens in an engine step", steps, words.figure, ("token-budget",))
    speed = {"": of(lambda s: s.token_time)}
    yield Chart("Time between output tokens", speed, words.seconds, ("slower-engine", "gpu-throttling"))
    if diagnosis.now.total("errors"):
        yield Chart("Requests failing", {"": of(lambda s: s.ratio("errors", "responses"))}, words.share, ("errors",))
    if len(subject.replicas) > 1 or subject.restarts:
        count = {"": of(lambda s: s.total(REPLICAS) / len(s.cells))}
        yield Chart("Replicas reporting", count, words.figure, ("fewer-replicas", "restart", "not-reporting"))
    if len(subject.replicas) > 1:
        slowest = _worst(subject.replicas, diagnosis, lambda s: s.total(SPENT) / max(s.finished, 1))
        lines = {name: of(lambda s: s.latency, subject.replicas[name]) for name in slowest}
        yield Chart(f"Mean time for a {each}, slowest replicas", lines, words.seconds, ("bad-replica",))
    lowest = _worst(subject.gpus, diagnosis, lambda s: -(s.level("gpu_clock") or math.inf))
    clocks = {name: of(lambda s: s.level("gpu_clock"), subject.gpus[name]) for name in lowest}
    yield Chart("GPU clock in MHz, slowest GPUs", clocks, lambda hertz: f"{hertz / 1e6:,.0f}", ("gpu-throttling",))


def _worst(named: Mapping[str, Columns], diagnosis: Diagnosis, badness: Callable[[Stretch], float]) -> list[str]:
    return sorted(named, key=lambda name: -badness(Stretch(named[name], diagnosis.now.cells)))[:_MOST_LINES]
