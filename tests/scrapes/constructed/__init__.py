"""Constructed scrapes: no server produced them. They follow the engines' source, not our catalogue.

vllm.jsonl and sglang.jsonl are what `python -m scripts.catalogue_audit --save` read in the published wheels.
"""

import json
from functools import cache
from pathlib import Path

REQUESTS = 3
_COLLECTORS = {
    "V0": ("Metrics",),
    "V1": ("PrometheusStatLogger",),
    "sglang": ("SchedulerMetricsCollector", "TokenizerMetricsCollector"),
}
_SGLANG_HTTP = ("_HttpRequestMetrics", "add_prometheus_track_response_middleware")
# SGLang has no series for these until the event happens.
_SGLANG_EVENTS = ("aborted", "failed", "retracted_requests", "cached_tokens")
_VALUES = {
    "is_streaming": "true",
    "engine": "0",
    "status_code": "200",
    "endpoint": "/v1/completions",
    "priority": "",
    "method": "POST",
}
_SIZES = (1, 2, 5, 10, 20, 50, 100, 200, 500, 1000, 2000)
_GRAPH_SIZES = (1, 2, 4, 8, 16, 24, 32, 40)


def _numbers(release):
    return tuple(int(part) for part in release.split(".") if part.isdigit())


@cache
def _rows(engine):
    return [json.loads(line) for line in (Path(__file__).parent / f"{engine}.jsonl").read_text().splitlines()]


def servers():
    """(engine, release, variant) for every sampled release. V1 was opt-in from 0.7.3, and V0 went in 0.11.0."""
    for release in _rows("vllm")[0]["releases"]:
        if _numbers(release) < (0, 11):
            yield "vllm", release, "V0"
        if _numbers(release) >= (0, 7, 3):
            yield "vllm", release, "V1"
    yield from (("sglang", release, "sglang") for release in _rows("sglang")[0]["releases"])


def scrape(engine, release, variant, requests=REQUESTS):
    """After that many requests, with default settings."""
    owners = _COLLECTORS[variant] + (_SGLANG_HTTP if engine == "sglang" else ())
    lines = []
    for row in _rows(engine)[1:]:
        current = _numbers(row["from"]) <= _numbers(release) <= _numbers(row["to"])
        if current and row.get("owner") in owners and row.get("condition") in (None, "enable_metrics"):
            for name in row["names"]:
                if _has_series(name, row["type"], variant, requests):
                    edges = row.get("buckets") or (_GRAPH_SIZES if "iteration" in name else _SIZES)
                    for labels in _label_sets(row.get("labels", ()), release):
                        lines += metric(name, row["type"], labels, requests, edges)
    if engine == "vllm" and requests and _numbers(release) >= (0, 8, 3):
        route = {"handler": "/v1/completions", "method": "POST"}
        lines += metric("http_requests_total", "counter", {**route, "status": "2xx"}, requests)
        lines += metric("http_request_duration_seconds", "histogram", route, requests, (0.1, 0.5, 1))
    return "".join(f"{line}\n" for line in lines)


def _has_series(name, kind, variant, requests):
    if variant == "sglang":
        return requests and not any(event in name for event in _SGLANG_EVENTS)
    return variant == "V1" or (
        "spec_decode" not in name and (requests or (kind != "histogram" and "success" not in name))
    )


def _label_sets(names, release):
    labels = {name: _VALUES.get(name, "0") for name in names if name != "..."}
    if {"...", "model_name"} & set(names):
        labels["model_name"] = "demo"
    choices = {
        "finished_reason": ("stop", "error") if _numbers(release) >= (0, 13) else ("stop",),
        "sleep_state": ("awake",),
    }
    varied = next((name for name in choices if name in labels), None)
    return [{**labels, varied: value} for value in choices[varied]] if varied else [labels]


def metric(name, kind, labels, value, edges=()):
    def sample(suffix, **more):
        pairs = ",".join(f'{key}="{text}"' for key, text in sorted({**labels, **more}.items()))
        return f"{name}{suffix}{f'{{{pairs}}}' if pairs else ''} {float(0.5 if kind == 'gauge' else value)}"

    if kind != "histogram":
        return [sample("")]
    return [*(sample("_bucket", le=edge) for edge in (*map(float, edges), "+Inf")), sample("_count"), sample("_sum")]


def tgi():
    """From router/src/server.rs and backends/v3 of TGI 3.3."""
    durations = [0.0001 * 1.5]
    while len(durations) < 35:
        durations.append(durations[-1] * 1.5)
    lines = []
    for name in (
        "duration",
        "validation_duration",
        "queue_duration",
        "inference_duration",
        "mean_time_per_token_duration",
    ):
        lines += metric(f"tgi_request_{name}", "histogram", {}, REQUESTS, durations)
    for name in ("input_length", "generated_tokens", "max_new_tokens"):
        lines += metric(f"tgi_request_{name}", "histogram", {}, REQUESTS, [40.96 * step for step in range(1, 101)])
    lines += [f"tgi_request_count {2 * REQUESTS}", f"tgi_request_success {REQUESTS}"]
    lines += ['tgi_batch_inference_success{method="prefill"} 3', 'tgi_batch_inference_success{method="decode"} 40']
    return "\n".join([*lines, "tgi_queue_size 0", "tgi_batch_current_size 0", ""])


def trtllm(iteration_stats=True):
    """From tensorrt_llm/metrics/collector.py."""
    labels = {"engine_type": "pytorch", "model_name": "demo"}
    request = (0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680)
    first = (
        0.001,
        0.005,
        0.01,
        0.02,
        0.04,
        0.06,
        0.08,
        0.1,
        0.25,
        0.5,
        0.75,
        1,
        2.5,
        5,
        7.5,
        10,
        20,
        40,
        80,
        160,
        640,
        2560,
    )
    lines = metric("trtllm_request_success_total", "counter", {**labels, "finished_reason": "stop"}, REQUESTS)
    for name, edges in (
        ("e2e_request_latency", request),
        ("request_queue_time", request),
        ("time_to_first_token", first),
    ):
        lines += metric(f"trtllm_{name}_seconds", "histogram", labels, REQUESTS, edges)
    for name in ("num_requests_running", "num_requests_waiting", "kv_cache_utilization") if iteration_stats else ():
        lines += metric(f"trtllm_{name}", "gauge", {**labels, "pid": "7"}, 0)
    return "\n".join([*lines, ""])
