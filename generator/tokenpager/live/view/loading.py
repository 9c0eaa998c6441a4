"""Loading a board: every query side by side, and a message to the page as each part is ready."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, as_completed
from functools import cache, partial
from typing import Any

from markdown_it import MarkdownIt

from tokenpager.errors import UserError
from tokenpager.live.view.empty import why_empty
from tokenpager.live.view.fields import colour_of
from tokenpager.live.view.panels import Content, content
from tokenpager.live.view.queries import BoardQueries, Json

Message = dict[str, Any]

# As many as a browser has open to Grafana.
_AT_ONCE = 6
_MARKDOWN = MarkdownIt("js-default")


def messages(board: BoardQueries) -> Iterator[Message]:
    """The layout comes first and `done` last."""
    dashboard = board.dashboard
    placed = [(copy, panel) for panel in dashboard["panels"] for copy in board.copies(panel)]
    annotations = [annotation for annotation in dashboard["annotations"]["list"] if annotation["enable"]]
    shown = [variable for variable in board.variables.values() if not variable.get("hide")]
    yield {
        "type": "layout",
        "start": board.start,
        "end": board.end,
        "panels": [_frame(copy, panel) for copy, panel in placed],
        "variables": [_control(board, variable) for variable in shown],
        "annotations": [{"name": a["name"], "colour": colour_of(a["iconColor"])} for a in annotations],
    }
    jobs: list[Callable[[], Message]] = [
        *(partial(_events, board, annotation) for annotation in annotations),
        *(partial(_panel, index, *pair) for index, pair in enumerate(placed) if pair[1]["type"] != "row"),
        *(partial(_options, board, variable["name"]) for variable in shown if variable["type"] == "query"),
    ]
    pool = ThreadPoolExecutor(_AT_ONCE)
    try:
        yield from (job.result() for job in as_completed([pool.submit(job) for job in jobs]))
    finally:
        # Nobody is waiting for the rest if the page was closed.
        pool.shutdown(cancel_futures=True)
    yield {"type": "done", "warnings": board.prometheus.warnings}


def panel_content(board: BoardQueries, panel: Json) -> Content:
    """What the panel draws, or else a `notice` that says why it draws nothing."""
    try:
        if results := board.results(panel):
            return content(board, panel, results)
        heading, text = why_empty(board, panel)
    except UserError as error:
        return {"notice": {"heading": "Query failed", "text": str(error), "failed": True}}
    return {"notice": {"heading": heading, "text": text, "failed": False}}


@cache
def _as_html(description: str) -> str:
    return str(_MARKDOWN.render(description))


def _frame(board: BoardQueries, panel: Json) -> Message:
    return {
        "id": panel["id"],
        "type": panel["type"],
        "title": board.text(panel["title"]),
        "description": _as_html(panel.get("description", "")),
        **{key: panel["gridPos"][key] for key in "xwh"},
    }


def _control(board: BoardQueries, variable: Json) -> Message:
    return {key: variable[key] for key in ("name", "label", "type")} | {"selected": board.selected[variable["name"]]}


def _panel(index: int, board: BoardQueries, panel: Json) -> Message:
    return {"type": "panel", "index": index} | panel_content(board, panel)


def _events(board: BoardQueries, annotation: Json) -> Message:
    message = {"type": "events", "name": annotation["name"], "spans": []}
    colour = colour_of(annotation["iconColor"])
    try:
        events = board.events(annotation)
    except UserError as error:
        return message | {"error": f"{annotation['name']} are not marked on the charts: {error}"}
    return message | {"spans": [{"start": e.start, "end": e.end, "label": e.text, "colour": colour} for e in events]}


def _options(board: BoardQueries, name: str) -> Message:
    message = {"type": "choices", "name": name, "values": []}
    try:
        return message | {"values": board.options(name)}
    except UserError as error:
        return message | {"error": f"The choices for {board.variables[name]['label']} are unknown: {error}"}
