"""Are users served well?"""

from decimal import Decimal

from tokenpager import names
from tokenpager.monitors.boards.common import BOUNDS, OUR_FAULTS, OUR_WATCHDOG, chart, row, throughput
from tokenpager.monitors.boards.model import Panel, Query, Row
from tokenpager.monitors.boards.rules import BURN_WINDOW, HIGH_BURN
from tokenpager.monitors.boards.status import WORDS
from tokenpager.monitors.boards.view import Queries, View, legend
from tokenpager.promql import by

P95 = (Decimal("0.95"),)


def rows(view: View) -> tuple[Row, ...]:
    return (
        row("Are users served well?", _status(view.tiles()), *_promises(view.tiles()), *_figures(view.tiles())),
        row("Alerts", _firing(view)),
        row("Latency", *_latency(view)),
        row("Traffic", *_traffic(view)),
    )


def _status(view: View) -> Panel:
    return Panel(
        "tile",
        "Status",
        "count",
        "The worst thing known about each model. Green needs evidence of work, and a hung engine that nobody probes "
        "can read Idle. Working says nothing of errors or SLOs, which the tiles below show. When it is red, follow the "
        "firing alert's runbook, or find the replica at fault on the Replicas board. For Queueing or a missed SLO, "
        "open the Request lifecycle board.",
        view.status(),
        width=24,
        states=WORDS,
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
    def tile(title: str, unit: str, description: str, queries: Queries) -> Panel:
        return Panel("tile", title, unit, description, queries, width=4)

    return (
        Panel(
            "tile",
            "Failed now",
            "ratio",
            "5xx responses and streams that ended in an error, among all responses. A hang adds none. When it rises, "
            "read the engine's log, and see on the Replicas board whether one replica has them all.",
            view.share("errors"),
            width=4,
            levels=((0, "good"), (0.01, "warning"), (0.05, "bad")),
        ),
        tile(
            "First token now",
            "seconds",
            f"How long the slowest 5% wait for output. When it is high, compare it with queue time. {BOUNDS}",
            view.quantiles("time_to_first_token", P95),
        ),
        tile(
            "Waiting now",
            "requests",
            "Requests queued for a place in the batch. When it stays above zero, add replicas or shed load.",
            view.line("waiting"),
        ),
        tile(
            "Output now",
            "tokens/s",
            "Generated tokens. Zero while requests are running suggests a hang: check Status and the engine's log.",
            view.line("generation_tokens"),
        ),
        Panel(
            "tile",
            "Replicas up",
            "count",
            "Servers that are up for each model. When some are missing, open the Replicas board.",
            (Query(view.replicas(view.model), legend(view.model)),),
            width=4,
            levels=((0, "bad"), (1, "neutral")),
        ),
        *view.caveats(),
    )


def _firing(view: View) -> Panel:
    labels = view.plan.labels
    columns = ("alertname", names.SEVERITY, *labels.of_replica, names.SLO)
    return Panel(
        "table",
        "Firing alerts",
        "count",
        "Every tokenpager alert that is firing. When one is, follow its runbook in alerts/runbooks. Watchdog always "
        "fires, which shows that the rules are running.",
        (Query(by("group", columns, view.alerts(OUR_FAULTS).or_(view.alerts(*OUR_WATCHDOG))), ""),),
        no_data="Not even Watchdog is firing, so tokenpager's alert rules are not running here",
        origin="alerts",
        width=24,
    )


def _latency(view: View) -> tuple[Panel, ...]:
    def p95(signal: str, advice: str, *more: Queries) -> Panel:
        known = view.signal(signal)
        lines = (view.quantiles(signal, P95), view.mean(signal, "mean"), *more)
        return chart(known.title, known.unit, f"{known.description} {advice} {BOUNDS}", *lines, width=12)

    return (
        Panel(
            "chart",
            "SLO burn rate",
            "times",
            f"The share of requests that missed each SLO over {BURN_WINDOW}, divided by the share allowed. At 1 the "
            "budget lasts exactly its period. When it stays higher, find the slow phase on Request lifecycle.",
            view.burn_rates(),
            width=12,
            levels=((1, "warning"), (HIGH_BURN, "bad")),
        ),
        p95("time_to_first_token", "When queue time rises with it, add capacity; otherwise look for longer prompts."),
        p95(
            "queue_time",
            "When it rises, the Scheduler board shows whether the batch or the KV cache is full.",
            view.line("queue_time_average", "average of the last batch"),
        ),
        p95("e2e_latency", "Abandoned requests are not in it. When it rises, see which part did on Request lifecycle."),
    )


def _traffic(view: View) -> tuple[Panel, ...]:
    return (
        chart(
            "Responses",
            "requests/s",
            "Responses with any status, and those among them that failed or that the client gave up on. When many are "
            "abandoned while requests wait, clients are timing out: add capacity or shed load.",
            view.line("responses", "all"),
            view.line("errors", "failed"),
            view.abandoned(),
        ),
        throughput(view),
        chart(
            "Requests running and waiting",
            "requests",
            "When waiting keeps growing, requests arrive faster than they finish: add replicas or shed load.",
            view.line("running", "running"),
            view.line("waiting", "waiting"),
        ),
    )
