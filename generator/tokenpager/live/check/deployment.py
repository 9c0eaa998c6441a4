"""Whether the spec's rules are running: loaded, current, evaluating, and able to reach an Alertmanager."""

import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import promql_parser

from tokenpager import names
from tokenpager.clients.http import Http, redacted
from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import Unreachable, UserError
from tokenpager.live.check.contract import some
from tokenpager.live.check.sources.prometheus import uncovered_replicas
from tokenpager.live.check.sources.server import Address
from tokenpager.live.delivery import has_receiver
from tokenpager.live.scrape import fetch_scrape
from tokenpager.model import Finding
from tokenpager.monitors import each_rule_file
from tokenpager.plan import Plan
from tokenpager.promql import call, select
from tokenpager.render.alertmanager import own_receivers
from tokenpager.render.rules import group_data
from tokenpager.units import duration, parse_duration

_OURS = "tokenpager-"
_MISSED_EVALUATIONS = 3
_SENT = "prometheus_notifications_sent_total"
_SEND_ERRORS = "prometheus_notifications_errors_total"
_MATCHER = r'\w+(?:=~|!~|!=|=)"(?:[^"\\]|\\.)*+"'
_MATCHERS = re.compile(rf"(?<=\{{)(?:\s*+{_MATCHER}\s*+,?)++(?=\s*+\}})")
_RELOAD = "run `tokenpager generate`, deploy its files and reload Prometheus"


@dataclass(frozen=True)
class Deployment:
    url: str
    findings: tuple[Finding, ...]
    groups_expected: int | None  # None without a spec
    groups_loaded: int
    alertmanagers: tuple[str, ...]
    probed: tuple[str, ...]  # the targets whose rules expect the probe
    uncovered: tuple[str, ...]  # replicas of engines that no target selects

    @property
    def is_running(self) -> bool:
        return all(finding.severity == "info" for finding in self.findings)


@dataclass(frozen=True)
class _Rule:
    """What must be equal in the generated rule and the loaded one."""

    name: str
    query: str
    durations: tuple[float, float]  # `for` and `keep_firing_for`
    texts: frozenset[tuple[str, str]]  # labels and annotations


@dataclass(frozen=True)
class _LoadedGroup:
    name: str
    file: str
    interval: float
    evaluated: float | None  # Unix time
    rules: tuple[_Rule, ...]
    errors: tuple[str, ...]
    active: frozenset[str]  # the alerts that are pending or firing


def deployment_in(store: Address, ruler: Address, plan: Plan | None, alertmanager: Address | None = None) -> Deployment:
    """`ruler` evaluates the rules, and is the store itself unless that is another program.

    `alertmanager` is where this machine reaches the one that the ruler sends to.
    """
    with store.as_prometheus() as series, ruler.as_prometheus() as rules:
        try:
            loaded, unlisted = _loaded_groups(rules), ""
        except Unreachable as error:
            if ruler != store:
                raise
            loaded, unlisted = [], str(error)
        recorded = {found.labels.get(names.TARGET) for found in series.query(select(names.TARGET_INFO))}
        alertmanagers = _alertmanagers(rules, series, any("Watchdog" in group.active for group in loaded))
        findings: list[Finding] = []
        expected = _expected_groups(plan) if plan else {}
        if not loaded and (recorded or unlisted):
            evidence = unlisted or "their series are here, but this server does not list the rules"
            fix = "if vmalert or another ruler evaluates them, give its address with --ruler"
            findings.append(Finding("rules-elsewhere", "error", "rules", evidence, fix))
        else:
            findings += _loading_faults(expected, loaded) if plan or not loaded else ()
            findings += _evaluation_faults(loaded, _now(series), recorded)
            findings += _delivery_faults(alertmanagers)
            reached = [alertmanager] if alertmanager else [Address(url, timeout=3) for url in alertmanagers]
            findings += routing_faults(plan, reached) if plan else ()
        probed = tuple(target.name for target in plan.targets if target.probed) if plan else ()
        findings += _probe_faults(series, probed, loaded)
        uncovered = uncovered_replicas(series, plan) if plan else ()
    if uncovered:
        evidence = f"no target selects {some(uncovered)}, so nothing alerts for them"
        findings.append(Finding("not-covered", "info", "engines", evidence, "add a target, or widen a selector"))
    counts = len(expected) if plan else None, len({group.name for group in loaded})
    return Deployment(store.url, tuple(findings), *counts, tuple(alertmanagers), probed, uncovered)


def _expected_groups(plan: Plan) -> dict[str, tuple[float, list[_Rule]]]:
    def rule(data: Mapping[str, Any]) -> _Rule:
        waits = (float(parse_duration(data.get(key, "0s"))) for key in ("for", "keep_firing_for"))
        return _Rule(data.get("alert") or data["record"], data["expr"], (next(waits), next(waits)), _texts(data))

    groups = (group for _, listed in each_rule_file(plan) for group in listed if group.rules)
    return {group.name: (group.interval, list(map(rule, group_data(group, plan)["rules"]))) for group in groups}


def _loaded_groups(ruler: Prometheus) -> list[_LoadedGroup]:
    def rule(data: Mapping[str, Any]) -> _Rule:
        # vmalert spells this key as the rule files do.
        kept = data.get("keepFiringFor") or data.get("keep_firing_for") or 0
        return _Rule(data["name"], data["query"], (data.get("duration") or 0, kept), _texts(data))

    def group(data: Mapping[str, Any]) -> _LoadedGroup:
        rules, last = data["rules"] or (), datetime.fromisoformat(data["lastEvaluation"])
        return _LoadedGroup(
            data["name"],
            data.get("file", ""),
            float(data["interval"]),
            last.timestamp() if last.year > 1970 else None,
            tuple(map(rule, rules)),
            tuple(f"{found['name']}: {found['lastError'][:300]}" for found in rules if found.get("lastError")),
            frozenset(found["name"] for found in rules if found.get("state") in ("pending", "firing")),
        )

    try:
        listed = ruler.api("rules", {"exclude_alerts": "true"})["groups"] or ()
        return [group(data) for data in listed if data["name"].startswith(_OURS) and data["rules"]]
    except (KeyError, TypeError, ValueError, AttributeError):
        raise Unreachable(f"{ruler.base_url}: its list of rules is malformed; check the URL") from None


def _texts(rule: Mapping[str, Any]) -> frozenset[tuple[str, str]]:
    return frozenset(pair for part in ("labels", "annotations") for pair in (rule.get(part) or {}).items())


def _loading_faults(
    expected: Mapping[str, tuple[float, list[_Rule]]], loaded: Sequence[_LoadedGroup]
) -> Iterator[Finding]:
    files: dict[str, list[str]] = {}
    for group in loaded:
        files.setdefault(group.name, []).append(group.file)
    if (missing := [name for name in expected if name not in files]) or not loaded:
        evidence = f"{some(missing)} not loaded" if loaded else "no tokenpager rule is loaded, so nothing can page"
        fix = (
            "add alerts/*.yml to `rule_files` and reload Prometheus, whose log says if a reload fails. "
            "With the Prometheus Operator, `kubernetes.labels` must match its ruleSelector"
        )
        yield Finding("rules-missing", "error", "rules", evidence, fix)
    changed = [
        f"{group.name} ({difference})"
        for group in loaded
        if group.name in expected and (difference := _difference(*expected[group.name], group))
    ]
    if changed:
        yield Finding("rules-outdated", "error", "rules", f"these differ from the spec: {some(changed, 4)}", _RELOAD)
    for name, found in files.items():
        if name not in expected:
            evidence = f"{some(found)} is loaded, but the spec has no such group, so it may page for a removed target"
            yield Finding("rules-left-over", "error", name, evidence, "delete that file or PrometheusRule, and reload")
        elif len(found) > 1:
            evidence = f"it is loaded from {some(found)}, so its series are written twice"
            yield Finding("rules-left-over", "error", name, evidence, "keep one of those files, and reload")


def _difference(interval: float, rules: Sequence[_Rule], loaded: _LoadedGroup) -> str:
    if interval != loaded.interval:
        return f"it runs every {loaded.interval:g}s, not {interval:g}s"
    wanted, found = ([rule.name for rule in listed] for listed in (rules, loaded.rules))
    if wanted != found:
        lacking, extra = sorted({*wanted} - {*found}), sorted({*found} - {*wanted})
        return f"it lacks {some(lacking, 3)}" if lacking else f"it has other rules{': ' * bool(extra)}{some(extra, 3)}"
    # The operator and our Kubernetes objects add labels, so only the generated ones are compared.
    return some(
        [
            ours.name
            for ours, theirs in zip(rules, loaded.rules, strict=True)
            if ours.durations != theirs.durations
            or not ours.texts <= theirs.texts
            or (ours.query.strip() != theirs.query.strip() and _canonical(ours.query) != _canonical(theirs.query))
        ],
        3,
    )


def _canonical(query: str) -> str:
    """Prometheus lists a rule's query in its own layout, with the matchers sorted."""
    ordered = _MATCHERS.sub(lambda matchers: ",".join(sorted(re.findall(_MATCHER, matchers[0]))), query)
    with suppress(ValueError):
        return str(promql_parser.parse(ordered))
    return ordered


def _now(store: Prometheus) -> float:
    """By the server's clock, which may differ from ours."""
    return max((series.value for series in store.query("vector(time())")), default=0)


def _evaluation_faults(loaded: Sequence[_LoadedGroup], now: float, recorded: set[str | None]) -> Iterator[Finding]:
    fastest = min((group.interval for group in loaded), default=0)
    if errors := [error for group in loaded for error in group.errors]:
        fix = "Prometheus's Rules page has every error. Duplicate series often mean a missing `labels.group_by`"
        yield Finding("rules-failing", "error", "rules", f"these fail: {some(errors, 3)}", fix)
    # The slow groups only sum up budgets, and may take minutes to run for the first time.
    late = [
        group.name
        for group in loaded
        if (
            now - group.evaluated > _MISSED_EVALUATIONS * group.interval + 30
            if group.evaluated
            else group.interval == fastest
        )
    ]
    unstored = [
        group.name
        for group in loaded
        if (target := group.name.removeprefix(f"{_OURS}target-")) != group.name and target not in recorded
    ]
    if late:
        fix = f"after a reload, wait {duration(round(fastest))} and run this again; otherwise Prometheus is overloaded"
        yield Finding("rules-not-evaluating", "error", "rules", f"{some(late)} did not run lately", fix)
    elif unstored:
        evidence = f"the results of {some(unstored)} are not in the store, and its alerts read them"
        fix = "after a reload, wait a minute and run this again; otherwise check the ruler's remote write"
        yield Finding("rules-not-evaluating", "error", "rules", evidence, fix)


def _alertmanagers(ruler: Prometheus, store: Prometheus, has_watchdog: bool) -> dict[str, str]:
    """Each one's address, and why sending to it fails, if it does."""
    with suppress(Unreachable, KeyError, TypeError):
        urls = [str(active["url"]) for active in ruler.api("alertmanagers")["activeAlertmanagers"] or ()]
        return {redacted(url).partition("/api/")[0]: _sending_fault(url, ruler, store, has_watchdog) for url in urls}
    with suppress(Unreachable, KeyError, TypeError):
        found = (target for kind in ruler.api("notifiers")["notifiers"] or () for target in kind["targets"] or ())
        return {redacted(one["address"]).partition("/api/")[0]: str(one.get("lastError", ""))[:300] for one in found}
    return {}


def _sending_fault(url: str, ruler: Prometheus, store: Prometheus, has_watchdog: bool) -> str:
    """Prometheus lists a configured Alertmanager as active even when it is down. Our Watchdog is sent every minute."""
    counts: dict[str, float] = {}
    with suppress(UserError):
        series = fetch_scrape(ruler).series
        found = ((name, sample) for name in (_SENT, _SEND_ERRORS) for sample in series.get(name, ()))
        counts = {name: sample.value for name, sample in found if sample.labels.get("alertmanager") == url}
    if counts.get(_SEND_ERRORS) == 0:
        is_silent = has_watchdog and not counts.get(_SENT)
        return "nothing has been sent to it; after a reload that takes up to a minute" if is_silent else ""
    stored = store.query(call("increase", select(_SEND_ERRORS).over("2m30s")))
    if lately := [series.value for series in stored if series.labels.get("alertmanager") == url]:
        return "sending to it failed in the last minutes" if any(lately) else ""
    if not counts or _holds_watchdog(url):
        return ""
    return "sending to it has failed, and our Watchdog alert cannot be found there from this machine"


def _holds_watchdog(url: str) -> bool:
    label, value = names.WATCHDOG_LABEL
    with suppress(UserError, KeyError, TypeError), Http(redacted(url), timeout=3) as alertmanager:
        listed = alertmanager.request("GET", "", params={"filter": f'{label}="{value}"'}).json()
        return any(alert["labels"][label] == value for alert in listed)
    return False


def _delivery_faults(alertmanagers: Mapping[str, str]) -> Iterator[Finding]:
    if not alertmanagers:
        evidence = "no Alertmanager is attached, so no alert reaches anybody"
        fix = "add one under `alerting` in Prometheus's configuration, or give vmalert -notifier.url"
        yield Finding("no-alertmanager", "error", "Alertmanager", evidence, fix)
    for url, fault in alertmanagers.items():
        if fault:
            yield Finding("alertmanager-failing", "error", url, fault, "check that it runs and can be reached")


def routing_faults(plan: Plan, alertmanagers: Sequence[Address]) -> Iterator[Finding]:
    """The rules can be current while a team's alerts still go to the shared receivers, or to nobody."""
    wanted = [own.name for own in own_receivers(plan.spec)]
    for address in alertmanagers if wanted else ():
        if (listed := _receivers(address)) is None:
            evidence = "it does not list its receivers to this machine, so the targets' own routes were not checked"
            fix = "give an address that reaches it with --alertmanager, or run `tokenpager test-page --target NAME`"
            yield Finding("routes-unchecked", "info", address.url, evidence, fix)
        elif missing := [name for name in wanted if not has_receiver(listed, name)]:
            evidence = f"it has no receiver {some(missing)}, so those alerts do not reach the team that the spec names"
            fix = "run `tokenpager generate`, deploy its routes and receivers, and reload Alertmanager"
            yield Finding("routes-missing", "error", address.url, evidence, fix)


def _receivers(address: Address) -> list[str] | None:
    with suppress(UserError, KeyError, TypeError), Http(address.url, address.access, address.timeout) as alertmanager:
        return [str(receiver["name"]) for receiver in alertmanager.request("GET", "/api/v2/receivers").json()]
    return None


def _probe_faults(store: Prometheus, probed: Sequence[str], loaded: Sequence[_LoadedGroup]) -> Iterator[Finding]:
    reporting = {found.labels.get(names.TARGET): found.value for found in store.query(select(names.PROBE_DISCOVERY_OK))}
    if silent := [name for name in probed if name not in reporting]:
        evidence = f"the rules expect the probe for {some(silent)}, and it reports nothing"
        fix = "run `tokenpager probe` and scrape it with `honor_labels: true`, or set `probe: false` and regenerate"
        yield Finding("probe-down", "error", "probe", evidence, fix)
    alerting = {group.name for group in loaded if "ProbeDown" in group.active}
    partly = [n for n in probed if n in reporting and (not reporting[n] or f"{_OURS}target-{n}" in alerting)]
    if partly:
        evidence = f"the probe runs, but does not watch every replica of {some(partly)}"
        yield Finding("probe-down", "error", "probe", evidence, "see its log, and restart it with the current spec")
