"""Series at evenly spaced times, kept as runs of one value. An alert's run is the time for which it fired."""

from collections.abc import Iterable, Iterator, Sequence

Key = tuple[tuple[str, str], ...]  # a series' labels, sorted
Run = tuple[int, int, float]  # the first time, the last time, the value
Stretch = tuple[int, int]  # the first time, the last time


def extend(runs: list[Run], at: int, value: float, step: int) -> None:
    if runs and runs[-1][2] == value and runs[-1][1] + step >= at:
        runs[-1] = (runs[-1][0], at, value)
    elif not runs or runs[-1][1] < at:
        runs.append((at, at, value))


def runs_of(points: Iterable[tuple[float, float]], step: int) -> list[Run]:
    runs: list[Run] = []
    for at, value in points:
        extend(runs, round(at), value, step)
    return runs


def within(runs: Iterable[Run], first: int, last: int) -> list[Run]:
    return [(max(start, first), min(end, last), value) for start, end, value in runs if start <= last and end >= first]


def outside(first: int, last: int, stretches: Sequence[Stretch], step: int) -> Iterator[Stretch]:
    """The parts of `first` to `last` that none of the stretches covers."""
    for start, end in sorted(stretches):
        if first <= min(start - step, last):
            yield first, min(start - step, last)
        first = max(first, end + step)
    if first <= last:
        yield first, last


def joined(stretches: Iterable[Stretch], within: int) -> list[Stretch]:
    """In order, with those that are at most `within` apart as one."""
    found: list[Stretch] = []
    for first, last in sorted(stretches):
        if found and first - found[-1][1] <= within:
            found[-1] = (found[-1][0], max(last, found[-1][1]))
        else:
            found.append((first, last))
    return found


def shared(these: Sequence[Stretch], those: Sequence[Stretch]) -> list[Stretch]:
    """Where both lists cover the time."""
    return [(max(a, c), min(b, d)) for a, b in these for c, d in those if a <= d and c <= b]
