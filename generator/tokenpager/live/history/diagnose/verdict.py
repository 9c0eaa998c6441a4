"""From one fleet's signals to its diagnosis."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tokenpager.live.history import words
from tokenpager.live.history.diagnose.causes import Cause, restart_evidence
from tokenpager.live.history.diagnose.incidents import Incident, compared, find_incidents
from tokenpager.live.history.diagnose.outages import hung_steps
from tokenpager.live.history.diagnose.slowdowns import SLOWER, without_incidents
from tokenpager.live.history.fleets import Fleet
from tokenpager.live.history.period import Window
from tokenpager.live.history.samples import FINISHED, REPLICAS, SECONDS, SPENT, WAITED, Samples, growth, runs

Verdict = Literal["outage", "slow", "not enough data", "healthy"]

_COPING = 1.5  # times the baseline's end-to-end time
_SHORTEST_BLOCK = 20  # seconds
_STANDING_QUEUE = 90  # seconds


@dataclass(frozen=True)
class Headroom:
    """Rates are for one replica, in the fleet's unit a second."""

    load: float  # at the end of the period
    served: float | None  # the most that was served without slowing
    slowed_at: float | None  # the least load above that at which it was slow
    text: str


@dataclass(frozen=True)
class Diagnosis:
    """The verdict, the summary and the causes are those of the first incident."""

    fleet: Fleet
    verdict: Verdict
    summary: str
    before: Samples
    now: Samples  # the first incident's slow steps or else all its steps; without an incident, the period
    incidents: tuple[Incident, ...]  # the one that was asked about, then the others in order of time
    headroom: Headroom | None
    notes: tuple[str, ...]

    @property
    def causes(self) -> tuple[Cause, ...]:
        return self.incidents[0].causes if self.incidents else ()

    @property
    def trouble(self) -> Window | None:
        return self.incidents[0].window if self.incidents else None


def part_title(part: str) -> str:
    return {"running": "Prefill and decode", "other": "Outside the engine"}.get(part, part.capitalize())


def judge(fleet: Fleet, at: float | None, is_last: bool = True) -> Diagnosis:
    """A long period is judged in parts, and only in the last one can an incident be still going."""
    period = Samples(fleet.signals, fleet.steps.period)
    before, notes = _baseline(fleet, period)
    found = [replace(each, ongoing=each.ongoing and is_last) for each in find_incidents(fleet, before)]
    incidents = in_order(found, at)
    if incidents:
        first = incidents[0]
        verdict: Verdict = first.verdict
        summary, now = first.summary, first.slow or period.during(fleet.steps.within(first.window))
    else:
        (verdict, summary), now = _no_fault(fleet, before, period), period
    room = _headroom(fleet, before, incidents) if is_last and verdict in ("healthy", "slow") else None
    whole = period.during(fleet.steps.within(incidents[0].window)) if incidents else period
    notes += _notes(fleet, period, whole, {cause.code for each in incidents for cause in each.causes})
    return Diagnosis(fleet, verdict, summary, before, now, incidents, room, tuple(notes))


def in_order(incidents: Sequence[Incident], at: float | None) -> tuple[Incident, ...]:
    first = min(incidents, key=lambda incident: incident.rank(at), default=None)
    return tuple(sorted(incidents, key=lambda incident: (incident is not first, incident.window.start)))


def _baseline(fleet: Fleet, period: Samples) -> tuple[Samples, list[str]]:
    """Trouble in the baseline, often the start of this very trouble, would make the period look ordinary."""
    every = period.during(range(len(fleet.steps.times)))
    hung, queue = hung_steps(fleet), zip(every.each("waiting"), every.each("running"), strict=True)
    backlogs = runs(step for step, (waiting, running) in enumerate(queue) if waiting >= max(2, running))
    queued = {step for run in backlogs if len(run) * fleet.steps.step >= _STANDING_QUEUE for step in run}

    def calm(steps: range) -> Samples:
        working = every.during([step for step in steps if fleet.signals[REPLICAS][step] and step not in hung])
        unqueued = every.during([step for step in working.steps if step not in queued])
        return unqueued if unqueued.finished >= 3 * fleet.enough else working

    earlier, fastest = calm(fleet.steps.baseline), _fastest_third(fleet, calm(fleet.steps.period), period)
    # A server that started lately has no earlier time to compare with, or too little to show its usual noise.
    if fastest and (earlier.finished < fleet.enough or _is_more_of_the_same(earlier, fastest)):
        when = words.some([words.span(fleet.steps.window(run)) for run in runs(fastest.steps)])
        holds = f"The baseline holds {earlier.finished:,.0f} {fleet.unit}"
        return fastest, [f"{holds}, so the period's fastest part stands in for it: {when}."]
    if earlier.finished < fleet.enough:
        return earlier, []
    kept = without_incidents(earlier, fleet.enough)
    dropped = every.during(fleet.steps.baseline).total(SECONDS) - kept.total(SECONDS)
    return kept, [f"{words.seconds(dropped)} of the baseline were bad too, and are left out."] if dropped else []


def _fastest_third(fleet: Fleet, calm: Samples, period: Samples) -> Samples | None:
    served = without_incidents(calm, fleet.enough)
    thirds = [block for block in served.blocks(math.ceil(len(served.steps) / 3) or 1) if fleet.can_compare(block)]
    if len(thirds) < 2 and not (thirds and period.total(WAITED)):
        return None
    return min(thirds, key=lambda block: block.latency or 0)


def _is_more_of_the_same(short: Samples, long: Samples) -> bool:
    return 3 * len(short.steps) < len(long.steps) and growth(short.latency, long.latency) <= 1 + SLOWER


def _no_fault(fleet: Fleet, before: Samples, period: Samples) -> tuple[Verdict, str]:
    if period.finished < fleet.enough or not fleet.can_compare(before):
        when = fleet.steps.window(period.steps)
        counts = f"{period.finished:,.0f} {fleet.unit} from {when} and {before.finished:,.0f} in the baseline"
        needs = f"A comparison needs {fleet.enough} in each, not counting the probe's"
        return "not enough data", f"It finished {counts}. {needs}, so this does not show that it is well."
    took = compared(fleet, before, period)
    if growth(before.latency, period.latency) > 1 + 2 * SLOWER:
        return "not enough data", f"{took} With so few {fleet.unit}, or so uneven a baseline, that may be chance."
    return "healthy", f"{took} No part of the period stands out."


def _notes(fleet: Fleet, period: Samples, now: Samples, codes: set[str]) -> Iterator[str]:
    steps = fleet.steps
    restarts = [restart for restart in fleet.restarts if restart.at > steps.window(steps.period).start]
    if restarts and "restart" not in codes:
        yield restart_evidence(restarts)
    gone = [
        name
        for name, signals in fleet.replicas.items()
        if Samples(signals, period.steps).values(REPLICAS) and not Samples(signals, steps.period[-3:]).values(REPLICAS)
    ]
    if gone and "not-reporting" not in codes:
        yield f"Stopped reporting during the period: {words.some(gone)}."
    if (accepted := now.total("accepted")) >= fleet.enough and now.finished < 0.8 * accepted:
        counts = f"{accepted - now.finished:,.0f} of the {accepted:,.0f} requests that ended"
        yield f"Clients gave up on {counts} {words.span(steps.window(now.steps))}. Those are in no latency figure."
    if (preempted := period.total("preemptions")) >= 1 and "kv-cache" not in codes:
        yield f"There were {preempted:,.0f} preemptions, so the KV cache was full at times."
    known = {
        "request sizes": fleet.counts_requests and period.output_length is not None,
        "the KV cache": "kv_cache_usage" in fleet.signals,
        "the prefix cache": any(name.startswith("prefix_cache_hit") for name in fleet.signals),
        "the batch token budget": "iteration_tokens_sum" in fleet.signals,
        "GPU throttling": bool(fleet.gpus),
        "hangs": "progress" in fleet.signals,
    }
    is_engine = fleet.engine.kind != "gateway"
    if is_engine and period.total(SPENT) and (unknown := [what for what, is_known in known.items() if not is_known]):
        yield f"Not examined, for lack of metrics: {', '.join(unknown)}."


def _headroom(fleet: Fleet, before: Samples, incidents: Sequence[Incident]) -> Headroom | None:
    steps = fleet.steps
    if not fleet.can_compare(before) or not before.traffic or not before.latency:
        return None
    out = {step for each in incidents if each.verdict == "outage" for step in steps.within(each.window)}
    working = [step for step in steps.period if fleet.signals[REPLICAS][step] and step not in out]
    # Long enough for a queue to build, and for the rate to be more than chance.
    length = max(_SHORTEST_BLOCK, 4 * before.latency, 2 * fleet.enough / before.traffic)
    size = math.ceil(max(length / steps.step, min(len(working) / 6, 300 / steps.step)))
    latest = before.during(steps.period[-size:])
    if latest.finished < fleet.enough or out.intersection(latest.steps):
        return None
    blocks = (
        block for run in runs(sorted({*before.steps, *working})) for block in before.during(run[::-1]).blocks(size)
    )
    seen = [b for b in (before, *blocks) if len(b.steps) >= 0.8 * size and fleet.can_compare(b) and b.is_like(latest)]

    def per_replica(samples: Samples, rate: float | None) -> float:
        return max(0, rate or 0) / (samples.level(REPLICAS) or 1)

    limit, load = _COPING * before.latency, per_replica(latest, latest.traffic)
    served = max((per_replica(b, b.ratio(FINISHED, SECONDS)) for b in seen if (b.latency or 0) <= limit), default=None)
    slow = (per_replica(block, block.traffic) for block in seen if (block.latency or 0) > limit)
    slowed_at = min((rate for rate in slow if rate > (served or 0)), default=None)
    ended = f"The period ended at {words.figure(load)} {fleet.unit} a second for each replica"
    best = f" With requests of that size, it has served up to {words.figure(served)} without slowing." if served else ""
    beyond = f" It was slow at {words.figure(slowed_at)}." if slowed_at else ""
    # The busiest of several blocks exceeds the last one by chance alone.
    chance = max(0.1, 4 / math.sqrt(10 * latest.finished / fleet.enough))
    if (latest.latency or 0) > limit:
        text = f"None. {ended}, and slow.{best}"
    elif served and load and served > (1 + chance) * load:
        text = f"At least {words.share(served / load - 1)}. {ended}.{best}{beyond}"
    else:
        text = f"Unknown. {ended}.{best}{beyond} `tokenpager capacity` looks at a longer history."
    return Headroom(load, served, slowed_at, text)
