"""Which replica is the odd one out."""

from dataclasses import replace
from decimal import Decimal

from tokenpager import names
from tokenpager.monitors.alerts import slow_decoding
from tokenpager.monitors.boards.common import chart, row
from tokenpager.monitors.boards.model import Column, Panel, Query, Row
from tokenpager.monitors.boards.view import Queries, View, legend, ratio
from tokenpager.promql import Expr, any_of, by, call

NO_VERSIONS = "No version known: it comes from tokenpager probe, which is not running or not scraped"


def rows(view: View) -> tuple[Row, ...]:
    return (
        row("Fleet", _table(view.tiles()), *_fleet(view)),
        row("Hangs and slow decoding", *_hangs(view), *_ranks(view)),
        row("Each replica", *_each(view)),
        row("Failures", *_failures(view)),
        row("Separate prefill and decode servers", *_roles(view)),
        row("Restarts and versions", _restarts(view), *_versions(view)),
    )


def _pace(view: View) -> str:
    """The signal that best tells a slow replica from one with longer requests."""
    usual = "inter_token_latency"
    return "time_per_output_token" if view.has("time_per_output_token") and not view.has(usual) else usual


def _fleet(view: View) -> tuple[Panel, ...]:
    def imbalance(query: Query) -> Query:
        busiest, mean = (by(operator, view.model, query.expr) for operator in ("max", "avg"))
        name = view.signal(query.signals[0]).title.lower()
        return Query(ratio(busiest, mean), legend(view.model, name), query.signals)

    def slowest(title: str, signal: str) -> Panel:
        (each,) = view.mean(signal, labels=view.replica)
        lines = {
            "slowest": by("max", view.model, each.expr),
            "median": by("quantile", view.model, Decimal("0.5"), each.expr),
        }
        return chart(
            f"{title}: slowest and median replica",
            "seconds",
            "Of each replica's mean. When the slowest stays half again above the median, find it in the table, check "
            "its GPU, and drain it.",
            tuple(Query(expr, legend(view.model, name), each.signals) for name, expr in lines.items()),
            width=12,
        )

    work = view.line("running", labels=view.replica) + view.line("generation_tokens", labels=view.replica)
    return (
        chart(
            "Replicas up",
            "count",
            "When it drops, look for the missing replica below, then at its log or its pod's events.",
            (Query(view.replicas(view.model), legend(view.model)),),
            view.minimum_replicas(),
            width=12,
        ),
        chart(
            "Imbalance: busiest replica over the mean",
            "times",
            "1 is an even spread. When it stays high under load, check the router's policy and session affinity.",
            tuple(map(imbalance, work)),
            width=12,
        ),
        slowest("Token gap", _pace(view)),
        slowest("End-to-end latency", "e2e_latency"),
    )


def _table(view: View) -> Panel:
    def column(queries: Queries, heading: str, unit: str) -> Queries:
        return tuple(replace(query, legend=heading, unit=unit) for query in queries)

    each = view.replica
    return Panel(
        "table",
        "Replicas now",
        "count",
        "Sort by a column to find the replica that differs, then select it above to see its history.",
        (
            Query(view.replicas(each), ""),
            *column(view.line("running", labels=each), "Running", "requests"),
            *column(view.line("waiting", labels=each), "Waiting", "requests"),
            *column(view.line("kv_cache_usage", labels=each), "KV cache", "ratio"),
            *column(view.line("generation_tokens", labels=each), "Output", "tokens/s"),
            *column(view.line("errors", labels=each), "Failed", "requests/s"),
            *column(view.mean("time_to_first_token", labels=each), "Mean first token", "seconds"),
            *column(view.mean(_pace(view), labels=each), "Mean token gap", "seconds"),
        ),
        width=24,
        height=7,
        columns=(Column(view.plan.labels.replica, "Replica"),),
    )


def _each(view: View) -> tuple[Panel, ...]:
    each = view.replica
    routing = "When one replica stands apart, check the router's weights and affinity."
    slow = "When one replica is slower at the same load, check its GPU for throttling, and drain it."
    return (
        chart("Running by replica", "requests", f"Batch size. {routing}", view.line("running", labels=each)),
        chart(
            "Waiting by replica",
            "requests",
            "When only one replica has a queue, it is slow, hung or given too much: drain it.",
            view.line("waiting", labels=each),
        ),
        chart(
            "KV-cache use by replica",
            "ratio",
            "When only one is full, it has the long requests or less memory: compare its flags with the others'.",
            view.line("kv_cache_usage", labels=each),
        ),
        chart(
            "Output by replica", "tokens/s", f"Generated tokens. {routing}", view.line("generation_tokens", labels=each)
        ),
        chart("Mean time to first token by replica", "seconds", slow, view.mean("time_to_first_token", labels=each)),
        chart("Mean token gap by replica", "seconds", slow, view.mean(_pace(view), labels=each)),
    )


def _hangs(view: View) -> tuple[Panel, ...]:
    timed = any(slow_decoding.is_measurable(view.plan, target) for target in view.targets)
    slowdown = Panel(
        "chart",
        "Time per token, against the usual",
        "times",
        f"1 is the replica's own usual speed in the last {slow_decoding.USUAL_WINDOW}. When it stays above "
        f"{slow_decoding.TIMES_SLOWER}, follow the DecodingSlow runbook.",
        view.judged_by(names.REPLICA_SLOWDOWN) if timed else (),
        "No replica is decoding, or none has decoded for long enough to have a usual speed",
        levels=((slow_decoding.TIMES_SLOWER, "bad"),),
    )
    return (
        chart(
            "Time without progress",
            "seconds",
            "It also rises on an idle replica. When it rises while the replica holds requests, that is a long prefill "
            "or a hang: follow the EngineStalled runbook.",
            view.judged_by(names.REPLICA_STILL, "progress"),
        ),
        slowdown,
        chart(
            "Engine steps by replica",
            "count/s",
            "Each step gives every decoding request one token. When it falls while requests keep running, decoding "
            "has slowed: follow the DecodingSlow runbook.",
            view.line("decode_steps", labels=view.replica),
        ),
    )


def _failures(view: View) -> tuple[Panel, ...]:
    each = view.replica
    probed = (*view.groups, names.PROBE_REPLICA)
    garbage = "NaN values in the model's output. When it is above zero, follow the OutputCorrupted runbook."
    return (
        chart(
            "Failed requests by replica",
            "requests/s",
            "When one replica has them all, take it out of the load balancer and read its log.",
            view.line("errors", labels=each),
        ),
        chart("Corrupted answers", "requests/s", f"Requests with {garbage}", view.line("corrupted", labels=each)),
        Panel(
            "chart",
            "Corrupted answers to the probe",
            "count",
            f"1 while the probe's last request had {garbage}",
            (Query(by("max", probed, view.from_probe(names.PROBE_CORRUPT_OUTPUT)), legend(probed)),) * view.probed,
            "No answer seen: this comes from tokenpager probe, which is not running or not scraped",
            "probe",
        ),
        chart(
            "Counter resets",
            "count",
            "A restart makes one. When they keep coming, several processes answer this address in turn, and its rates "
            "are false: follow the CountersAlternating runbook.",
            (Query(view.resets("progress"), legend(each), ("progress",)),),
        ),
    )


def _ranks(view: View) -> tuple[Panel, ...]:
    def each(signal: str) -> Queries:
        return (Query(view.by_rank(signal), legend(view.rank), (signal,)),) if view.rank != view.replica else ()

    frozen = "When a rank holds requests and makes no progress while the others do, follow the RankStalled runbook."
    return (
        chart("Progress by data-parallel rank", "tokens/s", f"Tokens processed. {frozen}", each("progress")),
        chart("Running by data-parallel rank", "requests", f"Requests in the batch. {frozen}", each("running")),
    )


def _roles(view: View) -> tuple[Panel, ...]:
    def by_role(signal: str) -> Queries:
        entries = view.plan.spec.targets
        return tuple(
            query
            for role in ("prefill", "decode")
            for part in view.narrowed([target for target in view.targets if entries[target.name].role == role])
            for query in part.line(signal, f"({role})")
        )

    return (
        chart(
            "Waiting by role",
            "requests",
            "For targets with a role in the spec. Add replicas to the role in which requests wait.",
            by_role("waiting"),
        ),
        chart(
            "KV-cache use by role",
            "ratio",
            "For targets with a role in the spec. When prefill servers fill up, decode servers are not fetching their "
            "blocks: check the transfer and decode capacity.",
            by_role("kv_cache_usage"),
        ),
        chart(
            "Prompt tokens by replica",
            "tokens/s",
            "A prefill server has these and next to no output. When one gets none, check the router and its role.",
            view.line("prompt_tokens", labels=view.replica),
        ),
        chart(
            "Requests in hand-over",
            "requests",
            "Queued for a KV-cache transfer between prefill and decode servers, and counted neither as running nor as "
            "waiting. When it stays up while no token is made, follow the HandoverStuck runbook.",
            view.line("handover", labels=view.replica),
        ),
        chart(
            "KV-transfer failures",
            "count/s",
            "Failed transfers from prefill to decode servers; each fails or repeats a request. When it is above zero, "
            "check the network between them, and that both run the same version.",
            view.line("kv_transfer_failures", labels=view.replica),
        ),
    )


def _restarts(view: View) -> Panel:
    # The start time is exact, but several API server processes export none.
    ways = [(f, signal) for f, signal in (("changes", "start_time"), ("resets", "progress")) if view.has(signal)]
    counts = [view.over_range(function, signal) for function, signal in ways]
    if view.has("start_time"):
        # VictoriaMetrics counts a series' first sample as a change.
        counts[0] *= call("sgn", view.over_range("stddev_over_time", "start_time"))
    return Panel(
        "table",
        "Restarts in this time range",
        "count",
        "Restarts under one replica name; a replaced pod is a new replica, marked on the charts. When one keeps "
        "restarting, follow the CrashLooping runbook.",
        (Query(any_of(counts), "Restarts", () if counts else ("start_time",)),),
    )


def _versions(view: View) -> tuple[Panel, ...]:
    labels = (*view.model, "version")

    def versioned(values: Expr) -> Expr:
        return by("sum", labels, (values * view.versions()).on(*view.version_key).group_left("version"))

    def mean(signal: str) -> Queries:
        total, count = (versioned(view.value(signal, view.replica, suffix)) for suffix in ("_sum", "_count"))
        return (Query(ratio(total, count), legend(labels), (signal,)),)

    worse = "When the new version is worse under the same traffic, stop the rollout."
    panels = (
        chart(
            "Replicas by version",
            "count",
            "When two versions stay side by side, a rollout is stuck: finish it or roll it back.",
            (Query(versioned(view.replicas(view.replica)), legend(labels)),),
        ),
        chart("Mean time to first token by version", "seconds", worse, mean("time_to_first_token")),
        chart("Mean token gap by version", "seconds", worse, mean(_pace(view))),
    )
    return tuple(replace(panel, origin="probe", no_data=NO_VERSIONS) for panel in panels if view.probed)
