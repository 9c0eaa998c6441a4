"""What the probe exports for the Ollama target `chat`, which it checks every 15 s. Trouble starts at minute 5."""

from tests.scenarios.case import WITHIN_2M, Case, after, quiet
from tests.scenarios.series import Counter, at, series, switch

STATES = ("serving", "sleeping", "stalled", "failing", "unreachable", "rejected")
_OUTCOMES = {"stalled": "timeout", "failing": "error", "unreachable": "unreachable", "rejected": "rate_limited"}
_CHAT = {"engine": "ollama", "urls": ["a"], "model": "m", "probe": {"every": "15s", "daily_cap": 6000}}
SPEC = {"targets": {"chat": _CHAT}, "labels": {"group_by": ["cluster"]}}


def probe(state="serving", alive=1, slow=0, gpu=8, cpu=0, a_minute=4):
    def own(name, value, **labels):
        return series(f"tokenpager_{name}", value, alive, target="chat", probed_replica="a", instance="a", **labels)

    def checks(outcome, unless=0):
        def rate(now):
            return at(a_minute, now) * (_OUTCOMES.get(at(state, now), "ok") == outcome and not at(unless, now))

        return Counter(rate)

    samples = own("synthetic_up", lambda now: int(at(state, now) != "unreachable"))
    for each in STATES:
        samples += own("probe_state", lambda now, each=each: int(at(state, now) == each), state=each)
    for outcome in ("ok", *_OUTCOMES.values()):
        samples += own("synthetic_checks_total", checks(outcome), outcome=outcome)
        samples += own("probe_requests_total", checks(outcome), outcome=outcome)
    samples += own("synthetic_time_to_first_token_seconds_bucket", checks("ok", unless=slow), le="10.0")
    samples += own("synthetic_time_to_first_token_seconds_bucket", checks("ok"), le="+Inf")
    samples += own("synthetic_time_to_first_token_seconds_count", checks("ok"))
    for memory, size in (("gpu", gpu), ("cpu", cpu)):
        samples += own("ollama_model_bytes", size, loaded_model="m:latest", memory=memory)
    return samples


def _outage(state):
    fires = {"SyntheticChecksFailing": WITHIN_2M}
    return Case(state, probe(after("serving", state, 7)), fires, ends_by=7.5, labels={"model_name": "m"})


CASES = [
    *map(_outage, ("stalled", "failing", "unreachable")),
    quiet("a restart", "SyntheticChecksFailing", probe(after("serving", "unreachable", 5.5))),
    quiet("not yet started", "SyntheticChecksFailing", probe(switch("unreachable", 14, "serving"), a_minute=0)),
    quiet("idle", "SyntheticChecksFailing", probe("sleeping")),
    quiet("a spell of rate limits", "SyntheticChecksRejected", probe(after("serving", "rejected", 12))),
    Case("rate limits that last", probe(after("serving", "rejected")), {"SyntheticChecksRejected": (15, 16)}),
    quiet("the probe restarts", "SyntheticChecksStopped", probe(alive=after(1, 0, 8))),
    Case("the probe has died", probe(alive=after(1, 0)), {"SyntheticChecksStopped": (10, 11)}),
    Case(
        "slow first tokens",
        probe(slow=after(0, 1)),
        {"SloBurnFast": (12, 15)},
        labels={"slo": "synthetic_first_token"},
    ),
    quiet("a server with no GPU", "ModelSpilledToCpu", probe(gpu=0, cpu=8)),
    Case("partly spilled", probe(gpu=after(8, 6), cpu=after(0, 2)), {"ModelSpilledToCpu": (6, 6.5)}),
    Case(
        "the GPU is lost, and the model then unloaded",
        probe(gpu=switch(after(8, 0), 10, None), cpu=switch(after(0, 8), 10, None)),
        {"ModelSpilledToCpu": (6, 6.5)},
        lasts_until=17,
    ),
]
