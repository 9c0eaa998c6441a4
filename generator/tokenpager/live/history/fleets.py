"""One model's replicas over time: their signals, what follows from those, and their restarts."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from itertools import groupby, pairwise
from statistics import fmean

from tokenpager import names
from tokenpager.clients.prometheus import Series
from tokenpager.errors import Unreachable
from tokenpager.live.history.reader import Reader, Replica
from tokenpager.live.history.samples import (
    ARRIVED,
    FINISHED,
    MISSED_SCRAPES,
    PROBE_STALLED,
    REPLICAS,
    SECONDS,
    SPENT,
    WAITED,
    Samples,
    Signals,
    Steps,
    Values,
    combined,
)
from tokenpager.model import Engine, Slo
from tokenpager.promql import Matcher, equals, select

_PER_REQUEST = (
    *("e2e_latency", "queue_time", "prefill_time", "decode_time", "time_to_first_token"),
    *("request_prompt_tokens", "request_generation_tokens"),
)
SIGNALS = (
    *_PER_REQUEST,
    *("running", "waiting", "progress", "awake", "start_time", "queue_time_average"),
    *("accepted", "responses", "errors", "aborts", "response_time"),
    *("inter_token_latency", "time_per_output_token", "iteration_tokens", "prompt_tokens", "generation_tokens"),
    *("kv_cache_usage", "preemptions", "prefix_cache_hits", "prefix_cache_queries", "prefix_cache_hit_rate"),
)
_GPU_SIGNALS = ("gpu_power_throttled", "gpu_thermal_throttled", "gpu_clock", "gpu_utilisation", "gpu_temperature")
_SHOW_RESTARTS = ("start_time", "progress", "kv_cache_usage", "inter_token_latency_count")
_OVER_REPLICAS: Mapping[str, Callable[[list[float]], float]] = {
    SECONDS: max,
    "kv_cache_usage": max,
    "prefix_cache_hit_rate": fmean,
    "queue_time_average": fmean,
}
_TINY_PROMPT = 20  # tokens; a bucket edge
_PROBE_PAUSE = 5  # seconds; requests that come faster than this are somebody's real work
_ONE_RESTART = 120  # seconds between two signs of it
_MOST_FAILURES = 5


@dataclass(frozen=True)
class Restart:
    replica: str
    at: float  # the first scrape of the new process
    new_replica: bool = False
    change: str = ""  # what shows that it was an upgrade


@dataclass(frozen=True)
class Fleet:
    """One model of one target in one cluster."""

    target: str
    model: str
    labels: Mapping[str, str]
    engine: Engine
    steps: Steps
    replicas: Mapping[str, Signals]
    restarts: Sequence[Restart]
    slos: Sequence[Slo]  # those on latency
    gpus: Mapping[str, Signals]
    gpus_are_mapped: bool
    scales_to_zero: bool

    @cached_property
    def signals(self) -> Signals:
        """Of all replicas together."""
        each = self.replicas.values()
        return {
            name: combined((signals[name] for signals in each if name in signals), _OVER_REPLICAS.get(name, sum))
            for name in {name for signals in each for name in signals}
        }

    @property
    def title(self) -> str:
        served = " on ".join(filter(None, (self.model, self.target))) or self.engine.title
        details = (self.engine.title, *(f"{label}={value}" for label, value in self.labels.items()))
        return f"{served} ({', '.join(details)})"

    @property
    def counts_requests(self) -> bool:
        return "e2e_latency" in self.engine.sources

    @property
    def unit(self) -> str:
        return "requests" if self.counts_requests else "generated tokens"

    @property
    def enough(self) -> int:
        """How much must have finished for a mean to say anything."""
        return 10 if self.counts_requests else 200

    def can_compare(self, samples: Samples) -> bool:
        return samples.finished >= self.enough and bool(samples.latency)


def missed(slo: Slo, replica: Samples) -> tuple[float, float]:
    """How many observations missed the SLO, and of how many. A histogram without its edge says nothing either way."""
    if not (within := replica.signals.get(f"within:{slo.name}")):
        return 0, 0
    known = replica.during([step for step in replica.steps if within[step] is not None])
    counts = known.each(f"{slo.signal.name}_count")
    return sum(max(0, n - good) for n, good in zip(counts, known.each(f"within:{slo.name}"), strict=True)), sum(counts)


def read_fleets(reader: Reader, progress: Callable[[float], None] = lambda share: None) -> list[Fleet]:
    """A query that fails is added to the client's `warnings`, and the reading goes on without it."""
    if not reader.replicas:
        return []
    steps, target = reader.steps, reader.target
    slos = [slo for slo in target.slos if slo.threshold is not None]
    signals = {replica: {REPLICAS: reader.reporting(replica)} for replica in reader.replicas}
    kept: dict[Replica, dict[str, list[Series]]] = defaultdict(dict)
    wanted = list(_wanted(reader, slos))
    for done, (name, signal, suffix, edge) in enumerate(wanted):
        progress(done / len(wanted))
        with _warning_on_failure(reader, signal):
            raw = reader.raw(signal, suffix, edge)
            for replica, values in reader.resolved(signal, raw).items():
                signals[replica][name] = values
                if name in _SHOW_RESTARTS:
                    kept[replica][name] = [series for _, listed in raw[replica] for series in listed]
    for replica, verdicts in _from_probe(reader, names.PROBE_STATE, equals("state", names.ProbeState.STALLED)):
        signals[replica][PROBE_STALLED] = combined((steps.levels(series.points) for series in verdicts), max)
    for replica, versions in _from_probe(reader, names.PROBE_ENGINE_INFO):
        kept[replica]["version"] = versions
    gpus: dict[tuple[str, ...], dict[str, Values]] = defaultdict(dict)
    for name in _GPU_SIGNALS:
        with _warning_on_failure(reader, name):
            for gpu, values in reader.read_gpus(name).items():
                gpus[gpu][name] = values

    fleets = []
    for (group, model), members in groupby(reader.replicas, lambda replica: replica[:2]):
        since = {replica: reader.first_seen(replica) for replica in members}
        restarts = [restart for r in since for restart in _restarts(r.name, kept[r], since[r], steps.step)]
        labels = {label: value for label, value in zip(reader.group_by, group, strict=True) if value}
        # The replicas that are there when the data begins did not join anything.
        begun = max(min(since.values()), steps.times[0]) + steps.step
        fleet = Fleet(
            target=labels.pop("job", "") if reader.any_job else target.name,
            model=model or target.model or "",
            labels=labels,
            engine=target.engine,
            steps=steps,
            replicas={replica.name: signals[replica] for replica in since},
            restarts=sorted((restart for restart in restarts if restart.at > begun), key=lambda restart: restart.at),
            slos=slos,
            gpus={
                gpu: own
                for (*theirs, gpu), own in gpus.items()
                if all(value in ("", ours) for value, ours in zip(theirs, group, strict=False))
            },
            gpus_are_mapped=bool(reader.plan.spec.targets[target.name].gpus),
            scales_to_zero=target.min_replicas == 0,
        )
        for replica in since:
            _remove_probes(signals[replica], fleet)
            _derive(signals[replica], fleet)
        fleets.append(fleet)
    return fleets


def _wanted(reader: Reader, slos: Sequence[Slo]) -> Iterator[tuple[str, str, str, Decimal | None]]:
    """The name that it is kept under, the signal, the suffix and the bucket edge."""
    for name in dict.fromkeys((*SIGNALS, *(slo.signal.name for slo in slos))):
        for suffix in reader.plan.catalogue.signals[name].suffixes[-2:]:
            yield name + suffix, name, suffix, None
    yield "one_token_outputs", "request_generation_tokens", "_bucket", Decimal(1)
    yield "tiny_prompts", "request_prompt_tokens", "_bucket", Decimal(_TINY_PROMPT)
    for slo in slos:
        yield f"within:{slo.name}", slo.signal.name, "_bucket", slo.threshold


@contextmanager
def _warning_on_failure(reader: Reader, what: str) -> Iterator[None]:
    try:
        yield
    except Unreachable as error:
        if len(reader.prometheus.warnings) >= _MOST_FAILURES:
            raise
        reader.prometheus.warnings.append(f"{what}: {error}")


def _from_probe(reader: Reader, metric: str, *matchers: Matcher) -> Iterator[tuple[Replica, list[Series]]]:
    own, by_name = [] if reader.any_job else [equals(names.TARGET, reader.target.name)], defaultdict(list)
    with _warning_on_failure(reader, metric):
        for series in reader.series(select(metric, *matchers, *own)):
            by_name[series.labels.get(names.PROBE_REPLICA)].append(series)
    for replica in reader.replicas:
        group = list(zip(reader.plan.labels.group_by, replica.group, strict=False))
        if found := [s for s in by_name[replica.name] if all(s.labels.get(k, v) == v for k, v in group)]:
            yield replica, found


def _restarts(replica: str, series: Mapping[str, Sequence[Series]], first_seen: float, step: int) -> list[Restart]:
    start_times = sorted(point for found in series.get("start_time", ()) for point in found.points)
    # Start times wobble by a fraction of a second, as they are worked out from the time of boot.
    moments = {at for (_, old), (at, new) in pairwise(start_times) if abs(new - old) > 5}
    for found in series.get("progress", ()):
        moments |= {at for (_, old), (at, new) in pairwise(found.points) if new < old}
    changes = {
        new.points[0][0]: f"{what}{old.labels.get(label)} became {new.labels.get(label)}"
        for label, what in (("__name__", ""), ("version", "version "))
        for listed in series.values()
        for old, new in pairwise(sorted(listed, key=lambda found: found.points[0][0]))
        if old.points[-1][0] <= new.points[0][0] and old.labels.get(label) != new.labels.get(label)
    }
    moments |= {at for at in changes if all(abs(at - other) > _ONE_RESTART for other in moments)}
    restarts = [Restart(replica, first_seen, new_replica=True)]
    for at in sorted(moments):
        if restarts[-1].new_replica or at - restarts[-1].at > step * (MISSED_SCRAPES + 1):
            nearby = [change for when, change in changes.items() if abs(when - at) <= _ONE_RESTART]
            restarts.append(Restart(replica, at, change=nearby[-1] if nearby else ""))
    return restarts


def _remove_probes(signals: dict[str, Values], fleet: Fleet) -> None:
    """The probe sends an idle server a tiny prompt for one token, which would pass for fast, healthy traffic."""
    every, most = Samples(signals, range(len(fleet.steps.times))), 1 + fleet.steps.step / _PROBE_PAUSE
    outputs, prompts = every.each("generation_tokens"), every.each("prompt_tokens")
    finished = every.each("e2e_latency_count") if fleet.counts_requests else outputs
    tiny = map(min, every.each("one_token_outputs"), every.each("tiny_prompts"))
    amounts = signals.keys() & {"prompt_tokens", "generation_tokens", *(f"{name}_sum" for name in _PER_REQUEST)}
    counts = signals.keys() & {"accepted", "responses", *(f"{name}_count" for name in _PER_REQUEST)}
    for step, (count, probes) in enumerate(zip(finished, tiny, strict=True)):
        all_tiny = "prompt_tokens" in signals and outputs[step] <= count and prompts[step] <= _TINY_PROMPT * count
        if 0 < count <= most and (all_tiny or probes >= count):
            probes = count
            for name in amounts:
                signals[name][step] = 0
        for name in counts if 0 < probes <= most else ():
            signals[name][step] = (value := signals[name][step]) and max(0, value - probes)


def _derive(signals: dict[str, Values], fleet: Fleet) -> None:
    steps, present = fleet.steps, signals[REPLICAS]
    every = Samples(signals, range(len(steps.times)))
    inside = [queued + running for queued, running in zip(every.each("waiting"), every.each("running"), strict=True)]

    def while_present(values: list[float], scale: float = 1) -> Values:
        return [value * scale if there else None for value, there in zip(values, present, strict=True)]

    signals[SECONDS] = while_present(every.each(REPLICAS), steps.step)
    signals[WAITED] = while_present(every.each("waiting"), steps.step)
    if not fleet.counts_requests:
        signals[FINISHED] = signals[ARRIVED] = while_present(every.each("generation_tokens"))
        signals[SPENT] = while_present(inside, steps.step)
        return
    signals[FINISHED] = signals.get("e2e_latency_count", steps.empty())
    signals[SPENT] = signals.get("e2e_latency_sum", steps.empty())
    # Arrivals are what left, finished or not, plus the growth of what is inside.
    left = [departed + failed for departed, failed in zip(every.departures(), every.each("errors"), strict=True)]
    for step in range(1, len(left)):
        if present[step - 1] and steps.times[step] - steps.times[step - 1] == steps.step:
            left[step] += inside[step] - inside[step - 1]
    signals[ARRIVED] = while_present(left)
