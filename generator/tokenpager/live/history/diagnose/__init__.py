"""Why was it slow? A period of Prometheus's data, compared with the time before."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from tokenpager.catalogue import load_catalogue
from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import UserError, suggest
from tokenpager.live.history.diagnose.verdict import Diagnosis, Verdict, judge
from tokenpager.live.history.fleets import Fleet, read_fleets
from tokenpager.live.history.period import Window, rfc3339
from tokenpager.live.history.reader import Reader
from tokenpager.live.history.samples import Steps
from tokenpager.model import Finding, Target
from tokenpager.plan import Plan, make_plan
from tokenpager.promql import equals
from tokenpager.spec import parse_spec

PERIOD = 30 * 60
BASELINE = 60 * 60
_STEPS = (1, 5, 15, 30, 60, 120, 300, 600, 1800)


@dataclass(frozen=True)
class Periods:
    period: Window
    baseline: Window


@dataclass(frozen=True)
class Report:
    periods: Periods
    diagnoses: tuple[Diagnosis, ...]  # worst first
    problems: tuple[Finding, ...]  # with the data itself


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
    return Periods(Window(first, math.ceil(min(last, now))), Window(before - baseline_length, before))


def diagnose(
    prometheus: Prometheus,
    periods: Periods,
    plan: Plan | None = None,
    target: str | None = None,
    model: str | None = None,
) -> Report:
    any_job, plan = plan is None, plan or _plan_without_spec()
    targets, fleets, problems = _targets(plan, any_job, target, model), list[Fleet](), list[Finding]()
    for each in targets:
        fleets += (found := _read(prometheus, plan, each, any_job, periods))
        if not found and not any_job and (target or not model):
            problems.append(_no_data(f"target {each.name}", [each], periods))
    if not fleets and any_job and target and model:
        # A page names the spec's target, which need not be a job.
        report = diagnose(prometheus, periods, model=model)
        evidence = f"There is no spec, and no job called {target} serves {model}, so every job that does is shown."
        ignored = Finding("target-ignored", "info", "--target", evidence, "Give --spec.")
        return replace(report, problems=(ignored, *report.problems)) if report.diagnoses else report
    if not fleets and not problems:
        problems.append(_no_data("any engine", targets, periods))

    diagnoses = [_doubted(judge(fleet)) if prometheus.warnings else judge(fleet) for fleet in fleets]
    fix = "Figures may be too low. Run it again when every store answers, or with a shorter --period."
    problems += [Finding("incomplete-data", "warning", "Prometheus", gap, fix) for gap in prometheus.warnings]
    diagnoses.sort(key=lambda diagnosis: get_args(Verdict).index(diagnosis.verdict))
    return Report(periods, tuple(diagnoses), tuple(problems))


def _plan_without_spec() -> Plan:
    targets = (f"{name}: {{engine: {name}, selector: {{job: {name}}}}}" for name in load_catalogue().engines)
    return make_plan(parse_spec(f"{{version: 1, labels: {{group_by: [cluster]}}, targets: {{{', '.join(targets)}}}}}"))


def _targets(plan: Plan, any_job: bool, name: str | None, model: str | None) -> list[Target]:
    if any_job:
        job = (equals("job", name),) if name else ()
        targets = [replace(target, matchers=job, slos=()) for target in plan.targets]
    elif name and name not in plan.spec.targets:
        raise UserError(f"--target {name} is not in the spec; {suggest(name, plan.spec.targets)}")
    else:
        targets = [target for target in plan.targets if name in (None, target.name)]
    of_model = (equals(plan.labels.model, model),) if model else ()
    return [
        replace(target, matchers=target.matchers + of_model) if target.engine.has_model else target
        for target in targets
        if name or target.engine.has_model or model in (None, target.model, target.name)
    ]


def _read(prometheus: Prometheus, plan: Plan, target: Target, any_job: bool, periods: Periods) -> list[Fleet]:
    least = max(periods.period.seconds / 240, periods.baseline.seconds / 720)
    step = next((step for step in _STEPS if step >= least), math.ceil(least))
    reader = Reader(prometheus, plan, target, Steps.over(periods.period, step, [periods.baseline]), any_job)
    return read_fleets(reader.fitted(periods.period, [periods.baseline]))


def _doubted(diagnosis: Diagnosis) -> Diagnosis:
    if diagnosis.verdict != "healthy":
        return diagnosis
    summary = f"Prometheus's answers were incomplete. In what it did return: {diagnosis.summary}"
    return replace(diagnosis, verdict="not enough data", summary=summary, headroom=None)


def _no_data(subject: str, searched: Sequence[Target], periods: Periods) -> Finding:
    matchers = ", ".join(dict.fromkeys(str(matcher) for target in searched for matcher in target.matchers))
    evidence = (
        f"Not enough data: Prometheus has no engine series{f' with {matchers}' if matchers else ''} "
        f"in the baseline or the period, {periods.period}."
    )
    fix = "Check the time, --target and --model. `tokenpager check` tells why a server's metrics are missing."
    return Finding("no-data", "warning", subject, evidence, fix)
