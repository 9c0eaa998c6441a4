"""Sends one marked alert through Alertmanager, and learns from Alertmanager's counters whether it was delivered."""

import secrets
import time
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

import yaml

from tokenpager import names
from tokenpager.clients.http import Http, Reply
from tokenpager.errors import Unreachable, UserError, suggest
from tokenpager.live.scrape import parse_scrape
from tokenpager.model import Finding
from tokenpager.plan import Plan
from tokenpager.render.alertmanager import TEST_ALERT, TEST_ID, own_receivers
from tokenpager.render.kubernetes.alerting import NAMESPACE, alert_namespace

# Alertmanager skips group_wait for an alert that is older than it, so the notification starts at once.
_BACKDATED = timedelta(minutes=10)
# Long enough for ours to have started, so that another's success is not taken for it.
_SETTLE_SECONDS = 1.5
_POLL_SECONDS = 0.25
# A pager may not ring for an incident that is resolved at once.
_RINGS_FOR = timedelta(minutes=1)
_COUNTERS = {
    "started": "alertmanager_notifications_total",
    "abandoned": "alertmanager_notifications_failed_total",
    "attempts": "alertmanager_notification_requests_total",
    "refused": "alertmanager_notification_requests_failed_total",
}
_SEE_LOG = "Alertmanager's log has the reason (`docker compose logs alertmanager`); check the address and secret file"


@dataclass(frozen=True)
class Route:
    labels: Mapping[str, str]  # those that routing may read, as a real alert has them
    receiver: str | None = None  # the target's own, if it has one


@dataclass(frozen=True)
class Delivery:
    marker: str  # tells this test from others
    receivers: tuple[str, ...]
    delivered: Mapping[str, int]  # by integration
    findings: tuple[Finding, ...]


@dataclass(frozen=True)
class _Notifications:
    """One integration's notifications since the alert was sent, and how many of them should be ours."""

    expected: int
    started: int
    abandoned: int
    attempts: int
    refused: int

    @property
    def accepted(self) -> int:
        return self.attempts - self.refused

    @property
    def is_delivered(self) -> bool:
        """The counters are shared with other alerts, so it takes every notification that started."""
        return self.accepted >= max(self.expected, self.started) and not self.abandoned


def route_of(plan: Plan, severity: str, target: str | None) -> Route:
    """The one that the target's pages or tickets take. Without a target, the shared one."""
    if target is not None and target not in plan.spec.targets:
        raise UserError(f"--target: {target} is unknown; {suggest(target, plan.spec.targets)}")
    policy = plan.policy(target)
    severity = "ticket" if policy.tickets_only else severity
    labels = {**policy.labels, names.SEVERITY: getattr(plan.spec.alerting.severity, severity)}
    if plan.spec.kubernetes and (namespace := alert_namespace(plan, plan.spec.kubernetes, target)):
        labels[NAMESPACE] = namespace
    if target is None:
        return Route(labels)
    entry = plan.spec.targets[target]
    scraped = {label: values[0] for label, values in (entry.selector or {}).items()} | entry.labels
    labels |= {label: scraped[label] for label in plan.labels.group_by if label in scraped}
    own = (one.name for one in own_receivers(plan.spec) if (one.target, one.severity) == (target, severity))
    return Route({**labels, names.TARGET: target}, next(own, None))


def has_receiver(listed: Iterable[str], name: str) -> bool:
    """The Prometheus Operator puts an AlertmanagerConfig's namespace and name before those of its receivers."""
    return any(one.rpartition("/")[2] == name for one in listed)


def send_test_alert(http: Http, route: Route, timeout: float) -> Delivery:
    """It resolves by itself, even if this process is killed."""
    marker = f"test-{secrets.token_hex(4)}"
    integrations, before = _integrations(http), _counters(http)
    alert = _alert({names.TARGET: marker, **route.labels, "alertname": TEST_ALERT, TEST_ID: marker})
    _post(http, alert, timedelta(seconds=timeout) + _RINGS_FOR)
    receivers, silenced = _routing(http, marker)
    expected = sum((integrations.get(receiver, Counter()) for receiver in receivers), Counter[str]())
    by_integration = {} if silenced else _watch(http, before, expected, timeout)
    findings = tuple(_findings(", ".join(receivers), silenced, by_integration))
    if route.receiver and not has_receiver(receivers, route.receiver):
        evidence = f"the spec sends this alert to {route.receiver}, and the running Alertmanager does not"
        fix = "run `tokenpager generate`, deploy its routes ahead of broader ones, and reload Alertmanager"
        findings += (Finding("wrong-receiver", "error", route.labels[names.TARGET], evidence, fix),)
    delivered = {kind: sent.expected for kind, sent in by_integration.items() if sent.is_delivered}
    _post(http, alert, _RINGS_FOR if delivered else timedelta(0))
    return Delivery(marker, receivers, delivered, findings)


def _alert(labels: Mapping[str, str]) -> dict[str, Any]:
    annotations = {"summary": "This is a test, sent by `tokenpager test-page`", "value": "nothing is wrong"}
    return {"labels": labels, "annotations": annotations, "startsAt": (datetime.now(UTC) - _BACKDATED).isoformat()}


def _post(http: Http, alert: Mapping[str, Any], lasting: timedelta) -> None:
    body = [{**alert, "endsAt": (datetime.now(UTC) + lasting).isoformat()}]
    if (reply := http.request("POST", "/api/v2/alerts", json=body)).status != 200:
        raise Unreachable(f"{reply.url}: HTTP {reply.status} for the test alert; check the URL and credentials")


def _get(http: Http, path: str, **params: str) -> Reply:
    if (reply := http.request("GET", path, params=params)).status != 200:
        raise Unreachable(
            f"{reply.url}: HTTP {reply.status}; give Alertmanager's URL, and credentials if it needs them"
        )
    return reply


def _integrations(http: Http) -> dict[str, Counter[str]]:
    """How many notifications of each kind each receiver sends, from the configuration that is really loaded."""
    try:
        config = yaml.safe_load(_get(http, "/api/v2/status").json()["config"]["original"])
        return {
            str(receiver["name"]): Counter(
                {
                    key.removesuffix("_configs"): len(value)
                    for key, value in receiver.items()
                    if key.endswith("_configs")
                }
            )
            for receiver in config["receivers"]
        }
    except (KeyError, TypeError, yaml.YAMLError):
        raise Unreachable(f"{http.base_url}: this does not answer as Alertmanager does; check the URL") from None


def _routing(http: Http, marker: str) -> tuple[tuple[str, ...], bool]:
    """The receivers that the alert went to, and whether something holds it back."""
    time.sleep(_POLL_SECONDS)
    alerts = _get(http, "/api/v2/alerts", filter=f'{TEST_ID}="{marker}"').json()
    if not alerts:
        raise Unreachable(f"{http.base_url}: it took the test alert as already over; check both machines' clocks")
    return tuple(receiver["name"] for receiver in alerts[0]["receivers"]), alerts[0]["status"]["state"] == "suppressed"


def _counters(http: Http) -> Counter[tuple[str, str]]:
    reply = _get(http, "/metrics")
    series = parse_scrape(reply.body.decode(errors="replace"), reply.url).series
    totals = Counter[tuple[str, str]]()
    for field, metric in _COUNTERS.items():
        for sample in series.get(metric, ()):
            totals[sample.labels.get("integration", ""), field] += int(sample.value)
    return totals


def _watch(
    http: Http, before: Counter[tuple[str, str]], expected: Counter[str], timeout: float
) -> dict[str, _Notifications]:
    deadline = time.monotonic() + timeout
    time.sleep(_SETTLE_SECONDS if expected else 0)
    while True:
        since = _counters(http) - before
        by_integration = {
            kind: _Notifications(count, **{field: since[kind, field] for field in _COUNTERS})
            for kind, count in expected.items()
        }
        if all(sent.is_delivered or sent.abandoned for sent in by_integration.values()) or time.monotonic() > deadline:
            return by_integration
        time.sleep(_POLL_SECONDS)


def _findings(receivers: str, silenced: bool, by_integration: Mapping[str, _Notifications]) -> Iterator[Finding]:
    subject = f"receiver {receivers}"
    if silenced:
        evidence = "a silence or an inhibition rule holds the test alert back, and may hold real ones back too"
        yield Finding("alert-suppressed", "error", subject, evidence, "expire or narrow it in Alertmanager")
    elif not by_integration:
        fix = "add `receivers` to the spec, run `tokenpager generate`, and restart the stack"
        yield Finding("no-receiver", "error", subject, "the running Alertmanager has nowhere to send this alert", fix)
    for kind, sent in by_integration.items():
        if sent.is_delivered:
            continue
        evidence = f"of {sent.started} notification(s) started, {sent.accepted} got through"
        evidence += f"; {sent.refused} attempt(s) failed" if sent.refused else "; the rest have had no answer"
        if not sent.started:
            fix = "check the route's time intervals; in a cluster, ask the peer that sends first"
            yield Finding("delivery-unconfirmed", "error", f"{kind} of {subject}", "no notification started", fix)
        elif sent.accepted >= sent.expected:
            evidence += f". The counters cannot tell this alert from others sent by {kind}"
            yield Finding("delivery-unconfirmed", "error", f"{kind} of {subject}", evidence, _SEE_LOG)
        else:
            yield Finding("delivery-failed", "error", f"{kind} of {subject}", evidence, _SEE_LOG)
