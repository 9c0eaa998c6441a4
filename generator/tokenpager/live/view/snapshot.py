"""Every board over one time range, as one HTML file."""

from dataclasses import dataclass

from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import UserError, suggest
from tokenpager.live.html import render
from tokenpager.live.html.formats import utc
from tokenpager.live.html.pages import PLOTLY
from tokenpager.live.view.loading import messages
from tokenpager.live.view.queries import BoardQueries, Selection
from tokenpager.live.view.server import BOARD_SCRIPT, CHARTS_SCRIPT
from tokenpager.live.view.shipped import Shipped, short_title


@dataclass(frozen=True)
class Snapshot:
    page: str
    problems: list[str]  # failed queries and the server's warnings, which the page shows too


def snapshot(shipped: Shipped, prometheus: Prometheus, start: int, end: int, selected: Selection) -> Snapshot:
    dashboards = shipped.suited_to(prometheus, start, end)
    boards = {uid: BoardQueries(dashboard, prometheus, start, end, selected) for uid, dashboard in dashboards.items()}
    variables = {name for board in boards.values() for name in board.variables}
    for name in sorted(set(selected) - variables):
        raise UserError(f"--var {name}: the boards have no such variable; {suggest(name, variables)}")
    loaded = {uid: list(messages(board)) for uid, board in boards.items()}
    parts = [message for board in loaded.values() for message in board]
    problems = [
        *(part["notice"]["text"] for part in parts if part.get("notice", {}).get("failed")),
        *(part["error"] for part in parts if "error" in part),
        *prometheus.warnings,
    ]
    if not any(part["type"] == "panel" and "notice" not in part for part in parts):
        fix = "check --from, --to and --var, and how long Prometheus keeps its data"
        raise UserError(problems[0] if problems else f"no panel has data from {utc(start)} to {utc(end)}; {fix}")
    page = render(
        __package__,
        "snapshot.html",
        scripts=[PLOTLY, CHARTS_SCRIPT, BOARD_SCRIPT, f"{__package__}:static/snapshot.js"],
        tabs={uid: short_title(dashboard) for uid, dashboard in dashboards.items()},
        loaded=loaded,
        start=start,
        end=end,
        selected=selected,
    )
    return Snapshot(page, list(dict.fromkeys(problems)))
