"""Prometheus rule files, and the runbooks that their alerts link to."""

import json
from collections.abc import Callable
from importlib.resources import files as package_files
from typing import Any

from tokenpager import names
from tokenpager.model import Alert, Recording, RuleGroup
from tokenpager.monitors import each_rule_file
from tokenpager.monitors.boards.view import group_variable
from tokenpager.names import AlertName
from tokenpager.plan import Plan
from tokenpager.render.yamltext import dump
from tokenpager.units import duration

_WORTH_DIAGNOSING = (
    *(page for page in names.MODEL_PAGES if page != AlertName.MODEL_VANISHED),
    AlertName.SLO_BURN_SLOW,
    AlertName.KV_CACHE_FULL,
    AlertName.PREEMPTIONS_HIGH,
)


def files(plan: Plan, progress: Callable[[int], object] = lambda _: None) -> dict[str, str]:
    """`progress` is told how many rule files are done. Each target has one."""
    rules = {}
    for stem, groups in each_rule_file(plan):
        rules[f"alerts/{stem}.yml"] = dump({"groups": [group_data(group, plan) for group in groups]})
        progress(len(rules))
    folder = package_files("tokenpager.monitors") / "runbooks"
    runbooks = {f"alerts/runbooks/{file.name}": file.read_text(encoding="utf-8") for file in folder.iterdir()}
    return rules | runbooks


def group_data(group: RuleGroup, plan: Plan) -> dict[str, Any]:
    rules = [_alert(rule, plan) if isinstance(rule, Alert) else _recording(rule) for rule in group.rules]
    return {"name": group.name, "interval": duration(group.interval), "rules": rules}


def literal(text: str) -> str:
    """Text that stays itself inside a Go template, and past vmalert's %{ENV} expansion."""
    if "{" not in text:
        return text
    return "{{ " + json.dumps(text, ensure_ascii=False).replace("{", "\\x7b").replace("}", "\\x7d") + " }}"


def _recording(rule: Recording) -> dict[str, Any]:
    return {"record": rule.name, "expr": rule.expr.pretty()} | ({"labels": dict(rule.labels)} if rule.labels else {})


def _alert(alert: Alert, plan: Plan) -> dict[str, Any]:
    alerting = plan.spec.alerting
    labels = {
        names.SEVERITY: getattr(alerting.severity, alert.urgency),
        **alert.labels,
        **dict(sorted(alerting.labels.items())),
    }
    runbooks = alerting.runbook_url or f"http://localhost:{plan.spec.stack.ports.prometheus}/user"
    annotations = {
        "summary": alert.summary,
        "value": alert.value,
        "runbook_url": f"{literal(runbooks)}/{alert.name}.md",
        "dashboard_url": _dashboard_url(alert, plan),
    }
    if alert.name in _WORTH_DIAGNOSING:
        annotations["diagnose"] = _diagnose_command(alert, plan)
    return {
        "alert": alert.name.value,
        "expr": alert.expr.pretty(),
        **({"for": duration(alert.hold)} if alert.hold else {}),
        **({"keep_firing_for": duration(alert.linger)} if alert.linger else {}),
        "labels": {name: literal(value) for name, value in labels.items()},
        "annotations": annotations,
    }


def _dashboard_url(alert: Alert, plan: Plan) -> str:
    grafana = plan.spec.alerting.grafana_url or f"http://localhost:{plan.spec.stack.ports.grafana}"
    url = f"{literal(grafana)}/d/{alert.board}"
    if names.TARGET not in alert.labels:
        return url
    variables = {"model": plan.labels.model} | {group_variable(label): label for label in plan.labels.group_by}
    return f"{url}?var-target={alert.labels[names.TARGET]}" + "".join(
        f"{{{{ with $labels.{label} }}}}&var-{variable}={{{{ . | urlquery }}}}{{{{ end }}}}"
        for variable, label in variables.items()
    )


def _diagnose_command(alert: Alert, plan: Plan) -> str:
    """Someone will paste this into a shell, and a server chose the model's name."""
    quoted = "'{{ reReplaceAll `'` `'\\''` . }}'"
    model = f"{{{{ with $labels.{plan.labels.model} }}}} --model {quoted}{{{{ end }}}}"
    return f"tokenpager diagnose --target {alert.labels[names.TARGET]}{model}"
