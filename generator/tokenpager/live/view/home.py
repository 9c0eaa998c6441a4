"""Is anything wrong? The overview's status, budget and alert panels answer it."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import urlsplit, urlunsplit

from tokenpager import names
from tokenpager.errors import Unreachable
from tokenpager.live.view.fields import Field
from tokenpager.live.view.loading import panel_content
from tokenpager.live.view.panels import Content
from tokenpager.live.view.queries import BoardQueries, Json, panels_of
from tokenpager.monitors.links import board_since

STATUS, BUDGETS, ALERTS = "Status", "Error budget left", "Firing alerts"


@dataclass(frozen=True)
class FiringAlert:
    name: str
    severity: str
    colour: str
    subject: str
    summary: str
    since: float | None
    board_url: str


@dataclass(frozen=True)
class Home:
    verdict: str
    colour: str
    alerts: list[FiringAlert]
    rules_run: bool
    status: Content
    budgets: Content | None  # an engine without latency histograms has no SLO


def home_of(overview: BoardQueries) -> Home:
    panels = {panel["title"]: panel for panel in panels_of(overview.dashboard)}
    status = panel_content(overview, panels[STATUS])
    budgets = panel_content(overview, panels[BUDGETS]) if BUDGETS in panels else None
    firing = list({str(result.labels): result.labels for result in overview.results(panels[ALERTS])}.values())
    details = _details(overview)
    faults = [labels for labels in firing if labels["alertname"] != names.WATCHDOG]
    alerts = [_alert(overview, panels[ALERTS], labels, details) for labels in faults]
    alerts.sort(key=lambda alert: (alert.colour != "red", alert.since or 0, alert.name))
    return Home(*_verdict(alerts, bool(firing), status, budgets), alerts, bool(firing), status, budgets)


def _verdict(alerts: list[FiringAlert], rules_run: bool, status: Content, budgets: Content | None) -> tuple[str, str]:
    """Green needs evidence: rules that run, and a state for every model."""
    colours = {alert.colour for alert in alerts} | {tile["colour"] for tile in status.get("tiles", ())}
    worst = next((colour for colour in ("red", "orange", "yellow") if colour in colours), None)
    if alerts:
        return f"{len(alerts)} alert{'s are' if alerts[1:] else ' is'} firing", worst or "yellow"
    if worst:
        tile = next(tile for tile in status["tiles"] if tile["colour"] == worst)
        return f"{tile['name']}: {tile['text']}", worst
    if "notice" in status:
        return "Cannot tell: no model reports its state", "grey"
    if not rules_run:
        return "No fault shows, but no alert rule is watching", "grey"
    if budgets and budgets.get("notice", {}).get("failed"):
        return "No alert is firing, but the error budgets are unknown", "grey"
    if any(tile["colour"] == "red" for tile in (budgets or {}).get("tiles", ())):
        return "No alert is firing, but an error budget is spent", "orange"
    return "Nothing is wrong", "green"


def _details(overview: BoardQueries) -> list[Any]:
    """Only the program that evaluates the rules knows an alert's summary. A long-term store may not."""
    try:
        return [alert for alert in overview.prometheus.api("alerts")["alerts"] if alert["state"] == "firing"]
    except (Unreachable, KeyError, TypeError):
        return []


def _alert(overview: BoardQueries, panel: Json, labels: Mapping[str, str], details: list[Any]) -> FiringAlert:
    detail: Json = next((found for found in details if labels.items() <= found["labels"].items()), {})
    annotations = detail.get("annotations", {})
    since = datetime.fromisoformat(detail["activeAt"]).timestamp() if "activeAt" in detail else None
    # The rule's link names Grafana's address, and ours may be another.
    link = urlsplit(annotations.get("dashboard_url", ""))
    uid = link.path.rpartition("/d/")[2] if "/d/tokenpager-" in link.path else overview.dashboard["uid"]
    board = urlunsplit(("", "", f"/d/{uid}", link.query, ""))
    severity = labels.get(names.SEVERITY, "")
    return FiringAlert(
        name=labels["alertname"],
        severity=severity,
        colour=Field(panel["fieldConfig"], "Severity", "string").shown(severity)[1] or "yellow",
        subject=" ".join(value for name, value in labels.items() if name not in ("alertname", names.SEVERITY)),
        summary=annotations.get("summary", ""),
        since=since,
        board_url=board_since(board, since) if since else board,
    )
