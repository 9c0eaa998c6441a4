"""Tickets for when a target's monitoring stops seeing, so that no panel or alert goes quiet unnoticed."""

from collections.abc import Iterator

from tokenpager import names
from tokenpager.model import RecordingRule, Signal
from tokenpager.monitors.alerts.definition import EVERY_KIND, Alert, Condition, literal
from tokenpager.monitors.alerts.layers import unless_backends_page
from tokenpager.monitors.scope import Scope
from tokenpager.names import ProbeState
from tokenpager.promql import Expr, any_of, by, call, equals, label_replace, select_any, set_label

SIGNAL_MEMORY = "1d"
# The stall pages need these, so they are expected even if they have never been seen.
_ESSENTIAL = ("running", "waiting", "progress")
# Alerts read these, and any finished request creates them.
_AFTER_A_REQUEST = ("completions", "responses", "errors", "response_time")
_SIGNS_OF_USE = ("completions", "progress", "prompt_tokens", "gateway_generation_tokens", "gateway_reply_time")


def recording_rules(scope: Scope) -> Iterator[RecordingRule]:
    signals = scope.plan.catalogue.signals
    counters = [scope.copy(name, signals[name].suffixes[-1]).above(0) for name in scope.having(_SIGNS_OF_USE)]
    used = any_of(counters or [scope.own(names.REPLICA_EXPORTING)])
    yield scope.record(names.TARGET_USED, by("group", scope.group, used))

    if lasting := _lasting(scope):
        copies = select_any(
            [names.copy(signal.stem(signal.suffixes[-1])) for signal in lasting],
            equals(names.TARGET, scope.target.name),
            pattern=names.copy(f"({'|'.join(signal.name for signal in lasting)})(_total|_count)?"),
        )
        named = label_replace(copies, names.SIGNAL, "$1", "__name__", names.copy("(.+?)(_total|_count)?"))
        yield scope.record(names.TARGET_SIGNALS, by("group", (*scope.group, names.SIGNAL), named))


def _lasting(scope: Scope) -> list[Signal]:
    """The signals that a used server should always have, if it once had them."""

    def lasts(signal: Signal) -> bool:
        comes_with_use = signal.name in _ESSENTIAL + _AFTER_A_REQUEST or signal.per_request
        sources = scope.target.engine.sources.get(signal.name, ())
        if scope.target.is_gateway:
            return any(source.lazy or not source.needs for source in sources)
        always = (source for source in sources if not source.until and not source.streams_only)
        return any(comes_with_use or not source.needs for source in always)

    return list(filter(lasts, scope.plan.catalogue.signals.values()))


def _ticket(scope: Scope, expr: Expr, seconds: int, summary: str, value: str) -> Condition:
    return Condition(expr, scope.plan.timing.at_least(seconds, steps=2), summary, value)


@Alert("MetricsMissing", "ticket", names.BOARD_MONITORING)
def metrics_missing(scope: Scope) -> Iterator[Condition]:
    silent = scope.own(names.REPLICA_UP).unless(scope.own(names.REPLICA_EXPORTING)).on(*scope.host)
    if scope.target.probed:
        silent = silent.unless(scope.probe_state(ProbeState.STALLED, ProbeState.WAITING, ProbeState.SLEEPING)).on(
            *scope.host
        )
    silent = silent.unless(scope.own(names.TARGET_BLIND)).on(*scope.group)
    title, switch = literal(scope.target.engine.title), literal(scope.target.engine.switch)
    summary = f"{scope.replica_text} is up but gives no {title} metrics, so its panels and alerts are blind"
    yield _ticket(scope, silent, 120, summary, f"if they are switched off, {switch}")


@Alert("SignalMissing", "ticket", names.BOARD_MONITORING)
def signal_missing(scope: Scope) -> Iterator[Condition]:
    if lasting := _lasting(scope):
        used, signals = scope.own(names.TARGET_USED), scope.own(names.TARGET_SIGNALS)
        seen = call("last_over_time", signals.over(SIGNAL_MEMORY)).and_(used).on(*scope.group)
        essential = (set_label(used, names.SIGNAL, signal.name) for signal in lasting if signal.name in _ESSENTIAL)
        summary = f"{scope.target.name} does not report {scope.label(names.SIGNAL)}, so what depends on it is blind"
        yield _ticket(scope, any_of([seen, *essential]).unless(signals), 300, summary, "no replica exports it")


@Alert("ProbeDown", "ticket", names.BOARD_MONITORING)
def probe_down(scope: Scope) -> Iterator[Condition]:
    if scope.target.probed:
        unwatched = scope.own(names.REPLICA_UP).unless(scope.own(names.REPLICA_PROBE_STATE)).on(*scope.host)
        down = by("group", (), call("absent", scope.own(names.PROBE_DISCOVERY_OK).equal_to(1)).or_(unwatched))
        seen = down.unless(scope.own(names.TARGET_BLIND)).on()
        summary = f"The probe is not watching every replica of {scope.target.name}"
        yield _ticket(scope, seen, 300, summary, "a hang with no traffic would not page")


@Alert("ProbeRejected", "ticket", names.BOARD_MONITORING)
def probe_rejected(scope: Scope) -> Iterator[Condition]:
    if scope.target.probed:
        exporting = scope.own(names.REPLICA_EXPORTING)
        unreachable = scope.probe_state(ProbeState.UNREACHABLE, ProbeState.LOADING).and_(exporting).on(*scope.host)
        # Users' traffic shows progress, so the verdict is `rejected` only in the lulls.
        refused = call("last_over_time", scope.probe_state(ProbeState.REJECTED).over("4m")).or_(unreachable)
        summary = f"The probe cannot get an answer from {scope.replica_text}, so a hang with no traffic would not page"
        # LiteLLM answers 429 while it has no backend.
        yield _ticket(
            scope, unless_backends_page(scope, refused), 300, summary, f"its verdict is {scope.label('state')}"
        )


@Alert("ContractBroken", "ticket", names.BOARD_MONITORING)
def contract_broken(scope: Scope) -> Iterator[Condition]:
    if scope.target.probed:
        findings = scope.from_probe(scope.own(names.PROBE_FINDING).equal_to(1), "code", "subject")
        of_engines = findings.and_(scope.own(names.REPLICA_EXPORTING)).on(*scope.host)
        finding = f"{scope.label('code')} ({scope.label('subject')})"
        summary = f"The metrics of {scope.target.name} are not what the rules expect: {finding}"
        broken = by("count", (*scope.group, "code", "subject"), of_engines)
        yield _ticket(scope, broken, 600, summary, "on {{ $value }} replica(s)")


@Alert("AnswersChanged", "ticket", names.BOARD_MONITORING, kinds=EVERY_KIND)
def answers_changed(scope: Scope) -> Iterator[Condition]:
    if scope.plan.spec.targets[scope.target.name].canary and scope.target.probed:
        drift = scope.from_probe(scope.own(names.CANARY_DRIFT).equal_to(1), "cause")
        summary = f"{scope.replica_text} answers differently from its baseline"
        yield _ticket(scope, drift, 60, summary, f"likely cause: {scope.label('cause')}")


@Alert("CanaryNotRunning", "ticket", names.BOARD_MONITORING, kinds=EVERY_KIND, follows_outage=True)
def canary_not_running(scope: Scope) -> Iterator[Condition]:
    if (canary := scope.plan.spec.targets[scope.target.name].canary) and scope.target.probed:
        fresh = scope.from_probe(scope.own(names.CANARY_LAST_SUCCESS)).above(call("time") - 2 * canary.every)
        overdue = scope.probe_state(ProbeState.SERVING).unless(fresh).on(*scope.host)
        summary = f"The canary has not compared the answers of {scope.replica_text} on schedule"
        yield _ticket(scope, overdue, 3600, summary, "a change of answers would go unseen")
