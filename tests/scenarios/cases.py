"""Scenarios for every alert, quiet ones first. Trouble starts at minute 5.

`fires` maps each alert that must fire to the range of minutes in which it starts, worked out from docs/alerts.md.
No other alert may fire. `near` names the alerts that a quiet scenario comes close to.
"""

from tests.scenarios import failures, outages
from tests.scenarios.case import FAILING, WITHIN_2M, WITHIN_3M, Case, after, quiet
from tests.scenarios.series import (
    Counter,
    from_probe,
    gpu,
    idle_vllm,
    llamacpp,
    only,
    probe,
    series,
    sglang,
    switch,
    vllm,
)

SLOS = {"queue": {"signal": "queue_time", "under": "2s", "objective": "99%", "targets": ["chat", "pair", "probed"]}}
SPEC = {
    "labels": {"group_by": ["cluster"]},
    "prometheus": {"url": "http://prometheus:9090"},
    "targets": {
        "chat": {"engine": "vllm", "selector": {"job": "chat"}, "probe": False, "startup_grace": "10m"},
        "pair": {"engine": "vllm", "selector": {"job": "pair"}, "probe": False, "min_replicas": 2, "model": "m"},
        "probed": {"engine": "vllm", "selector": {"job": "probed"}, "canary": {"baseline": "b.json", "every": "5m"}},
        "sg": {"engine": "sglang", "selector": {"job": "sg"}, "probe": False},
        "cpp": {"engine": "llamacpp", "selector": {"job": "cpp"}, "probe": False},
        **{engine: {"engine": engine, "selector": {"job": engine}, "probe": False} for engine in ("tgi", "trtllm")},
    },
    "slos": SLOS,
}


FROZEN = {"requests": after(60, 0, 10)}

REPLICAS = [
    quiet("one failed scrape", "ReplicasBelowMinimum TargetVanished", vllm(up=after(1, 0, 5.25))),
    quiet("loading within the grace", "ReplicasBelowMinimum ReplicaDown", vllm(up=switch(0, 9, 1))),
    quiet("scale-down to the minimum", "ModelVanished ReplicaDown", vllm() + vllm("b", up=only(1, until=5))),
    quiet("the expected model", "ModelNameChanged", vllm(job="pair") + vllm("b", job="pair")),
    Case("crash", vllm(up=after(1, 0, 10)), {"ReplicasBelowMinimum": WITHIN_2M}, ends_by=11),
    Case("never up", vllm(up=0), {"ReplicasBelowMinimum": (10, 11), "ReplicaDown": (10, 11)}),
    Case(
        "one of two", vllm(job="pair") + vllm("b", job="pair", up=after(1, 0, 10)), {"ReplicasBelowMinimum": WITHIN_2M}
    ),
    Case("a spare dies", vllm() + vllm("b", up=after(1, 0)), {"ReplicaDown": (15, 16)}),
    Case("undiscovered", vllm(up=only(1, until=5)), {"TargetVanished": WITHIN_2M, "ReplicasBelowMinimum": WITHIN_2M}),
    Case("one model of two goes", vllm() + vllm("b", "other", up=only(1, until=5)), {"ModelVanished": WITHIN_2M}),
    Case(
        "renamed by a rollout",
        vllm(up=only(1, until=5)) + vllm("b", "s3://bucket/m", up=only(1, start=4)),
        {"ModelNameChanged": WITHIN_2M},
    ),
    Case("an unexpected model", vllm(job="pair") + vllm("b", "/models/m", "pair"), {"ModelNameChanged": (1, 1.5)}),
    Case(
        "a router is no replica",
        vllm(up=after(1, 0, 10))
        + series("up", 1, job="chat", instance="router")
        + series("vllm:num_requests_running", 3, job="chat", instance="router", server="http://a"),
        {"ReplicasBelowMinimum": WITHIN_2M},
    ),
]


STALLS = [
    quiet("idle", "EngineStalled", idle_vllm()),
    quiet("a first request that waits 45 seconds", "EngineStalled", idle_vllm(waiting=after(0, 1, 5.75))),
    quiet("one long generation", "EngineStalled BacklogStuck", vllm(requests=0, tokens=600)),
    quiet("a long prefill that fills the cache", "EngineStalled", vllm(requests=0, kv=lambda now: now / 100)),
    quiet("asleep with requests waiting", "EngineStalled BacklogStuck", vllm(requests=0, waiting=3, awake=0)),
    quiet("70% cancelled", "ClientsGivingUp", vllm(requests=30, abandoned=70)),
    quiet(
        "clients leave a queue for a minute",
        "ClientsGivingUp",
        vllm(requests=switch(60, 5, 6, 6), abandoned=switch(0, 5, 90, 6), waiting=switch(0, 5, 30, 6)),
    ),
    quiet("a queue that moves", "ClientsGivingUp BacklogStuck", vllm(waiting=5, abandoned=10)),
    quiet("a long SGLang request", "EngineStalled", sglang(600)),
    quiet("a long llama.cpp request", "EngineStalled", llamacpp(600)),
    Case("hang while busy", vllm(**FROZEN), {"EngineStalled": WITHIN_2M}, ends_by=11),
    Case("hang with a queue", vllm(**FROZEN, waiting=4, abandoned=after(0, 60, 10)), {"EngineStalled": WITHIN_2M}),
    Case(
        "hang with gauges at zero",
        idle_vllm(abandoned=after(0, 12, 10), requests=switch(0, 10, 12)),
        {"EngineStalled": WITHIN_2M},
        ends_by=10.25,
    ),
    Case("SGLang hangs", sglang(after(600, 0)), {"EngineStalled": WITHIN_2M}),
    Case("llama.cpp hangs", llamacpp(after(600, 0)), {"EngineStalled": WITHIN_2M}),
    Case(
        "a backlog behind one request", vllm(requests=after(60, 0), tokens=600, waiting=14), {"BacklogStuck": (10, 11)}
    ),
    Case(
        "overload, and clients give up",
        vllm(requests=after(60, 10, 10), abandoned=after(0, 100, 10), waiting=after(0, 20, 10)),
        {"ClientsGivingUp": (5, 8)},
        ends_by=12,
    ),
    Case(
        "a thaw with a burst of late requests pages once",
        vllm(requests=switch(after(60, 0, 10), 10, 1200, 10.25), queued_long=switch(0, 10, 1200, 10.25)),
        {"EngineStalled": WITHIN_2M},
        ends_by=11,
    ),
]

PROBED = [
    quiet("stale gauges", "EngineStalled ProbeDown ProbeRejected", vllm(job="probed", requests=0) + probe()),
    quiet("asleep by the probe", "EngineStalled MetricsMissing", vllm(job="probed", requests=0) + probe("sleeping")),
    quiet(
        "only the probe's own requests are slow",
        "SloBurnSevere SloBurnFast",
        vllm(job="probed", requests=4, queued_long=4)
        + probe()
        + from_probe("probe_slo_requests_total", Counter(4), slo="queue", result="bad"),
    ),
    quiet(
        "only the probe's own requests fail",
        "RequestsFailing ErrorRateHigh",
        idle_vllm(job="probed", failing=4) + probe() + from_probe("probe_requests_total", Counter(4), outcome="error"),
    ),
    quiet(
        "same answers, and no finding",
        "AnswersChanged CanaryNotRunning ContractBroken",
        vllm(job="probed") + probe() + from_probe("canary_drift", 0, cause="weights"),
    ),
    Case(
        "the probe's requests do not hide slow ones",
        vllm(job="probed", requests=8, queued_long=after(0, 3, 9))
        + probe()
        + from_probe("probe_slo_requests_total", Counter(5), slo="queue", result="good"),
        {"SloBurnSevere": (5, 8)},
    ),
    Case(
        "hang while idle",
        idle_vllm(job="probed") + probe(after("serving", "stalled", 10)),
        {"EngineStalled": (5, 6)},
        ends_by=10,
    ),
    Case(
        "a hang that takes /metrics with it",
        vllm(job="probed", up=after(1, 0, 10)) + probe(switch("serving", 5.75, "stalled", 10)),
        {"EngineStalled": WITHIN_2M},
    ),
    Case("/metrics breaks while serving", vllm(job="probed", up=after(1, 0)) + probe(), {"MetricsMissing": (7, 8)}),
    Case("the probe is refused", vllm(job="probed") + probe("rejected"), {"ProbeRejected": (5, 6)}),
    Case(
        "a contract finding",
        vllm(job="probed") + probe() + from_probe("contract_finding", 1, code="buckets-changed", subject="queue_time"),
        {"ContractBroken": (10, 11)},
    ),
    Case(
        "answers change",
        vllm(job="probed") + probe() + from_probe("canary_drift", after(0, 1), cause="weights"),
        {"AnswersChanged": WITHIN_2M},
    ),
]


def two_bursts(now):
    return 400 if 2 <= now < 2.5 or 9 <= now < 9.5 else 0


REQUESTS = [
    quiet("a 30-second burst of errors", "RequestsFailing ErrorRateHigh", vllm(failing=after(0, 600, 5.5))),
    quiet("a minute of errors", "RequestsFailing ErrorRateSevere", vllm(failing=after(0, 600, 6))),
    quiet("2% errors", "ErrorRateHigh", vllm(requests=98, failing=2)),
    quiet("a 45-second burst of queueing", "SloBurnSevere SloBurnFast", vllm(queued_long=after(0, 60, 5.75))),
    quiet("a minute of queueing", "SloBurnSevere", vllm(queued_long=after(0, 60, 6))),
    quiet(
        "a replica dies after a bad moment",
        "SloBurnSevere",
        vllm() + vllm("b", requests=600, queued_long=after(0, 600), up=only(1, until=5.5)),
    ),
    quiet(
        "two bursts of queueing, seven minutes apart, on a new Prometheus",
        "SloBurnFast",
        vllm(requests=lambda now: 60 + two_bursts(now), queued_long=two_bursts),
    ),
    quiet("0.5% queued too long", "SloBurnFast SloBurnSlow", vllm(requests=200, queued_long=1)),
    Case(
        "every request fails, from an error series that is born then",
        vllm(requests=after(60, 0, 15), running=0, failing=switch(only(60, start=5), 15, 0)),
        FAILING | {"ErrorRateHigh": (10, 11)},
        ends_by=16,
    ),
    Case("streams fail after a 200", vllm(failing_streams=after(0, 60, 9)), FAILING, ends_by=10),
    # 20% errors fill 5% of a 3-minute window after 45 s, and the hold is 5 minutes.
    Case(
        "20% errors",
        vllm(requests=48, failing=after(0, 12)),
        {"ErrorRateSevere": WITHIN_3M, "ErrorRateHigh": (10, 11.5)},
    ),
    Case("the queue collapses", vllm(queued_long=after(0, 60, 10)), {"SloBurnSevere": WITHIN_2M}, ends_by=11),
    # 14.4% of the 5m window 6 minutes earlier is reached at 5 + 2.4 + 6, and the hold is 2 minutes.
    Case("30% queued too long", vllm(queued_long=after(0, 18)), {"SloBurnFast": (15, 16)}),
]

TICKETS = [
    quiet(
        "a short spell of pressure",
        "KvCacheFull PreemptionsHigh",
        vllm(kv=after(0.5, 1, 12), preemptions=after(0, 9, 8)),
    ),
    quiet("all signals present", "SignalMissing SloNotComputable MetricsMissing", vllm()),
    quiet("an edge spelled as an integer", "SloNotComputable", vllm(slo_edge="2")),
    quiet(
        "old transfer failures",
        "KvTransferFailing",
        vllm() + series("vllm:nixl_num_failed_transfers_total", 4, job="chat", instance="a", model_name="m"),
    ),
    Case("a full cache", vllm(kv=0.95, preemptions=4), {"KvCacheFull": (10, 10.5), "PreemptionsHigh": (11, 12)}),
    Case(
        "a first transfer failure",
        vllm()
        + series("vllm:nixl_num_failed_transfers_total", only(1, start=12), job="chat", instance="a", model_name="m"),
        {"KvTransferFailing": (13, 13.5)},
    ),
    Case("metrics switched off", vllm(exporting=after(1, 0)), {"MetricsMissing": (7, 7.5)}),
    Case("restarted with metrics off", vllm(up=after(1, 0, 5.5), exporting=after(1, 0)), {"MetricsMissing": (7.5, 8)}),
    Case("progress has an unknown name", vllm(renamed=["generation_tokens_total"]), {"SignalMissing": (5, 5.5)}),
    Case("the cache gauge goes", vllm(kv=only(0.2, until=5)), {"SignalMissing": (10, 10.5)}),
    Case("half of the fleet lacks the SLO's edge", vllm() + vllm("b", slo_edge="2.5"), {"SloNotComputable": (5, 5.5)}),
]

GPUS = [
    quiet(
        "an old XID, and a sensor that is not available",
        "GpuHardwareFault GpuApplicationFault GpuOverheating GpuMetricsMissing",
        gpu("FI_DEV_XID_ERRORS", 79) + gpu("FI_DEV_GPU_TEMP", 9223372036854775794) + gpu("EXP_XID_ERRORS_COUNT", 0),
    ),
    Case("fallen off the bus", gpu("EXP_XID_ERRORS_COUNT", only(1, 5, 10), xid="79"), {"GpuHardwareFault": (5, 5)}),
    Case("a new last XID", gpu("FI_DEV_XID_ERRORS", after(0, 48)), {"GpuHardwareFault": (5, 5)}),
    Case("double-bit errors", gpu("FI_DEV_ECC_DBE_VOL_TOTAL", after(0, 2)), {"GpuHardwareFault": (5, 5)}),
    Case("an illegal access", gpu("EXP_XID_ERRORS_COUNT", only(1, 5, 10), xid="31"), {"GpuApplicationFault": (5, 5)}),
    Case("too hot", gpu("FI_DEV_GPU_TEMP", after(60, 92)), {"GpuOverheating": (15, 15)}),
]

CASES = [*REPLICAS, *STALLS, *PROBED, *REQUESTS, *TICKETS, *GPUS, *outages.CASES, *failures.CASES]


def reloads(program, succeeded, **group):
    own = {"job": f"tokenpager-{program}", "instance": "localhost:1"}
    loaded = {"prometheus": "prometheus_rule_group_rules", "vmalert": "vmalert_iteration_total"}.get(program)
    return series(f"{program}_config_last_reload_successful", succeeded, **own) + (
        series(loaded, 9, **own, **group) if loaded else []
    )


# These concern a whole target or Prometheus, or take hours, so each runs alone: (spec, minutes, case).
_CHAT = {
    "targets": {"chat": {"engine": "vllm", "selector": {"job": "chat"}}},
    "slos": {"queue": {**SLOS["queue"], "targets": ["chat"]}},
}
_PROBED = {"prometheus": SPEC["prometheus"], "targets": {"probed": SPEC["targets"]["probed"]}}
_GPUS = _CHAT | {"gpus": {"selector": {"gpu": "0"}}}
_GROUP = {"rule_group": "/alerts/target-chat.yml;tokenpager-target-chat"}
_FAILED = ("alertmanager_notifications_failed_total", {"job": "tokenpager-alertmanager", "integration": "slack"})
_TO_ZERO = {"targets": {"chat": {"engine": "vllm", "urls": ["a"], "min_replicas": 0, "startup_grace": "1m"}}}
ALONE = [
    *outages.ALONE,
    (
        _TO_ZERO,
        12,
        quiet("scaled to zero", "ReplicasBelowMinimum ReplicaDown ModelVanished MetricsMissing", vllm(up=after(1, 0))),
    ),
    (
        _CHAT,
        12,
        quiet(
            "another team's rules fail",
            "RulesFailing",
            series("prometheus_rule_evaluation_failures_total", Counter(4), rule_group="a.yml;b"),
        ),
    ),
    (_CHAT, 12, quiet("old delivery failures", "NotificationsFailing", series(_FAILED[0], 7, **_FAILED[1]))),
    (_GPUS, 12, quiet("GPU metrics arrive", "GpuMetricsMissing", gpu("FI_DEV_GPU_TEMP", 50))),
    (
        _CHAT,
        12,
        Case(
            "our rules fail",
            series("prometheus_rule_evaluation_failures_total", Counter(after(0, 4)), **_GROUP),
            {"RulesFailing": (10, 10.5)},
        ),
    ),
    (
        _CHAT,
        12,
        Case(
            "vmalert skips our rules",
            series("vmalert_iteration_missed_total", Counter(after(0, 4)), group="tokenpager-target-chat"),
            {"RulesFailing": (10.5, 11.5)},
        ),
    ),
    (
        _CHAT,
        8,
        Case("delivery fails", series(_FAILED[0], after(0, 1), **_FAILED[1]), {"NotificationsFailing": (6, 6.5)}),
    ),
    (_CHAT, 8, quiet("another team's reload fails", "ConfigReloadFailed", reloads("prometheus", 0, rule_group="a;b"))),
    (
        _CHAT,
        8,
        quiet("a bad file is mended", "ConfigReloadFailed", reloads("prometheus", switch(1, 1, 0, 4), **_GROUP)),
    ),
    *(
        (
            _CHAT,
            7,
            Case(f"{program} refuses its files", samples, {"ConfigReloadFailed": (6, 6)}, labels={"program": program}),
        )
        for program, samples in {
            "Prometheus": reloads("prometheus", switch(1, 1, 0), **_GROUP),
            "vmalert": reloads("vmalert", switch(1, 1, 0), group="tokenpager-target-chat"),
            "Alertmanager": reloads("alertmanager", switch(1, 1, 0)),
            "tokenpager probe": reloads("tokenpager_probe", switch(1, 1, 0)),
        }.items()
    ),
    (_CHAT, 1, Case("always", [], {"Watchdog": (0, 0)})),
    (
        _CHAT,
        17,
        Case("a selector that matches nothing", [], {"TargetVanished": (15, 16), "ReplicasBelowMinimum": (15, 16)}),
    ),
    (_CHAT, 8, Case("hang without grouping labels", vllm(**FROZEN), {"EngineStalled": WITHIN_2M})),
    (_CHAT, 8, Case("crash without grouping labels", vllm(up=after(1, 0)), {"ReplicasBelowMinimum": WITHIN_2M})),
    (_GPUS, 16, Case("GPU metrics stop", gpu("FI_DEV_GPU_TEMP", only(50, until=5)), {"GpuMetricsMissing": (15, 15)})),
    (_PROBED, 6, Case("no probe", vllm(job="probed"), {"ProbeDown": (5, 5)})),
    (_PROBED, 6, Case("a replica that the probe misses", vllm("b", job="probed") + probe(), {"ProbeDown": (5, 5)})),
    (
        _PROBED,
        61,
        Case("the canary is overdue", vllm(job="probed") + probe(canary_age=11), {"CanaryNotRunning": (60, 60)}),
    ),
    # Too slow for the 1h window. The 30m window shows it from the first minute, so two hours and the hold remain.
    (_CHAT, 124, Case("10% queued too long", vllm(queued_long=6), {"SloBurnFast": (122, 123)})),
    # Ten bad requests take 5 minutes, and the hold is an hour.
    (_CHAT, 68, Case("2% queued too long", vllm(requests=100, queued_long=2), {"SloBurnSlow": (64, 67)})),
]
