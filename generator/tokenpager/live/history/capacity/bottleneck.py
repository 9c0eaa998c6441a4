"""What held requests back once the SLO broke."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from tokenpager.live.history import words
from tokenpager.live.history.capacity.blocks import Block
from tokenpager.live.history.diagnose.causes import general_advice
from tokenpager.live.history.limits import FULL, fills_a_budget
from tokenpager.model import Engine

_TITLES = {
    "kv-cache": "the KV cache",
    "sequence-limit": "the sequence limit",
    "token-budget": "the prefill budget",
    "compute": "the speed of the engine",
    "unknown": "unknown",
}
_FIXES = {
    "compute": "Add replicas, or use faster GPUs or a smaller model. Larger batches would not help.",
    "unknown": "Run `tokenpager diagnose` on a time at which it was slow.",
}
_FEWEST_SAMPLES = 3


@dataclass(frozen=True)
class Bottleneck:
    code: str
    title: str
    evidence: str
    fix: str


def find_bottleneck(engine: Engine, broken: Sequence[Block], every: Sequence[Block]) -> Bottleneck:
    code, evidence = _judged(engine, broken, every)
    fix = _FIXES.get(code) or f"{general_advice()[code]['fix']} {engine.advice.get(code, '')}".strip()
    return Bottleneck(code, _TITLES[code], evidence, fix)


def _judged(engine: Engine, broken: Sequence[Block], every: Sequence[Block]) -> tuple[str, str]:
    totals = _totals(broken)
    queue_time, prefill = (
        totals[f"{part}_sum"] / (totals[f"{part}_count"] or 1) for part in ("queue_time", "prefill_time")
    )
    waited = f"At and above the limit, a request waited {words.seconds(queue_time)} on average. " if queue_time else ""
    queued = [sample for block in broken for sample in block.queued]
    if len(queued) < _FEWEST_SAMPLES or queue_time < prefill / 10:
        if "waiting" not in engine.sources or queue_time > max(prefill, 0.1):
            return "unknown", f"{waited}The gauges caught no queue, so they do not show what it waited for."
        return "compute", f"{waited}Requests were slow while they ran, with hardly any queue."

    preempted = totals["preemptions"] / max(sum(block.finished for block in broken), 1)
    full = sum(used >= FULL for _, used in queued) / len(queued)
    if full >= 0.5 or preempted >= 0.02:
        seen = f"the KV cache was over {FULL:.0%} full in {words.share(full)} of the samples with a queue"
        return "kv-cache", f"{waited}There were {totals['preemptions']:,.0f} preemptions, and {seen}."

    most = max(block.most_running for block in every)
    fullest = [block.fullest_cache for block in broken if block.fullest_cache is not None]
    cache = f"The KV cache was at most {words.share(max(fullest))} full." if fullest else "KV-cache use is unknown."
    # The gauge is read just after requests end, so a full batch often shows a free place or two.
    at_most = sum(running >= min(most - 1, 0.95 * most) for running, _ in queued) / len(queued)
    batch = f"In {words.share(at_most)} of the samples with a queue, the batch was at or near its largest, {most:,.0f}."
    longest = max(len(block.queued) for block in broken)
    busiest = _totals([block for block in broken if len(block.queued) == longest])
    tokens = busiest["iteration_tokens_sum"]
    size, prompts = (
        (tokens / busiest["iteration_tokens_count"], 1 - busiest["generation_tokens"] / tokens) if tokens else (0, 0)
    )
    # Full steps admit requests at a steady pace, so the batch then keeps a steady size too, below its limit.
    if prompts >= 0.4 and (at_most < 0.6 or fills_a_budget(size)):
        steps = (
            f"With a queue, a step held {words.figure(size)} tokens on average, {words.share(prompts)} from prompts."
        )
        return "token-budget", f"{waited}{steps} {cache}"
    if at_most < 0.6:
        return "unknown", f"{waited}{batch} {cache}"
    doubt = f" If your limit is above {most:,.0f}, the prefill budget binds instead." if prompts >= 0.4 else ""
    return "sequence-limit", f"{waited}{batch} {cache}{doubt}"


def _totals(blocks: Sequence[Block]) -> Counter[str]:
    totals: Counter[str] = Counter()
    for block in blocks:
        totals.update(block.totals)
    return totals
