"""Constructed series for the scenarios. A value is a number, or a function of minutes that gives None when absent."""

from math import inf

from tests.support.promtool import UNHEARD

INTERVAL = 15


def at(value, minute):
    return value(minute) if callable(value) else value


def switch(before, minute, after, until=inf):
    return lambda now: at(after if minute <= now < until else before, now)


def only(value, start=0, until=inf):
    return switch(None, start, value, until)


class Counter:
    """Rises by `per_minute`, and starts again from 0 after its server was down."""

    def __init__(self, per_minute):
        self.per_minute = per_minute

    def values(self, minutes, up=1):
        total, values = 0, []
        for now in minutes:
            rate = at(self.per_minute, now)
            total = 0 if at(up, now) == 0 else total + (rate or 0) * INTERVAL / 60
            values.append(None if rate is None else total)
        return values


def series(name, value, alive=1, **labels):
    def sample(minutes):
        values = value.values(minutes, alive) if isinstance(value, Counter) else [at(value, now) for now in minutes]
        present = [None if not at(alive, now) else v for now, v in zip(minutes, values, strict=True)]
        return {"__name__": name, **labels}, present

    return [sample]


def sampled(samples, minutes, **labels):
    times = [seconds / 60 for seconds in range(0, minutes * 60 + 1, INTERVAL)]
    return [(own | labels, values) for own, values in (sample(times) for sample in samples)]


def silent(samples, start, until=inf):
    """No sample arrives in these minutes, and no stale marker."""

    def muted(sample):
        def some(minutes):
            labels, values = sample(minutes)
            return labels, [UNHEARD if start <= now < until else v for now, v in zip(minutes, values, strict=True)]

        return some

    return list(map(muted, samples))


def vllm(
    instance="a",
    model="m",
    job="chat",
    up=1,
    exporting=1,
    requests=60,
    tokens=None,
    running=2,
    waiting=0,
    kv=0.2,
    queued_long=0,
    failing=0,
    failing_streams=0,
    abandoned=0,
    preemptions=0,
    awake=1,
    slo_edge="2.0",
    renamed=(),
):
    """One replica. `requests` finish each minute, `queued_long` of them after over 2 s in the queue."""

    def alive(now):
        return at(up, now) and at(exporting, now)

    def engine(name, value, **labels):
        name = f"vllm:{'new_' * (name in renamed)}{name}"
        return series(name, value, alive, job=job, instance=instance, model_name=model, **labels)

    def http(name, per_minute, **labels):
        return series(name, Counter(per_minute), up, job=job, instance=instance, handler="/v1/completions", **labels)

    def ok(now):
        return at(requests, now) + at(abandoned, now)

    made = Counter(lambda now: 20 * at(requests, now) if tokens is None else at(tokens, now))
    return [
        *series("up", up, job=job, instance=instance),
        *engine("num_requests_running", running),
        *engine("num_requests_waiting", waiting),
        *engine("kv_cache_usage_perc", kv),
        *engine("generation_tokens_total", made),
        *engine("prompt_tokens_total", Counter(requests)),
        *engine("num_preemptions_total", Counter(preemptions)),
        *engine("engine_sleep_state", awake, sleep_state="awake"),
        *engine("request_success_total", Counter(requests), finished_reason="stop"),
        *engine("request_success_total", Counter(failing_streams), finished_reason="error"),
        *engine("request_params_n_count", Counter(requests)),
        *engine(
            "request_queue_time_seconds_bucket", Counter(lambda n: at(requests, n) - at(queued_long, n)), le=slo_edge
        ),
        *engine("request_queue_time_seconds_bucket", Counter(requests), le="+Inf"),
        *http("http_requests_total", ok, status="2xx"),
        *(http("http_requests_total", failing, status="5xx") if failing else ()),
        *http("http_request_duration_seconds_bucket", 0, le="1.0"),
        *http("http_request_duration_seconds_bucket", ok, le="+Inf"),
    ]


def sglang(tokens, running=2, up=1, **more):
    """Two tensor ranks. Its token counters rise only when a request ends, and none does."""
    own = {"job": "sg", "instance": "a", "model_name": "m"}
    ranked = {"num_running_reqs": running, "num_queue_reqs": 0, "realtime_tokens_total": Counter(tokens), **more}
    return [
        *series("up", up, job="sg", instance="a"),
        *series("sglang_generation_tokens_total", 500, up, **own),
        *(
            s
            for name, value in ranked.items()
            for rank in "01"
            for s in series(f"sglang_{name}", value, up, tp_rank=rank, **own)
        ),
    ]


def llamacpp(decodes, up=1, running=1):
    values = {
        "requests_processing": running,
        "requests_deferred": 0,
        "tokens_predicted_total": 9,
        "n_decode_total": Counter(decodes),
    }
    own = {"job": "cpp", "instance": "a"}
    return series("up", up, **own) + [
        s for name, value in values.items() for s in series(f"llamacpp:{name}", value, up, **own)
    ]


def idle_vllm(**changes):
    return vllm(**{"requests": 0, "running": 0, "kv": 0} | changes)


def probe(state="serving", replica="a", canary_age=0):
    """For the target `probed`, which has a canary."""
    own = {"target": "probed", "probed_replica": replica, "instance": "probe:9477"}
    states = ("serving", "sleeping", "stalled", "waiting", "failing", "rejected", "unreachable")
    return [
        *series("tokenpager_probe_discovery_ok", 1, target="probed"),
        *series("tokenpager_canary_last_success_timestamp_seconds", lambda now: (now - canary_age) * 60, **own),
        *(
            sample
            for name in states
            for sample in series(
                "tokenpager_probe_state", lambda now, n=name: int(at(state, now) == n), state=name, **own
            )
        ),
    ]


def from_probe(name, value, **labels):
    return series(f"tokenpager_{name}", value, target="probed", probed_replica="a", **labels)


def gpu(field, value, **labels):
    own = {"instance": "node:9400", "hostname": "node", "gpu": "0", "UUID": "GPU-1"}
    return series(f"DCGM_{field}", value, **own | labels)
