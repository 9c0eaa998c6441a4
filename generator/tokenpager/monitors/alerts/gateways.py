"""Gateways that are down, hung or cut off from their backends. Their errors and SLOs page as any target's do."""

from collections.abc import Iterator
from decimal import Decimal

from tokenpager import names
from tokenpager.model import Kind
from tokenpager.monitors.alerts import layers
from tokenpager.monitors.alerts.definition import Alert, Condition, Outage
from tokenpager.monitors.alerts.error_ratio import SEVERE_MIN_BAD
from tokenpager.monitors.alerts.replicas import shortage_for
from tokenpager.monitors.alerts.stalls import stalled_by_probe
from tokenpager.monitors.scope import Scope
from tokenpager.names import ProbeState
from tokenpager.promql import Expr, any_of, by, call, equals, one_of, select

_GATEWAY: tuple[Kind, ...] = ("gateway",)
_BOARD = names.BOARD_GATEWAYS
# Requests that must pile up in each of two windows. One long request, or one batch, is no hang.
PILED_UP = 3


@Alert("GatewayFrozen", "page", _BOARD, kinds=_GATEWAY, outage=(Outage.DOWN, 14), whole_target=True, diagnose=True)
def gateway_frozen(scope: Scope) -> Iterator[Condition]:
    if scope.target.min_replicas:
        # A refused connection takes milliseconds.
        long = min(scope.plan.timing.interval, 2) * Decimal("0.8")
        timing_out = (
            select("scrape_duration_seconds", *scope.target.matchers).above(long).and_(scope.scrapes.equal_to(0))
        )
        yield Condition(
            scope.own(names.TARGET_MISSING).and_(timing_out).on(*scope.group),
            shortage_for(scope),
            summary=f"The gateway {scope.target.name} is frozen or cut off: its scrapes time out",
            value=f"{{{{ $value }}}} missing of the {scope.target.min_replicas} required",
        )


@Alert("GatewayDown", "page", _BOARD, kinds=_GATEWAY, outage=(Outage.DOWN, 16), whole_target=True, diagnose=True)
def gateway_down(scope: Scope) -> Iterator[Condition]:
    if scope.target.min_replicas:
        yield Condition(
            scope.own(names.TARGET_MISSING),
            shortage_for(scope),
            summary=f"The gateway {scope.target.name} is down, so its engines may look idle and healthy",
            value=f"{{{{ $value }}}} missing of the {scope.target.min_replicas} required",
        )


@Alert("GatewayStalled", "page", _BOARD, kinds=_GATEWAY, outage=(Outage.DOWN, 47), diagnose=True)
def gateway_stalled(scope: Scope) -> Iterator[Condition]:
    signs: list[Expr] = []
    if scope.target.has("gateway_in_flight", "responses"):
        signs.append(_piling_up(scope))
    if scope.target.probed:
        signs.append((scope.own(names.REPLICA_UP) * 0).and_(stalled_by_probe(scope)).on(*scope.host))
    if signs:
        yield Condition(
            by("max", scope.replica, any_of(signs)),
            scope.plan.timing.at_least(30),
            summary=f"The gateway on {scope.replica_text} takes requests and answers none",
            value="{{ if gt $value 0.0 }}{{ $value }} requests are waiting in it"
            "{{ else }}the probe's request through it gets no answer{{ end }}",
        )


def _piling_up(scope: Scope) -> Expr:
    timing, held = scope.plan.timing, scope.copy("gateway_in_flight")
    grown = call("delta", held.over(timing.window(2)))
    earlier = call("delta", held.over(timing.window(2)).offset(timing.span(2)))
    answered = call("increase", scope.copy("responses").over(timing.window(4))).above(0)
    piling = held.and_(grown.at_least(PILED_UP)).and_(earlier.at_least(PILED_UP)).unless(answered)
    if not scope.target.backends:
        return piling
    # Requests that have reached an engine are for its own alerts to judge.
    busy = select(names.REPLICA_LOAD, one_of(names.TARGET, scope.target.backends)).above(0)
    return piling.unless(busy).on(*scope.group)


@Alert("NoHealthyBackend", "page", _BOARD, kinds=_GATEWAY, outage=(Outage.DOWN, 46), diagnose=True)
def no_healthy_backend(scope: Scope) -> Iterator[Condition]:
    timing, signs = scope.plan.timing, []
    if scope.target.has("gateway_backends_up"):
        signs.append(scope.copy("gateway_backends_up").equal_to(0).unless(_scaled_to_zero(scope)).on(*scope.group))
    if scope.target.has("gateway_no_backend", "responses"):
        refused, every = (
            scope.by_replica("increase", scope.copy(name), timing.window(2))
            for name in ("gateway_no_backend", "responses")
        )
        signs.append(refused.above(every / 2))
    if signs:
        yield Condition(
            by("group", scope.replica, any_of(signs)),
            shortage_for(scope),
            summary=f"The gateway on {scope.replica_text} has no healthy backend",
            value="no engine behind it is paging, so check the way from the gateway to them",
        )


def _scaled_to_zero(scope: Scope) -> Expr:
    """Engines that are starting, or may scale to zero, leave a gateway without a backend too."""
    if not scope.target.backends:
        return any_of([])
    behind = one_of(names.TARGET, scope.target.backends)
    none_up = by("sum", scope.group, select(names.TARGET_REPLICAS, behind)).equal_to(0)
    return none_up.unless(select(names.TARGET_MISSING, behind)).on(*scope.group)


@Alert("GatewayRetrying", "ticket", _BOARD, ("gateway_failed_attempts", "errors", "responses"), kinds=_GATEWAY)
def gateway_retrying(scope: Scope) -> Iterator[Condition]:
    hidden = scope.own(names.GATEWAY_HIDDEN_FAILURES)
    retrying: Expr = hidden.at_least(SEVERE_MIN_BAD // 2)
    if scope.target.backends:
        # A backend that fails everything is soon passed over, and then only the probe sees it fail.
        behind = one_of(names.TARGET, scope.target.backends)
        failing = select(names.REPLICA_PROBE_STATE, behind, equals("state", ProbeState.FAILING))
        retrying = retrying.or_(hidden.and_(failing).on(*scope.group))
    yield Condition(
        layers.unless_backends_page(scope, retrying),
        # Longer than the window, so that the retries of one restart have left it.
        scope.plan.timing.at_least(360),
        summary=f"A backend of {scope.target.name} is failing, and the gateway hides it from clients",
        value=f'{{{{ $value | printf "%.0f" }}}} failed attempts in {layers.HIDDEN_WINDOW}',
    )
