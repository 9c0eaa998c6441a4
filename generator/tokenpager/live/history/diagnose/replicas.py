"""A replica that slowed while its peers did not, which a large fleet's mean would hide."""

import math
from dataclasses import dataclass

from tokenpager.live.history.diagnose import words
from tokenpager.live.history.diagnose.slowdown import SURE, Slowdown, find_slowdown
from tokenpager.live.history.diagnose.timeline import FINISHED, SPENT, WAITED, Stretch, Subject, growth

_APART = 1.5  # how many times more it must have slowed than its peers


@dataclass(frozen=True)
class Outlier:
    name: str
    before: Stretch
    slowdown: Slowdown
    evidence: str


def find_outliers(subject: Subject, before: Stretch) -> list[Outlier]:
    """Worst first. Empty if most replicas are slow, for then the cause is one that they share."""
    if len(subject.replicas) < 2:
        return []
    # The more replicas, the likelier that one looks bad by chance.
    sure = SURE + math.log10(len(subject.replicas))
    found = []
    for name, columns in subject.replicas.items():
        own = Stretch(columns, before.cells)
        reference = own if own.finished >= 3 * subject.enough else before
        slowdown = find_slowdown(reference, Stretch(columns, subject.grid.period), subject.enough, sure)
        if slowdown and (evidence := _against_peers(subject, name, reference, before, slowdown)):
            found.append(Outlier(name, own, slowdown, evidence))
    if len(found) > len(subject.replicas) / 2:
        return []
    return sorted(found, key=lambda outlier: -outlier.slowdown.excess)


def _against_peers(subject: Subject, name: str, usual: Stretch, before: Stretch, slowdown: Slowdown) -> str | None:
    own, fleet = Stretch(subject.replicas[name], slowdown.cells), before.during(slowdown.cells)
    finished = fleet.finished - own.finished
    if finished < subject.enough or not usual.latency or not before.latency:
        return None
    others = (fleet.total(SPENT) - own.total(SPENT)) / finished
    felt = max(own.latency or 0, own.total(WAITED) / max(own.total(FINISHED), 1))
    others_felt = max(others, (fleet.total(WAITED) - own.total(WAITED)) / finished)
    if felt / usual.latency < _APART * max(1, growth(before.latency, others_felt)) or felt < _APART * others_felt:
        return None
    each = "a request" if subject.counts_requests else "a generated token"
    took = f"took {words.seconds(own.latency)} {each}" if own.latency else "finished nothing"
    return (
        f"{name} {took} with {words.figure(own.level('waiting') or 0)} waiting, while the others took "
        f"{words.seconds(others)}. It finished {words.share(own.finished / fleet.finished)} of the {subject.unit}."
    )
