"""Ranges and `for` durations, derived from the scrape interval."""

from dataclasses import dataclass

from tokenpager.units import duration

# Faster scrapes give finer graphs, but a 20-second burst is no more of an outage for being seen four times.
SHORTEST_STEP = 15


@dataclass(frozen=True)
class Timing:
    interval: int

    @property
    def step(self) -> int:
        return max(self.interval, SHORTEST_STEP)

    def window(self, steps: int) -> str:
        """A range that spans this many steps between samples.

        It ends between two samples, as Prometheus 2 includes a sample on the far edge and Prometheus 3 does not.
        """
        return duration(steps * self.step + self.interval * 2 // 3)

    def span(self, steps: int) -> str:
        """A range that holds this many steps' worth of recorded rates."""
        return duration(steps * self.step - max(self.interval // 3, 1))

    def at_least(self, seconds: int, steps: int = 1) -> int:
        """A `for` duration that still covers several evaluations when scrapes are slow."""
        return max(seconds, steps * self.interval)

    @property
    def rate_seconds(self) -> int:
        """What the recorded rates and quantiles behind dashboards look back over."""
        return max(120, 4 * self.interval)

    @property
    def rate_window(self) -> str:
        return duration(self.rate_seconds)
