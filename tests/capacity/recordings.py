"""Real vLLM under a rising and falling load, and a later load test of it, from benchmarks/capacity_record.py."""

from itertools import pairwise
from pathlib import Path

from tests.diagnose.recordings import Recording
from tests.support.specs import plan_of
from tokenpager.live.history.capacity import capacity
from tokenpager.live.history.store import open_history

FOLDER = Path(__file__).parent / "recordings"
UNDER, OBJECTIVE = 2.5, 0.95  # the SLO on the time to first token


def recording(name):
    return Recording(FOLDER / f"{name}.json.gz")


def spec_of(job, under=UNDER, **target):
    slo = {"signal": "time_to_first_token", "under": f"{under * 1000:g}ms", "objective": f"{OBJECTIVE:.0%}"}
    targets = {"chat": {"engine": "vllm", "selector": {"job": job}, **target}}
    return {"version": 1, "scrape_interval": "2s", "targets": targets, "slos": {"first_token": slo}}


def predict(prometheus, recorded, under=UNDER, window=None):
    plan, window = plan_of(spec_of(recorded.name, under)), window or recorded.phases["history"]
    (found,) = capacity(open_history(plan, prometheus, window, lambda task, share: None))
    return found


def miss_shares(recorded, under=UNDER):
    """At each rate of the load test, by the client's own clock."""
    rungs = recorded.data["load_test"]
    return [(r["rate"], (sum(ttft > under for ttft in r["ttfts"]) + r["failed"]) / len(r["ttfts"])) for r in rungs]


def measured_limit(recorded, under=UNDER):
    """Between the last rate that met the SLO and the first that did not, in a straight line."""
    for (held, few), (broke, many) in pairwise(miss_shares(recorded, under)):
        if few <= 1 - OBJECTIVE < many:
            return held + (broke - held) * (1 - OBJECTIVE - few) / (many - few)
    return None
