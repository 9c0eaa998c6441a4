"""History for the tests: the recorded drill moved to an hour ago, and constructed series from before it."""

import time
from datetime import datetime

from tests.support.drill import recorded_drill
from tests.support.prometheus import with_staleness
from tests.support.promtool import UNHEARD

NOW = int(time.time()) // 3600 * 3600
SHIFT = (NOW - 3600 - int(recorded_drill().phases[0]["start"])) // 120 * 120
PHASES = [(each["phase"], each["start"] + SHIFT, each["end"] + SHIFT) for each in recorded_drill().phases]
DRILL_START, DRILL_END = int(PHASES[0][1]), int(PHASES[-1][2]) + 15


def drill_series():
    return [(labels, [(at + SHIFT, value) for at, value in points]) for labels, points in recorded_drill().series]


def stored(columns, start, step=15, stale_markers=True):
    """From (labels, a value or None for each scrape)."""
    for labels, values in columns:
        times = [start + index * step for index in range(len(values))]
        heard = [(at, value) for at, value in zip(times, values, strict=True) if value != UNHEARD]
        points = [(at, value) for at, value in heard if value is not None]
        yield labels, with_staleness(points, [at for at, _ in heard]) if stale_markers else points


def unix(text):
    return datetime.fromisoformat(text).timestamp()
