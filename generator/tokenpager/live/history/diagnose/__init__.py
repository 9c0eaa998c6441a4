"""Why was it slow? A period of Prometheus's data, compared with the time before."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from tokenpager.catalogue import load_catalogue
from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import UserError, suggest
from tokenpager.live.history.diagnose.gateways import across_layers, comparable
from tokenpager.live.history.diagnose.periods import Periods, diagnose_target
from tokenpager.live.history.diagnose.verdict import Diagnosis, Verdict
from tokenpager.live.history.store import Progress
from tokenpager.model import Finding, Target
from tokenpager.plan import Plan, make_plan
from tokenpager.promql import equals
from tokenpager.spec import parse_spec


@dataclass(frozen=True)
class Report:
    periods: Periods
    diagnoses: tuple[Diagnosis, ...]  # worst first
    problems: tuple[Finding, ...]  # with the data itself


def diagnose(
    prometheus: Prometheus,
    periods: Periods,
    plan: Plan | None = None,
    target: str | None = None,
    model: str | None = None,
    progress: Progress = lambda task, share: None,
) -> Report:
    any_job, plan = plan is None, plan or _plan_without_spec()
    targets, diagnoses, problems = _targets(plan, any_job, target, model), list[Diagnosis](), list[Finding]()
    for each in targets:
        diagnoses += (found := diagnose_target(prometheus, plan, comparable(each), any_job, periods, progress))
        if not found and not any_job and (target or not model):
            problems.append(_no_data(f"target {each.name}", [each], periods))
    if not diagnoses and any_job and target and model:
        # A page names the spec's target, which need not be a job.
        report = diagnose(prometheus, periods, model=model, progress=progress)
        evidence = f"There is no spec, and no job called {target} serves {model}, so every job that does is shown."
        ignored = Finding("target-ignored", "info", "--target", evidence, "Give --spec.")
        return replace(report, problems=(ignored, *report.problems)) if report.diagnoses else report
    if not diagnoses and not problems:
        problems.append(_no_data("any engine", targets, periods))

    diagnoses = across_layers(diagnoses, plan, prometheus)
    diagnoses = [_doubted(diagnosis) if prometheus.warnings else diagnosis for diagnosis in diagnoses]
    fix = "Figures may be too low. Run it again when every store answers, or with a shorter --period."
    problems += [Finding("incomplete-data", "warning", "Prometheus", gap, fix) for gap in prometheus.warnings]
    diagnoses.sort(key=lambda diagnosis: _urgency(diagnosis, periods.at))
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
        targets = [target for target in plan.scraped_targets if name in (None, target.name)]
        if not targets:
            subject = f"target {name} has" if name else "the spec's targets have"
            raise UserError(f"{subject} no metrics in which to find a cause; open the Synthetic checks board instead")
    of_model = (equals(plan.labels.model, model),) if model else ()
    chosen = [
        replace(target, matchers=target.matchers + of_model) if target.engine.has_model else target
        for target in targets
        if name or target.engine.has_model or model in (None, target.model, target.name)
    ]
    # The other layer tells which of the two is at fault.
    beside = {other for target in chosen for other in (*target.backends, *target.gateways)} - {t.name for t in chosen}
    return [*chosen, *(target for target in plan.scraped_targets if target.name in beside)]


def _urgency(diagnosis: Diagnosis, at: float | None) -> tuple[float, int]:
    when = diagnosis.incidents[0].rank(at)[0] if diagnosis.incidents else math.inf
    return when, get_args(Verdict).index(diagnosis.verdict)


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
