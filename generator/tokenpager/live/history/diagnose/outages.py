"""Trouble that the requests which finished cannot show: hangs, absence and errors."""

from collections.abc import Iterator
from dataclasses import dataclass

from tokenpager.live.history import words
from tokenpager.live.history.diagnose.slowdowns import Ratio, find_rise
from tokenpager.live.history.fleets import Fleet
from tokenpager.live.history.samples import (
    FINISHED,
    MISSED_SCRAPES,
    PROBE_STALLED,
    REPLICAS,
    SECONDS,
    SPENT,
    Samples,
    runs,
)

_FAILING = 0.02  # the least rise in the share of errors
SHORTEST = 10  # seconds


@dataclass(frozen=True)
class Outage:
    code: str
    steps: range
    reach: float  # the share of traffic that it hit
    evidence: str
    replicas: tuple[str, ...] = ()


def find_outages(fleet: Fleet, before: Samples) -> list[Outage]:
    absences = () if fleet.scales_to_zero else _absences(fleet, before)
    return [*_stall(fleet, before), *absences, *_errors(fleet, before)]


def _stall(fleet: Fleet, before: Samples) -> Iterator[Outage]:
    stalls = sorted(find_stalls(fleet, before), key=lambda stall: -len(stall.steps))
    if not stalls:
        return
    longest, names = stalls[0], tuple(dict.fromkeys(stall.replica for stall in stalls))
    ongoing = "" if any(fleet.replicas[longest.replica][REPLICAS][longest.steps.stop :]) else ", the end of its data"
    others = f" It also happened on {words.some(names[1:])}." if names[1:] else ""
    when = words.span(fleet.steps.window(longest.steps))
    evidence = f"{longest.replica} made no progress {when}{ongoing}, {longest.sign}.{others}"
    yield Outage("stalled", longest.steps, min(1, len(names) / (before.level(REPLICAS) or 1)), evidence, names)


def _absences(fleet: Fleet, before: Samples) -> Iterator[Outage]:
    """No replica reported, and the counters did not catch up afterwards as they do when only scraping fails."""
    steps, present = fleet.steps, fleet.signals[REPLICAS]
    first = next((step for step, there in enumerate(present) if there), len(present))
    usual = before.ratio("progress", SECONDS) or 0
    for run in runs(step for step in steps.period if step > first and not present[step]):
        length = len(run) * steps.step
        kept_working = before.during(run).total("progress") > usual * length / 5
        if length >= SHORTEST and len(run) > MISSED_SCRAPES and not kept_working:
            evidence = f"No replica reported {words.span(steps.window(run))} ({words.seconds(length)})."
            came_back = any(r.at in steps.times[run.stop - 1 : run.stop + 2] for r in fleet.restarts)
            yield Outage("restart" if came_back else "not-reporting", run, 1, evidence)


def _errors(fleet: Fleet, before: Samples) -> Iterator[Outage]:
    period = before.during(fleet.steps.period)
    usual = before.ratio("errors", "responses") or 0
    ratio = Ratio("errors", "responses", _FAILING, max(usual, _FAILING) ** 0.5, 10)
    found = find_rise(before, period, ratio, sure=4)
    # Failing all along is no healthier than starting to.
    found = found or (period if (period.ratio("errors", "responses") or 0) > 0.05 else None)
    if found and (errors := found.total("errors")) >= 5:
        steps = range(found.steps[0], found.steps[-1] + 1)
        share = min(1, found.ratio("errors", "responses") or 1)
        evidence = (
            f"{words.figure(errors)} requests failed {words.span(fleet.steps.window(steps))}: "
            f"{words.share(share)} of all, against {words.share(usual)} in the baseline."
        )
        yield Outage("errors", steps, share, evidence)


_Sign = tuple[range, str]  # when it was hung, and what tells that from idleness


@dataclass(frozen=True)
class Stall:
    replica: str
    steps: range
    sign: str


def find_stalls(fleet: Fleet, before: Samples) -> Iterator[Stall]:
    steps, sources = fleet.steps, fleet.engine.sources
    # A long prefill makes no tokens either.
    least = max(SHORTEST, 2 * steps.step, 3 * (before.parts.get("prefill") or 0)) / steps.step
    # Where only a finished request is progress, a long generation looks like a hang.
    trusts_gauges = sources.get("progress") != sources.get("completions")
    for name, signals in fleet.replicas.items():
        every = Samples(signals, range(len(steps.times)))
        for run in runs(_still_steps(every)):
            if run.stop <= steps.period.start or len(run) < least:
                continue
            still, after = every.during(run), every.during(every.steps[run.stop : run.stop + MISSED_SCRAPES + 1])
            sign = _held(still, least) if trusts_gauges else None
            if sign and _was_stale(fleet, name, every.during(sign[0]), after):
                sign = None
            if sign := sign or _timed_out(still) or _sat_through(run, after, steps.step):
                yield Stall(name, range(max(sign[0].start, steps.period.start), run.stop), sign[1])


def _still_steps(every: Samples) -> Iterator[int]:
    if "progress" not in every.signals:
        return
    progress, present, awake = every.signals["progress"], every.signals[REPLICAS], every.signals.get("awake")
    cache, finished = every.each("kv_cache_usage"), every.each(FINISHED)
    for step in every.steps[1:]:
        # An embedding server finishes requests without generating a token.
        moved = progress[step] != 0 or finished[step] or cache[step] != cache[step - 1]
        if present[step] and not moved and not (awake and awake[step] == 0):
            yield step


def _from_first(still: Samples, values: list[float]) -> range:
    return range(next(step for step, value in zip(still.steps, values, strict=True) if value), still.steps[-1] + 1)


def _held(still: Samples, least: float) -> _Sign | None:
    held = [a + b for a, b in zip(still.each("running"), still.each("waiting"), strict=True)]
    if sum(map(bool, held)) < least or not held[-1]:
        return None
    return _from_first(still, held), f"while it held {words.figure(held[-1])} running or waiting requests"


def _was_stale(fleet: Fleet, replica: str, still: Samples, after: Samples) -> bool:
    """vLLM's gauges can stay up after the last request is aborted. Then nobody gives up, and nobody is served late."""
    if not after.finished or not still.values("response_time_count") or still.total("response_time_count"):
        return False
    around = fleet.steps.window([*still.steps, *after.steps])
    restarted = any(r.replica == replica and around.start < r.at <= around.end for r in fleet.restarts)
    return not restarted and after.total(SPENT) < still.total(SECONDS) / 2


def _timed_out(still: Samples) -> _Sign | None:
    """The gauges stay at 0 if the engine hung while idle."""
    if any(verdicts := still.each(PROBE_STALLED)):
        return _from_first(still, verdicts), "and the probe's request timed out"
    replies = still.each("response_time_count")
    if sum(replies) >= 2 and (still.mean("response_time") or 0) > 1:
        return _from_first(still, replies), f"while {sum(replies):.0f} clients waited and gave up"
    return None


def _sat_through(run: range, after: Samples, step: int) -> _Sign | None:
    """Patient clients' requests spent the hang in none of the engine's phases, on average for half of it."""
    outside = after.parts.get("other", 0)
    if after.finished < 2 or outside < max(SHORTEST / 2, (after.latency or 0) / 2):
        return None
    steps = run[-max(1, round(2 * outside / step)) :]
    return steps, f"and the next requests to finish had spent {words.seconds(outside)} outside it"
