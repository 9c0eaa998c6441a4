"""Forty minutes with several incidents, as a server's metrics show them and as its clients saw them."""

from bisect import bisect_right
from dataclasses import dataclass, replace
from functools import cache
from math import inf
from random import Random

from benchmarks.paging_engine import Call, Engine, Hardware, frozen
from benchmarks.paging_trace import as_series
from tests.support.drill import recorded_drill
from tests.support.prometheus import STALE

INTERVAL, SECONDS, TIMEOUT = 15, 2400, 30
TIMES = list(range(0, SECONDS + 1, INTERVAL))
SMALL = Hardware(2000, 0.05, 0.01, max_sequences=4, kv_tokens=10_000)
SLOS = {
    "errors": {"signal": "errors", "objective": "99.9%"},
    "queue": {"signal": "queue_time", "under": "2s", "objective": "99%"},
    "first_token": {"signal": "time_to_first_token", "under": "10s", "objective": "99%"},
}


@dataclass(frozen=True)
class Seen:
    """One request, by its client. `queued` and `first_token` are seconds after it was sent."""

    outcome: str  # answered, stopped, timed out or refused
    queued: float
    first_token: float


@dataclass(frozen=True)
class History:
    series: list
    clients: list[Seen]

    def bad_share(self, slo):
        """A request that its user stopped is judged only on what it had got by then."""
        if slo == "errors":
            verdicts = [seen.outcome in ("timed out", "refused") for seen in self.clients]
        elif slo == "queue":
            verdicts = [s.outcome != "answered" or s.queued > 2 for s in self.clients if s.outcome != "stopped"]
        else:
            verdicts = [s.first_token > 10 for s in self.clients if s.outcome != "stopped" or s.first_token < inf]
        return sum(verdicts) / len(verdicts)


def _calls(random, rate, start=0, end=SECONDS - 60, stopping=0.1, output=15):
    calls = [Call(random.uniform(start, end), 50, output, TIMEOUT) for _ in range(round(rate * (end - start)))]
    return [replace(c, timeout=random.uniform(0.1, 0.8)) if random.random() < stopping else c for c in calls]


def _lived(calls, freezes=(), lives=((0, SECONDS + 1),)):
    scrapes, marks = {}, [*TIMES, *(start for start, _ in freezes)]
    for born, died in lives:
        scrapes |= Engine(SMALL, born, frozen(*freezes)).run(calls, marks, died).scrapes
    return History(as_series(scrapes, TIMES), [_seen(call, freezes) for call in calls])


def _seen(call, freezes):
    # Whoever leaves a frozen server has got nothing, however soon they leave.
    stopped = call.timeout < TIMEOUT and not any(start < call.ended < end for start, end in freezes)
    outcome = "answered" if call.finished else "refused" if call.ended == inf else "stopped" if stopped else "timed out"
    return Seen(outcome, call.scheduled - call.sent, call.first_token - call.sent)


def _with_gauges_at_zero(history, freezes):
    """As when vLLM's engine process freezes between two requests."""

    def zeroed(values):
        return [
            0 if any(start < at < end for start, end in freezes) else v for at, v in zip(TIMES, values, strict=True)
        ]

    series = [(own, zeroed(v) if "num_requests" in own["__name__"] else v) for own, v in history.series]
    return replace(history, series=series)


def _as_sglang(history):
    """The same history under SGLang's names. It counts aborts itself."""
    renamed = {
        "num_requests_running": "num_running_reqs",
        "num_requests_waiting": "num_queue_reqs",
        "generation_tokens_total": "realtime_tokens_total",
        "request_queue_time_seconds_bucket": "queue_time_seconds_bucket",
        "time_to_first_token_seconds_bucket": "time_to_first_token_seconds_bucket",
        "time_to_first_token_seconds_count": "time_to_first_token_seconds_count",
        "e2e_request_latency_seconds_count": "e2e_request_latency_seconds_count",
    }
    named = {own["__name__"]: (own, values) for own, values in history.series}
    (_, replies), (own, finished) = named["http_requests_total"], named["vllm:request_params_n_count"]
    aborts = [None if done is None else (every or 0) - done for every, done in zip(replies, finished, strict=True)]
    http = {"__name__": "sglang:http_responses_total", "endpoint": "/generate", "status_code": "200"}
    series = [named["up"], (http | {"instance": own["instance"]}, replies)]
    series.append((own | {"__name__": "sglang:num_aborted_requests_total"}, aborts))
    for own, values in history.series:
        if name := renamed.get(own["__name__"].removeprefix("vllm:")):
            series.append((own | {"__name__": f"sglang:{name}"}, values))
    return replace(history, series=series)


def _badly_scraped(history, random):
    """Twice, two scrapes fail; and the rules often read the scrape before."""
    again = {index for index in range(1, len(TIMES), 2) if random.random() < 0.5}

    def stored(name, values):
        lost = 0 if name == "up" else None
        return [lost if i in (40, 41, 100, 101) else values[i - (i in again)] for i in range(len(values))]

    return replace(history, series=[(own, stored(own["__name__"], values)) for own, values in history.series])


@cache
def simulated():
    """By (engine, name). Those named "healthy" have no bad request."""
    random, freezes = Random(1), ((407, 592), (1633, 1841))

    def incidents():
        return _lived(_calls(random, 0.7) + _calls(random, 2, 900, 1200, stopping=0, output=40), freezes)

    crashes = ((0, 500), (750, 1500), (1560, 1590), (1900, SECONDS + 1))
    return {
        ("vllm", "two freezes and an overload"): incidents(),
        ("sglang", "two freezes and an overload"): _as_sglang(incidents()),
        ("vllm", "two freezes with gauges at zero"): _with_gauges_at_zero(
            _lived(_calls(random, 0.7), freezes), freezes
        ),
        ("vllm", "three crashes"): _lived(_calls(random, 1), lives=crashes),
        ("vllm", "a freeze and a crash"): _lived(_calls(random, 1), freezes[:1], ((0, 1400), (1900, SECONDS + 1))),
        ("vllm", "healthy, and most users press Stop"): _lived(_calls(random, 0.5, stopping=0.7)),
        ("sglang", "healthy, and most users press Stop"): _as_sglang(_lived(_calls(random, 0.5, stopping=0.7))),
        ("vllm", "healthy, and badly scraped"): _badly_scraped(_lived(_calls(random, 1, stopping=0.7)), random),
    }


def real_drill():
    """Its clients cannot see the queue, so a queue SLO has nothing to be checked against."""
    drill = recorded_drill()
    times = range(int(drill.phases[0]["start"]) - INTERVAL, int(drill.phases[-1]["end"]) + INTERVAL, INTERVAL)

    def at(points, time):
        index = bisect_right(points, time, key=lambda point: point[0])
        return None if not index or points[index - 1][1] is STALE else points[index - 1][1]

    series = [(own, [at(points, time) for time in times]) for own, points in drill.series]
    clients = [Seen(c["outcome"], inf, (c["first_token"] or inf) - c["start"]) for c in drill.clients]
    return History(series, clients)
