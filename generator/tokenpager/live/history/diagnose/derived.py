"""A replica's columns that no engine exports, and its columns without the probe's own requests."""

from tokenpager.live.history.diagnose.cells import Column, Grid
from tokenpager.live.history.diagnose.timeline import (
    ARRIVED,
    FINISHED,
    REPLICAS,
    SECONDS,
    SPENT,
    WAITED,
    Columns,
    Stretch,
)

ONE_TOKEN_OUTPUTS, TINY_PROMPTS = "one_token_outputs", "tiny_prompts"
TINY_PROMPT = 20  # tokens; a bucket edge
_PROBE_PAUSE = 5  # seconds; requests that come faster than this are somebody's real work

_PER_REQUEST = (
    "e2e_latency",
    "queue_time",
    "prefill_time",
    "decode_time",
    "time_to_first_token",
    "request_prompt_tokens",
    "request_generation_tokens",
)
_COUNTS = ("accepted", "responses", *(f"{name}_count" for name in _PER_REQUEST))
_AMOUNTS = ("prompt_tokens", "generation_tokens", *(f"{name}_sum" for name in _PER_REQUEST))


def completed(read: Columns, grid: Grid, counts_requests: bool) -> Columns:
    columns = {name: list(column) for name, column in read.items()}
    _remove_probes(columns, grid, counts_requests)
    every = Stretch(columns, range(len(grid.ends)))
    present, waiting = columns[REPLICAS], every.each("waiting")
    in_flight = [queued + running for queued, running in zip(waiting, every.each("running"), strict=True)]

    def while_present(values: list[float], scale: float = 1) -> Column:
        return [value * scale if there else None for value, there in zip(values, present, strict=True)]

    columns[SECONDS] = while_present(every.each(REPLICAS), grid.step)
    columns[WAITED] = while_present(waiting, grid.step)
    if not counts_requests:
        columns[FINISHED] = columns[ARRIVED] = while_present(every.each("generation_tokens"))
        columns[SPENT] = while_present(in_flight, grid.step)
        return columns
    columns[FINISHED] = columns.get("e2e_latency_count", grid.empty())
    columns[SPENT] = columns.get("e2e_latency_sum", grid.empty())
    # Arrivals are what left, finished or not, plus the growth of what is inside. `accepted` includes the abandoned.
    ways_out = zip(*(every.each(name) for name in (FINISHED, "aborts", "accepted", "errors")), strict=True)
    left = [max(finished + aborted, accepted) + failed for finished, aborted, accepted, failed in ways_out]
    for cell in range(1, len(left)):
        if present[cell - 1] and grid.ends[cell] - grid.ends[cell - 1] == grid.step:
            left[cell] += in_flight[cell] - in_flight[cell - 1]
    columns[ARRIVED] = while_present(left)
    return columns


def _remove_probes(columns: dict[str, Column], grid: Grid, counts_requests: bool) -> None:
    """The probe sends an idle server a tiny prompt for one token, which would pass for fast, healthy traffic."""
    every = Stretch(columns, range(len(grid.ends)))
    outputs, prompts = every.each("generation_tokens"), every.each("prompt_tokens")
    finished = every.each("e2e_latency_count") if counts_requests else outputs
    tiny = map(min, every.each(ONE_TOKEN_OUTPUTS), every.each(TINY_PROMPTS))
    most = 1 + grid.step / _PROBE_PAUSE
    for cell, (count, probes) in enumerate(zip(finished, tiny, strict=True)):
        all_tiny = "prompt_tokens" in columns and outputs[cell] <= count and prompts[cell] <= TINY_PROMPT * count
        if 0 < count <= most and (all_tiny or probes >= count):
            probes = count
            for name in _AMOUNTS:
                if name in columns:
                    columns[name][cell] = 0
        if 0 < probes <= most:
            for name in _COUNTS:
                if name in columns and (value := columns[name][cell]):
                    columns[name][cell] = max(0, value - probes)
