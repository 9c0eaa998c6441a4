"""Healthy fleets whose traffic is Azure's 2023 LLM inference trace; traces/README.md gives its source and licence."""

import csv
import lzma
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache
from itertools import pairwise
from math import inf
from pathlib import Path
from random import Random

from benchmarks.paging_engine import Call, Engine, Hardware, Key, Scrapes, Stretch

SECONDS = 7200  # of one run
Series = tuple[dict[str, str], list]
NO_SAMPLE = "_"  # as promtool writes it: nothing arrived, not even a stale marker

FAST_GPU = Hardware(25_000, 0.008, 0.0001, 256, 400_000, chunk=8192)
SLOW_GPU = Hardware(6_000, 0.025, 0.0004, 128, 200_000)
CPU = Hardware(600, 0.1, 0.04, 8, 32_000, chunk=512)
# The largest share of each service's requests that one replica is given.
_CAPACITY = {
    "conversation": {FAST_GPU: 0.5, SLOW_GPU: 0.2, CPU: 0.004},
    "code": {FAST_GPU: 0.3, SLOW_GPU: 0.06, CPU: 0.002},
}


@cache
def _trace(service: str) -> list[tuple[float, int, int]]:
    with lzma.open(Path(__file__).parent / "traces/azure-llm-2023.csv.xz", "rt") as file:
        rows = [row for row in csv.DictReader(file) if row["service"] == service]
    return [(float(row["seconds"]), int(row["prompt_tokens"]), int(row["output_tokens"])) for row in rows]


def traffic(random: Random, service: str, share: float, seconds: float = SECONDS) -> list[Call]:
    """A random share of the service's requests, from a random minute on; the trace repeats when it ends."""
    rows = _trace(service)
    lap = rows[-1][0]
    start, calls = -random.uniform(0, lap), []
    while start < seconds:
        drawn = random.sample(rows, round(share * len(rows)))
        calls += [Call(start + at, prompt, output) for at, prompt, output in drawn if 0 <= start + at < seconds]
        start += lap
    return calls


def _users(random: Random, service: str, hardware: Hardware) -> list[Call]:
    """Editors drop a completion at the next keystroke, and a few readers press Stop. The rest have a timeout."""
    calls = traffic(random, service, _CAPACITY[service][hardware] * 10 ** random.uniform(-1.5, 0))
    leaving, soonest, latest = (random.uniform(0.2, 0.7), 0.1, 2) if service == "code" else (0.05, 1, 8)
    timeout = random.choice((60, 120, 600))
    for call in calls:
        call.timeout = random.uniform(soonest, latest) if random.random() < leaving else timeout
    return calls


def _sizes(random: Random, count: int) -> list[Call]:
    return [Call(0, prompt, output) for _, prompt, output in random.choices(_trace("conversation"), k=count)]


def _in_turn(calls: list[Call], start: float) -> Call:
    """One client, which sends each call when the one before has ended."""
    for call, follower in pairwise(calls):
        call.next_call = follower
    calls[0].sent = start
    return calls[0]


@dataclass
class Replica:
    engine: Engine
    calls: list[Call]
    listed: float = 0  # when service discovery first has it


Case = Callable[[Random], list[Replica]]


def conversation(random: Random) -> list[Replica]:
    hardware = random.choice((FAST_GPU, SLOW_GPU, CPU))
    return [Replica(Engine(hardware), _users(random, "conversation", hardware)) for _ in range(random.choice((1, 2)))]


def code(random: Random) -> list[Replica]:
    hardware = random.choice((FAST_GPU, SLOW_GPU))
    return [Replica(Engine(hardware), _users(random, "code", hardware))]


def long_prompts_among_chat(random: Random) -> list[Replica]:
    """About four prompts an hour have 30,000 to 128,000 tokens, and are prefilled in chunks."""
    hardware = random.choice((FAST_GPU, SLOW_GPU))
    long = [Call(random.uniform(0, SECONDS), random.randint(30_000, 128_000), 500) for _ in range(8)]
    return [Replica(Engine(hardware), _users(random, "conversation", hardware) + long)]


def long_prompts_in_one_step(random: Random) -> list[Replica]:
    """One client sends documents in turn. Each is prefilled in one step of up to 100 s, in which no metric moves."""
    documents = [Call(random.expovariate(1 / 120), random.randint(10_000, 120_000), 400) for _ in range(80)]
    hardware = replace(SLOW_GPU, prefill_rate=1200, chunk=inf)
    return [Replica(Engine(hardware), [_in_turn(documents, random.uniform(0, 600))])]


def batch_job_among_chat(random: Random) -> list[Replica]:
    """A job of 16 to 64 workers starts at a stroke, and slows everybody's decoding until it ends."""
    hardware, start = random.choice((FAST_GPU, SLOW_GPU)), random.uniform(0, SECONDS - 900)
    each = random.randint(10, 60)
    workers = [_in_turn(_sizes(random, each), start) for _ in range(random.choice((16, 32, 64)))]
    return [Replica(Engine(hardware), _users(random, "conversation", hardware) + workers)]


def batch_job_alone(random: Random) -> list[Replica]:
    """Two jobs each send up to 2,000 requests at once, which queue for minutes."""
    calls = []
    for start in (random.uniform(0, SECONDS / 2), random.uniform(SECONDS / 2, SECONDS)):
        calls += [replace(call, sent=start) for call in _sizes(random, random.randint(200, 2000))]
    return [Replica(Engine(SLOW_GPU), calls)]


def _warming_up(random: Random) -> Stretch:
    """The first step compiles kernels for up to 30 s, and the minute after it runs at half speed."""
    compiling, warm_at = random.uniform(2, 30), None

    def stretch(at: float, seconds: float) -> float:
        nonlocal warm_at
        if warm_at is None:
            warm_at = at + compiling + 60
            return seconds + compiling
        return seconds * (2 if at < warm_at else 1)

    return stretch


def cold_starts(random: Random) -> list[Replica]:
    """The first replica loads its model for up to ten minutes, and an autoscaler later adds a second."""
    hardware, replicas = random.choice((FAST_GPU, SLOW_GPU)), []
    for listed in (0, random.uniform(900, SECONDS - 900)):
        engine = Engine(hardware, listed + random.uniform(60, 600), _warming_up(random))
        replicas.append(Replica(engine, _users(random, "conversation", hardware), listed))
    return replicas


INTERACTIVE = (conversation, code, long_prompts_among_chat, batch_job_among_chat, cold_starts)
# Nobody would promise these a short wait, so their target has no latency SLO.
OFFLINE = (long_prompts_in_one_step, batch_job_alone)


def is_healthy(log: list[Call]) -> bool:
    """By the clients' log alone: under 5% of requests, or under 10, waited longer than a default SLO allows."""
    late = sum(
        min(call.scheduled, call.ended, SECONDS) - call.sent > 2
        or min(call.first_token, call.ended, SECONDS) - call.sent > 10
        for call in log
    )
    return late < max(10, 0.05 * len(log))


def healthy_run(case: Case, random: Random, times: list[float]) -> list[Replica]:
    """A run in which the fleet was really too small for its traffic is drawn again."""
    while True:
        replicas = case(random)
        log = [call for replica in replicas for call in replica.engine.run(replica.calls, times, SECONDS + 1).log]
        if case in OFFLINE or is_healthy(log):
            return replicas


def lost_scrapes(random: Random, scrapes: int, prometheus_off: range) -> tuple[set[int], set[int]]:
    """About twice an hour each: one or two scrapes that fail, and up to four in a row whose samples never arrive."""
    failed: set[int] = set()
    silent = set(prometheus_off)
    # Far enough apart that two losses never join into an outage.
    starts = [start for start in range(10, scrapes - 10, 12) if abs(start - prometheus_off.start) > 10]
    for index, start in enumerate(random.sample(starts, scrapes // 60)):
        lost, longest = (failed, 2) if index % 2 else (silent, 4)
        lost.update(range(start, start + random.randint(1, longest)))
    return failed, silent


def _labels(key: Key) -> dict[str, str]:
    name, *own = key
    labels = {"__name__": name, **dict(zip(own[::2], own[1::2], strict=True))}
    if name.startswith("http_"):
        return labels | {"handler": "/v1/chat/completions", "method": "POST"}
    return {"model_name": "llama", "engine": "0"} | labels if name.startswith("vllm:") else labels


def as_series(scrapes: Scrapes, times: list[float], instance: str = "host0") -> list[Series]:
    """A value for each of `times`. None is a scrape without the series."""
    columns: dict[Key, list] = defaultdict(lambda: [None] * len(times))
    for index, at in enumerate(times):
        for key, value in {("up",): int(at in scrapes), **scrapes.get(at, {})}.items():
            columns[key][index] = value
    return [(_labels(key) | {"instance": instance}, values) for key, values in columns.items()]


def stored(replica: Replica, name: str, times: list[float], failed: set[int], silent: set[int]) -> Iterator[Series]:
    """What Prometheus holds of a replica."""
    lost = {times[index] for index in failed}
    for labels, values in as_series({at: s for at, s in replica.engine.scrapes.items() if at not in lost}, times, name):
        yield labels, [NO_SAMPLE if i in silent or times[i] < replica.listed else v for i, v in enumerate(values)]
