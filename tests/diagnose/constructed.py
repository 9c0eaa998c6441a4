"""Constructed series, from a toy queueing model rather than an engine: for GPUs, fleets and the other engines."""

import heapq
import math
import random
from bisect import bisect_right
from dataclasses import dataclass, replace
from itertools import accumulate

from tokenpager.live.history.diagnose.periods import Periods
from tokenpager.live.history.period import Window

END = 1_760_000_400
START = END - 5400
PERIODS = Periods(Window(END - 1800, END), Window(START, END - 1800))
LATE = END - 600  # when most constructed faults begin


@dataclass(frozen=True)
class Load:
    rate: float = 1  # requests a second, or a function of the time that gives them
    prompt: float = 500
    cached: float = 0.5
    output: float = 100
    token_time: float = 0.02
    prefill_speed: float = 2500  # tokens a second
    slots: int = 8
    spread: float = 0.3  # of the log of request sizes


@dataclass(frozen=True)
class Request:
    arrived: float
    scheduled: float
    first_token: float
    finished: float
    prompt: int
    cached: int
    output: int


def serve(load=None, *, seed=0, since=LATE, until=math.inf, **fault):
    """Poisson arrivals at a server with a fixed number of places. `fault` changes the load from `since` on."""
    usual, chance, at, free, requests = load or Load(), random.Random(seed), START - 300, [], []
    changed = replace(usual, **fault)
    while at < END:
        now = changed if since <= at < until else usual
        at += chance.expovariate(now.rate(at) if callable(now.rate) else now.rate)
        prompt, output = (
            max(1, round(mean * chance.lognormvariate(-(now.spread**2) / 2, now.spread)))
            for mean in (now.prompt, now.output)
        )
        scheduled = at
        while len(free) >= now.slots:
            scheduled = max(scheduled, heapq.heappop(free))
        cached = round(prompt * now.cached)
        first = scheduled + (prompt - cached) / now.prefill_speed
        requests.append(Request(at, scheduled, first, first + (output - 1) * now.token_time, prompt, cached, output))
        heapq.heappush(free, requests[-1].finished)
    return requests


def probes(every=30):
    return [Request(at, at, at + 0.02, at + 0.02, 2, 0, 1) for at in range(START, END, every)]


def scrape_times(interval=15):
    return [at + 0.5 for at in range(START - 120, END, interval)]


class _Tally:
    def __init__(self, requests, times):
        self.requests, self.times = requests, times

    def counter(self, when, amount=lambda request: 1):
        events = sorted((getattr(request, when), amount(request)) for request in self.requests)
        moments, totals = [at for at, _ in events], [0, *accumulate(amount for _, amount in events)]
        return [totals[bisect_right(moments, at)] for at in self.times]

    def between(self, enters, leaves):
        return [a - b for a, b in zip(self.counter(enters), self.counter(leaves), strict=True)]

    def histogram(self, name, when, value):
        return {f"{name}_sum": self.counter(when, value), f"{name}_count": self.counter(when)}

    def under(self, edge, value):
        return self.counter("finished", lambda request: value(request) <= edge)

    def streamed(self):
        """Output tokens as they are made."""
        totals = self.counter("finished", lambda r: r.output)
        for r in self.requests:
            for index in range(bisect_right(self.times, r.first_token), bisect_right(self.times, r.finished - 1e-9)):
                totals[index] += int(r.output * (self.times[index] - r.first_token) / (r.finished - r.first_token))
        return totals


def _vllm(tally):
    return {
        "vllm:num_requests_running": tally.between("scheduled", "finished"),
        "vllm:num_requests_waiting": tally.between("arrived", "scheduled"),
        "vllm:kv_cache_usage_perc": [count / 100 for count in tally.between("scheduled", "finished")],
        "vllm:prompt_tokens_total": tally.counter("first_token", lambda r: r.prompt),
        "vllm:generation_tokens_total": tally.streamed(),
        "vllm:prefix_cache_queries_total": tally.counter("scheduled", lambda r: r.prompt),
        "vllm:prefix_cache_hits_total": tally.counter("scheduled", lambda r: r.cached),
        **tally.histogram("vllm:e2e_request_latency_seconds", "finished", lambda r: r.finished - r.arrived),
        **tally.histogram("vllm:request_queue_time_seconds", "finished", lambda r: r.scheduled - r.arrived),
        **tally.histogram("vllm:request_prefill_time_seconds", "finished", lambda r: r.first_token - r.scheduled),
        **tally.histogram("vllm:request_decode_time_seconds", "finished", lambda r: r.finished - r.first_token),
        **tally.histogram("vllm:time_to_first_token_seconds", "first_token", lambda r: r.first_token - r.arrived),
        **tally.histogram("vllm:request_prompt_tokens", "finished", lambda r: r.prompt),
        **tally.histogram("vllm:request_generation_tokens", "finished", lambda r: r.output),
        ("vllm:request_generation_tokens_bucket", "1.0"): tally.under(1, lambda r: r.output),
        ("vllm:request_prompt_tokens_bucket", "20.0"): tally.under(20, lambda r: r.prompt),
        ("vllm:request_queue_time_seconds_bucket", "2.0"): tally.under(2, lambda r: r.scheduled - r.arrived),
    }


def _sglang(tally):
    return {
        "sglang:num_running_reqs": tally.between("scheduled", "finished"),
        "sglang:num_queue_reqs": tally.between("arrived", "scheduled"),
        "sglang:realtime_tokens_total": tally.streamed(),
        "sglang:prompt_tokens_total": tally.counter("finished", lambda r: r.prompt),
        "sglang:cached_tokens_total": tally.counter("finished", lambda r: r.cached),
        "sglang:generation_tokens_total": tally.counter("finished", lambda r: r.output),
        **tally.histogram("sglang:e2e_request_latency_seconds", "finished", lambda r: r.finished - r.arrived),
        **tally.histogram("sglang:queue_time_seconds", "scheduled", lambda r: r.scheduled - r.arrived),
        **tally.histogram("sglang:time_to_first_token_seconds", "first_token", lambda r: r.first_token - r.arrived),
    }


def _llamacpp(tally):
    return {
        "llamacpp:requests_processing": tally.between("scheduled", "finished"),
        "llamacpp:requests_deferred": tally.between("arrived", "scheduled"),
        "llamacpp:prompt_tokens_total": tally.counter("first_token", lambda r: r.prompt - r.cached),
        "llamacpp:tokens_predicted_total": tally.counter("finished", lambda r: r.output),
        "llamacpp:n_decode_total": tally.streamed(),
    }


def _tgi(tally):
    return {
        "tgi_batch_current_size": tally.between("scheduled", "finished"),
        "tgi_queue_size": tally.between("arrived", "scheduled"),
        "tgi_batch_inference_success": tally.streamed(),
        **tally.histogram("tgi_request_duration", "finished", lambda r: r.finished - r.arrived),
        **tally.histogram("tgi_request_queue_duration", "finished", lambda r: r.scheduled - r.arrived),
        **tally.histogram("tgi_request_input_length", "arrived", lambda r: r.prompt),
        **tally.histogram("tgi_request_generated_tokens", "finished", lambda r: r.output),
    }


def _trtllm(tally):
    return {
        "trtllm_num_requests_running": tally.between("scheduled", "finished"),
        "trtllm_request_success_total": tally.counter("finished"),
        "trtllm_prompt_tokens_total": tally.counter("finished", lambda r: r.prompt),
        "trtllm_generation_tokens_total": tally.counter("finished", lambda r: r.output),
        **tally.histogram("trtllm_e2e_request_latency_seconds", "finished", lambda r: r.finished - r.arrived),
        **tally.histogram("trtllm_request_queue_time_seconds", "finished", lambda r: r.scheduled - r.arrived),
        **tally.histogram("trtllm_time_to_first_token_seconds", "finished", lambda r: r.first_token - r.arrived),
    }


_EXPORTERS = {"vllm": _vllm, "sglang": _sglang, "llamacpp": _llamacpp, "tgi": _tgi, "trtllm": _trtllm}


def exported(requests, job, engine="vllm", interval=15, **labels):
    """[(labels, points)], as Prometheus would hold them."""
    times = scrape_times(interval)
    metrics = _EXPORTERS[engine](_Tally(requests, times))
    labels = {
        "job": job,
        "instance": "a:8000",
        **({} if engine in ("llamacpp", "tgi") else {"model_name": "m"}),
        **labels,
    }
    names = ({"__name__": key} if isinstance(key, str) else {"__name__": key[0], "le": key[1]} for key in metrics)
    return [
        (labels | name, list(zip(times, values, strict=True)))
        for name, values in zip(names, metrics.values(), strict=True)
    ]


def series(name, value_at, **labels):
    return labels | {"__name__": name}, [(at, value_at(at)) for at in scrape_times()]


def frozen(exports, since):
    """Still scraped, with every value as it last was."""
    return [
        (labels, [(at, value if at < since else [v for t, v in points if t < since][-1]) for at, value in points])
        for labels, points in exports
    ]


def during(exports, start=-math.inf, end=math.inf):
    return [(labels, [point for point in points if start <= point[0] < end]) for labels, points in exports]
