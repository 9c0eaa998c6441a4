"""The overview's status words, and every panel of the recorded boards."""

from collections.abc import Iterator
from pathlib import Path

from scripts.reference.markdown import document, table
from tokenpager.monitors.boards import recorded_boards
from tokenpager.monitors.boards.rules import BURN_WINDOW, FEWEST_MISSES, HIGH_BURN
from tokenpager.monitors.boards.status import WORDS, Status
from tokenpager.plan import load_plan

_SPEC = Path(__file__).parents[2] / "stack/tokenpager.yaml"
# On the recorded and on the portable boards.
_MEANINGS = {
    Status.DOWN: (
        "No replica is up after `startup_grace`, or the model vanished",
        "Seen in the last hour, but not now",
    ),
    Status.NO_PROGRESS: (
        "A replica holds requests, makes no tokens and does not answer the probe; or EngineStalled fires",
        "For two minutes a replica made no token, while requests ran or clients gave up",
    ),
    Status.FAILING: ("Errors are above the threshold of ErrorRateHigh", ""),
    Status.TOO_FEW_REPLICAS: ("Fewer than `min_replicas` are up", ""),
    Status.PAGING: ("Any other page is firing", ""),
    Status.MISSING_SLO: (
        f"At least {FEWEST_MISSES} requests missed an SLO in {BURN_WINDOW}, and they were over half of all, or over "
        f"{HIGH_BURN} times the allowed share",
        "",
    ),
    Status.NO_METRICS: ("A replica answers without engine metrics", ""),
    Status.STARTING: ("No replica is up yet, within `startup_grace`", ""),
    Status.SCALED_TO_ZERO: ("No replica is up, and `min_replicas` is 0", ""),
    Status.TICKET: ("A ticket is firing", ""),
    Status.QUEUEING: ("Requests have been waiting for two minutes", "The same, on one replica"),
    Status.SERVING: ("It makes tokens", ""),
    Status.WORKING: ("", "It makes tokens; this says nothing about errors or SLOs"),
    Status.IDLE: ("None of these. Without the probe, a hang while idle reads Idle too", "The same"),
}


def page() -> str:
    statuses = (
        (WORDS[status][0], str(status.value), *(meaning or "Not shown" for meaning in _MEANINGS[status]))
        for status in sorted(Status, reverse=True)
    )
    return document(
        "Reference: dashboards",
        "[Dashboards](../dashboards.md) explains the two sets. These panels are the recorded set for vLLM.",
        "## Status",
        "The overview shows the first word that applies. The code is the value of `tokenpager:model:status`.",
        table(("Word", "Code", "On the recorded boards", "On the portable boards"), statuses),
        *_boards(),
    )


def _boards() -> Iterator[str]:
    for board in recorded_boards(load_plan(_SPEC)):
        yield f"## {board.title.partition(': ')[2]}"
        yield f"Its uid is `{board.uid}`."
        yield table(("Panel", "What it shows, and what to do"), ((p.title, p.description) for p in board.panels))
