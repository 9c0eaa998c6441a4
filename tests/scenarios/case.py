"""One scenario: its series, and what must fire. Times are minutes, and trouble starts at minute 5."""

from dataclasses import dataclass, field
from math import inf

from tests.scenarios.series import switch

WITHIN_2M, WITHIN_3M = (5, 7), (5, 7.75)  # the latter leaves 15 s for the lag between a scrape and an evaluation
# Alertmanager holds back the second while the first fires.
FAILING = {"RequestsFailing": WITHIN_2M, "ErrorRateSevere": WITHIN_3M}


@dataclass(frozen=True)
class Case:
    name: str
    series: list
    fires: dict = field(default_factory=dict)
    near: tuple = ()
    ends_by: float | None = None  # the minute by which every page has cleared
    lasts_until: float = 0  # the minute until which every alert still fires
    labels: dict = field(default_factory=dict)  # that every alert must have


def quiet(name, near, samples):
    return Case(name, samples, near=tuple(near.split()))


def after(before, value, until=inf):
    return switch(before, 5, value, until)
