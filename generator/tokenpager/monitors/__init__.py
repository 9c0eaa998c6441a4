"""What to watch, in terms of signals."""

from collections.abc import Iterator
from dataclasses import replace

from tokenpager import names
from tokenpager.model import Alert, Recording, RuleGroup, Target
from tokenpager.monitors import (
    blind_spots,
    copies,
    failures,
    gpus,
    pipeline,
    pressure,
    replicas,
    slos,
    stalls,
    summaries,
    tally,
)
from tokenpager.monitors.boards import rules as board_rules
from tokenpager.monitors.scope import Scope
from tokenpager.plan import Plan


def rule_files(plan: Plan) -> dict[str, tuple[RuleGroup, ...]]:
    """Every rule, by the stem of the file that holds it."""
    return dict(each_rule_file(plan))


def each_rule_file(plan: Plan) -> Iterator[tuple[str, tuple[RuleGroup, ...]]]:
    """One file at a time, so that a large fleet's rules need not all be in memory."""
    for target in plan.targets:
        yield f"target-{target.name}", (_overridden(plan, _target_group(plan, target)),)
    yield "summaries", (*summaries.groups(plan), *slos.window_groups(plan), board_rules.group(plan))
    yield "gpus", (_overridden(plan, gpus.group(plan)),)
    yield "pipeline", (_overridden(plan, pipeline.group(plan)),)


def _target_group(plan: Plan, target: Target) -> RuleGroup:
    """One group, in dependency order: an alert in another group would read its inputs up to an interval late."""
    scope = Scope(plan, target)
    rules: tuple[Recording | Alert, ...] = (
        *replicas.presence(scope),
        *copies.copies(scope),
        *stalls.recordings(scope),
        *replicas.alerts(scope),
        *stalls.alerts(scope),
        *tally.shared_recordings(scope),
        *failures.rules(scope),
        *slos.rules(scope),
        *pressure.alerts(scope),
        *blind_spots.rules(scope),
    )
    labelled = tuple(replace(rule, labels={names.TARGET: target.name, **rule.labels}) for rule in rules)
    return RuleGroup(f"tokenpager-target-{target.name}", plan.timing.interval, labelled)


def _overridden(plan: Plan, group: RuleGroup) -> RuleGroup:
    rules = []
    for rule in group.rules:
        if isinstance(rule, Alert) and (override := plan.spec.alerts.get(rule.name)):
            if not override.enabled:
                continue
            hold = rule.hold if override.hold is None else override.hold
            rule = replace(rule, hold=hold, urgency=override.severity or rule.urgency)
        rules.append(rule)
    return replace(group, rules=tuple(rules))
