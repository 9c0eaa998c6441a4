"""Servers with no metrics. Every figure here comes from the probe's own requests, and none from users'."""

from dataclasses import replace

from tokenpager import names
from tokenpager.monitors.boards import monitoring
from tokenpager.monitors.boards.common import row
from tokenpager.monitors.boards.model import Kind, Panel, Query, Row
from tokenpager.monitors.boards.status import WORDS
from tokenpager.monitors.boards.view import Labels, Queries, View, legend
from tokenpager.promql import Expr, by, call, rise

_NO_PROBE = "tokenpager probe is not running or not scraped"
_NO_CHECKS = f"No data: no check has been counted yet, or {_NO_PROBE}"
_NO_ANSWER = f"No data: the last synthetic request failed, or was an embedding; or Ollama is idle; or {_NO_PROBE}"


def rows(view: View) -> tuple[Row, ...]:
    has_ollama = any(target.engine.api.dialect == "ollama" for target in view.targets)
    return (
        row("What synthetic requests show. Users' own are not measured", *_promises(view)),
        row("The latest synthetic request", *_latest(view)),
        row("Checks, and what they cost", *_checks(view)),
        row("Models in Ollama's memory", *(_loaded(view) if has_ollama else ())),
        row("Canary", *monitoring.canary(view)),
    )


def _promises(view: View) -> tuple[Panel, ...]:
    met = (Query(part.met(slo), legend(view.model, f"(SLO: {slo.description})")) for slo, part in view.slos())
    return (
        Panel(
            "tile",
            "Status by synthetic checks",
            "count",
            "Serving means that the last request was answered. Ollama reads Idle while no client uses its model. "
            "When it is red, follow the firing alert's runbook.",
            (Query(call("sort_desc", view.status()), legend(view.model)),),
            "tokenpager's rules are not running here",
            width=24,
            states=WORDS,
        ),
        Panel(
            "tile",
            "Synthetic checks within their SLO",
            "ratio",
            f"The share that met each SLO, {view.budget_period}. Retries, rate limits and refusals are left out. "
            "When it is below the objective, see below when the checks failed.",
            tuple(met),
            _NO_CHECKS,
            width=12,
            decimals=2,
        ),
        Panel(
            "tile",
            "Synthetic error budget left",
            "ratio",
            "What remains of each SLO's allowance of bad checks. When it is below zero, the SLO is missed.",
            view.budgets(),
            _NO_CHECKS,
            width=12,
            levels=((float("-inf"), "bad"), (0, "warning"), (0.25, "good")),
        ),
    )


def _server(view: View) -> Labels:
    return (*view.groups, names.TARGET, names.PROBE_REPLICA)


def _lines(view: View, series: Expr, *more: str, name: str = "", operator: str = "max") -> Queries:
    labels = (*_server(view), *more)
    return (Query(by(operator, labels, series), legend(labels, name)),)


def _gauge(view: View, metric: str, *more: str, name: str = "") -> Queries:
    return _lines(view, view.from_probe(metric), *more, name=name)


def _panel(title: str, unit: str, description: str, queries: Queries, kind: Kind = "chart") -> Panel:
    return Panel(kind, title, unit, description, queries, _NO_CHECKS, "probe", width=12)


def _latest(view: View) -> tuple[Panel, ...]:
    panels = (
        _panel(
            "Synthetic time to first token",
            "seconds",
            "For a short prompt, the network included. When it rises, the server is queueing requests.",
            _gauge(view, names.SYNTHETIC_FIRST_TOKEN),
        ),
        _panel(
            "Synthetic tokens per second",
            "tokens/s",
            "How fast the rest of one short answer came; absent if it came in one piece. When it falls, the server "
            "is busier, or the model has left the GPU.",
            _gauge(view, names.SYNTHETIC_TOKEN_RATE),
        ),
    )
    return tuple(replace(panel, no_data=_NO_ANSWER) for panel in panels)


def _checks(view: View) -> tuple[Panel, ...]:
    lately = call("round", rise(view.from_probe(names.SYNTHETIC_CHECKS).over("1h")))
    return (
        _panel(
            "Synthetic checks in the past hour",
            "count",
            "By outcome. When any is an error, a timeout or unreachable, read the probe's log. Those that are "
            "rate_limited or rejected spend no budget.",
            _lines(view, lately, "outcome", operator="sum"),
            "stack",
        ),
        _panel(
            "Synthetic requests in the past day",
            "requests",
            "Checks, retries and the canary, since the probe started. When they near the cap, retries and the canary "
            "stop, so pages come later: raise probe.daily_cap.",
            _gauge(view, names.SYNTHETIC_DAILY_REQUESTS, name="sent")
            + _gauge(view, names.SYNTHETIC_DAILY_CAP, name="cap"),
        ),
    )


def _loaded(view: View) -> tuple[Panel, ...]:
    memory = _panel(
        "Memory of each loaded model",
        "bytes",
        "From /api/ps. When part of a model moves from gpu to cpu, follow the ModelSpilledToCpu runbook.",
        _gauge(view, names.SYNTHETIC_MODEL_BYTES, names.LOADED_MODEL, names.MEMORY),
        "stack",
    )
    return (
        _panel(
            "Loaded models",
            "count",
            "From /api/ps. When it keeps changing, models are evicting each other, and users wait for each load.",
            _gauge(view, names.SYNTHETIC_LOADED_MODELS),
        ),
        replace(memory, no_data=f"No data: no model is loaded, or Ollama is down, or {_NO_PROBE}"),
    )
