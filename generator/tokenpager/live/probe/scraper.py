"""Reading one replica's metrics: often for signs of life, and now and then against the contract."""

import re
import time
from dataclasses import replace

from tokenpager.errors import TimedOut, Unreachable, UserError
from tokenpager.live.check import ask_version, check_contract, metrics_off
from tokenpager.live.probe.requests import Connection, ReplicaClient
from tokenpager.live.probe.target import ProbeTarget, Replica
from tokenpager.live.probe.verdict import ScrapeStatus, Snapshot
from tokenpager.live.scrape import NoMetrics, Scrape, fetch_page, models_of, parse_scrape, signal_value
from tokenpager.live.scrape.readings import is_router
from tokenpager.model import Finding

CONTRACT_SECONDS = 120
SCRAPE_TIMEOUT = 10  # Prometheus's default
_SIGNS_OF_LIFE = ("progress", "prompt_tokens", "kv_cache_usage")
_WATCHED = (*_SIGNS_OF_LIFE, "running", "waiting", "awake")


class Scraper:
    def __init__(self, probed: ProbeTarget, replica: Replica, client: ReplicaClient) -> None:
        self._probed, self._replica, self._client = probed, replica, client
        self._engine = probed.target.engine
        self._connection = Connection(replica.url, probed.metrics_access, SCRAPE_TIMEOUT)
        # Parsing only these lines of a page is what lets one process watch hundreds of replicas.
        patterns = (source.pattern() for signal in _WATCHED for source in self._engine.sources.get(signal, ()))
        self._watched_lines = re.compile(rf"\n((?:{'|'.join(patterns)})[{{ ].*)")
        self.contract_due = 0.0
        self.findings: tuple[Finding, ...] = ()
        self.version: str | None = None
        self.problem = ""

    def scrape(self) -> Snapshot:
        if (sleep := self._engine.api.sleep) and sleep.wakes and self._client.is_asleep():
            return Snapshot(ScrapeStatus.SKIPPED, asleep=True)
        try:
            text, origin = fetch_page(self._connection.http, self._replica.metrics_path, self._replica.params)
            snapshot = self._read(
                self._parse("\n".join(m[1] for m in self._watched_lines.finditer(f"\n{text}")), origin)
            )
        except UserError as error:
            return self._unreadable(error)
        if snapshot.status != ScrapeStatus.ROUTER and time.monotonic() >= self.contract_due:
            self.contract_due = time.monotonic() + CONTRACT_SECONDS
            try:
                self.problem, self.findings = "", self._faults(self._parse(text, origin))
            except UserError as error:
                # The watched lines of a page that Prometheus refuses still show life.
                self.problem, self.findings = str(error), ()
        return snapshot

    def _parse(self, text: str, origin: str) -> Scrape:
        scrape, labels = parse_scrape(text, origin), self._probed.plan.labels
        if self._probed.entry.selector and labels.replica != "instance":
            # Under Ray Serve one page holds every worker of a node.
            name = self._replica.name
            own = {
                metric: [sample for sample in samples if sample.labels.get(labels.replica, name) == name]
                for metric, samples in scrape.series.items()
            }
            scrape = replace(scrape, series={metric: samples for metric, samples in own.items() if samples})
        # The spec's model label may be one that Prometheus's relabelling makes.
        on_page = any(labels.model in samples[0].labels for samples in scrape.series.values())
        return replace(scrape, model_label=labels.model) if on_page else scrape

    def _read(self, scrape: Scrape) -> Snapshot:
        if is_router(scrape, self._engine):
            return Snapshot(ScrapeStatus.ROUTER)
        signals = self._probed.plan.catalogue.signals
        value = {name: signal_value(scrape, self._engine, signals[name]) for name in _WATCHED}
        self._client.labelled_models = models_of(scrape, self._engine)
        life = {name: found for name in _SIGNS_OF_LIFE if (found := value[name]) is not None}
        return Snapshot(
            ScrapeStatus.READ, life, value["running"] or 0, value["waiting"] or 0, asleep=value["awake"] == 0
        )

    def _faults(self, scrape: Scrape) -> tuple[Finding, ...]:
        if not self.version and not self._probed.shares_url:
            self.version = ask_version(self._client.openai.http, self._engine)
        target = self._probed.target
        if scrape.model_label != self._probed.plan.labels.model:
            target = replace(target, model=None)
        contract = check_contract(scrape, target, self._probed.plan, version=self.version)
        return tuple(finding for finding in contract.findings if finding.severity != "info")

    def _unreadable(self, error: UserError) -> Snapshot:
        self._connection.forget()
        self.problem, self.contract_due, self.findings = str(error), 0, ()
        if isinstance(error, NoMetrics):
            if error.switched_off:
                self.findings = (metrics_off(str(error), [self._engine]),)
            status = ScrapeStatus.GATEWAY if error.status in (502, 503, 504) else ScrapeStatus.BROKEN
        elif isinstance(error, Unreachable):
            status = ScrapeStatus.SLOW if isinstance(error, TimedOut) else ScrapeStatus.DOWN
        else:
            status = ScrapeStatus.BROKEN
        if status in (ScrapeStatus.DOWN, ScrapeStatus.GATEWAY):
            self.version = None
            self._client.forget()
        return Snapshot(status)
