"""A constructed vLLM fleet: one cluster for each thing that can go wrong, so that one run sees them all."""

import json
import random
from bisect import bisect_right
from collections import Counter, defaultdict
from dataclasses import dataclass
from math import inf

from tokenpager.catalogue import load_catalogue

CLUSTERS = ("healthy", "restart", "upgrade", "hang", "crash", "errors", "queue", "impatient", "vanish")
SPEC = {
    "labels": {"group_by": ["cluster"]},
    "targets": {"chat": {"engine": "vllm", "selector": {"job": "vllm"}, "min_replicas": 2, "probe": False}},
}
# Before Alertmanager's inhibition. The other clusters must stay silent.
PAGES = {
    ("hang", "EngineStalled"),
    ("crash", "ReplicasBelowMinimum"),
    ("errors", "RequestsFailing"),
    ("errors", "ErrorRateSevere"),
    ("queue", "SloBurnSevere"),
    ("impatient", "ClientsGivingUp"),
    ("vanish", "TargetVanished"),
    ("vanish", "ReplicasBelowMinimum"),
}

_SOURCES = load_catalogue().engines["vllm"].sources
_MODEL = (("engine", "0"), ("model_name", "org/chat+v1.5"))
_ROUTE = (("handler", "/v1/chat/completions"), ("method", "POST"))
_RESTART_SECONDS = 20


@dataclass(frozen=True)
class Timeline:
    """In seconds from the start."""

    fault: int
    recovery: int
    end: int


class Replica:
    def __init__(self, cluster, index, timeline, started):
        self.cluster, self.index, self.timeline, self.started = cluster, index, timeline, started
        self.name = f"{cluster}-{index}"
        self._random = random.Random(self.name)
        self._second = 0
        self._boot(old=cluster == "upgrade")

    def is_listed(self, second):
        return self._trouble(second) != "vanish"

    def _samples(self, second):
        while self._second < second:
            self._second += 1
            self._advance()
        if self._trouble(second) in ("crash", "vanish", "restart", "upgrade"):
            return None
        samples = dict(self._values)
        for (signal, labels), seen in self._observed.items():
            source = self._source(signal)
            seen.sort()
            edges = [float(e) for e in source.layouts[min(self._old, len(source.layouts) - 1)] if e < 10**4]
            for le, edge in (*((str(edge), edge) for edge in edges), ("+Inf", inf)):
                samples[f"{source.metric}_bucket", *labels, ("le", le)] = bisect_right(seen, edge)
            samples[f"{source.metric}_sum", *labels] = sum(seen)
            samples[f"{source.metric}_count", *labels] = len(seen)
        return samples

    def scrape(self, second):
        """Its /metrics text, or None while it is down. `second` must not go back."""
        samples = self._samples(second)
        return samples and "".join(
            f"{name}{{{','.join(f'{label}={json.dumps(text)}' for label, text in labels)}}} {float(value)}\n"
            for (name, *labels), value in samples.items()
        )

    def _trouble(self, second):
        timeline = self.timeline
        brief = self.cluster in ("restart", "upgrade")
        if self.cluster in ("hang", "crash", "restart", "upgrade") and self.index:
            return None
        end = timeline.fault + _RESTART_SECONDS if brief else timeline.recovery
        return self.cluster if timeline.fault <= second < end and self.cluster != "healthy" else None

    def _boot(self, old=False):
        self._old, self._observed = old, defaultdict(list)
        self._values = Counter({("process_start_time_seconds",): self.started + self._second})
        self._add("preemptions", 0)

    def _advance(self):
        trouble = self._trouble(self._second)
        if trouble in ("crash", "restart", "upgrade"):
            self._boot()
        if trouble in ("crash", "restart", "upgrade", "hang"):
            return
        standing = trouble in ("queue", "impatient")
        self._set("running", self._random.randint(2, 8))
        self._set("waiting", self._random.randint(20, 40) if standing else 0)
        self._set("kv_cache_usage", self._random.uniform(0.3, 0.5))
        self._add("generation_tokens", self._random.randint(150, 250))
        self._observe("iteration_tokens", self._random.randint(1, 600))
        for _ in range(self._random.randint(2, 4)):
            if trouble == "errors":
                self._reply("5xx", 0.05)
            elif trouble == "impatient" and self._random.random() < 0.9:
                self._reply("2xx", 30)
            else:
                self._finish(self._random.uniform(4, 8) if trouble == "queue" else self._random.uniform(0, 0.9))

    def _finish(self, queued):
        prefill, decode = self._random.uniform(0.05, 0.4), self._random.uniform(1, 6)
        prompt, output = self._random.randint(20, 900), self._random.randint(10, 150)
        observations = {
            "queue_time": queued,
            "prefill_time": prefill,
            "decode_time": decode,
            "time_to_first_token": queued + prefill,
            "e2e_latency": queued + prefill + decode,
            "inter_token_latency": decode / output,
            "request_prompt_tokens": prompt,
            "request_generation_tokens": output,
            "request_n": 1,
        }
        for signal, value in observations.items():
            self._observe(signal, value)
        self._add("prompt_tokens", prompt)
        self._add("prefix_cache_queries", prompt)
        self._add("prefix_cache_hits", prompt // 3)
        self._add("completions", 1, ("finished_reason", "stop"))
        self._reply("2xx", observations["e2e_latency"])

    def _reply(self, status, seconds):
        self._values["http_requests_total", *_ROUTE, ("status", status)] += 1
        self._observe("response_time", seconds, _ROUTE)

    def _source(self, signal):
        return _SOURCES[signal][-1 if self._old else 0]

    def _set(self, signal, value):
        self._values[self._source(signal).metric, *_MODEL] = value

    def _add(self, signal, value, *labels):
        self._values[self._source(signal).metric, *_MODEL, *labels] += value

    def _observe(self, signal, value, labels=_MODEL):
        self._observed[signal, labels].append(value)


def replicas(timeline, started, clusters=CLUSTERS):
    return [Replica(cluster, index, timeline, started) for cluster in clusters for index in (0, 1)]
