"""What the boards and rules cost at 5, 50 and 500 replicas, on real Prometheus. Run `python -m benchmarks.fleet`.

Every replica is constructed from one real vLLM page, whose counters are made to keep rising.
"""

import argparse
import statistics
import sys
import time
from dataclasses import dataclass

from benchmarks.fleet_rules import measure_rules
from benchmarks.fleet_servers import INTERVAL, PLAN, history
from tests.support.panels import Viewer, panels_of
from tests.support.prometheus import running_prometheus
from tokenpager.render import grafana

SECONDS = 3600
FEWER_SAMPLES, FASTER, MOST_GROWTH, MOST_OF_INTERVAL = 20, 5, 2, 1 / 3

HISTOGRAMS = ("e2e_request_latency_seconds", "time_to_first_token_seconds", "request_queue_time_seconds")
COUNTERS = ("prompt_tokens_total", "generation_tokens_total", "request_success_total")
GAUGES = ("num_requests_running", "num_requests_waiting", "kv_cache_usage_perc")
PHASES = ("request_prefill_time_seconds", "request_decode_time_seconds")
METRICS = (*HISTOGRAMS, *COUNTERS, *GAUGES, *(f"{name}_{part}" for name in PHASES for part in ("sum", "count")))
RAW, RAW_P95, RECORDED = "Raw, four quantiles", "Raw, p95 only", "Recorded overview"


@dataclass(frozen=True)
class Cost:
    samples: int
    seconds: float


def raw_board(quantiles: tuple[float, ...]) -> dict:
    """The overview's charts as vLLM's example dashboard would query them. It has no SLO, status or annotation."""

    def rate(name: str) -> str:
        return f'rate(vllm:{name}{{model_name="smol"}}[$__rate_interval])'

    queries = [
        *(f"histogram_quantile({q}, sum by (le) ({rate(f'{name}_bucket')}))" for name in HISTOGRAMS for q in quantiles),
        *(f"sum({rate(f'{name}_sum')}) / sum({rate(f'{name}_count')})" for name in HISTOGRAMS + PHASES),
        *(f"sum({rate(name)})" for name in COUNTERS),
        *(f'sum(vllm:{name}{{model_name="smol"}})' for name in GAUGES),
    ]
    targets = [{"expr": query, "interval": f"{INTERVAL}s", "instant": False} for query in queries]
    panels = [{"type": "timeseries", "targets": targets}]
    return {"uid": "raw", "panels": panels, "templating": {"list": []}, "annotations": {"list": []}}


def load_once(viewer: Viewer, stats: bool) -> Cost:
    """Variables, annotations and panels, one request after another. Counting samples slows a query down."""
    requests = [*viewer.annotation_requests(), *(r for p in panels_of(viewer.dashboard) for r in viewer.requests(p))]
    samples, began = 0, time.perf_counter()
    for name in viewer.variables:
        viewer.options(name)
    for _, route, params in requests:
        data = viewer.prometheus.api(route, params | ({"stats": "all"} if stats else {}), "POST")
        samples += data["stats"]["samples"]["totalQueryableSamples"] if stats else 0
    return Cost(samples, time.perf_counter() - began)


def measure_boards(replicas: int) -> dict[str, Cost]:
    end = int(time.time()) // 60 * 60 - 60
    start, early = end - SECONDS, end - SECONDS - 120
    boards = {
        RAW: raw_board((0.5, 0.9, 0.95, 0.99)),
        RAW_P95: raw_board((0.95,)),
        "Portable overview": grafana.portable(PLAN)["overview"],
        RECORDED: grafana.recorded(PLAN)["overview"],
    }
    with running_prometheus() as prometheus:
        prometheus.load(history(replicas, range(early, end + 1, INTERVAL), METRICS))
        prometheus.record(PLAN, early, end)
        viewers = {name: Viewer(board, prometheus, start, end) for name, board in boards.items()}
        recorded = viewers[RECORDED]
        # An empty panel would be fast for the wrong reason. No alert is evaluated over the past.
        empty = [panel["title"] for panel in panels_of(recorded.dashboard) if not recorded.lines(panel)]
        assert empty == ["Firing alerts"], empty
        counted = {name: load_once(viewer, stats=True) for name, viewer in viewers.items()}
        # In turns, so that a busy moment falls on all alike. A load that takes seconds is timed only once.
        times: dict[str, list[float]] = {name: [] for name in viewers}
        for turn in range(9):
            for name, viewer in viewers.items():
                if not turn or counted[name].seconds < 1.5:
                    times[name].append(load_once(viewer, stats=False).seconds)
    return {name: Cost(counted[name].samples, statistics.median(times[name])) for name in viewers}


def bar(text: str, holds: bool) -> bool:
    print(f"{'met' if holds else 'MISSED'}: {text}", flush=True)
    return holds


def boards_report(sizes: list[int]) -> list[bool]:
    print("| Replicas | Board | Samples read | Load time |\n|---|---|---|---|")
    costs = {}
    for size in sizes:
        costs[size] = measure_boards(size)
        for name, cost in costs[size].items():
            print(f"| {size} | {name} | {cost.samples:,} | {cost.seconds * 1000:,.0f} ms |", flush=True)
    verdicts = []
    if 50 in costs:
        raw, ours = costs[50][RAW], costs[50][RECORDED]
        fewer, faster = raw.samples / ours.samples, raw.seconds / ours.seconds
        verdicts.append(bar(f"{fewer:.0f} times fewer samples at 50 replicas", fewer >= FEWER_SAMPLES))
        verdicts.append(bar(f"{faster:.1f} times faster at 50 replicas", faster >= FASTER))
    if 50 in costs and 500 in costs:
        small, large = costs[50][RECORDED], costs[500][RECORDED]
        samples, seconds = large.samples / small.samples, large.seconds / small.seconds
        text = f"from 50 to 500 replicas, {samples:.2f} times the samples and {seconds:.2f} times the time"
        verdicts.append(bar(text, max(samples, seconds) <= MOST_GROWTH))
    return verdicts


def rules_report(sizes: list[int]) -> list[bool]:
    found = measure_rules(sizes)
    print("| Replicas | Scraped series each | Recorded each | Memory | Cores | All rules | Slowest group | At worst |")
    print("|---|---|---|---|---|---|---|---|")
    for size, load in found.items():
        series = f"{load.scraped / size:,.0f} | {load.recorded / size:,.0f}"
        seconds = f"{load.all_groups:.2f} s | {max(load.groups.values()):.2f} s | {load.worst:.2f} s"
        print(f"| {size} | {series} | {load.memory / 1e6:,.0f} MB | {load.cores:.2f} | {seconds} |")
    largest = found[max(sizes)]
    print(*(f"{name}: {seconds:.2f} s" for name, seconds in largest.groups.items()), sep="\n")
    print(*(f"{seconds:.3f} s: {name}" for name, seconds in largest.slowest_rules), sep="\n")
    # Each group has the whole interval to itself, as Prometheus runs them side by side.
    share = max(largest.groups.values()) / INTERVAL
    return [bar(f"the slowest group takes {share:.0%} of its interval at {max(sizes)}", share < MOST_OF_INTERVAL)]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--replicas", type=int, nargs="+", default=[5, 50, 500])
    parser.add_argument("--only", choices=("boards", "rules"))
    options = parser.parse_args()
    reports = {"rules": rules_report, "boards": boards_report}
    verdicts = [v for name, report in reports.items() if options.only in (None, name) for v in report(options.replicas)]
    sys.exit(not all(verdicts))


if __name__ == "__main__":
    main()
