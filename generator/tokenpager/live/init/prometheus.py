"""A spec for the engines that the user's own Prometheus already scrapes."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import yaml

from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import Unreachable, UserError
from tokenpager.live.check.buckets import layouts_of, overridden
from tokenpager.live.check.contract import check_contract, some
from tokenpager.live.check.sources.prometheus import observe_prometheus
from tokenpager.live.check.sources.server import Address, Observation
from tokenpager.live.init.draft import Draft, Files, TargetDraft, flow
from tokenpager.live.scrape import Scrape, detect_engines, models_of, readings_of
from tokenpager.model import Engine
from tokenpager.plan import Plan
from tokenpager.promql import by, one_of, select
from tokenpager.signals.query import gpu_reader
from tokenpager.units import duration

Labels = Mapping[str, str]

_SLOWEST_SCRAPE = 120  # that a spec takes
_GROUPING_LABELS = ("cluster", "region")
_RAY_REPLICA = "WorkerId"
# Tried first when a job holds other programs too.
_WORKLOAD_LABELS = ("app", "app_kubernetes_io_name", "service", "container")
# These change with every rollout, so a selector on them would soon match nothing.
_SHORT_LIVED = re.compile(r"(?i)instance|node|host|version|revision|hash|chart|(^|_)(pod|uid|id|ip|image)(_|$)")
_PROBE = (
    "the probe is off, because nothing deploys it here. It would also page for a server that hangs while idle, "
    "find a hang under load sooner, and notice garbage output. To add it, run `tokenpager probe`, scrape it with "
    "`honor_labels: true`, and set `probe: true`"
)
_LINKS = """\
# The links in alerts. Until they are set, they point at localhost.
# alerting:
#   grafana_url: https://grafana.example.com
#   runbook_url: https://git.example.com/monitoring/alerts/runbooks"""
_OPERATOR = """

# This writes kubernetes/ for the Prometheus Operator. The labels must match your Prometheus's ruleSelector.
# kubernetes:
#   namespace: monitoring
#   labels: {release: kube-prometheus-stack}"""


@dataclass(frozen=True)
class _Replica:
    engine: Engine
    scrape: Scrape
    interval: int | None
    series: Sequence[Labels]  # of the engine's metrics

    @property
    def job(self) -> str:
        return self.series[0].get("job", "")

    def values(self, label: str) -> set[str]:
        return {labels.get(label, "") for labels in self.series}


def draft_of_prometheus(address: Address, found: Sequence[Observation], defaults: Plan, files: Files) -> Draft:
    replicas = [replica for seen in found if (replica := _replica(seen, defaults))]
    if not replicas:
        fix = "have it scrape the engines first, or give their own URLs"
        raise UserError(f"{address.url}: this Prometheus has no current metric of a known engine; {fix}")
    draft = Draft(advice=_LINKS + _OPERATOR * bool(_operator_runs(_config(address))))
    labels = _label_names(replicas)
    groups: dict[tuple[str, frozenset[str], str], list[_Replica]] = {}
    for replica in replicas:
        renamed = replace(
            replica, scrape=replace(replica.scrape, model_label=labels.get("model", defaults.labels.model))
        )
        groups.setdefault((replica.job, frozenset(replica.values("namespace")), replica.engine.name), []).append(
            renamed
        )
    with address.as_prometheus() as prometheus:
        scraped = [series.labels for series in prometheus.query(select("up", one_of("job", {r.job for r in replicas})))]
        gpu_jobs = sorted(_gpu_jobs(prometheus, defaults))
    for group in groups.values():
        others = [replica for replica in replicas if not any(replica.series is own.series for own in group)]
        selector = _selector(group, others, scraped, draft.notes)
        draft.targets.append(_target(group, selector, labels.get("replica", "instance"), defaults))
    section: dict[str, Any] = {"url": address.url}
    section |= {"authorization": {"credentials_file": files.in_spec(files.api_key)}} if files.api_key else {}
    section |= {"tls_config": {"ca_file": files.in_spec(files.ca)}} if files.ca else {}
    draft.before = [
        "prometheus:" + "".join(f"\n  {key}: {flow(value)}" for key, value in section.items()),
        f"scrape_interval: {duration(_interval(replicas, defaults, draft.notes))}  # as in Prometheus",
        *(["labels:" + "".join(f"\n  {key}: {flow(value)}" for key, value in labels.items())] if labels else []),
    ]
    draft.after = [f"gpus:\n  selector: {flow({'job': gpu_jobs})}"] if gpu_jobs else []
    draft.notes.append(_PROBE)
    return draft


def faults_in_prometheus(address: Address, plan: Plan) -> Iterator[str]:
    """What `check` would say of the new spec."""
    faults: dict[str, list[str]] = {}
    for seen in observe_prometheus(address, plan, plan.targets):
        contract = check_contract(seen.scrape, seen.target, plan).findings if seen.scrape else ()
        for found in (found for found in (*seen.findings, *contract) if found.severity != "info"):
            faults.setdefault(f"{found.evidence}; {found.fix}", []).append(seen.name)
    return (f"{some(names, 3)}: {fault}" for fault, names in faults.items())


def where_files_go(address: Address, option: str) -> str:
    config = _config(address)
    patterns = some([str(pattern) for pattern in config.get("rule_files") or ()], 3)
    if _operator_runs(config):
        rules = "the operator runs this Prometheus: uncomment `kubernetes` in the spec, generate again, and run\n"
        rules += f"{'':30}`kubectl apply -k kubernetes`, which loads the dashboards too"
    elif patterns:
        rules = f"copy to where Prometheus's `rule_files` find them ({patterns}), and reload it"
    else:
        rules = "list under `rule_files` in Prometheus's configuration, or give to your ruler, and reload it"
    return f"""\
Next, run `tokenpager generate{option}`, and deploy what it writes:
  alerts/*.yml                {rules}
  dashboards/recorded/*.json  import into Grafana, or run `tokenpager push GRAFANA_URL{option}`
  stack/alertmanager/         merge its route and inhibit_rules into your own Alertmanager's configuration
  alerts/runbooks/            publish where people on call can read them, and set `alerting.runbook_url`
You need no other file. Then confirm with `tokenpager check --deployed{option}`."""


def _replica(seen: Observation, defaults: Plan) -> _Replica | None:
    for engine in detect_engines(seen.scrape, defaults.catalogue.engines.values()) if seen.scrape else ():
        assert seen.scrape
        wanted = ((name, defaults.catalogue.signals[name].suffixes[-1]) for name in engine.sources)
        readings = (reading for name, suffix in wanted for reading in readings_of(seen.scrape, engine, name, suffix))
        if series := [s.labels for r in readings if r.source.has_model == engine.has_model for s in r.samples]:
            return _Replica(engine, seen.scrape, seen.scrape_interval, series)
    return None


def _label_names(replicas: Sequence[_Replica]) -> dict[str, Any]:
    """The spec's `labels`, where the defaults would be wrong or hard to read."""
    labels: dict[str, Any] = {}
    with_model = [replica for replica in replicas if replica.engine.has_model and "model" not in replica.engine.labels]
    if with_model and not any(models_of(replica.scrape, replica.engine) for replica in with_model):
        shared = set.intersection(*(set(replica.series[0]) for replica in with_model))
        if candidates := sorted(name for name in shared if "model" in name.lower()):
            labels["model"] = min(candidates, key=len)
    pods = [(replica.job, *replica.values("namespace"), *replica.values("pod")) for replica in replicas]
    if all("" not in replica.values(_RAY_REPLICA) for replica in replicas):
        labels["replica"] = _RAY_REPLICA
    elif all("" not in replica.values("pod") for replica in replicas) and len(set(pods)) == len(pods):
        labels["replica"] = "pod"
    if apart := [name for name in _GROUPING_LABELS if len(_values(replicas, name)) > 1]:
        labels["group_by"] = apart
    return labels


def _values(replicas: Sequence[_Replica], label: str) -> set[str]:
    return set().union(*(replica.values(label) for replica in replicas))


def _selector(
    group: Sequence[_Replica], others: Sequence[_Replica], scraped: Sequence[Labels], notes: list[str]
) -> dict[str, set[str]]:
    """As few lasting labels as tell the group from whatever else its job scrapes."""

    def passing(candidates: Sequence[Labels]) -> list[Labels]:
        return [one for one in candidates if all(one.get(label, "") in values for label, values in selector.items())]

    selector = {label: values for label in ("job", "namespace") if "" not in (values := _values(group, label))}
    instances = _values(group, "instance")
    own = [labels for labels in passing(scraped) if labels.get("instance") in instances]
    engines = [replica.series[0] for replica in others]
    strangers = passing([*engines, *(labels for labels in scraped if labels.get("instance") not in instances)])
    # Only labels that `up` and the engine's own series both have can select a replica that is down.
    usable = {label for labels in own[:1] for label in labels if not _SHORT_LIVED.search(label)} - {*_GROUPING_LABELS}
    for label in dict.fromkeys((*_WORKLOAD_LABELS, *sorted(usable))):
        values = _values(group, label)
        is_shared = label in usable and "" not in values and values == {labels.get(label) for labels in own}
        if is_shared and any(labels.get(label, "") not in values for labels in strangers):
            selector[label] = values
            strangers = passing(strangers)
    if passing(engines) or not selector:
        selector["instance"] = instances
        notes.append(
            f"only `instance` tells {group[0].engine.title} in job {group[0].job} apart; list new replicas too"
        )
    return selector


def _target(group: Sequence[_Replica], selector: Mapping[str, set[str]], replica: str, defaults: Plan) -> TargetDraft:
    engine = group[0].engine
    written = {label: sorted(values) if len(values) > 1 else min(values) for label, values in selector.items()}
    models = sorted({model for one in group for model in models_of(one.scrape, engine)})
    edges = [overridden(layouts_of(one.scrape, engine, defaults.catalogue.signals), engine) for one in group]
    # An SLO's threshold must be an edge on every replica.
    buckets = {
        signal: shared
        for signal in dict.fromkeys(signal for listed in edges for signal in listed)
        if (shared := tuple(sorted(set.intersection(*(set(e[signal]) for e in edges if signal in e)))))
    }
    settings = ["probe: false  # once you run `tokenpager probe`, set it to true: it finds hangs on idle servers"]
    count = len(_values(group, replica))
    return TargetDraft(engine, f"selector: {flow(written)}", count, models, buckets, settings, group[0].job)


def _interval(replicas: Sequence[_Replica], defaults: Plan, notes: list[str]) -> int:
    intervals = {replica.interval for replica in replicas if replica.interval}
    if not intervals:
        notes.append("Prometheus has too few samples to show its scrape interval; check `scrape_interval` in the spec")
    elif len(intervals) > 1:
        notes.append(f"the engines are scraped every {some([*map(duration, sorted(intervals))])}; the slowest counts")
    return min(max(intervals, default=defaults.timing.interval), _SLOWEST_SCRAPE)


def _gpu_jobs(prometheus: Prometheus, defaults: Plan) -> set[str]:
    catalogue = defaults.catalogue
    readers = (gpu_reader(exporter, catalogue.gpu_signals, (), ()) for exporter in catalogue.gpu_exporters.values())
    found = (series for reader in readers for series in prometheus.query(by("group", ("job",), reader.present())))
    return {series.labels["job"] for series in found if "job" in series.labels}


def _config(address: Address) -> Mapping[str, Any]:
    """Empty from a long-term store."""
    with suppress(Unreachable, KeyError, TypeError, ValueError, yaml.YAMLError), address.as_prometheus() as prometheus:
        return dict(yaml.load(prometheus.api("status/config")["yaml"], yaml.CSafeLoader))
    return {}


def _operator_runs(config: Mapping[str, Any]) -> bool:
    jobs = (str(job.get("job_name")) for job in config.get("scrape_configs") or ())
    return any(name.startswith(("serviceMonitor/", "podMonitor/", "scrapeConfig/")) for name in jobs)
