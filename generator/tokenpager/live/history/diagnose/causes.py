"""Sharing a slowdown among its causes.

Extra work explains its own time directly: more output tokens at the old speed, more prompt tokens at the old speed.
The rest is requests getting in each other's way. It goes to whatever raised the load or lowered the capacity,
in proportion to the log of the factor by which each did.
"""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from importlib.resources import files

import yaml

from tokenpager.live.history import limits, words
from tokenpager.live.history.diagnose.outages import Outage
from tokenpager.live.history.diagnose.slowdowns import Slowdown, find_surge, has_grown
from tokenpager.live.history.fleets import Fleet, Restart
from tokenpager.live.history.limits import Pressure
from tokenpager.live.history.samples import (
    FINISHED,
    REPLICAS,
    SECONDS,
    Samples,
    growth,
)

_CHANGED = 1.15  # the least factor that counts as a change in the work
_OUTAGE_WEIGHT = 3.0
_BUSIEST = 0.85  # the largest share of the engine's time that prefill is taken to fill
_LEAST_SHARE = 0.08
_ALWAYS_LISTED = ("stalled", "not-reporting", "errors", "restart", "kv-cache", "gpu-throttling")
_LOAD = ("more-traffic", "at-capacity", "longer-outputs", "longer-prompts", "prefix-cache", "fewer-replicas")
_WARM_UP = 300  # seconds after a restart in which caches may be cold


@dataclass(frozen=True)
class Blame:
    code: str
    seconds: float  # lost over all requests
    evidence: str


@dataclass(frozen=True)
class Cause:
    code: str
    title: str
    share: float  # of the time lost; an estimate, which orders the causes
    evidence: str
    fix: str


def explain(fleet: Fleet, before: Samples, slowdown: Slowdown, outages: Sequence[Outage]) -> list[Blame]:
    """`before` is the fleet's baseline, or one replica's."""
    now = before.during(slowdown.steps)
    counted = ("queue", "prefill") if slowdown.seen_in == "first token" else tuple(before.parts)
    rises = {part: max(0, now.parts.get(part, 0) - before.parts.get(part, 0)) for part in counted}
    if slowdown.seen_in == "backlog":
        rises["queue"] = max(rises["queue"], slowdown.excess / max(now.finished, 1))
    nearby = [outage for outage in outages if outage.code != "errors" and outage.precedes(slowdown.steps)]

    work = list(_extra_work(fleet, before, now, rises))
    pressures = [pressure for pressure, _ in work]
    pressures += filter(None, [_traffic(fleet, before, now, nearby), _fewer_replicas(fleet, before, now)])
    limit = limits.kv_cache(before, now) or limits.token_budget(fleet, before, now)
    pressures += [limit] if limit else []
    pressures += _slower_engine(fleet, before, now, sum(pressure.weight for pressure in pressures))
    if not limit:
        pressures += [Pressure(outage.code, _OUTAGE_WEIGHT * outage.reach, outage.evidence) for outage in nearby]
    pressures = pressures or [_unexplained(rises)]

    total, weights = sum(rises.values()) or 1, sum(pressure.weight for pressure in pressures)
    direct = defaultdict(float, {pressure.code: seconds for pressure, seconds in work})
    shared = max(0, total - sum(direct.values()))
    return [
        Blame(p.code, slowdown.excess * (direct[p.code] + shared * p.weight / weights) / total, p.evidence)
        for p in pressures
    ]


def _extra_work(
    fleet: Fleet, before: Samples, now: Samples, rises: Mapping[str, float]
) -> Iterator[tuple[Pressure, float]]:
    """Each with the seconds a request that it explains directly."""
    parts = before.parts
    prefill, decode = parts.get("prefill", 0), parts.get("decode", parts.get("running", 0))
    # A prefill has the engine to itself, while a batch decodes together.
    batch = max(1, (before.level("running") or 0) / (before.level(REPLICAS) or 1))
    engine_time = prefill + decode / batch or math.inf

    old, new = before.output_length, now.output_length
    if old and new and new / old >= _CHANGED and _is_real(before, now, "generation"):
        extra = decode * (new / old - 1)
        evidence = f"Outputs grew from {words.figure(old)} to {words.figure(new)} tokens on average."
        direct = min(extra, rises.get("decode", rises.get("running", 0)))
        yield Pressure("longer-outputs", math.log1p(extra / batch / engine_time), evidence), direct

    old, new = before.uncached_prompt, now.uncached_prompt
    same_cache = (before.hit_rate or 0) - (now.hit_rate or 0) < 0.05
    if not old or new / old < _CHANGED or (same_cache and not _is_real(before, now, "prompt")):
        return
    if prefill:
        extra = min(prefill * (new / old - 1), max(0, now.parts.get("prefill", math.inf) - prefill))
        # Every running request's next token waits while a prompt is computed.
        rate = (now.ratio(FINISHED, SECONDS) or 0) / (now.level(REPLICAS) or 1)
        held_up = (1 - min(_BUSIEST, rate * prefill)) / (1 - min(_BUSIEST, rate * (prefill + extra)))
        direct, weight = min(extra, rises.get("prefill", 0)), math.log(max(held_up, 1 + extra / engine_time))
    else:
        # Without phases there is no telling how much of the time prompts take.
        direct, weight = 0, math.log(new / old) / 2
    for code, share, evidence in _prompt_changes(fleet, before, now, new - old):
        if share > 0.1 and weight > 0:
            yield Pressure(code, weight * share, evidence), direct * share


def _is_real(before: Samples, now: Samples, kind: str) -> bool:
    if now.values(f"request_{kind}_tokens_count"):
        return has_grown(before, now, f"request_{kind}_tokens_sum", f"request_{kind}_tokens_count")
    return has_grown(before, now, f"{kind}_tokens", FINISHED)


def _prompt_changes(fleet: Fleet, before: Samples, now: Samples, extra: float) -> Iterator[tuple[str, float, str]]:
    """A longer tail on the same prefix lowers the hit rate too, so the cache is blamed only for tokens that it lost."""
    old, new = before.prompt_length or 0, now.prompt_length or 0
    old_hits, new_hits = before.hit_rate or 0, now.hit_rate or 0
    lost = min(extra, max(0, old_hits * min(old, new) - new_hits * new))
    computed = f"{words.figure(before.uncached_prompt)} to {words.figure(now.uncached_prompt)}"
    evidence = f"Prompts grew from {words.figure(old)} to {words.figure(new)} tokens on average"
    if not fleet.counts_requests:
        evidence = f"Prompt tokens computed for each generated token rose from {computed}; fewer cache hits do that too"
    elif old_hits or new_hits:
        evidence += f", and their uncached part from {computed}"
    yield "longer-prompts", 1 - lost / extra, evidence + "."
    hits = f"The prefix-cache hit rate fell from {words.share(old_hits)} to {words.share(new_hits)}"
    yield "prefix-cache", lost / extra, f"{hits}, so the tokens to compute for a prompt rose from {computed}."


def _traffic(fleet: Fleet, before: Samples, now: Samples, outages: Sequence[Outage]) -> Pressure | None:
    steps, usual = fleet.steps, before.traffic
    # Requests are timed when they finish, so the slow ones arrived earlier.
    lead = math.ceil((now.latency or 0) / steps.step) + 1 if fleet.counts_requests else 1
    around = now.during(range(max(steps.period.start, now.steps[0] - lead), now.steps[-1] + 1))
    surge = find_surge(before, around, fleet.enough / 10)
    if not usual or not surge:
        return None
    found, extra = surge
    # Clients that catch up after an outage are no new traffic.
    extra -= sum(usual * len(outage.steps) * steps.step * outage.reach for outage in outages)
    factor = 1 + extra / (usual * (now.total(SECONDS) or math.inf))
    if factor < _CHANGED:
        return None
    rate = found.traffic or 0
    evidence = (
        f"Traffic rose from {words.figure(usual)} to {words.figure(rate)} {fleet.unit} a second "
        f"{words.span(steps.window(found.steps))}."
    )
    return Pressure("more-traffic", math.log(min(factor, rate / usual)), evidence)


def _fewer_replicas(fleet: Fleet, before: Samples, now: Samples) -> Pressure | None:
    old, new = before.level(REPLICAS), now.level(REPLICAS)
    if not old or not new or old / new < 1.1:
        return None
    gone = [
        name
        for name, signals in fleet.replicas.items()
        if Samples(signals, before.steps).values(REPLICAS) and not all(Samples(signals, now.steps).each(REPLICAS))
    ]
    evidence = f"{words.figure(new)} replicas reported on average, down from {words.figure(old)}: {words.some(gone)}."
    return Pressure("fewer-replicas", math.log(old / new), evidence)


def _slower_engine(fleet: Fleet, before: Samples, now: Samples, explained: float) -> Iterator[Pressure]:
    """What is left of a slower token once load and limits have had their part: the hardware, or the software."""
    old, new = before.token_time, now.token_time
    left = max(0, math.log(growth(old, new)) - explained)
    speed = f" A token took {words.seconds(new)}, against {words.seconds(old)}." if old and new else ""
    if throttling := limits.gpu_throttling(fleet, before, now):
        yield replace(throttling, weight=max(left, throttling.weight), evidence=throttling.evidence + speed)
        left = 0
    start = fleet.steps.window(now.steps).start
    since = fleet.steps.times[before.steps[len(before.steps) // 2]]
    restarts = [
        restart
        for restart in fleet.restarts
        if min(since, start - _WARM_UP) < restart.at <= start + 4 * fleet.steps.step
        and (before.signals is fleet.signals or fleet.replicas[restart.replica] is before.signals)
        # Replicas that are added under load are a remedy.
        and not (restart.new_replica and growth(before.level(REPLICAS), now.level(REPLICAS)) > 1.1)
    ]
    recent = [restart for restart in restarts if restart.at > start - _WARM_UP]
    if recent:
        yield Pressure("restart", left + 0.3, restart_evidence(recent) + (speed if left else ""))
    elif left > math.log(_CHANGED):
        earlier = f" Earlier: {restart_evidence(restarts)}" if restarts else ""
        yield Pressure("slower-engine", left, f"{speed.strip()} Changes in the load do not account for that.{earlier}")


def restart_evidence(restarts: Sequence[Restart]) -> str:
    def told(restart: Restart) -> str:
        what = "joined" if restart.new_replica else "was back from a restart"
        return f"{restart.replica} {what} at {words.clock(restart.at)}" + (
            f" ({restart.change})" if restart.change else ""
        )

    return words.some([told(restart) for restart in restarts]) + "."


def _unexplained(rises: Mapping[str, float]) -> Pressure:
    part = max(rises, key=rises.__getitem__)
    if part == "other":
        evidence = f"A request spent {words.seconds(rises[part])} more outside the queue, prefill and decode."
        return Pressure("outside-engine", 1, evidence)
    return Pressure("unexplained", 1, f"Most of the rise is in {part} time, but nothing else that is measured changed.")


@cache
def general_advice() -> Mapping[str, Mapping[str, str]]:
    """Each cause's `title`, and the `fix` that helps on any engine."""
    return dict(yaml.safe_load(files(__package__).joinpath("causes.yaml").read_text(encoding="utf-8")))


def cause_of(code: str, share: float, evidence: str, engines_advice: str = "") -> Cause:
    advice = general_advice()[code]
    return Cause(code, advice["title"], share, evidence, f"{advice['fix']} {engines_advice}".strip())


def ranked(blames: Sequence[Blame], fleet: Fleet, slow: Samples | None = None) -> tuple[Cause, ...]:
    """If requests queued in `slow`, the first cause that adds load also says which limit held them back."""
    total, causes = sum(blame.seconds for blame in blames) or 1, []
    for code in dict.fromkeys(blame.code for blame in blames):
        own = [blame for blame in blames if blame.code == code]
        evidence = " ".join(list(dict.fromkeys(blame.evidence for blame in own if blame.evidence))[:4])
        share = sum(blame.seconds for blame in own) / total
        causes.append(cause_of(code, share, evidence, fleet.engine.advice.get(code, "")))
    causes.sort(key=lambda cause: -cause.share)
    kept = [c for rank, c in enumerate(causes) if not rank or c.share >= _LEAST_SHARE or c.code in _ALWAYS_LISTED]
    load = next((cause for cause in kept if cause.code in _LOAD), None)
    if load and slow and not any(cause.code in ("kv-cache", "token-budget") for cause in causes):
        limit, flags = limits.sequence_limit(fleet, slow), fleet.engine.advice.get("sequence-limit", "")
        if limit:
            told = replace(load, evidence=f"{load.evidence} {limit.evidence}", fix=f"{load.fix} {flags}".strip())
            kept[kept.index(load)] = told
        elif flags and not slow.values("waiting"):
            unsure = f"{load.fix} The queue is not reported; if the sequence limit holds it back: {flags}"
            kept[kept.index(load)] = replace(load, fix=unsure)
    return tuple(kept)
