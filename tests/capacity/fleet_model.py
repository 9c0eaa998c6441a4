"""A model of replicas that batch requests, under a Horizontal Pod Autoscaler. It is no real engine or cluster.

The autoscaler follows GetExternalPerPodMetricReplicas in Kubernetes's replica_calculator.go, and the documented
`behavior` field. A Service sends each request to a random ready pod.
"""

import heapq
import math
import random
from bisect import bisect_left
from collections import deque
from dataclasses import dataclass, field
from statistics import linear_regression

SYNC = 15  # seconds between scrapes, and between the autoscaler's decisions
SEQUENCES, TOKEN_BUDGET = 16, 2048
STEP, FOR_SEQUENCE, FOR_PROMPT_TOKEN = 0.02, 0.00025, 0.00015  # the seconds that an engine step takes
QUEUE_SLO = 2  # seconds
DEFAULT_SCALE_DOWN = {"stabilizationWindowSeconds": 300, "policies": [{"value": 100, "periodSeconds": 15}]}


@dataclass
class Replica:
    started: float
    ready: float
    now: float = 0
    steps: int = 0
    finished: int = 0
    prefill_left: int = 0
    stopped: float = math.inf
    queue: deque = field(default_factory=deque)  # (arrival, prompt tokens, output tokens)
    running: list = field(default_factory=list)  # a heap of the steps at which requests finish
    waits: list = field(default_factory=list)  # (when it was scheduled, seconds in the queue)
    scrapes: list = field(default_factory=list)  # (time, finished, running, waiting)

    def run_until(self, end):
        while self.now < end:
            tokens = min(self.prefill_left, TOKEN_BUDGET)
            self.prefill_left -= tokens
            while self._next_arrival() <= self.now and tokens < TOKEN_BUDGET:
                arrival, prompt, output = self.queue.popleft()
                self.waits.append((self.now, self.now - arrival))
                self.prefill_left = max(0, tokens + prompt - TOKEN_BUDGET)
                tokens = min(tokens + prompt, TOKEN_BUDGET)
                heapq.heappush(self.running, self.steps + math.ceil(self.prefill_left / TOKEN_BUDGET) + max(output, 1))
            until = min(end, self._next_arrival())
            if not self.running:
                self.now = until
                continue
            seconds = STEP + FOR_SEQUENCE * len(self.running) + FOR_PROMPT_TOKEN * tokens
            # Steps without a prompt are all alike until a request comes or goes.
            count = 1 if tokens else max(1, min(self.running[0] - self.steps, math.ceil((until - self.now) / seconds)))
            self.now, self.steps = self.now + count * seconds, self.steps + count
            while self.running and self.running[0] <= self.steps:
                heapq.heappop(self.running)
                self.finished += 1
        self.scrapes.append((end, self.finished, len(self.running), len(self.queue)))

    def exported(self, instance, start=0):
        """[(labels, points)], under vLLM's names."""
        times, finished, running, queued = zip(*self.scrapes, strict=True)
        scheduled, in_time = ([at for at, wait in self.waits if wait <= edge] for edge in (math.inf, QUEUE_SLO))
        values = {
            "e2e_request_latency_seconds_count": finished,
            "generation_tokens_total": [200 * count for count in finished],
            "num_requests_running": running,
            "num_requests_waiting": queued,
            "request_queue_time_seconds_count": [bisect_left(scheduled, at) for at in times],
            "request_queue_time_seconds_bucket": [bisect_left(in_time, at) for at in times],
        }
        own, times = {"job": "chat", "instance": instance}, [start + at for at in times]
        yield {"__name__": "up", **own}, [(at, 1) for at in times]
        for name, each in values.items():
            edge = {"le": f"{QUEUE_SLO:.1f}"} if name.endswith("_bucket") else {}
            yield {"__name__": f"vllm:{name}", "model_name": "m", **own, **edge}, list(zip(times, each, strict=True))

    def _next_arrival(self):
        return self.queue[0][0] if self.queue and len(self.running) < SEQUENCES else math.inf


def waiting(replicas):
    return sum(replica.scrapes[-1][3] for replica in replicas)


def demand(replicas, threshold, load_time):
    """The recorded demand of healthy replicas. A test holds it against the real rule."""
    total = 0
    for replica in replicas:
        if len(recent := replica.scrapes[-9:]) > 1:
            times, finished, running, queued = zip(*recent, strict=True)
            growth = linear_regression(times, [a + b for a, b in zip(running, queued, strict=True)]).slope
            unserved = min(max(growth + queued[-1] / load_time, 0), threshold)
            total += (finished[-1] - finished[0]) / (times[-1] - times[0]) + unserved
    return total


@dataclass
class Autoscaler:
    metric: object  # of the ready replicas
    threshold: float
    least: int = 1
    most: int = 20
    scale_down: dict = field(default_factory=lambda: DEFAULT_SCALE_DOWN)
    history: list = field(default_factory=list)  # (time, replicas, recommended)

    def decide(self, now, current, ready):
        value = self.metric(ready)
        is_close = abs(value / (self.threshold * current) - 1) <= 0.1
        self.history.append((now, current, wanted := current if is_close else math.ceil(value / self.threshold)))
        if wanted > current:
            return min(wanted, max(2 * current, current + 4), self.most)
        window, (policy,) = self.scale_down["stabilizationWindowSeconds"], self.scale_down["policies"]
        wanted = max(recommended for at, _, recommended in self.history[-250:] if at > now - window)
        before = max(count for at, count, _ in self.history[-250:] if at > now - policy["periodSeconds"])
        return max(min(current, max(wanted, int(before * (1 - policy["value"] / 100)))), self.least)


def simulate(requests, seconds, autoscaler, load_time, replicas, seed=0):
    """Every replica that ever ran. One that is scaled away first finishes what it holds."""
    chance, coming = random.Random(seed), deque(requests)
    every = [Replica(0, 0) for _ in range(replicas)]
    wanted, draining = list(every), []
    for now in range(SYNC, seconds + 1, SYNC):
        ready = [replica for replica in wanted if replica.ready < now]
        while coming and coming[0][0] < now:
            chance.choice(ready).queue.append(coming.popleft())
        for replica in (*ready, *draining):
            replica.run_until(now)
        count = autoscaler.decide(now, len(wanted), ready)
        added = [Replica(now, now + load_time, now + load_time) for _ in range(count - len(wanted))]
        every, draining, wanted = every + added, draining + wanted[count:], wanted[:count] + added
        for replica in draining:
            replica.stopped = math.inf if replica.queue or replica.running else now
        draining = [replica for replica in draining if replica.stopped > now]
    return every
