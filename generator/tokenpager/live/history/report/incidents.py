"""When a target let its users down. The metrics tell, so the rules need not have been installed."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from tokenpager import names
from tokenpager.live.history.attainment import Attainment, Counts
from tokenpager.live.history.counters import Model
from tokenpager.live.history.period import Window
from tokenpager.live.history.runs import joined
from tokenpager.model import Slo
from tokenpager.monitors.alerts.error_ratio import SLOW_MIN_BAD
from tokenpager.monitors.alerts.slos import TIERS
from tokenpager.promql import by, equals
from tokenpager.units import duration

Trouble = tuple[int, int, str]  # from, until, what

# Trouble that returns sooner is the same incident.
_APART = 60


@dataclass(frozen=True)
class Incident:
    target: str
    window: Window
    what: Sequence[str]
    bad_requests: float | None  # by the SLO that counted most


def incidents(attainment: Attainment, slos: Mapping[Slo, Mapping[Model, Counts]]) -> Iterator[Incident]:
    counters, grid = attainment.counters, attainment.counters.grid
    found = [*_outages(attainment), *(each for slo, counts in slos.items() for each in _burns(attainment, slo, counts))]
    found = sorted(each for each in found if each[1] > grid.window.start and each[0] < grid.window.end)
    of_requests = [counts for slo, counts in slos.items() if counts and (slo.signal.per_request or slo.signal.share_of)]
    for start, end in joined(((a, b) for a, b, _ in found), _APART):
        what = dict.fromkeys(text for at, _, text in found if start <= at <= end)
        steps = slice(grid.index(start + 1), grid.index(end) + 1)
        bad = max((sum(sum(own.bad[steps]) for own in counts.values()) for counts in of_requests), default=None)
        window = Window(max(start, grid.window.start), min(end, grid.window.end))
        yield Incident(counters.target.name, window, list(what), bad and max(bad, 0))


def _outages(attainment: Attainment) -> Iterator[Trouble]:
    counters, presence, step = attainment.counters, attainment.presence, attainment.presence.step
    target, reader = counters.target, counters.reader
    for stretches in presence.downtime.values():
        yield from ((start - step, end, "no replica") for start, end in stretches)

    if target.has("running", "progress"):
        # The window is full only once the replica has been there for that long.
        wait = max(target.prefill_allowance, 4 * step)
        window = duration(wait)
        still = (
            attainment.over("min_over_time", "running", window)
            .above(0)
            .and_(attainment.over("rate", "progress", window).equal_to(0))
        )
        samples = by("max", reader.replica, reader.series("running", "", "count_over_time", window))
        still = still.and_(samples.at_least(wait // presence.timing.interval - 1))
        if target.has("awake"):
            still = still.unless(attainment.over("min_over_time", "awake", window).equal_to(0))
        for runs in presence.runs(by("group", (), still)).values():
            yield from ((start - wait, end, "a replica hung") for start, end, _ in runs)
    paging = counters.scope.own("ALERTS", equals("alertstate", "firing"), equals(names.SEVERITY, "page"))
    for labels, runs in presence.runs(by("group", ["alertname"], paging)).items():
        yield from ((start, end + step, f"{dict(labels)['alertname']} fired") for start, end, _ in runs)


def _burns(attainment: Attainment, slo: Slo, counts: Mapping[Model, Counts]) -> Iterator[Trouble]:
    """Steps that spent the budget at the rate that pages, if they hold enough bad requests for a page."""
    grid, threshold = attainment.counters.grid, float(TIERS[0].threshold(slo))
    for own in counts.values():
        bad = [all_bad - down for all_bad, down in zip(own.bad, own.no_replica, strict=True)]
        steps = (step for step, count in enumerate(bad) if count > max(threshold * own.events[step], 0.5))
        for first, last in joined(((step, step) for step in steps), within=2):
            if sum(bad[first : last + 1]) > SLOW_MIN_BAD - 0.5:
                window = grid.between(range(first, last + 1))
                yield int(window.start), round(window.end), f"missed the SLO {slo.name}"
