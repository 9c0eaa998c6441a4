"""From one model's series to its diagnosis."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tokenpager.live.history.diagnose import headroom, words
from tokenpager.live.history.diagnose.advice import load_advice
from tokenpager.live.history.diagnose.causes import Blame, explain, restart_evidence, standing_limits
from tokenpager.live.history.diagnose.outages import Outage, find_outages
from tokenpager.live.history.diagnose.period import Window
from tokenpager.live.history.diagnose.reading import slo_column
from tokenpager.live.history.diagnose.replicas import find_outliers
from tokenpager.live.history.diagnose.slowdown import SLOWER, Slowdown, blocks, find_slowdown, without_incidents
from tokenpager.live.history.diagnose.timeline import REPLICAS, SPENT, WAITED, Stretch, Subject, growth

Verdict = Literal["outage", "slow", "not enough data", "healthy"]

_LEAST_SHARE = 0.08


@dataclass(frozen=True)
class Cause:
    code: str
    title: str
    share: float  # of the time lost; an estimate, which orders the causes
    evidence: str
    fix: str


@dataclass(frozen=True)
class Diagnosis:
    subject: Subject
    verdict: Verdict
    summary: str
    before: Stretch
    now: Stretch  # the slow stretch if there is one, else the period
    trouble: Window | None
    causes: tuple[Cause, ...]
    headroom: headroom.Headroom | None
    notes: tuple[str, ...]


def judge(subject: Subject) -> Diagnosis:
    period = Stretch(subject.fleet, subject.grid.period)
    before, notes = _baseline(subject, period)
    comparable = before.finished >= subject.enough and bool(before.latency)
    outages = find_outages(subject, before)
    slowdown, blames = _slowdown(subject, before, outages) if comparable else (None, [])
    blames += [_lost_to(outage, subject, before) for outage in outages]
    now = period.during(slowdown.cells) if slowdown else period

    verdict: Verdict = "slow"
    if slowdown:
        summary = _slower(subject, before, now, slowdown)
    elif outages:
        summary = ""
    elif blames := _standing(subject, period):
        summary = _compared(subject, before, period) if comparable else f"{_took(subject, period)}."
        summary += " No stretch stands out from the rest, yet users were not served well."
    else:
        verdict, summary = _no_fault(subject, before, period, comparable)

    causes = _ranked(blames, subject)
    spans = [slowdown.cells] if slowdown else []
    if worst := next((outage for outage in outages if outage.code == causes[0].code), None):
        verdict, summary, spans = "outage", f"{worst.evidence} {summary}".strip(), [*spans, worst.cells]
    trouble = subject.grid.window(sorted(cell for cells in spans for cell in cells)) if spans else None
    room = headroom.estimate(subject, before) if comparable and verdict in ("healthy", "slow") else None
    notes += _notes(subject, period, now, causes)
    return Diagnosis(subject, verdict, summary, before, now, trouble, causes, room, tuple(notes))


def _baseline(subject: Subject, period: Stretch) -> tuple[Stretch, list[str]]:
    whole = period.during(subject.grid.baseline)
    if whole.finished >= subject.enough:
        calm = without_incidents(whole, subject.enough)
        dropped = (len(whole.cells) - len(calm.cells)) * subject.grid.step
        return calm, [f"{words.seconds(dropped)} of the baseline were slow too, and are left out."] if dropped else []
    # A server that started lately has no earlier time to compare with.
    served = period.during([cell for cell in period.cells if subject.fleet[REPLICAS][cell]])
    thirds = [b for b in blocks(served, len(served.cells) // 3 or 1) if b.finished >= subject.enough and b.latency]
    if len(thirds) < 2 and not (thirds and period.total(WAITED)):
        return whole, []
    calmest = min(thirds, key=lambda block: block.latency or 0)
    stand_in = f"the period's fastest third, {words.span(subject.grid.window(calmest.cells))}, stands in for it"
    return calmest, [f"The baseline holds {whole.finished:,.0f} {subject.unit}, so {stand_in}."]


def _slowdown(subject: Subject, before: Stretch, outages: Sequence[Outage]) -> tuple[Slowdown | None, list[Blame]]:
    overall = find_slowdown(before, before.during(subject.grid.period), subject.enough)
    stalled = {name for outage in outages for name in outage.replicas}
    outliers = [outlier for outlier in find_outliers(subject, before) if outlier.name not in stalled]
    theirs = sum(outlier.slowdown.excess for outlier in outliers)
    if overall and theirs < overall.excess / 2:
        blames = explain(subject, before, overall, outages)
        return overall, blames + [Blame("bad-replica", theirs, outlier.evidence) for outlier in outliers[:1]]
    if not outliers:
        return None, []
    worst = outliers[0]
    others = f" Also slow: {words.some([outlier.name for outlier in outliers[1:]])}." if outliers[1:] else ""
    # What ails that replica comes next, with the smaller share.
    within = explain(subject, worst.before, worst.slowdown, ()) if worst.before.finished >= subject.enough else []
    return worst.slowdown, [
        Blame("bad-replica", theirs, worst.evidence + others),
        *(
            replace(blame, seconds=blame.seconds / 2, evidence=f"On {worst.name}: {blame.evidence}")
            for blame in within
            if blame.code != "unexplained"
        ),
    ]


def _lost_to(outage: Outage, subject: Subject, before: Stretch) -> Blame:
    """Each request that it hit is charged the wait until its end, up to a minute, when any client has given up."""
    length = len(outage.cells) * subject.grid.step
    hit = (before.traffic or 1) / (subject.enough / 10) * length * outage.reach
    return Blame(outage.code, hit * min(length / 2, 60), outage.evidence)


def _standing(subject: Subject, period: Stretch) -> list[Blame]:
    """Slow by any standard, however long it has been so."""
    waiting, running = period.level("waiting") or 0, period.level("running") or 0
    queued = period.total(WAITED) / max(period.finished, 1) * subject.enough / 10
    if waiting >= 1 and queued > 2 and waiting > running / 2:
        return standing_limits(subject, period)
    return list(_missed_slos(subject, period))


def _missed_slos(subject: Subject, period: Stretch) -> Iterator[Blame]:
    for slo in subject.slos:
        # A replica whose histogram lacks the edge says nothing either way.
        known = [Stretch(c, period.cells) for c in subject.replicas.values() if slo_column(slo) in c]
        counts = [
            (total, good)
            for replica in known
            for total, good in zip(
                replica.each(f"{slo.signal.name}_count"),
                (replica.columns[slo_column(slo)][cell] for cell in period.cells),
                strict=True,
            )
            if good is not None
        ]
        total, bad = sum(total for total, _ in counts), sum(max(0, total - good) for total, good in counts)
        if bad >= 10 and bad > total * float(1 - slo.objective):
            missed = f"{bad:,.0f} of {total:,.0f} ({words.share(bad / total)}) missed it"
            yield Blame("slo-missed", bad, f"The SLO {slo.name} asks for {slo.description}; {missed}.")


def _no_fault(subject: Subject, before: Stretch, period: Stretch, comparable: bool) -> tuple[Verdict, str]:
    if period.finished < subject.enough or not comparable:
        counts = f"{period.finished:,.0f} {subject.unit} in the period and {before.finished:,.0f} in the baseline"
        needs = f"a comparison needs {subject.enough} in each, not counting the probe's"
        return "not enough data", f"It finished {counts}; {needs}. Nothing shows a hang."
    compared = _compared(subject, before, period)
    if growth(before.latency, period.latency) > 1 + 2 * SLOWER:
        return "not enough data", f"{compared} With so few {subject.unit}, or so uneven a baseline, that may be chance."
    return "healthy", f"{compared} No stretch of the period stands out."


def _compared(subject: Subject, before: Stretch, now: Stretch, when: str = "") -> str:
    return f"{_took(subject, now)}{when}, against {words.seconds(before.latency or 0)} in the baseline."


def _took(subject: Subject, stretch: Stretch) -> str:
    if stretch.latency is None:
        return "No request finished"
    each = "A request" if subject.counts_requests else "A generated token, with its share of queue and prefill,"
    return f"{each} took {words.seconds(stretch.latency)} on average"


def _slower(subject: Subject, before: Stretch, now: Stretch, slowdown: Slowdown) -> str:
    when = words.span(subject.grid.window(slowdown.cells))
    took = _compared(subject, before, now, f" {when}")
    if slowdown.seen_in == "first token":
        old, new = (words.seconds(stretch.mean("time_to_first_token") or 0) for stretch in (before, now))
        return f"The first token took {new} on average {when}, against {old} in the baseline."
    if slowdown.seen_in == "backlog":
        waiting = words.figure(max(now.each("waiting")))
        return f"{took} Up to {waiting} requests were waiting, and only those that finished are in that mean."
    return took


def _ranked(blames: Sequence[Blame], subject: Subject) -> tuple[Cause, ...]:
    total = sum(blame.seconds for blame in blames) or 1
    causes = []
    for code in dict.fromkeys(blame.code for blame in blames):
        own, advice = [blame for blame in blames if blame.code == code], load_advice()[code]
        evidence = " ".join(list(dict.fromkeys(blame.evidence for blame in own if blame.evidence))[:4])
        share = sum(blame.seconds for blame in own) / total
        causes.append(Cause(code, advice.title, share, evidence, advice.for_engine(subject.engine.name)))
    causes.sort(key=lambda cause: -cause.share)
    always = ("stalled", "not-reporting", "errors", "restart", "kv-cache", "gpu-throttling")
    return tuple(c for rank, c in enumerate(causes) if not rank or c.share >= _LEAST_SHARE or c.code in always)


def _notes(subject: Subject, period: Stretch, now: Stretch, causes: Sequence[Cause]) -> Iterator[str]:
    grid, codes = subject.grid, {cause.code for cause in causes}
    restarts = [restart for restart in subject.restarts if restart.at > grid.periods.period.start]
    if restarts and "restart" not in codes:
        yield restart_evidence(restarts)
    last = grid.period[-3:]
    gone = [
        name
        for name, columns in subject.replicas.items()
        if Stretch(columns, period.cells).values(REPLICAS) and not Stretch(columns, last).values(REPLICAS)
    ]
    if gone and "not-reporting" not in codes:
        yield f"Stopped reporting during the period: {words.some(gone)}."
    if (covered := len(period.values(REPLICAS)) / len(period.cells)) < 0.9:
        yield f"There is data for only {words.share(covered)} of the period."
    if now.total("accepted") >= subject.enough and (abandoned := 1 - now.finished / now.total("accepted")) > 0.2:
        yield f"Clients abandoned at least {words.share(abandoned)} of requests, which are in no latency figure."
    if (preempted := period.total("preemptions")) >= 1 and "kv-cache" not in codes:
        yield f"There were {preempted:,.0f} preemptions, so the KV cache was full at times."
    known = {
        "request sizes": subject.counts_requests and now.output_length is not None,
        "the KV cache": "kv_cache_usage" in subject.fleet,
        "the prefix cache": any(name.startswith("prefix_cache_hit") for name in subject.fleet),
        "the batch token budget": "iteration_tokens_sum" in subject.fleet,
        "GPU throttling": bool(subject.gpus),
    }
    if now.total(SPENT) and (unknown := [what for what, is_known in known.items() if not is_known]):
        yield f"Not examined, for lack of metrics: {', '.join(unknown)}."
