"""The first spec that `init` writes."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from tokenpager.clients.http import Access, Http, bearer, read_secret
from tokenpager.clients.openai import OpenAI
from tokenpager.errors import UserError
from tokenpager.live.check.buckets import overridden
from tokenpager.live.check.contract import check_contract, default_plan, read_catalogue_files
from tokenpager.live.check.sources.server import Address, observe_server, typed_address
from tokenpager.model import Engine, Layout
from tokenpager.plan import Plan, make_plan
from tokenpager.spec import bundle_root, parse_spec
from tokenpager.units import number

_HEAD = """\
# After each edit, run `tokenpager generate`.
version: 1

targets:
"""
_EXAMPLE = """\
  chat:
    engine: vllm  # one of: {engines}
    urls: ["http://localhost:8000"]
    # Or, in place of urls:
    # serve: {{model: Qwen/Qwen3-0.6B, gpus: 1}}  # compose or `up` runs the server
    # selector: {{job: vllm}}  # your own Prometheus scrapes it
"""
_TAIL = """
# By default, 99% of requests must queue for under 2s and get a first token in under 10s. To choose your own:
# slos:
#   queue: {signal: queue_time, under: 500ms, round: down, objective: 99%}

# Until there is a receiver, pages reach nobody. Secrets go in files.
# receivers:
#   page: {pagerduty_configs: [{routing_key_file: secrets/pagerduty}]}
#   ticket: {webhook_configs: [{url: "http://tickets:8080/hook"}]}
"""


@dataclass(frozen=True)
class Files:
    """Given on the command line. The spec gets their paths."""

    api_key: Path | None = None
    ca: Path | None = None
    catalogue: Sequence[Path] = ()


@dataclass(frozen=True)
class _Server:
    address: Address
    engine: Engine
    model: str | None
    buckets: Mapping[str, Layout]
    notes: tuple[str, ...]

    @property
    def kind(self) -> str:
        """Servers that agree on this are replicas of one target."""
        return repr((self.engine.name, self.model, self.buckets, self.address.path, self.address.params))


def starter_spec(urls: Sequence[str], path: Path, files: Files, default_key: str = "") -> tuple[str, list[str]]:
    """Its text, and what the user should know about the servers."""
    defaults = default_plan(catalogue_files=read_catalogue_files(files.catalogue))
    access = Access(bearer(read_secret(files.api_key) if files.api_key else default_key), files.ca)
    addresses = {address.url: address for address in (typed_address(url, access, 10) for url in urls)}
    servers = [_learn(address, defaults) for address in addresses.values()]
    targets: dict[str, list[_Server]] = {}
    for server in (server for server in servers if server.engine.kind != "gpu"):
        targets.setdefault(server.kind, []).append(server)
    root = bundle_root(path)
    paths = [_from_root(file, root) if file else None for file in (files.api_key, files.ca)]
    taken: set[str] = set()
    lines = [line for replicas in targets.values() for line in _target(_name(replicas[0], taken), replicas, *paths)]
    example = _EXAMPLE.format(engines=", ".join(defaults.catalogue.engines))
    lists = {
        "catalogue: {}": [_from_root(file, root) for file in files.catalogue],
        "gpus:\n  urls: {}": [server.address.url for server in servers if server.engine.kind == "gpu"],
    }
    others = "".join(f"\n{form.format(_flow(listed))}\n" for form, listed in lists.items() if listed)
    text = _HEAD + ("".join(f"{line}\n" for line in lines) or example) + others + _TAIL
    plan = make_plan(parse_spec(text, str(path)))
    notes = [note for server in servers for note in server.notes]
    if urls and default_key and not files.api_key:
        notes.append("Prometheus and the probe read keys from files: save the key as one, and set `api_key_file`")
    return text, [*notes, *plan.notes]


def _learn(address: Address, defaults: Plan) -> _Server:
    engines = defaults.catalogue.engines
    seen = observe_server(address, defaults.catalogue)
    contract = check_contract(seen.scrape, None, defaults, version=seen.version) if seen.scrape else None
    findings = [*seen.findings, *(contract.findings if contract else ())]
    notes = tuple(f"{address.url}: {found.evidence}; {found.fix}" for found in findings if found.severity != "info")
    with Http(address.url, address.access, address.timeout) as http:
        served = OpenAI(http).models()
    engine = (contract and contract.engine) or (engines.get(served[0].engine or "") if served else None)
    if not engine:
        raise UserError("\n".join(notes))
    models = (contract and contract.models) or [model.name for model in served[:1]]
    # A name that the spec cannot hold is left for the metrics to tell.
    model = models[0] if len(models) == 1 and models[0].isprintable() and models[0].strip() else None
    buckets = overridden(contract.layouts, engine) if contract else {}
    return _Server(seen.address or address, engine, model, buckets, notes)


def _name(server: _Server, taken: set[str]) -> str:
    last_part = (server.model or "").rstrip("/").rpartition("/")[2].lower().removesuffix(".gguf")
    stem = re.sub(r"[^a-z0-9]+", "-", last_part)[:40].strip("-")
    if not re.match(r"(?!tokenpager)[a-z]", stem):
        stem = server.engine.name
    name = next(name for name in (stem, *(f"{stem}-{n}" for n in range(2, len(taken) + 3))) if name not in taken)
    taken.add(name)
    return name


def _target(name: str, replicas: Sequence[_Server], api_key_file: str | None, ca_file: str | None) -> Iterator[str]:
    first = replicas[0]
    yield f"  {name}:"
    yield f"    engine: {first.engine.name}"
    yield f"    urls: {_flow([server.address.url for server in replicas])}"
    if first.model:
        yield f"    model: {_flow(first.model)}" + ("  # a ticket is raised if it changes" * first.engine.has_model)
    if len(replicas) > 1:
        yield f"    min_replicas: 1  # fewer than this pages; up to {len(replicas)}"
    if api_key_file:
        yield f"    api_key_file: {_flow(api_key_file)}"
    scrape = {"params": first.address.params, "tls_config": ca_file and {"ca_file": ca_file}}
    if scrape := {key: value for key, value in scrape.items() if value}:
        yield f"    scrape: {_flow(scrape)}"
    if first.buckets:
        yield "    buckets:  # the server overrides its engine's"
        yield from (f"      {signal}: [{', '.join(map(number, edges))}]" for signal, edges in first.buckets.items())


def _from_root(file: Path, root: Path) -> str:
    return os.path.relpath(file.absolute(), root) if file.absolute().is_relative_to(root) else str(file.absolute())


def _flow(value: object) -> str:
    """JSON is YAML, and quotes whatever a server calls its model."""
    return json.dumps(value, ensure_ascii=False)
