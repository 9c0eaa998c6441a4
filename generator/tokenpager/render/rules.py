"""Prometheus rule files."""

from collections.abc import Callable
from typing import Any

from tokenpager import names
from tokenpager.model import AlertingRule, RecordingRule, RuleGroup
from tokenpager.monitors import each_rule_file
from tokenpager.monitors.alerts import literal
from tokenpager.plan import Plan
from tokenpager.render.annotations import annotations
from tokenpager.render.yamltext import dump
from tokenpager.units import duration


def files(plan: Plan, progress: Callable[[int], object] = lambda _: None) -> dict[str, str]:
    """`progress` is told how many rule files are done. Each target has one."""
    rules = {}
    for stem, groups in each_rule_file(plan):
        rules[f"alerts/{stem}.yml"] = dump({"groups": [group_data(group, plan) for group in groups]})
        progress(len(rules))
    return rules


def group_data(group: RuleGroup, plan: Plan) -> dict[str, Any]:
    rules = [_alert(rule, plan) if isinstance(rule, AlertingRule) else _recording(rule) for rule in group.rules]
    return {"name": group.name, "interval": duration(group.interval), "rules": rules}


def _recording(rule: RecordingRule) -> dict[str, Any]:
    return {"record": rule.name, "expr": rule.expr.pretty()} | ({"labels": dict(rule.labels)} if rule.labels else {})


def _alert(alert: AlertingRule, plan: Plan) -> dict[str, Any]:
    labels = {
        names.SEVERITY: getattr(plan.spec.alerting.severity, alert.severity),
        **alert.labels,
        **dict(sorted(plan.policy(alert.labels.get(names.TARGET)).labels.items())),
    }
    return {
        "alert": alert.name,
        "expr": alert.expr.pretty(),
        **({"for": duration(alert.for_)} if alert.for_ else {}),
        **({"keep_firing_for": duration(alert.keep_firing_for)} if alert.keep_firing_for else {}),
        "labels": {name: literal(value) for name, value in labels.items()},
        "annotations": annotations(alert, plan),
    }
