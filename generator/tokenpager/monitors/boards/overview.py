"""Are users hurting, since when, and why? The first screen answers all three."""

from dataclasses import replace
from decimal import Decimal

from tokenpager import names
from tokenpager.monitors.boards.common import (
    BOUNDS,
    OUR_FAULTS,
    OUR_WATCHDOG,
    chart,
    phases,
    row,
    throughput,
)
from tokenpager.monitors.boards.model import CELL, Column, Panel, Query, Row
from tokenpager.monitors.boards.rules import BURN_WINDOW, HIGH_BURN
from tokenpager.monitors.boards.status import WORDS
from tokenpager.monitors.boards.view import Queries, View, legend
from tokenpager.monitors.links import runbook_url
from tokenpager.promql import by, call, select

P95 = (Decimal("0.95"),)
# With more targets than this, their states need a line of their own.
_FEW_TARGETS = 2


def rows(view: View) -> tuple[Row, ...]:
    now = view.tiles()
    # A line for each target has to fit.
    height = min(10, 5 + len(view.plan.targets) // 2)
    second_line = (replace(panel, height=height) for panel in (_history(view), _firing(view), *now.caveats()))
    return (
        row("Are users hurting, and since when?", _status(now), *_figures(now), *second_line),
        row("Why?", *_causes(view)),
        row("SLOs", *_promises(now), _burn(view)),
        row("Latency and responses", *_latency(view), _responses(view)),
    )


def verdict_rows(view: View) -> tuple[Row, ...]:
    """For a spec in which no server has metrics. The Synthetic checks board has the rest."""
    now = (replace(_status(view), width=24), _history(view), _firing(view))
    return row("What synthetic requests show", *now), row("SLOs of synthetic requests", *_promises(view))


def _status(view: View) -> Panel:
    return Panel(
        "tile",
        "Status",
        "count",
        "The worst thing known about each model. Green needs evidence of work, and a hung engine that nobody probes "
        "can read Idle. Working says nothing of errors or SLOs, which other tiles show. When it is red, follow the "
        "firing alert's runbook, or find the replica at fault on the Replicas board. For Queueing or a missed SLO, "
        "read the charts under Why.",
        (Query(call("sort_desc", view.status()), legend(view.model)),),
        width=24 if len(view.plan.targets) > _FEW_TARGETS else 6,
        states=WORDS,
    )


def _history(view: View) -> Panel:
    return Panel(
        "timeline",
        "Status over time",
        "count",
        "When the colour changes, look in the charts below for what changed just before: trouble takes a minute or "
        "two to show here. A gap means that nothing was known.",
        (Query(view.status_in_step(), legend(view.model)),),
        width=8,
        states=WORDS,
        points=240,
    )


def _promises(view: View) -> tuple[Panel, ...]:
    met = (
        Query(part.met(slo), legend(view.model, f"(SLO: {slo.description})"), (slo.signal.name,))
        for slo, part in view.slos()
    )
    return (
        Panel(
            "tile",
            "Requests within their SLO",
            "ratio",
            f"The share that met each SLO, {view.budget_period}. Requests that got nothing in a hang, a backlog or "
            "downtime count as bad, by an estimate. "
            "When it is below the objective, see on the burn-rate chart when the misses happened.",
            tuple(met),
            width=12,
            decimals=2,
        ),
        Panel(
            "tile",
            "Error budget left",
            "ratio",
            f"What remains of each SLO's allowance of bad requests, {view.budget_period}. Below zero the SLO is "
            "missed: put capacity and fixes before other changes.",
            view.budgets(),
            width=12,
            levels=((float("-inf"), "bad"), (0, "warning"), (0.25, "good")),
        ),
    )


def _figures(view: View) -> tuple[Panel, ...]:
    def tile(title: str, unit: str, description: str, queries: Queries, order: str = "sort_desc") -> Panel:
        # Only the first few models fit, so those are the worst.
        ordered = tuple(replace(query, expr=call(order, query.expr)) for query in queries)
        return Panel("tile", title, unit, description, ordered, width=3)

    failed = tile(
        "Failed now",
        "ratio",
        "5xx responses and streams that ended in an error, among all responses. A hang adds none. When it rises, "
        "read the engine's log, and see on the Replicas board whether one replica has them all.",
        view.share("errors"),
    )
    cache = tile(
        "KV cache now",
        "ratio",
        "The share in use on the fullest replica. When requests wait and it is near 100%, the cache is the limit: give "
        "it more memory. When requests wait and it has room, the batch is the limit: raise that, or add replicas.",
        view.line("kv_cache_usage"),
    )
    replicas = tile(
        "Replicas up",
        "count",
        "Servers that are up for each model. When some are missing, open the Replicas board.",
        (Query(view.replicas(view.model), legend(view.model)),),
        "sort",
    )
    return (
        tile(
            "First token now",
            "seconds",
            f"How long the slowest 5% wait for output. When it is high, compare it with queue time. {BOUNDS}",
            view.quantiles("time_to_first_token", P95),
        ),
        # No error is not green: in a hang, nothing fails.
        replace(failed, levels=((0, "plain"), (0.01, "warning"), (0.05, "bad"))),
        tile(
            "Waiting now",
            "requests",
            "Requests queued for a place in the batch. When it stays above zero, add replicas or shed load.",
            view.line("waiting"),
        ),
        replace(cache, levels=((0, "plain"), (0.9, "warning"))),
        tile(
            "Output now",
            "tokens/s",
            "Generated tokens. Zero while requests are running suggests a hang: check Status and the engine's log.",
            view.line("generation_tokens"),
            "sort",
        ),
        replace(replicas, levels=((0, "bad"), (1, "plain"))),
    )


def _firing(view: View) -> Panel:
    severity = view.plan.spec.alerting.severity
    labels = ("alertname", names.SEVERITY, *view.plan.labels.of_replica, names.SLO)
    firing = by("group", labels, view.alerts(OUR_FAULTS).or_(view.alerts(*OUR_WATCHDOG)))
    # A long-term store may lack this series, so the list of alerts does not depend on it.
    began = by("min", labels, select("ALERTS_FOR_STATE")).and_(firing)
    return Panel(
        "table",
        "Firing alerts",
        "count",
        "Every tokenpager alert that is firing, the newest first. When one is, click its name for the runbook. "
        "Watchdog always fires, which shows that the rules are running.",
        (Query(firing, ""), Query(call("time") - began, "Active for", unit="seconds")),
        no_data="Not even Watchdog is firing, so tokenpager's alert rules are not running here",
        origin="alerts",
        width=10,
        columns=(
            Column("alertname", "Alert", link=runbook_url(view.plan, CELL)),
            Column(names.SEVERITY, "Severity", tones={severity.page: "bad", severity.ticket: "notice"}),
        ),
        ascending=True,
    )


def _p95(view: View, signal: str, advice: str, *more: Queries) -> Panel:
    known = view.signal(signal)
    lines = (view.quantiles(signal, P95), view.mean(signal, "mean"), *more)
    return chart(known.title, known.unit, f"{known.description} {advice} {BOUNDS}", *lines)


def _causes(view: View) -> tuple[Panel, ...]:
    """From what users feel to what the engine does."""
    panels = (
        _p95(
            view,
            "time_to_first_token",
            "When queue time rises with it, add capacity; otherwise look for longer prompts.",
        ),
        phases(view, width=6),
        chart(
            "Requests running and waiting",
            "requests",
            "When waiting keeps growing, requests arrive faster than they finish: add replicas or shed load.",
            view.line("running", "running"),
            view.line("waiting", "waiting"),
        ),
        throughput(view),
    )
    return tuple(replace(panel, width=6) for panel in panels)


def _burn(view: View) -> Panel:
    return Panel(
        "chart",
        "SLO burn rate",
        "times",
        f"The share of requests that missed each SLO over {BURN_WINDOW}, divided by the share allowed. At 1 the "
        "budget lasts exactly its period. When it stays higher, find the slow phase on Request lifecycle.",
        view.burn_rates(),
        width=24,
        height=6,
        levels=((1, "warning"), (HIGH_BURN, "bad")),
        top=1,
    )


def _latency(view: View) -> tuple[Panel, ...]:
    return (
        _p95(
            view,
            "queue_time",
            "When it rises, the Scheduler board shows whether the batch or the KV cache is full.",
            view.line("queue_time_average", "average of the last batch"),
        ),
        _p95(view, "e2e_latency", "Abandoned requests are not in it. When it rises, see which part did, under Why."),
    )


def _responses(view: View) -> Panel:
    return chart(
        "Responses",
        "requests/s",
        "Responses with any status, and those among them that failed or that the client gave up on. When many are "
        "abandoned while requests wait, clients are timing out: add capacity or shed load.",
        view.line("responses", "all"),
        view.line("errors", "failed"),
        view.abandoned(),
    )
