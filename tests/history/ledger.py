"""Constructed vLLM replicas, with a ledger of every request to calculate the expected figures from."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field
from math import inf
from random import Random
from typing import NamedTuple

from tests.support.prometheus import STALE

INTERVAL = 15
EDGES = (0.3, 0.5, 1.0, 2.0, 5.0)


class Request(NamedTuple):
    at: int
    model: str
    queued: float
    prompt: int
    generated: int
    failed: bool


@dataclass
class Ledger:
    job: str
    random: Random = field(default_factory=lambda: Random(1))
    requests: list = field(default_factory=list)
    scraped: list = field(default_factory=list)  # (time, replica, its requests since the scrape before)
    points: dict = field(default_factory=lambda: defaultdict(list))

    def process(self, replica, start, end, model="m", rate=lambda at: 4, queued=None, folded_from=inf, unseen=()):
        """One life of a server. From `folded_from` its metrics have other names. Prometheus is off while `unseen`."""
        counts, exported = Counter(), []
        for at in range(start, end, INTERVAL):
            served = [self._request(at, model, queued) for _ in range(rate(at) if at > start else 0)]
            self.requests += served
            for each in served:
                counts.update(prompt=each.prompt, generated=each.generated, stop=1, failed=each.failed)
                counts.update(edge for edge in (*EDGES, inf) if each.queued <= edge)
            if at not in unseen:
                self.scraped.append((at, replica, len(served)))
                values = dict(self._page(counts, replica, model, at >= folded_from))
                self._store(at, {key: STALE for key in exported if key not in values} | values)
                exported = list(values)
        self._store(end - 1, dict.fromkeys(exported, STALE))

    def _request(self, at, model, queued):
        random = self.random
        wait = queued(at) if queued and queued(at) else random.choices((0.1, 0.4, 0.9, 3), (900, 70, 26, 4))[0]
        return Request(at, model, wait, random.randint(10, 900), random.randint(2, 300), random.random() < 0.002)

    def _page(self, counts, replica, model, is_folded):
        def key(name, **labels):
            name = name.replace(":", "_") if is_folded else name
            own = {"model_name": model} if name.startswith("vllm") else {}
            return (("__name__", name), ("job", self.job), ("instance", replica), *own.items(), *labels.items())

        yield key("up"), 1
        yield key("vllm:num_requests_running"), 0
        yield key("vllm:num_requests_waiting"), 0
        yield key("vllm:prompt_tokens_total"), counts["prompt"]
        yield key("vllm:generation_tokens_total"), counts["generated"]
        yield key("vllm:request_success_total", finished_reason="stop"), counts["stop"]
        for status, count in (("2xx", counts["stop"] - counts["failed"]), ("5xx", counts["failed"])):
            if count:
                yield key("http_requests_total", handler="/v1/completions", status=status), count
        for edge in (*EDGES, inf):
            le = "+Inf" if edge == inf else f"{edge:g}" if is_folded else str(edge)
            yield key("vllm:request_queue_time_seconds_bucket", le=le), counts[edge]

    def _store(self, at, values):
        for key, value in values.items():
            self.points[key].append((at, value))

    def series(self):
        return [(dict(key), sorted(points, key=lambda point: point[0])) for key, points in self.points.items()]

    def between(self, start, end):
        return [each for each in self.requests if start < each.at <= end]


def share_under(requests, edge):
    return sum(each.queued <= edge for each in requests) / len(requests)
