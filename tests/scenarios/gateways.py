"""A gateway `edge` in front of the target `chat`, which needs two replicas. Trouble starts at minute 5."""

from tests.scenarios.case import WITHIN_2M, Case, after, quiet
from tests.scenarios.series import Counter, at, only, series, switch, vllm


def _spec(gateway):
    chat = {"engine": "vllm", "selector": {"job": "chat"}, "probe": False, "min_replicas": 2}
    edge = {"gateway": gateway, "selector": {"job": "edge"}, "targets": ["chat"]}
    slos = {"queue": {"signal": "queue_time", "under": "2s", "objective": "99%"}}
    return {"targets": {"chat": chat}, "gateways": {"edge": edge}, "labels": {"group_by": ["cluster"]}, "slos": slos}


def _scrapes(up, seconds):
    own = {"job": "edge", "instance": "g"}
    return own, series("up", up, **own) + series("scrape_duration_seconds", seconds, **own)


def litellm(up=1, seconds=0.01, ok=120, failed=0, limited=0, cooling=0, attempts=0, held=1):
    """Counts a minute. As in LiteLLM, a series exists only from its first event."""
    own, samples = _scrapes(up, seconds)

    def counter(name, per_minute, **labels):
        born = next((step / 4 for step in range(200) if at(per_minute, step / 4)), None)
        rises = Counter(only(per_minute, start=born or 0))
        return series(f"litellm_{name}_total", rises, up, **own, **labels) if born is not None else []

    route = {"route": "/v1/chat/completions"}
    for status, kind, count in (
        ("200", "", ok),
        ("500", "Openai.InternalServerError", failed),
        ("429", "HTTPException", limited),
        ("429", "RouterRateLimitError", cooling),
    ):
        samples += counter("proxy_total_requests_metric", count, status_code=status, user=kind, **route)
        if kind:
            samples += counter("proxy_failed_requests_metric", count, exception_status=status, exception_class=kind)
    samples += counter("deployment_failure_responses", attempts, exception_status="500", api_base="http://b")
    return samples + series("litellm_in_flight_requests", held, up, **own)


def router(healthy=1, ok=120):
    own, samples = _scrapes(1, 0.01)
    health = [s for worker in "ab" for s in series("vllm_router_worker_health", healthy, **own, worker=worker)]
    return samples + health + series("vllm_router_requests_total", Counter(ok), **own)


def engines(first=None, **both):
    return vllm("a", **both | (first or {})) + vllm("b", **both)


_IDLE_AFTER = {"requests": after(60, 0), "running": after(2, 0), "kv": after(0.2, 0)}
_ALL_FAIL = {"ok": after(120, 0), "failed": after(0, 120), "attempts": after(0, 360)}
_PILING = {"ok": after(120, 0), "held": lambda now: 1 + max(0, now - 5) * 60}
# Alertmanager sends only the first of these.
_FAILING = {
    "RequestsFailing": WITHIN_2M,
    "SloBurnSevere": WITHIN_2M,
    "ErrorRateSevere": (5, 8),
    "ErrorRateHigh": (10, 12),
    "SloBurnFast": (10, 14),
}

BEHIND_LITELLM = [
    quiet("one failed scrape", "GatewayDown GatewayFrozen", litellm(up=after(1, 0, 5.25), seconds=10) + engines()),
    quiet("a client over its limit", "RequestsFailing", litellm(ok=after(120, 5), limited=after(0, 600)) + engines()),
    quiet("the retries of one restart", "GatewayRetrying", litellm(attempts=after(0, 60, 5.5)) + engines()),
    quiet("long requests that the engines hold", "GatewayStalled", litellm(**_PILING) + engines()),
    Case("killed", litellm(up=after(1, 0)) + engines(**_IDLE_AFTER), {"GatewayDown": WITHIN_2M}),
    Case(
        "frozen",
        litellm(up=after(1, 0), seconds=after(0.01, 10)) + engines(**_IDLE_AFTER),
        {"GatewayFrozen": WITHIN_2M, "GatewayDown": WITHIN_2M},
    ),
    Case("hung behind its metrics", litellm(**_PILING) + engines(**_IDLE_AFTER), {"GatewayStalled": WITHIN_2M}),
    Case(
        "failing by itself",
        litellm(ok=after(120, 0), failed=after(0, 120)) + engines(**_IDLE_AFTER),
        _FAILING,
        labels={"target": "edge"},
    ),
    Case(
        "every backend cooling down",
        litellm(ok=after(120, 0), cooling=after(0, 120)) + engines(**_IDLE_AFTER),
        {"NoHealthyBackend": WITHIN_2M, **_FAILING},
        labels={"target": "edge"},
    ),
    Case(
        "both backends killed",
        litellm(**_ALL_FAIL) + engines(up=after(1, 0)),
        {"ReplicasBelowMinimum": WITHIN_2M},
        labels={"target": "chat"},
    ),
    Case(
        "retries hide a backend that fails everything",
        litellm(attempts=after(0, 90)) + engines({"requests": after(60, 0), "running": 0, "failing": after(0, 90)}),
        {"GatewayRetrying": (11, 12)},
    ),
    Case(
        "clients that go round the gateway fail",
        litellm() + engines(requests=after(60, 0), running=0, failing=after(0, 60)),
        {"RequestsFailing": WITHIN_2M, "ErrorRateSevere": (5, 8), "ErrorRateHigh": (10, 12)},
        labels={"target": "chat"},
    ),
]
BEHIND_A_ROUTER = [
    quiet(
        "one missed health check",
        "NoHealthyBackend",
        router(healthy=after(1, 0, 5.5)) + engines(),
    ),
    Case("cut off", router(healthy=after(1, 0), ok=after(120, 0)) + engines(), {"NoHealthyBackend": WITHIN_2M}),
    Case(
        "admitted two minutes after the engines are back",
        router(healthy=switch(1, 6, 0, 11), ok=after(120, 0, 11)) + engines(up=after(1, 0, 9)),
        {"ReplicasBelowMinimum": WITHIN_2M},
    ),
]
FLEETS = {"litellm": (_spec("litellm"), BEHIND_LITELLM), "vllm-router": (_spec("vllm-router"), BEHIND_A_ROUTER)}
