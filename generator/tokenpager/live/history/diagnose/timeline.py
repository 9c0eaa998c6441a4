"""One model's servers over time, and what any stretch of that time looked like."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from statistics import fmean

from tokenpager.live.history.diagnose.cells import Column, Grid, combined
from tokenpager.model import Engine, Slo

# Columns are named after signals, a histogram's with _sum and _count. These are worked out from them.
REPLICAS = "replicas"  # 1 while the replica reports
SECONDS = "seconds"  # the cell's length, while any replica reports
FINISHED = "finished"  # requests, or generated tokens if the engine does not count requests
SPENT = "spent"  # the seconds that FINISHED took
ARRIVED = "arrived"
WAITED = "waited"  # request-seconds in the queue, by the gauge, so unfinished requests count too
PROBE_STALLED = "probe_stalled"

Columns = Mapping[str, Column]
_OVER_REPLICAS: dict[str, Callable[[list[float]], float]] = {
    SECONDS: max,
    "kv_cache_usage": max,
    "prefix_cache_hit_rate": fmean,
    "queue_time_average": fmean,
}


@dataclass(frozen=True)
class Restart:
    replica: str
    at: float
    new_replica: bool = False
    change: str = ""  # what shows that it was an upgrade


@dataclass(frozen=True)
class Subject:
    """One model of one target in one cluster."""

    target: str
    model: str
    labels: Mapping[str, str]
    engine: Engine
    grid: Grid
    replicas: Mapping[str, Columns]
    counts_requests: bool
    restarts: tuple[Restart, ...] = ()
    slos: tuple[Slo, ...] = ()
    gpus: Mapping[str, Columns] = field(default_factory=dict)
    gpus_are_mapped: bool = False
    scales_to_zero: bool = False

    @cached_property
    def fleet(self) -> Columns:
        return merged(list(self.replicas.values()))

    @property
    def unit(self) -> str:
        return "requests" if self.counts_requests else "generated tokens"

    @property
    def enough(self) -> int:
        """How much must have finished for a mean to say anything."""
        return 10 if self.counts_requests else 200


def merged(replicas: Sequence[Columns]) -> Columns:
    names = {name for columns in replicas for name in columns}
    return {name: combined((c[name] for c in replicas if name in c), _OVER_REPLICAS.get(name, sum)) for name in names}


@dataclass(frozen=True)
class Stretch:
    """Some cells of a replica or a fleet. A figure is None when the engine does not tell it."""

    columns: Columns
    cells: Sequence[int]

    def during(self, cells: Sequence[int]) -> "Stretch":
        return Stretch(self.columns, cells)

    def values(self, name: str) -> list[float]:
        column = self.columns.get(name)
        return [value for cell in self.cells if (value := column[cell]) is not None] if column else []

    def each(self, name: str) -> list[float]:
        """One value a cell, with 0 for no data."""
        column = self.columns.get(name)
        return [column[cell] or 0.0 for cell in self.cells] if column else [0.0] * len(self.cells)

    def total(self, name: str) -> float:
        return sum(self.values(name))

    def level(self, gauge: str) -> float | None:
        return fmean(values) if (values := self.values(gauge)) else None

    def ratio(self, amount: str, per: str) -> float | None:
        values, count = self.values(amount), self.total(per)
        return sum(values) / count if values and count > 0 else None

    def mean(self, histogram: str) -> float | None:
        return self.ratio(f"{histogram}_sum", f"{histogram}_count")

    @property
    def finished(self) -> float:
        return self.total(FINISHED)

    @property
    def latency(self) -> float | None:
        return self.ratio(SPENT, FINISHED)

    @property
    def traffic(self) -> float | None:
        return self.ratio(ARRIVED, SECONDS)

    @property
    def prompt_length(self) -> float | None:
        return first_known(self.mean("request_prompt_tokens"), self.ratio("prompt_tokens", FINISHED))

    @property
    def output_length(self) -> float | None:
        return first_known(self.mean("request_generation_tokens"), self.ratio("generation_tokens", FINISHED))

    @property
    def hit_rate(self) -> float | None:
        return first_known(self.ratio("prefix_cache_hits", "prefix_cache_queries"), self.level("prefix_cache_hit_rate"))

    @property
    def token_time(self) -> float | None:
        """Seconds for each output token of a running request."""
        parts, length = self.parts, self.output_length
        running = parts.get("decode", parts.get("running"))
        derived = running / length if running and length else None
        return first_known(self.mean("inter_token_latency"), self.mean("time_per_output_token"), derived)

    @cached_property
    def parts(self) -> dict[str, float]:
        """The mean end-to-end time, split as far as the engine tells."""
        if (total := self.latency) is None:
            return {}
        timed = first_known(self.mean("queue_time"), self.level("queue_time_average"))
        queue = min(total, first_known(timed, self.ratio(WAITED, FINISHED)) or 0)
        prefill, decode = self.mean("prefill_time"), self.mean("decode_time")
        if prefill is not None and decode is not None:
            return {"queue": queue, "prefill": prefill, "decode": decode, "other": total - queue - prefill - decode}
        if (first_token := self.mean("time_to_first_token")) is not None:
            # These are observed at different moments of a request, so over a short stretch they may not nest.
            first_token = min(total, max(queue, first_token))
            return {"queue": queue, "prefill": first_token - queue, "decode": total - first_token}
        return {"queue": queue, "running": total - queue}


def first_known(*values: float | None) -> float | None:
    return next((value for value in values if value is not None), None)


def growth(before: float | None, now: float | None) -> float:
    """How many times larger; 1 when either is unknown."""
    return now / before if before and now else 1.0
