"""Constructed series in real Prometheus: what needs a GPU, a fleet, hours of time or another engine."""

from dataclasses import replace
from statistics import fmean

import pytest

from tests.diagnose.constructed import END, LATE, PERIODS, START, Load, during, exported, frozen, probes, series, serve
from tokenpager.live.history.diagnose import diagnose
from tokenpager.live.history.diagnose.periods import choose


def codes(found):
    return [cause.code for cause in found.causes]


def step(before, after, since=LATE):
    return lambda at: after if at >= since else before


def rising(rate, since=LATE):
    return lambda at: max(0, at - since) * rate


def gpu(job, name, value_at, number="0"):
    return series(f"DCGM_FI_DEV_{name}", value_at, job=job, gpu=number, Hostname="node")


def renamed(exports, change):
    return [(labels | {"__name__": change(labels["__name__"])}, points) for labels, points in exports]


@pytest.mark.parametrize(
    ("engine", "fault", "cause", "flag", "parts"),
    [
        ("sglang", {"rate": 5}, "more-traffic", "--max-running-requests", ["queue", "prefill", "decode"]),
        ("sglang", {"output": 250}, "longer-outputs", "--speculative-algorithm", ["queue", "prefill", "decode"]),
        ("sglang", {"prompt": 6000}, "longer-prompts", "--chunked-prefill-size", ["queue", "prefill", "decode"]),
        ("llamacpp", {"rate": 5}, "more-traffic", "--parallel", ["queue", "running"]),
        ("tgi", {"output": 250}, "longer-outputs", "--max-total-tokens", ["queue", "running"]),
        ("tgi", {"prompt": 6000}, "longer-prompts", "--max-input-tokens", ["queue", "running"]),
        ("trtllm", {"rate": 5}, "more-traffic", "--max_batch_size", ["queue", "prefill", "decode"]),
    ],
)
def test_other_engines_as_far_as_they_tell(judged, job, engine, fault, cause, flag, parts):
    found = judged(exported(serve(**fault), job, engine), engine=engine)
    assert codes(found)[0] == cause
    assert flag in found.causes[0].fix
    assert list(found.now.parts) == parts
    assert "the batch token budget" in found.notes[-1]


@pytest.mark.parametrize(("engine", "interval"), [("vllm", 15), ("vllm", 60), ("sglang", 20), ("llamacpp", 30)])
def test_long_tailed_healthy_traffic(judged, job, engine, interval):
    found = judged(exported(serve(Load(spread=1, slots=16), seed=interval), job, engine, interval), engine=engine)
    assert (found.verdict, found.causes) == ("healthy", ())


def test_means_survive_a_restart_that_renames_every_metric_and_repeated_ranks(judged, job):
    requests, back = serve(), END - 900
    old = during(exported(requests, job, "sglang"), end=back)
    new = during(exported([r for r in requests if r.arrived > back], job, "sglang"), start=back)
    exports = old + renamed(new, lambda name: name.replace(":", "_"))
    per_rank = ("running", "queue", "realtime")
    exports = [
        (labels | {"tp_rank": rank}, points)
        for labels, points in exports
        for rank in (("0", "1") if any(word in labels["__name__"] for word in per_rank) else ("",))
    ]
    found = judged(exports, engine="sglang")
    times = [r.finished - r.arrived for r in requests if PERIODS.period.start < r.finished < END]
    assert found.verdict == "healthy"
    assert found.now.latency == pytest.approx(fmean(times), rel=0.01)
    assert found.now.traffic == pytest.approx(len(times) / 1800, rel=0.02)
    assert found.now.level("running") == pytest.approx(sum(times) / 1800, rel=0.2)
    assert "_tokens_total became sglang_" in found.notes[0]


@pytest.mark.parametrize("unfinished", [0, 1], ids=["finished too", "not finished"])
def test_an_abort_arrived_once_whether_or_not_sglang_calls_it_finished(judged, job, unfinished):
    requests, own = serve(), {"job": job, "instance": "a:8000"}
    aborts = rising(0.5, START)

    def responses(at):
        return sum(request.finished <= at for request in requests) + unfinished * aborts(at)

    more = [
        series("sglang:num_aborted_requests_total", aborts, model_name="m", **own),
        series("sglang:http_responses_total", responses, endpoint="/generate", status_code="200", **own),
    ]
    found = judged(exported(requests, job, "sglang") + more, engine="sglang")
    finished = sum(PERIODS.period.start < request.finished < END for request in requests)
    assert found.now.traffic == pytest.approx(finished / 1800 + unfinished * 0.5, rel=0.02)


def test_an_upgrade_that_is_slower(judged, job):
    requests = serve(token_time=0.04)
    exports = during(exported(requests, job), end=LATE)
    exports += during(exported([r for r in requests if r.arrived > LATE], job), start=LATE)
    info = {"name": "tokenpager_probe_engine_info", "value_at": lambda at: 1, "target": job, "probed_replica": "a:8000"}
    exports += during([series(**info, version="1.0")], end=LATE) + during([series(**info, version="1.1")], start=LATE)
    found = judged(exports)
    assert codes(found) == ["restart"]
    assert "version 1.0 became 1.1" in found.causes[0].evidence


def test_gpu_throttling(judged, job):
    exports = exported(serve(token_time=0.035), job)
    exports += [gpu(job, "THERMAL_VIOLATION", rising(0.8e9)), gpu(job, "SM_CLOCK", step(1980, 1100))]
    found = judged(exports, gpus={"gpu": "0"})
    assert codes(found) == ["gpu-throttling"]
    assert "GPU 0 on node was throttled by heat" in found.causes[0].evidence
    assert "(1,980 before)" in found.causes[0].evidence


def test_neither_another_targets_gpu_nor_an_idle_clock_is_blamed(judged, job):
    exports = [*exported(serve(token_time=0.035), job), gpu(job, "THERMAL_VIOLATION", rising(0.8e9), "2")]
    exports += [gpu(job, "SM_CLOCK", step(1980, 345), "1"), gpu(job, "GPU_UTIL", step(90, 0), "1")]
    assert codes(judged(exports, gpus={"gpu": ["0", "1"]})) == ["slower-engine"]


def test_one_bad_replica_that_the_fleets_mean_hides(judged, job):
    fleet = [serve(Load(rate=0.3), seed=seed, token_time=0.02 if seed else 0.05) for seed in range(10)]
    found = judged([s for seed, requests in enumerate(fleet) for s in exported(requests, job, instance=f"r{seed}")])
    assert found.now.latency < 1.25 * found.before.latency
    assert codes(found)[0] == "bad-replica"
    assert found.causes[0].evidence.startswith("r0 took")


def test_a_lost_replica_is_not_more_traffic(judged, job):
    exports = exported(serve(Load(rate=2), rate=4), job) + during(
        exported(serve(Load(rate=2), seed=1), job, instance="b"), end=LATE
    )
    assert codes(judged(exports)) == ["fewer-replicas"]


def test_steps_that_sit_at_the_token_budget(judged, job):
    steps = {"job": job, "instance": "a:8000", "model_name": "m"}
    exports = exported(serve(slots=2, prefill_speed=500), job)
    exports += [
        series(
            "vllm:iteration_tokens_total_count", lambda at: (min(at, LATE) - START + 200) * 20 + rising(2)(at), **steps
        ),
        series("vllm:iteration_tokens_total_sum", lambda at: (at - START + 200) * 400 + rising(3696)(at), **steps),
    ]
    assert codes(judged(exports))[0] == "token-budget"


@pytest.mark.parametrize("interval", [15, 30])
def test_overload_in_the_last_two_minutes_is_not_averaged_away(judged, job, interval):
    found = judged(exported(serve(rate=10, since=END - 120), job, interval=interval))
    assert codes(found)[0] == "more-traffic"
    assert found.trouble.start >= END - 150


def test_a_slow_first_token_behind_long_outputs(judged, job):
    found = judged(exported(serve(Load(output=1500, slots=100, prompt=5000, cached=0.95), cached=0), job))
    assert codes(found) == ["prefix-cache"]
    assert found.summary.startswith("The first token took")


def test_a_backlog_is_not_judged_by_its_fast_survivors(judged, job):
    exports = [s for s in exported(serve(), job) if s[0]["__name__"] != "vllm:num_requests_waiting"]
    waiting = series("vllm:num_requests_waiting", step(0, 14, END - 180), job=job, instance="a:8000", model_name="m")
    found = judged([*exports, waiting])
    assert found.verdict == "slow"
    assert "Up to 14 requests were waiting" in found.summary


def test_a_queue_that_the_baseline_had_too(judged, job):
    requests = [replace(r, arrived=r.arrived - 20) for r in serve()]
    assert codes(judged(exported(requests, job))) == ["at-capacity"]


def test_a_missed_slo_that_the_mean_hides(judged, job):
    requests = [replace(r, arrived=r.arrived - 3) if index % 25 == 0 else r for index, r in enumerate(serve())]
    found = judged(exported(requests, job))
    assert codes(found) == ["slo-missed"]
    assert "(4%) missed it" in found.causes[0].evidence


@pytest.mark.parametrize("minutes_later", [1, 24 * 60])
def test_an_alerts_time_finds_its_trouble_whenever_it_is_asked(judged, job, minutes_later):
    began = END - 1200
    alert = began + 90
    periods = choose(alert + 60 * minutes_later, at=alert)
    found = judged(exported(serve(rate=8, since=began, until=began + 180), job), periods)
    assert codes(found)[0] == "more-traffic"


def test_trouble_that_began_in_the_baseline(judged, job):
    found = judged(exported(serve(output=300, since=END - 2700), job))
    assert codes(found) == ["longer-outputs"]
    assert "left out" in found.notes[0]


def test_a_busy_hang(judged, job):
    found = judged(frozen(exported(serve(Load(rate=3, slots=16)), job), END - 90))
    assert (found.verdict, codes(found)) == ("outage", ["stalled"])
    assert "the end of its data" in found.summary


@pytest.mark.parametrize("witness", ["probe", "clients"])
def test_a_hang_with_every_gauge_at_zero(judged, job, witness):
    exports = exported([r for r in serve() if r.finished < LATE], job)
    http = {"job": job, "instance": "a:8000", "handler": "/v1/completions"}
    if witness == "probe":
        exports += [
            series(
                "tokenpager_probe_state", step(0, 1, LATE + 60), state="stalled", target=job, probed_replica="a:8000"
            )
        ]
    else:
        exports += [series("http_request_duration_seconds_count", rising(1, LATE + 30), **http)]
        exports += [series("http_request_duration_seconds_sum", rising(30, LATE + 30), **http)]
    assert codes(judged(exports)) == ["stalled"]


def test_a_stale_gauge_over_a_pause_in_traffic_is_no_hang(judged, job):
    exports = exported([r for r in serve(Load(rate=0.3)) if not LATE < r.arrived < LATE + 400], job)
    exports += [
        (labels | {"__name__": "http_request_duration_seconds_count", "handler": "/v1/completions"}, points)
        for labels, points in exports
        if labels["__name__"] == "vllm:e2e_request_latency_seconds_count"
    ]
    stale = [
        (labels, [(at, value or int("running" in labels["__name__"] and at > LATE)) for at, value in points])
        for labels, points in exports
    ]
    assert judged(stale).verdict == "healthy"


def test_a_long_generation_is_no_hang_where_only_finishing_shows(judged, job):
    found = judged(exported(serve(Load(rate=0.02, output=4000)), job, "trtllm"), engine="trtllm")
    assert found.verdict == "healthy"


def test_an_embedding_server_generates_nothing_and_is_not_hung(judged, job):
    exports = exported(serve(), job)
    flat = ("generation_tokens", "kv_cache")
    exports = [(s, [(at, 0) for at, _ in p] if any(word in s["__name__"] for word in flat) else p) for s, p in exports]
    assert judged(exports).verdict == "healthy"


@pytest.mark.parametrize(("min_replicas", "expected"), [(1, ["not-reporting"]), (0, [])])
def test_a_server_that_is_gone(judged, job, min_replicas, expected):
    assert codes(judged(during(exported(serve(), job), end=LATE), min_replicas=min_replicas)) == expected


def test_a_gap_in_scraping_is_reported_and_is_no_outage(judged, job):
    exports = [
        (labels, [p for p in points if not LATE < p[0] < LATE + 300]) for labels, points in exported(serve(), job)
    ]
    found = judged(exports)
    assert found.verdict == "healthy"
    assert "There is data for only 83% of the period, and nothing is known about the rest." in found.notes


def test_requests_that_fail_quickly_are_not_healthy(judged, job):
    http = {"job": job, "instance": "a:8000", "handler": "/v1/completions"}
    exports = [*exported(serve(), job), series("http_requests_total", rising(1, START - 200), status="2xx", **http)]
    exports += during([series("http_requests_total", rising(1), status="5xx", **http)], start=LATE + 1)
    found = judged(exports)
    assert (found.verdict, codes(found)) == ("outage", ["errors"])
    assert "50% of all" in found.summary


@pytest.mark.parametrize("engine", ["vllm", "sglang", "llamacpp"])
def test_the_probes_requests_are_no_proof_of_health(judged, job, engine):
    found = judged(exported(probes(every=15), job, engine), engine=engine)
    assert found.verdict == "not enough data"
    assert found.now.finished == 0


def test_the_probes_requests_do_not_make_a_quiet_baseline_look_fast(judged, job):
    requests = serve(Load(rate=0.02), rate=0.5, since=END - 1800)
    found = judged(exported(requests + [probe for probe in probes() if probe.arrived < END - 1800], job))
    users = [r.finished - r.arrived for r in requests if START < r.finished < END - 1800]
    assert found.verdict == "healthy"
    assert found.before.latency == pytest.approx(fmean(users), rel=0.03)


def test_clusters_and_models_stay_apart_without_a_spec(prometheus, job):
    prometheus.load(exported(serve(output=300), job, cluster="eu") + exported(serve(), job, cluster="us"))
    prometheus.load(exported(serve(), job, cluster="eu", model_name="other"))
    found = diagnose(prometheus, PERIODS, target=job).diagnoses
    assert [(each.fleet.labels["cluster"], each.fleet.model, each.verdict) for each in found] == [
        ("eu", "m", "slow"),
        ("eu", "other", "healthy"),
        ("us", "m", "healthy"),
    ]


def test_headroom_is_what_was_served_and_no_more(judged, job):
    """The server could take 7 requests a second, and was given 2.5 at most."""
    found = judged(exported(serve(Load(slots=16), rate=2.5, since=START + 600, until=START + 1800), job))
    assert found.verdict == "healthy"
    assert found.headroom.served == pytest.approx(2.5, rel=0.15)
    assert found.headroom.slowed_at is None
    assert found.headroom.text.startswith("At least")


def test_steady_traffic_shows_no_headroom(judged, job):
    assert judged(exported(serve(), job)).headroom.text.startswith("Unknown")
