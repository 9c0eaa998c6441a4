"""Trouble that the requests which finished cannot show: hangs, absence and errors."""

from collections.abc import Iterator
from dataclasses import dataclass

from tokenpager.live.history.diagnose import words
from tokenpager.live.history.diagnose.cells import MISSED_SCRAPES, runs
from tokenpager.live.history.diagnose.slowdown import Yardstick, find_rise
from tokenpager.live.history.diagnose.stalls import SHORTEST, find_stalls
from tokenpager.live.history.diagnose.timeline import REPLICAS, SECONDS, Stretch, Subject

_FAILING = 0.02  # the least rise in the share of errors


@dataclass(frozen=True)
class Outage:
    code: str
    cells: range
    reach: float  # the share of traffic that it hit
    evidence: str
    replicas: tuple[str, ...] = ()


def find_outages(subject: Subject, before: Stretch) -> list[Outage]:
    absences = () if subject.scales_to_zero else _absences(subject, before)
    return [*_stall(subject, before), *absences, *_errors(subject, before)]


def _stall(subject: Subject, before: Stretch) -> Iterator[Outage]:
    stalls = sorted(find_stalls(subject, before), key=lambda stall: -len(stall.cells))
    if not stalls:
        return
    longest, names = stalls[0], tuple(dict.fromkeys(stall.replica for stall in stalls))
    ongoing = "" if any(subject.replicas[longest.replica][REPLICAS][longest.cells.stop :]) else ", the end of its data"
    others = f" It also happened on {words.some(names[1:])}." if names[1:] else ""
    when = words.span(subject.grid.window(longest.cells))
    evidence = f"{longest.replica} made no progress {when}{ongoing}, {longest.sign}.{others}"
    yield Outage("stalled", longest.cells, min(1, len(names) / (before.level(REPLICAS) or 1)), evidence, names)


def _absences(subject: Subject, before: Stretch) -> Iterator[Outage]:
    """No replica reported, and the counters did not catch up afterwards as they do when only scraping fails."""
    grid, present = subject.grid, subject.fleet[REPLICAS]
    first = next((cell for cell, there in enumerate(present) if there), len(present))
    usual = before.ratio("progress", SECONDS) or 0
    for run in runs(cell for cell in grid.period if cell > first and not present[cell]):
        length = len(run) * grid.step
        kept_working = before.during(run).total("progress") > usual * length / 5
        if length >= SHORTEST and len(run) > MISSED_SCRAPES and not kept_working:
            evidence = f"No replica reported {words.span(grid.window(run))} ({words.seconds(length)})."
            came_back = any(r.at in grid.ends[run.stop - 1 : run.stop + 2] for r in subject.restarts)
            yield Outage("restart" if came_back else "not-reporting", run, 1, evidence)


def _errors(subject: Subject, before: Stretch) -> Iterator[Outage]:
    period = before.during(subject.grid.period)
    usual = before.ratio("errors", "responses") or 0
    yardstick = Yardstick("errors", "responses", _FAILING, max(usual, _FAILING) ** 0.5, 10)
    found = find_rise(before, period, yardstick, sure=4)
    # Failing all along is no healthier than starting to.
    found = found or (period if (period.ratio("errors", "responses") or 0) > 0.05 else None)
    if found and (errors := found.total("errors")) >= 5:
        cells = range(found.cells[0], found.cells[-1] + 1)
        share = min(1, found.ratio("errors", "responses") or 1)
        evidence = (
            f"{words.figure(errors)} requests failed {words.span(subject.grid.window(cells))}: "
            f"{words.share(share)} of all, against {words.share(usual)} in the baseline."
        )
        yield Outage("errors", cells, share, evidence)
