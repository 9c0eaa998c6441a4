"""Which period is explained, and reading a long one in parts, so that it is seen as closely as a short one."""

import math
from dataclasses import dataclass, replace

from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import UserError
from tokenpager.live.history import words
from tokenpager.live.history.diagnose.incidents import Incident
from tokenpager.live.history.diagnose.verdict import Diagnosis, in_order, judge
from tokenpager.live.history.fleets import read_fleets
from tokenpager.live.history.period import Window, rfc3339, written
from tokenpager.live.history.reader import Reader
from tokenpager.live.history.samples import REPLICAS, SECONDS, Samples, Steps
from tokenpager.live.history.store import Progress
from tokenpager.model import Target
from tokenpager.plan import Plan

PERIOD = 30 * 60
BASELINE = 60 * 60
_PART = 6 * 3600
_OVERLAP = 600  # so that an incident on the border between two parts is whole in one of them
_BASELINE_SLICES = 12


@dataclass(frozen=True)
class Periods:
    period: Window
    baseline: Window
    at: float | None = None  # when the alert started


def choose(
    now: float,
    *,
    at: float | None = None,
    end: float | None = None,
    length: float = PERIOD,
    baseline_end: float | None = None,
    baseline_length: float = BASELINE,
) -> Periods:
    """An alert starts after its trouble does, so `at` is the middle of the period, which stops short at `now`."""
    if at is not None and end is not None:
        raise UserError("--at and --end both place the period; give one of them")
    for flag, moment in (("--at", at), ("--end", end)):
        # A minute allows for clocks that differ.
        if moment is not None and moment > now + 60:
            raise UserError(f"{flag} {rfc3339(moment)} is in the future (it is {rfc3339(now)}); check its time zone")
    last = at + length / 2 if at is not None else now if end is None else end
    first = math.ceil(min(last - length, now - 10))
    before = first if baseline_end is None else math.floor(baseline_end)
    if before > first:
        raise UserError(f"--baseline-end must not be after the period's start, {rfc3339(first)}; give an earlier time")
    return Periods(Window(first, math.ceil(min(last, now))), Window(before - baseline_length, before), at)


@dataclass
class _SoFar:
    """One fleet over the parts that have been read. Only one part's signals are kept."""

    best: Diagnosis
    incidents: list[Incident]
    finished: float = 0
    covered: float = 0  # seconds with data


def diagnose_target(
    prometheus: Prometheus, plan: Plan, target: Target, any_job: bool, periods: Periods, progress: Progress
) -> list[Diagnosis]:
    whole, baseline, seen = periods.period, _slices(periods.baseline), dict[str, _SoFar]()
    step = next((step for step in (1, 5) if step >= max(whole.seconds / 240, periods.baseline.seconds / 720)), 15)
    count = math.ceil(whole.seconds / _PART)
    for index in range(count):
        if count > 1:
            progress(f"Reading {target.engine.title if any_job else target.name}", index / count)
        end = whole.end - (count - 1 - index) * _PART
        part = Window(max(whole.start, end - _PART - _OVERLAP), end)
        reader = Reader(prometheus, plan, target, Steps.over(part, step, baseline), any_job)
        for fleet in read_fleets(reader.fitted(part, baseline)):
            found, steps = judge(fleet, periods.at, is_last=end == whole.end), fleet.steps
            if fleet.title not in seen and not Samples(fleet.signals, steps.baseline).total(REPLICAS):
                # Later parts compare it with its first data, and so notice if it vanishes.
                first = next(at for at, there in zip(steps.times, fleet.signals[REPLICAS], strict=True) if there)
                baseline.append(Window(first, first + min(periods.baseline.seconds, _PART)))
            so_far = seen.setdefault(fleet.title, _SoFar(found, []))
            new = Samples(fleet.signals, steps.between(max(whole.start, end - _PART), end))
            so_far.finished += new.finished
            so_far.covered += new.total(SECONDS)
            so_far.best = min(found, so_far.best, key=lambda diagnosis: _rank(diagnosis, periods.at))
            so_far.incidents = _joined(so_far.incidents, list(found.incidents), periods.at)
    return [_whole(so_far, periods) for so_far in seen.values()]


def _slices(baseline: Window) -> list[Window]:
    """A long baseline is sampled evenly."""
    if baseline.seconds <= _PART:
        return [baseline]
    ends = (baseline.end - index * baseline.seconds / _BASELINE_SLICES for index in range(_BASELINE_SLICES))
    return [Window(end - _PART / _BASELINE_SLICES, end) for end in ends]


def _rank(diagnosis: Diagnosis, at: float | None) -> tuple[float, ...]:
    return diagnosis.incidents[0].rank(at) if diagnosis.incidents else (math.inf, diagnosis.verdict != "healthy")


def _joined(earlier: list[Incident], later: list[Incident], at: float | None) -> list[Incident]:
    """An incident that two parts show becomes one."""
    for index, new in enumerate(later):
        for old in earlier:
            same = old.verdict == new.verdict and (old.verdict == "slow" or old.causes[0].code == new.causes[0].code)
            if same and old.window.start < new.window.end and new.window.start < old.window.end:
                window = Window(min(old.window.start, new.window.start), max(old.window.end, new.window.end))
                told = min(new, old, key=lambda incident: incident.rank(at))
                later[index] = replace(told, window=window, ongoing=new.ongoing)
                earlier.remove(old)
                break
    return earlier + later


def _whole(so_far: _SoFar, periods: Periods) -> Diagnosis:
    best, whole, at, notes = so_far.best, periods.period, periods.at, []
    incidents = in_order(so_far.incidents, at)
    if incidents:
        # The summary and the charts belong to the part's own first incident, which may since have been extended.
        first = next((each for each in incidents if each.causes is best.causes), incidents[0])
        incidents = (first, *sorted((i for i in incidents if i is not first), key=lambda i: i.window.start))
        best = replace(best, verdict=first.verdict, summary=first.summary)
        if at is not None and not first.explains(at):
            notes.append(f"Nothing stands out at {written(at)}, the time given with --at.")
    if whole.seconds > _PART:
        shown = best.fleet.steps.window(best.fleet.steps.period)
        finished = f"{so_far.finished:,.0f} {best.fleet.unit} finished in the whole period, and all of it was searched"
        notes.append(f"{finished}. The figures, notes and charts here are of its part from {shown}.")
    if so_far.covered < 0.9 * whole.seconds:
        share = words.share(so_far.covered / whole.seconds)
        notes.append(f"There is data for only {share} of the period, and nothing is known about the rest.")
    if periods.baseline.seconds > _PART:
        notes.append(f"The baseline was sampled in {_BASELINE_SLICES} evenly spread half hours.")
    return replace(best, incidents=incidents, notes=(*notes, *best.notes))
