"""Everything that Prometheus holds about a scope, as one Subject for each model and cluster."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import Decimal
from itertools import pairwise
from statistics import median_low

from tokenpager import names
from tokenpager.clients.prometheus import Series
from tokenpager.live.history.diagnose.cells import Column, Grid, combined, levels
from tokenpager.live.history.diagnose.derived import ONE_TOKEN_OUTPUTS, TINY_PROMPT, TINY_PROMPTS, completed
from tokenpager.live.history.diagnose.fetching import Fetcher, Found, column
from tokenpager.live.history.diagnose.period import Periods
from tokenpager.live.history.diagnose.restarts import restarts_of
from tokenpager.live.history.diagnose.scopes import Scope
from tokenpager.live.history.diagnose.timeline import PROBE_STALLED, REPLICAS, Columns, Restart, Subject
from tokenpager.model import Signal, Slo
from tokenpager.promql import Matcher, equals, escape_regex, one_of, select
from tokenpager.units import number

SIGNALS = (
    *("running", "waiting", "progress", "awake", "start_time", "response_time"),
    *("accepted", "responses", "errors", "aborts"),
    *("e2e_latency", "queue_time", "queue_time_average", "prefill_time", "decode_time", "time_to_first_token"),
    *("inter_token_latency", "time_per_output_token", "iteration_tokens"),
    *("prompt_tokens", "generation_tokens", "request_prompt_tokens", "request_generation_tokens"),
    *("kv_cache_usage", "preemptions", "prefix_cache_hits", "prefix_cache_queries", "prefix_cache_hit_rate"),
)
GPU_SIGNALS = ("gpu_power_throttled", "gpu_thermal_throttled", "gpu_clock", "gpu_utilisation", "gpu_temperature")
_SIGNS_OF_LIFE = (("running", ""), ("e2e_latency", "_count"))

_Host = tuple[str, ...]  # the values of the labels kept apart, then the replica


@dataclass(frozen=True)
class _Wanted:
    column: str
    signal: Signal
    suffix: str = ""
    edge: Decimal | None = None


def slo_column(slo: Slo) -> str:
    return f"within:{slo.name}"


def read(fetcher: Fetcher, scope: Scope, periods: Periods) -> list[Subject]:
    grid = Grid.over(periods)
    alive = _signs_of_life(fetcher, scope, grid)
    if not alive:
        return []
    gaps = [b[0] - a[0] for series in alive[:50] for a, b in pairwise(series.points)]
    # Cells shorter than the scrape interval would count one scrape as several observations.
    if len(gaps) > 2 and (interval := round(median_low(gaps))) > grid.step:
        grid = Grid(periods, interval)
        alive = _signs_of_life(fetcher, scope, grid)
    if not scope.target:
        # Unprefixed metrics, such as http_requests_total, are all over a shared Prometheus.
        scope = replace(scope, matchers=(*scope.matchers, one_of("job", (s.labels.get("job", "") for s in alive))))
    return _Reader(fetcher, scope, grid).subjects(alive)


def _signs_of_life(fetcher: Fetcher, scope: Scope, grid: Grid) -> list[Series]:
    return [
        series
        for signal, suffix in _SIGNS_OF_LIFE
        for _, listed in fetcher.sources(
            scope.engine.sources.get(signal, ()), suffix, scope.matchers, scope.labels.model, grid
        )
        for series in listed
    ]


def _wanted(scope: Scope) -> Iterator[_Wanted]:
    signals = scope.catalogue.signals
    for name in dict.fromkeys((*SIGNALS, *(slo.signal.name for slo in scope.slos))):
        for suffix in ("_sum", "_count") if signals[name].type == "histogram" else ("",):
            yield _Wanted(name + suffix, signals[name], suffix)
    yield _Wanted(ONE_TOKEN_OUTPUTS, signals["request_generation_tokens"], "_bucket", Decimal(1))
    yield _Wanted(TINY_PROMPTS, signals["request_prompt_tokens"], "_bucket", Decimal(TINY_PROMPT))
    for slo in scope.slos:
        yield _Wanted(slo_column(slo), slo.signal, "_bucket", slo.threshold)


class _Reader:
    def __init__(self, fetcher: Fetcher, scope: Scope, grid: Grid) -> None:
        self.fetcher, self.scope, self.grid = fetcher, scope, grid

    def subjects(self, alive: Iterable[Series]) -> list[Subject]:
        servers: dict[tuple[_Host, str], list[Series]] = defaultdict(list)
        for series in alive:
            servers[self._host(series), series.labels.get(self.scope.labels.model, "")].append(series)
        columns = {key: {REPLICAS: self._presence(listed)} for key, listed in servers.items()}
        since = {key: min(series.points[0][0] for series in listed) for key, listed in servers.items()}
        kept: dict[tuple[_Host, str], dict[str, list[Series]]] = {key: {} for key in servers}
        for wanted in _wanted(self.scope):
            for key, found in self._by_server(self._fetch(wanted), servers):
                if values := column(wanted.signal, found, self.grid, since[key]):
                    columns[key][wanted.column] = values
                if wanted.column in ("start_time", "progress", "kv_cache_usage", "inter_token_latency_count"):
                    kept[key][wanted.column] = [series for _, listed in found for series in listed]

        stalled = self._from_probe(names.PROBE_STATE, equals("state", names.ProbeState.STALLED))
        versions = self._from_probe(names.PROBE_ENGINE_INFO)
        counts_requests = "e2e_latency" in self.scope.engine.sources
        groups: dict[tuple[tuple[str, ...], str], dict[str, Columns]] = defaultdict(dict)
        restarts: dict[tuple[tuple[str, ...], str], list[Restart]] = defaultdict(list)
        for (host, model), read in sorted(columns.items()):
            if verdicts := self._of_host(stalled, host):
                read[PROBE_STALLED] = combined((levels(series.points, self.grid) for series in verdicts), max)
            groups[host[:-1], model][host[-1]] = completed(read, self.grid, counts_requests)
            evidence = kept[host, model] | {"version": self._of_host(versions, host)}
            restarts[host[:-1], model] += restarts_of(host[-1], evidence, since[host, model], self.grid)
        gpus = self._gpus()
        return [
            self._subject(values, model, replicas, restarts[values, model], gpus, counts_requests)
            for (values, model), replicas in groups.items()
        ]

    def _subject(
        self,
        values: Sequence[str],
        model: str,
        replicas: Mapping[str, Columns],
        restarts: Iterable[Restart],
        gpus: Mapping[_Host, Columns],
        counts_requests: bool,
    ) -> Subject:
        scope, clusters = self.scope, len(self.scope.labels.group_by)
        labels = {label: value for label, value in zip(scope.apart, values, strict=True) if value}
        first_seen = min(next((c for c, there in enumerate(r[REPLICAS]) if there), 0) for r in replicas.values())
        return Subject(
            target=scope.target or labels.pop("job", ""),
            model=model or scope.model or "",
            labels=labels,
            engine=scope.engine,
            grid=self.grid,
            replicas=replicas,
            counts_requests=counts_requests,
            # The replicas that are there when the data begins did not join anything.
            restarts=tuple(
                restart
                for restart in sorted(restarts, key=lambda restart: restart.at)
                if restart.at > self.grid.ends[first_seen] + self.grid.step
            ),
            slos=scope.slos,
            gpus={
                gpu[-1]: columns
                for gpu, columns in gpus.items()
                if all(theirs in ("", ours) for theirs, ours in zip(gpu[:clusters], values, strict=False))
            },
            gpus_are_mapped=scope.gpus_are_mapped,
            scales_to_zero=scope.scales_to_zero,
        )

    def _host(self, series: Series) -> _Host:
        return tuple(series.labels.get(label, "") for label in (*self.scope.apart, self.scope.labels.replica))

    def _presence(self, listed: Iterable[Series]) -> Column:
        return combined((levels([(at, 1) for at, _ in series.points], self.grid) for series in listed), max)

    def _fetch(self, wanted: _Wanted) -> Found:
        matchers = self.scope.matchers
        if wanted.edge is not None:
            # Prometheus 3 stores le="1.0", and Prometheus 2 whatever the exporter wrote.
            matchers += (Matcher("le", "=~", escape_regex(number(wanted.edge)) + "([.]0)?"),)
        sources = self.scope.engine.sources.get(wanted.signal.name, ())
        if wanted.suffix in ("_count", "_bucket"):
            sources = tuple(replace(source, scale=Decimal(1)) for source in sources)
        return self.fetcher.sources(sources, wanted.suffix, matchers, self.scope.labels.model, self.grid)

    def _by_server(
        self, found: Found, servers: Iterable[tuple[_Host, str]]
    ) -> Iterator[tuple[tuple[_Host, str], Found]]:
        """A series without a model label belongs to whatever its host serves."""
        index = defaultdict(list)
        for position, (source, listed) in enumerate(found):
            for series in listed:
                model = series.labels.get(self.scope.labels.model, "") if source.has_model else None
                index[position, self._host(series), model].append(series)
        for host, model in servers:
            own = [(s, index[i, host, model if s.has_model else None]) for i, (s, _) in enumerate(found)]
            yield (host, model), own

    def _from_probe(self, metric: str, *matchers: Matcher) -> Mapping[str, list[Series]]:
        if self.scope.target:
            matchers += (equals(names.TARGET, self.scope.target),)
        by_replica = defaultdict(list)
        for series in self.fetcher.series(select(metric, *matchers), self.grid):
            by_replica[series.labels.get(names.PROBE_REPLICA, "")].append(series)
        return by_replica

    def _of_host(self, by_replica: Mapping[str, list[Series]], host: _Host) -> list[Series]:
        clusters = list(zip(self.scope.labels.group_by, host, strict=False))
        listed = by_replica.get(host[-1], ())
        return [s for s in listed if all(s.labels.get(label, value) == value for label, value in clusters)]

    def _gpus(self) -> Mapping[_Host, Columns]:
        catalogue = self.scope.catalogue
        gpus: dict[_Host, dict[str, Column]] = defaultdict(dict)
        for name in GPU_SIGNALS:
            sources = catalogue.gpu_exporter.sources[name]
            for source, listed in self.fetcher.sources(sources, "", self.scope.gpu_matchers, "", self.grid):
                for series in listed:
                    labels = series.labels
                    host = labels.get("Hostname") or labels.get("hostname") or labels.get("instance", "")
                    clusters = (labels.get(label, "") for label in self.scope.labels.group_by)
                    columns = gpus[(*clusters, f"GPU {labels.get('gpu', '')} on {host}")]
                    values = column(catalogue.gpu_signals[name], [(source, [series])], self.grid) or self.grid.empty()
                    # A GPU shared by pods is listed once for each.
                    columns[name] = combined([values, columns.get(name, values)], max)
        return gpus
