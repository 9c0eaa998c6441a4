"""The configuration of every program in the stack, for one layout."""

from pathlib import PurePosixPath
from typing import Any
from urllib.parse import urlsplit

from tokenpager.catalogue import exporter_name
from tokenpager.plan import Plan
from tokenpager.render import alertmanager, prometheus, provisioning
from tokenpager.render.layout import ALERTMANAGER_CONFIG, PROBE_SPEC, PROMETHEUS_CONFIG, Layout, is_on_this_host
from tokenpager.render.yamltext import dump


def service_files(plan: Plan, layout: Layout) -> dict[str, str]:
    configs = {
        PROMETHEUS_CONFIG: prometheus.config(plan, layout),
        ALERTMANAGER_CONFIG: alertmanager.config(plan, layout),
        PROBE_SPEC: probe_spec(plan, layout),
        **{str(PurePosixPath(PROBE_SPEC).with_name(name)): data for name, data in probe_catalogue(plan).items()},
        **provisioning.configs(plan, layout),
    }
    templates = PurePosixPath(ALERTMANAGER_CONFIG).with_name(alertmanager.TEMPLATES)
    return {path: dump(data) for path, data in configs.items()} | {str(templates): alertmanager.templates(plan)}


def probe_spec(plan: Plan, layout: Layout) -> Any:
    """The spec as the probe needs it: every server by the URL that Prometheus scrapes, so both use the same names."""
    spec = plan.spec.normalised()
    for section in ("receivers", "remote_write", "kubernetes", "probe"):
        spec.pop(section, None)
    if plan.catalogue_files:
        spec["catalogue"] = list(probe_catalogue(plan))
    if "prometheus" in spec:
        spec["prometheus"] = layout.adapted(spec["prometheus"])
    for target in plan.targets:
        entry = spec["gateways" if target.name in plan.spec.gateways else "targets"][target.name]
        for key in ("receivers", "autoscale"):
            entry.pop(key, None)
        if entry.pop("serve", None):
            entry["model"] = target.model
        if urls := layout.replica_urls(plan, target.name):
            entry["urls"] = urls
        if "canary" in entry:
            entry["canary"]["baseline"] = layout.file(entry["canary"]["baseline"])
        entry.update(layout.adapted({key: entry[key] for key in ("api_key_file", "scrape", "probe") if key in entry}))
    return _sorted(spec)


def probe_catalogue(plan: Plan) -> dict[str, Any]:
    """The spec's own catalogue files, which go beside the probe's spec. With .yml, none can take that one's name."""
    return {f"{exporter_name(file.name)}.yml": file.data for file in plan.catalogue_files}


def _sorted(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _sorted(value[key]) for key in sorted(value, key=lambda key: (key != "version", key))}
    return [_sorted(child) for child in value] if isinstance(value, list) else value


def notices(plan: Plan) -> list[str]:
    """What whoever starts the stack should know."""
    said = [notice] if (notice := alertmanager.receiver_notice(plan)) else []
    if elsewhere := [name for name, entry in sorted(plan.spec.targets.items()) if entry.selector]:
        said.append(
            f"this stack does not scrape or alert on selector targets ({', '.join(elsewhere)}); "
            "load alerts/*.yml into the Prometheus that scrapes them"
        )
    taken = {port: program for program, port in plan.spec.stack.ports}
    for name, entry in sorted(plan.spec.targets.items()):
        for url in filter(is_on_this_host, entry.urls or ()):
            if program := taken.get(urlsplit(url).port or 0):
                said.append(f"target {name} is at {url}, which is {program}'s port too; set stack.ports.{program}")
    return said
