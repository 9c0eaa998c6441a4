"""The user's Prometheus as a record of the past: long ranges in pieces, and how far back it goes."""

import math
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

from tokenpager.clients.prometheus import Denied, Prometheus, Series, TooMuch
from tokenpager.errors import TimedOut, Unreachable, UserError
from tokenpager.live.history.period import Window, rfc3339
from tokenpager.model import Target
from tokenpager.plan import Plan
from tokenpager.promql import Expr, Selector, any_of, call, select
from tokenpager.signals import resolve
from tokenpager.units import duration

Progress = Callable[[str, float], None]  # what is being done, and the share of it that is finished

# Prometheus refuses more than 11,000 steps in one query.
_MOST_STEPS = 2000
_PAUSES = (0.5, 2, 6)
_SEARCH_STEPS = 200


def fetch_range(prometheus: Prometheus, expr: Expr | str, start: float, end: float, step: float) -> list[Series]:
    """A range query of any length. It is split when the server finds it too large, and retried on failure."""
    points: dict[tuple[tuple[str, str], ...], list[tuple[float, float]]] = defaultdict(list)
    done, steps, size = 0, math.floor((end - start) / step) + 1, _MOST_STEPS
    while done < steps:
        size = min(size, steps - done)
        try:
            piece = _retried(prometheus, expr, start + done * step, start + (done + size - 1) * step, step)
        except (TooMuch, TimedOut) as error:
            # A server that hangs on a few steps would hang on one.
            if size <= (_SEARCH_STEPS if isinstance(error, TimedOut) else 1):
                raise
            size = max(size // 4, 1)
            continue
        for found in piece:
            points[tuple(sorted(found.labels.items()))] += found.points
        done += size
    return [Series(dict(labels), tuple(values)) for labels, values in points.items() if values]


def _retried(prometheus: Prometheus, expr: Expr | str, start: float, end: float, step: float) -> list[Series]:
    for pause in _PAUSES:
        try:
            return prometheus.query_range(expr, start, end, step)
        except (TooMuch, TimedOut, Denied):
            raise
        except Unreachable:
            if not prometheus.has_answered:
                raise
            time.sleep(pause)
    return prometheus.query_range(expr, start, end, step)


def signs_of_life(plan: Plan, target: Target) -> Iterator[Selector]:
    """What Prometheus stores whenever it scrapes the target."""
    yield select("up", *target.matchers)
    for source, suffix in resolve.presence(target.engine, plan.catalogue.signals):
        yield resolve.selector(target.engine, source, suffix, target.matchers, plan.labels.model)


def first_sample(prometheus: Prometheus, plan: Plan, target: Target, window: Window) -> float | None:
    """The first moment of the window, to a scrape interval, by which the target had been scraped."""
    interval = plan.timing.interval
    step = interval * math.ceil(min(window.seconds / _SEARCH_STEPS, 3600) / interval)
    # last_over_time keeps metric names, so it is safe over several spellings.
    seen = any_of(call("last_over_time", each.over(duration(step))) for each in signs_of_life(plan, target))
    edges = (math.floor(window.start / step) * step + step, math.ceil(window.end / step) * step)
    for found in fetch_range(prometheus, call("count", seen), *edges, step):
        # The first step may owe its sample to the time before the window.
        for at, _ in found.points[:2]:
            inside = Window(max(at - step, window.start), min(at, window.end))
            if (
                first := inside.end if step == interval else first_sample(prometheus, plan, target, inside)
            ) is not None:
                return first
    return None


@dataclass(frozen=True)
class History:
    """What every question about the past starts from."""

    plan: Plan
    prometheus: Prometheus
    asked: Window
    starts: dict[str, float]  # target -> its first sample in the range; one with no data is left out
    progress: Progress = lambda task, share: None

    @property
    def window(self) -> Window:
        """The range that was asked for, from its first data on."""
        return replace(self.asked, start=min(self.starts.values()))

    def of(self, window: Window) -> "History":
        """Another range, which may have no data."""
        return replace(self, asked=window, starts=_starts(self.plan, self.prometheus, window, self.progress))

    def notes(self) -> list[str]:
        """What limits any answer. Call it last, as it includes the server's warnings so far."""
        notes = []
        for target in self.plan.targets:
            if target.name not in self.starts:
                notes.append(f"Prometheus has no data for target {target.name} in this range.")
            elif (start := self.starts[target.name]) > self.asked.start + 4 * self.plan.timing.step:
                notes.append(f"The data for target {target.name} starts at {rfc3339(start)}.")
        return notes + [f"Prometheus's answers may be incomplete: {warning}" for warning in self.prometheus.warnings]


def _starts(plan: Plan, prometheus: Prometheus, asked: Window, progress: Progress) -> dict[str, float]:
    starts = {}
    for index, target in enumerate(plan.targets):
        progress("Looking for data", index / len(plan.targets))
        if (start := first_sample(prometheus, plan, target, asked)) is not None and start < asked.end:
            starts[target.name] = start if start > asked.start + plan.timing.interval else asked.start
    return starts


def open_history(
    plan: Plan, prometheus: Prometheus, asked: Window, progress: Progress, *, must_be_kept: bool = True
) -> History:
    """Refuses a range without data and, if it `must_be_kept`, one whose start retention has deleted."""
    starts = _starts(plan, prometheus, asked, progress)
    kept, now = prometheus.retention() or math.inf, time.time()
    first = min(starts.values(), default=now)
    # Blocks are deleted whole, so up to a tenth more survives. Anything older was backfilled.
    is_deleted = asked.start < now - kept - 3600 and first > max(asked.start + 3600, now - kept * 1.1 - 7200)
    if is_deleted and (must_be_kept if starts else asked.end < now - kept):
        raise UserError(
            f"{prometheus.base_url} keeps {duration(int(kept))} of data, and {rfc3339(asked.start)} is beyond that "
            f"retention; use --from {duration(int(kept))}, or point --prometheus at a long-term store"
        )
    if not starts:
        wanted = " or ".join(str(select("", *target.matchers)) for target in plan.targets[:3])
        raise UserError(
            f"{prometheus.base_url} has no data for {wanted} from {asked}; check that --from and --to are within its "
            "retention, and that each target's `selector` in the spec matches your series"
        )
    return History(plan, prometheus, asked, starts, progress)
