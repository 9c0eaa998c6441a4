"""Series that only the recorded boards read. They keep the overview's cost independent of the number of replicas."""

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal

from tokenpager import names
from tokenpager.model import RecordingRule, RuleGroup
from tokenpager.monitors.alerts.failures import error_rate_high
from tokenpager.monitors.alerts.stalls import throughout
from tokenpager.monitors.boards.status import Status
from tokenpager.names import ProbeState
from tokenpager.plan import Plan
from tokenpager.promql import Expr, Matcher, Selector, any_of, by, call, equals, one_of, present, select
from tokenpager.units import duration

# Long enough to bridge the loading of a large model.
RESTART_MEMORY = "30m"
BURN_WINDOW = "5m"
# The SRE Workbook's slower paging rate.
HIGH_BURN = 6
FEWEST_MISSES = 3


def group(plan: Plan) -> RuleGroup:
    model = plan.labels.of_model
    statuses = (
        RecordingRule(names.MODEL_STATUS, by("group", model, holds) * status, {"status": status.name.lower()})
        for status, holds in (*_presence(plan), *_activity(plan), *_alerting(plan))
    )
    return RuleGroup(
        "tokenpager-boards",
        plan.timing.interval,
        (RecordingRule(names.REPLICA_STARTED, by("group", plan.labels.of_replica, _started(plan))), *statuses),
    )


def burn_rate(bad_share: Expr) -> Expr:
    allowed = by("max", (names.TARGET, names.SLO), select(names.SLO_OBJECTIVE) * -1 + 1)
    return (bad_share / allowed).on(names.TARGET, names.SLO).group_left()


def _started(plan: Plan) -> Expr:
    def earlier(series: Selector) -> Expr:
        # Two intervals, as the copies come from another group, which may be a moment behind.
        return call("last_over_time", series.over(RESTART_MEMORY).offset(duration(2 * plan.timing.interval)))

    start, progress = select(names.copy("start_time")), select(names.copy("progress_total"))
    exporting = select(names.REPLICA_EXPORTING)
    joined = exporting.unless(earlier(exporting)).and_(earlier(select(names.TARGET_INFO))).on(names.TARGET)
    return any_of([start.above(earlier(start) + 1), progress.below(earlier(progress)), joined])


def _presence(plan: Plan) -> Iterator[tuple[Status, Expr]]:
    target = plan.labels.of_target
    empty = select(names.TARGET_MODEL).and_(select(names.TARGET_REPLICAS).equal_to(0)).on(*target)
    optional = select(names.TARGET_MIN_REPLICAS).equal_to(0)
    missing = select(names.TARGET_MISSING)
    gone = select(names.MODEL_GONE).unless(select(names.MODEL_RENAMED))
    unnamed = select(names.MODEL_REPLICAS, equals(plan.labels.model, ""))
    vanished = gone.unless(unnamed).on(*target).unless(optional).on(names.TARGET)
    yield Status.DOWN, empty.and_(missing).on(*target).or_(vanished)
    yield Status.TOO_FEW_REPLICAS, missing
    yield Status.STARTING, empty.unless(optional).on(names.TARGET)
    yield Status.SCALED_TO_ZERO, empty.and_(optional).on(names.TARGET)
    unseen: Expr = select(names.REPLICA_UP).unless(select(names.REPLICA_EXPORTING))
    if plan.synthetic_targets:
        unseen = unseen.or_(select(names.TARGET_MODEL, _synthetic(plan)).and_(select(names.TARGET_BLIND)).on(*target))
    yield Status.NO_METRICS, unseen


def _synthetic(plan: Plan) -> Matcher:
    return one_of(names.TARGET, (target.name for target in plan.synthetic_targets))


def _checked(plan: Plan, state: ProbeState) -> Iterator[Expr]:
    """Servers with no metrics on which the probe has this verdict."""
    if plan.synthetic_targets:
        verdicts = select(names.REPLICA_PROBE_STATE, _synthetic(plan), equals("state", state))
        yield select(names.REPLICA_UP).and_(verdicts).on(*plan.labels.of_host)


def _failing(plan: Plan) -> Expr:
    errors, responses = (select(names.per_model(stem)) for stem in ("errors_total", "responses_total"))
    sharing = defaultdict(list)
    for target in plan.targets:
        sharing[error_rate_high.threshold_in(plan, target)].append(target.name)
    return any_of(
        (errors.where(one_of(names.TARGET, targets)) if len(sharing) > 1 else errors).above(responses * threshold)
        for threshold, targets in sharing.items()
    )


def _activity(plan: Plan) -> Iterator[tuple[Status, Expr]]:
    window, host = plan.timing.rate_window, plan.labels.of_host
    held = throughout(plan, select(names.REPLICA_LOAD))
    stuck = select(names.REPLICA_QUIET).and_(held).on(*host)
    # Gauges can go stale, so the probe's word counts for more.
    answering = select(names.REPLICA_PROBE_STATE, equals("state", ProbeState.SERVING))
    stalled = select(names.REPLICA_PROBE_STATE, equals("state", ProbeState.STALLED))
    # A frozen vLLM may report no request at all, and the alert has more ways to tell.
    paged = select("ALERTS", equals("alertname", "EngineStalled"), equals("alertstate", "firing"))
    hung = select(names.REPLICA_UP).and_(stalled.or_(paged)).on(*host)
    yield Status.NO_PROGRESS, stuck.unless(answering).on(*host).or_(hung)

    yield Status.FAILING, any_of([_failing(plan), *_checked(plan, ProbeState.FAILING)])
    recent = equals(names.WINDOW, BURN_WINDOW)
    missed = select(names.SLO_BAD, recent).above(FEWEST_MISSES - Decimal("0.5"))
    share = select(names.SLO_BAD_SHARE, recent).and_(missed)
    yield Status.MISSING_SLO, burn_rate(share).above(HIGH_BURN).or_(share.above(Decimal("0.5")))
    yield Status.QUEUEING, call("min_over_time", select(names.per_model("waiting")).over(window)).above(0)
    work = (select(names.per_model(stem)).above(0) for stem in ("progress_total", "completions_total"))
    gateways = one_of(names.TARGET, (gateway.name for gateway in plan.gateways))
    relaying = [select(names.per_model("responses_total"), gateways).above(0)] if plan.gateways else []
    yield Status.SERVING, any_of([*work, *relaying, *_checked(plan, ProbeState.SERVING)])
    yield Status.IDLE, select(names.MODEL_REPLICAS)


def _alerting(plan: Plan) -> Iterator[tuple[Status, Expr]]:
    severity, model = plan.spec.alerting.severity, plan.labels.model
    for status, level in ((Status.PAGING, severity.page), (Status.TICKET, severity.ticket)):
        ours = (equals("alertstate", "firing"), equals(names.SEVERITY, level), present(names.TARGET))
        firing = select("ALERTS", *ours)
        # An alert that names no model is about all of its target's.
        whole_target = (
            select(names.MODEL_REPLICAS).and_(firing.where(Matcher(model, "=", ""))).on(*plan.labels.of_target)
        )
        named = firing.where(present(model)).and_(select(names.TARGET_INFO)).on(names.TARGET)
        yield status, named.or_(whole_target)
