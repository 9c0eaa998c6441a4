"""Replicas that answered scrapes and did nothing, although somebody was waiting."""

from collections.abc import Iterator
from dataclasses import dataclass

from tokenpager.live.history.diagnose import words
from tokenpager.live.history.diagnose.cells import MISSED_SCRAPES, runs
from tokenpager.live.history.diagnose.timeline import (
    FINISHED,
    PROBE_STALLED,
    REPLICAS,
    SECONDS,
    SPENT,
    Stretch,
    Subject,
)

SHORTEST = 10  # seconds

_Sign = tuple[range, str]  # when it was hung, and what tells that from idleness


@dataclass(frozen=True)
class Stall:
    replica: str
    cells: range
    sign: str


def find_stalls(subject: Subject, before: Stretch) -> Iterator[Stall]:
    grid, sources = subject.grid, subject.engine.sources
    # A long prefill makes no tokens either.
    least = max(SHORTEST, 2 * grid.step, 3 * (before.parts.get("prefill") or 0)) / grid.step
    # Where only a finished request is progress, a long generation looks like a hang.
    trusts_gauges = sources.get("progress") != sources.get("completions")
    for name, columns in subject.replicas.items():
        every = Stretch(columns, range(len(grid.ends)))
        for run in runs(_still_cells(every)):
            if run.stop <= grid.period.start or len(run) < least:
                continue
            still, after = every.during(run), every.during(every.cells[run.stop : run.stop + MISSED_SCRAPES + 1])
            sign = _held(still, least) if trusts_gauges else None
            if sign and _was_stale(subject, name, every.during(sign[0]), after):
                sign = None
            if sign := sign or _timed_out(still) or _sat_through(run, after, grid.step):
                yield Stall(name, range(max(sign[0].start, grid.period.start), run.stop), sign[1])


def _still_cells(every: Stretch) -> Iterator[int]:
    if "progress" not in every.columns:
        return
    progress, present, awake = every.columns["progress"], every.columns[REPLICAS], every.columns.get("awake")
    cache, finished = every.each("kv_cache_usage"), every.each(FINISHED)
    for cell in every.cells[1:]:
        # An embedding server finishes requests without generating a token.
        moved = progress[cell] != 0 or finished[cell] or cache[cell] != cache[cell - 1]
        if present[cell] and not moved and not (awake and awake[cell] == 0):
            yield cell


def _from_first(still: Stretch, values: list[float]) -> range:
    return range(next(cell for cell, value in zip(still.cells, values, strict=True) if value), still.cells[-1] + 1)


def _held(still: Stretch, least: float) -> _Sign | None:
    held = [a + b for a, b in zip(still.each("running"), still.each("waiting"), strict=True)]
    if sum(map(bool, held)) < least or not held[-1]:
        return None
    return _from_first(still, held), f"while it held {words.figure(held[-1])} running or waiting requests"


def _was_stale(subject: Subject, replica: str, still: Stretch, after: Stretch) -> bool:
    """vLLM's gauges can stay up after the last request is aborted. Then nobody gives up, and nobody is served late."""
    if not after.finished or not still.values("response_time_count") or still.total("response_time_count"):
        return False
    around = subject.grid.window([*still.cells, *after.cells])
    restarted = any(r.replica == replica and around.start < r.at <= around.end for r in subject.restarts)
    return not restarted and after.total(SPENT) < still.total(SECONDS) / 2


def _timed_out(still: Stretch) -> _Sign | None:
    """The gauges stay at 0 if the engine hung while idle."""
    if any(verdicts := still.each(PROBE_STALLED)):
        return _from_first(still, verdicts), "and the probe's request timed out"
    replies = still.each("response_time_count")
    if sum(replies) >= 2 and (still.mean("response_time") or 0) > 1:
        return _from_first(still, replies), f"while {sum(replies):.0f} clients waited and gave up"
    return None


def _sat_through(run: range, after: Stretch, step: int) -> _Sign | None:
    """Patient clients' requests spent the hang in none of the engine's phases, on average for half of it."""
    outside = after.parts.get("other", 0)
    if after.finished < 2 or outside < max(SHORTEST / 2, (after.latency or 0) / 2):
        return None
    cells = run[-max(1, round(2 * outside / step)) :]
    return cells, f"and the next requests to finish had spent {words.seconds(outside)} outside it"
