"""Prometheus's configuration and flags."""

from typing import Any
from urllib.parse import unquote, urlsplit

from tokenpager import names
from tokenpager.model import Target
from tokenpager.plan import Plan, replica_name
from tokenpager.promql import escape_regex
from tokenpager.render.layout import PROMETHEUS_CONFIG, RUNBOOKS, TO_BUNDLE, Layout
from tokenpager.spec.foreign import AUTHENTICATIONS
from tokenpager.spec.schema import DAY, SloSpec
from tokenpager.units import duration, parse_duration

ENGINES_MODEL_LABEL = "model_name"


def config(plan: Plan, layout: Layout) -> dict[str, Any]:
    interval = duration(plan.timing.interval)
    scraped = [target for target in plan.scraped_targets if not plan.spec.targets[target.name].selector]
    remote_write = _remote_write(plan, layout)
    return {
        "global": {"scrape_interval": interval, "evaluation_interval": interval},
        "rule_files": [f"{TO_BUNDLE}/alerts/*.yml"],
        "alerting": _alerting(plan, layout),
        "scrape_configs": [*(engine_job(target, plan, layout) for target in scraped), *_own_jobs(plan, layout)],
        **({"remote_write": remote_write} if remote_write else {}),
    }


def flags(plan: Plan, layout: Layout, data: str) -> list[str]:
    return [
        f"--config.file={layout.path(PROMETHEUS_CONFIG)}",
        f"--storage.tsdb.path={data}",
        f"--storage.tsdb.retention.time={duration(retention(plan))}",
        f"--web.listen-address={layout.listen(layout.prometheus)}",
        f"--web.external-url=http://localhost:{plan.spec.stack.ports.prometheus}",
        f"--web.user-assets={layout.path(RUNBOOKS)}",
    ]


def retention(plan: Plan) -> int:
    """Seconds. Two days past the longest SLO period, so that yesterday's budget can still be drawn."""
    periods = [slo.period for target in plan.targets for slo in target.slos]
    given = plan.spec.stack.retention
    if given is None:
        return int(max(periods, default=SloSpec.model_fields["period"].default) + 2 * DAY)
    if periods and given < max(periods):
        problem = f"{duration(given)} is shorter than the longest SLO period, so its budget would be wrong"
        raise plan.document.error(("stack", "retention"), f"retention: {problem}; use {duration(max(periods))} or more")
    return given


def _remote_write(plan: Plan, layout: Layout) -> list[dict[str, Any]]:
    entries = [layout.adapted(entry) for entry in plan.spec.remote_write]
    identities = [entry.get("name") or entry for entry in entries]
    for index, identity in enumerate(identities):
        if identity in identities[:index]:
            raise plan.document.error(("remote_write", index), "remote_write: repeats an entry or its name; keep one")
    return entries


def _alerting(plan: Plan, layout: Layout) -> dict[str, Any]:
    alerting: dict[str, Any] = {"alertmanagers": [{"static_configs": [{"targets": [layout.alertmanager]}]}]}
    # This Prometheus does not scrape a selector's servers, and would page that they have vanished.
    if elsewhere := [escape_regex(name) for name, entry in sorted(plan.spec.targets.items()) if entry.selector]:
        drop = {"action": "drop", "source_labels": [names.TARGET], "regex": "|".join(elsewhere)}
        alerting["alert_relabel_configs"] = [drop]
    return alerting


def engine_job(target: Target, plan: Plan, layout: Layout) -> dict[str, Any]:
    entry = plan.spec.targets[target.name]
    _check_options(target, plan)
    options = layout.adapted(entry.scrape)
    if entry.api_key_file and options.keys().isdisjoint(AUTHENTICATIONS.split()):
        options["authorization"] = {"credentials_file": layout.file(entry.api_key_file)}
    path = options.pop("metrics_path", target.engine.metrics_path)
    labels = dict(sorted(entry.labels.items()))
    servers = [
        _server(url, path, labels | {plan.labels.replica: replica_name(url)})
        for url in layout.replica_urls(plan, target.name)
    ]
    relabelling = [*options.pop("metric_relabel_configs", ()), *_renames(plan)]
    return {
        "job_name": target.name,
        "metrics_path": path,
        **options,
        "static_configs": servers,
        **({"metric_relabel_configs": relabelling} if relabelling else {}),
    }


def _check_options(target: Target, plan: Plan) -> None:
    entry, key = plan.spec.targets[target.name], ("targets", target.name, "scrape")
    if parse_duration(entry.scrape.get("scrape_timeout", "0s")) > plan.timing.interval:
        problem = f"longer than scrape_interval; use {duration(plan.timing.interval)} or less"
        raise plan.document.error((*key, "scrape_timeout"), f"scrape_timeout: {problem}")
    scheme = entry.scrape.get("scheme")
    if scheme and not entry.selector and any(not url.startswith(f"{scheme}:") for url in entry.urls or ["http:"]):
        raise plan.document.error((*key, "scheme"), "scheme: differs from the servers'; remove it, and put it in urls")


def _server(url: str, path: str, labels: dict[str, str]) -> dict[str, Any]:
    parts = urlsplit(url)
    labels = {"instance": replica_name(url)} | labels
    if parts.scheme != "http":
        labels["__scheme__"] = parts.scheme
    if parts.path:
        labels["__metrics_path__"] = unquote(parts.path) + path
    return {"targets": [parts.netloc], "labels": labels}


def _renames(plan: Plan) -> list[dict[str, Any]]:
    """Gives the engines' series the label names that the spec's rules read."""
    moves = {}
    if plan.labels.model != ENGINES_MODEL_LABEL:
        moves[ENGINES_MODEL_LABEL] = plan.labels.model
    if plan.labels.replica != "instance":
        # A server's own replica label, such as Ray's WorkerId, is finer than its address.
        moves[f"exported_{plan.labels.replica}"] = plan.labels.replica
    copies = [{"source_labels": [old], "regex": "(?s)(.+)", "target_label": new} for old, new in moves.items()]
    return [*copies, {"action": "labeldrop", "regex": "|".join(moves)}] if moves else []


def _own_jobs(plan: Plan, layout: Layout) -> list[dict[str, Any]]:
    jobs: list[dict[str, Any]] = []
    exporters = [*map(layout.url, plan.spec.gpus.urls or ())]
    if layout.gpu_exporter:
        exporters.append(f"http://{layout.gpu_exporter}")
    if exporters:
        jobs.append({"job_name": names.GPU_JOB, "static_configs": [_server(url, "/metrics", {}) for url in exporters]})
    if any(target.probed for target in plan.targets):
        jobs.append(_job(names.PROBE_JOB, layout.probe) | {"honor_labels": True})
    return [*jobs, _job(names.PROMETHEUS_JOB, layout.prometheus), _job(names.ALERTMANAGER_JOB, layout.alertmanager)]


def _job(name: str, address: str) -> dict[str, Any]:
    return {"job_name": name, "static_configs": [{"targets": [address]}]}
