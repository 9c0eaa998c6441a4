"""What a target served, and what its GPUs cost."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from tokenpager.live.history.attainment import Attainment
from tokenpager.live.history.counters import Host, Model, Rises
from tokenpager.live.history.grid import added
from tokenpager.live.history.presence import HOUR
from tokenpager.plan import matchers_of
from tokenpager.promql import any_of, by
from tokenpager.signals.query import gpu_reader
from tokenpager.units import duration

Steps = Sequence[float]  # an amount in each step of the grid
Gpus = Mapping[object, Steps]  # for each GPU, the seconds for which it was reported

_GPU_STEP = 60
_WHOLE = 0.99  # of a step


@dataclass(frozen=True)
class Cost:
    hours: float
    idle_hours: float | None
    # A price for tokens is taken only from the steps in which both GPUs and tokens are known.
    compared_hours: float
    compared_tokens: float
    known: float  # the seconds for which the GPUs are known


@dataclass(frozen=True)
class Usage:
    """Of one target. The probe's own requests, of one token each, are included."""

    attainment: Attainment

    @cached_property
    def watched(self) -> Steps:
        presence = self.attainment.presence
        return presence.seconds(presence.covered(each for own in presence.watched.values() for each in own))

    @cached_property
    def amounts(self) -> Mapping[str, Steps]:
        """Without those that Prometheus has no series for."""
        counters = self.attainment.counters
        prompts = "gateway_prompt_tokens" if counters.target.is_gateway else "prompt_tokens"
        read = {"requests": self.attainment.finished, "prompt_tokens": dict(counters.by_replica(prompts))}
        read["generation_tokens"] = self._generated
        return {name: counters.grid.summed(found.values()) for name, found in read.items() if found}

    @cached_property
    def _generated(self) -> Mapping[tuple[Host, Model], Rises]:
        counters = self.attainment.counters
        return dict(
            counters.by_replica("gateway_generation_tokens" if counters.target.is_gateway else "generation_tokens")
        )

    @cached_property
    def reported_gpus(self) -> Gpus:
        """Empty unless the spec leaves the count to a GPU exporter, and it is clear whose GPUs they are."""
        counters, presence = self.attainment.counters, self.attainment.presence
        plan, entry = counters.plan, counters.plan.spec.targets[counters.target.name]
        if entry.gpus_per_replica or not (entry.gpus or plan.engine_targets == (counters.target,)):
            return {}
        groups, theirs = plan.labels.group_by, (*plan.gpu_matchers, *matchers_of(entry.gpus))
        readers = [
            gpu_reader(each, plan.catalogue.gpu_signals, groups, theirs)
            for each in plan.catalogue.gpu_exporters.values()
        ]
        lately = duration(max(presence.timing.interval, _GPU_STEP) * 3 // 2)
        found = any_of(
            by("group", (*groups, "UUID"), each.gpu_renamed(each.present().and_(each.present(lately)), ("UUID",)))
            for each in readers
        )
        coarse = replace(presence, least_step=_GPU_STEP if counters.grid.step > _GPU_STEP else 0)
        return {gpu: coarse.seconds(runs) for gpu, runs in coarse.runs(found).items()}

    def cost(self, others: Iterable[Gpus]) -> Cost | None:
        """A GPU that other targets use at the same time is split evenly between them."""
        counters, lengths = self.attainment.counters, self.attainment.counters.grid.lengths
        each_replica = counters.plan.spec.targets[counters.target.name].replica_gpus
        if self.reported_gpus:
            gpus = added(self._shares(list(others)))
            known: Steps = [max(own) for own in zip(*self.reported_gpus.values(), strict=True)]
        elif each_replica:
            gpus, known = [seconds * float(each_replica) for seconds in self._replica_seconds], self.watched
        else:
            return None
        tokens = self.amounts.get("generation_tokens")
        both = [step for step, whole in enumerate(lengths) if min(known[step], self.watched[step]) >= whole * _WHOLE]
        idle = sum(seconds * share for seconds, share in zip(gpus, self._idle_shares(), strict=True))
        return Cost(
            sum(gpus) / HOUR,
            idle / HOUR if {"requests", "generation_tokens"} & self.amounts.keys() else None,
            sum(gpus[step] for step in both) / HOUR if tokens else 0,
            sum(tokens[step] for step in both) if tokens else 0,
            sum(known),
        )

    def _shares(self, others: Sequence[Gpus]) -> Iterator[Steps]:
        lengths = self.attainment.counters.grid.lengths
        for gpu, own in self.reported_gpus.items():
            used = added([own, *(each[gpu] for each in others if gpu in each)])
            yield [
                mine * min(whole / total, 1) if mine else 0
                for mine, total, whole in zip(own, used, lengths, strict=True)
            ]

    @cached_property
    def _replica_seconds(self) -> Steps:
        presence = self.attainment.presence
        return presence.seconds(run for runs in presence.hosts.values() for run in runs)

    def _idle_shares(self) -> Iterator[float]:
        """Of the replicas in each step, those that served no user. GPUs without a replica are idle too."""
        counters, presence = self.attainment.counters, self.attainment.presence
        finished, generated, probes = map(
            _by_host, (self.attainment.finished, self._generated, self.attainment.answered_probes)
        )
        working, idle = self._working(), counters.grid.zeros()
        for host, runs in presence.hosts.items():
            for step, seconds in enumerate(presence.seconds(runs)):
                # The probe is scraped at another moment than the engine, so one request may fall in the next step.
                near = any(probes[host].get(each) for each in (step - 1, step, step + 1))
                own = probes[host].get(step, 0) + near
                if step not in working[host] and max(finished[host].get(step, 0), generated[host].get(step, 0)) <= own:
                    idle[step] += seconds
        for seconds, total, watched, whole in zip(
            idle, self._replica_seconds, self.watched, counters.grid.lengths, strict=True
        ):
            yield seconds / total if total else watched / whole

    def _working(self) -> Mapping[Host, set[int]]:
        """The steps in which a request ran throughout. Some engines count its tokens only when it ends."""
        counters, found = self.attainment.counters, defaultdict[Host, set[int]](set)
        if counters.target.has("running"):
            lowest = counters.reader.series("running", "", "min_over_time", duration(counters.grid.step))
            for series in counters.grid.sampled(counters.prometheus, by("max", counters.scope.host, lowest).above(0)):
                steps = (counters.grid.index(at) for at, _ in series.points if at > counters.grid.window.start)
                found[counters.host_of(series.labels)].update(steps)
        return found


def _by_host(found: Mapping[tuple[Host, Model], Rises]) -> Mapping[Host, Rises]:
    hosts: dict[Host, Rises] = defaultdict(dict)
    for (host, _), rises in found.items():
        for step, rise in rises.items():
            hosts[host][step] = hosts[host].get(step, 0) + rise
    return hosts
