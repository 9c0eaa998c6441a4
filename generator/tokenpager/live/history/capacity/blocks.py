"""History cut into blocks of a few minutes: each replica's load in them, and how its requests fared."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tokenpager.live.history.diagnose.outages import hung_steps
from tokenpager.live.history.fleets import Fleet, missed, read_fleets
from tokenpager.live.history.period import Window
from tokenpager.live.history.reader import Reader
from tokenpager.live.history.samples import ARRIVED, REPLICAS, SECONDS, Samples, Steps
from tokenpager.live.history.store import History
from tokenpager.model import Slo, Target
from tokenpager.monitors.unanswered import BACKLOG_SECONDS

_SHORTEST_BLOCK, _LONGEST_BLOCK = 10, 300  # seconds
_BLOCKS_IN_SHORT_RANGE = 24
_LONGEST_STEP = 60
_RESIZED = 1.5  # the factor by which the number of replicas may change within a block
_BLOCKS_IN_PART = 288  # read at once, which bounds the memory
_KEPT_TOTALS = (
    *("preemptions", "generation_tokens", "iteration_tokens_sum", "iteration_tokens_count"),
    *("queue_time_sum", "queue_time_count", "prefill_time_sum", "prefill_time_count"),
)


@dataclass(frozen=True, slots=True)
class Block:
    """One replica over one stretch of time."""

    end: float
    replica: str
    load: float  # requests a second
    finished: float
    outcomes: Mapping[str, tuple[float, float]]  # SLO -> how many observations missed it, and of how many
    prompt: float | None = None  # mean tokens
    uncached_prompt: float | None = None
    output: float | None = None
    totals: Mapping[str, float] = field(default_factory=dict)
    is_draining: bool = False  # it began with a queue of over a batch, and ended with a shorter one
    most_running: float = 0
    fullest_cache: float | None = None
    queued: Sequence[tuple[float, float]] = ()  # requests running and KV-cache use, at each sample with a queue


@dataclass(frozen=True, slots=True)
class Traffic:
    """All replicas over one stretch of time."""

    end: float
    rate: float  # arrivals a second
    replicas: float
    busiest: float  # arrivals a second at one replica


@dataclass
class Observed:
    """One model of one target in one cluster."""

    fleet: Fleet  # of the last part, without its signals
    block_seconds: int
    blocks: list[Block] = field(default_factory=list)
    traffic: list[Traffic] = field(default_factory=list)
    disturbed: int = 0  # blocks left out for a hang, a restart, a change of size or missing scrapes
    gpus_per_replica: float | None = None  # by the GPU metrics


def observe(history: History, target: Target) -> list[Observed]:
    window, interval = Window(history.starts[target.name], history.asked.end), history.plan.timing.interval
    wanted = min(max(window.seconds / _BLOCKS_IN_SHORT_RANGE, _SHORTEST_BLOCK), _LONGEST_BLOCK)
    step = interval * max(1, math.floor(min(window.seconds / 720, _LONGEST_STEP) / interval))
    length = _BLOCKS_IN_PART * step * max(1, round(wanted / step))
    count, seen = math.ceil(window.seconds / length), dict[str, Observed]()
    for index in range(count):
        history.progress(f"Reading {target.name}", index / count)
        end = window.end - (count - 1 - index) * length
        part = Window(max(window.start, end - length), end)
        reader = Reader(history.prometheus, history.plan, target, Steps.over(part, step)).fitted(part)
        for fleet in read_fleets(reader):
            size = max(1, round(wanted / fleet.steps.step))
            bare = replace(fleet, replicas={}, gpus={})
            _add(seen.setdefault(fleet.title, Observed(bare, size * fleet.steps.step)), fleet, size)
    return list(seen.values())


def _add(observed: Observed, fleet: Fleet, size: int) -> None:
    period = fleet.steps.period
    spans = [range(stop - size, stop) for stop in range(period.stop, period.start + size - 1, -size)][::-1]
    resized = {span for span in spans if _is_resized(Samples(fleet.signals, span))}
    for name, signals in fleet.replicas.items():
        unwell, is_disturbed, load = _unwell_steps(fleet, name), False, 0.0
        for samples in (Samples(signals, span) for span in spans):
            if not (present := len(samples.values(REPLICAS))):
                continue
            block = _block(fleet, name, samples)
            is_whole = present == size and samples.steps not in resized and unwell.isdisjoint(samples.steps)
            # The backlog that a hang leaves behind is part of it.
            if is_disturbed := not is_whole or (is_disturbed and block.is_draining):
                observed.disturbed += 1
            elif block.load:
                # Its misses are the doing of the load that built the queue.
                load = max(load, block.load) if block.is_draining else block.load
                observed.blocks.append(replace(block, load=load))
    for span in spans:
        together = Samples(fleet.signals, span)
        if together.total(SECONDS) == size * fleet.steps.step:
            own = (Samples(signals, span).total(ARRIVED) for signals in fleet.replicas.values())
            rate, replicas = max(0, together.traffic or 0), together.level(REPLICAS) or 1
            observed.traffic.append(
                Traffic(fleet.steps.times[span[-1]], rate, replicas, max(own) / together.total(SECONDS))
            )
    every = Samples(fleet.signals, period)
    gpu_steps = sum(len(Samples(own, period).values("gpu_utilisation")) for own in fleet.gpus.values())
    if gpu_steps and every.total(REPLICAS):
        observed.gpus_per_replica = gpu_steps / every.total(REPLICAS)


def _is_resized(together: Samples) -> bool:
    """Each replica's load then jumps, and its mean is a load that it never had."""
    return max(together.each(REPLICAS)) > _RESIZED * min(together.each(REPLICAS))


def _unwell_steps(fleet: Fleet, replica: str) -> set[int]:
    """Misses around a hang or a restart are not the load's doing."""
    alone, steps = replace(fleet, replicas={replica: fleet.replicas[replica]}), fleet.steps
    starts = (restart.at for restart in fleet.restarts if restart.replica == replica)
    return hung_steps(alone, replica).union(*(steps.between(at - steps.step, at + 60) for at in starts))


def _block(fleet: Fleet, replica: str, samples: Samples) -> Block:
    waiting, running, cache = (samples.each(name) for name in ("waiting", "running", "kv_cache_usage"))
    served = samples.finished / samples.total(SECONDS)
    given_up = sum(_given_up(samples, fleet.steps.step))
    # With a queue throughout, what finishes is the most that it can do, however much more arrives.
    is_saturated = all(waiting) and given_up < 0.1 * samples.finished
    return Block(
        end=fleet.steps.times[samples.steps[-1]],
        replica=replica,
        load=served if is_saturated else max(served, samples.traffic or 0),
        finished=samples.finished,
        outcomes={slo.name: _outcome(slo, samples, given_up) for slo in fleet.slos},
        prompt=samples.prompt_length,
        uncached_prompt=samples.uncached_prompt or None,
        output=samples.output_length,
        totals={name: samples.total(name) for name in _KEPT_TOTALS},
        is_draining=samples.during([max(samples.steps[0] - 1, 0)]).total("waiting") > max(waiting[-1], *running),
        most_running=max(running),
        fullest_cache=max(samples.values("kv_cache_usage"), default=None),
        queued=tuple((held, used) for queue, held, used in zip(waiting, running, cache, strict=True) if queue),
    )


def _given_up(samples: Samples, step: int) -> Iterator[float]:
    """Requests that left unfinished during a backlog. At other times that is a user pressing Stop."""
    columns = (samples.each(name) for name in ("waiting", "e2e_latency_count", "aborts", "accepted"))
    for waiting, finished, aborted, accepted, left in zip(*columns, samples.departures(), strict=True):
        if waiting > BACKLOG_SECONDS * left / step:
            yield max(aborted, accepted - finished)


def _outcome(slo: Slo, samples: Samples, given_up: float) -> tuple[float, float]:
    bad, total = missed(slo, samples)
    if not slo.signal.per_request or not samples.values(f"within:{slo.name}"):
        return bad, total
    # The histogram has already judged one that left after its first token.
    unjudged = max(0, given_up - max(0, total - samples.finished))
    return bad + unjudged, total + unjudged
