"""Can the other boards, and the pages, be trusted?"""

from tokenpager import names
from tokenpager.monitors.alerts.pipeline import IN_VMALERT, LOST_IN_VMALERT, last_reloads
from tokenpager.monitors.boards.common import FAULT_TONES, OUR_WATCHDOG, row
from tokenpager.monitors.boards.model import Origin, Panel, Query, Row, Tone
from tokenpager.monitors.boards.view import RATE_WINDOW, View, legend
from tokenpager.names import ProbeState
from tokenpager.promql import Expr, Matcher, by, call, equals, select

NO_PROBE = "No probe metrics: tokenpager probe is not running or not scraped"
NO_CANARY = "No canary results: it needs the probe, and a canary baseline in the spec"
NO_SCRAPES = "Prometheus scrapes no job in which an engine was seen in the last hour"
_STATE_TONES: dict[str, Tone] = {
    ProbeState.SERVING: "good",
    ProbeState.WAITING: "notice",
    ProbeState.UNREACHABLE: "warning",
    ProbeState.STALLED: "bad",
    ProbeState.FAILING: "bad",
}


def rows(view: View) -> tuple[Row, ...]:
    return (
        row("Scrapes", *(_scrapes(view) if view.targets else ())),
        row("Probe and canary", *((*_probe(view), *canary(view)) if view.probed else ())),
        row("From rule to page", *_pipeline(view)),
    )


def _scrapes(view: View) -> tuple[Panel, ...]:
    def chart(metric: str, title: str, unit: str, description: str, origin: Origin = "prometheus") -> Panel:
        return Panel("chart", title, unit, description, view.scrapes(metric), NO_SCRAPES, origin)

    return (
        chart(
            "up",
            "Scrapes that succeed",
            "count",
            "When one is 0, the boards miss that replica: read the error on Prometheus's Targets page.",
            "engine",
        ),
        Panel(
            "chart",
            "Age of the newest sample",
            "seconds",
            "Normally under one scrape interval. When it climbs, samples have stopped arriving and the other panels "
            "repeat old values; the line ends after five minutes. Follow the MonitoringBlind runbook.",
            view.scrapes("up", lambda up: call("time") - call("timestamp", up)),
            NO_SCRAPES,
        ),
        chart(
            "scrape_duration_seconds",
            "Scrape duration",
            "seconds",
            "When it nears the scrape timeout, the API server is short of CPU or stuck: check it before scrapes fail.",
        ),
        chart(
            "scrape_samples_scraped",
            "Series in each scrape",
            "count",
            "When it drops, metrics were switched off or renamed: run tokenpager check on that replica.",
        ),
    )


def _probe(view: View) -> tuple[Panel, ...]:
    target = (*view.groups, names.TARGET)
    replica = (*target, names.PROBE_REPLICA)
    states = by("group", (*replica, "state"), view.from_probe(names.PROBE_STATE).equal_to(1))
    requests = call("rate", view.from_probe(names.PROBE_REQUESTS).over(RATE_WINDOW))
    findings = by("group", (*replica, "code", "subject", "level"), view.from_probe(names.PROBE_FINDING).equal_to(1))
    none_found = by("group", target, states) * 0
    return (
        Panel(
            "stack",
            "Replicas by the probe's verdict",
            "count",
            "When one is stalled or failing, follow the EngineStalled runbook. When one is rejected, the probe's key "
            "or model name is wrong, and a hang would go unseen: fix the spec.",
            (Query(by("count", (*target, "state"), states), legend((*target, "state"))),),
            NO_PROBE,
            "probe",
            tones=_STATE_TONES,
        ),
        Panel(
            "chart",
            "Probe requests",
            "requests/s",
            "The probe asks only when a replica shows no progress, so none is normal under load. When they time out "
            "or fail, check that replica's log.",
            (Query(by("sum", (*target, "outcome"), requests), legend((*target, "outcome"))),),
            NO_PROBE,
            "probe",
        ),
        Panel(
            "chart",
            "Problems found in the engines' metrics",
            "count",
            "Ways in which replicas' metrics differ from what the rules need. When it is above zero, run tokenpager "
            "check for the cause and the fix.",
            (Query(by("count", (*target, "code"), findings).or_(none_found).on(*target), legend((*target, "code"))),),
            NO_PROBE,
            "probe",
        ),
    )


def canary(view: View) -> tuple[Panel, ...]:
    if not any(view.plan.spec.targets[target.name].canary for target in view.targets):
        return ()
    replica = (*view.groups, names.TARGET, names.PROBE_REPLICA)
    compared = by("max", replica, view.from_probe(names.CANARY_LAST_SUCCESS))
    drift = view.from_probe(names.CANARY_DRIFT)
    # Until a comparison has completed, no drift is no news.
    unchanged = compared.above(0) * 0
    verdict = by("max", (*replica, "cause"), drift.above(0)).or_(unchanged).on(*replica)
    verdict = verdict.or_(by("group", replica, compared) * -1).on(*replica)
    return (
        Panel(
            "tile",
            "Answers against the baseline",
            "count",
            "The canary's last verdict, with the likely cause. When answers changed and that was not intended, roll "
            "back; when it was, record a new baseline.",
            (Query(call("sort_desc", verdict), legend((*replica, "cause"))),),
            NO_CANARY,
            "canary",
            width=12,
            states={-1: ("Not compared yet", "notice"), 0: ("Unchanged", "good"), 1: ("Changed", "bad")},
        ),
        Panel(
            "tile",
            "Time since the last comparison",
            "seconds",
            "When it passes the canary's interval, the verdict is out of date: read the probe's log.",
            (Query(call("time") - compared.above(0), legend(replica)),),
            "No comparison has completed: the probe is not running, or its log says why",
            "canary",
            width=12,
        ),
    )


def _pipeline(view: View) -> tuple[Panel, ...]:
    ours = Matcher("rule_group", "=~", "(.*;)?tokenpager-.*")

    def of_group(metric: str) -> Expr:
        return select(f"prometheus_rule_group_{metric}_seconds", ours)

    def rate(metric: str, labels: tuple[str, ...], *matchers: Matcher) -> Expr:
        return by("sum", (*view.groups, *labels), call("rate", select(metric, *matchers).over(RATE_WINDOW)))

    def chart(title: str, unit: str, description: str, origin: Origin, *lines: tuple[Expr, str]) -> Panel:
        queries = tuple(Query(expr, legend(view.groups, name)) for expr, name in lines)
        causes = {
            "prometheus": "Prometheus's or vmalert's own metrics are not scraped, or tokenpager's rules are not loaded",
            "alertmanager": "Alertmanager's own metrics are not scraped",
            "alerts": "tokenpager's alert rules are not running here",
        }
        return Panel("chart", title, unit, description, queries, causes[origin], origin, width=12, tones=FAULT_TONES)

    firing = select("ALERTS", equals("alertstate", "firing"))
    watchdog = firing.where(*OUR_WATCHDOG)
    spent_in_vmalert = select("vmalert_iteration_duration_seconds_sum", IN_VMALERT)
    sent, failed = (rate(f"alertmanager_notifications{part}_total", ()) for part in ("", "_failed"))
    return (
        chart(
            "Watchdog",
            "count",
            "1 whenever tokenpager's Watchdog fired. When it has a gap, nothing could "
            "page: check Prometheus's Rules page and its log.",
            "alerts",
            (by("max", view.groups, watchdog), "firing"),
        ),
        chart(
            "Slowest rule group, as a share of its interval",
            "ratio",
            "At 100% evaluations are skipped and pages come late. When it passes a third, split the largest target "
            "or give Prometheus more CPU.",
            "prometheus",
            (by("max", view.groups, of_group("last_duration") / of_group("interval")), "slowest"),
            (by("max", view.groups, call("rate", spent_in_vmalert.over(RATE_WINDOW))), "slowest in vmalert"),
        ),
        chart(
            "Rule evaluations lost",
            "count/s",
            "When it is above zero, alerts are blind: Prometheus's Rules page names the rule and its error.",
            "prometheus",
            (rate("prometheus_rule_evaluation_failures_total", (), ours), "failed"),
            (rate("prometheus_rule_group_iterations_missed_total", (), ours), "skipped"),
            (by("sum", view.groups, call("rate", LOST_IN_VMALERT.over(RATE_WINDOW))), "lost in vmalert"),
        ),
        chart(
            "Last configuration reload succeeded",
            "count",
            "When it is 0, that program still runs its old configuration: follow the ConfigReloadFailed runbook.",
            "prometheus",
            (by("min", (*view.groups, names.PROGRAM), last_reloads()), legend([names.PROGRAM])),
        ),
        chart(
            "Notifications",
            "count/s",
            "When any fail, read Alertmanager's log, then prove the fix with tokenpager test-page.",
            "alertmanager",
            (sent, "attempted"),
            (failed, "failed"),
        ),
    )
