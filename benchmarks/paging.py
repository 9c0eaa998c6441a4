"""How soon the rules page, and whether they page when all is well, beside the SRE Workbook's burn-rate rules.

Run `python -m benchmarks.paging`. promtool evaluates both sets of rules on the same simulated series, without a probe.
"""

import argparse
import os
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, repeat
from random import Random
from statistics import median

from benchmarks.paging_cases import FAULT_SECONDS, FAULTS, FOUR_TIMES_SOONER, HEALTHY, HOUR, Address
from benchmarks.paging_healthy import batches
from benchmarks.paging_outages import report_outages
from tests.support.promtool import Firing, firings, groups_for
from tests.support.simulator import scraped
from tests.support.specs import plan_of
from tokenpager.model import AlertingRule

BASELINE = "WorkbookBurn"
CLEAR_WITHIN = 120
BATCH = 10  # runs of each healthy case in one promtool process


def workbook_group() -> dict:
    """Its 1h/5m rule at 99%, on errors and on queue times over 2 s. Its 6h rule needs six hours of history."""

    def rate(selector: str, window: str) -> str:
        return f"sum by (run) (rate({selector}[{window}]))"

    def errors(window: str) -> str:
        return rate('http_requests_total{status="5xx"}', window) + " / " + rate("http_requests_total", window)

    def queued(window: str) -> str:
        good, every = (rate(f'vllm:request_queue_time_seconds_bucket{{le="{le}"}}', window) for le in ("2.0", "+Inf"))
        return f"1 - {good} / {every}"

    rules = [
        {
            "alert": BASELINE,
            "expr": f"{bad('1h')} > 0.144 and {bad('5m')} > 0.144",
            "labels": {"on": bad.__name__},
        }
        for bad in (errors, queued)
    ]
    return {"name": "workbook", "rules": rules}


def pages(
    fleets: dict[str, list[Address]], interval: int, seconds: int, jitter: bool = False
) -> dict[str, list[Firing]]:
    """Every fleet is one value of a `group_by` label, so one promtool run does them all."""
    plan = plan_of(
        {
            "scrape_interval": f"{interval}s",
            "labels": {"group_by": ["run"]},
            "targets": {
                job: {"engine": "vllm", "selector": {"job": job}, "min_replicas": least}
                for job, least in (("single", 1), ("fleet", 2))
                if any((len(addresses) > 1) == (job == "fleet") for addresses in fleets.values())
            },
        }
    )
    series = []
    for run, addresses in fleets.items():
        random = Random(run)
        # When a scrape and an evaluation nearly coincide, the rules sometimes read the scrape before.
        missed = random.choice((0, 0, 0.3)) if jitter else 0
        times = [max(at - interval * (random.random() < missed), 0) for at in range(0, seconds + 1, interval)]
        for index, address in enumerate(addresses):
            job = "fleet" if len(addresses) > 1 else "single"
            series += scraped(address.servers, times, address.listed, job=job, run=run, instance=f"host{index}")
    groups = groups_for(plan, lambda rule: isinstance(rule, AlertingRule) and rule.severity == "page")
    fired, _ = firings([*groups, workbook_group()], series, interval, seconds)
    assert all("run" in firing.labels for firing in fired), fired
    return {run: [firing for firing in fired if firing.labels["run"] == run] for run in fleets}


@dataclass(frozen=True)
class Outcome:
    """Seconds, with the rules evaluated a whole interval after each scrape: the worst case."""

    first_alert: str
    paged: float
    cleared: float
    baseline: float | None


def time_faults(history: int, runs: int) -> dict[Callable, list[Outcome]]:
    interval, fleets, onsets = 15, {}, {}
    for fault in FAULTS:
        for seed in range(runs):
            run = f"{fault.__name__}-{seed}"
            onsets[run] = history + interval * (seed + 0.5) / runs
            fleets[run] = fault(Random(run), onsets[run])
    fired = pages(fleets, interval, history + FAULT_SECONDS + 420)

    def outcome(run: str) -> Outcome:
        ours = [firing for firing in fired[run] if firing.name != BASELINE]
        theirs = [firing.start for firing in fired[run] if firing.name == BASELINE]
        first = min(ours, key=lambda firing: firing.start, default=None)
        assert first and first.start > onsets[run], (run, ours)
        late = interval - onsets[run]
        cleared = max(firing.end for firing in ours) + interval + late - FAULT_SECONDS
        return Outcome(first.name, first.start + late, cleared, min(theirs) + late if theirs else None)

    return {fault: [outcome(f"{fault.__name__}-{seed}") for seed in range(runs)] for fault in FAULTS}


def _pages_in_healthy_hours(seeds: range, intervals: tuple[int, ...]) -> list[list[Firing]]:
    fleets = {f"{case.__name__}-{seed}": case(Random(f"{case.__name__}-{seed}")) for case in HEALTHY for seed in seeds}
    return [list(chain(*pages(fleets, interval, HOUR, jitter=True).values())) for interval in intervals]


def false_pages(runs: int, intervals: tuple[int, ...]) -> dict[int, list[Firing]]:
    """Each run is one healthy hour of each case."""
    batches = [range(runs)[first : first + BATCH] for first in range(0, runs, BATCH)]
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        found = list(pool.map(_pages_in_healthy_hours, batches, repeat(intervals)))
    return {interval: [firing for batch in found for firing in batch[i]] for i, interval in enumerate(intervals)}


def report_faults(history: int, runs: int) -> bool:
    print(f"\nAfter {history // 60} healthy minutes, {runs} runs of each fault; seconds as median / worst\n")
    print("| Fault | First page | Paged | All pages cleared | Workbook | Sooner by |\n|---|---|---|---|---|---|")
    passed = True
    for fault, outcomes in time_faults(history, runs).items():
        paged, cleared = [o.paged for o in outcomes], [o.cleared for o in outcomes]
        baseline = [o.baseline for o in outcomes if o.baseline is not None]
        ratio = median(baseline) / median(paged) if len(baseline) == runs else None
        cells = (
            fault.__name__.replace("_", " "),
            ", ".join(sorted({o.first_alert for o in outcomes})),
            f"{median(paged):.0f} / {max(paged):.0f}",
            f"{median(cleared):.0f} / {max(cleared):.0f}",
            f"{median(baseline):.0f} ({len(baseline)} of {runs} runs)" if baseline else "never",
            f"{ratio:.1f}x" if ratio else "",
        )
        print(f"| {' | '.join(cells)} |", flush=True)
        passed &= max(paged) <= FAULTS[fault] and max(cleared) <= CLEAR_WITHIN
        passed &= history < HOUR or fault not in FOUR_TIMES_SOONER or (ratio or 0) >= 4
    return passed


def report_healthy(runs: int, intervals: tuple[int, ...]) -> bool:
    print(f"\nHours with a page, of {runs * len(HEALTHY):,} healthy hours\n")
    print("| Scrape interval | tokenpager | Workbook |\n|---|---|---|")
    ours = []
    for interval, fired in false_pages(runs, intervals).items():
        ours += [(interval, firing) for firing in fired if firing.name != BASELINE]
        hours = [len({f.labels["run"] for f in fired if (f.name == BASELINE) == theirs}) for theirs in (False, True)]
        print(f"| {interval} s | {hours[0]} | {hours[1]} |")
    for interval, firing in ours:
        print(f"false page at {interval} s: {firing}")
    return not ours


def report_trace(hours: int) -> bool:
    watched, fired = 0, []
    for batch in batches(hours):
        watched, fired = watched + batch.hours, fired + batch.pages()
    print(f"\n{len(fired)} pages in {watched:,} healthy hours of Azure's trace", *fired, sep="\n")
    return not fired


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fault-runs", type=int, default=10, help="of each fault")
    parser.add_argument("--healthy-runs", type=int, default=100, help="hours of each healthy case")
    parser.add_argument("--intervals", type=int, nargs="+", default=(15, 30, 60), help="between those hours' scrapes")
    parser.add_argument("--trace-hours", type=int, default=1000, help="healthy hours of the second generator")
    options = parser.parse_args()
    results = []
    if options.fault_runs:
        results += [*(report_faults(history, options.fault_runs) for history in (HOUR, 300)), report_outages()]
    if options.healthy_runs:
        results.append(report_healthy(options.healthy_runs, tuple(options.intervals)))
    if options.trace_hours:
        results.append(report_trace(options.trace_hours))
    print("\nAll bars met." if all(results) else "\nA bar was missed.")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
