"""Outages from public bug reports, each after the healthy situations that look most like it.

A counter that stops at minute 5 last rose in the sample of minute 4.75.
"""

from tests.scenarios.case import WITHIN_2M, WITHIN_3M, Case, after, quiet
from tests.scenarios.series import (
    Counter,
    at,
    from_probe,
    gpu,
    idle_vllm,
    llamacpp,
    only,
    probe,
    series,
    sglang,
    silent,
    switch,
    vllm,
)

OWN = {"job": "chat", "instance": "a", "model_name": "m"}


def exported(job, values, up=1, **labels):
    own = {"job": job, "instance": "a"}
    return series("up", up, **own) + [s for name, v in values.items() for s in series(name, v, up, **own, **labels)]


def tgi(steps, running=2, up=1):
    gauges = {"tgi_batch_current_size": running, "tgi_queue_size": 0}
    counter = series("tgi_batch_inference_success", Counter(steps), up, job="tgi", instance="a", method="decode")
    return exported("tgi", gauges, up) + counter


def trtllm(requests=60, seconds_a_token=0.03, up=1):
    values = {
        "num_requests_running": 2,
        "num_requests_waiting": 0,
        "request_success_total": Counter(requests),
        "time_per_output_token_seconds_count": Counter(requests),
        "time_per_output_token_seconds_sum": Counter(lambda now: at(requests, now) * at(seconds_a_token, now)),
    }
    return exported("trtllm", {f"trtllm_{name}": value for name, value in values.items()}, up, model_name="m")


BUSY = {"vLLM": vllm(), "SGLang": sglang(600), "llama.cpp": llamacpp(600), "TGI": tgi(600), "TensorRT-LLM": trtllm()}
# The last sample is that of minute 4.75, so the silence passes 90 s after minute 6.25.
BLIND = {"MonitoringBlind": (6.5, 6.5)}

SILENCE = [
    quiet("90 seconds without a sample", "MonitoringBlind EngineStalled", silent(vllm(waiting=3), 5, 6.5)),
    quiet("a spare leaves without stale markers", "MonitoringBlind", vllm() + silent(vllm("b", waiting=3), 5)),
    *(Case(f"two minutes without a sample of {e}", silent(busy, 5, 7), BLIND, ends_by=7) for e, busy in BUSY.items()),
    Case("a dropped scrape job", silent(vllm(waiting=3), 5), BLIND, lasts_until=17),
    Case("one of two falls silent", vllm(job="pair") + silent(vllm("b", job="pair"), 5), BLIND, lasts_until=17),
    Case("the probe falls silent too", silent(vllm(job="probed") + probe(), 5, 7), BLIND, ends_by=7),
    Case("one model of two falls silent", vllm() + silent(vllm("b", "other"), 5), {"ModelVanished": WITHIN_3M}),
    Case(
        "a silent probe vouches for nothing",
        vllm(job="probed", requests=after(60, 0)) + silent(probe(), 4, 8.5),
        {"EngineStalled": (5.75, 5.75)},
    ),
]


def prefill(until, job="chat", **changes):
    """One request arrives at an idle server at minute 5, and moves no metric but `running`."""
    return idle_vllm(job=job, running=after(0, 1, until), **changes)


def after_short_requests(running, left):
    """One request decodes at a time. `left` is what became of the last, and from minute 5.25 nothing moves."""
    busy = switch(60, 5.25, 0)
    last = {"finished": {"requests": busy}, "cancelled": {"requests": after(60, 0), "abandoned": after(0, 4, 5.25)}}
    first_tokens = Counter(switch(60, 5, {"finished": 56, "cancelled": 0}[left], 5.25))
    stopped = Counter(lambda now: at(first_tokens.per_minute, now) * (now < 5.25))
    return [
        *vllm(running=running, tokens=busy, **last[left]),
        *series("vllm:time_to_first_token_seconds_count", stopped, **OWN),
    ]


# The allowance is two minutes, and the page comes one step after it.
PAST_ALLOWANCE = (7.25, 7.25)
PREFILL = [
    quiet("a prefill of two minutes", "EngineStalled", prefill(7)),
    quiet("a SGLang prefill of two minutes", "EngineStalled", sglang(0, running=after(0, 1, 7))),
    quiet("a llama.cpp prefill of two minutes", "EngineStalled", llamacpp(0, running=after(0, 1, 7))),
    *(
        quiet(
            f"a long prefill just after the last request {left}",
            "EngineStalled",
            after_short_requests(switch(1, 7, 0), left),
        )
        for left in ("finished", "cancelled")
    ),
    quiet(
        "two long prefills, with a whole answer between two scrapes",
        "EngineStalled",
        idle_vllm(running=switch(0, 4, 1, 7), requests=after(0, 4, 5.25))
        + series("vllm:time_to_first_token_seconds_count", Counter(after(0, 4, 5.25)), **OWN),
    ),
    quiet(
        "a long prefill in which the probe times out",
        "EngineStalled",
        prefill(7, "probed", abandoned=after(0, 4, 7))
        + probe(switch("serving", 5.75, "waiting", 7))
        + from_probe("probe_requests_total", Counter(after(0, 4, 7)), outcome="timeout"),
    ),
    quiet(
        "the probe fails as a server shuts down",
        "EngineStalled",
        vllm(job="probed") + probe(after("serving", "failing", 5.5)),
    ),
    Case("a hang before the first token", prefill(10), {"EngineStalled": PAST_ALLOWANCE}, ends_by=10.25),
    Case("a hang with one of two decoding", after_short_requests(2, "finished"), {"EngineStalled": (6, 6)}),
    Case("clients give up within the allowance", prefill(10, abandoned=after(0, 12, 10)), {"EngineStalled": (5, 6.5)}),
    Case(
        "clients give up on a hang with gauges at zero, and then stay away",
        idle_vllm(abandoned=after(0, 12, 9)),
        {"EngineStalled": (5, 6.5)},
        lasts_until=17,
    ),
    Case(
        "clients give up while the probe waits",
        prefill(10, "probed", abandoned=after(0, 12, 10)) + probe(switch("serving", 5.75, "waiting", 10)),
        {"EngineStalled": (5, 6.5)},
    ),
    Case(
        "SGLang's clients give up within the allowance",
        sglang(0, running=after(0, 1))
        + series("sglang_num_aborted_requests_total", Counter(after(0, 12)), job="sg", instance="a", model_name="m"),
        {"EngineStalled": (5, 6.5)},
    ),
    Case(
        "the probe's verdict pages at once",
        vllm(job="probed", requests=after(60, 0)) + probe(switch("serving", 5.5, "stalled")),
        {"EngineStalled": (5.5, 5.5)},
    ),
    Case(
        "the probe keeps failing",
        idle_vllm(job="probed") + probe(after("serving", "failing")),
        {"EngineStalled": (5.5, 5.5)},
    ),
    Case("TGI hangs", tgi(after(600, 0)), {"EngineStalled": WITHIN_2M}),
    Case("TensorRT-LLM hangs", trtllm(after(60, 0)), {"EngineStalled": WITHIN_2M}),
]


def ranks(tokens, running, job="chat"):
    """Rank 0 serves throughout. The arguments are rank 1's."""
    label, metrics = {
        "chat": ("engine", ("vllm:generation_tokens_total", "vllm:num_requests_running", "vllm:num_requests_waiting")),
        "sg": ("dp_rank", ("sglang:realtime_tokens_total", "sglang:num_running_reqs", "sglang:num_queue_reqs")),
    }[job]
    return series("up", 1, job=job, instance="a") + [
        sample
        for rank, values in (("0", (Counter(600), 2, 0)), ("1", (Counter(tokens), running, 0)))
        for metric, value in zip(metrics, values, strict=True)
        for sample in series(metric, value, **OWN | {"job": job, label: rank})
    ]


def handover(queue, depth, tokens=0, **more):
    return sglang(after(600, tokens), running=after(2, 0), **{f"num_{queue}_queue_reqs": depth}, **more)


PARTS = [
    quiet("an idle rank", "RankStalled", ranks(after(600, 0), after(2, 0))),
    quiet("a long prefill on one rank", "RankStalled", ranks(after(600, 0, 7), after(2, 1, 7))),
    quiet("a hand-over queue that is served", "HandoverStuck", handover("decode_transfer", 5, tokens=600)),
    quiet(
        "a hand-over queue that drains",
        "HandoverStuck",
        handover("decode_transfer", after(0, lambda now: 90 - 5 * now)),
    ),
    quiet("a hand-over that waits for a long prefill", "HandoverStuck", handover("decode_transfer", after(0, 1, 7))),
    Case(
        "a vLLM rank freezes",
        ranks(after(600, 0, 10), 2),
        {"RankStalled": WITHIN_3M},
        ends_by=10.25,
        labels={"engine": "1"},
    ),
    Case("a SGLang rank freezes", ranks(after(600, 0), 2, "sg"), {"RankStalled": WITHIN_3M}, labels={"dp_rank": "1"}),
    *(
        Case(f"stuck in {queue}", handover(queue, after(0, 4, 10)), {"HandoverStuck": WITHIN_3M}, ends_by=10.25)
        for queue in ("decode_prealloc", "prefill_prealloc", "prefill_bootstrap", "prefill_inflight", "prefill_infight")
    ),
    Case(
        "a stuck hand-over that keeps taking KV cache",
        handover("decode_transfer", after(0, lambda now: 8 * now), token_usage=lambda now: now / 20),
        {"HandoverStuck": WITHIN_3M},
        lasts_until=17,
    ),
]


def token_gaps(prefix, seconds, tokens, **labels):
    total = Counter(lambda now: at(tokens, now) * at(seconds, now))
    name, own = f"{prefix}inter_token_latency_seconds", OWN | labels
    return series(f"{name}_count", Counter(tokens), **own) + series(f"{name}_sum", total, **own)


def decoding(seconds_a_token, running=4, **changes):
    def tokens(now):
        return 60 * at(running, now) / at(seconds_a_token, now)

    return vllm(tokens=tokens, running=running, **changes) + token_gaps("vllm:", seconds_a_token, tokens)


SLOW = {"DecodingSlow": WITHIN_3M}
SPEED = [
    quiet("a server that is always slow", "DecodingSlow", decoding(2)),
    quiet("long reasoning at the usual speed", "DecodingSlow", decoding(0.03, after(4, 80), requests=after(60, 0))),
    quiet("a batch job", "DecodingSlow", decoding(after(0.01, 0.1), after(2, 256), requests=after(60, 900))),
    quiet("decoding slowed by a long prefill", "DecodingSlow", decoding(after(0.03, 1, 7))),
    quiet("llama.cpp reads a long prompt", "DecodingSlow", llamacpp(after(600, 4, 12))),
    quiet("TGI goes almost idle", "DecodingSlow", tgi(after(600, 20), running=after(2, 0))),
    Case("slow, with patient clients", decoding(after(0.03, 0.6), after(4, 80)), SLOW, lasts_until=17),
    Case(
        "slow, with clients that leave",
        decoding(after(0.03, 0.6, 10), after(4, 30, 10), requests=after(60, 0, 10), abandoned=after(0, 60, 10)),
        SLOW,
        ends_by=10.5,
    ),
    Case("a CPU server turns slow", decoding(after(0.2, 4)), SLOW),
    Case("slow, with the histogram dropped", vllm(tokens=6000, running=after(4, 80)), SLOW),
    Case(
        "SGLang turns slow",
        sglang(after(6000, 300)) + token_gaps("sglang_", after(0.02, 0.4), after(6000, 300), job="sg"),
        SLOW,
    ),
    Case("llama.cpp turns slow", llamacpp(after(600, 30)), SLOW),
    Case("TGI turns slow", tgi(after(1800, 90)), SLOW),
    Case("TensorRT-LLM turns slow", trtllm(seconds_a_token=after(0.03, 0.6)), SLOW),
]


def crashes(times=99):
    """From minute 5, down for 45 s and up for 30 s. The third restart is at minute 8.25."""
    return lambda now: int(not (5 <= now < 5 + 1.25 * times and (now - 5) % 1.25 < 0.75))


def start_times(*restarts, up=1):
    def started(now):
        return 60 * max(minute for minute in (0, *restarts) if minute <= now)

    return series("process_start_time_seconds", started, up, job="chat", instance="a")


def lost_scrapes(samples):
    def losing(sample):
        def some(minutes):
            labels, values = sample(minutes)
            lost = 0 if labels["__name__"] == "up" else None
            return labels, [lost if now % 2 == 1 else value for now, value in zip(minutes, values, strict=True)]

        return some

    return list(map(losing, samples))


LOOPING, THIRD_RESTART = "CrashLooping ReplicaRestarting", (8.25, 8.25)
RESTARTS = [
    quiet("a deploy and its rollback", LOOPING, vllm(up=crashes(2))),
    quiet("a scrape lost every two minutes", LOOPING, lost_scrapes(vllm() + start_times())),
    quiet(
        "a rolling restart",
        LOOPING,
        [s for n in range(4) for s in vllm(f"r{n}", up=switch(1, 5 + 2 * n, 0, 5.75 + 2 * n))],
    ),
    *(
        Case(f"the only {engine} crashes again and again", samples, {"CrashLooping": THIRD_RESTART}, lasts_until=17)
        for engine, samples in {
            "vLLM": vllm(up=crashes()),
            "SGLang": sglang(600, up=crashes()),
            "llama.cpp": llamacpp(600, crashes()),
            "TGI": tgi(600, up=crashes()),
            "TensorRT-LLM": trtllm(up=crashes()),
        }.items()
    ),
    Case(
        "a spare loses requests",
        vllm(up=crashes()) + vllm("b"),
        {"CrashLooping": THIRD_RESTART},
        labels={"instance": "a"},
    ),
    Case(
        "an idle spare crashes",
        idle_vllm(up=crashes(3)) + start_times(5.75, 7, 8.25, up=crashes(3)) + vllm("b"),
        {"ReplicaRestarting": THIRD_RESTART},
    ),
    Case("restarts between two scrapes", idle_vllm() + start_times(5, 7, 9), {"CrashLooping": (9, 9)}),
]


def card(index, heard=1, uuid=None):
    return gpu(
        "FI_DEV_GPU_TEMP", switch(None, 0, lambda now: at(heard, now) and 50), gpu=index, UUID=uuid or f"GPU-{index}"
    )


def exporter(up=1):
    return series("up", up, instance="node:9400")


LEAVES = only(1, until=5)
GPUS = [
    quiet("a GPU host leaves", "GpuVanished", card("0", LEAVES) + card("1", LEAVES) + exporter(after(1, 0))),
    quiet("a GPU is replaced", "GpuVanished", card("0") + card("1", LEAVES) + card("1", only(1, start=5), "new")),
    quiet(
        "a host joins with an old XID",
        "GpuHardwareFault",
        card("1", only(1, start=5)) + gpu("FI_DEV_XID_ERRORS", only(79, start=5), gpu="1"),
    ),
    Case(
        "one GPU of two goes",
        card("0") + card("1", LEAVES),
        {"GpuVanished": WITHIN_2M},
        lasts_until=17,
        labels={"gpu": "1"},
    ),
    Case("a host's only GPU goes", card("0", LEAVES) + exporter(), {"GpuVanished": WITHIN_2M}),
    *(
        Case(
            f"a first XID {code}",
            card("1") + gpu("FI_DEV_XID_ERRORS", only(code, start=5), gpu="1"),
            {alert: (5, 5)},
            lasts_until=17,
        )
        for code, alert in ((79, "GpuHardwareFault"), (31, "GpuApplicationFault"))
    ),
]

CASES = [*SILENCE, *PREFILL, *PARTS, *SPEED, *RESTARTS, *GPUS]


def alone(**keys):
    return {"targets": {"chat": {"engine": "vllm", "selector": {"job": "chat"}, **keys}}}


ALONE = [
    (alone(prefill_allowance="5m"), 12, Case("a longer allowance", prefill(12), {"EngineStalled": (10.25, 10.25)})),
    (
        alone(),
        12,
        Case("silence without grouping labels", silent(vllm(), 5), BLIND, ("TargetVanished",), lasts_until=12),
    ),
    (alone(), 24, Case("a crash loop ends", vllm(up=crashes(3)), {"CrashLooping": THIRD_RESTART}, ends_by=23.5)),
]
