"""Why was it slow? A period of Prometheus's data, compared with the time before."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import get_args

from tokenpager.clients.prometheus import Prometheus
from tokenpager.live.history.diagnose import words
from tokenpager.live.history.diagnose.fetching import Fetcher
from tokenpager.live.history.diagnose.period import Periods
from tokenpager.live.history.diagnose.reading import read
from tokenpager.live.history.diagnose.scopes import Scope, scopes
from tokenpager.live.history.diagnose.timeline import Subject
from tokenpager.live.history.diagnose.verdict import Diagnosis, Verdict, judge
from tokenpager.model import Finding
from tokenpager.plan import Plan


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
) -> Report:
    fetcher, subjects, problems = Fetcher(prometheus), list[Subject](), list[Finding]()
    for scope in scopes(plan, target, model):
        found = read(fetcher, scope, periods)
        subjects += found
        if not found and scope.target and (target or not model):
            problems.append(_no_data(f"target {scope.target}", [scope], periods))
    if not subjects and not plan and target and model:
        # A page names the spec's target, which need not be a job.
        subjects = [subject for scope in scopes(None, None, model) for subject in read(fetcher, scope, periods)]
        evidence = f"There is no spec, and no job called {target} serves {model}, so every job that does is shown."
        problems += [Finding("target-ignored", "info", "--target", evidence, "Give --spec.")] if subjects else []
    if not subjects and not problems:
        problems.append(_no_data("any engine", scopes(plan, target, model), periods))

    diagnoses = [judge(subject) for subject in subjects]
    if gaps := [*prometheus.warnings, *fetcher.failures]:
        fix = "Figures may be too low. Run it again when every store answers, or with a shorter --period."
        problems += [Finding("incomplete-data", "warning", "Prometheus", gap, fix) for gap in gaps]
        diagnoses = [_doubted(diagnosis) for diagnosis in diagnoses]
    diagnoses.sort(key=lambda diagnosis: get_args(Verdict).index(diagnosis.verdict))
    return Report(periods, tuple(diagnoses), tuple(problems))


def _doubted(diagnosis: Diagnosis) -> Diagnosis:
    if diagnosis.verdict != "healthy":
        return diagnosis
    summary = f"Prometheus's answers were incomplete. In what it did return: {diagnosis.summary}"
    return replace(diagnosis, verdict="not enough data", summary=summary, headroom=None)


def _no_data(subject: str, searched: Sequence[Scope], periods: Periods) -> Finding:
    matchers = ", ".join(dict.fromkeys(str(matcher) for scope in searched for matcher in scope.matchers))
    evidence = (
        f"Not enough data: Prometheus has no engine series{f' with {matchers}' if matchers else ''} "
        f"in the baseline or the period, {words.dated(periods.period)}."
    )
    fix = "Check the time, --target and --model. `tokenpager check` tells why a server's metrics are missing."
    return Finding("no-data", "warning", subject, evidence, fix)
