"""From one fleet's signals to its diagnosis."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files
from typing import Any, Literal

import yaml

from tokenpager.live.history import words
from tokenpager.live.history.diagnose.causes import Blame, explain, restart_evidence, standing_limits
from tokenpager.live.history.diagnose.outages import Outage, find_outages
from tokenpager.live.history.diagnose.slowdowns import SLOWER, Slowdown, find_outliers, find_slowdown, without_incidents
from tokenpager.live.history.fleets import Fleet, missed
from tokenpager.live.history.period import Window
from tokenpager.live.history.samples import (
    FINISHED,
    REPLICAS,
    SECONDS,
    SPENT,
    WAITED,
    Samples,
    growth,
    runs,
)

_LEAST_SHARE = 0.08
_ALIKE = 1.3  # how far request sizes may differ, as a factor
_COPING = 1.5  # times the baseline's end-to-end time
_SHORTEST_BLOCK = 20  # seconds


Verdict = Literal["outage", "slow", "not enough data", "healthy"]


@dataclass(frozen=True)
class Cause:
    code: str
    title: str
    share: float  # of the time lost; an estimate, which orders the causes
    evidence: str
    fix: str


@dataclass(frozen=True)
class Headroom:
    """Rates are for one replica, in the fleet's unit a second."""

    load: float  # at the end of the period
    served: float | None  # the most that was served without slowing
    slowed_at: float | None  # the least load above that at which it was slow
    text: str


@dataclass(frozen=True)
class Diagnosis:
    fleet: Fleet
    verdict: Verdict
    summary: str
    before: Samples
    now: Samples  # the slow steps if there are any, else the period
    trouble: Window | None
    causes: tuple[Cause, ...]
    headroom: Headroom | None
    notes: tuple[str, ...]


@cache
def general_advice() -> Mapping[str, Any]:
    """Each cause's `title`, and the `fix` that helps on any engine."""
    return dict(yaml.safe_load(files(__package__).joinpath("advice.yaml").read_text(encoding="utf-8"))["causes"])


def part_title(part: str) -> str:
    return {"running": "Prefill and decode", "other": "Outside the engine"}.get(part, part.capitalize())


def judge(fleet: Fleet) -> Diagnosis:
    period = Samples(fleet.signals, fleet.steps.period)
    before, notes = _baseline(fleet, period)
    comparable = before.finished >= fleet.enough and bool(before.latency)
    outages = find_outages(fleet, before)
    slowdown, blames = _slowdown(fleet, before, outages) if comparable else (None, [])
    blames += [_lost_to(outage, fleet, before) for outage in outages]
    now = period.during(slowdown.steps) if slowdown else period

    verdict: Verdict = "slow"
    if slowdown:
        summary = _slower(fleet, before, now, slowdown)
    elif outages:
        summary = ""
    elif blames := _standing(fleet, period):
        summary = _compared(fleet, before, period) if comparable else f"{_took(fleet, period)}."
        summary += " No part stands out from the rest, yet users were not served well."
    else:
        verdict, summary = _no_fault(fleet, before, period, comparable)

    causes = _ranked(blames, fleet)
    spans = [slowdown.steps] if slowdown else []
    if worst := next((outage for outage in outages if outage.code == causes[0].code), None):
        verdict, summary, spans = "outage", f"{worst.evidence} {summary}".strip(), [*spans, worst.steps]
    trouble = fleet.steps.window(sorted(step for steps in spans for step in steps)) if spans else None
    room = _headroom(fleet, before) if comparable and verdict in ("healthy", "slow") else None
    notes += _notes(fleet, period, now, causes)
    return Diagnosis(fleet, verdict, summary, before, now, trouble, causes, room, tuple(notes))


def _baseline(fleet: Fleet, period: Samples) -> tuple[Samples, list[str]]:
    whole = period.during(fleet.steps.baseline)
    if whole.finished >= fleet.enough:
        calm = without_incidents(whole, fleet.enough)
        dropped = (len(whole.steps) - len(calm.steps)) * fleet.steps.step
        return calm, [f"{words.seconds(dropped)} of the baseline were slow too, and are left out."] if dropped else []
    # A server that started lately has no earlier time to compare with.
    served = period.during([step for step in period.steps if fleet.signals[REPLICAS][step]])
    thirds = [b for b in served.blocks(len(served.steps) // 3 or 1) if b.finished >= fleet.enough and b.latency]
    if len(thirds) < 2 and not (thirds and period.total(WAITED)):
        return whole, []
    calmest = min(thirds, key=lambda block: block.latency or 0)
    stand_in = f"the period's fastest third, {words.span(fleet.steps.window(calmest.steps))}, stands in for it"
    return calmest, [f"The baseline holds {whole.finished:,.0f} {fleet.unit}, so {stand_in}."]


def _slowdown(fleet: Fleet, before: Samples, outages: Sequence[Outage]) -> tuple[Slowdown | None, list[Blame]]:
    overall = find_slowdown(before, before.during(fleet.steps.period), fleet.enough)
    stalled = {name for outage in outages for name in outage.replicas}
    outliers = [outlier for outlier in find_outliers(fleet, before) if outlier.name not in stalled]
    theirs = sum(outlier.slowdown.excess for outlier in outliers)
    if overall and theirs < overall.excess / 2:
        blames = explain(fleet, before, overall, outages)
        return overall, blames + [Blame("bad-replica", theirs, outlier.evidence) for outlier in outliers[:1]]
    if not outliers:
        return None, []
    worst = outliers[0]
    others = f" Also slow: {words.some([outlier.name for outlier in outliers[1:]])}." if outliers[1:] else ""
    # What ails that replica comes next, with the smaller share.
    within = explain(fleet, worst.before, worst.slowdown, ()) if worst.before.finished >= fleet.enough else []
    return worst.slowdown, [
        Blame("bad-replica", theirs, worst.evidence + others),
        *(
            replace(blame, seconds=blame.seconds / 2, evidence=f"On {worst.name}: {blame.evidence}")
            for blame in within
            if blame.code != "unexplained"
        ),
    ]


def _lost_to(outage: Outage, fleet: Fleet, before: Samples) -> Blame:
    """Each request that it hit is charged the wait until its end, up to a minute, when any client has given up."""
    length = len(outage.steps) * fleet.steps.step
    hit = (before.traffic or 1) / (fleet.enough / 10) * length * outage.reach
    return Blame(outage.code, hit * min(length / 2, 60), outage.evidence)


def _standing(fleet: Fleet, period: Samples) -> list[Blame]:
    """Slow by any standard, however long it has been so."""
    waiting, running = period.level("waiting") or 0, period.level("running") or 0
    queued = period.total(WAITED) / max(period.finished, 1) * fleet.enough / 10
    if waiting >= 1 and queued > 2 and waiting > running / 2:
        return standing_limits(fleet, period)
    return list(_missed_slos(fleet, period))


def _missed_slos(fleet: Fleet, period: Samples) -> Iterator[Blame]:
    for slo in fleet.slos:
        counts = [missed(slo, Samples(signals, period.steps)) for signals in fleet.replicas.values()]
        bad, total = map(sum, zip(*counts, strict=True))
        if bad >= 10 and bad > total * float(1 - slo.objective):
            outcome = f"{bad:,.0f} of {total:,.0f} ({words.share(bad / total)}) missed it"
            yield Blame("slo-missed", bad, f"The SLO {slo.name} asks for {slo.description}; {outcome}.")


def _no_fault(fleet: Fleet, before: Samples, period: Samples, comparable: bool) -> tuple[Verdict, str]:
    if period.finished < fleet.enough or not comparable:
        counts = f"{period.finished:,.0f} {fleet.unit} in the period and {before.finished:,.0f} in the baseline"
        needs = f"a comparison needs {fleet.enough} in each, not counting the probe's"
        return "not enough data", f"It finished {counts}; {needs}. Nothing shows a hang."
    compared = _compared(fleet, before, period)
    if growth(before.latency, period.latency) > 1 + 2 * SLOWER:
        return "not enough data", f"{compared} With so few {fleet.unit}, or so uneven a baseline, that may be chance."
    return "healthy", f"{compared} No part of the period stands out."


def _compared(fleet: Fleet, before: Samples, now: Samples, when: str = "") -> str:
    return f"{_took(fleet, now)}{when}, against {words.seconds(before.latency or 0)} in the baseline."


def _took(fleet: Fleet, samples: Samples) -> str:
    if samples.latency is None:
        return "No request finished"
    each = "A request" if fleet.counts_requests else "A generated token, with its share of queue and prefill,"
    return f"{each} took {words.seconds(samples.latency)} on average"


def _slower(fleet: Fleet, before: Samples, now: Samples, slowdown: Slowdown) -> str:
    when = words.span(fleet.steps.window(slowdown.steps))
    took = _compared(fleet, before, now, f" {when}")
    if slowdown.seen_in == "first token":
        old, new = (words.seconds(samples.mean("time_to_first_token") or 0) for samples in (before, now))
        return f"The first token took {new} on average {when}, against {old} in the baseline."
    if slowdown.seen_in == "backlog":
        waiting = words.figure(max(now.each("waiting")))
        return f"{took} Up to {waiting} requests were waiting, and only those that finished are in that mean."
    return took


def _ranked(blames: Sequence[Blame], fleet: Fleet) -> tuple[Cause, ...]:
    total = sum(blame.seconds for blame in blames) or 1
    causes = []
    for code in dict.fromkeys(blame.code for blame in blames):
        own, advice = [blame for blame in blames if blame.code == code], general_advice()[code]
        evidence = " ".join(list(dict.fromkeys(blame.evidence for blame in own if blame.evidence))[:4])
        share = sum(blame.seconds for blame in own) / total
        fix = f"{advice['fix']} {advice.get('engines', {}).get(fleet.engine.name, '')}".strip()
        causes.append(Cause(code, advice["title"], share, evidence, fix))
    causes.sort(key=lambda cause: -cause.share)
    always = ("stalled", "not-reporting", "errors", "restart", "kv-cache", "gpu-throttling")
    return tuple(c for rank, c in enumerate(causes) if not rank or c.share >= _LEAST_SHARE or c.code in always)


def _notes(fleet: Fleet, period: Samples, now: Samples, causes: Sequence[Cause]) -> Iterator[str]:
    steps, codes = fleet.steps, {cause.code for cause in causes}
    restarts = [restart for restart in fleet.restarts if restart.at > steps.window(steps.period).start]
    if restarts and "restart" not in codes:
        yield restart_evidence(restarts)
    last = steps.period[-3:]
    gone = [
        name
        for name, signals in fleet.replicas.items()
        if Samples(signals, period.steps).values(REPLICAS) and not Samples(signals, last).values(REPLICAS)
    ]
    if gone and "not-reporting" not in codes:
        yield f"Stopped reporting during the period: {words.some(gone)}."
    if (covered := len(period.values(REPLICAS)) / len(period.steps)) < 0.9:
        yield f"There is data for only {words.share(covered)} of the period."
    if now.total("accepted") >= fleet.enough and (abandoned := 1 - now.finished / now.total("accepted")) > 0.2:
        yield f"Clients abandoned at least {words.share(abandoned)} of requests, which are in no latency figure."
    if (preempted := period.total("preemptions")) >= 1 and "kv-cache" not in codes:
        yield f"There were {preempted:,.0f} preemptions, so the KV cache was full at times."
    known = {
        "request sizes": fleet.counts_requests and now.output_length is not None,
        "the KV cache": "kv_cache_usage" in fleet.signals,
        "the prefix cache": any(name.startswith("prefix_cache_hit") for name in fleet.signals),
        "the batch token budget": "iteration_tokens_sum" in fleet.signals,
        "GPU throttling": bool(fleet.gpus),
    }
    if now.total(SPENT) and (unknown := [what for what, is_known in known.items() if not is_known]):
        yield f"Not examined, for lack of metrics: {', '.join(unknown)}."


def _headroom(fleet: Fleet, before: Samples) -> Headroom | None:
    steps = fleet.steps
    if not before.traffic or not before.latency:
        return None
    # Long enough for a queue to build, and for the rate to be more than chance.
    length = max(_SHORTEST_BLOCK, 4 * before.latency, 2 * fleet.enough / before.traffic)
    length = max(length, len(steps.period) * steps.step / 6)
    size = math.ceil(length / steps.step)
    latest = before.during(steps.period[-size:])
    if latest.finished < fleet.enough:
        return None
    seen = [
        block
        for run in runs(sorted({*before.steps, *steps.period}))
        for block in before.during(run[::-1]).blocks(size)
        if block.total(SECONDS) >= 0.8 * length and block.finished >= fleet.enough and _alike(block, latest)
    ]
    limit, load = _COPING * before.latency, _each_replica(latest, latest.traffic)
    coped = [block for block in seen if (block.latency or 0) <= limit]
    served = max((_each_replica(block, block.ratio(FINISHED, SECONDS)) for block in coped), default=None)
    slow = (_each_replica(block, block.traffic) for block in seen if (block.latency or 0) > limit)
    slowed_at = min((rate for rate in slow if rate > (served or 0)), default=None)
    ended = f"The period ended at {words.figure(load)} {fleet.unit} a second for each replica"
    best = f"{words.figure(served or 0)} for {words.seconds(size * steps.step)} without slowing"
    beyond = f"It was slow at {words.figure(slowed_at)}." if slowed_at else "More has not been seen."
    # The busiest of several blocks exceeds the last one by chance alone.
    chance = max(0.1, 4 / math.sqrt(10 * latest.finished / fleet.enough))
    if (latest.latency or 0) > limit:
        text = f"None. {ended}, and slow." + (f" Earlier it served {best}." if served else "")
    elif served and load and served > (1 + chance) * load:
        text = f"At least {words.share(served / load - 1)}. {ended}; with like requests it served {best}. {beyond}"
    else:
        text = f"Unknown. {ended}, about the most that it has been seen to serve well. {beyond}"
    return Headroom(load, served, slowed_at, text)


def _alike(one: Samples, other: Samples) -> bool:
    sizes = ((one.prompt_length, other.prompt_length), (one.output_length, other.output_length))
    return all(1 / _ALIKE <= growth(*pair) <= _ALIKE for pair in sizes)


def _each_replica(samples: Samples, rate: float | None) -> float:
    return max(0, rate or 0) / (samples.level(REPLICAS) or 1)
