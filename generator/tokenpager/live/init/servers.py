"""A spec for servers given by their URLs, which the generated stack will scrape."""

from collections.abc import Sequence
from dataclasses import replace

from tokenpager.clients.http import Http
from tokenpager.clients.openai import Model, OpenAI
from tokenpager.errors import UserError
from tokenpager.live.check.buckets import overridden
from tokenpager.live.check.contract import check_contract, some
from tokenpager.live.check.sources.server import Address, Observation
from tokenpager.live.check.synthetic import is_ollama
from tokenpager.live.init.draft import Draft, Files, TargetDraft, flow
from tokenpager.plan import Plan

_RECEIVERS = """\
# Until there is a receiver, pages reach nobody. Secrets go in files.
# receivers:
#   page: {pagerduty_configs: [{routing_key_file: secrets/pagerduty}]}
#   ticket: {webhook_configs: [{url: "http://tickets:8080/hook"}]}"""


def draft_of_servers(
    servers: Sequence[tuple[Address, Observation]], defaults: Plan, files: Files, model: str | None = None
) -> Draft:
    """`model` is what to ask a server with no metrics for."""
    draft = Draft(advice=_RECEIVERS)
    groups: dict[str, tuple[TargetDraft, list[str]]] = {}
    gpus = []
    for address, seen in servers:
        target = _target(seen.address or address, seen, defaults, files, draft.notes, model)
        if target.engine.kind == "gpu":
            gpus.append(address.url)
        else:
            # Servers that agree on all this are replicas of one target.
            key = repr((target.engine.name, target.model, target.buckets, target.settings))
            groups.setdefault(key, (target, []))[1].append(address.url)
    draft.targets = [replace(one, where=f"urls: {flow(urls)}", replicas=len(urls)) for one, urls in groups.values()]
    draft.after = [f"gpus:\n  urls: {flow(gpus)}"] if gpus else []
    return draft


def _target(
    address: Address, seen: Observation, defaults: Plan, files: Files, notes: list[str], model: str | None
) -> TargetDraft:
    contract = check_contract(seen.scrape, None, defaults, version=seen.version) if seen.scrape else None
    findings = [*seen.findings, *(contract.findings if contract else ())]
    faults = [f"{address.url}: {found.evidence}; {found.fix}" for found in findings if found.severity != "info"]
    with Http(address.url, address.access, address.timeout) as http:
        served = OpenAI(http).models()
        dialect = "ollama" if not seen.scrape and is_ollama(http) else "openai"
    by_owner = defaults.catalogue.engines.get(served[0].engine or "") if served else None
    engine, models = (contract and contract.engine) or by_owner, [each.name for each in served[:1]]
    if not engine and (served or model or dialect == "ollama") and not any(f.code == "router" for f in findings):
        engine, models = defaults.catalogue.synthetic[dialect], [model or _only_model(address, served)]
        if dialect == "openai":
            notes.append(
                f"{address.url} gives no known engine's metrics; if you can switch them on, do, and start again"
            )
    elif not engine:
        raise UserError("\n".join(faults))
    else:
        notes += faults
    scrape = {
        "metrics_path": address.path if address.path != engine.metrics_path else None,
        "params": address.params,
        "tls_config": files.ca and {"ca_file": files.in_spec(files.ca)},
    }
    settings = [f"api_key_file: {flow(files.in_spec(files.api_key))}"] if files.api_key else []
    if scrape := {key: value for key, value in scrape.items() if value}:
        settings.append(f"scrape: {flow(scrape)}")
    models = list(contract.models) if contract and contract.models else models
    return TargetDraft(engine, "", 1, models, overridden(contract.layouts, engine) if contract else {}, settings)


def _only_model(address: Address, served: Sequence[Model]) -> str:
    """A guess could be the dearest."""
    if len(served) != 1:
        listed = some([model.name for model in served]) or "no model"
        raise UserError(f"{address.url}: has no metrics, and lists {listed}; say which to watch with --model")
    return served[0].name
