"""When a replica restarted or joined, and whether that was an upgrade."""

from collections.abc import Mapping, Sequence
from itertools import pairwise

from tokenpager.clients.prometheus import Series
from tokenpager.live.history.diagnose.cells import MISSED_SCRAPES, Grid
from tokenpager.live.history.diagnose.timeline import Restart

_SLACK = 120  # seconds between two signs of one restart


def restarts_of(replica: str, series: Mapping[str, Sequence[Series]], first_seen: float, grid: Grid) -> list[Restart]:
    """Each is dated by the first scrape of the new process. `series` has a few signals, and the probe's `version`."""
    start_times = sorted(point for found in series.get("start_time", ()) for point in found.points)
    # Start times wobble by a fraction of a second, as they are worked out from the time of boot.
    moments = {at for (_, old), (at, new) in pairwise(start_times) if abs(new - old) > 5}
    for found in series.get("progress", ()):
        moments |= {at for (_, old), (at, new) in pairwise(found.points) if new < old}
    changes = dict(_renames(series)) | dict(_upgrades(series.get("version", ())))
    moments |= {at for at in changes if all(abs(at - other) > _SLACK for other in moments)}

    restarts = [Restart(replica, first_seen, new_replica=True)]
    for at in sorted(moments):
        if restarts[-1].new_replica or at - restarts[-1].at > grid.step * (MISSED_SCRAPES + 1):
            nearby = [change for when, change in changes.items() if abs(when - at) <= _SLACK]
            restarts.append(Restart(replica, at, change=nearby[-1] if nearby else ""))
    return restarts


def _upgrades(versions: Sequence[Series]) -> list[tuple[float, str]]:
    seen = sorted((found.points[0][0], found.labels.get("version", "")) for found in versions)
    return [(at, f"version {old} became {new}") for (_, old), (at, new) in pairwise(seen) if old != new]


def _renames(series: Mapping[str, Sequence[Series]]) -> list[tuple[float, str]]:
    return [
        (new.points[0][0], f"{old.labels['__name__']} became {new.labels['__name__']}")
        for listed in series.values()
        for old in listed
        for new in listed
        if old.points[-1][0] < new.points[0][0] and old.labels.get("__name__") != new.labels.get("__name__")
    ]
