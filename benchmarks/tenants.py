"""What the tenants' rules record and cost as tenants multiply, on constructed LiteLLM series in real Prometheus.

Usage: python -m benchmarks.tenants
"""

import random
import time
from statistics import median

from tests.support.prometheus import running_prometheus
from tests.support.specs import plan_of
from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors import rule_files, tenants
from tokenpager.plan import Plan

SIZES = (50, 500, 5000)
START, MINUTES, SCRAPE = 1_760_000_400, 20, 15
REQUESTS_A_SCRAPE = 3000
OWN = {"job": "edge", "instance": "g:4000"}
Series = tuple[dict[str, str], list[tuple[int, float]]]


def traffic(count: int) -> tuple[list[Series], int]:
    """Zipf-distributed tenants, whose series are born with their first request; and how many requests there were."""
    chance, times = random.Random(count), range(START, START + MINUTES * 60 + 1, SCRAPE)
    weights = [1 / rank for rank in range(1, count + 1)]
    totals, points = [0] * count, [list[tuple[int, float]]() for _ in range(count)]
    # The rules look a step back, so the first and last minutes are quiet.
    for index, at in enumerate(times):
        for tenant in chance.choices(range(count), weights, k=REQUESTS_A_SCRAPE * (8 < index < len(times) - 8)):
            totals[tenant] += 1
        for tenant, total in enumerate(totals):
            points[tenant] += [(at, total)] * bool(total)
    each_request = {
        "proxy_total_requests_metric_total": 1,
        "input_tokens_metric_total": 500,
        "output_tokens_metric_total": 100,
        "request_total_latency_metric_sum": 2,
        "request_total_latency_metric_count": 1,
    }
    series: list[Series] = [
        (
            {**OWN, "__name__": f"litellm_{name}", "team_alias": f"team{tenant}", "status_code": "200"},
            [(at, total * amount) for at, total in own],
        )
        for tenant, own in enumerate(points)
        for name, amount in each_request.items()
    ]
    always = [({**OWN, "__name__": name}, [(at, 1.0) for at in times]) for name in ("up", "litellm_in_flight_requests")]
    return [*series, *always], sum(totals)


def measure(plan: Plan, count: int) -> str:
    series, requests = traffic(count)
    end, groups = START + MINUTES * 60, rule_files(plan)["target-edge"]
    with running_prometheus() as prometheus:
        prometheus.load(series)
        prometheus.record(plan, START, end, only={rule.name for rule in groups[1].rules} | {names.REPLICA_EXPORTING})

        def seconds(rules: tuple[object, ...]) -> float:
            began = time.perf_counter()
            for rule in (rule for rule in rules if isinstance(rule, RecordingRule)):
                prometheus.query(rule.expr, end - 300)
            return time.perf_counter() - began

        shares = [median(seconds(group.rules) for _ in range(3)) / group.interval for group in groups]
        [recorded] = prometheus.query('count({__name__=~"tokenpager:.*tenant.*"})', end - 300)
        total = f"sum(sum_over_time({names.per_tenant('responses_total')}[1h])) * {tenants.interval(plan)}"
        [counted] = prometheus.query(total, end)
    figures = (count, len(series), round(recorded.value), requests, round(counted.value))
    return "| " + " | ".join([*(f"{figure:,}" for figure in figures), *(f"{share:.1%}" for share in shares)]) + " |"


def main() -> None:
    edge = {"gateway": "litellm", "urls": [OWN["instance"]]}
    plan = plan_of({"targets": {"chat": {"engine": "vllm", "urls": ["a:1"]}}, "gateways": {"edge": edge}})
    print("| Tenants | Scraped series | Recorded | Requests | Counted | Gateway's rules | Tenants' rules |")
    for count in SIZES:
        print(measure(plan, count), flush=True)


if __name__ == "__main__":
    main()
