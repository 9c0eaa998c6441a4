"""A backtest as text and as JSON, and what another spec changes."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from typing import Any

from tokenpager import names
from tokenpager.live.history.backtest import Backtest
from tokenpager.live.history.backtest.routing import Firing
from tokenpager.live.history.period import rfc3339, roughly, written
from tokenpager.live.history.tables import aligned, counted

HEADINGS = ("Start", "End", "Lasted", "Severity", "Alert", "About", "Sent")


@dataclass(frozen=True)
class Change:
    """An alert that fires in both, with the same labels and at overlapping times, is neither added nor removed."""

    spec: str
    result: Backtest
    added: Sequence[Firing]
    removed: Sequence[Firing]


def compare(before: Backtest, after: Backtest, spec: str) -> Change:
    def only(firings: Sequence[Firing], others: Sequence[Firing]) -> list[Firing]:
        alike = defaultdict(list)
        for other in others:
            alike[frozenset(other.labels.items())].append(other)
        return [
            firing
            for firing in firings
            if not any(o.start <= firing.end and firing.start <= o.end for o in alike[frozenset(firing.labels.items())])
        ]

    return Change(spec, after, only(after.firings, before.firings), only(before.firings, after.firings))


def sent(result: Backtest, *, pages: bool) -> int:
    """How often a person would have been told of something new."""
    return sum(firing.opens_incident and firing.is_page == pages for firing in result.firings)


def headline(result: Backtest) -> str:
    if not result.firings:
        return "No alert would have fired."
    told = f"{counted(sent(result, pages=True), 'page')} and {counted(sent(result, pages=False), 'ticket')}"
    return f"{counted(len(result.firings), 'alert')} would have fired, and would have reached a person as {told}."


def about(firing: Firing, result: Backtest) -> str:
    usual = ("alertname", names.SEVERITY, *result.history.plan.policy(firing.labels.get(names.TARGET)).labels)
    return ", ".join(f"{name}={value}" for name, value in firing.labels.items() if name not in usual)


def fate(firing: Firing) -> str:
    if firing.notified is not None:
        to = "" if firing.receiver in ("page", "ticket") else f", to {firing.receiver}"
        return f"yes{to}" if firing.opens_incident else f"yes{to}, as an update"
    if firing.inhibited_by:
        return f"no, inhibited by {', '.join(sorted(firing.inhibited_by))}"
    return "no, it ended too soon"


def row(firing: Firing, result: Backtest) -> tuple[str, ...]:
    start = written(firing.start)
    end = "still firing" if firing.ongoing else written(firing.end).removeprefix(start[:11])
    lasted = roughly(firing.end - firing.start)
    return (start, end, lasted, firing.labels[names.SEVERITY], firing.name, about(firing, result), fate(firing))


def unjudged(result: Backtest) -> Iterator[str]:
    """One line for each reason."""
    alerts: dict[str, dict[str, None]] = defaultdict(dict)
    several = len(result.history.plan.targets) > 1
    for each in result.unjudged:
        alerts[each.reason][f"{each.name} ({each.target})" if several and each.target else each.name] = None
    return (f"{', '.join(listed)}: {reason}" for reason, listed in alerts.items())


def as_text(result: Backtest, change: Change | None) -> str:
    def table(firings: Sequence[Firing], of: Backtest) -> list[str]:
        return ["", *aligned([HEADINGS, *(row(firing, of) for firing in firings)])] if firings else []

    lines = [f"Backtest of {result.history.window}", headline(result), *table(result.firings, result)]
    if limits := [f"  {line}" for line in unjudged(result)]:
        lines += ["", "Not judged, or only in part:", *limits]
    if change:
        lines += ["", f"With {change.spec} instead: {headline(change.result)}"]
        for verb, firings, of in (("adds", change.added, change.result), ("removes", change.removed, result)):
            lines += ["", f"{change.spec} {verb} {counted(len(firings), 'alert')}.", *table(firings, of)]
    return "\n".join(lines)


def notes(result: Backtest, change: Change | None) -> list[str]:
    others = [*change.result.notes, *change.result.history.notes()] if change else []
    known = (*result.notes, *result.history.notes())
    return [*result.notes, *(f"With {change.spec}: {note}" for note in others if change and note not in known)]


def as_data(result: Backtest, change: Change | None) -> dict[str, Any]:
    data = _result(result) | {"notes": notes(result, change)}
    if change:
        data["against"] = {"spec": change.spec, **_result(change.result)}
        data |= {"added": list(map(_alert, change.added)), "removed": list(map(_alert, change.removed))}
    return data


def _result(result: Backtest) -> dict[str, Any]:
    return {
        "alerts": list(map(_alert, result.firings)),
        "pages": sent(result, pages=True),
        "tickets": sent(result, pages=False),
        "not_judged": list(map(asdict, result.unjudged)),
    }


def _alert(firing: Firing) -> dict[str, Any]:
    return {
        "name": firing.name,
        "severity": firing.labels[names.SEVERITY],
        "labels": dict(firing.labels),
        "start": rfc3339(firing.start),
        "end": rfc3339(firing.end),
        "still_firing": firing.ongoing,
        "summary": firing.summary,
        "notified": firing.notified is not None,
        "receiver": firing.receiver,
        "opens_incident": firing.opens_incident,
        "inhibited_by": sorted(firing.inhibited_by),
    }
