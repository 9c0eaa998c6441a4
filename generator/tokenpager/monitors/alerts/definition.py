"""How an alert is declared. Its runbook is the Markdown file of the same name in this folder."""

import json
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from enum import IntEnum
from typing import Any, Literal

from tokenpager.model import Kind, Severity, Target
from tokenpager.monitors.scope import Scope
from tokenpager.plan import Plan
from tokenpager.promql import Expr

EVERY_KIND: tuple[Kind, ...] = ("engine", "gateway", "synthetic")


class Outage(IntEnum):
    """The pages of each kind share an incident, so that an acknowledged one cannot swallow a graver page."""

    DOWN = 1
    DEGRADED = 2
    SLOW_BURN = 3


@dataclass(frozen=True)
class Condition:
    """What becomes one alerting rule. `summary` and `value` are Prometheus templates."""

    expr: Expr
    for_: int
    summary: str
    value: str
    labels: Mapping[str, str] = field(default_factory=dict)
    keep_firing_for: int = 0


@dataclass
class Alert:
    """Decorates a function that yields the alert's conditions, from a `Scope` or, for other groups, the `Plan`."""

    name: str
    severity: Severity
    board: str
    needs: tuple[str, ...] = ()  # signals; a target that lacks one does not get the alert
    kinds: tuple[Kind, ...] = ("engine", "gateway")  # the targets that it is for
    or_probe: bool = False  # the probe can stand in for `needs`
    group: Literal["target", "gpus", "pipeline"] = "target"
    threshold: Decimal | None = None  # the default, where the spec may set another
    outage: tuple[Outage, int] | None = None  # one outage is one page: a page inhibits those that sort after it
    whole_target: bool = False  # it inhibits them for every model of the target
    follows_outage: bool = False  # a ticket that a target without servers raises too, so those pages inhibit it
    diagnose: bool = False  # it carries a `tokenpager diagnose` command
    confirm: bool = False  # it carries a command that sends the replica one request
    conditions: Callable[[Any], Iterable[Condition]] = field(init=False)

    def __call__(self, conditions: Callable[[Any], Iterable[Condition]]) -> "Alert":
        self.conditions = conditions
        ALERTS[self.name] = self
        return self

    def concerns(self, scope: Scope) -> bool:
        """Whether it is for this kind of target, even if this one lacks a signal."""
        return scope.target.engine.kind in self.kinds and scope.expected_signals.issuperset(self.needs)

    def lacking(self, target: Target) -> list[str]:
        return [] if self.or_probe and target.probed else [name for name in self.needs if not target.has(name)]

    def threshold_in(self, plan: Plan, target: Target | None) -> Decimal:
        given = plan.policy(target.name if target else None).override(self.name).threshold
        assert self.threshold is not None
        return self.threshold if given is None else given


ALERTS: dict[str, Alert] = {}


def outage_pages(*kinds: Outage) -> list[str]:
    """Of these kinds, or of all. Each inhibits those after it."""
    ranked = sorted((alert.outage, name) for name, alert in ALERTS.items() if alert.outage)
    return [name for (kind, _), name in ranked if not kinds or kind in kinds]


def literal(text: str) -> str:
    """Text that stays itself inside a Go template, and past vmalert's %{ENV} expansion."""
    if "{" not in text:
        return text
    return "{{ " + json.dumps(text, ensure_ascii=False).replace("{", "\\x7b").replace("}", "\\x7d") + " }}"
