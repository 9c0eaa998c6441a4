"""Where a request's time goes, what requests ask for, and how they end."""

from tokenpager.monitors.boards.common import chart, distribution, own_signals, phases, row, throughput
from tokenpager.monitors.boards.model import Panel, Row
from tokenpager.monitors.boards.view import View


def rows(view: View) -> tuple[Row, ...]:
    return (
        row("Where the time goes", *_phases(view)),
        row("What the user feels", *_streaming(view)),
        row("What requests ask for", throughput(view), *_sizes(view)),
        row("How requests end", *_outcomes(view)),
        row("Signals from the spec", *own_signals(view)),
    )


def _phases(view: View) -> tuple[Panel, ...]:
    return (
        phases(view, width=12),
        distribution(view, "e2e_latency", "When it rises, see which part did, or run tokenpager diagnose.", width=12),
        distribution(view, "queue_time", "When it rises, see on the Scheduler board which limit was reached."),
        distribution(view, "prefill_time", "When it rises, check prompt length and prefix-cache hits."),
        distribution(view, "decode_time", "When it rises, check output length, then inter-token latency."),
    )


def _streaming(view: View) -> tuple[Panel, ...]:
    return (
        distribution(view, "time_to_first_token", "It is queue plus prefill time; when it rises, see which did."),
        distribution(
            view,
            "inter_token_latency",
            "When only p99 rises, long prefills are interrupting decoding: lower the batch's token budget. When all "
            "rise, check batch size and GPU throttling.",
        ),
        distribution(view, "time_per_output_token", "When it rises, check batch size and preemptions."),
    )


def _sizes(view: View) -> tuple[Panel, ...]:
    advice = {
        "request_prompt_tokens": "When it grows, so do prefill time and KV-cache use: find the client that changed.",
        "request_generation_tokens": "When it grows, so does decode time: check stop sequences and max_tokens.",
        "request_max_tokens": "When it nears the context length, clients are setting no limit: give them a default.",
        "request_n": "Each extra sequence costs as much decoding as a request; when it grows, cap n at the gateway.",
    }
    return tuple(distribution(view, signal, text) for signal, text in advice.items())


def _outcomes(view: View) -> tuple[Panel, ...]:
    return (
        chart(
            "Finish reasons",
            "requests/s",
            "Finished sequences by why they ended. When length grows, answers are being cut off: check max_tokens, and "
            "whether the model has stopped emitting its end token.",
            view.line("finish_reasons"),
        ),
        chart(
            "Share of responses that failed",
            "ratio",
            "5xx responses, and streams that ended in an error after a 200. When it rises, read the engine's log.",
            view.share("errors"),
        ),
        chart(
            "Abandoned requests",
            "requests/s",
            "Requests whose client left first. They are in no latency histogram, and where the engine does not count "
            "them this is a lower bound. Code-completion clients cancel all day; when it rises with the queue, "
            "clients are timing out, so add capacity.",
            view.abandoned(),
        ),
    )
