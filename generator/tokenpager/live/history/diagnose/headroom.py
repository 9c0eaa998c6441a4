"""How much more load the servers have been seen to carry. Nothing is extrapolated."""

import math
from dataclasses import dataclass

from tokenpager.live.history.diagnose import words
from tokenpager.live.history.diagnose.cells import runs
from tokenpager.live.history.diagnose.slowdown import blocks
from tokenpager.live.history.diagnose.timeline import FINISHED, REPLICAS, SECONDS, Stretch, Subject, growth

_ALIKE = 1.3  # how far request sizes may differ, as a factor
_COPING = 1.5  # times the baseline's end-to-end time
_SHORTEST_BLOCK = 20  # seconds


@dataclass(frozen=True)
class Headroom:
    """Rates are for one replica, in the subject's unit a second."""

    load: float  # at the end of the period
    served: float | None  # the most that was served without slowing
    slowed_at: float | None  # the least load above that at which it was slow
    text: str


def estimate(subject: Subject, before: Stretch) -> Headroom | None:
    grid = subject.grid
    if not before.traffic or not before.latency:
        return None
    # Long enough for a queue to build, and for the rate to be more than chance.
    length = max(_SHORTEST_BLOCK, 4 * before.latency, 2 * subject.enough / before.traffic)
    length = max(length, grid.periods.period.seconds / 6)
    size = math.ceil(length / grid.step)
    latest = before.during(grid.period[-size:])
    if latest.finished < subject.enough:
        return None
    seen = [
        block
        for run in runs(sorted({*before.cells, *grid.period}))
        for block in blocks(before.during(run[::-1]), size)
        if block.total(SECONDS) >= 0.8 * length and block.finished >= subject.enough and _alike(block, latest)
    ]
    limit, load = _COPING * before.latency, _each_replica(latest, latest.traffic)
    coped = [block for block in seen if (block.latency or 0) <= limit]
    served = max((_each_replica(block, block.ratio(FINISHED, SECONDS)) for block in coped), default=None)
    slow = (_each_replica(block, block.traffic) for block in seen if (block.latency or 0) > limit)
    slowed_at = min((rate for rate in slow if rate > (served or 0)), default=None)
    ended = f"The period ended at {words.figure(load)} {subject.unit} a second for each replica"
    best = f"{words.figure(served or 0)} for {words.seconds(size * grid.step)} without slowing"
    beyond = f"It was slow at {words.figure(slowed_at)}." if slowed_at else "More has not been seen."
    # The busiest of several blocks exceeds the last one by chance alone.
    chance = max(0.1, 4 / math.sqrt(10 * latest.finished / subject.enough))
    if (latest.latency or 0) > limit:
        text = f"None. {ended}, and slow." + (f" Earlier it served {best}." if served else "")
    elif served and load and served > (1 + chance) * load:
        text = f"At least {words.share(served / load - 1)}. {ended}; with like requests it served {best}. {beyond}"
    else:
        text = f"Unknown. {ended}, about the most that it has been seen to serve well. {beyond}"
    return Headroom(load, served, slowed_at, text)


def _alike(one: Stretch, other: Stretch) -> bool:
    sizes = ((one.prompt_length, other.prompt_length), (one.output_length, other.output_length))
    return all(1 / _ALIKE <= growth(*pair) <= _ALIKE for pair in sizes)


def _each_replica(stretch: Stretch, rate: float | None) -> float:
    return max(0, rate or 0) / (stretch.level(REPLICAS) or 1)
