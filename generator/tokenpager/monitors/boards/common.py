"""Panels that several boards are made of."""

from collections.abc import Iterator

from tokenpager import names
from tokenpager.monitors.boards.model import Panel, Row, Tone
from tokenpager.monitors.boards.view import Queries, View
from tokenpager.monitors.summaries import QUANTILES
from tokenpager.promql import equals, one_of

BOUNDS = (
    'A quantile marked "at most" or "at least" lies in the first or last bucket, so only that edge is known; '
    "the mean is exact."
)
# Left to the palette, a line of failures might be green.
FAULT_TONES: dict[str, Tone] = {"failed": "bad", "abandoned": "warning"}
OUR_FAULTS = one_of("alertname", set(names.runbooks()) - {names.WATCHDOG})
OUR_WATCHDOG = (equals("alertname", names.WATCHDOG), equals(*names.WATCHDOG_LABEL))


def row(title: str, *panels: Panel) -> Row:
    return Row(title, panels)


def chart(title: str, unit: str, description: str, *queries: Queries, width: int = 8) -> Panel:
    lines = sum(queries, ())
    tones = {word: tone for word, tone in FAULT_TONES.items() if any(line.legend.endswith(word) for line in lines)}
    return Panel("chart", title, unit, description, lines, width=width, tones=tones)


def distribution(view: View, signal: str, advice: str, width: int = 8) -> Panel:
    known = view.signal(signal)
    description = f"{known.description} {advice} {BOUNDS}".strip()
    lines = (view.quantiles(signal, QUANTILES), view.mean(signal, "mean"))
    return chart(known.title, known.unit, description, *lines, width=width)


def throughput(view: View) -> Panel:
    return chart(
        "Token throughput",
        "tokens/s",
        "Prompt tokens read and output tokens generated. When it stays flat while requests wait, the engine is at "
        "capacity: add replicas.",
        view.line("prompt_tokens", "prompt"),
        view.line("generation_tokens", "generated"),
    )


def phases(view: View, width: int) -> Panel:
    return Panel(
        # A stack of several models' phases would add up to nothing real.
        "chart" if view.groups or view.plan.targets[1:] else "stack",
        "Parts of end-to-end time",
        "seconds",
        "The mean request's time in each phase that the engine reports; means add up, which quantiles do not. Work on "
        "the part that grew: queue needs capacity, prefill shorter or cached prompts, and decode shorter outputs or a "
        "smaller batch. The parts of one model add up to its total.",
        view.mean("queue_time", "queue") + view.mean("prefill_time", "prefill") + view.mean("decode_time", "decode"),
        width=width,
    )


def own_signals(view: View) -> Iterator[Panel]:
    advice = "This signal comes from the spec; when it changes, compare it with traffic and restarts at that time."
    for name, signal in view.plan.catalogue.signals.items():
        if not signal.custom:
            continue
        description = f"{signal.description} {advice}".strip()
        if signal.type == "histogram":
            yield distribution(view, name, advice)
        elif signal.type == "gauge":
            yield chart(signal.title, signal.unit, description, view.line(name))
        else:
            yield chart(f"{signal.title} per second", f"{signal.unit}/s", description, view.line(name))
        if signal.share_of:
            title = f"{signal.title} as a share of {view.signal(signal.share_of).title.lower()}"
            yield chart(title, "ratio", description, view.share(name))
