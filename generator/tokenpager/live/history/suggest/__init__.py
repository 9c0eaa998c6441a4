"""Which SLOs would have held? What each bucket edge achieved, counted as the error budgets count."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import accumulate

from tokenpager import names
from tokenpager.live.history.attainment import Attainment, Counts, good_share
from tokenpager.live.history.backtest import backtest
from tokenpager.live.history.backtest.routing import Firing, deliver
from tokenpager.live.history.scrapes import Scrapes
from tokenpager.live.history.store import History
from tokenpager.model import Signal, Slo, Target
from tokenpager.plan.slos import DEFAULTS, proposed_slo

OBJECTIVES = tuple(map(Decimal, ("0.9", "0.95", "0.98", "0.99", "0.995", "0.999", "0.9995", "0.9999")))
FEWEST_REQUESTS = 100
# With a smaller budget, an objective holds or fails by luck.
FEWEST_IN_BUDGET = 5
# Of the events, on replicas that lack the edge.
_MOST_UNJUDGED = 0.01
_LONGEST_NAME = 48
_NAMES = {entry["signal"]: name for name, entry in DEFAULTS.items()} | {"errors": "availability"}


@dataclass(frozen=True)
class Edge:
    threshold: Decimal | None  # None for errors
    achieved: float | None  # by the worst model in the worst SLO period; None if some replicas lack the edge
    held: Decimal | None  # the tightest objective
    is_capped: bool = False  # a tighter one held too, but on too few requests to tell


@dataclass(frozen=True)
class Proposal:
    slo: Slo
    entry: dict[str, str]  # as the spec has it
    pages: int | None = None


@dataclass(frozen=True)
class Suggestion:
    target: Target
    signal: Signal
    events: float
    unanswered: float  # of those, the requests that got nothing
    edges: Sequence[Edge] = ()
    proposal: Proposal | None = None
    declined: str = ""


def suggest(history: History, aim: Decimal) -> list[Suggestion]:
    """For each signal, the lowest edge that achieved `aim`, or else came nearest to it."""
    scrapes, found = Scrapes(history), []
    asked = [(target, signal) for target in scrapes.targets for signal in _signals(history, target)]
    attainments = {target.name: Attainment.of(scrapes, target) for target in scrapes.targets}
    for index, (target, signal) in enumerate(asked):
        history.progress("Reading the histograms", index / len(asked))
        found.append(_suggestion(attainments[target.name], signal, aim))
    return found


def _signals(history: History, target: Target) -> Iterator[Signal]:
    for signal in history.plan.catalogue.signals.values():
        is_latency = signal.type == "histogram" and signal.unit in ("seconds", "milliseconds")
        # HTTP times repeat the end-to-end time, and take a client that gave up early for a fast answer.
        is_offered = (is_latency and signal.name != "response_time") or signal.name == "errors"
        if is_offered and target.has(signal.name, *filter(None, [signal.share_of])):
            yield signal


def _suggestion(attainment: Attainment, signal: Signal, aim: Decimal) -> Suggestion:
    target, name = attainment.counters.target, _NAMES.get(signal.name, signal.name)
    thresholds = attainment.bucket_edges(signal) if signal.type == "histogram" else [None]
    edges, found = list[Edge](), Suggestion(target, signal, 0, 0)
    for index, threshold in enumerate(thresholds):
        slo, _ = proposed_slo(name, signal, threshold, aim)
        counts = attainment.counts(slo)
        if (events := sum(each.total for each in counts.values())) > found.events:
            found = replace(found, events=events, unanswered=sum(each.unanswered for each in counts.values()))
        # A histogram of tokens has many events for each request.
        is_of_requests = signal.per_request or signal.share_of
        requests = {
            model: own.total if is_of_requests else min(own.total, attainment.users_requests.get(model, own.total))
            for model, own in counts.items()
        }
        if sum(each.unjudged for each in counts.values()) > _MOST_UNJUDGED * events:
            edges.append(Edge(threshold, None, None))
            continue
        if not (judged := {model: count for model, count in requests.items() if round(count) >= FEWEST_REQUESTS}):
            most = max(requests.values(), default=0)
            return replace(found, declined=f"too few requests: {most:.0f}, and it takes {FEWEST_REQUESTS} of one model")
        achieved = min(_worst(counts[model], slo.period // attainment.counters.grid.step) for model in judged)
        edges.append(_edge(threshold, achieved, round(min(judged.values()))))
        if all(abs(sum(each.missed)) < 0.5 for each in counts.values()):
            edges += [replace(edges[-1], threshold=higher) for higher in thresholds[index + 1 :]]
            break
    if not edges:
        return replace(found, declined="Prometheus has no data for it")
    if not (held := [(edge.held, edge.threshold) for edge in edges if edge.held]):
        reason = f"not even {OBJECTIVES[0]:.0%} held" if any(e.achieved is not None for e in edges) else None
        return replace(found, edges=edges, declined=reason or "some replicas lack its metric or its bucket edges")
    objective, threshold = max(held, key=lambda pair: min(pair[0], aim))
    if len(targets := attainment.counters.plan.targets) > 1:
        name += f"_{target.name if len(name + target.name) < _LONGEST_NAME else targets.index(target) + 1}"
    return replace(found, edges=edges, proposal=Proposal(*proposed_slo(name, signal, threshold, objective)))


def _worst(counts: Counts, steps: int) -> float:
    """The share of good events in the whole range, or in its worst stretch of so many steps."""
    bad, events = ([0, *accumulate(each)] for each in (counts.bad, counts.events))
    ends = (end for end in range(steps, len(bad)) if events[end] - events[end - steps] >= FEWEST_REQUESTS)
    shares = (good_share(bad[end] - bad[end - steps], events[end] - events[end - steps]) for end in ends)
    return min(share or 0 for share in (counts.attained, *shares))


def _edge(threshold: Decimal | None, achieved: float, requests: int) -> Edge:
    held = [each for each in OBJECTIVES if round(achieved, 9) >= float(each)]
    shown = [each for each in held if requests * (1 - each) >= FEWEST_IN_BUDGET]
    return Edge(threshold, achieved, max(shown, default=None), is_capped=shown != held)


def with_pages(history: History, suggestions: Sequence[Suggestion]) -> tuple[list[Suggestion], Sequence[str]]:
    """Replays the rules once, with every proposal in place of the spec's SLOs. Also returns the replay's notes."""
    # Under names of their own: what the probe has counted for an SLO of the same name was for another edge.
    proposed = {
        index: replace(each.proposal.slo, name=f"proposal {index}")
        for index, each in enumerate(suggestions)
        if each.proposal
    }
    if not proposed:
        return list(suggestions), ()
    targets = (
        replace(target, slos=tuple(slo for index, slo in proposed.items() if suggestions[index].target is target))
        for target in history.plan.targets
    )
    plan = replace(history.plan, targets=tuple(targets))
    # A target's other pages may inhibit an SLO's.
    result = backtest(
        replace(history, plan=plan), lambda alert: alert.severity == "page" and names.TARGET in alert.labels
    )

    def pages(slo: Slo) -> int:
        alone = [
            Firing(each.labels, each.start, each.end, each.is_page, ongoing=each.ongoing)
            for each in result.firings
            if each.labels.get(names.SLO, slo.name) == slo.name
        ]
        deliver(alone, plan)
        return sum(each.opens_incident for each in alone if names.SLO in each.labels)

    counted = [
        replace(each, proposal=replace(each.proposal, pages=pages(proposed[index]))) if each.proposal else each
        for index, each in enumerate(suggestions)
    ]
    return counted, result.notes
