"""False pages in healthy hours, from each of the two generators."""

from collections.abc import Callable
from math import ceil
from random import Random

from benchmarks import paging_trace as trace
from tests.support.promtool import Firing, firings, groups_for
from tests.support.specs import plan_of
from tokenpager.model import AlertingRule

INTERVAL = 15
BATCH = 19  # runs of each case in one promtool process; odd, so that the drift alternates
# Scrapes slide past the evaluations, so that every run meets every lag between the two.
DRIFT_MS = 100
ERROR_SLO = {"answered": {"signal": "errors", "objective": "99.9%"}}
LATENCY_SLOS = {
    "queue": {"signal": "queue_time", "under": "2s", "objective": "99%"},
    "first_token": {"signal": "time_to_first_token", "under": "10s", "objective": "99%"},
}


def _restarted(groups: list[dict], stopped: float, back: float) -> list[dict]:
    """promtool cannot restart, so meanwhile no rule gives a result, which also sends each alert back to its start."""
    off = f"vector(time()) >= {stopped} < {back}"
    return [g | {"rules": [r | {"expr": f"({r['expr']})\nunless on () ({off})"} for r in g["rules"]]} for g in groups]


def trace_pages(cases: tuple[Callable, ...], seeds: range, restart: bool) -> list[Firing]:
    """One Prometheus, which watches a fleet for each case and seed."""
    slos = ERROR_SLO if set(cases) <= set(trace.OFFLINE) else ERROR_SLO | LATENCY_SLOS
    targets = {"fleet": {"engine": "vllm", "selector": {"job": "fleet"}}}
    plan = plan_of({"labels": {"group_by": ["run"]}, "targets": targets, "slos": slos})
    groups = groups_for(plan, lambda rule: isinstance(rule, AlertingRule) and rule.severity == "page")
    drift = DRIFT_MS if seeds.start % 2 else -DRIFT_MS
    step = INTERVAL + drift / 1000
    times = [index * step for index in range(int(trace.SECONDS / step) + 1)]
    off = range(0)
    if restart:
        random = Random(seeds.start)
        first = random.randrange(len(times) // 4, len(times) * 3 // 4)
        off = range(first, first + random.randint(2, 4))
        groups = _restarted(groups, (off.start - 0.5) * step, (off.stop - 0.5) * step)
    read, series = str(groups), []
    for run, case in ((f"{case.__name__}-{seed}", case) for case in cases for seed in seeds):
        random = Random(run)
        for number, replica in enumerate(trace.healthy_run(case, random, times)):
            losses = trace.lost_scrapes(random, len(times), off)
            for labels, values in trace.stored(replica, f"host{number}", times, *losses):
                if labels["__name__"].removeprefix("vllm:").removesuffix("_total") in read:
                    series.append((labels | {"job": "fleet", "run": run}, values))
    return firings(groups, series, INTERVAL, trace.SECONDS, drift_ms=drift)[0]


def trace_hours(hours: int) -> tuple[int, list[Firing]]:
    """At least that many hours, shared equally by the cases; Prometheus restarts once in every other batch."""
    cases = len(trace.INTERACTIVE + trace.OFFLINE)
    seeds = range(ceil(hours * 3600 / trace.SECONDS / cases))
    fired = []
    for number, first in enumerate(seeds[::BATCH]):
        for kind in (trace.INTERACTIVE, trace.OFFLINE):
            fired += trace_pages(kind, seeds[first : first + BATCH], restart=number % 2 == 0)
    return len(seeds) * cases * trace.SECONDS // 3600, fired
