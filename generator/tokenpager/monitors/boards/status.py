"""The one word that the overview gives each model."""

from enum import IntEnum

from tokenpager.monitors.boards.model import Tone


class Status(IntEnum):
    """The highest that applies is shown. The numbers are recorded, so they never change."""

    IDLE = 0
    WORKING = 10
    SERVING = 20
    QUEUEING = 30
    TICKET = 40
    SCALED_TO_ZERO = 50
    STARTING = 60
    NO_METRICS = 70
    MISSING_SLO = 80
    PAGING = 90
    TOO_FEW_REPLICAS = 100
    FAILING = 110
    NO_PROGRESS = 120
    DOWN = 130


# Green needs evidence that users are served well: a hung engine can look idle, and an overloaded one works.
WORDS: dict[int, tuple[str, Tone]] = {
    Status.IDLE: ("Idle", "neutral"),
    Status.WORKING: ("Working", "neutral"),
    Status.SERVING: ("Serving", "good"),
    Status.QUEUEING: ("Queueing", "notice"),
    Status.TICKET: ("Ticket open", "notice"),
    Status.SCALED_TO_ZERO: ("Scaled to zero", "neutral"),
    Status.STARTING: ("Starting", "notice"),
    Status.NO_METRICS: ("No metrics", "warning"),
    Status.MISSING_SLO: ("Missing its SLO", "warning"),
    Status.PAGING: ("Paging", "bad"),
    Status.TOO_FEW_REPLICAS: ("Too few replicas", "bad"),
    Status.FAILING: ("Failing", "bad"),
    Status.NO_PROGRESS: ("No progress", "bad"),
    Status.DOWN: ("Down", "bad"),
}
