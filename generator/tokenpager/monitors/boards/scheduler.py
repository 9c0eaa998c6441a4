"""What limits the engine: the batch, or the cache."""

from tokenpager.monitors.boards.common import chart, distribution, row
from tokenpager.monitors.boards.model import Panel, Query, Row
from tokenpager.monitors.boards.view import View, group_variable, legend
from tokenpager.promql import by, call


def rows(view: View) -> tuple[Row, ...]:
    return (row("Queue", *_queue(view)), row("Batch", *_batch(view)), row("Cache and speculation", *_cache(view)))


def _queue(view: View) -> tuple[Panel, ...]:
    advice = "When it rises with a full KV cache, add cache; otherwise raise the batch limit or add replicas."
    return (
        distribution(view, "queue_time", advice),
        chart(
            "Average queue time of the last batch",
            "seconds",
            f"The engine's own mean over its last prefill batch, averaged over replicas. It is no percentile. {advice}",
            view.line("queue_time_average", "average"),
        ),
        chart(
            "Requests waiting", "requests", f"Requests queued for a place in the batch. {advice}", view.line("waiting")
        ),
    )


def _batch(view: View) -> tuple[Panel, ...]:
    advice = (
        "A chunked prompt may be booked whole in its last step. When large steps come with slow tokens, lower the "
        "batch's token budget; when steps stay small while requests wait, raise the batch's limits."
    )
    running = view.line("running", labels=view.replica)
    sizes = tuple(
        Query(by(operator, view.model, query.expr), legend(view.model, name), query.signals)
        for query in running
        for operator, name in (("avg", "mean replica"), ("max", "fullest replica"))
    )
    return (
        _heatmap(view, advice),
        distribution(view, "iteration_tokens", advice, width=12),
        chart(
            "Batch size",
            "requests",
            "Requests running on one replica. When it is flat at the engine's limit while requests wait and the KV "
            "cache has room, raise that limit.",
            sizes,
            width=12,
        ),
    )


def _heatmap(view: View, advice: str) -> Panel:
    buckets, note = view.buckets("iteration_tokens"), ""
    # Grafana draws one histogram in a heatmap and repeats a panel for one variable.
    if view.groups[1:]:
        note = f" It is drawn only when one value is selected for {' and '.join(view.groups[1:])}."
        buckets = buckets.and_(call("count", by("group", view.groups, buckets)).equal_to(1)).on()
    return Panel(
        "heatmap",
        "Tokens per iteration, heatmap",
        "tokens",
        "Engine steps per second by the tokens in each, for the selected models together. The low band is decoding and "
        f"the high one prefill. {advice}{note}",
        (Query(buckets, legend(["le"]), ("iteration_tokens",)),),
        width=24,
        points=240,
        repeat=group_variable(view.groups[0]) if view.groups else "",
    )


def _cache(view: View) -> tuple[Panel, ...]:
    return (
        Panel(
            "chart",
            "KV-cache use",
            "ratio",
            "On the fullest rank of the fullest replica. Near 100%, requests wait or are preempted: give the cache "
            "more memory, shorten the context or add replicas.",
            view.line("kv_cache_usage"),
            levels=((0.9, "warning"),),
            top=1,
        ),
        chart(
            "Preemptions",
            "requests/s",
            "Running requests evicted for lack of KV cache, whose work is then repeated. When it stays above zero, "
            "give the cache more memory or lower the batch limit.",
            view.line("preemptions"),
        ),
        chart(
            "Prefix-cache hit rate",
            "ratio",
            "The share of prompt tokens found in the cache. When it falls, look for a changed prompt prefix, a router "
            "that scatters conversations, or a full cache.",
            view.share("prefix_cache_hits"),
            view.line("prefix_cache_hit_rate", "as the engine averages it"),
        ),
        chart(
            "Speculative decoding: acceptance",
            "ratio",
            "The share of draft tokens that the model kept. When it is low, speculation costs more than it saves: "
            "draft fewer tokens or change the draft model.",
            view.share("spec_accepted_tokens"),
            view.line("spec_acceptance_rate", "as the engine averages it"),
        ),
        chart(
            "Speculative decoding: tokens per step",
            "tokens",
            "Mean tokens gained in one speculative step. Near 1 it gains nothing: change the draft model or drop it.",
            view.line("spec_accept_length"),
        ),
    )
