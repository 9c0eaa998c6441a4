"""Each engine fills every panel that it has the signals for. One page's counters are made to keep rising."""

import time

import pytest

from tests.scrapes import constructed
from tests.support.panels import survey
from tests.support.prometheus import running_prometheus, scraped_series
from tests.support.specs import plan_of
from tests.support.tools import ROOT

# Engine, page, the sets to try, and the fewest panels that must have data. Only llama.cpp's page is real.
BOTH, PORTABLE = ("portable", "recorded"), ("portable",)
SERVERS = {
    "llama.cpp": ("llamacpp", (ROOT / "tests/scrapes/llamacpp-9222-served.txt").read_text(), BOTH, 15),
    "SGLang 1.0.1": ("sglang", constructed.scrape("sglang", "1.0.1", "sglang"), BOTH, 35),
    "SGLang 0.4.10": ("sglang", constructed.scrape("sglang", "0.4.10", "sglang"), PORTABLE, 30),
    "vLLM 0.4.2": ("vllm", constructed.scrape("vllm", "0.4.2", "V0"), PORTABLE, 25),
    "TGI": ("tgi", constructed.tgi(), BOTH, 25),
    "TensorRT-LLM": ("trtllm", constructed.trtllm(), BOTH, 30),
    "TensorRT-LLM without gauges": ("trtllm", constructed.trtllm(iteration_stats=False), PORTABLE, 20),
}
# Words in the titles of the panels that each page cannot fill, from what that release exports after three requests.
NO_EVENTS = ("prefix-cache", "kv-transfer", "abandoned")
OLD = (*NO_EVENTS, "queue time", "parts of end-to-end", "time per output token", "failed", "speculative")
OLD_TRTLLM = ("token gap", "output", "throughput", "prompt tokens", "prefill", "decode", "prefix-cache", "speculative")
NOT_IN_THE_PAGE = {
    "llama.cpp": (),
    "SGLang 1.0.1": (*NO_EVENTS, "preemptions", "average queue time"),
    "SGLang 0.4.10": (*OLD, "prompt length", "output length"),
    "vLLM 0.4.2": (*OLD, "prefill", "decode", "tokens per iteration", "max_tokens", "preemptions", "corrupted"),
    "TGI": ("failed", "abandoned"),
    "TensorRT-LLM": OLD_TRTLLM,
    "TensorRT-LLM without gauges": (
        *OLD_TRTLLM,
        "running",
        "waiting",
        "batch size",
        "kv-cache",
        "kv cache",
        "imbalance",
    ),
}


@pytest.fixture(scope="module")
def prometheus():
    with running_prometheus() as server:
        yield server


@pytest.mark.parametrize("name", SERVERS)
def test_an_engine_fills_its_panels(prometheus, name):
    engine, page, sets, fewest = SERVERS[name]
    plan = plan_of({"targets": {"ours": {"engine": engine, "urls": ["a:1"]}}})
    # Each server has a time of its own, beyond the reach of the others' queries.
    end = int(time.time()) // 60 * 60 - 7200 * (1 + list(SERVERS).index(name))
    times = range(end - 120, end + 1, 15)
    counters = ("_total", "_bucket", "_sum", "_count", "_success", "_failure")
    prometheus.load(
        (labels, [(at, value * (n if labels["__name__"].endswith(counters) else 1)) for n, at in enumerate(times, 1)])
        for labels, ((_, value),) in scraped_series([(0, page)], job="ours", instance="a:1")
    )
    if "recorded" in sets:
        prometheus.record(plan, times[0], end)
    for which in sets:
        found = survey(plan, which, prometheus, times[0], end)
        # Two minutes are too few to learn a usual speed.
        empty = found.empty_of_the_engine - {"replicas: Time per token, against the usual"}
        assert {title for title in empty if not any(words in title.lower() for words in NOT_IN_THE_PAGE[name])} == set()
        assert all(any(words in title.lower() for title in empty) for words in NOT_IN_THE_PAGE[name])
        assert len(found.filled) >= fewest, which
