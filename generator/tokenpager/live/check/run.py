"""From observations to one result: contracts, what they mean for alerts and panels, and the findings."""

from collections.abc import Iterable, Mapping, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, replace
from typing import Literal

from tokenpager.clients.http import Http
from tokenpager.errors import UserError
from tokenpager.live.check.against import Review, review, unread_files
from tokenpager.live.check.against.files import UserFile
from tokenpager.live.check.against.metrics import Metrics, Server
from tokenpager.live.check.contract import Contract, check_contract, default_plan, some
from tokenpager.live.check.deployment import Deployment, deployment_in
from tokenpager.live.check.exercise import Exercise
from tokenpager.live.check.impact import PARTIAL, Impact, Item, impact_of
from tokenpager.live.check.signals import State
from tokenpager.live.check.sources import Sources
from tokenpager.live.check.sources.server import Address, Observation
from tokenpager.live.check.synthetic import SyntheticServer
from tokenpager.live.check.upgrade import upgrade_findings
from tokenpager.model import Finding

_WORST_FIRST: tuple[Literal["error", "warning", "info"], ...] = ("error", "warning", "info")


@dataclass(frozen=True)
class Group:
    """Servers with the same result."""

    names: tuple[str, ...]
    target: str | None
    contract: Contract
    impact: Impact


@dataclass(frozen=True)
class Result:
    groups: tuple[Group, ...]
    findings: tuple[Finding, ...]
    patch: str = ""
    deployment: Deployment | None = None  # only when a Prometheus was asked
    notes: tuple[str, ...] = ()  # on the spec


@dataclass(frozen=True)
class Check:
    sources: Sources
    model: str | None = None
    requests: int = 0
    files: Sequence[UserFile] = ()
    with_patch: bool = False
    must_be_deployed: bool = False
    ruler: Address | None = None  # what evaluates the rules, when that is not the Prometheus
    alertmanager: Address | None = None  # when the ruler's address for it does not work from here

    def run(self, observations: Sequence[Observation], old: Observation | None = None) -> Result:
        if self.requests:
            observations = self._exercised(observations)
        checked = [(seen, self._contract(seen)) for seen in observations]
        groups = []
        findings: dict[Finding, list[str]] = {}
        for alike in _alike(checked):
            seen, contract = alike[0]
            impact = self._impact(seen, contract)
            if contract.signals:
                names = tuple(member.name for member, _ in alike)
                groups.append(Group(names, seen.target.name if seen.target else None, contract, impact))
            for member, _ in alike:
                for finding in (*member.findings, *(_with_impact(found, impact) for found in contract.findings)):
                    findings.setdefault(finding, []).append(member.name)
        listed = [
            replace(finding, evidence=f"on {some(names, 3)}: {finding.evidence}") if len(checked) > 1 else finding
            for finding, names in findings.items()
        ]
        reviewed = self._against(checked)
        listed += [*self._upgrade(old, *checked[0]), *unread_files(self.files), *reviewed.findings]
        plan, store = self.sources.plan, next((seen.prometheus for seen in observations if seen.prometheus), None)
        deployment = deployment_in(store, self.ruler or store, plan, self.alertmanager) if store and not old else None
        listed += deployment.findings if deployment and self.must_be_deployed else ()
        listed.sort(key=lambda finding: _WORST_FIRST.index(finding.severity))
        return Result(tuple(groups), tuple(listed), reviewed.patch, deployment, plan.notes if plan else ())

    def _contract(self, seen: Observation) -> Contract:
        if not seen.scrape:
            return Contract(None, ())
        return check_contract(seen.scrape, seen.target, self.sources.expected, model=self.model, version=seen.version)

    def _expected_model(self, seen: Observation) -> str | None:
        return self.model or (seen.target.model if seen.target else None)

    def _impact(self, seen: Observation, contract: Contract) -> Impact:
        if not contract.engine or not contract.signals:
            return Impact()
        plan = self.sources.expected
        if not seen.target and contract.engine.kind != "gpu":
            plan = default_plan(contract.engine.name, plan.catalogue_files)
        return impact_of(contract, seen.target or plan.targets[0], plan)

    def _exercised(self, observations: Sequence[Observation]) -> list[Observation]:
        if any(seen.scrape and not seen.address and self._contract(seen).engine for seen in observations):
            raise UserError("--exercise sends requests, so it needs a server's own URL or container")
        return [self._exercise(seen) for seen in observations]

    def _exercise(self, seen: Observation) -> Observation:
        contract, plan = self._contract(seen), self.sources.plan
        if plan and seen.address and seen.target and seen.target.is_synthetic:
            with Http(seen.address.url, seen.address.access, seen.address.timeout) as http:
                finding = SyntheticServer(http, seen.target, plan.spec.targets[seen.target.name]).exercise(
                    self.requests
                )
            return replace(seen, findings=(finding,))
        # A gateway's requests may be billed, and a router takes them on another port than its metrics.
        if not (seen.address and contract.engine) or contract.engine.kind != "engine":
            return seen
        embeds = bool(plan and seen.target and plan.spec.targets[seen.target.name].task == "embed")
        signals = self.sources.catalogue.signals
        exercise = Exercise(contract.engine, signals, self.requests, self._expected_model(seen), embeds)
        scrape, findings = exercise.run(seen.address)
        return replace(seen, scrape=scrape, findings=(*seen.findings, *findings))

    def _upgrade(self, old: Observation | None, new: Observation, after: Contract) -> Iterable[Finding]:
        if not old:
            return ()
        before = self._contract(replace(old, target=None))
        if not (old.scrape and before.engine) or "gpu" in (before.engine.kind, after.engine and after.engine.kind):
            raise UserError(
                f"{old.name}, {new.name}: one of them has no engine's metrics, so there is nothing to compare"
            )
        if not new.scrape:
            return ()
        signals = self.sources.catalogue.signals
        return upgrade_findings((old.scrape, before), (new.scrape, after), signals, self._expected_model(new))

    def _against(self, checked: Sequence[tuple[Observation, Contract]]) -> Review:
        servers = [Server(seen.scrape, found, found.engine) for seen, found in checked if seen.scrape and found.engine]
        if not self.files or not servers:
            return Review()
        added: list[str] = []
        if plan := self.sources.plan:
            added += [plan.labels.replica, *plan.labels.group_by]
            added += [label for entry in plan.spec.targets.values() for label in entry.selector or entry.labels]
        # With servers that it does not scrape, what Prometheus stores is not the whole truth.
        through = [seen.prometheus for seen, _ in checked]
        with through[0].as_prometheus() if through[0] and all(through) else nullcontext() as prometheus:
            return review(self.files, Metrics(servers, self.sources.catalogue, prometheus), added, self.with_patch)


def _alike(checked: Sequence[tuple[Observation, Contract]]) -> list[list[tuple[Observation, Contract]]]:
    groups: dict[object, list[tuple[Observation, Contract]]] = {}
    for seen, contract in checked:
        layouts = tuple((signal, frozenset(found)) for signal, found in contract.layouts.items())
        shape = (contract.version, contract.models, contract.findings, tuple(contract.signals.items()), layouts)
        groups.setdefault((seen.target and seen.target.name, shape), []).append((seen, contract))
    return list(groups.values())


def _with_impact(finding: Finding, impact: Impact) -> Finding:
    """Names what a broken signal takes with it."""
    if finding.code not in ("metric-renamed", "signal-missing"):
        return finding
    kinds: Mapping[str, Sequence[Item]] = {"alerts": impact.alerts, "panels": impact.panels}
    notes = [
        f"{verb} the {kind} {some(names, 4)}"
        for state, verb in ((State.BROKEN, "stops"), (PARTIAL, "weakens"))
        for kind, items in kinds.items()
        if (names := [item.name for item in items if item.state == state and finding.subject in item.signals])
    ]
    return replace(finding, evidence=f"{finding.evidence}. That {'; '.join(notes)}") if notes else finding
