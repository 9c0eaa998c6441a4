"""Observing a running server at its URL."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from tokenpager import units
from tokenpager.catalogue import Catalogue
from tokenpager.clients.access import scrape_access
from tokenpager.clients.http import Access, Http, redacted
from tokenpager.clients.openai import OpenAI
from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import TimedOut, UserError
from tokenpager.live.check.contract import identify, metrics_off
from tokenpager.live.check.synthetic import is_ollama, ollama_found
from tokenpager.live.scrape import ACCEPT_HEADERS, BadScrape, NoMetrics, Scrape, fetch_scrape
from tokenpager.live.scrape.readings import bare_name
from tokenpager.model import Engine, Finding, Target
from tokenpager.plan import Plan


@dataclass(frozen=True)
class Address:
    """How to reach a server. `path` is its metrics route, when that is known."""

    url: str
    access: Access = field(default_factory=Access)
    timeout: float = 10
    path: str | None = None
    params: Mapping[str, list[str]] = field(default_factory=dict, repr=False)

    def as_prometheus(self) -> Prometheus:
        return Prometheus(self.url, self.access, self.timeout)


@dataclass(frozen=True)
class Observation:
    """What a source of any kind gives about one server."""

    name: str
    scrape: Scrape | None  # None when `findings` say why there is none
    target: Target | None = None
    version: str | None = None
    findings: tuple[Finding, ...] = ()
    address: Address | None = None  # only for a server that we can send requests to
    prometheus: Address | None = None  # the one that it was read through
    scrape_interval: int | None = None  # of that Prometheus, in seconds


def typed_address(text: str, access: Access, timeout: float) -> Address:
    """With or without `http://`, `/v1` or `/metrics`. A query goes with the scrape, as llama.cpp's router wants."""
    location, _, query = text.partition("?")
    try:
        return Address(units.server_url(location), access, timeout, params=parse_qs(query))
    except ValueError as error:
        raise UserError(f"{redacted(text)}: {str(error).replace(location, 'this')}") from None


def target_addresses(target: Target, plan: Plan, root: Path, timeout: float) -> list[Address]:
    """Empty for a `selector` target, whose servers only Prometheus knows."""
    entry = plan.spec.targets[target.name]
    urls = [f"http://127.0.0.1:{entry.serve.port or target.engine.port}"] if entry.serve else entry.urls or []
    options = entry.model_dump(include={"scrape"}).get("scrape", {})
    path, params = options.get("metrics_path"), options.get("params", {})
    return [Address(url, scrape_access(entry, root), timeout, path, params) for url in urls]


def observe_server(address: Address, catalogue: Catalogue, expected: Engine | None = None) -> Observation:
    """Raises UserError when nothing usable answers. Metrics that are switched off are a finding."""
    with Http(address.url, address.access, address.timeout) as http:
        try:
            path, scrape = _find_metrics(http, address, catalogue, expected)
        except NoMetrics as error:
            if not error.switched_off:
                raise
            if not expected and is_ollama(http):
                return Observation(address.url, None, findings=(ollama_found(address.url),))
            engines = catalogue.engines.values()
            owners = {model.engine for model in OpenAI(http).models()}
            suspects = [expected] if expected else [engine for engine in engines if engine.name in owners]
            finding = metrics_off(f"the metrics route answers HTTP {error.status}", suspects or engines)
            if owners and not suspects:
                finding = replace(finding, fix=f"{finding.fix}. If it has none, watch it with `engine: openai`")
            return Observation(address.url, None, findings=(finding,))
        address = replace(address, path=path)
        detected = identify(scrape, catalogue)
        if not detected:
            return Observation(address.url, scrape)
        findings = _as_prometheus_sees_it(http, address, scrape, detected[0])
        return Observation(address.url, scrape, None, ask_version(http, detected[0]), findings, address)


def ask_version(http: Http, engine: Engine) -> str | None:
    """What the server says, or None."""
    for path, key in engine.version_routes.items():
        try:
            reply = http.request("GET", path, max_bytes=2**22)
            body = reply.json() if reply.status == 200 else None
        except UserError:
            continue
        if isinstance(body, dict) and isinstance(body.get(key), str):
            return str(body[key])[:100]
    return None


def _find_metrics(http: Http, address: Address, catalogue: Catalogue, expected: Engine | None) -> tuple[str, Scrape]:
    """The first route with an engine's metrics, or else whatever the likeliest one gave."""
    paths = (
        [expected.metrics_path]
        if expected
        else ["/metrics", *(engine.metrics_path for engine in catalogue.engines.values())]
    )
    # The URL may be the page itself, behind a proxy.
    paths = [address.path] if address.path else [*paths, *([""] if urlsplit(address.url).path else [])]
    answers: dict[str, Scrape | UserError] = {}
    for path in dict.fromkeys(paths):
        try:
            answers[path] = scrape = fetch_scrape(http, path, address.params)
        except (BadScrape, NoMetrics) as error:
            answers[path] = error
            continue
        if identify(scrape, catalogue):
            return path, scrape
    path = next((path for path, answer in answers.items() if not _is_not_found(answer)), paths[0])
    if isinstance(answer := answers[path], UserError):
        raise answer
    return path, answer


def _is_not_found(answer: Scrape | UserError) -> bool:
    return isinstance(answer, NoMetrics) and answer.status == 404


def _as_prometheus_sees_it(http: Http, address: Address, plain: Scrape, engine: Engine) -> tuple[Finding, ...]:
    findings = []
    if not (plain.content_type or "").lower().startswith(("text/plain", "application/openmetrics-text")):
        evidence = f"Prometheus 3 refuses a page whose Content-Type is {plain.content_type or 'missing'}"
        fix = "correct the proxy in front of it, or scrape with `fallback_scrape_protocol: PrometheusText0.0.4`"
        findings.append(Finding("content-type", "info", "Prometheus 3", evidence, fix))
    for scraper, accept in ACCEPT_HEADERS.items():
        try:
            view = fetch_scrape(http, address.path or "", address.params, accept)
        except TimedOut:
            raise
        except UserError as error:
            fix = "have Prometheus ask for plain text: `scrape_protocols: [PrometheusText0.0.4]` (2.49 or later)"
            findings.append(Finding("scraper-differs", "error", scraper, f"with its Accept header: {error}", fix))
            continue
        if (seen := _prefixes(view.series, engine)) != (usual := _prefixes(plain.series, engine)):
            evidence = f"curl gets names that start with {usual}, and {scraper} gets {seen or 'none of them'}"
            fix = "nothing for tokenpager, which reads both; your own queries must use what Prometheus stores"
            findings.append(Finding("scraper-differs", "info" if seen else "error", scraper, evidence, fix))
    return tuple(findings)


def _prefixes(names: Iterable[str], engine: Engine) -> str:
    return " and ".join(sorted({name.removesuffix(bare) for name in names if (bare := bare_name(name, engine))}))
