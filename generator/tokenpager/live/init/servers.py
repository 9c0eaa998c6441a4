"""A spec for servers given by their URLs, which the generated stack will scrape."""

from collections.abc import Sequence
from dataclasses import replace

from tokenpager.clients.http import Http
from tokenpager.clients.openai import OpenAI
from tokenpager.errors import UserError
from tokenpager.live.check.buckets import overridden
from tokenpager.live.check.contract import check_contract
from tokenpager.live.check.sources.server import Address, Observation
from tokenpager.live.init.draft import Draft, Files, TargetDraft, flow
from tokenpager.plan import Plan

_RECEIVERS = """\
# Until there is a receiver, pages reach nobody. Secrets go in files.
# receivers:
#   page: {pagerduty_configs: [{routing_key_file: secrets/pagerduty}]}
#   ticket: {webhook_configs: [{url: "http://tickets:8080/hook"}]}"""


def draft_of_servers(servers: Sequence[tuple[Address, Observation]], defaults: Plan, files: Files) -> Draft:
    draft = Draft(advice=_RECEIVERS)
    groups: dict[str, tuple[TargetDraft, list[str]]] = {}
    gpus = []
    for address, seen in servers:
        target = _target(seen.address or address, seen, defaults, files, draft.notes)
        if target.engine.kind == "gpu":
            gpus.append(address.url)
        else:
            # Servers that agree on all this are replicas of one target.
            key = repr((target.engine.name, target.model, target.buckets, target.settings))
            groups.setdefault(key, (target, []))[1].append(address.url)
    draft.targets = [replace(one, where=f"urls: {flow(urls)}", replicas=len(urls)) for one, urls in groups.values()]
    draft.after = [f"gpus:\n  urls: {flow(gpus)}"] if gpus else []
    return draft


def _target(address: Address, seen: Observation, defaults: Plan, files: Files, notes: list[str]) -> TargetDraft:
    contract = check_contract(seen.scrape, None, defaults, version=seen.version) if seen.scrape else None
    findings = [*seen.findings, *(contract.findings if contract else ())]
    faults = [f"{address.url}: {found.evidence}; {found.fix}" for found in findings if found.severity != "info"]
    with Http(address.url, address.access, address.timeout) as http:
        served = OpenAI(http).models()[:1]
    by_owner = defaults.catalogue.engines.get(served[0].engine or "") if served else None
    if not (engine := (contract and contract.engine) or by_owner):
        raise UserError("\n".join(faults))
    notes += faults
    scrape = {
        "metrics_path": address.path if address.path != engine.metrics_path else None,
        "params": address.params,
        "tls_config": files.ca and {"ca_file": files.in_spec(files.ca)},
    }
    settings = [f"api_key_file: {flow(files.in_spec(files.api_key))}"] if files.api_key else []
    if scrape := {key: value for key, value in scrape.items() if value}:
        settings.append(f"scrape: {flow(scrape)}")
    models = (contract and contract.models) or [model.name for model in served]
    return TargetDraft(engine, "", 1, models, overridden(contract.layouts, engine) if contract else {}, settings)
