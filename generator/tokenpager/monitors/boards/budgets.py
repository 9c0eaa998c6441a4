"""The portable set's estimate of the requests that got nothing, from scraped series alone."""

from dataclasses import dataclass
from functools import cached_property

from tokenpager.model import Slo
from tokenpager.monitors.boards.view import TIME_RANGE, Labels, Subquery
from tokenpager.monitors.unanswered import DOWN_STEPS, STEPS, Unanswered
from tokenpager.plan.timing import Timing
from tokenpager.promql import Expr, by, call
from tokenpager.signals.query import Reader
from tokenpager.units import duration

# Only this much of one outage counts, as each refresh reads this far back before the time range.
LONGEST_OUTAGE = "6h"
# Under Prometheus's five-minute lookback.
_RECENTLY = "4m"


@dataclass(frozen=True)
class Estimates:
    reader: Reader
    timing: Timing
    model: Labels

    def given_up(self, slo: Slo) -> Expr | None:
        """How many in the time range, by model, that the SLO's own metric does not show as bad."""
        unanswered = self._unanswered
        if not unanswered.counts_against(slo):
            return None
        left = unanswered.abandoned() if slo.threshold is None else unanswered.unobserved(unanswered.abandoned(), slo)
        struggling = self._over("last_over_time", unanswered.hung().or_(unanswered.backlogged()), unanswered.window)
        bad: Expr = left.and_(struggling)
        if self.reader.engine.has_model:
            bad = self.reader.with_model(bad)
        return self._over("sum_over_time", by("sum", self.model, bad), TIME_RANGE) * self.timing.step

    def time_up(self) -> Expr:
        """The share of the time range in which the job had a replica, from its first sample on.

        A failed scrape ends a series at once, while a stopped Prometheus leaves it readable for five minutes. So a
        series that is gone, yet has a recent sample, marks an outage, which lasts until the series is back.
        """
        job = tuple(label for label in self.model if label != self.reader.model_label)
        short_gap = self.timing.span(DOWN_STEPS)
        up = self._over("last_over_time", by("group", job, self.reader.present()), short_gap)
        state = self._over(
            "last_over_time", up.or_(by("group", job, self.reader.present(_RECENTLY)) * 0), LONGEST_OUTAGE
        )
        # Bridging short gaps took as much from the start of each outage as this adds to its end.
        return self._over("avg_over_time", self._over("min_over_time", state, short_gap), TIME_RANGE)

    def _over(self, function: str, values: Expr, window: str) -> Expr:
        return call(function, Subquery(values, window, duration(self.timing.step)))

    @cached_property
    def _unanswered(self) -> Unanswered:
        def over(function: str, signal: str, window: str) -> Expr:
            return self._over(function, self.reader.by_host(signal), window)

        def latest(signal: str) -> Expr:
            return over("irate", signal, self.timing.span(STEPS))

        return Unanswered(self.reader.engine, self.timing, over, latest)
