"""A continuous-batching engine, stepped as vLLM's scheduler steps, that keeps the counters which vLLM exports.

It shares no code with tests/support/simulator.py, on which the rules were first tuned. There a request takes a given
time in a slot. Here its time follows from its tokens, the hardware and whatever else is in the batch.
"""

import heapq
from collections import defaultdict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from itertools import count
from math import ceil, inf

Key = tuple[str, ...]  # a metric's name, then its own labels as name, value, ...
Scrapes = dict[float, dict[Key, float]]  # by time
Stretch = Callable[[float, float], float]  # how long a step really takes, from its start and its usual length

# Only the edges that rules select: each one more costs evaluation time, and changes no alert.
EDGES = {
    "vllm:request_queue_time_seconds": (2.0,),
    "vllm:time_to_first_token_seconds": (10.0,),
    "vllm:inter_token_latency_seconds": (),
    "vllm:e2e_request_latency_seconds": (1.0,),
    "vllm:request_params_n": (),
    "http_request_duration_seconds": (1.0,),
}
QUEUE, FIRST_TOKEN, TOKEN_GAP, WHOLE, FINISHED, REPLY = EDGES
_BUCKETS = {
    metric: [(edge, (f"{metric}_bucket", "le", "+Inf" if edge == inf else str(edge))) for edge in (*edges, inf)]
    for metric, edges in EDGES.items()
}
_TOTALS = {metric: ((f"{metric}_sum",), (f"{metric}_count",)) for metric in EDGES}
GENERATED, PROMPTED = ("vllm:generation_tokens_total",), ("vllm:prompt_tokens_total",)
CORRUPTED = ("vllm:corrupted_requests_total",)
STOPPED, ERRORED = (("vllm:request_success_total", "finished_reason", reason) for reason in ("stop", "error"))
_FROM_ZERO = (GENERATED, PROMPTED, CORRUPTED, STOPPED, ERRORED)


@dataclass(frozen=True)
class Hardware:
    prefill_rate: float  # tokens a second
    step: float  # seconds, for a step with one sequence
    step_per_sequence: float
    max_sequences: int
    kv_tokens: int
    chunk: float = 2048  # the most prompt tokens in one step


@dataclass(eq=False)
class Call:
    """A request, and then what its client saw."""

    sent: float
    prompt: int
    output: int
    timeout: float = inf
    next_call: "Call | None" = None  # sent when this one ends; its `sent` is the pause before it
    fails: bool = False
    corrupted: bool = False
    scheduled: float = inf
    first_token: float = inf
    ended: float = inf
    finished: bool = False
    prefilled: float = 0


def frozen(*spells: tuple[float, float]) -> Stretch:
    """The step that is under way when a spell begins ends only after it."""
    return lambda at, seconds: next(
        (end - at + seconds for start, end in spells if start < at + seconds < end), seconds
    )


class Engine:
    """One process from `born`."""

    def __init__(self, hardware: Hardware, born: float = 0, stretch: Stretch | None = None):
        self.hardware, self.now, self.stretch = hardware, born, stretch or (lambda at, seconds: seconds)
        self.log: list[Call] = []
        self.scrapes: Scrapes = {}
        self._counters: dict[Key, float] = defaultdict(int, dict.fromkeys(_FROM_ZERO, 0))
        self._counters["process_start_time_seconds",] = born
        for metric in EDGES.keys() - {REPLY}:
            self._observe(metric, 0, times=0)
        self._agenda: list[tuple[float, int, Callable, object]] = []
        self._order = count()
        self._waiting: deque[Call] = deque()
        self._prefilling: list[Call] = []
        self._decoding: dict[Call, int] = {}  # the step at which each ends
        self._steps = self._kv_tokens = 0

    def run(self, calls: Iterable[Call], scrapes: Iterable[float], until: float) -> "Engine":
        """Calls that come before its birth or after `until` never reach it."""
        for call in calls:
            if self.now <= call.sent < until:
                self._plan(call.sent, self._arrive, call)
        for at in scrapes:
            if self.now <= at < until:
                self._plan(at, self._scrape, at)
        self._until = until
        while self._agenda and self.now < until:
            self._schedule()
            if self._prefilling or self._decoding:
                self._step()
            else:
                self._pass_time(self._agenda[0][0])
        return self

    def _plan(self, at: float, action: Callable, subject: object) -> None:
        heapq.heappush(self._agenda, (at, next(self._order), action, subject))

    def _pass_time(self, until: float) -> None:
        """The API server goes on while the engine is inside a step."""
        while self._agenda and self._agenda[0][0] <= min(until, self._until):
            self.now, _, action, subject = heapq.heappop(self._agenda)
            action(subject)
        self.now = until

    def _scrape(self, at: float) -> None:
        self.scrapes[at] = dict(self._counters)

    def _arrive(self, call: Call) -> None:
        self.log.append(call)
        if call.fails:
            self._reply(call, "5xx")
            return
        self._waiting.append(call)
        if call.timeout < inf:
            self._plan(call.sent + call.timeout, self._give_up, call)

    def _give_up(self, call: Call) -> None:
        if call.ended == inf:
            self._reply(call, "2xx")
            self._release(call)

    def _release(self, call: Call) -> None:
        if call.scheduled == inf:
            self._waiting.remove(call)
            return
        self._kv_tokens -= call.prompt + call.output
        if self._decoding.pop(call, None) is None:
            self._prefilling.remove(call)

    def _reply(self, call: Call, status: str) -> None:
        call.ended = self.now
        self._counters["http_requests_total", "status", status] += 1
        self._observe(REPLY, self.now - call.sent)
        if follower := call.next_call:
            follower.sent += self.now
            self._plan(follower.sent, self._arrive, follower)

    def _observe(self, metric: str, value: float, times: int = 1) -> None:
        counters, (total, observations) = self._counters, _TOTALS[metric]
        counters[total] += value * times
        counters[observations] += times
        for edge, key in _BUCKETS[metric]:
            counters[key] += times * (value <= edge)

    def _schedule(self) -> None:
        hardware, waiting = self.hardware, self._waiting
        budget = hardware.chunk - sum(call.prompt - call.prefilled for call in self._prefilling)
        while waiting and budget > 0 and len(self._prefilling) + len(self._decoding) < hardware.max_sequences:
            call = waiting[0]
            if self._kv_tokens and self._kv_tokens + call.prompt + call.output > hardware.kv_tokens:
                break
            call.scheduled = self.now
            self._kv_tokens += call.prompt + call.output
            self._prefilling.append(waiting.popleft())
            budget -= call.prompt
        unfilled = sum(call.prompt - call.prefilled for call in self._prefilling)
        self._counters["vllm:num_requests_running",] = len(self._prefilling) + len(self._decoding)
        self._counters["vllm:num_requests_waiting",] = len(waiting)
        self._counters["vllm:kv_cache_usage_perc",] = round((self._kv_tokens - unfilled) / hardware.kv_tokens, 4)

    def _step(self) -> None:
        """One step with prompt tokens in it, or as many decoding steps as pass before anything else happens."""
        hardware, prompts = self.hardware, list(self._prefilling)
        chunk = min(hardware.chunk, sum(call.prompt - call.prefilled for call in prompts))
        usual = hardware.step + hardware.step_per_sequence * len(self._decoding) + chunk / hardware.prefill_rate
        seconds, steps = self.stretch(self.now, usual), 1
        if not prompts:
            # One short of the next event, so that a scrape sees the tokens made before it.
            before_event = ceil((self._agenda[0][0] - self.now) / seconds) - 1
            steps = max(min(min(self._decoding.values()) - self._steps, before_event), 1)
        self._pass_time(self.now + seconds * steps)
        if self.now >= self._until:
            return
        self._steps += steps
        self._counters[GENERATED] += steps * len(self._decoding)
        self._observe(TOKEN_GAP, seconds, steps * len(self._decoding))
        for call in prompts:
            taken = min(chunk, call.prompt - call.prefilled)
            call.prefilled, chunk = call.prefilled + taken, chunk - taken
            if call.prefilled == call.prompt and call.ended == inf:
                self._start_decoding(call)
        for call in [call for call, last in self._decoding.items() if last <= self._steps]:
            self._finish(call)

    def _start_decoding(self, call: Call) -> None:
        call.first_token = self.now
        self._prefilling.remove(call)
        self._decoding[call] = self._steps + call.output - 1
        self._counters[GENERATED] += 1
        self._counters[PROMPTED] += call.prompt
        self._observe(FIRST_TOKEN, self.now - call.sent)

    def _finish(self, call: Call) -> None:
        call.finished = True
        self._release(call)
        self._counters[STOPPED] += 1
        self._counters[CORRUPTED] += call.corrupted
        self._observe(QUEUE, call.scheduled - call.sent)
        self._observe(WHOLE, self.now - call.sent)
        self._observe(FINISHED, 1)
        self._reply(call, "2xx")
