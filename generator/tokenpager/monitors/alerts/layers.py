"""One fault gives one page, from the layer at fault: a gateway or the engines behind it."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors.alerts.definition import ALERTS, Alert, Condition, Outage, outage_pages
from tokenpager.monitors.scope import Scope
from tokenpager.promql import Expr, Selector, any_of, by, call, equals, one_of, select

# The routers admit a backend again after two health checks, a minute apart.
READMISSION = "3m"
HIDDEN_WINDOW = "5m"
# A gateway hides failures while at most this share of its responses are errors.
_SEEN_BY_CLIENTS = Decimal("0.01")
_OUTAGE = "outage"


def symptoms(*kinds: Outage) -> list[str]:
    """The pages of a gateway that an outage behind it raises too. Its own absence is not among them."""
    alerts = (ALERTS[name] for name in outage_pages(*kinds))
    return [alert.name for alert in alerts if "gateway" in alert.kinds and not alert.whole_target]


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    target = scope.target
    if target.backends:
        for kind in Outage:
            yield scope.record(names.GATEWAY_BACKENDS_PAGING, _backends_paging(scope, kind), outage=kind.name.lower())
    if target.has("errors", "responses", "gateway_failed_attempts"):
        yield scope.record(names.GATEWAY_HIDDEN_FAILURES, _hidden_failures(scope))
    if target.gateways:
        hidden = by("sum", scope.group, select(names.GATEWAY_HIDDEN_FAILURES, one_of(names.TARGET, target.gateways)))
        failed = _count(scope, scope.own(names.FAILURES_BAD_RATE))
        # With many more failures than the gateways saw, some clients come straight to the engines.
        yield scope.record(names.TARGET_FAILURES_HIDDEN, hidden.unless((hidden * 2 + 1).below(failed)))


def _count(scope: Scope, rates: Selector) -> Expr:
    return by("sum", scope.group, call("sum_over_time", rates.over(HIDDEN_WINDOW))) * scope.plan.timing.interval


def _hidden_failures(scope: Scope) -> Expr:
    """The attempts that failed lately, which may be none. Absent unless clients are being served."""
    failed, responses = (_count(scope, scope.own(n)) for n in (names.FAILURES_BAD_RATE, names.FAILURES_EVENTS_RATE))
    served = (responses.above(0) * _SEEN_BY_CLIENTS).at_least(failed)
    attempts = call("increase", scope.copy("gateway_failed_attempts").over(HIDDEN_WINDOW))
    return by("sum", scope.group, attempts).and_(served).or_(served * 0)


def _backends_paging(scope: Scope, kind: Outage) -> Expr:
    pages = select(
        "ALERTS",
        one_of(names.TARGET, scope.target.backends),
        one_of("alertname", outage_pages(kind)),
        equals(names.SEVERITY, scope.plan.spec.alerting.severity.page),
    )
    fired = call("last_over_time", pages.where(equals("alertstate", "firing")).over(READMISSION))
    # A gateway may notice a dead engine before the engine's page has waited out its `for`.
    return by("group", scope.group, any_of([pages, fired] if kind == Outage.DOWN else [fired]))


def unless_backends_page(scope: Scope, expr: Expr, kind: Outage = Outage.DOWN) -> Expr:
    """An engine's page explains the gateway's that are no graver."""
    if not scope.target.backends:
        return expr
    graver = one_of(_OUTAGE, (other.name.lower() for other in Outage if other <= kind))
    return expr.unless(scope.own(names.GATEWAY_BACKENDS_PAGING, graver)).on(*scope.group)


def unless_hidden(scope: Scope, expr: Expr) -> Expr:
    """Failures that a gateway's retries hide from clients are GatewayRetrying's ticket."""
    return expr.unless(scope.own(names.TARGET_FAILURES_HIDDEN)).on(*scope.group) if scope.target.gateways else expr


def unless_other_layer(scope: Scope, alert: Alert, condition: Condition) -> Condition:
    if not alert.outage or alert.whole_target:
        return condition
    expr = unless_backends_page(scope, condition.expr, alert.outage[0])
    on_errors = [slo.name for slo in scope.target.slos if slo.signal.name == "errors"]
    if "errors" in alert.needs or condition.labels.get(names.SLO) in on_errors:
        expr = unless_hidden(scope, expr)
    return replace(condition, expr=expr)
