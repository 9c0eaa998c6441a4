"""Which alerts Alertmanager would have sent, by the generated routes and inhibitions."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tokenpager.live.history.backtest.graph import matches, seconds
from tokenpager.plan import Plan
from tokenpager.promql import Matcher
from tokenpager.render import alertmanager
from tokenpager.render.layout import compose_layout


@dataclass(eq=False)
class Firing:
    labels: Mapping[str, str]
    start: float
    end: float  # the first evaluation at which it no longer fired, or the last one of the replay
    is_page: bool
    summary: str = ""
    ongoing: bool = False
    notified: float | None = None  # when it was first sent
    opens_incident: bool = False  # rather than updating one that its group had open
    receiver: str = ""  # that its route leads to
    inhibited_by: set[str] = field(default_factory=set)

    @property
    def name(self) -> str:
        return self.labels["alertname"]

    def is_firing(self, at: float) -> bool:
        return self.start <= at and (at < self.end or self.ongoing)


def deliver(firings: Sequence[Firing], plan: Plan) -> None:
    """Fills in how each was sent or held back."""
    config = alertmanager.config(plan, compose_layout(plan))
    groups: dict[tuple[object, ...], list[Firing]] = defaultdict(list)
    routes = {}
    for firing in sorted(firings, key=lambda firing: firing.start):
        path, route = _route(config["route"], firing.labels)
        key: tuple[object, ...] = (path, *(firing.labels.get(label) for label in route["group_by"]))
        firing.receiver = route["receiver"]
        groups[key].append(firing)
        routes[key] = route
    inhibitors = _inhibitors(firings, config["inhibit_rules"])
    for key, waiting in groups.items():
        _flush(waiting, seconds(routes[key]["group_wait"]), seconds(routes[key]["group_interval"]), inhibitors)


def _flush(waiting: list[Firing], wait: int, interval: int, inhibitors: Mapping[Firing, list[Firing]]) -> None:
    """A group is sent `wait` after its first alert and then every `interval`, until none of its alerts fires."""
    members, is_open, at = list[Firing](), False, 0.0
    while waiting or members:
        at = at + interval if members else waiting[0].start + wait
        while waiting and waiting[0].start <= at:
            members.append(waiting.pop(0))
        members = [firing for firing in members if firing.is_firing(at)]
        for firing in members:
            if holding := {source.name for source in inhibitors[firing] if source.is_firing(at)}:
                firing.inhibited_by |= holding
            elif firing.notified is None:
                firing.notified, firing.opens_incident, is_open = at, not is_open, True
        is_open &= bool(members)
        if not waiting and all(firing.notified or at > firing.end for firing in members):
            break


def _inhibitors(firings: Sequence[Firing], rules: Iterable[Mapping[str, Any]]) -> dict[Firing, list[Firing]]:
    found: dict[Firing, list[Firing]] = defaultdict(list)
    for rule in rules:
        sources = [firing for firing in firings if _all_match(rule["source_matchers"], firing.labels)]
        targets = {firing for firing in firings if _all_match(rule["target_matchers"], firing.labels)}
        both = targets.intersection(sources)
        for target in targets:
            found[target] += [
                source
                for source in sources
                if source.start <= target.end
                and target.start <= source.end
                and all(source.labels.get(label) == target.labels.get(label) for label in rule.get("equal", ()))
                # Alerts that match both sides of a rule do not hold each other back.
                and not (source in both and target in both)
            ]
    return found


def _route(route: Mapping[str, Any], labels: Mapping[str, str]) -> tuple[tuple[int, ...], Mapping[str, Any]]:
    """The deepest route that matches, with the settings that it inherits."""
    for index, child in enumerate(route.get("routes", ())):
        if _all_match(child.get("matchers", ()), labels):
            path, found = _route({**route, "routes": (), **child}, labels)
            return (index, *path), found
    return (), route


def _all_match(matchers: Iterable[str], labels: Mapping[str, str]) -> bool:
    parts = (re.split("(=~|!~|!=|=)", matcher, maxsplit=1) for matcher in matchers)
    return all(
        matches(Matcher(label, op, json.loads(value)), labels.get(label, ""))  # type: ignore[arg-type]
        for label, op, value in parts
    )
