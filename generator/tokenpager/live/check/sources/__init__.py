"""Working out what kind of source was typed, and observing it."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path

from tokenpager.catalogue import Catalogue
from tokenpager.clients.access import prometheus_access, scrape_access
from tokenpager.clients.http import Access, Http, bearer, redacted
from tokenpager.document import Document, decode
from tokenpager.errors import UserError, suggest
from tokenpager.live.check.contract import default_plan, identify
from tokenpager.live.check.sources.containers import Container, find_containers
from tokenpager.live.check.sources.prometheus import is_prometheus, observe_prometheus
from tokenpager.live.check.sources.server import Address, Observation, observe_server, target_addresses, typed_address
from tokenpager.live.check.synthetic import SyntheticServer
from tokenpager.live.scrape import MAX_SCRAPE_BYTES, BadScrape, Scrape, detect_engines, parse_scrape, read_scrape
from tokenpager.model import Finding, Target
from tokenpager.plan import Plan

_AT_ONCE = 8
_DOCKER = re.compile(r"docker(?::(?![0-9]{1,5}(?:/|$))([\w.-]+))?")
_ADDRESS = re.compile(
    r".*://.*|(?:[\w.-]+|\[[0-9a-fA-F:]+\]):[0-9]+(?:[/?].*)?|(?:localhost|[0-9.]{7,15})(?:/.*)?|\w[\w.-]*/(?:v1|metrics)/?"
)


@dataclass(frozen=True)
class Sources:
    plan: Plan | None = None
    root: Path = Path()  # what the spec's relative paths start from
    target_name: str | None = None
    access: Access | None = None  # from the command line, ahead of the spec's
    timeout: float = 10
    default_key: str = field(default="", repr=False)  # for servers that get no other credentials
    catalogue_files: tuple[Document, ...] = ()  # from the command line, when there is no spec

    @cached_property
    def expected(self) -> Plan:
        """The spec's plan, or else the defaults."""
        return self.plan or default_plan(catalogue_files=self.catalogue_files)

    @property
    def catalogue(self) -> Catalogue:
        return self.expected.catalogue

    @property
    def targets(self) -> list[Target]:
        every = self.plan.targets if self.plan else ()
        chosen = [target for target in every if self.target_name in (None, target.name)]
        if self.target_name and not chosen:
            remedy = suggest(self.target_name, (target.name for target in every)) if every else "give --spec too"
            raise UserError(f"--target: {self.target_name} is unknown; {remedy}")
        return chosen

    @property
    def prometheus(self) -> Address:
        """The spec's own, or else the one that compose or `up` runs on this machine."""
        assert self.plan
        if section := self.plan.spec.prometheus:
            return Address(section.url, prometheus_access(section, self.root), self.timeout)
        return Address(f"http://127.0.0.1:{self.plan.spec.stack.ports.prometheus}", timeout=self.timeout)

    def observe(self, source: str) -> list[Observation]:
        if source == "-":
            return [self._assigned(Observation("standard input", _from_stdin()))]
        if docker := _DOCKER.fullmatch(source):
            containers = find_containers(list(self.catalogue.engines.values()), docker[1], self.timeout)
            return _each({container.name: partial(self._container, container) for container in containers})
        if _ADDRESS.fullmatch(source) and not _is_file(source):
            return self.observe_url(source)
        if not _is_file(source) and not re.search(r"[/\\]|\.txt$", source):
            raise UserError(
                f"{redacted(source)}: no such file; write a server as http://HOST, a container as docker:NAME"
            )
        return [self._assigned(Observation(source, read_scrape(Path(source))))]

    def observe_spec(self, directly: bool) -> list[Observation]:
        """Through the spec's Prometheus when it has one, as that sees what the rules see."""
        assert self.plan
        through = [t for t in self.targets if self.plan.spec.targets[t.name].selector or not directly]
        through = [t for t in through if self.plan.spec.prometheus or self.plan.spec.targets[t.name].selector]
        jobs = {
            # One server with no metrics may be several targets.
            address.url + f" ({target.name})" * target.is_synthetic: partial(
                self._server, replace(address, access=self._access(address.access)), target
            )
            for target in self.targets
            if target not in through
            for address in target_addresses(target, self.plan, self.root, self.timeout)
        }
        if not through:
            return _each(jobs)
        return [*observe_prometheus(self.prometheus, self.plan, through), *_each(jobs, must_reach_one=False)]

    def observe_deployed(self, source: str | None) -> list[Observation]:
        """Every target, through the given Prometheus or the spec's."""
        address = self.prometheus_at(source) if source else self.prometheus
        if source and not is_prometheus(address):
            raise UserError(f"{address.url}: no Prometheus answers there; --deployed needs the one that has the rules")
        return observe_prometheus(address, self.expected, self.targets)

    def prometheus_at(self, url: str) -> Address:
        """The spec's credentials go only to its own URL."""
        address = typed_address(url, self.access or Access(), self.timeout)
        is_ours = self.plan and not self.access and self.prometheus.url == address.url
        return self.prometheus if is_ours else address

    def alertmanager_at(self, url: str | None) -> Address | None:
        """Compose's Prometheus knows its Alertmanager by a name that this machine does not."""
        if url:
            return typed_address(url, Access(ca_file=self.access.ca_file) if self.access else Access(), self.timeout)
        if self.plan and not self.plan.spec.prometheus and not any(t.selector for t in self.plan.spec.targets.values()):
            return Address(f"http://127.0.0.1:{self.plan.spec.stack.ports.alertmanager}", timeout=self.timeout)
        return None

    def _access(self, from_spec: Access | None = None) -> Access:
        access = self.access or from_spec or Access()
        has_credentials = any(name.lower() == "authorization" for name in access.headers)
        return access if has_credentials else replace(access, headers={**access.headers, **bearer(self.default_key)})

    def observe_url(self, source: str) -> list[Observation]:
        address = typed_address(source, self._access(), self.timeout)
        if self.plan and (section := self.plan.spec.prometheus) and section.url == address.url:
            return observe_prometheus(self.prometheus_at(source), self.expected, self.targets)
        address, target = self._as_in_spec(address)
        try:
            observation = self._server(address, target)
            if (observation.scrape and identify(observation.scrape, self.catalogue)) or not is_prometheus(address):
                return [observation]
        except BadScrape:
            if not is_prometheus(address):
                raise
        return observe_prometheus(address, self.expected, self.targets)

    def _as_in_spec(self, typed: Address) -> tuple[Address, Target | None]:
        """The spec's secrets go only to its own URLs, or to a target chosen by name."""
        if not self.plan:
            return typed, None
        for target in self.targets:
            for address in target_addresses(target, self.plan, self.root, self.timeout):
                if address.url == typed.url:
                    params = typed.params or address.params
                    return replace(address, access=self._access(address.access), params=params), target
        if not self.target_name:
            return typed, None
        access = self.access or scrape_access(self.plan.spec.targets[self.target_name], self.root)
        return replace(typed, access=self._access(access)), self.targets[0]

    def _server(self, address: Address, target: Target | None) -> Observation:
        if self.plan and target and target.is_synthetic:
            with Http(address.url, address.access, address.timeout) as http:
                finding = SyntheticServer(http, target, self.plan.spec.targets[target.name]).look()
            return Observation(address.url, None, target, findings=(finding,), address=address)
        observation = observe_server(address, self.catalogue, target.engine if target else None)
        return replace(observation, target=target) if target else self._assigned(observation)

    def _container(self, container: Container) -> Observation:
        if not container.url:
            raise UserError(f"docker:{container.name}: it has no port to reach; publish the engine's port with -p")
        address = Address(container.url, self._access(), self.timeout)
        observation = observe_server(address, self.catalogue, container.engine)
        return self._assigned(replace(observation, name=f"docker:{container.name}"))

    def _assigned(self, observation: Observation) -> Observation:
        """With the spec's target that it belongs to."""
        scrape = observation.scrape
        detected = identify(scrape, self.catalogue) if scrape else []
        if detected and detected[0].kind == "gpu" and not self.target_name:
            return observation
        best = [target for target in self.targets if detected and target.engine.name == detected[0].name]
        fitting = best or [target for target in self.targets if scrape and detect_engines(scrape, [target.engine])]
        candidates = fitting or self.targets
        if len(candidates) > 1 and detected:
            names = ", ".join(target.name for target in candidates)
            raise UserError(f"{observation.name}: which of the spec's targets is it? give --target, one of: {names}")
        return replace(observation, target=candidates[0]) if len(candidates) == 1 else observation


def _each(jobs: Mapping[str, Callable[[], Observation]], must_reach_one: bool = True) -> list[Observation]:
    """One server that does not answer is a finding, so that the others are still reported."""
    with ThreadPoolExecutor(_AT_ONCE) as pool:
        futures = {name: pool.submit(job) for name, job in jobs.items()}
    errors = {name: error for name, future in futures.items() if isinstance(error := future.exception(), UserError)}
    if must_reach_one and errors and len(errors) == len(jobs):
        raise UserError("\n".join(_first(list(map(str, errors.values())))))
    return [
        Observation(name, None, findings=(Finding("unreachable", "error", name, str(errors[name]), ""),))
        if name in errors
        else future.result()
        for name, future in futures.items()
    ]


def _first(lines: Sequence[str], most: int = 10) -> list[str]:
    return [*lines[:most], *([f"and {len(lines) - most} more"] if len(lines) > most else [])]


def _is_file(source: str) -> bool:
    try:
        return Path(source).exists()
    except (OSError, ValueError):
        return False


def _from_stdin() -> Scrape:
    data = sys.stdin.buffer.read(MAX_SCRAPE_BYTES + 1)
    if len(data) > MAX_SCRAPE_BYTES:
        raise UserError(f"standard input: larger than the limit of {MAX_SCRAPE_BYTES // 2**20} MiB; check its source")
    return parse_scrape(decode(data, "standard input"), "standard input")
