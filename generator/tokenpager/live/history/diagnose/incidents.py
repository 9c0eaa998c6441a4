"""Splitting a period into incidents, each with its own causes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from statistics import fmean
from typing import Literal

from tokenpager.live.history import limits, words
from tokenpager.live.history.diagnose.causes import Blame, Cause, explain, ranked
from tokenpager.live.history.diagnose.outages import Outage, find_outages
from tokenpager.live.history.diagnose.slowdowns import Outlier, Slowdown, find_outliers, find_slowdowns, overlapping
from tokenpager.live.history.fleets import Fleet, missed
from tokenpager.live.history.period import Window
from tokenpager.live.history.samples import MISSED_SCRAPES, REPLICAS, SECONDS, WAITED, Samples

_USUAL_QUEUE, _LASTING_QUEUE = 300, 60  # seconds
_ALERT_DELAY = 180  # seconds by which an alert may start after its trouble has ended


@dataclass(frozen=True)
class Incident:
    verdict: Literal["outage", "slow"]
    window: Window
    ongoing: bool  # at the end of the period
    summary: str
    causes: tuple[Cause, ...]
    slow: Samples | None  # the steps in which requests were slow
    lost: float  # seconds, over all requests

    def distance(self, at: float) -> float:
        """Scrapes date an incident's start late, so a minute before it still counts as within it."""
        return max(self.window.start - 60 - at, at - self.window.end, 0)

    def explains(self, at: float) -> bool:
        return self.window.start - 60 <= at <= self.window.end + _ALERT_DELAY

    def rank(self, at: float | None) -> tuple[float, ...]:
        """The lowest leads: the one at `at`, then one that is still going, then the nearest to `at` or the worst."""
        kind = (self.verdict != "outage", -self.lost)
        if at is not None and self.explains(at):
            return (0, self.distance(at), *kind)
        return (1, 0, *kind) if self.ongoing else (2, 0 if at is None else self.distance(at), *kind)


def find_incidents(fleet: Fleet, before: Samples) -> list[Incident]:
    outages, period = find_outages(fleet, before), before.during(fleet.steps.period)
    own = {outage: [_lost_to(outage, fleet, before)] for outage in outages}
    aftermath: dict[Outage, list[Slowdown]] = {outage: [] for outage in outages}
    incidents = []
    for slowdown, blames in _slowdowns(fleet, before, outages) if fleet.can_compare(before) else ():
        for outage in (outage for outage in outages if outage.precedes(slowdown.steps)):
            if _stays_queued(period.during(range(outage.steps.stop, slowdown.extent.stop))):
                standing = Blame("at-capacity", slowdown.excess, _queue(period.during(slowdown.steps)))
                blames = [blame for blame in blames if blame.code != outage.code] or [standing]
            elif ranked([*own[outage], *blames], fleet)[0].code == outage.code:
                own[outage] += blames
                aftermath[outage].append(slowdown)
                break
        else:
            incidents.append(_incident(fleet, before, blames, [slowdown]))
    if not incidents:
        taken = {step for outage in outages for slowdown in aftermath[outage] for step in slowdown.extent}
        taken |= {step for outage in outages for step in outage.steps}
        rest = period.during([step for step in period.steps if fleet.signals[REPLICAS][step] and step not in taken])
        # The moments around an outage say little about the usual queue.
        if not outages or len(rest.steps) * fleet.steps.step >= _USUAL_QUEUE:
            incidents += _standing(fleet, before, rest, judge_slos=not outages)
        elif _stays_queued(since := period.during(range(max(taken) + 1, fleet.steps.period.stop))):
            incidents += _standing(fleet, before, since, judge_slos=False)
    return incidents + [_incident(fleet, before, own[outage], aftermath[outage], outage) for outage in outages]


def _stays_queued(after: Samples) -> bool:
    """The queue that an outage leaves behind shrinks. One that does not is an overload."""
    if after.total(SECONDS) < _LASTING_QUEUE or not (third := len(after.steps) // 3):
        return False
    waiting = after.each("waiting")
    return fmean(waiting[-third:]) >= max(2, 0.95 * fmean(waiting[:third]))


def _queue(now: Samples) -> str:
    waiting, running = (words.figure(now.level(name) or 0) for name in ("waiting", "running"))
    return f"{waiting} requests waited on average, beside {running} running."


def _incident(
    fleet: Fleet, before: Samples, blames: Sequence[Blame], slowdowns: Sequence[Slowdown], outage: Outage | None = None
) -> Incident:
    worst = max(slowdowns, key=lambda slowdown: slowdown.excess, default=None)
    slow = before.during(worst.steps) if worst else None
    extents = [slowdown.extent for slowdown in slowdowns] + ([outage.steps] if outage else [])
    told = ([outage.evidence] if outage else []) + ([_slower(fleet, before, worst)] if worst else [])
    ending = fleet.steps.period.stop - MISSED_SCRAPES - 1
    return Incident(
        verdict="outage" if outage else "slow",
        window=fleet.steps.window(sorted(step for extent in extents for step in extent)),
        ongoing=outage.ongoing if outage else any(extent.stop >= ending for extent in extents),
        summary=" ".join(told),
        causes=ranked(blames, fleet, None if outage else slow),
        slow=slow,
        lost=sum(blame.seconds for blame in blames),
    )


def _slowdowns(fleet: Fleet, before: Samples, outages: Sequence[Outage]) -> Iterator[tuple[Slowdown, list[Blame]]]:
    # What began before a hang is not the hang's doing, however closely the hang follows.
    cuts = [outage.steps.start for outage in outages if outage.code != "errors" and outage.reach > 0.5]
    outliers = [
        outlier
        for outlier in find_outliers(fleet, before)
        if not any(outlier.name in outage.replicas and outage.precedes(outlier.steps) for outage in outages)
    ]
    alone = list(outliers)
    for overall in find_slowdowns(fleet, before, before.during(fleet.steps.period), cuts):
        inside = [(o, len(set(o.steps) & set(overall.extent)) / len(o.steps)) for o in outliers]
        theirs = sum(outlier.slowdown.excess * share for outlier, share in inside)
        if theirs < overall.excess / 2:
            absorbed = [outlier for outlier, share in inside if share > 0.5]
            alone = [outlier for outlier in alone if outlier not in absorbed]
            blames = [Blame("bad-replica", theirs, outlier.evidence) for outlier in absorbed[:1]]
            yield overall, explain(fleet, before, overall, outages) + blames
    for together in overlapping(alone):
        yield _bad_replicas(fleet, sorted(together, key=lambda outlier: -outlier.slowdown.excess))


def _bad_replicas(fleet: Fleet, outliers: Sequence[Outlier]) -> tuple[Slowdown, list[Blame]]:
    worst, names = outliers[0], list(dict.fromkeys(outlier.name for outlier in outliers))
    others = f" Also slow: {words.some(names[1:])}." if names[1:] else ""
    # What ails that replica comes next, with the smaller share.
    within = explain(fleet, worst.before, worst.slowdown, ()) if fleet.can_compare(worst.before) else []
    return worst.slowdown, [
        Blame("bad-replica", sum(outlier.slowdown.excess for outlier in outliers), worst.evidence + others),
        *(
            replace(blame, seconds=blame.seconds / 2, evidence=f"On {worst.name}: {blame.evidence}")
            for blame in within
            if blame.code != "unexplained"
        ),
    ]


def _lost_to(outage: Outage, fleet: Fleet, before: Samples) -> Blame:
    """Each request that it hit is charged the wait until its end, up to a minute, when any client has given up."""
    length = len(outage.steps) * fleet.steps.step
    hit = (before.traffic or 1) / (fleet.enough / 10) * length * outage.reach
    return Blame(outage.code, hit * min(length / 2, 60), outage.evidence)


def _standing(fleet: Fleet, before: Samples, now: Samples, judge_slos: bool) -> Iterator[Incident]:
    """Slow by any standard, however long it has been so."""
    waiting, running = now.level("waiting") or 0, now.level("running") or 0
    if waiting >= max(1, running / 2) and now.total(WAITED) / max(now.finished, 1) * fleet.enough / 10 > 2:
        limit = limits.kv_cache(now.during(()), now) or limits.token_budget(fleet, now.during(()), now)
        blames = [
            Blame(limit.code if limit else "at-capacity", now.total(WAITED), limit.evidence if limit else _queue(now))
        ]
        steps = [step for step, queued in zip(now.steps, now.each("waiting"), strict=True) if queued]
    else:
        blames, steps = list(_missed_slos(fleet, now)) if judge_slos else [], list(now.steps)
    if blames:
        summary = compared(fleet, before, now) + " No part stands out from the rest, yet users were not served well."
        ongoing = steps[-1] >= fleet.steps.period.stop - MISSED_SCRAPES - 2
        causes, lost = ranked(blames, fleet, now), sum(blame.seconds for blame in blames)
        yield Incident("slow", fleet.steps.window(steps), ongoing, summary, causes, None, lost)


def _missed_slos(fleet: Fleet, now: Samples) -> Iterator[Blame]:
    for slo in fleet.slos:
        counts = [missed(slo, Samples(signals, now.steps)) for signals in fleet.replicas.values()]
        bad, total = map(sum, zip(*counts, strict=True))
        if bad >= 10 and bad > total * float(1 - slo.objective):
            outcome = f"{bad:,.0f} of {total:,.0f} ({words.share(bad / total)}) missed it"
            yield Blame("slo-missed", bad, f"The SLO {slo.name} asks for {slo.description}; {outcome}.")


def compared(fleet: Fleet, before: Samples, now: Samples, when: str = "") -> str:
    each = "A request" if fleet.counts_requests else "A generated token, with its share of queue and prefill,"
    took = "No request finished" if now.latency is None else f"{each} took {words.seconds(now.latency)} on average"
    usual = f", against {words.seconds(before.latency or 0)} in the baseline" if fleet.can_compare(before) else ""
    return f"{took}{when}{usual}."


def _slower(fleet: Fleet, before: Samples, slowdown: Slowdown) -> str:
    now, when = before.during(slowdown.steps), words.span(fleet.steps.window(slowdown.steps))
    took = compared(fleet, before, now, f" {when}")
    if slowdown.seen_in == "first token":
        old, new = (words.seconds(samples.mean("time_to_first_token") or 0) for samples in (before, now))
        return f"The first token took {new} on average {when}, against {old} in the baseline."
    if slowdown.seen_in == "backlog":
        waiting = words.figure(max(now.each("waiting")))
        return f"{took} Up to {waiting} requests were waiting, and only those that finished are in that mean."
    return took
