"""What to watch, in terms of signals."""

from collections.abc import Iterator

from tokenpager import names
from tokenpager.model import AlertingRule, RecordingRule, RuleGroup, Target
from tokenpager.monitors import demand, summaries, tenants
from tokenpager.monitors.alerts import (
    alerting_rules,
    blind_spots,
    check_thresholds,
    corruption,
    counters,
    error_ratio,
    estimates,
    failures,
    gpus,
    layers,
    partial_stalls,
    replicas,
    restarts,
    slos,
    slow_decoding,
    stalls,
)
from tokenpager.monitors.boards import rules as board_rules
from tokenpager.monitors.scope import Scope
from tokenpager.plan import Plan

# Each may read what those before it record.
_TOPICS = (
    counters,
    error_ratio,
    stalls,
    partial_stalls,
    slow_decoding,
    restarts,
    failures,
    layers,
    corruption,
    slos,
    estimates,
    blind_spots,
)
# Synthetic checks count their own failures, so nothing is estimated.
_SYNTHETIC_TOPICS = (error_ratio, layers, slos)


def rule_files(plan: Plan) -> dict[str, tuple[RuleGroup, ...]]:
    """Every rule, by the stem of the file that holds it."""
    return dict(each_rule_file(plan))


def each_rule_file(plan: Plan) -> Iterator[tuple[str, tuple[RuleGroup, ...]]]:
    """One file at a time, so that a large fleet's rules need not all be in memory."""
    check_thresholds(plan)
    for target in plan.targets:
        yield f"target-{target.name}", (_target_group(plan, target), *tenants.groups(Scope(plan, target)))
    yield "summaries", (*summaries.groups(plan), *slos.window_groups(plan), board_rules.group(plan))
    for name, recorded in (("gpus", gpus.recording_rules(plan)), ("pipeline", ())):
        yield name, (RuleGroup(f"tokenpager-{name}", plan.timing.interval, (*recorded, *alerting_rules(plan, name))),)


def _target_group(plan: Plan, target: Target) -> RuleGroup:
    """One group, in dependency order: an alert in another group would read its inputs up to an interval late."""
    scope, topics = Scope(plan, target), _SYNTHETIC_TOPICS if target.is_synthetic else _TOPICS
    rules: tuple[RecordingRule | AlertingRule, ...] = (
        *replicas.recording_rules(scope),
        *_copies(scope),
        *(rule for topic in topics for rule in topic.recording_rules(scope)),
        *demand.recording_rules(scope),
        *alerting_rules(plan, "target", scope),
    )
    return RuleGroup(f"tokenpager-target-{target.name}", plan.timing.interval, rules)


def _copies(scope: Scope) -> Iterator[RecordingRule]:
    """Each signal's series under one name. Every later rule reads these, and no scraped metric."""
    for signal in scope.plan.catalogue.signals.values():
        for suffix in signal.suffixes:
            parts = scope.reader.parts(signal.name, suffix)
            for part, series in enumerate(parts, 1):
                labels = {names.PART: str(part)} if signal.additive or len(parts) > 1 else {}
                yield scope.record(names.copy(signal.stem(suffix)), series, **labels)
