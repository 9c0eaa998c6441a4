"""False alarms, misses and run time on constructed series: python -m benchmarks.diagnose_constructed [PERIODS]"""

import sys
import time
from collections import Counter

from tests.diagnose.constructed import END, PERIODS, Load, exported, serve
from tests.support.prometheus import running_prometheus
from tokenpager.live.history.diagnose import diagnose

UNEVEN = Load(spread=1, slots=16)
# name: (engine, load, fault)
KINDS = {
    "healthy, even sizes": ("vllm", Load(), {}),
    "healthy, long-tailed sizes": ("vllm", UNEVEN, {}),
    "healthy, long-tailed, 3 requests a minute": ("vllm", Load(rate=0.05, spread=1), {}),
    "healthy, 70% busy": ("vllm", Load(slots=3, spread=0.6), {}),
    "healthy, llama.cpp": ("llamacpp", Load(rate=0.3, spread=1, slots=4), {}),
    "outputs doubled for 10 minutes, long-tailed": ("vllm", UNEVEN, {"output": 200}),
    "overload in the last 2 minutes, long-tailed": ("vllm", UNEVEN, {"rate": 12, "since": END - 120}),
}


def accuracy(prometheus, count):
    print("| Constructed period | Periods | First cause, or verdict |\n|---|---|---|")
    for index, (name, (engine, load, fault)) in enumerate(KINDS.items()):
        for seed in range(count):
            prometheus.load(exported(serve(load, seed=seed, **fault), f"kind-{index}", engine, cluster=str(seed)))
        found = diagnose(prometheus, PERIODS, target=f"kind-{index}").diagnoses
        outcomes = Counter(each.causes[0].code if each.causes else each.verdict for each in found)
        print(f"| {name} | {len(found)} | {', '.join(f'{what} {n}' for what, n in outcomes.most_common())} |")


def scaling(prometheus):
    seconds = {}
    for replicas in (10, 100):
        for seed in range(replicas):
            prometheus.load(exported(serve(Load(rate=0.3), seed=seed), f"fleet-{replicas}", instance=str(seed)))
        started = time.process_time()
        (found,) = diagnose(prometheus, PERIODS, target=f"fleet-{replicas}").diagnoses
        seconds[replicas] = time.process_time() - started
        print(f"\n{replicas} replicas: {found.verdict}, {seconds[replicas]:.1f} CPU-seconds", end="")
    print(f"; {seconds[100] / seconds[10]:.1f} times as long for 10 times as many")


if __name__ == "__main__":
    with running_prometheus() as server:
        accuracy(server, int(sys.argv[1]) if sys.argv[1:] else 20)
        scaling(server)
