"""A constructed fleet, not a recorded one. Each replica sees the same requests between any two scrapes."""

import time
from math import inf

from tests.support.prometheus import with_staleness
from tokenpager import names

INTERVAL = 15
END = int(time.time()) // 60 * 60 - 120
START = END - 420
# The rules need two minutes of data before the boards' time range.
TIMES = range(START - 150, END + 1, INTERVAL)
UPGRADED_AT, GONE_AT = END - 285, END - 180

ODD = "s3://bucket/a.b+c"
DECOY = "s3://bucket/aXbbc"  # which ODD matches as a regex
EDGES = (0.3, 0.5, 1, 2, 5, 10, 60)
LONGER_EDGES = (*EDGES, 120)
QUEUED = {
    "east-1": [0.1, 0.4, 0.4, 0.7, 1.5, 1.5, 3, 3, 4, 7],
    "east-2": [0.2, 0.6, 0.8, 1.2, 1.8],
    "west": [6, 7, 8, 20, 30],
}
LAGS = [3, 30, 40, 70]

SPEC = {
    "labels": {"model": "llm", "replica": "pod", "group_by": ["cluster"]},
    "prometheus": {"url": "http://prometheus:9090"},
    "gpus": {"selector": {"job": "dcgm"}, "price_per_hour": 2.5},
    "targets": {
        "chat": {
            "engine": "vllm",
            "selector": {"job": "chat"},
            "gpus": {"gpu": ["0", "1"]},
            "canary": {"baseline": "b"},
        },
        "odd": {"engine": "vllm", "selector": {"job": "odd"}},
        "code": {"engine": "sglang", "selector": {"job": "code"}, "role": "decode", "probe": False},
        "small": {"engine": "llamacpp", "selector": {"job": "small"}, "probe": False},
    },
    "slos": {"queue": {"targets": ["chat"], "signal": "queue_time", "under": "2s", "objective": "90%"}},
    "signals": {
        "lag": {"type": "histogram", "unit": "milliseconds", "sources": {"vllm": [{"metric": "lag_ms"}]}},
        "lookups": {"type": "counter", "sources": {"vllm": [{"metric": "kb_total", "scale": 1024}]}},
        "misses": {"type": "counter", "share_of": "lookups", "sources": {"vllm": [{"metric": "misses_total"}]}},
    },
}


class Exporter:
    """Collects the series of one process, which lives from `since` until just before `until`."""

    def __init__(self, world, prefix="", since=TIMES[0], until=inf, **labels):
        self.world, self.prefix, self.since, self.until, self.labels = world, prefix, since, until, labels

    def _add(self, name, value_at, labels):
        points = [(at, value_at(at)) for at in TIMES if self.since <= at < self.until]
        key = tuple(sorted({"__name__": self.prefix + name, **self.labels, **labels}.items()))
        self.world.setdefault(key, []).extend(points)
        return self

    def gauge(self, name, value, **labels):
        return self._add(name, lambda at: value, labels)

    def counter(self, name, per_scrape, **labels):
        return self._add(name, lambda at: per_scrape * ((at - self.since) // INTERVAL + 1), labels)

    def histogram(self, name, observed, edges=EDGES, **labels):
        for edge in (*edges, inf):
            le = "+Inf" if edge == inf else str(float(edge))
            self.counter(f"{name}_bucket", sum(value <= edge for value in observed), le=le, **labels)
        return self.counter(f"{name}_sum", sum(observed), **labels).counter(f"{name}_count", len(observed), **labels)

    def unprefixed(self):
        """For the series that have neither the engine's prefix nor its labels."""
        kept = {name: value for name, value in self.labels.items() if name in ("job", "cluster", "pod")}
        return Exporter(self.world, "", self.since, self.until, **kept)


def _vllm(world, job, cluster, pod, model, *, prefix="vllm:", running=1, waiting=0, tokens=150, **more):
    server = Exporter(world, prefix, job=job, cluster=cluster, pod=pod, llm=model, **more)
    server.gauge("num_requests_running", running).gauge("num_requests_waiting", waiting)
    return server.counter("generation_tokens_total", tokens)


def _chat(world):
    route = {"handler": "/v1/chat/completions"}
    # Two data-parallel ranks on one replica, and an older release, scraped with underscores, on the other.
    for rank, queued in enumerate((QUEUED["east-1"][:4], QUEUED["east-1"][4:])):
        one = _vllm(world, "chat", "east", "one", ODD, running=3, waiting=1, tokens=600, engine=str(rank))
        one.histogram("request_queue_time_seconds", queued).histogram("inter_token_latency_seconds", [0.4] * 5)
        one.gauge("kv_cache_usage_perc", 0.4 + 0.3 * rank).counter("request_params_n_count", len(queued))
        one.counter("request_success_total", len(queued) - rank, finished_reason="stop")
        one.counter("request_success_total", rank, finished_reason="error")
        one.counter("prefix_cache_hits_total", 100).counter("prefix_cache_queries_total", 1000)
    one.unprefixed().counter("http_requests_total", 13, status="2xx", **route)
    one.unprefixed().counter("http_requests_total", 2, status="5xx", **route)
    one.unprefixed().counter("http_requests_total", 99, status="5xx", handler="/health")
    own = Exporter(world, job="chat", cluster="east", pod="one", llm=ODD)
    own.histogram("lag_ms", LAGS, (10, 50, 100)).counter("kb_total", 3).counter("misses_total", 768)

    two = _vllm(world, "chat", "east", "two", ODD, prefix="vllm_", running=2, tokens=300)
    two.histogram("request_queue_time_seconds", QUEUED["east-2"]).histogram("time_per_output_token_seconds", [1.2] * 10)
    two.gauge("gpu_cache_usage_perc", 0.5).counter("request_success_total", 5, finished_reason="stop")
    two.counter("gpu_prefix_cache_hits_total", 400).counter("gpu_prefix_cache_queries_total", 1000)

    # The same model and pod name in another cluster.
    west = _vllm(world, "chat", "west", "one", ODD, running=7, tokens=75)
    west.histogram("request_queue_time_seconds", QUEUED["west"]).histogram(
        "iteration_tokens_total", [1, 20], (1, 8, 64)
    )
    one.histogram("iteration_tokens_total", [5, 5, 100], (1, 8, 64))

    # Neither of these is an engine.
    Exporter(world, job="chat", cluster="east", pod="router").gauge("vllm:num_requests_running", 500, server="one")
    Exporter(world, job="shop", cluster="east", pod="one").counter("http_requests_total", 900, status="5xx", **route)
    for pod, up in (("one", 1), ("two", 1), ("dead", 0)):
        Exporter(world, job="chat", cluster="east", pod=pod).gauge("up", up)
    Exporter(world, job="shop", cluster="east", pod="till").gauge("up", 1)


def _odd_ones(world):
    _vllm(world, "odd", "east", "decoy", DECOY, running=40)
    extreme = _vllm(world, "odd", "east", "extreme", "extreme")
    extreme.histogram("request_queue_time_seconds", [0.001] * 8 + [300] * 2)
    _vllm(world, "odd", "east", "hung", "hung", tokens=0).histogram("request_queue_time_seconds", [])
    _vllm(world, "odd", "east", "idle", "idle", running=0, tokens=0)
    # As real vLLM was when frozen between two requests: its clients give up, and each counts as a 2xx.
    frozen = _vllm(world, "odd", "east", "frozen", "frozen", running=0, tokens=0)
    frozen.unprefixed().counter("http_requests_total", 1, status="2xx", handler="/v1/completions")
    _vllm(world, "odd", "east", "gone", "gone", until=GONE_AT)
    # Ray has exported counters both with and without _total.
    _vllm(world, "odd", "east", "ray", "ray", prefix="ray_vllm_").counter("generation_tokens", 150)
    for model, new_prefix, new_edges in (("respelled", "vllm_", EDGES), ("rebucketed", "vllm:", LONGER_EDGES)):
        old = _vllm(world, "odd", "east", model, model, until=UPGRADED_AT - 30)
        new = _vllm(world, "odd", "east", model, model, since=UPGRADED_AT, prefix=new_prefix)
        old.histogram("iteration_tokens_total", [5, 40], (1, 8, 64))
        new.histogram("iteration_tokens_total", [5, 40], (1, 8, 64) if new_edges == EDGES else (1, 8, 32, 64))
        old.histogram("request_queue_time_seconds", QUEUED["west"])
        new.histogram("request_queue_time_seconds", QUEUED["west"], new_edges)


def _other_engines(world):
    for dp_rank in "01":
        for tp_rank in "01":
            rank = Exporter(world, "sglang:", job="code", cluster="east", pod="sg", llm="coder")
            ranks = {"dp_rank": dp_rank, "tp_rank": tp_rank}
            rank.gauge("num_running_reqs", 4, **ranks).gauge("num_queue_reqs", 3, **ranks)
            rank.gauge("avg_request_queue_latency", 0.2 + 0.4 * int(dp_rank), **ranks)
            rank.counter("num_retracted_requests_total", 3, **ranks)
    small = Exporter(world, "llamacpp:", job="small", cluster="east", pod="cpu")
    small.gauge("requests_processing", 1).counter("tokens_predicted_total", 45).counter("n_decode_total", 45)


def _gpus(world):
    for cluster, gpu, watts in (("east", "0", 300), ("east", "1", 200), ("east", "2", 400), ("west", "0", 100)):
        labels = {"job": "dcgm", "cluster": cluster, "instance": "node:9400", "gpu": gpu, "UUID": f"GPU-{cluster}{gpu}"}
        card = Exporter(world, "DCGM_FI_DEV_", hostname="node", **labels)
        # DCGM's "not available".
        card.gauge("GPU_UTIL", 2147483632 if gpu == "2" else 80).gauge("POWER_USAGE", watts).gauge("GPU_TEMP", 60)
        card.gauge("FB_USED", 6000).gauge("FB_FREE", 2000).gauge("SM_CLOCK", 1400).gauge("XID_ERRORS", 0)
        card.counter("POWER_VIOLATION", 3e9).counter("THERMAL_VIOLATION", 0).gauge("ECC_DBE_VOL_TOTAL", 0)
    Exporter(world, hostname="node", **labels).gauge("DCGM_EXP_XID_ERRORS_COUNT", 2, xid="79")


def _probe_and_alerts(world):
    for cluster, pod, version, drift, compared in (
        ("east", "one", "0.32.0", 1, END - 600),
        ("east", "two", "0.9.2", 0, END - 60),
        ("west", "one", "0.32.0", 0, 0),
    ):
        probe = Exporter(world, job="probe", target="chat", cluster=cluster, **{names.PROBE_REPLICA: pod})
        probe.gauge(names.PROBE_ENGINE_INFO, 1, version=version).gauge(names.PROBE_STATE, 1, state="serving")
        probe.gauge(names.CANARY_DRIFT, drift, cause="weights").gauge(names.CANARY_LAST_SUCCESS, compared)
        probe.counter(names.PROBE_REQUESTS, 0, outcome="ok")
    alerts = Exporter(world, alertstate="firing")
    alerts.gauge("ALERTS", 1, alertname="Watchdog", severity="none", source="tokenpager").gauge(
        "ALERTS", 1, alertname="DiskFull"
    )
    alerts.gauge("ALERTS", 1, alertname="Watchdog", severity="kube-prometheus")
    burning = {"alertname": "SloBurnFast", "severity": "page", "target": "chat", "cluster": "west", "llm": ODD}
    alerts.gauge("ALERTS", 1, **burning)
    Exporter(world).gauge("ALERTS_FOR_STATE", END - 7 * 60, **burning)


def series():
    world = {}
    for part in (_chat, _odd_ones, _other_engines, _gpus, _probe_and_alerts):
        part(world)
    return [(dict(labels), with_staleness(points, TIMES)) for labels, points in world.items()]
