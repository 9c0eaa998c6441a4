"""Which figures of a diagnosis are plotted over time."""

import math
from collections.abc import Callable, Mapping
from dataclasses import replace

from tokenpager.live.history.diagnose.verdict import Diagnosis, part_title
from tokenpager.live.history.samples import FINISHED, REPLICAS, SECONDS, SPENT, Samples, Signals, runs
from tokenpager.live.html import Chart, Line, Span

_MOST_POINTS = 120
_MOST_LINES = 4
_SHORTEST_POINT = 4  # seconds

_Figure = Callable[[Samples], float | None]


def charts(diagnosis: Diagnosis) -> list[Chart]:
    """The time split first, then the evidence in the order of its causes."""
    fleet, steps = diagnosis.fleet, diagnosis.fleet.steps
    # A baseline from long before would squeeze the period into a corner.
    earliest = steps.times[-1] - 3 * len(steps.times) * steps.step
    shown = [step for step, there in enumerate(fleet.signals[REPLICAS]) if there and steps.times[step] > earliest]
    first = shown[0] if shown else steps.period.start
    size = math.ceil(max((len(steps.times) - first) / _MOST_POINTS, _SHORTEST_POINT / steps.step))
    halves = (steps.baseline[first:], range(max(first, steps.period.start), steps.period.stop))
    points = [block for half in halves for block in Samples(fleet.signals, half).blocks(size)]
    spans = [Span(w.start, w.end, "Baseline", "grey") for w in map(steps.window, runs(diagnosis.before.steps))]
    spans += [Span(each.window.start, each.window.end, each.causes[0].title) for each in diagnosis.incidents]
    spans += [Span(restart.at, restart.at, f"{restart.replica} started", "purple") for restart in fleet.restarts]
    x_range = (steps.times[first] - steps.step, steps.times[-1])
    ranks, found = [cause.code for cause in diagnosis.causes], list[tuple[int, Chart]]()

    def line(name: str, figure: _Figure, own: Signals | None = None) -> Line:
        return Line(name, [(steps.times[p.steps[-1]], figure(Samples(own, p.steps) if own else p)) for p in points])

    def plot(title: str, unit: str, shows: str, *lines: Line | _Figure) -> None:
        """`shows` lists the causes that it is evidence of."""
        drawn = [each if isinstance(each, Line) else line("", each) for each in lines]
        if any(value is not None for each in drawn for _, value in each.points):
            top = 1 if unit == "percentunit" else None
            rank = min((ranks.index(code) for code in shows.split() if code in ranks), default=len(ranks))
            found.append(
                (rank, Chart(title, drawn, unit, spans=spans, top=top, step=size * steps.step, x_range=x_range))
            )

    def worst(named: Mapping[str, Signals], badness: Callable[[Samples], float], figure: _Figure) -> list[Line]:
        order = sorted(named, key=lambda name: -badness(Samples(named[name], diagnosis.now.steps)))
        return [line(name, figure, named[name]) for name in order[:_MOST_LINES]]

    def part(name: str) -> Line:
        return line(part_title(name), lambda s: s.parts.get(name))

    each = "request" if fleet.counts_requests else "generated token"
    parts = diagnosis.now.parts or diagnosis.before.parts
    plot(f"Mean time for a {each}, by when it finished", "s", "", *map(part, parts))
    found[:] = [(-1, replace(chart, kind="stacked")) for _, chart in found]
    arrived = [line("Arrived", lambda s: s.traffic)] if fleet.counts_requests else []
    finished = line("Finished", lambda s: s.ratio(FINISHED, SECONDS))
    plot(f"{fleet.unit.capitalize()} a second", "short", "more-traffic stalled", *arrived, finished)
    held = (line("Running", lambda s: s.level("running")), line("Waiting", lambda s: s.level("waiting")))
    plot("Requests in the engine", "short", "more-traffic at-capacity stalled kv-cache", *held)
    plot(f"Prompt tokens for a {each}", "short", "longer-prompts prefix-cache", lambda s: s.prompt_length)
    if fleet.counts_requests:
        plot("Output tokens for a request", "short", "longer-outputs", lambda s: s.output_length)
    plot("KV-cache use, fullest replica", "percentunit", "kv-cache", lambda s: s.level("kv_cache_usage"))
    plot("Preemptions a second", "short", "kv-cache", lambda s: s.ratio("preemptions", SECONDS))
    plot("Prefix-cache hit rate", "percentunit", "prefix-cache", lambda s: s.hit_rate)
    plot("Tokens in an engine step", "short", "token-budget", lambda s: s.mean("iteration_tokens"))
    plot("Time between output tokens", "s", "slower-engine gpu-throttling", lambda s: s.token_time)
    if diagnosis.now.total("errors"):
        plot("Requests failing", "percentunit", "errors", lambda s: s.ratio("errors", "responses"))
    if len(fleet.replicas) > 1 or fleet.restarts:
        shows = "fewer-replicas restart not-reporting"
        plot("Replicas reporting", "short", shows, lambda s: s.total(REPLICAS) / len(s.steps))
    if len(fleet.replicas) > 1:
        slowest = worst(fleet.replicas, lambda s: s.total(SPENT) / max(s.finished, 1), lambda s: s.latency)
        plot(f"Mean time for a {each}, slowest replicas", "s", "bad-replica", *slowest)
    clocks = worst(fleet.gpus, lambda s: -(s.level("gpu_clock") or math.inf), lambda s: s.level("gpu_clock"))
    plot("GPU clock, slowest GPUs", "hertz", "gpu-throttling", *clocks)
    return [chart for _, chart in sorted(found, key=lambda pair: pair[0])]
