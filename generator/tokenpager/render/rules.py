"""Prometheus rule files."""

from collections.abc import Callable
from typing import Any

from tokenpager import names
from tokenpager.model import AlertingRule, RecordingRule, RuleGroup
from tokenpager.monitors import each_rule_file
from tokenpager.monitors.alerts import ALERTS, literal
from tokenpager.monitors.boards.view import group_variable
from tokenpager.monitors.links import runbook_url
from tokenpager.plan import Plan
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
    alerting = plan.spec.alerting
    labels = {
        names.SEVERITY: getattr(alerting.severity, alert.severity),
        **alert.labels,
        **dict(sorted(alerting.labels.items())),
    }
    annotations = {
        "summary": alert.summary,
        "value": alert.value,
        "runbook_url": literal(runbook_url(plan, alert.name)),
        "dashboard_url": _dashboard_url(alert, plan),
    }
    if ALERTS[alert.name].diagnose:
        annotations["diagnose"] = _diagnose_command(alert, plan)
    return {
        "alert": alert.name,
        "expr": alert.expr.pretty(),
        **({"for": duration(alert.for_)} if alert.for_ else {}),
        **({"keep_firing_for": duration(alert.keep_firing_for)} if alert.keep_firing_for else {}),
        "labels": {name: literal(value) for name, value in labels.items()},
        "annotations": annotations,
    }


def _dashboard_url(alert: AlertingRule, plan: Plan) -> str:
    grafana = plan.spec.alerting.grafana_url or f"http://localhost:{plan.spec.stack.ports.grafana}"
    url = f"{literal(grafana)}/d/{alert.board}"
    if names.TARGET not in alert.labels:
        return url
    variables = {"model": plan.labels.model} | {group_variable(label): label for label in plan.labels.group_by}
    return f"{url}?var-target={alert.labels[names.TARGET]}" + "".join(
        f"{{{{ with $labels.{label} }}}}&var-{variable}={{{{ . | urlquery }}}}{{{{ end }}}}"
        for variable, label in variables.items()
    )


def _diagnose_command(alert: AlertingRule, plan: Plan) -> str:
    """Someone will paste this into a shell, and a server chose the model's name."""
    quoted = "'{{ reReplaceAll `'` `'\\''` . }}'"
    model = f"{{{{ with $labels.{plan.labels.model} }}}} --model {quoted}{{{{ end }}}}"
    return f"tokenpager diagnose --target {alert.labels[names.TARGET]}{model}"
