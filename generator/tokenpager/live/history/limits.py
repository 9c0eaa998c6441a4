"""Signs that the engine could do less than it was asked: a full cache, step or batch, or a throttled GPU."""

import math
from dataclasses import dataclass
from statistics import fmean, median

from tokenpager.live.history import words
from tokenpager.live.history.fleets import Fleet
from tokenpager.live.history.samples import (
    Samples,
    Signals,
    growth,
)

FULL = 0.9  # of the KV cache
_LEAST_USUAL_BUDGET = 500  # tokens
_THROTTLED = 0.1  # the least rise in the share of time


@dataclass(frozen=True)
class Pressure:
    """Something that makes requests wait for each other. `weight` is the log of the factor by which it does."""

    code: str
    weight: float
    evidence: str


def kv_cache(before: Samples, now: Samples) -> Pressure | None:
    usage, preempted = now.each("kv_cache_usage"), now.total("preemptions")
    blocked = fmean(use >= FULL and queued > 0 for use, queued in zip(usage, now.each("waiting"), strict=True))
    each = preempted / max(now.finished, 1)
    usual = before.total("preemptions") / max(before.finished, 1)
    evicts = preempted >= 3 and each >= max(0.02, 2 * usual)
    if not evicts and blocked < 0.3:
        return None
    facts = []
    if any(usage):
        earlier = f" ({words.share(max(peaks))} in the baseline)" if (peaks := before.values("kv_cache_usage")) else ""
        facts.append(
            f"KV-cache use peaked at {words.share(max(usage))}{earlier}, "
            f"and was over {FULL:.0%} with requests waiting for {words.share(blocked)} of the time."
        )
    if now.values("preemptions"):
        earlier = f" ({before.total('preemptions'):,.0f} for {before.finished:,.0f} in the baseline)"
        facts.append(f"{preempted:,.0f} preemptions for {now.finished:,.0f} requests{earlier if before.steps else ''}.")
    return Pressure("kv-cache", 0.5 + min(1, 2 * each), " ".join(facts))


def fills_a_budget(step_tokens: float) -> bool:
    """Budgets are powers of two by default, and a mean gets this near one only if nearly every step is full."""
    return step_tokens >= _LEAST_USUAL_BUDGET and step_tokens / 2 ** math.ceil(math.log2(step_tokens / 1.01)) >= 0.97


def token_budget(fleet: Fleet, before: Samples, now: Samples) -> Pressure | None:
    """vLLM books a chunked prompt in the step that ends it, so steps never pile up at the budget in the histogram.

    Their mean is still right. The budget binds if requests wait beside free places while prompts take several steps,
    or if that mean sits at a usual budget. With no queue, it binds if the same prompts take far more steps than before.
    """
    size, step, prefill = now.mean("iteration_tokens"), now.token_time, _typical_prefill(now)
    if not size or not step or not prefill:
        return None
    queued, with_room = _queued_with_room(fleet, now)
    # A full batch often shows a free place too, as the gauge is read just after a request ends.
    has_room = with_room >= 0.6
    prompt_share = 1 - now.total("generation_tokens") / now.total("iteration_tokens_sum")
    steps = prefill / step
    usual_steps = _typical_prefill(before) / (before.token_time or math.inf)
    # A prompt that fits one step makes that step long. A chunked one leaves steps as they were, and takes more.
    chunked = steps >= 2.5 and steps * size >= 0.8 * now.uncached_prompt
    unexplained = growth(usual_steps, steps) / max(1, growth(before.uncached_prompt, now.uncached_prompt))
    queues = queued >= 0.3 and ((chunked and has_room) or fills_a_budget(size))
    if not (queues or (chunked and unexplained >= 2.5)) or prompt_share < 0.4:
        return None
    usual_size = f" ({words.figure(usual)} in the baseline)" if (usual := before.mean("iteration_tokens")) else ""
    evidence = (
        f"Steps held {words.figure(size)} tokens on average{usual_size}, {words.share(prompt_share)} of them from "
        f"prompts, and a typical prefill lasted {words.figure(steps)} steps"
        + (f" ({words.figure(usual_steps)} in the baseline)" if usual_steps else "")
        + (f". Requests waited {words.share(queued)} of the time" if queued else "")
        + (", often beside free places in the batch." if has_room else ".")
    )
    return Pressure("token-budget", 0.5 + math.log(max(1, unexplained)), evidence)


def sequence_limit(fleet: Fleet, now: Samples) -> Pressure | None:
    """Requests wait beside a batch that is as large as it ever gets, and the KV cache is not what keeps it so."""
    queued, with_room = _queued_with_room(fleet, now)
    each = [Samples(signals, now.steps) for signals in _replicas_of(fleet, now)]
    running, usage = max(n for own in each for n in own.each("running")), now.values("kv_cache_usage")
    if queued < 0.3 or with_room >= 0.6 or not running or median(usage or [0]) >= FULL:
        return None
    waiting = max(now.each("waiting"))
    held = f"a replica never ran more than {running:,.0f} requests at once, while up to {waiting:,.0f} waited"
    if not usage:
        evidence = f"The likely limit is the number of sequences: {held}. KV-cache use is not reported."
    else:
        cache = f"the KV cache was at most {words.share(max(usage))} full"
        evidence = f"The limit is the number of sequences: {held} and {cache}."
    return Pressure("sequence-limit", 0, evidence)


def _replicas_of(fleet: Fleet, now: Samples) -> list[Signals]:
    return list(fleet.replicas.values()) if now.signals is fleet.signals else [now.signals]


def _typical_prefill(samples: Samples) -> float:
    """A budget lengthens every prefill. A hang lengthens only those that it catches, which moves the mean as far."""
    times = [time for step in samples.steps if (time := samples.during([step]).parts.get("prefill"))]
    return median(times) if times else 0


def _queued_with_room(fleet: Fleet, now: Samples) -> tuple[float, float]:
    """The share of time with a queue, and the share of that with far fewer running than the replica's peak."""
    steps = queued = with_room = 0
    for signals in _replicas_of(fleet, now):
        most = max((count or 0 for count in signals.get("running", ())), default=0)
        replica = Samples(signals, now.steps)
        steps += len(replica.values("waiting"))
        for running, waiting in zip(replica.each("running"), replica.each("waiting"), strict=True):
            queued += waiting > 0
            with_room += waiting > 0 and running < 0.75 * most
    return queued / max(steps, 1), with_room / max(queued, 1)


def gpu_throttling(fleet: Fleet, before: Samples, now: Samples) -> Pressure | None:
    """The worst GPU, since ranks wait for each other."""
    found = [
        pressure
        for name, signals in fleet.gpus.items()
        if (pressure := _throttling(name, Samples(signals, before.steps), Samples(signals, now.steps), fleet))
    ]
    if not found or growth(before.token_time, now.token_time) < 1.1:
        return None
    worst = max(found, key=lambda pressure: pressure.weight)
    others = f" {len(found) - 1} more were throttled too." if found[1:] else ""
    unsure = "" if fleet.gpus_are_mapped else " It may serve something else: no `gpus` maps it to this target."
    return Pressure(worst.code, worst.weight, worst.evidence + others + unsure)


def _throttling(name: str, before: Samples, now: Samples, fleet: Fleet) -> Pressure | None:
    facts = []
    for signal, reason in (("gpu_thermal_throttled", "heat"), ("gpu_power_throttled", "power")):
        usual, share = (min(1, (samples.level(signal) or 0) / fleet.steps.step) for samples in (before, now))
        if share - usual >= _THROTTLED:
            facts.append(f"was throttled by {reason} {words.share(share)} of the time ({words.share(usual)} before)")
    old, new = before.level("gpu_clock"), now.level("gpu_clock")
    slowed = growth(new, old)
    # An idle GPU lowers its clock too.
    if old and new and slowed > 1.15 and (facts or (now.level("gpu_utilisation") or 0) > 0.5):
        facts.append(f"ran at {new / 1e6:,.0f} MHz ({old / 1e6:,.0f} before)")
    if facts and (heat := now.values("gpu_temperature")):
        facts.append(f"reached {max(heat):.0f} °C")
    return Pressure("gpu-throttling", math.log(max(slowed, 1.05)), f"{name} {', '.join(facts)}.") if facts else None
