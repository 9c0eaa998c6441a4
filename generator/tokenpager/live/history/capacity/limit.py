"""The load at which one SLO breaks.

Misses are taken to grow with the load, and nothing else is assumed about the curve. Such a fit (isotonic regression)
crosses the error budget at the load above which misses exceed the budget by the most, so that is what is looked for.
The estimate is a little lower: steady traffic exceeds its own rate in some blocks by chance, and misses in those.
"""

import math
import random
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import repeat
from statistics import NormalDist, median, quantiles
from typing import Literal, NamedTuple

_FEWEST_MISSES = 10
_DRAWS = 100
_RATES_TRIED = 1000
_LEAST_DOUBT = 0.1  # either way; much history narrows the range, but like requests still differ in size


class Point(NamedTuple):
    load: float
    bad: float
    total: float


class Rise(NamedTuple):
    """Above this load, this much more of the observations miss."""

    load: float
    share: float


@dataclass(frozen=True)
class Limit:
    """Requests a second for one replica. Nothing is known above "at least", nor below "at most"."""

    kind: Literal["found", "at least", "at most"]
    low: float | None
    estimate: float | None
    high: float | None


def needed(budget: float) -> int:
    """Without one miss in this many, the objective holds with 95% confidence."""
    return round(3 / budget)


def find_limit(points: Iterable[Point], budget: float, seconds: float) -> Limit | None:
    """Each point is a mean over `seconds`. None if there are too few observations to tell."""
    falling = sorted((point for point in points if point.total), reverse=True)
    broken = _broken(falling, budget, repeat(1.0))
    if sum(point.bad for point in falling[:broken]) < _FEWEST_MISSES:
        return _at_least(falling, budget, seconds)
    if sum(point.total for point in falling[broken:]) < 1 / budget:
        return Limit("at most", None, None, falling[broken - 1].load)
    # The Bayesian bootstrap weighs blocks at random and drops none, so one overload in all history still counts.
    chance = random.Random(0)
    counts = [_broken(falling, budget, (chance.expovariate(1) for _ in falling)) for _ in range(_DRAWS)]
    held = [falling[min(count, len(falling) - 1)].load for count in counts]
    broke = [falling[max(count - 1, 0)].load for count in counts]
    crossing = median((below + above) / 2 for below, above in zip(held, broke, strict=True))
    low, high = quantiles(held, n=20, method="inclusive")[0], quantiles(broke, n=20, method="inclusive")[-1]
    if not median(counts):
        return Limit("at least", low, None, None)
    estimate = _steady_limit(list(_rises(falling)), budget, seconds, falling[-1].load, crossing)
    # The fewer requests a block holds, the less its load says about the traffic's rate.
    doubt = min(2 / math.sqrt(crossing * seconds), 0.5)
    low = min(low, crossing * (1 - doubt), estimate * (1 - _LEAST_DOUBT))
    return Limit("found", low, estimate, max(high, estimate * (1 + _LEAST_DOUBT)))


def _steady_limit(rises: Sequence[Rise], budget: float, seconds: float, least: float, most: float) -> float:
    """The rate of Poisson arrivals whose blocks together would just spend the budget, from `least` to `most`."""

    def miss_share(rate: float) -> float:
        loads = NormalDist(rate, math.sqrt(rate / seconds))
        return sum(rise * (1 - loads.cdf(load)) for load, rise in rises)

    rates = [least + (most - least) * step / _RATES_TRIED for step in range(_RATES_TRIED + 1)]
    return rates[min(bisect_left(rates, budget, key=miss_share), _RATES_TRIED)]


def _rises(falling: Sequence[Point]) -> Iterator[Rise]:
    """The fit, by pooling adjacent violators."""
    pools: list[Point] = []  # each with the load at which it begins
    before = -math.inf
    for load, bad, total in reversed(falling):
        pool = Point((before + load) / 2, bad, total)
        while pools and pools[-1].bad * pool.total >= pool.bad * pools[-1].total:
            last = pools.pop()
            pool = Point(last.load, last.bad + pool.bad, last.total + pool.total)
        pools.append(pool)
        before = load
    share = 0.0
    for load, bad, total in pools:
        yield Rise(load, bad / total - share)
        share = bad / total


def _broken(falling: Sequence[Point], budget: float, weights: Iterable[float]) -> int:
    """How many of the highest loads are over the limit."""
    excess = most = 0.0
    broken = 0
    for count, ((_, bad, total), weight) in enumerate(zip(falling, weights, strict=False), 1):
        excess += weight * (bad - budget * total)
        if excess > most:
            most, broken = excess, count
    return broken


def _at_least(falling: Sequence[Point], budget: float, seconds: float) -> Limit | None:
    """The highest load at and above which enough requests were served, and served well."""
    bad = total = 0.0
    for point in falling:
        bad, total = bad + point.bad, total + point.total
        if total >= needed(budget) and bad <= budget * total:
            unseen = [Rise(falling[0].load, 1)]  # for all that is known, every request misses above that
            return Limit("at least", _steady_limit(unseen, budget, seconds, point.load / 2, point.load), None, None)
    return None
