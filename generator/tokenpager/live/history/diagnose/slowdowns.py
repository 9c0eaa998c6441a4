"""Finding the part of a period that stood out from the baseline and from its noise, in a fleet or one replica."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from statistics import median
from typing import Literal, Protocol, TypeVar

from tokenpager.live.history import words
from tokenpager.live.history.fleets import Fleet
from tokenpager.live.history.samples import (
    ARRIVED,
    FINISHED,
    SECONDS,
    SPENT,
    WAITED,
    Samples,
    growth,
)

SLOWER = 0.25  # the least rise in mean end-to-end time that counts
SURE = 5.0  # standard errors; high, because every part of the period is a candidate
_BEYOND_PRECEDENT = 3  # times the time lost in the baseline's own worst part
_LEAST_SPREAD = 0.3  # of one request's time, as a share of the mean, however even the baseline was
_LEAST_FIRST_TOKEN_RISE = 0.2  # seconds
_RECOVERED = 90  # seconds of calm that end an incident
_APART = 1.5  # how many times more it must have slowed than its peers


@dataclass(frozen=True)
class Ratio:
    """`amount` for each `per` has risen when it is up by `rise`. `spread` is the least noise of one `per`."""

    amount: str
    per: str
    rise: float
    spread: float
    least: float  # of `per`, to count as a sample


@dataclass(frozen=True)
class Slowdown:
    seen_in: Literal["latency", "first token", "backlog"]
    steps: Sequence[int]  # its worst part
    excess: float  # seconds lost in that part, over all requests
    extent: range


class _HasSteps(Protocol):
    @property
    def steps(self) -> Sequence[int]: ...


_Found = TypeVar("_Found", bound=_HasSteps)


def overlapping(found: Iterable[_Found], gap: int = 0) -> list[list[_Found]]:
    """In groups that overlap, or are at most `gap` steps apart."""
    groups: list[list[_Found]] = []
    for each in sorted(found, key=lambda each: each.steps[0]):
        if not groups or each.steps[0] > max(other.steps[-1] for other in groups[-1]) + 1 + gap:
            groups.append([])
        groups[-1].append(each)
    return groups


def find_each(
    period: Samples, find: Callable[[Samples], _Found | None], is_calm: Callable[[Samples, _Found], bool], calm: int
) -> list[_Found]:
    """`find` gives only the worst part, which may bridge `calm` steps between two incidents."""
    if not period.steps or not (found := find(period)):
        return []
    start, stop, inner = period.steps[0], period.steps[-1] + 1, found.steps[1:-calm]

    def around(left: int, right: int) -> list[_Found]:
        sides = (period.during(range(start, left)), period.during(range(right, stop)))
        return [each for side in sides for each in find_each(side, find, is_calm, calm)]

    gap = next((step for step in inner if is_calm(period.during(range(step, step + calm)), found)), None)
    if gap is not None and (apart := around(gap, gap + calm)):
        return apart
    return [found, *around(found.steps[0], found.steps[-1] + 1)]


def steps_to_recover(fleet: Fleet, before: Samples) -> int:
    return math.ceil(max(_RECOVERED, fleet.enough / (before.ratio(FINISHED, SECONDS) or math.inf)) / fleet.steps.step)


def find_slowdowns(
    fleet: Fleet, before: Samples, period: Samples, cuts: Iterable[int] = (), sure: float = SURE
) -> list[Slowdown]:
    """None of them spans a step of `cuts`."""
    usual, calm, found = before.latency or 0, steps_to_recover(fleet, before), []
    usual_wait, long_queue = before.ratio(WAITED, FINISHED) or 0, 2 * (before.level("waiting") or 0) + 2

    def is_calm(part: Samples, slowdown: Slowdown) -> bool:
        # Within a mild slowdown, some part looks calm by chance.
        if slowdown.excess < 1.5 * usual * period.during(slowdown.steps).finished:
            return False
        if part.finished < fleet.enough / 2:
            return not part.total("running") and not part.total(WAITED)
        return (part.latency or 0) <= 1.5 * usual and part.total(WAITED) <= (usual_wait + usual / 2) * part.finished

    for start, stop in pairwise(sorted({period.steps[0], *cuts, period.steps[-1] + 1})):
        part = period.during(range(start, stop))
        hits = find_each(part, lambda samples: _worst_slowdown(before, samples, fleet.enough, sure), is_calm, calm)
        for group in overlapping(hits, calm - 1):
            end = max(hit.extent.stop for hit in group)
            while end < stop and period.during([end]).total("waiting") >= long_queue:
                end += 1
            found.append(replace(max(group, key=lambda hit: hit.excess), extent=range(group[0].extent.start, end)))
    return found


def _worst_slowdown(before: Samples, period: Samples, enough: int, sure: float) -> Slowdown | None:
    """By the requests that finished; failing that by the queue, which also holds those that never will."""
    if not (usual := before.latency):
        return None
    # Where the unit is a token, a request's worth of them shares one fate.
    spread = _LEAST_SPREAD * math.sqrt(enough / 10)
    found = [
        _slowdown("latency", before, period, Ratio(SPENT, FINISHED, SLOWER * usual, spread * usual, enough), sure),
        _slowdown("backlog", before, period, Ratio(WAITED, FINISHED, usual / 2, spread * usual, enough), sure),
    ]
    by_latency, by_queue = found
    if by_latency and (not by_queue or by_queue.excess < 2 * by_latency.excess):
        return by_latency
    if by_queue or not (first := before.mean("time_to_first_token")):
        return by_queue
    names = ("time_to_first_token_sum", "time_to_first_token_count")
    ratio = Ratio(*names, max(first, _LEAST_FIRST_TOKEN_RISE), max(first, _LEAST_FIRST_TOKEN_RISE), enough)
    return _slowdown("first token", before, period, ratio, sure)


def _slowdown(
    seen_in: Literal["latency", "first token", "backlog"],
    before: Samples,
    period: Samples,
    ratio: Ratio,
    sure: float,
) -> Slowdown | None:
    found = find_rise(before, period, ratio, sure)
    if not found:
        return None
    # A few slow requests are no slowdown, and a request or two in the queue no backlog.
    too_few = found.total(ratio.per) < ratio.least
    if (found.level("waiting") or 0) < 2 if seen_in == "backlog" else too_few:
        return None
    return Slowdown(seen_in, found.steps, excess(before, found, ratio), range(found.steps[0], found.steps[-1] + 1))


def find_surge(before: Samples, period: Samples, per_request: float) -> tuple[Samples, float] | None:
    """Where more arrived than chance explains, and how much more."""
    if not (rate := before.traffic):
        return None
    ratio = Ratio(ARRIVED, SECONDS, rate / 10, math.sqrt(rate * per_request), 1)
    found = find_rise(before, period, ratio, sure=4)
    return (found, excess(before, found, ratio)) if found else None


def has_grown(before: Samples, now: Samples, amount: str, per: str) -> bool:
    """Whether a mean is higher than a sample of that size could be by chance."""
    usual, count = before.ratio(amount, per), now.total(per)
    if usual is None or not count:
        return True
    noise = _spread(before, Ratio(amount, per, 0, 0, 1), usual, 1) / math.sqrt(count)
    return now.total(amount) / count - usual > 3 * noise


def excess(before: Samples, now: Samples, ratio: Ratio) -> float:
    return now.total(ratio.amount) - (before.ratio(ratio.amount, ratio.per) or 0) * now.total(ratio.per)


def find_rise(before: Samples, period: Samples, ratio: Ratio, sure: float) -> Samples | None:
    """The widest range that stands out, so that neither a long mild fault nor a short sharp one is averaged away."""
    if before.total(ratio.per) <= 0:
        return None
    usual = before.total(ratio.amount) / before.total(ratio.per)
    for times in (1, 3, 9):
        found, surplus = _worst_range(period, ratio, usual + times * ratio.rise)
        if not found.steps:
            return None
        # A busy server queues now and then by chance, and far longer than its usual noise suggests.
        _, precedent = _worst_range(before, ratio, usual + times * ratio.rise)
        if surplus > _BEYOND_PRECEDENT * precedent and _standard_errors(before, found, ratio, usual) >= sure:
            return found
    return None


def _worst_range(samples: Samples, ratio: Ratio, allowed: float) -> tuple[Samples, float]:
    """The consecutive steps with the largest surplus over `allowed` for each `per`, and that surplus."""
    best, best_sum, start, running = slice(0), 0.0, 0, 0.0
    for index, (amount, per) in enumerate(zip(samples.each(ratio.amount), samples.each(ratio.per), strict=True)):
        if running <= 0:
            start, running = index, 0.0
        running += amount - allowed * per
        if running > best_sum:
            best, best_sum = slice(start, index + 1), running
    return samples.during(samples.steps[best]), best_sum


def _standard_errors(before: Samples, found: Samples, ratio: Ratio, usual: float) -> float:
    # Neighbouring requests share their luck, so noise is also measured over blocks as long as the range.
    sizes = (1, max(1, min(len(found.steps), len(before.steps) // 6)))
    spread = max(ratio.spread, *(_spread(before, ratio, usual, size) for size in sizes))
    # Noise goes on while little finishes, as long requests are then under way.
    typical = before.total(ratio.per) / len(before.steps)
    surplus = 0.0
    for amount, per in zip(found.each(ratio.amount), found.each(ratio.per), strict=True):
        # Request times have long tails: one scrape of few requests must not convince alone.
        most = (3 + 0.2 * per / ratio.least) * spread * math.sqrt(max(per, typical, ratio.least / 10))
        surplus += min(amount - usual * per, most)
    count = max(found.total(ratio.per), ratio.least, typical * len(found.steps))
    return surplus / (spread * math.sqrt(count * (1 + count / before.total(ratio.per))))


def _spread(before: Samples, ratio: Ratio, usual: float, size: int) -> float:
    amounts, pers = before.each(ratio.amount), before.each(ratio.per)
    starts = range(0, len(amounts), size)
    squares = sum((sum(amounts[i : i + size]) - usual * sum(pers[i : i + size])) ** 2 for i in starts)
    return math.sqrt(squares / sum(pers))


def without_incidents(baseline: Samples, enough: int) -> Samples:
    """Without the parts that were far slower than the rest."""
    count = int(min(24, baseline.finished // enough))
    if count < 4:
        return baseline
    timed = [(block, block.latency) for block in baseline.blocks(math.ceil(len(baseline.steps) / count))]
    known = [latency for _, latency in timed if latency]
    if not known:
        return baseline
    middle = median(known)
    limit = max(2 * middle, middle + 8 * median(abs(latency - middle) for latency in known))
    calm = (block for block, latency in timed if (latency or 0) <= limit and (latency or not block.total(WAITED)))
    return baseline.during([step for block in calm for step in block.steps])


@dataclass(frozen=True, eq=False)
class Outlier:
    name: str
    before: Samples
    slowdown: Slowdown
    evidence: str

    @property
    def steps(self) -> range:
        return self.slowdown.extent


def find_outliers(fleet: Fleet, before: Samples) -> list[Outlier]:
    """Worst first. None while most replicas are slow, for then the cause is one that they share."""
    if len(fleet.replicas) < 2:
        return []
    # The more replicas, the likelier that one looks bad by chance.
    sure = SURE + math.log10(len(fleet.replicas))
    found = []
    for name, signals in fleet.replicas.items():
        own = Samples(signals, before.steps)
        reference = own if own.finished >= 3 * fleet.enough else before
        for slowdown in find_slowdowns(fleet, reference, Samples(signals, fleet.steps.period), sure=sure):
            if evidence := _against_peers(fleet, name, reference, before, slowdown):
                found.append(Outlier(name, own, slowdown, evidence))
    few = [group for group in overlapping(found) if len({each.name for each in group}) <= len(fleet.replicas) / 2]
    return sorted((outlier for group in few for outlier in group), key=lambda outlier: -outlier.slowdown.excess)


def _against_peers(fleet: Fleet, name: str, usual: Samples, before: Samples, slowdown: Slowdown) -> str | None:
    own, everyone = Samples(fleet.replicas[name], slowdown.steps), before.during(slowdown.steps)
    finished = everyone.finished - own.finished
    if finished < fleet.enough or not usual.latency or not before.latency:
        return None
    others = (everyone.total(SPENT) - own.total(SPENT)) / finished
    felt = max(own.latency or 0, own.total(WAITED) / max(own.total(FINISHED), 1))
    others_felt = max(others, (everyone.total(WAITED) - own.total(WAITED)) / finished)
    if felt / usual.latency < _APART * max(1, growth(before.latency, others_felt)) or felt < _APART * others_felt:
        return None
    each = "a request" if fleet.counts_requests else "a generated token"
    took = f"took {words.seconds(own.latency)} {each}" if own.latency else "finished nothing"
    return (
        f"{name} {took} with {words.figure(own.level('waiting') or 0)} waiting, while the others took "
        f"{words.seconds(others)}. It finished {words.share(own.finished / everyone.finished)} of the {fleet.unit}."
    )
