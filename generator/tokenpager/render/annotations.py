"""What an alert tells the person who is paged, as Prometheus templates. A server chooses its model's name."""

import shlex

from tokenpager import names
from tokenpager.model import AlertingRule
from tokenpager.monitors.alerts import ALERTS, literal
from tokenpager.monitors.boards.view import group_variable
from tokenpager.monitors.links import runbook_url
from tokenpager.plan import Plan

_SHELL_QUOTED = "'{{ reReplaceAll `'` `'\\''` . }}'"


def annotations(alert: AlertingRule, plan: Plan) -> dict[str, str]:
    declared = ALERTS[alert.name]
    # Synthetic requests tell nothing of queues or causes.
    diagnose = declared.diagnose and alert.board != names.BOARD_SYNTHETIC
    found = {
        "summary": alert.summary,
        "value": alert.value + (_queue(alert, plan) if diagnose else ""),
        "runbook_url": literal(runbook_url(plan, alert.name, alert.labels.get(names.TARGET))),
        "dashboard_url": _dashboard_url(alert, plan),
        "confirm": _confirm_command(alert, plan) if declared.confirm else "",
        "diagnose": _diagnose_command(alert, plan) if diagnose else "",
    }
    return {name: text for name, text in found.items() if text}


def _own_matchers(alert: AlertingRule, plan: Plan) -> str:
    """Sets $own to the matchers for the alert's target, and for its model and replica if it has them."""
    narrowed = (
        f'{{{{ with $labels.{label} }}}}{{{{ $own = printf "%s,{label}=%q" $own . }}}}{{{{ end }}}}'
        for label in (*plan.labels.group_by, plan.labels.model, plan.labels.replica)
    )
    return f'{{{{ $own := `{names.TARGET}="{alert.labels[names.TARGET]}"` }}}}' + "".join(narrowed)


def _with_query(query: str, text: str) -> str:
    """`text` is left out when the query has no result. In the query, OWN stands for the alert's matchers."""
    return f"{{{{ range printf `{query.replace('OWN', '%[1]s')}` $own | query }}}}{text}{{{{ end }}}}"


def _queue(alert: AlertingRule, plan: Plan) -> str:
    """Only finished requests report their wait, so a hung engine has none to show."""
    text = _own_matchers(alert, plan)
    for signal in ("running", "waiting"):
        text += _with_query(f"sum({names.copy(signal)}{{OWN}})", f'; {{{{ printf "%.0f" .Value }}}} {signal}')
    seconds, count = (f"sum({names.per_replica(f'queue_time_{part}')}{{OWN}})" for part in ("sum", "count"))
    return text + _with_query(f"{seconds} / ({count} > 0)", "; mean queue time {{ humanizeDuration .Value }}")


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


def _confirm_command(alert: AlertingRule, plan: Plan) -> str:
    """Empty if neither the spec nor the alert holds the replica's address."""
    target = alert.labels[names.TARGET]
    if not plan.spec.targets[target].selector:
        server = f"--target {target}"
    elif plan.labels.replica == "instance":
        server = f"{{{{ with $labels.instance }}}}{_SHELL_QUOTED}{{{{ end }}}}"
    else:
        return ""
    return f"tokenpager check {server} --exercise 1 --timeout 20"


def _diagnose_command(alert: AlertingRule, plan: Plan) -> str:
    """A template cannot see when its alert began, but ALERTS_FOR_STATE has that from the second evaluation on."""
    store = f" --prometheus {literal(shlex.quote(plan.spec.prometheus.url))}" if plan.spec.prometheus else ""
    model = f"{{{{ with $labels.{plan.labels.model} }}}} --model {_SHELL_QUOTED}{{{{ end }}}}"
    began = f'min(ALERTS_FOR_STATE{{alertname="{alert.name}",OWN}}) or vector(time())'
    at = _with_query(began, ' --at {{ (toTime .Value).UTC.Format "2006-01-02T15:04:05Z" }}')
    return f"tokenpager diagnose{store} --target {alert.labels[names.TARGET]}{model}{_own_matchers(alert, plan)}{at}"
