"""Finding the stretch of a period in which something stood out from the baseline and from the baseline's noise."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import Literal

from tokenpager.live.history.diagnose.timeline import ARRIVED, FINISHED, SECONDS, SPENT, WAITED, Stretch

SLOWER = 0.25  # the least rise in mean end-to-end time that counts
SURE = 5.0  # standard errors; high, because every stretch of the period is a candidate
_BEYOND_PRECEDENT = 3  # times the time lost in the baseline's own worst stretch
_LEAST_SPREAD = 0.3  # of one request's time, as a share of the mean, however even the baseline was
_LEAST_FIRST_TOKEN_RISE = 0.2  # seconds


@dataclass(frozen=True)
class Yardstick:
    """`amount` for each `per` has risen when it is up by `rise`. `spread` is the least noise of one `per`."""

    amount: str
    per: str
    rise: float
    spread: float
    least: float  # of `per`, to count as a sample


@dataclass(frozen=True)
class Slowdown:
    seen_in: Literal["latency", "first token", "backlog"]
    cells: Sequence[int]
    excess: float  # seconds lost, over all requests


def find_slowdown(before: Stretch, period: Stretch, enough: int, sure: float = SURE) -> Slowdown | None:
    """By the requests that finished; failing that by the queue, which also holds those that never will."""
    if not (usual := before.latency):
        return None
    # Where the unit is a token, a request's worth of them shares one fate.
    spread = _LEAST_SPREAD * math.sqrt(enough / 10)
    found = [
        _slowdown("latency", before, period, Yardstick(SPENT, FINISHED, SLOWER * usual, spread * usual, enough), sure),
        _slowdown("backlog", before, period, Yardstick(WAITED, FINISHED, usual / 2, spread * usual, enough), sure),
    ]
    by_latency, by_queue = found
    if by_latency and (not by_queue or by_queue.excess < 2 * by_latency.excess):
        return by_latency
    if by_queue or not (first := before.mean("time_to_first_token")):
        return by_queue
    names = ("time_to_first_token_sum", "time_to_first_token_count")
    yardstick = Yardstick(*names, max(first, _LEAST_FIRST_TOKEN_RISE), max(first, _LEAST_FIRST_TOKEN_RISE), enough)
    return _slowdown("first token", before, period, yardstick, sure)


def _slowdown(
    seen_in: Literal["latency", "first token", "backlog"],
    before: Stretch,
    period: Stretch,
    yardstick: Yardstick,
    sure: float,
) -> Slowdown | None:
    found = find_rise(before, period, yardstick, sure)
    if not found:
        return None
    # A few slow requests are no slowdown, and a request or two in the queue no backlog.
    too_few = found.total(yardstick.per) < yardstick.least
    if (found.level("waiting") or 0) < 2 if seen_in == "backlog" else too_few:
        return None
    return Slowdown(seen_in, found.cells, excess(before, found, yardstick))


def find_surge(before: Stretch, period: Stretch, per_request: float) -> tuple[Stretch, float] | None:
    """Where more arrived than chance explains, and how much more."""
    if not (rate := before.traffic):
        return None
    yardstick = Yardstick(ARRIVED, SECONDS, rate / 10, math.sqrt(rate * per_request), 1)
    found = find_rise(before, period, yardstick, sure=4)
    return (found, excess(before, found, yardstick)) if found else None


def has_grown(before: Stretch, now: Stretch, amount: str, per: str) -> bool:
    """Whether a mean is higher than a sample of that size could be by chance."""
    usual, count = before.ratio(amount, per), now.total(per)
    if usual is None or not count:
        return True
    noise = _spread(before, Yardstick(amount, per, 0, 0, 1), usual, 1) / math.sqrt(count)
    return now.total(amount) / count - usual > 3 * noise


def excess(before: Stretch, now: Stretch, yardstick: Yardstick) -> float:
    return now.total(yardstick.amount) - (before.ratio(yardstick.amount, yardstick.per) or 0) * now.total(yardstick.per)


def find_rise(before: Stretch, period: Stretch, yardstick: Yardstick, sure: float) -> Stretch | None:
    """The widest stretch that stands out, so that neither a long mild fault nor a short sharp one is averaged away."""
    if before.total(yardstick.per) <= 0:
        return None
    usual = before.total(yardstick.amount) / before.total(yardstick.per)
    for times in (1, 3, 9):
        found, surplus = _worst_stretch(period, yardstick, usual + times * yardstick.rise)
        if not found.cells:
            return None
        # A busy server queues now and then by chance, and far longer than its usual noise suggests.
        _, precedent = _worst_stretch(before, yardstick, usual + times * yardstick.rise)
        if surplus > _BEYOND_PRECEDENT * precedent and _standard_errors(before, found, yardstick, usual) >= sure:
            return found
    return None


def _worst_stretch(stretch: Stretch, yardstick: Yardstick, allowed: float) -> tuple[Stretch, float]:
    """The consecutive cells with the largest surplus over `allowed` for each `per`, and that surplus."""
    best, best_sum, start, running = slice(0), 0.0, 0, 0.0
    for index, (amount, per) in enumerate(
        zip(stretch.each(yardstick.amount), stretch.each(yardstick.per), strict=True)
    ):
        if running <= 0:
            start, running = index, 0.0
        running += amount - allowed * per
        if running > best_sum:
            best, best_sum = slice(start, index + 1), running
    return stretch.during(stretch.cells[best]), best_sum


def _standard_errors(before: Stretch, found: Stretch, yardstick: Yardstick, usual: float) -> float:
    # Neighbouring requests share their luck, so noise is also measured over blocks as long as the stretch.
    sizes = (1, max(1, min(len(found.cells), len(before.cells) // 6)))
    spread = max(yardstick.spread, *(_spread(before, yardstick, usual, size) for size in sizes))
    # Noise goes on while little finishes, as long requests are then under way.
    typical = before.total(yardstick.per) / len(before.cells)
    surplus = 0.0
    for amount, per in zip(found.each(yardstick.amount), found.each(yardstick.per), strict=True):
        # Request times have long tails: one scrape of few requests must not convince alone.
        most = (3 + 0.2 * per / yardstick.least) * spread * math.sqrt(max(per, typical, yardstick.least / 10))
        surplus += min(amount - usual * per, most)
    count = max(found.total(yardstick.per), yardstick.least, typical * len(found.cells))
    return surplus / (spread * math.sqrt(count * (1 + count / before.total(yardstick.per))))


def blocks(stretch: Stretch, size: int) -> list[Stretch]:
    return [stretch.during(stretch.cells[start : start + size]) for start in range(0, len(stretch.cells), size)]


def _spread(before: Stretch, yardstick: Yardstick, usual: float, size: int) -> float:
    amounts, pers = before.each(yardstick.amount), before.each(yardstick.per)
    starts = range(0, len(amounts), size)
    squares = sum((sum(amounts[i : i + size]) - usual * sum(pers[i : i + size])) ** 2 for i in starts)
    return math.sqrt(squares / sum(pers))


def without_incidents(baseline: Stretch, enough: int) -> Stretch:
    """Trouble in the baseline, often the start of this very trouble, would make the period look ordinary."""
    count = int(min(24, baseline.finished // enough))
    if count < 4:
        return baseline
    timed = [(block, block.latency) for block in blocks(baseline, math.ceil(len(baseline.cells) / count))]
    known = [latency for _, latency in timed if latency]
    if not known:
        return baseline
    middle = median(known)
    limit = max(2 * middle, middle + 8 * median(abs(latency - middle) for latency in known))
    calm = (block for block, latency in timed if (latency or 0) <= limit and (latency or not block.total(WAITED)))
    return baseline.during([cell for block in calm for cell in block.cells])
