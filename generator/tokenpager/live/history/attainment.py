"""Good and bad requests in each step, with those that got nothing counted as the error budgets count them."""

from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import cached_property

from tokenpager import names
from tokenpager.live.history.counters import INF, Counters, Host, Model, Rises
from tokenpager.live.history.grid import added
from tokenpager.live.history.presence import HOUR, Presence
from tokenpager.live.history.runs import Stretch, joined
from tokenpager.live.history.scrapes import Scrapes
from tokenpager.live.history.store import fetch_range
from tokenpager.model import Signal, Slo, Target
from tokenpager.monitors.alerts.error_ratio import outage_firing
from tokenpager.monitors.unanswered import STEPS, Unanswered
from tokenpager.promql import Expr, any_of, by, call, equals, one_of, present
from tokenpager.units import duration

ByReplica = Mapping[tuple[Host, Model], Rises]


@dataclass(frozen=True)
class Counts:
    """One model's events for one SLO, in each step of the grid."""

    events: Sequence[float]  # all of them, the estimated ones too
    missed: Sequence[float]  # as the engine measured
    given_up: Sequence[float]
    no_replica: Sequence[float]
    unjudged: float  # events of replicas that lack the bucket edge

    @cached_property
    def bad(self) -> Sequence[float]:
        return added((self.missed, self.given_up, self.no_replica))

    @cached_property
    def total(self) -> float:
        return max(sum(self.events), 0)

    @property
    def unanswered(self) -> float:
        return max(sum(self.given_up) + sum(self.no_replica), 0)

    @property
    def attained(self) -> float | None:
        return good_share(sum(self.bad), self.total)


def good_share(bad: float, events: float) -> float | None:
    """None without one whole event."""
    return 1 - min(max(round(bad, 6) / events, 0), 1) if events > 0.5 else None


@dataclass(frozen=True)
class Attainment:
    """Of one target. What several SLOs or edges share is read once."""

    counters: Counters
    presence: Presence
    _wholes: dict[str, ByReplica] = field(default_factory=dict)
    _checks: dict[str, Mapping[Model, Sequence[float]]] = field(default_factory=dict)
    _left: dict[str, Mapping[Model, Sequence[float]]] = field(default_factory=dict)

    @staticmethod
    def of(scrapes: Scrapes, target: Target) -> "Attainment":
        counters = Counters(scrapes.history.prometheus, scrapes.history.plan, target, scrapes.grid)
        return Attainment(counters, Presence(counters, scrapes))

    def counts(self, slo: Slo) -> dict[Model, Counts]:
        """For each model that had a replica, or was down."""
        zeros, unjudged = self.counters.grid.zeros, defaultdict[Model, float](float)
        events, missed = defaultdict[Model, list[float]](zeros), defaultdict[Model, list[float]](zeros)
        suffix = "" if slo.threshold is None else "_bucket"
        telling = dict(self.counters.by_replica(slo.signal.name, suffix, slo.threshold))
        probes, bad_probes = self._probes(slo)
        # A gateway may create its count of errors with the first one.
        sources = self.counters.target.engine.sources[slo.signal.name] if self.counters.target.is_gateway else ()
        starts_at_zero = not suffix and any(source.needs and not source.lazy for source in sources)
        for replica, rises in self._whole(slo.signal).items():
            _, model = replica
            told, own, own_bad = (each.get(replica, {}) for each in (telling, probes, bad_probes))
            for step, count in rises.items():
                if step not in told and not starts_at_zero:
                    unjudged[model] += count
                    continue
                events[model][step] += count - own.get(step, 0)
                missed[model][step] += (count - told[step] if suffix else told.get(step, 0)) - own_bad.get(step, 0)

        found = {}
        for model in sorted({*self.presence.replicas, *self.presence.downtime, *events}):
            if checks := self._health_checks(slo.signal).get(model):
                each = zip(events[model], checks, missed[model], strict=True)
                events[model] = [max(count - checked, min(bad, count)) for count, checked, bad in each]
            given_up = self._given_up(slo).get(model) or zeros()
            # For errors, the engine has counted these among its responses.
            arrived = added((events[model], given_up)) if suffix else events[model]
            no_replica = self._no_replica(model, arrived)
            found[model] = Counts(added((arrived, no_replica)), missed[model], given_up, no_replica, unjudged[model])
        return found

    def _whole(self, signal: Signal) -> ByReplica:
        if (name := signal.name) not in self._wholes:
            read = self.counters.by_replica
            self._wholes[name] = dict(read(signal.share_of) if signal.share_of else read(name, "_bucket", INF))
        return self._wholes[name]

    def bucket_edges(self, signal: Signal) -> list[Decimal]:
        """As they were when the histogram was last scraped, since an SLO is for the future."""
        counters = self.counters
        if (step := max((max(rises) for rises in self._whole(signal).values()), default=None)) is None:
            return []
        scraped = counters.reader.scraped(signal.name, "_bucket")
        query = by(
            "group", ["le"], any_of(call("last_over_time", s.over(duration(counters.grid.step))) for s in scraped)
        )
        at = counters.grid.edges[step + 1]
        found = {
            Decimal(series.labels.get("le", "Inf")) for series in fetch_range(counters.prometheus, query, at, at, 1)
        }
        return sorted(edge for edge in found if edge.is_finite() and edge > 0)

    @cached_property
    def finished(self) -> ByReplica:
        """Requests, by the first count of them that Prometheus has."""
        counts = (("e2e_latency", "_count"), ("finish_reasons", ""), ("responses", ""))
        # A gateway times only the requests that succeed.
        listed = counts[::-1] if self.counters.target.is_gateway else counts
        return next(filter(None, (dict(self.counters.by_replica(*each)) for each in listed)), {})

    @cached_property
    def users_requests(self) -> Mapping[Model, float]:
        found: dict[Model, float] = defaultdict(float)
        for replica, rises in self.finished.items():
            found[replica[1]] += max(sum(rises.values()) - sum(self.answered_probes.get(replica, {}).values()), 0)
        return dict(found)

    @cached_property
    def answered_probes(self) -> ByReplica:
        is_synthetic = self.counters.target.is_synthetic
        return {} if is_synthetic else self.counters.of_probe(names.PROBE_REQUESTS, equals("outcome", "ok"))

    def _probes(self, slo: Slo) -> tuple[ByReplica, ByReplica]:
        """The probe's requests among the SLO's events, and the bad ones among those."""
        own = equals(names.SLO, slo.name)
        # Synthetic requests are all that there is to count, and the probe's others are not streamed.
        if self.counters.target.is_synthetic or self._tells_streams(slo.signal):
            return {}, {}
        if slo in self.counters.target.slos and (judged := self.counters.of_probe(names.PROBE_SLO_REQUESTS, own)):
            return judged, self.counters.of_probe(names.PROBE_SLO_REQUESTS, own, equals("result", "bad"))
        if slo.signal.name == "errors":
            sent = self.counters.of_probe(names.PROBE_REQUESTS, one_of("outcome", ("ok", "error", "timeout")))
            return sent, self.counters.of_probe(names.PROBE_REQUESTS, equals("outcome", "error"))
        # Taking them all for good ones can only understate what users got.
        return self.answered_probes if slo.signal.per_request else {}, {}

    def _tells_streams(self, signal: Signal) -> bool:
        counters = self.counters
        return any(
            counters.grid.sampled(counters.prometheus, call("group", series.where(present(source.streams_only))))
            for source in counters.target.engine.sources[signal.name]
            if source.streams_only
            for series in [counters.reader.selector(source, "_count")]
        )

    def _health_checks(self, signal: Signal) -> Mapping[Model, Sequence[float]]:
        """Only an idle server runs them. Idle at both scrapes, it has had as many real requests as it finished."""
        counters, presence = self.counters, self.presence
        counts_them = any(source.health_checks for source in counters.target.engine.sources[signal.name])
        if signal.name not in self._checks and counts_them and counters.target.has("completions", "running", "waiting"):
            load = (self.over("max_over_time", name, presence.timing.window(1)) for name in ("running", "waiting"))
            idle = (next(load) + next(load)).equal_to(0).and_(counters.reader.present()).on(*counters.scope.host)
            surplus = (self._latest(signal.name) - self._latest("completions")).above(0).and_(idle)
            self._checks[signal.name] = {
                counters.model_of(dict(labels)): counters.grid.totals(
                    (a - presence.step, b, rate) for a, b, rate in runs
                )
                for labels, runs in presence.runs(by("sum", counters.scope.model, surplus)).items()
            }
        return self._checks.get(signal.name, {})

    def over(self, function: str, signal: str, window: str) -> Expr:
        """A range function of a signal, for each replica."""
        reader = self.counters.reader
        return by("sum", reader.replica, reader.series(signal, "", function, window))

    def _latest(self, signal: str) -> Expr:
        reader = self.counters.reader
        suffix, where = reader.signals[signal].suffixes[-1], []
        if suffix and signal != "request_n":
            suffix, where = "_bucket", [equals("le", "+Inf")]
        return by("sum", reader.replica, reader.series(signal, suffix, "irate", self.presence.timing.window(2), where))

    @cached_property
    def _unanswered(self) -> Unanswered:
        return Unanswered(self.counters.target.engine, self.presence.timing, self.over, self._latest)

    @cached_property
    def _struggling(self) -> Mapping[Host, Sequence[Stretch]]:
        """When a client that left is taken to have given up."""
        scope, unanswered, step = self.counters.scope, self._unanswered, self.presence.step
        paged = outage_firing(scope).where(present(scope.plan.labels.replica))
        found = self.presence.runs(by("group", scope.host, unanswered.hung().or_(unanswered.backlogged()).or_(paged)))
        return {
            self.counters.host_of(dict(labels)): joined(((a, b + STEPS * step) for a, b, _ in runs), step)
            for labels, runs in found.items()
        }

    def _given_up(self, slo: Slo) -> Mapping[Model, Sequence[float]]:
        if slo.signal.name not in self._left:
            self._left[slo.signal.name] = self._leaving(slo) if self._unanswered.counts_against(slo) else {}
        return self._left[slo.signal.name]

    def _leaving(self, slo: Slo) -> Mapping[Model, Sequence[float]]:
        counters, scope, step = self.counters, self.counters.scope, self.presence.step
        left = self._unanswered.abandoned()
        bad: Expr = left if slo.threshold is None else self._unanswered.unobserved(left, slo)
        if slo.threshold is None or not scope.target.has("aborts"):
            timeouts = scope.own(names.PROBE_REQUESTS, equals("outcome", "timeout"))
            own = scope.from_probe(call("irate", timeouts.over(self.presence.timing.window(2))))
            bad = (bad - own).on(*scope.host).group_left().or_(bad)
        # Or a dead replica would repeat its last rate until the window ends.
        bad = bad.and_(counters.reader.present()).on(*scope.host)
        rates: dict[Model, list[tuple[float, float, float]]] = defaultdict(list)
        for first, last in joined((each for own in self._struggling.values() for each in own), HOUR):
            for series in fetch_range(counters.prometheus, bad, first, last, step):
                stretches = self._struggling.get(counters.host_of(series.labels), ())
                rates[counters.model_of(series.labels)] += [
                    (at - step, at, rate) for at, rate in series.points if rate and _is_within(at, stretches)
                ]
        return {model: counters.grid.totals(own) for model, own in rates.items()}

    def _no_replica(self, model: Model, arrived: Sequence[float]) -> list[float]:
        """Requests are taken to arrive as in the hour before, or else as in the whole range."""
        grid, presence = self.counters.grid, self.presence
        served = presence.seconds(presence.covered(presence.replicas.get(model, ())))

        def rate(steps: Iterable[int]) -> float:
            pairs = [(arrived[step], served[step]) for step in steps if served[step]]
            return max(sum(count for count, _ in pairs), 0) / sum(seconds for _, seconds in pairs) if pairs else 0

        return grid.totals(
            (a - presence.step, b, rate(range(grid.index(a - HOUR), grid.index(a) + 1)) or rate(range(len(grid))))
            for a, b in presence.downtime.get(model, ())
        )


def _is_within(at: float, stretches: Sequence[Stretch]) -> bool:
    index = bisect_right(stretches, at, key=lambda stretch: stretch[0])
    return index > 0 and at <= stretches[index - 1][1]
