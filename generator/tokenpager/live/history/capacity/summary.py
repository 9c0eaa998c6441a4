"""The answers in words, as JSON and as a page with charts."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import asdict
from typing import Any

from tokenpager.live.history import words
from tokenpager.live.history.capacity import AUTOSCALE_SHARE, Capacity, Mix, Need, autoscale_threshold, budget, points
from tokenpager.live.history.capacity.limit import Limit
from tokenpager.live.history.period import rfc3339, roughly, written
from tokenpager.live.history.store import History
from tokenpager.live.html import Chart, Line, Span, Threshold, render

_MARGIN = 15
_MOST_POINTS = 2000
_MAY_WASTE = "It may be far too cautious: raise the load on one replica slowly until the SLO breaks, and ask again."


def lines(found: Capacity, currency: str) -> Iterator[tuple[str, str]]:
    """Each answer under its heading."""
    fleet = found.observed.fleet
    if not found.limits:
        reason = "No SLO can be judged; see the notes." if fleet.slos else "The target has no latency SLO to break."
        yield "Limit", f"Unknown. {reason}"
    for index, (slo, limit) in enumerate(found.limits):
        yield "Other SLO" if index else "Limit", _limit(limit, f"{slo.name} ({slo.description})")
    if found.limits:
        yield "Holds for", f"{_mix(found.mix)} Loads are means over {roughly(found.observed.block_seconds)}."
    if bottleneck := found.bottleneck:
        yield "Binds first", f"{bottleneck.title[0].upper()}{bottleneck.title[1:]}. {bottleneck.evidence}"
        yield "Fix", bottleneck.fix
    yield "Headroom", _headroom(found)
    if found.need:
        yield "Replicas", _need(found.need, currency)
    if threshold := autoscale_threshold(found.limit):
        advice = f"`requests_per_replica: {threshold:g}` is about {AUTOSCALE_SHARE:.0%} of the lower bound."
        is_vague = found.limit and (found.limit.high or math.inf) > 2 * (found.limit.low or 0)
        yield "Autoscale", advice + (f" {_MAY_WASTE}" if is_vague else "")
    yield from (("Note", note) for note in found.notes)


def _limit(limit: Limit, slo: str) -> str:
    low, estimate, high = (words.figure(value or 0) for value in (limit.low, limit.estimate, limit.high))
    unit = "requests a second for each replica"
    if limit.kind == "found":
        return f"{low} to {high} {unit}, most likely {estimate}. Above that, the SLO {slo} breaks."
    if limit.kind == "at least":
        return f"At least {low} {unit}. History never reached the load that breaks the SLO {slo}."
    return (
        f"Under {high} {unit}. The SLO {slo} broke even at the lowest loads, so more replicas may not help. "
        "`tokenpager suggest` shows which objective would have held."
    )


def _mix(mix: Mix) -> str:
    if not mix.prompt or not mix.output:
        return "Requests like those in this range. The engine does not report their lengths."
    uncached = mix.uncached_prompt or mix.prompt
    cached = f" ({words.figure(uncached)} not in the prefix cache)" if uncached < 0.9 * mix.prompt else ""
    return (
        f"Prompts of about {words.figure(mix.prompt)} tokens{cached} and outputs of about {words.figure(mix.output)}."
    )


def _headroom(found: Capacity) -> str:
    if not (peak := found.peak):
        return "Unknown. There was no traffic in the range's last day."
    seen = (
        f"In the range's last day, the peak was {words.figure(peak.rate)} requests a second on "
        f"{_replicas(peak.replicas)}, up to {written(peak.end)} UTC."
    )
    low, high = found.headroom
    if high is not None and high <= 0:
        return f"None. {seen} That is at least {words.share(1 / (1 + high) - 1)} over the limit."
    if low is not None and low > 0:
        return f"{f'At least {low:.0%}' if high is None else f'{low:.0%} to {high:.0%}'}. {seen}"
    return f"Unknown. {seen}" if high is None else f"At most {high:.0%}, and perhaps none. {seen}"


def _replicas(count: float) -> str:
    return f"{words.figure(count)} replica{'' if count == 1 else 's'}"


def _need(need: Need, currency: str) -> str:
    rate, counts = f"{words.figure(need.rate)} requests a second", sorted({need.fewest or 0, need.most or 0} - {0})
    if need.most is None:
        return f"Unknown: no load in this history met the SLO, so no number is known to be enough for {rate}."
    bound = "At most " if need.fewest is None else ""
    replicas = " to ".join([*map(str, counts[:-1]), _replicas(counts[-1])])
    if need.monthly_cost_of_replica:
        amounts = " to ".join(f"{count * need.monthly_cost_of_replica:,.0f}" for count in counts)
        cost = f"Running all month, that costs {bound.lower()}{amounts} {currency}."
    else:
        cost = "For the cost, set `gpus.price_per_hour` and the target's `gpus_per_replica`."
    return f"{bound}{replicas} for {rate}, with the same mix, an even spread and no spare. {cost}"


def as_text(answers: Sequence[Capacity], history: History) -> str:
    text = [f"Capacity, from {history.window}"]
    for found in answers:
        text += ["", found.observed.fleet.title]
        for heading, answer in lines(found, history.plan.spec.gpus.currency):
            text.append(words.wrapped(answer, _MARGIN, f"  {heading}"))
    return "\n".join(text)


def as_data(answers: Sequence[Capacity], history: History) -> dict[str, Any]:
    def of(found: Capacity) -> dict[str, Any]:
        fleet, limits = found.observed.fleet, [{"slo": slo.name, **asdict(limit)} for slo, limit in found.limits]
        return {
            "target": fleet.target,
            "model": fleet.model,
            "labels": dict(fleet.labels),
            "limit": limits[0] if limits else None,
            "slos": limits,
            "mix": asdict(found.mix),
            "block_seconds": found.observed.block_seconds,
            "bottleneck": found.bottleneck and asdict(found.bottleneck),
            "peak": found.peak and asdict(found.peak) | {"end": rfc3339(found.peak.end)},
            "headroom": dict(zip(("low", "high"), found.headroom, strict=True)),
            "need": found.need and asdict(found.need),
            "requests_per_replica": autoscale_threshold(found.limit),
            "notes": found.notes,
        }

    return {"currency": history.plan.spec.gpus.currency, "fleets": [of(found) for found in answers]}


def as_html(answers: Sequence[Capacity], history: History) -> str:
    return render(__package__, "capacity.html", answers=answers, history=history, lines=lines, charts=_charts)


def _charts(found: Capacity) -> Iterator[Chart]:
    limits, observed = {slo.name: limit for slo, limit in found.limits}, found.observed
    for slo in observed.fleet.slos:
        seen = sorted((load, bad / total) for load, bad, total in points(found.blocks, slo) if total)
        limit = limits.get(slo.name)
        span = [Span(limit.low, limit.high or limit.low, f"Limit: {limit.kind}")] if limit and limit.low else []
        yield Chart(
            f"Share that missed the SLO {slo.name}, by load",
            [Line("", seen[:: -(1 + len(seen) // _MOST_POINTS)][::-1], "points")],
            "percentunit",
            spans=span,
            thresholds=[Threshold(budget(slo), "Error budget", "orange")],
            x_unit="reqps",
            x_title="Load on one replica",
        )
    mean = Line("Mean", [(each.end, each.rate / each.replicas) for each in observed.traffic])
    busiest = Line("Busiest replica", [(each.end, each.busiest) for each in observed.traffic])
    bound = found.limit and (found.limit.estimate or found.limit.low)
    yield Chart(
        "Load on a replica",
        [mean, busiest] if any(each.replicas > 1 for each in observed.traffic) else [mean],
        "reqps",
        thresholds=[Threshold(bound, "Limit" if found.bottleneck else "Known to hold")] if bound else [],
        step=observed.block_seconds,
    )
