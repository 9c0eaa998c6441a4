"""How much can a replica serve within its SLOs, and how many are needed? From the loads that history holds."""

import math
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from tokenpager.errors import UserError, suggest
from tokenpager.live.history import words
from tokenpager.live.history.capacity.blocks import Block, Observed, Traffic, observe
from tokenpager.live.history.capacity.bottleneck import Bottleneck, find_bottleneck
from tokenpager.live.history.capacity.limit import Limit, Point, find_limit, needed
from tokenpager.live.history.period import DAY, rfc3339, roughly
from tokenpager.live.history.samples import growth
from tokenpager.live.history.store import History
from tokenpager.model import Slo

ALIKE = 1.5  # the factor by which a block's mean request may differ from the usual one
_HOURS_IN_MONTH = 730
# The HPA ignores the first 10% over its threshold, and traffic goes on growing while a new replica loads.
AUTOSCALE_SHARE = 0.8
_UNEVEN = 1.25


@dataclass(frozen=True)
class Mix:
    """Mean tokens in a request; None where the engine does not tell."""

    prompt: float | None
    uncached_prompt: float | None
    output: float | None

    def includes(self, block: Block) -> bool:
        sizes = ((self.uncached_prompt, block.uncached_prompt), (self.output, block.output))
        return all(1 / ALIKE <= growth(*pair) <= ALIKE for pair in sizes)


@dataclass(frozen=True)
class Need:
    """For a rate of requests. A bound is None where the limit has none."""

    rate: float
    fewest: int | None
    most: int | None
    monthly_cost_of_replica: float | None


@dataclass(frozen=True)
class Capacity:
    observed: Observed
    mix: Mix
    blocks: Sequence[Block]  # those that the answer rests on
    limits: Sequence[tuple[Slo, Limit]]  # the one that breaks first, then the others
    bottleneck: Bottleneck | None
    peak: Traffic | None  # the last day's highest load for each replica
    notes: Sequence[str]
    need: Need | None = None

    @property
    def limit(self) -> Limit | None:
        return self.limits[0][1] if self.limits else None

    @property
    def headroom(self) -> tuple[float | None, float | None]:
        """The least and the most by which the peak could grow, as a share of it."""
        if not self.limit or not self.peak:
            return None, None
        load = self.peak.rate / self.peak.replicas
        low, high = (None if bound is None else bound / load - 1 for bound in (self.limit.low, self.limit.high))
        return low, high


def autoscale_threshold(limit: Limit | None) -> float | None:
    return max(float(f"{AUTOSCALE_SHARE * limit.low:.2g}"), 0.001) if limit and limit.low else None


def capacity(
    history: History,
    target: str | None = None,
    model: str | None = None,
    rate: float | None = None,
    factor: float | None = None,
) -> list[Capacity]:
    """`rate` is in requests a second, and `factor` multiplies the last day's highest rate."""
    plan = history.plan
    if not plan.engine_targets:
        raise UserError("no target of the spec is an engine with metrics, so nothing shows how much it can serve")
    if target and target not in (known := [each.name for each in plan.engine_targets]):
        raise UserError(f"--target {target} is not among the spec's targets; {suggest(target, known)}")
    targets = [each for each in plan.engine_targets if each.name in history.starts and target in (None, each.name)]
    fleets = [observed for each in targets for observed in observe(history, each)]
    if not fleets:
        raise UserError(
            f"{history.prometheus.base_url} has no engine metrics{f' for {target}' if target else ''} from "
            f"{history.asked}; check --from and --to, and run `tokenpager check` to see why metrics are missing"
        )
    models = {observed.fleet.model for observed in fleets}
    if model and model not in models:
        raise UserError(f"--model {model} was not served in this range; {suggest(model, models)}")
    found = []
    for observed in (each for each in fleets if model in (None, each.fleet.model)):
        answer = judge(observed, history.asked.end)
        highest = max((each.rate for each in _last_day(observed, history.asked.end)), default=0)
        if answer.limit and (wanted := rate or (factor or 0) * highest):
            answer = replace(answer, need=_need(wanted, answer.limit, _monthly_cost(history, observed)))
        found.append(answer)
    return found


def judge(observed: Observed, end: float) -> Capacity:
    slos, recent = observed.fleet.slos, [block for block in observed.blocks if block.end > end - DAY]
    mix = _usual_mix(recent or observed.blocks)
    alike = list(_of_mix(observed.blocks, mix))
    incidents = _incidents(alike, slos)
    blocks = [block for block in alike if id(block) not in incidents]
    judged = [(slo, find_limit(points(blocks, slo), budget(slo), observed.block_seconds)) for slo in slos]
    limits = sorted(((slo, limit) for slo, limit in judged if limit), key=lambda pair: _tightness(pair[1]))
    bottleneck = None
    if limits and (first := limits[0][1]).kind != "at least":
        broken = [b for b in blocks if b.load >= (first.low or 0) and (b.queued or _miss_share(b, limits[0][0]))]
        bottleneck = find_bottleneck(observed.fleet.engine, broken, observed.blocks)
    peak = max(_last_day(observed, end), key=lambda each: each.rate / each.replicas, default=None)
    notes = [
        *(_unjudged(slo, blocks) for slo, limit in judged if not limit),
        *_left_out(observed, alike, list(incidents.values())),
        *_about_peak(peak, observed.blocks, mix),
    ]
    return Capacity(observed, mix, blocks, limits, bottleneck, peak, notes)


def budget(slo: Slo) -> float:
    return float(1 - slo.objective)


def points(blocks: Sequence[Block], slo: Slo) -> list[Point]:
    return [Point(block.load, *block.outcomes[slo.name]) for block in blocks]


def _miss_share(block: Block, slo: Slo) -> float:
    bad, total = block.outcomes[slo.name]
    return bad / total if total else 0


def _tightness(limit: Limit) -> tuple[bool, float]:
    return limit.kind == "at least", limit.estimate or limit.low or 0


def _last_day(observed: Observed, end: float) -> list[Traffic]:
    return [each for each in observed.traffic if each.end > end - DAY and each.rate]


def _quantile(blocks: Sequence[Block], figure: Callable[[Block], float | None], share: float) -> float | None:
    """Over requests, so that busy blocks count for more."""
    known = sorted((value, block.finished) for block in blocks if (value := figure(block)) is not None)
    left = share * sum(count for _, count in known)
    for value, count in known:
        if (left := left - count) <= 0:
            return value
    return None


def _usual_mix(blocks: Sequence[Block]) -> Mix:
    """The medians, moved to the nearest block, as two kinds of traffic could give a pair that neither has."""
    prompt, output = _quantile(blocks, lambda b: b.uncached_prompt, 0.5), _quantile(blocks, lambda b: b.output, 0.5)

    def distance(block: Block) -> float:
        return abs(math.log(growth(prompt, block.uncached_prompt))) + abs(math.log(growth(output, block.output)))

    nearest = min((block for block in blocks if block.finished), key=distance, default=None)
    return Mix(nearest.prompt, nearest.uncached_prompt, nearest.output) if nearest else Mix(None, None, None)


def _of_mix(blocks: Sequence[Block], mix: Mix) -> Iterator[Block]:
    """Without the blocks that work off a queue which another mix left behind."""
    is_other: dict[str, bool] = defaultdict(bool)
    for block in blocks:
        is_other[block.replica] = not mix.includes(block) or (is_other[block.replica] and block.is_draining)
        if not is_other[block.replica]:
            yield block


def _incidents(blocks: Sequence[Block], slos: Sequence[Slo]) -> dict[int, Block]:
    """Blocks that failed far below a load that was served well, by `id`. If they are common, they are the limit."""
    well = [block for block in blocks if all(_miss_share(block, slo) <= budget(slo) for slo in slos)]
    served = _quantile(well, lambda block: block.load, 0.9) or 0
    failed = [
        block
        for block in blocks
        if block.load < served * 2 / 3 and any(_miss_share(block, slo) > min(0.5, 10 * budget(slo)) for slo in slos)
    ]
    return {id(block): block for block in failed} if len(failed) <= 0.05 * len(blocks) else {}


def _unjudged(slo: Slo, blocks: Sequence[Block]) -> str:
    total = sum(point.total for point in points(blocks, slo))
    if not total and any(block.finished for block in blocks):
        return f"The SLO {slo.name} is not judged: Prometheus lacks its bucket. `tokenpager check` tells why."
    enough = f"and it takes {needed(budget(slo)):,} within its budget to show that it holds"
    return f"The SLO {slo.name} is not judged: there are {total:,.0f} observations, {enough}. Give an earlier --from."


def _left_out(observed: Observed, alike: Sequence[Block], incidents: Sequence[Block]) -> Iterator[str]:
    def time(count: int) -> str:
        return f"{roughly(count * observed.block_seconds)} of the replicas' time"

    if unlike := len(observed.blocks) - len(alike):
        yield f"Left out {time(unlike)}, when mean lengths were over {ALIKE} times longer or shorter than that mix."
    if observed.disturbed:
        yield f"Left out {time(observed.disturbed)} around hangs, starts, missing scrapes and changes of size."
    if incidents:
        worst = max(incidents, key=lambda block: max(bad for bad, _ in block.outcomes.values()))
        yield (
            f"Left out {time(len(incidents))}, when an SLO broke far below a load that was served well at other times. "
            f"To see why, run `tokenpager diagnose --at {rfc3339(worst.end - observed.block_seconds / 2)}`."
        )


def _about_peak(peak: Traffic | None, blocks: Sequence[Block], mix: Mix) -> Iterator[str]:
    if not peak:
        return
    if (uneven := peak.busiest / (peak.rate / peak.replicas)) > _UNEVEN:
        yield (
            f"At the peak, one replica got {words.figure(uneven)} times the mean load. The headroom and the number of "
            "replicas assume an even spread, so check the load balancer."
        )
    then = [block for block in blocks if block.end == peak.end]
    if sum(not mix.includes(block) for block in then) > len(then) / 2:
        yield "Requests at the peak were not of that mix, so the headroom may be wrong."


def _need(rate: float, limit: Limit, cost: float | None) -> Need:
    # Where even the lowest load broke the SLO, no number of replicas is known to be enough.
    fewest, most = (math.ceil(rate / bound) if bound else None for bound in (limit.high, limit.low))
    return Need(rate, fewest, most, cost)


def _monthly_cost(history: History, observed: Observed) -> float | None:
    spec = history.plan.spec
    is_mapped = observed.fleet.gpus_are_mapped or len(spec.targets) == 1
    gpus = spec.targets[observed.fleet.target].replica_gpus or (is_mapped and observed.gpus_per_replica)
    return (
        float(gpus) * float(spec.gpus.price_per_hour) * _HOURS_IN_MONTH if gpus and spec.gpus.price_per_hour else None
    )
