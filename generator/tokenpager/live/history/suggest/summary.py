"""Suggested SLOs as text, as lines of a spec, as JSON and as a page."""

import math
from collections.abc import Iterator, Sequence
from decimal import Decimal
from typing import Any

import yaml

from tokenpager.live.history.period import DAY, roughly
from tokenpager.live.history.store import History
from tokenpager.live.history.suggest import Edge, Suggestion
from tokenpager.live.history.tables import aligned, counted
from tokenpager.live.html import Chart, Line, Threshold, quantity, render
from tokenpager.plan.slos import is_known_edge
from tokenpager.units import number, percent

HEADINGS = ("Under", "Achieved", "Tightest objective", "")


def title(found: Suggestion) -> str:
    return f"{found.target.name}: {found.signal.title}"


def basis(found: Suggestion) -> str:
    unit = "request" if found.signal.per_request or found.signal.share_of else "observation"
    unit = f"synthetic {unit}" if found.target.is_synthetic else unit
    unanswered = f", of which about {found.unanswered:,.0f} got nothing" if found.unanswered >= 0.5 else ""
    return counted(round(found.events), unit) + unanswered


def verdict(found: Suggestion) -> str:
    if not found.proposal:
        return f"No proposal: {found.declined}."
    return f"Proposal: {found.proposal.slo.description}." + (
        "" if found.proposal.pages is None else f" It would have cost {counted(found.proposal.pages, 'page')}."
    )


def rows(found: Suggestion) -> list[tuple[str, ...]]:
    """Without the edges that nothing was under, and those that add nothing to a lower one."""
    best = max((edge.achieved or 0 for edge in found.edges), default=0)
    last = next((index for index, edge in enumerate(found.edges) if edge.achieved == best), len(found.edges))
    return [
        (
            "" if edge.threshold is None else _time(found, edge.threshold),
            "not on every replica" if edge.achieved is None else quantity(edge.achieved, "percentunit"),
            (percent(edge.held) if edge.held else "none") + " (too few requests for more)" * edge.is_capped,
            "proposed" if found.proposal and found.proposal.slo.threshold == edge.threshold else "",
        )
        for edge in found.edges[: last + 1]
        if edge.achieved != 0 or not best
    ]


def _time(found: Suggestion, threshold: Decimal) -> str:
    return number(threshold) + ("s" if found.signal.unit == "seconds" else "ms")


def spec_lines(history: History, suggestions: Sequence[Suggestion]) -> str:
    lines: list[str] = []
    for found in suggestions:
        if proposal := found.proposal:
            only = {"targets": [found.target.name]} if len(history.plan.targets) > 1 else {}
            pages = "" if proposal.pages is None else f"  # {counted(proposal.pages, 'page')}"
            lines += _buckets(found, proposal.slo.threshold)
            lines.append(f"  {_flow({proposal.slo.name: {**proposal.entry, **only}})[1:-1]}{pages}")
    return "\n".join(["slos:", *lines]) if lines else ""


def _buckets(found: Suggestion, threshold: Decimal | None) -> Iterator[str]:
    if threshold is not None and not is_known_edge(threshold, found.target.engine, found.signal):
        edges = ", ".join(number(edge.threshold or 0) for edge in found.edges)
        yield f"  # The next line needs this under {found.target.name}: buckets: {{{found.signal.name}: [{edges}]}}"


def _flow(data: object) -> str:
    return yaml.safe_dump(data, default_flow_style=True, sort_keys=False, width=math.inf).strip()


def notes(history: History, suggestions: Sequence[Suggestion]) -> Iterator[str]:
    if not any(found.proposal for found in suggestions):
        return
    if history.window.seconds < 0.95 * 7 * DAY:
        yield f"These come from {roughly(history.window.seconds)} of history, which may not hold your busiest hour."
    if not history.plan.spec.slos and history.plan.spec.default_slos is None:
        yield "Any SLO of your own replaces the default ones, unless the spec says `default_slos: true`."


def as_text(history: History, suggestions: Sequence[Suggestion]) -> str:
    lines = [f"SLOs that would have held from {history.window}"]
    for found in suggestions:
        table = aligned([HEADINGS, *rows(found)]) if found.edges else []
        lines += ["", f"{title(found)}, {basis(found)}" if found.events else title(found)]
        lines += [f"  {line}" for line in (*table, verdict(found))]
    if paste := spec_lines(history, suggestions):
        return "\n".join([*lines, "", "Paste the lines that matter to your users into the spec:", "", paste])
    return "\n".join([*lines, "", "No SLO is proposed."])


def as_data(history: History, suggestions: Sequence[Suggestion]) -> dict[str, Any]:
    def edge(each: Edge) -> dict[str, float | None]:
        under, held = (None if value is None else float(value) for value in (each.threshold, each.held))
        return {"under": under, "achieved": each.achieved, "tightest_objective": held}

    signals = [
        {
            "target": found.target.name,
            "signal": found.signal.name,
            "events": round(found.events),
            "unanswered": round(found.unanswered),
            "edges": list(map(edge, found.edges)),
            "proposal": found.proposal
            and {"name": found.proposal.slo.name, **found.proposal.entry, "pages": found.proposal.pages},
            "declined": found.declined or None,
        }
        for found in suggestions
    ]
    return {"signals": signals, "spec_lines": spec_lines(history, suggestions)}


def as_html(history: History, suggestions: Sequence[Suggestion], limits: Sequence[str]) -> str:
    sections = [(title(found), basis(found), verdict(found), rows(found), _chart(found)) for found in suggestions]
    return render(
        __package__,
        "suggest.html",
        window=history.window,
        paste=spec_lines(history, suggestions),
        headings=HEADINGS,
        sections=sections,
        notes=[*limits, *history.notes()],
    )


def _chart(found: Suggestion) -> Chart | None:
    points = [(float(edge.threshold), edge.achieved) for edge in found.edges if edge.threshold is not None]
    if not (known := [share for _, share in points if share is not None]):
        return None
    shown = points[: [share for _, share in points].index(max(known)) + 2]
    objective = [Threshold(float(found.proposal.slo.objective), "objective", "green")] if found.proposal else []
    lines = [Line("", shown, "points", "blue")]
    unit = "s" if found.signal.unit == "seconds" else "ms"
    return Chart("Share under each edge", lines, "percentunit", thresholds=objective, top=1, x_unit=unit)
