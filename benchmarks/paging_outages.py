"""How soon the outages of public bug reports notify. Each begins just after the scrape at 285 s."""

from random import Random

from benchmarks import paging_trace as trace
from benchmarks.paging_engine import Call, Engine
from tests.scenarios.cases import CASES, SPEC
from tests.scenarios.series import INTERVAL, sampled
from tests.support.promtool import firings, groups_for
from tests.support.specs import plan_of

ONSET, SECONDS = 285, 600
WITHIN = 180
CRASH_LOOP = "the only vLLM crashes again and again"
# Its third restart is seen at 495 s.
CRASH_LOOP_WITHIN = 495 - ONSET + INTERVAL
SCENARIOS = (
    "a vLLM rank freezes",
    "stuck in decode_prealloc",
    "vLLM counts every answer as corrupted",
    "SGLang aborts streams for lack of KV cache, under HTTP 200",
    "scrapes alternate",
    "one GPU of two goes",
    "a first XID 79",
    "two minutes without a sample of vLLM",
    CRASH_LOOP,
)


def _slow_decoding(timeout: float) -> list[trace.Series]:
    """One request a second on 256 slots, so that nothing queues when each step takes 20 times as long."""
    random, times = Random(timeout), list(range(0, SECONDS + 1, INTERVAL))
    calls = [Call(random.uniform(0, SECONDS), 500, 400, timeout) for _ in range(SECONDS)]
    engine = Engine(trace.FAST_GPU, stretch=lambda at, seconds: seconds * (20 if at > ONSET else 1))
    return trace.as_series(engine.run(calls, times, SECONDS + 1).scrapes, times)


def time_outages() -> dict[str, tuple[str, float] | None]:
    """The first alert and its delay, with the rules evaluated a whole interval after each scrape: the worst case."""
    outages = {case.name: sampled(case.series, SECONDS // 60) for case in CASES if case.name in SCENARIOS}
    assert len(outages) == len(SCENARIOS)
    for clients, timeout in (("patient clients", 3600), ("clients leaving after 30 s", 30)):
        outages[f"decoding 20 times slower, {clients}"] = [
            (own | {"job": "chat"}, v) for own, v in _slow_decoding(timeout)
        ]
    series = [(own | {"cluster": name}, values) for name, columns in outages.items() for own, values in columns]
    fired, _ = firings(groups_for(plan_of(SPEC)), series, INTERVAL, SECONDS)

    def first(name: str) -> tuple[str, float] | None:
        own = [
            (firing.name, firing.start + INTERVAL - ONSET) for firing in fired if firing.labels.get("cluster") == name
        ]
        return min(own, key=lambda found: found[1], default=None)

    return {name: first(name) for name in outages}


def report_outages() -> bool:
    print("\n| Reported outage | First alert | Seconds at worst |\n|---|---|---|")
    passed = True
    for name, found in time_outages().items():
        alert, seconds = found or ("none", -1)
        print(f"| {name} | {alert} | {seconds:.0f} |", flush=True)
        passed &= INTERVAL < seconds <= (CRASH_LOOP_WITHIN if name == CRASH_LOOP else WITHIN)
    return passed
