"""Trouble that the requests which finished cannot show: hangs, absence and errors."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from tokenpager.live.history import words
from tokenpager.live.history.diagnose.slowdowns import Ratio, find_each, find_rise, overlapping, steps_to_recover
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
    ongoing: bool
    replicas: tuple[str, ...] = ()

    def precedes(self, slow: Sequence[int]) -> bool:
        """Whether those steps began during it or just after it."""
        return self.steps.start - 2 <= slow[0] <= self.steps.stop + 4


def find_outages(fleet: Fleet, before: Samples) -> list[Outage]:
    absences = () if fleet.scales_to_zero else _absences(fleet, before)
    return [*_hangs(fleet, before), *absences, *_errors(fleet, before)]


def _hangs(fleet: Fleet, before: Samples) -> Iterator[Outage]:
    """Replicas that hang at about the same moment make one outage."""
    period, groups = fleet.steps.period, list[list[Stall]]()
    for stall in sorted(_find_stalls(fleet, before), key=lambda stall: stall.steps.start):
        if stall.steps.stop <= period.start:
            continue
        stall = replace(stall, steps=range(max(stall.steps.start, period.start), stall.steps.stop))
        is_again = groups and any(other.replica == stall.replica for other in groups[-1])
        if not groups or is_again or stall.steps.start > groups[-1][0].steps.start + MISSED_SCRAPES + 1:
            groups.append([])
        groups[-1].append(stall)
    for group in groups:
        last, *rest = sorted(group, key=lambda stall: -stall.steps.stop)
        after = Samples(fleet.replicas[last.replica], range(last.steps.stop, period.stop))
        ongoing = len(after.steps) <= MISSED_SCRAPES and not after.total("progress") and not after.finished
        when = words.span(fleet.steps.window(last.steps)) + ("" if after.total(REPLICAS) else ", the end of its data")
        others = f" It also happened on {words.some([stall.replica for stall in rest])}." if rest else ""
        evidence = f"{last.replica} made no progress {when}, {last.sign}.{others}"
        steps = range(group[0].steps.start, last.steps.stop)
        reach = min(1, len(group) / (before.during(steps).level(REPLICAS) or 1))
        yield Outage("stalled", steps, reach, evidence, ongoing, tuple(stall.replica for stall in group))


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
            yield Outage("restart" if came_back else "not-reporting", run, 1, evidence, run.stop == len(present))


def _errors(fleet: Fleet, before: Samples) -> Iterator[Outage]:
    period = before.during(fleet.steps.period)
    usual = before.ratio("errors", "responses") or 0
    ratio = Ratio("errors", "responses", _FAILING, max(usual, _FAILING) ** 0.5, 10)
    calm = steps_to_recover(fleet, before)

    def is_calm(part: Samples, burst: Samples) -> bool:
        return not part.total("errors") and burst.total("errors") * calm / len(burst.steps) > 5

    bursts = find_each(period, lambda part: find_rise(before, part, ratio, sure=4), is_calm, calm)
    # Failing all along is no healthier than starting to.
    for group in overlapping(bursts or [period] * ((period.ratio("errors", "responses") or 0) > 0.05), calm - 1):
        failing = [step for burst in group for step in burst.steps if period.during([step]).total("errors")]
        steps = range(min(failing), max(failing) + 1)
        if (errors := period.during(steps).total("errors")) >= 5:
            share = min(1, period.during(steps).ratio("errors", "responses") or 1)
            evidence = (
                f"{words.figure(errors)} requests failed {words.span(fleet.steps.window(steps))}: "
                f"{words.share(share)} of all, against {words.share(usual)} in the baseline."
            )
            patience = max(MISSED_SCRAPES + 1, 3 * len(steps) / errors)
            yield Outage("errors", steps, share, evidence, fleet.steps.period.stop - steps.stop <= patience)


_Sign = tuple[range, str]  # when it was hung, and what tells that from idleness


@dataclass(frozen=True)
class Stall:
    replica: str
    steps: range
    sign: str


def hung_steps(fleet: Fleet, replica: str | None = None) -> set[int]:
    """Those in which one replica, or most, may have hung, and the next few, in which its requests finish late."""
    hung = Counter(
        step
        for stall in _find_stalls(fleet, Samples(fleet.signals, ()))
        if replica in (None, stall.replica)
        for step in range(stall.steps.start - 1, min(stall.steps.stop + MISSED_SCRAPES, len(fleet.steps.times)))
    )
    return {step for step, count in hung.items() if replica or count >= (fleet.signals[REPLICAS][step] or 0) / 2}


def _find_stalls(fleet: Fleet, before: Samples) -> Iterator[Stall]:
    steps, sources = fleet.steps, fleet.engine.sources
    # A long prefill makes no tokens either.
    least = max(SHORTEST, 2 * steps.step, 3 * (before.parts.get("prefill") or 0)) / steps.step
    # Where only a finished request is progress, a long generation looks like a hang.
    trusts_gauges = sources.get("progress") != sources.get("completions")
    for name, signals in fleet.replicas.items():
        every = Samples(signals, range(len(steps.times)))
        for run in runs(_still_steps(every)):
            if len(run) < least:
                continue
            still, after = every.during(run), every.during(every.steps[run.stop : run.stop + MISSED_SCRAPES + 1])
            sign = _held(still, least) if trusts_gauges else None
            if sign and _was_stale(fleet, name, every.during(sign[0]), after):
                sign = None
            if sign := sign or _timed_out(still) or _sat_through(run, after, steps.step):
                yield Stall(name, *sign)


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
        return _from_first(still, replies), f"while clients gave up on {sum(replies):.0f} requests"
    return None


def _sat_through(run: range, after: Samples, step: int) -> _Sign | None:
    """Patient clients' requests spent the hang in none of the engine's phases, on average for half of it."""
    outside = after.parts.get("other", 0)
    if after.finished < 2 or outside < max(SHORTEST / 2, (after.latency or 0) / 2):
        return None
    steps = run[-max(1, round(2 * outside / step)) :]
    return steps, f"and the next requests to finish had spent {words.seconds(outside)} outside it"
