"""Requests that got nothing. Engines time only those that finish, and vLLM counts one that was dropped as a 2xx.

The recording rules and the portable boards share these formulas, and differ in how they read a signal.
"""

from collections.abc import Callable
from dataclasses import dataclass
from decimal import Decimal

from tokenpager.model import Engine, Slo
from tokenpager.plan.timing import Timing
from tokenpager.promql import Expr, call

# A queue that takes longer than this to pass is a backlog.
BACKLOG_SECONDS = 2
# A frozen vLLM may report no request at all. This many replies without one token are no coincidence.
FEWEST_REPLIES = 3
# Trouble must show over this many steps, and its after-effects count for as many more.
STEPS = 2
# One or two failed scrapes are no outage.
DOWN_STEPS = 3

_TIMES = ("seconds", "milliseconds")


def unobserved_aborts(aborts: Expr, responses: Expr, observed: Expr) -> Expr:
    """The aborts that a histogram has not counted. SGLang may count one, but each request has only one response."""
    return call("clamp_min", responses - observed, 0).below(aborts).or_(aborts)


@dataclass(frozen=True)
class Unanswered:
    """Each expression has one series for each replica."""

    engine: Engine
    timing: Timing
    over: Callable[[str, str, str], Expr]  # (range function, signal, window)
    latest: Callable[[str], Expr]  # a counter's rate, or a histogram's rate of observations, since the last scrape

    def _has(self, *signals: str) -> bool:
        return all(signal in self.engine.sources for signal in signals)

    def counts_against(self, slo: Slo) -> bool:
        """Whether the SLO promises something that a client who gave up did not get, and the engine lets us tell."""
        promised = slo.signal.name == "errors" or (slo.signal.per_request and slo.signal.unit in _TIMES)
        countable = self._has("aborts") or self._has("accepted", "request_n", "completions")
        return promised and countable and self._has("responses", "progress", "running", "waiting")

    @property
    def window(self) -> str:
        return self.timing.window(STEPS)

    def hung(self) -> Expr:
        # Rules that read one scrape twice see no progress either, but then they see no reply.
        replies = self.over("rate", "responses", self.window)
        several = ((FEWEST_REPLIES - Decimal("0.5")) / (STEPS * self.timing.step)).quantize(Decimal("0.001"))
        # While it holds a request, one reply is enough.
        fewest = self.over("min_over_time", "running", self.window).equal_to(0).as_bool() * several
        return replies.above(fewest).and_(self.over("rate", "progress", self.window).equal_to(0))

    def backlogged(self) -> Expr:
        """By Little's law, the wait is the queue's length over the rate at which requests leave."""
        replies = self.over("rate", "responses", self.window).above(0)
        return self.over("min_over_time", "waiting", self.window).above(replies * BACKLOG_SECONDS)

    def abandoned(self) -> Expr:
        """For whatever reason, a user's Stop button included."""
        if self._has("aborts"):
            return self.latest("aborts")
        return call("clamp_min", self.latest("accepted") - self.latest("request_n"), 0)

    def unobserved(self, abandoned: Expr, slo: Slo) -> Expr:
        """Those that the SLO's histogram has not judged already, as it has one that left after its first token."""
        observed = self.latest(slo.signal.name)
        if self._has("aborts"):
            return unobserved_aborts(abandoned, self.latest("responses"), observed)
        return call("clamp_min", abandoned - call("clamp_min", observed - self.latest("completions"), 0), 0)
