"""The alerts, by topic, each beside its runbook and the recording rules that it reads."""

from collections.abc import Iterator
from dataclasses import replace

from tokenpager.model import AlertingRule
from tokenpager.monitors.alerts import (
    backlogs,
    blind_spots,
    failures,
    gpus,
    partial_stalls,
    pipeline,
    pressure,
    replicas,
    restarts,
    silence,
    slos,
    slow_decoding,
    stalls,
)
from tokenpager.monitors.alerts.definition import ALERTS, Outage, literal, outage_pages
from tokenpager.monitors.scope import Scope
from tokenpager.plan import Plan

# Importing a topic declares its alerts.
TOPICS = (
    backlogs,
    blind_spots,
    failures,
    gpus,
    partial_stalls,
    pipeline,
    pressure,
    replicas,
    restarts,
    silence,
    slos,
    slow_decoding,
    stalls,
)

__all__ = ["ALERTS", "Outage", "alerting_rules", "check_thresholds", "left_out", "literal", "outage_pages"]


def alerting_rules(plan: Plan, group: str, scope: Scope | None = None) -> Iterator[AlertingRule]:
    """With the spec's overrides."""
    for name, alert in sorted(ALERTS.items()):
        override = plan.spec.alerts.get(name)
        if alert.group != group or (override and not override.enabled) or (scope and alert.lacking(scope.target)):
            continue
        for condition in alert.conditions(scope or plan):
            rule = AlertingRule(
                name, (override and override.severity) or alert.severity, board=alert.board, **vars(condition)
            )
            yield replace(rule, for_=override.for_) if override and override.for_ is not None else rule


def left_out(plan: Plan) -> list[str]:
    """A note for each alert that some targets cannot have, with the reason."""
    alerts: dict[tuple[str, str], dict[str, None]] = {}
    for target in plan.targets:
        for name, alert in sorted(ALERTS.items()):
            for signal in alert.lacking(target)[:1]:
                reason = f"{signal}: {target.engine.why_lacking(signal)}"
                alerts.setdefault((target.engine.title, reason), {})[name] = None
    return [
        f"{title} gets no {' or '.join(listed)}, for lack of {reason}" for (title, reason), listed in alerts.items()
    ]


def check_thresholds(plan: Plan) -> None:
    having = sorted(name for name, alert in ALERTS.items() if alert.threshold is not None)
    for name, override in plan.spec.alerts.items():
        if override.threshold is not None and name not in having:
            problem = f"threshold: only {' and '.join(having)} have one; remove it"
            raise plan.document.error(("alerts", name, "threshold"), problem)
