"""Series on the steps of a range query, so that replicas can be combined step by step and any steps summarised."""

import math
from bisect import bisect_right
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from operator import add
from statistics import fmean

from tokenpager.live.history.period import Window

Points = Sequence[tuple[float, float]]
Values = list[float | None]  # one for each step: a gauge's level or a counter's increase; None without data
Signals = Mapping[str, Values]  # by the signal's name, a histogram's with _sum and _count

# These are worked out from the signals.
REPLICAS = "replicas"  # 1 while the replica reports
SECONDS = "seconds"  # the step's length, while any replica reports
FINISHED = "finished"  # requests, or generated tokens if the engine does not count requests
SPENT = "spent"  # the seconds that FINISHED took
ARRIVED = "arrived"
WAITED = "waited"  # request-seconds in the queue, by the gauge, so unfinished requests count too
PROBE_STALLED = "probe_stalled"

ALIKE = 1.3  # how far the sizes of like requests may differ, as a factor
MISSED_SCRAPES = 2  # in a row, before a gauge counts as absent


@dataclass(frozen=True)
class Steps:
    """Those of any earlier ranges, which are the baseline, and then the period's. A step is known by its index."""

    times: Sequence[float]  # when each ends
    step: int
    period: range

    @staticmethod
    def over(period: Window, step: int, baseline: Iterable[Window] = ()) -> "Steps":
        last, count = math.ceil(period.end), max(1, round(period.seconds / step))
        ago = set(range(count))
        for earlier in baseline:
            latest = max(count, math.ceil((last - earlier.end) / step))
            ago.update(range(latest, latest + max(1, round(earlier.seconds / step))))
        return Steps(sorted(last - step * back for back in ago), step, range(len(ago) - count, len(ago)))

    @property
    def baseline(self) -> range:
        return range(self.period.start)

    @cached_property
    def ending_at(self) -> dict[float, int]:
        return {at: index for index, at in enumerate(self.times)}

    def window(self, steps: Sequence[int]) -> Window:
        return Window(self.times[steps[0]] - self.step, self.times[steps[-1]])

    def between(self, start: float, end: float) -> range:
        """The steps that end after `start`, up to `end`."""
        return range(bisect_right(self.times, start), bisect_right(self.times, end))

    def within(self, window: Window) -> range:
        return self.between(window.start, window.end)

    @cached_property
    def to_fetch(self) -> list[Window]:
        """With a lead-in, since a step's increase needs the sample before it."""
        lead, windows = self.step * (MISSED_SCRAPES + 2), list[Window]()
        for at in self.times:
            windows.append(Window(windows.pop().start if windows and at - lead <= windows[-1].end else at - lead, at))
        return windows

    def empty(self) -> Values:
        return [None] * len(self.times)

    def levels(self, points: Points) -> Values:
        """A gauge, held over a missed scrape or two."""
        values, step = self.empty(), self.step
        for (at, value), (until, _) in pairwise((*points, (self.times[-1] + step, 0))):
            held = until if until - at <= step * (MISSED_SCRAPES + 1) else at + step
            for index in self.between(at - step / 2, held - step / 2):
                values[index] = value
        return values

    def increases(self, points: Points, watched_since: float = math.inf) -> Values:
        """A counter's increase in each step. One that appears after its server did has risen from zero."""
        values, step = self.empty(), self.step
        if watched_since < points[0][0]:
            points = ((points[0][0] - step, 0), *points)
        for (start, before), (end, after) in pairwise(points):
            if end - start == step and after >= before and end in self.ending_at:
                values[self.ending_at[end]] = after - before
                continue
            # After a reset, what the new process has counted is recent.
            start, rise = (end - step, after) if after < before else (start, after - before)
            for index in self.between(start, end):
                values[index] = rise * step / (end - start)
        return values


def combined(several: Iterable[Values], how: Callable[[list[float]], float]) -> Values:
    first, *others = several
    if not others:
        return first
    rows = ([value for value in row if value is not None] for row in zip(first, *others, strict=True))
    return [how(row) if row else None for row in rows]


def runs(steps: Iterable[int]) -> list[range]:
    """Ascending steps as ranges of consecutive ones."""
    found: list[range] = []
    for step in steps:
        found.append(range(found.pop().start if found and found[-1].stop == step else step, step + 1))
    return found


@dataclass(frozen=True)
class Samples:
    """Some steps of a replica's or a fleet's signals. A figure is None when the engine does not tell it."""

    signals: Signals
    steps: Sequence[int]

    def during(self, steps: Sequence[int]) -> "Samples":
        return Samples(self.signals, steps)

    def blocks(self, size: int) -> list["Samples"]:
        return [self.during(self.steps[start : start + size]) for start in range(0, len(self.steps), size)]

    def values(self, name: str) -> list[float]:
        values = self.signals.get(name)
        return [value for step in self.steps if (value := values[step]) is not None] if values else []

    def each(self, name: str) -> list[float]:
        """One value a step, with 0 for no data."""
        values = self.signals.get(name)
        return [values[step] or 0.0 for step in self.steps] if values else [0.0] * len(self.steps)

    def total(self, name: str) -> float:
        return sum(self.values(name))

    def level(self, gauge: str) -> float | None:
        return fmean(values) if (values := self.values(gauge)) else None

    def ratio(self, amount: str, per: str) -> float | None:
        values, count = self.values(amount), self.total(per)
        return sum(values) / count if values and count > 0 else None

    def mean(self, histogram: str) -> float | None:
        return self.ratio(f"{histogram}_sum", f"{histogram}_count")

    def departures(self) -> list[float]:
        """The requests that finished or were given up in each step. vLLM's `accepted` counts both."""
        finished, aborts = self.each("e2e_latency_count"), self.each("aborts")
        if "responses" in self.signals:
            # SGLang counts an abort as finished too, but it has only one response.
            ended = zip(self.each("responses"), finished, aborts, strict=True)
            aborts = [min(aborted, max(0, responses - done)) for responses, done, aborted in ended]
        return list(map(max, map(add, finished, aborts), self.each("accepted")))

    @cached_property
    def finished(self) -> float:
        return self.total(FINISHED)

    @cached_property
    def latency(self) -> float | None:
        return self.ratio(SPENT, FINISHED)

    @property
    def traffic(self) -> float | None:
        return self.ratio(ARRIVED, SECONDS)

    @property
    def prompt_length(self) -> float | None:
        return _first(self.mean("request_prompt_tokens"), self.ratio("prompt_tokens", FINISHED))

    @property
    def output_length(self) -> float | None:
        return _first(self.mean("request_generation_tokens"), self.ratio("generation_tokens", FINISHED))

    def is_like(self, other: "Samples") -> bool:
        """Whether their requests are of about the same size."""
        sizes = ((self.prompt_length, other.prompt_length), (self.output_length, other.output_length))
        return all(1 / ALIKE <= growth(*pair) <= ALIKE for pair in sizes)

    @property
    def hit_rate(self) -> float | None:
        return _first(self.ratio("prefix_cache_hits", "prefix_cache_queries"), self.level("prefix_cache_hit_rate"))

    @property
    def uncached_prompt(self) -> float:
        return (self.prompt_length or 0) * (1 - (self.hit_rate or 0))

    @property
    def token_time(self) -> float | None:
        """Seconds for each output token of a running request."""
        running, length = self.parts.get("decode", self.parts.get("running")), self.output_length
        derived = running / length if running and length else None
        return _first(self.mean("inter_token_latency"), self.mean("time_per_output_token"), derived)

    @cached_property
    def parts(self) -> dict[str, float]:
        """The mean end-to-end time, split as far as the engine tells."""
        if (total := self.latency) is None:
            return {}
        queue = _first(self.mean("queue_time"), self.level("queue_time_average"), self.ratio(WAITED, FINISHED))
        queue, prefill, decode = min(total, queue or 0), self.mean("prefill_time"), self.mean("decode_time")
        if prefill is not None and decode is not None:
            return {"queue": queue, "prefill": prefill, "decode": decode, "other": total - queue - prefill - decode}
        if (first_token := self.mean("time_to_first_token")) is not None:
            # These are observed at different moments of a request, so over a short time they may not nest.
            first_token = min(total, max(queue, first_token))
            return {"queue": queue, "prefill": first_token - queue, "decode": total - first_token}
        return {"queue": queue, "running": total - queue}


def _first(*values: float | None) -> float | None:
    return next((value for value in values if value is not None), None)


def growth(before: float | None, now: float | None) -> float:
    """How many times larger; 1 when either is unknown."""
    return now / before if before and now else 1.0
