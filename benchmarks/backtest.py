"""How much faster than real time `backtest` and `report` run, and in how much memory.

python -m benchmarks.backtest [DAYSxREPLICAS ...]

Every replica repeats the healthy minutes of the recorded drill, and one replica goes through its faults once a day.
"""

import json
import resource
import subprocess
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import accumulate, pairwise
from pathlib import Path
from typing import Any

import psutil
import yaml

from tests.support.drill import recorded_drill
from tests.support.prometheus import STALE, running_prometheus
from tests.support.specs import plan_of
from tokenpager.live.history.backtest.graph import selectors
from tokenpager.live.history.backtest.stages import stages

INTERVAL, SCRAPES_A_DAY = 15, 5760
DRILL = recorded_drill()
SPEC = {"version": 1, **DRILL.spec}
HEALTHY = range(2, 14)  # scrapes of the drill
COUNTERS = ("_total", "_count", "_sum", "_bucket")


def series_that_are_read() -> list[tuple[dict[str, str], list[float]]]:
    """Loading the other nine tenths would take longer than the backtest, which never asks for them."""
    queries = {
        str(each.over("1h")) for query in stages(plan_of(SPEC), bool).stored.values() for each, _ in selectors(query)
    }
    with running_prometheus() as prometheus:
        prometheus.load(DRILL.series)
        found = (series for query in queries for series in prometheus.query(query, DRILL.phases[-1]["end"]))
        wanted = {frozenset(series.labels.items()) for series in found}
    longest = max(len(points) for _, points in DRILL.series)
    return [
        (labels, [0.0] * (longest - len(points)) + [0.0 if value is STALE else value for _, value in points])
        for labels, points in DRILL.series
        if frozenset(labels.items()) in wanted
    ]


def fleet(read: list[Any], times: range, replicas: int) -> Iterator[tuple[dict[str, str], Any]]:
    for replica in range(replicas):
        order = [HEALTHY[(index + replica) % len(HEALTHY)] for index in range(len(times))]
        faults = range(HEALTHY.stop, len(read[0][1]) - 1)
        for noon in range(SCRAPES_A_DAY // 2, len(times) - len(faults), SCRAPES_A_DAY) if replica == 0 else ():
            order[noon : noon + len(faults)] = faults
        for labels, values in read:
            own = "instance" if labels["job"] == "chat" else "probed_replica"
            if own in labels or replica == 0:
                rises = [0.0, *(after - before for before, after in pairwise(values))]
                is_counter = labels["__name__"].endswith(COUNTERS)
                chosen = accumulate(rises[at] for at in order) if is_counter else (values[at] for at in order)
                yield labels | ({own: f"replica-{replica}"} if own in labels else {}), zip(times, chosen, strict=True)


def measure(read: list[Any], days: float, replicas: int) -> None:
    end = int(time.time()) - 60
    times = range(end - int(days * SCRAPES_A_DAY) * INTERVAL, end + 1, INTERVAL)
    with running_prometheus() as prometheus, tempfile.TemporaryDirectory() as folder:
        prometheus.load(fleet(read, times, replicas))
        (spec := Path(folder, "tokenpager.yaml")).write_text(yaml.safe_dump(SPEC))
        options = ["--spec", str(spec), "--prometheus", prometheus.base_url, "--from", str(times[0]), "--to", str(end)]
        for verb in ("report", "backtest"):
            print(f"{verb}, {days:g} days of {replicas} replicas: ", end="")
            found = timed([verb, "--json", *options], prometheus.process, days, Path(folder, "out"))
            fired = Counter(alert["name"] for alert in found.get("alerts", ()))
            print(dict(fired) if verb == "backtest" else f"{len(found['incidents'])} incidents", flush=True)


def timed(arguments: list[str], server: psutil.Process, days: float, output: Path) -> Any:
    """The CPU time includes promtool's and the server's. The memory is the verb's and promtool's together."""

    def cpu_so_far() -> float:
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) + sum(server.cpu_times()[:2])

    began, before, memory = time.monotonic(), cpu_so_far(), 0
    with output.open("w") as out:
        run = psutil.Popen([sys.executable, "-m", "tokenpager", *arguments], stdout=out)
        while run.poll() is None:
            with suppress(psutil.Error):
                memory = max(memory, sum(each.memory_info().rss for each in (run, *run.children())))
            time.sleep(0.2)
    wall, cpu = time.monotonic() - began, cpu_so_far() - before
    if run.returncode:
        raise subprocess.CalledProcessError(run.returncode, run.args)
    print(
        f"{wall:.0f} s, {days * 86400 / wall:.0f} times real time; "
        f"{cpu:.0f} s of CPU, {days * 86400 / cpu:.0f} times; {memory / 2**20:.0f} MiB at most; ",
        end="",
    )
    return json.loads(output.read_text())


if __name__ == "__main__":
    read = series_that_are_read()
    print(f"{len(read)} series of each replica are read")
    for size in sys.argv[1:] or ["1x10", "1x100", "10x10"]:
        days, replicas = size.split("x")
        measure(read, float(days), int(replicas))
