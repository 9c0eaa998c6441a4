"""The alerts, by topic, each beside its runbook and the recording rules that it reads."""

from collections.abc import Iterator
from dataclasses import replace

from tokenpager import names
from tokenpager.model import AlertingRule
from tokenpager.monitors.alerts import (
    backlogs,
    blind_spots,
    corruption,
    counters,
    failures,
    gateways,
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
    synthetic,
)
from tokenpager.monitors.alerts.definition import ALERTS, Outage, literal, outage_pages
from tokenpager.monitors.alerts.layers import unless_other_layer
from tokenpager.monitors.scope import Scope
from tokenpager.plan import Plan
from tokenpager.plan.policy import alerting_sections

# Importing a topic declares its alerts.
TOPICS = (
    backlogs,
    blind_spots,
    corruption,
    counters,
    failures,
    gateways,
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
    synthetic,
)

__all__ = ["ALERTS", "Outage", "alerting_rules", "check_thresholds", "left_out", "literal", "outage_pages"]


def alerting_rules(plan: Plan, group: str, scope: Scope | None = None) -> Iterator[AlertingRule]:
    """With the spec's overrides."""
    policy = plan.policy(scope.target.name if scope else None)
    for name, alert in sorted(ALERTS.items()):
        override = policy.override(name)
        if alert.group != group or not override.enabled:
            continue
        if scope and (alert.lacking(scope.target) or not alert.concerns(scope)):
            continue
        severity = "ticket" if policy.tickets_only else override.severity or alert.severity
        board = names.BOARD_SYNTHETIC if scope and scope.target.is_synthetic else alert.board
        for condition in alert.conditions(scope or plan):
            condition = unless_other_layer(scope, alert, condition) if scope else condition
            labels = {names.TARGET: scope.target.name, **condition.labels} if scope else condition.labels
            for_ = condition.for_ if override.for_ is None else override.for_
            yield AlertingRule(name, severity, board=board, **vars(replace(condition, labels=labels, for_=for_)))


def left_out(plan: Plan) -> list[str]:
    """A note for each alert that some targets cannot have, with the reason."""
    alerts: dict[tuple[str, str], dict[str, None]] = {}
    for target in plan.targets:
        for name, alert in sorted(ALERTS.items()):
            if (lacking := alert.lacking(target)) and alert.concerns(Scope(plan, target)):
                signal = lacking[0]
                reason = f"{signal}: {target.engine.why_lacking(signal)}"
                alerts.setdefault((target.engine.title, reason), {})[name] = None
    return [
        f"{title} gets no {' or '.join(listed)} alert, as it lacks the signal {reason}"
        for (title, reason), listed in alerts.items()
    ]


def check_thresholds(plan: Plan) -> None:
    having = sorted(name for name, alert in ALERTS.items() if alert.threshold is not None)
    for key, section in alerting_sections(plan.spec):
        for name, override in section.alerts.items():
            if key and ALERTS[name].group in ("gpus", "pipeline"):
                problem = f"{name}: this alert belongs to no target; move it to the top-level `alerts`"
                raise plan.document.error((*key, "alerts", name), problem)
            if override.threshold is not None and name not in having:
                problem = f"threshold: only {' and '.join(having)} have one; remove it"
                raise plan.document.error((*key, "alerts", name, "threshold"), problem)
