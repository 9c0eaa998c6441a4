"""The load at which one SLO breaks.

Misses are taken to grow with the load, and nothing else is assumed about the curve. Such a fit (isotonic regression)
crosses the error budget at the load above which misses exceed the budget by the most, so that is what is looked for.
"""

import math
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import repeat
from statistics import median, quantiles
from typing import Literal, NamedTuple

_FEWEST_MISSES = 10
_DRAWS = 100
_LEAST_DOUBT = 0.1  # either way; much history narrows the range, but like requests still differ in size


class Point(NamedTuple):
    load: float
    bad: float
    total: float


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
        return _at_least(falling, budget)
    if sum(point.total for point in falling[broken:]) < 1 / budget:
        return Limit("at most", None, None, falling[broken - 1].load)
    # The Bayesian bootstrap weighs blocks at random and drops none, so one overload in all history still counts.
    chance = random.Random(0)
    counts = [_broken(falling, budget, (chance.expovariate(1) for _ in falling)) for _ in range(_DRAWS)]
    held = [falling[min(count, len(falling) - 1)].load for count in counts]
    broke = [falling[max(count - 1, 0)].load for count in counts]
    estimate = median((below + above) / 2 for below, above in zip(held, broke, strict=True))
    low, high = quantiles(held, n=20, method="inclusive")[0], quantiles(broke, n=20, method="inclusive")[-1]
    if not median(counts):
        return Limit("at least", low, None, None)
    # Steady traffic exceeds its own rate in some blocks by chance, the more so the fewer requests a block holds.
    doubt = min(max(_LEAST_DOUBT, 2 / math.sqrt(estimate * seconds)), 0.5)
    return Limit("found", min(low, estimate * (1 - doubt)), estimate, max(high, estimate * (1 + _LEAST_DOUBT)))


def _broken(falling: Sequence[Point], budget: float, weights: Iterable[float]) -> int:
    """How many of the highest loads are over the limit."""
    excess = most = 0.0
    broken = 0
    for count, ((_, bad, total), weight) in enumerate(zip(falling, weights, strict=False), 1):
        excess += weight * (bad - budget * total)
        if excess > most:
            most, broken = excess, count
    return broken


def _at_least(falling: Sequence[Point], budget: float) -> Limit | None:
    """The highest load at and above which enough requests were served, and served well."""
    bad = total = 0.0
    for point in falling:
        bad, total = bad + point.bad, total + point.total
        if total >= needed(budget) and bad <= budget * total:
            return Limit("at least", point.load, None, None)
    return None
