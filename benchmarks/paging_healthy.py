"""Pages in the healthy hours of the trace-driven generator."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import ceil
from random import Random

from benchmarks import paging_trace as trace
from tests.support.promtool import Firing, firings, groups_for
from tests.support.specs import plan_of

INTERVAL = 15
# Runs of each case in one promtool process, which has a fixed cost for each rule and step.
BATCH = 18
# Scrapes slide past the evaluations, so that every run meets every lag between the two.
DRIFT_MS = 100
ERROR_SLO = {"answered": {"signal": "errors", "objective": "99.9%"}}


@dataclass(frozen=True)
class Batch:
    """One Prometheus, which watches a fleet for each case and seed."""

    offline: bool
    number: int
    size: int = BATCH

    @property
    def runs(self) -> dict[str, trace.Case]:
        seeds = range(self.number * self.size, (self.number + 1) * self.size)
        cases = trace.OFFLINE if self.offline else trace.INTERACTIVE
        return {f"{case.__name__}-{seed}": case for case in cases for seed in seeds}

    @property
    def hours(self) -> int:
        return len(self.runs) * trace.SECONDS // 3600

    @property
    def drift_ms(self) -> int:
        return DRIFT_MS if self.number % 4 in (1, 2) else -DRIFT_MS

    @property
    def times(self) -> list[float]:
        step = INTERVAL + self.drift_ms / 1000
        return [index * step for index in range(int(trace.SECONDS / step) + 1)]

    @property
    def prometheus_off(self) -> range:
        """The scrapes that it misses: every other Prometheus restarts once."""
        if self.number % 2:
            return range(0)
        random, scrapes = Random(self.number), len(self.times)
        first = random.randrange(scrapes // 4, scrapes * 3 // 4)
        return range(first, first + random.randint(2, 4))

    def series(self) -> list[trace.Series]:
        found, times = [], self.times
        for run, case in self.runs.items():
            random = Random(run)
            for number, replica in enumerate(trace.healthy_run(case, random, times)):
                losses = trace.lost_scrapes(random, len(times), self.prometheus_off)
                stored = trace.stored(replica, f"host{number}", times, *losses)
                found += [(labels | {"job": "fleet", "run": run}, values) for labels, values in stored]
        return found

    def rules(self) -> list[dict]:
        """Only the pages, and what they read."""
        targets = {"fleet": {"engine": "vllm", "selector": {"job": "fleet"}}}
        spec = {"labels": {"group_by": ["run"]}, "targets": targets, "slos": ERROR_SLO}
        plan = plan_of(spec | {"default_slos": not self.offline})
        return groups_for(plan, lambda rule: getattr(rule, "severity", "") == "page")

    def pages(self) -> list[Firing]:
        groups, off, step = self.rules(), self.prometheus_off, self.times[1]
        if off:
            groups = _restarted(groups, (off.start - 0.5) * step, (off.stop - 0.5) * step)
        # A server that never comes up must page, or quiet hours would prove nothing.
        control = ({"__name__": "up", "job": "fleet", "run": "control", "instance": "a"}, [0] * len(self.times))
        fired, _ = firings(groups, [*self.series(), control], INTERVAL, trace.SECONDS, drift_ms=self.drift_ms)
        healthy = [firing for firing in fired if firing.labels.get("run") != "control"]
        assert len(healthy) < len(fired), "the control did not page"
        return healthy


def _restarted(groups: list[dict], stopped: float, back: float) -> list[dict]:
    """promtool cannot restart, so meanwhile no rule gives a result, which also sends each alert back to its start."""
    off = f"vector(time()) >= {stopped} < {back}"
    return [g | {"rules": [r | {"expr": f"({r['expr']})\nunless on () ({off})"} for r in g["rules"]]} for g in groups]


def batches(hours: int) -> Iterator[Batch]:
    """At least that many hours, shared equally by the cases."""
    seeds = ceil(hours * 3600 / trace.SECONDS / len(trace.INTERACTIVE + trace.OFFLINE))
    for number in range(ceil(seeds / BATCH)):
        yield from (Batch(offline, number, min(seeds, BATCH)) for offline in (False, True))
