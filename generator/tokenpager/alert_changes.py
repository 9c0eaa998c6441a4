"""Which alerts a new bundle adds and removes, so that no edit of the spec removes one without a word."""

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from tokenpager.output import Changes

MOST_TARGETS_NAMED = 10  # of those that gain alerts; all that lose one are named

# An alert and the lines indented below it. Parsing a large fleet's old rules as YAML would take minutes.
_ALERT = re.compile(r"- alert: (\w+)(\n +).*((?:\2.*)*)")
_SLO = re.compile(r"  slo: '?([^'\n]+)'?\n")


def alert_changes(
    changes: Changes, files: Mapping[str, str], added: str = "added", removed: str = "removed"
) -> Iterator[str]:
    """One line for each set of targets that gain, or lose, the same alerts."""
    gains: dict[str, list[str]] = defaultdict(list)
    losses: dict[str, list[str]] = defaultdict(list)
    for path in sorted(filter(re.compile(r"alerts/[^/]+\.yml").fullmatch, changes.previous)):
        before, after = _alerts(changes.previous[path]), _alerts(files.get(path, ""))
        stem = PurePosixPath(path).stem
        owner = stem.removeprefix("target-") if stem.startswith("target-") else path
        gains[", ".join(sorted(after - before))].append(owner)
        losses[", ".join(sorted(before - after))].append(owner)
    for alerts, owners in gains.items():
        more = f" and {len(owners) - MOST_TARGETS_NAMED:,} more" if len(owners) > MOST_TARGETS_NAMED else ""
        if alerts:
            yield f"Alerts {added} for {', '.join(owners[:MOST_TARGETS_NAMED])}{more}: {alerts}"
    yield from (f"Alerts {removed} for {', '.join(owners)}: {alerts}" for alerts, owners in losses.items() if alerts)


def _alerts(rules: str) -> set[str]:
    return {name + "".join(f" ({slo})" for slo in _SLO.findall(body)) for name, _, body in _ALERT.findall(rules)}
