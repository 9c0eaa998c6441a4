"""The portable set's estimates of hangs and of the requests that got nothing, from scraped series alone."""

from dataclasses import dataclass, replace
from functools import cached_property

from tokenpager.model import Slo
from tokenpager.monitors.boards.view import TIME_RANGE, Labels, Subquery
from tokenpager.monitors.unanswered import DOWN_STEPS, FEWEST_REPLIES, STEPS, Unanswered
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
        return self._over("sum_over_time", by("sum", self.model, self._selected(bad)), TIME_RANGE) * self.timing.step

    def hung(self, window: str) -> Expr:
        """Replicas that have had work throughout the window, and made no progress."""
        busy: Expr = self._of_hosts("min_over_time", "running", window).above(0)
        if {"accepted", "completions"} <= self.reader.engine.sources.keys():
            # A frozen vLLM may report no request at all, but it counts a 2xx for each client that gives up.
            replies, finished = (self._of_hosts("increase", signal, window) for signal in ("accepted", "completions"))
            busy = busy.or_(replies.above(FEWEST_REPLIES).unless(finished.above(0)))
        return self._selected(busy.unless(self._of_hosts("rate", "progress", window).above(0)))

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

    def _of_hosts(self, function: str, signal: str, window: str) -> Expr:
        """Of every server, as `_selected` applies the board's filters once for the whole query."""
        return self._over(function, replace(self.reader, filters=()).by_host(signal), window)

    def _selected(self, hosts: Expr) -> Expr:
        reader = self.reader
        return reader.with_model(hosts) if reader.engine.has_model else hosts.and_(reader.present()).on(*reader.host)

    @cached_property
    def _unanswered(self) -> Unanswered:
        def latest(signal: str) -> Expr:
            return self._of_hosts("irate", signal, self.timing.span(STEPS))

        return Unanswered(self.reader.engine, self.timing, self._of_hosts, latest)
