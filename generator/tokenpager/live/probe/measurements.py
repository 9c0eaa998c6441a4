"""What synthetic requests measured on one server, as the metrics that openai.yaml and ollama.yaml name."""

from collections import Counter
from collections.abc import Iterator
from math import inf

from tokenpager import names
from tokenpager.catalogue.schema import TIMED_BY_THE_PROBE
from tokenpager.live.probe.target import Sample
from tokenpager.live.probe.verdict import Outcome, Result
from tokenpager.model import Engine, Source

RATE_LIMITED = "rate_limited"


class _Histogram:
    def __init__(self, source: Source) -> None:
        self._metric, self._sum = source.metric, 0.0
        self._buckets = dict.fromkeys((*map(float, next(iter(source.layouts), ())), inf), 0)

    def observe(self, seconds: float, *, or_longer: bool = False) -> None:
        self._sum += seconds
        for edge in self._buckets:
            self._buckets[edge] += (inf if or_longer else seconds) <= edge

    def samples(self) -> Iterator[Sample]:
        for edge, count in self._buckets.items():
            yield f"{self._metric}_bucket", {"le": "+Inf" if edge == inf else str(edge)}, count
        yield f"{self._metric}_count", {}, self._buckets[inf]
        yield f"{self._metric}_sum", {}, self._sum


class Measurements:
    def __init__(self, engine: Engine) -> None:
        self._checks = Counter(dict.fromkeys((*Outcome, RATE_LIMITED), 0))
        self._first_token, self._per_token, self._whole = (
            _Histogram(engine.sources[name][0]) for name in TIMED_BY_THE_PROBE
        )
        self._latest: Result | None = None

    def count(self, outcome: str) -> None:
        self._checks[outcome] += 1

    def note(self, result: Result, is_check: bool) -> None:
        self._latest = result
        if not is_check:
            return
        self.count(RATE_LIMITED if result.status == 429 else result.outcome)
        if result.outcome == Outcome.TIMEOUT:
            # A request that was given up on has missed every latency threshold.
            self._first_token.observe(result.seconds, or_longer=True)
            self._whole.observe(result.seconds, or_longer=True)
        elif result.outcome == Outcome.OK:
            self._whole.observe(result.seconds)
            if result.first_token is not None:
                self._first_token.observe(result.first_token)
            if result.seconds_per_token:
                self._per_token.observe(result.seconds_per_token)

    def forget_latest(self) -> None:
        self._latest = None

    def samples(self) -> Iterator[Sample]:
        for outcome, count in self._checks.items():
            yield names.SYNTHETIC_CHECKS, {"outcome": outcome}, count
        for histogram in (self._first_token, self._per_token, self._whole):
            yield from histogram.samples()
        if self._latest and self._latest.first_token is not None:
            yield names.SYNTHETIC_FIRST_TOKEN, {}, self._latest.first_token
        if self._latest and self._latest.seconds_per_token:
            yield names.SYNTHETIC_TOKEN_RATE, {}, 1 / self._latest.seconds_per_token
