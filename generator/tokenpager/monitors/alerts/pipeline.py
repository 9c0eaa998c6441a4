"""Alerts on the path from a rule to a person."""

from collections.abc import Iterator

from tokenpager import names
from tokenpager.monitors.alerts.definition import Alert, Condition
from tokenpager.plan import Plan
from tokenpager.promql import Expr, Matcher, Selector, any_of, by, call, equals, rise, select, select_any, set_label

IN_PROMETHEUS = Matcher("rule_group", "=~", ".*;tokenpager-.*")
IN_VMALERT = Matcher("group", "=~", "tokenpager-.*")
# Their other labels differ, so one range function can read all three.
LOST_IN_VMALERT = select_any(
    ("vmalert_alerting_rules_errors_total", "vmalert_recording_rules_errors_total", "vmalert_iteration_missed_total"),
    IN_VMALERT,
    pattern="vmalert_(.+_rules_errors|iteration_missed)_total",
)


def _rose(counter: Selector, kept: str, *narrowed: Matcher, more_than: int = 0) -> Expr:
    return by("sum", (kept,), rise(counter.over("10m"), *narrowed)).above(more_than)


@Alert("RulesFailing", "ticket", names.BOARD_MONITORING, group="pipeline")
def rules_failing(plan: Plan) -> Iterator[Condition]:
    failed = _rose(select("prometheus_rule_evaluation_failures_total"), "rule_group", IN_PROMETHEUS)
    skipped = _rose(select("prometheus_rule_group_iterations_missed_total"), "rule_group", IN_PROMETHEUS, more_than=3)
    yield Condition(
        failed.or_(skipped).or_(_rose(LOST_IN_VMALERT, "group", more_than=3)),
        for_=300,
        summary="The rules in {{ $labels.rule_group }}{{ $labels.group }} fail or are skipped",
        value='{{ $value | printf "%.0f" }} evaluation(s) lost in 10m',
    )


@Alert("NotificationsFailing", "ticket", names.BOARD_MONITORING, group="pipeline")
def notifications_failing(plan: Plan) -> Iterator[Condition]:
    yield Condition(
        _rose(select("alertmanager_notifications_failed_total", equals("job", names.ALERTMANAGER_JOB)), "integration"),
        for_=60,
        summary="Alertmanager could not deliver through {{ $labels.integration }}",
        value='{{ $value | printf "%.0f" }} notification(s) failed in 10m',
    )


def last_reloads(*our_alertmanager: Matcher) -> Expr:
    """1 if it succeeded, by program. Other teams' Prometheus and vmalert, which run none of our rules, are left out."""
    prometheus, vmalert, alertmanager = (
        select(f"{program}_config_last_reload_successful") for program in ("prometheus", "vmalert", "alertmanager")
    )
    programs = {
        "Prometheus": prometheus.and_(select("prometheus_rule_group_rules", IN_PROMETHEUS)).on("job", "instance"),
        "vmalert": vmalert.and_(select("vmalert_iteration_total", IN_VMALERT)).on("job", "instance"),
        "Alertmanager": alertmanager.where(*our_alertmanager),
        "tokenpager probe": select(names.PROBE_RELOAD_OK),
    }
    return any_of(set_label(series, names.PROGRAM, program) for program, series in programs.items())


@Alert("ConfigReloadFailed", "ticket", names.BOARD_MONITORING, group="pipeline")
def config_reload_failed(plan: Plan) -> Iterator[Condition]:
    reloads = last_reloads(equals("job", names.ALERTMANAGER_JOB))
    yield Condition(
        by("min", (*plan.labels.group_by, names.PROGRAM, "instance"), reloads).equal_to(0),
        for_=300,
        summary=f"{{{{ $labels.{names.PROGRAM} }}}} on {{{{ $labels.instance }}}} refused its new configuration",
        value="it still runs the old one, and may not start again",
    )


@Alert(names.WATCHDOG, "none", names.BOARD_MONITORING, group="pipeline")
def watchdog(plan: Plan) -> Iterator[Condition]:
    yield Condition(
        call("vector", 1),
        for_=0,
        summary="The alerting pipeline works",
        value="this always fires; have a dead man's switch page when it stops",
        labels=dict([names.WATCHDOG_LABEL]),
    )
