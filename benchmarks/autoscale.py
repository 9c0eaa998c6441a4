"""Simulate the generated ScaledObject beside the usual trigger, on a public trace: python -m benchmarks.autoscale

The replicas are the model in tests/capacity/fleet_model.py. Each service's hour is played three times, and the first
is not counted. The threshold is what `capacity` finds in a separate run, under the usual trigger or at a fixed size.
"""

import csv
import lzma
from functools import partial
from pathlib import Path
from statistics import fmean

from tests.capacity.fleet_model import QUEUE_SLO, Autoscaler, demand, simulate, waiting
from tests.support.prometheus import running_prometheus
from tests.support.specs import plan_of
from tokenpager.live.history.capacity import autoscale_threshold, capacity
from tokenpager.live.history.period import Window
from tokenpager.live.history.store import open_history
from tokenpager.render.kubernetes.autoscale import scaled_object

HOUR, PLAYS, LOAD_TIME, FIRST_REPLICAS, SEEDS = 3510, 3, 300, 4, (1, 2, 3)
START = 1_750_000_005


def trace(service):
    with lzma.open(Path(__file__).parent / "traces/azure-llm-2023.csv.xz", "rt") as file:
        rows = [row for row in csv.DictReader(file) if row["service"] == service]
    return [
        (play * HOUR + float(row["seconds"]), int(row["prompt_tokens"]), int(row["output_tokens"]))
        for play in range(PLAYS)
        for row in rows
    ]


def run(requests, autoscaler, seed):
    return simulate(requests, PLAYS * HOUR, autoscaler, LOAD_TIME, max(FIRST_REPLICAS, autoscaler.least), seed)


def found_limit(replicas):
    slo = {"signal": "queue_time", "under": f"{QUEUE_SLO}s", "objective": "99%"}
    plan = plan_of({"targets": {"chat": {"engine": "vllm", "selector": {"job": "chat"}}}, "slos": {"queue": slo}})
    with running_prometheus() as prometheus:
        for index, replica in enumerate(replicas):
            prometheus.load(replica.exported(str(index), START) if replica.scrapes else ())
        (found,) = capacity(
            open_history(plan, prometheus, Window(START, START + PLAYS * HOUR), lambda task, share: None)
        )
    return found.limit


def generated(threshold):
    block = {"workload": "chat", "requests_per_replica": threshold, "max_replicas": 20, "load_time": f"{LOAD_TIME}s"}
    target = {"engine": "vllm", "selector": {"namespace": "llm"}, "autoscale": block}
    plan = plan_of({"prometheus": {"url": "http://prometheus:9090"}, "targets": {"chat": target}})
    spec = scaled_object(plan, "chat", plan.spec.targets["chat"].autoscale)["spec"]
    scale_down = spec["advanced"]["horizontalPodAutoscalerConfig"]["behavior"]["scaleDown"]
    return Autoscaler(partial(demand, threshold=threshold, load_time=LOAD_TIME), threshold, scale_down=scale_down)


def score(name, requests, autoscaler):
    shares, hours, end = [], [], PLAYS * HOUR
    for seed in SEEDS:
        replicas = run(requests, autoscaler(), seed)
        waits = [wait for replica in replicas for at, wait in replica.waits if at - wait >= HOUR]
        waits += [end - request[0] for replica in replicas for request in replica.queue]
        shares.append(fmean(wait > QUEUE_SLO for wait in waits))
        hours.append(sum(max(0, min(r.stopped, end) - max(r.started, HOUR)) for r in replicas) / 3600)
    print(f"| {name} | {fmean(shares):.1%} ({min(shares):.1%} to {max(shares):.1%}) | {fmean(hours):.1f} |", flush=True)
    return fmean(hours)


def main():
    for service in ("conversation", "code"):
        requests = trace(service)
        print(f"\n{service}\n\n| Trigger | Queued over {QUEUE_SLO} s | GPU-hours |\n|---|---|---|")
        score("Waiting over 5 for each replica", requests, partial(Autoscaler, waiting, 5))
        for history, sizes in (("that trigger", (1, 20)), (f"{FIRST_REPLICAS} replicas", (FIRST_REPLICAS,) * 2)):
            limit = found_limit(run(requests, Autoscaler(waiting, 5, *sizes), seed=0))
            print(f"| From a history under {history}: {limit} | | |")
            if threshold := autoscale_threshold(limit):
                hours = score(f"Demand, at {threshold} requests a second", requests, partial(generated, threshold))
                count = int(hours * 3600 / ((PLAYS - 1) * HOUR))
                score(f"Waiting over 5, with at least {count}", requests, partial(Autoscaler, waiting, 5, count))
                score(f"Always {count} replicas", requests, partial(Autoscaler, waiting, 5, count, count))


if __name__ == "__main__":
    main()
