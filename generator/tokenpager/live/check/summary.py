"""A check's result as text and as JSON."""

import textwrap
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

from tokenpager.live.check import synthetic
from tokenpager.live.check.contract import some
from tokenpager.live.check.deployment import Deployment
from tokenpager.live.check.impact import PARTIAL, Item
from tokenpager.live.check.run import Group, Result
from tokenpager.live.check.signals import SignalState, State

_WIDTH = 110
_HEADINGS = {
    State.BROKEN: "Broken",
    PARTIAL: "Working in part",
    State.WAITING: "Waiting for a first finished request",
    State.OPTIONAL: "Waiting for a feature or an event",
    State.UNSUPPORTED: "Not on this engine or release",
}


def as_fields(result: Result) -> dict[str, Any]:
    """`engine` is null unless the servers are all of one engine."""
    servers = [_server(group) for group in result.groups]
    engines = {server["engine"] for server in servers}
    deployment = result.deployment and {**asdict(result.deployment), "is_running": result.deployment.is_running}
    engine = engines.pop() if len(engines) == 1 else None
    return {"engine": engine, "servers": servers, "deployment": deployment, "notes": result.notes}


def as_text(result: Result, verbose: bool, deployed: bool) -> str:
    blocks = ["\n".join(_lines(group, verbose)) for group in result.groups]
    if not blocks and not any(finding.code in synthetic.CODES for finding in result.findings):
        blocks = ["No engine's metrics were found, so none of its panels or alerts can work."]
    blocks.append("\n".join(_deployment_lines(result.deployment, lists_faults=not deployed)))
    return "\n\n".join([*blocks, *(_wrapped(f"Note: {note}", 0) for note in result.notes)])


def _deployment_lines(deployment: Deployment | None, lists_faults: bool) -> Iterator[str]:
    if not deployment:
        yield "This does not show that the alerts are running. `tokenpager check --deployed` does."
        return
    expected = deployment.groups_expected
    verdict = "running" if deployment.is_running else "NOT running as they should"
    yield f"In {deployment.url}, the alerts are {verdict}."
    of_spec = ", and there is no spec to compare them with" if expected is None else f", of {expected} in the spec"
    yield f"  Rule groups loaded: {deployment.groups_loaded}{of_spec}"
    yield f"  Alertmanagers: {some(deployment.alertmanagers) or 'none listed'}"
    if expected is not None:
        yield f"  Targets that expect the probe: {some(deployment.probed) or 'none'}"
    if lists_faults:
        yield from (_wrapped(f"- {finding.evidence}", 2) for finding in deployment.findings)
        if not deployment.is_running:
            yield "  `tokenpager check --deployed` gives the fixes, and exits 1 for these."


def _server(group: Group) -> dict[str, Any]:
    contract = group.contract
    return {
        "sources": group.names,
        "target": group.target,
        "engine": contract.engine.name if contract.engine else None,
        "kind": contract.engine.kind if contract.engine else None,
        "version": contract.version,
        "models": contract.models,
        "signals": [{"name": name, **asdict(found)} for name, found in contract.signals.items()],
        "alerts": [asdict(item) for item in group.impact.alerts],
        "panels": [asdict(item) for item in group.impact.panels],
    }


def _lines(group: Group, verbose: bool) -> Iterator[str]:
    contract = group.contract
    engine = " ".join(filter(None, (contract.engine.title if contract.engine else "", contract.version)))
    model = f", model {some(contract.models)}" if contract.models else ""
    yield f"{some(group.names, 3)}: {engine}{model}" + (f" (target {group.target})" if group.target else "")
    signals = [Item(name, found.state, (name,)) for name, found in contract.signals.items()]
    for kind, items in (("Signals", signals), ("Alerts", group.impact.alerts), ("Panels", group.impact.panels)):
        working = [item.name for item in items if item.state == State.OK]
        yield f"\n{kind}: {len(working)} of {len(items)} {'are exported' if kind == 'Signals' else 'would work'}"
        if working and (verbose or kind != "Panels"):
            yield _wrapped(", ".join(working), 2)
        for state, heading in _HEADINGS.items():
            if affected := [item for item in items if item.state == state]:
                yield f"  {heading}:"
                yield from _by_cause(affected, contract.signals, kind)


def _by_cause(items: Sequence[Item], signals: Mapping[str, SignalState], kind: str) -> Iterator[str]:
    causes: dict[str, list[str]] = {}
    for item in items:
        why = "; ".join(dict.fromkeys(filter(None, (signals[name].cause for name in item.signals))))
        cause = why if why and kind != "Alerts" else f"needs {', '.join(item.signals)}" + (f" ({why})" if why else "")
        causes.setdefault("" if item.state == State.WAITING else cause, []).append(item.name)
    for cause, names in causes.items():
        yield _wrapped(", ".join(names) + (f": {cause}" if cause else ""), 4)


def _wrapped(text: str, indent: int) -> str:
    margin = " " * indent
    hanging = margin + ("  " if indent > 2 else "")
    return textwrap.fill(
        text, _WIDTH, initial_indent=margin, subsequent_indent=hanging, break_long_words=False, break_on_hyphens=False
    )
