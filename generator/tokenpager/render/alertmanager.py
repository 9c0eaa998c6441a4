"""Alertmanager's configuration: who is told, in how many notifications, and in what words."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from importlib.resources import files
from typing import Any

from tokenpager import names
from tokenpager.model import Target
from tokenpager.monitors.alerts import ALERTS, Outage, outage_pages
from tokenpager.monitors.alerts.layers import symptoms
from tokenpager.monitors.alerts.slos import slo_burn_fast, slo_burn_severe, slo_burn_slow
from tokenpager.plan import Plan
from tokenpager.plan.policy import alerting_sections
from tokenpager.promql import escape_regex
from tokenpager.render.layout import ALERTMANAGER_CONFIG, Layout
from tokenpager.spec.passthrough import walk
from tokenpager.spec.receivers import AFTER_0_25, KINDS_IN_0_25
from tokenpager.spec.schema import Spec

TEMPLATES = "notifications.tmpl"
TEST_ALERT = "TokenpagerTest"
TEST_ID = "test_id"

_OUTAGES = outage_pages()
_TARGET_WIDE = [alert.name for alert in ALERTS.values() if alert.whole_target]
_ECHOES = [alert.name for alert in ALERTS.values() if alert.follows_outage]
_SLO_PAGES = (slo_burn_severe.name, slo_burn_fast.name)


def _template(name: str) -> str:
    return f'{{{{ template "tokenpager.{name}" . }}}}'


@dataclass(frozen=True)
class OwnReceiver:
    target: str
    severity: str  # "page" or "ticket"
    given: Mapping[str, Any]

    @property
    def name(self) -> str:
        return f"{self.severity}-{self.target}"


def own_receivers(spec: Spec) -> list[OwnReceiver]:
    return [
        OwnReceiver(name, severity, given)
        for name, entry in sorted(spec.targets.items())
        for severity, given in entry.receivers
        if given
    ]


def config(plan: Plan, layout: Layout) -> dict[str, Any]:
    shared = [(name, name, getattr(plan.spec.receivers, name) or {}) for name in ("page", "ticket", "watchdog")]
    own = [(receiver.name, receiver.severity, receiver.given) for receiver in own_receivers(plan.spec)]
    return {
        "templates": [TEMPLATES],
        "route": _route(plan),
        "inhibit_rules": inhibit_rules(plan),
        "receivers": [{"name": name, **integrations(role, given, layout)} for name, role, given in (*shared, *own)],
    }


def templates(plan: Plan) -> str:
    text = (files(__package__) / "templates" / TEMPLATES).read_text(encoding="utf-8")
    for mark, value in (("@PLACES@", "{{ . }}"), ("@SLACK_PLACES@", _template("slack.plain"))):
        places = (f"{{{{ with .{label} }}}}, {label} {value}{{{{ end }}}}" for label in plan.labels.group_by)
        text = text.replace(mark, "".join(places))
    return text.replace("@MODEL@", plan.labels.model)


def flags(plan: Plan, layout: Layout, data: str) -> list[str]:
    return [
        f"--config.file={layout.path(ALERTMANAGER_CONFIG)}",
        f"--storage.path={data}",
        f"--web.listen-address={layout.listen(layout.alertmanager)}",
        f"--web.external-url=http://localhost:{plan.spec.stack.ports.alertmanager}",
        # Empty turns gossip off, which listens on every interface and holds back the first notifications.
        "--cluster.listen-address=",
    ]


def receiver_notice(plan: Plan) -> str | None:
    """What to say at start when some alerts will reach nobody."""
    receivers = plan.spec.receivers
    if own_receivers(plan.spec) and not (receivers.page and receivers.ticket):
        return _notice_for_teams(plan)
    if receivers.ticket:
        return None if receivers.page else "no page receiver is configured, so pages go to the ticket receiver"
    shown = f"show only at http://localhost:{plan.spec.stack.ports.alertmanager} and on the overview"
    if receivers.page:
        return f"no ticket receiver is configured, so tickets {shown}; add `receivers.ticket` to the spec"
    return f"no receiver is configured, so nobody is paged: alerts {shown}; add `receivers` to the spec"


def _notice_for_teams(plan: Plan) -> str:
    shared, entries = plan.spec.receivers, sorted(plan.spec.targets.items())
    missing = "ticket" if shared.page else "page"
    left = [
        name
        for name, entry in entries
        if not getattr(entry.receivers, missing) and not (entry.alerting.tickets_only and entry.receivers.ticket)
    ]
    about = ", ".join([*left, "GPUs"]) + " and the monitoring itself"
    if shared.page:
        return f"there is no shared ticket receiver, so tickets about {about} reach nobody; add `receivers.ticket`"
    if shared.ticket:
        return f"there is no shared page receiver, so pages about {about} go to a ticket receiver"
    return f"there is no shared receiver, so nobody is paged about {about}; add `receivers` at the top of the spec"


def version_notice(plan: Plan) -> str | None:
    """Compose's Alertmanager is new enough for every key; one from a distribution may not be."""
    newer = set()
    receivers = [section.receivers.model_dump(exclude_none=True) for _, section in alerting_sections(plan.spec)]
    for key, _ in walk(receivers):
        path = [part for part in key[2:] if isinstance(part, str)]
        is_new_kind = len(path) == 1 and path[0].removesuffix("_configs") not in KINDS_IN_0_25
        if is_new_kind or (len(path) > 1 and path[-1] in AFTER_0_25.get(path[-2], "").split()):
            newer.add(".".join(path))
    if not newer:
        return None
    return f"Alertmanager 0.25 refuses {', '.join(sorted(newer))}; outside compose, run 0.33 or later"


def _is(label: str, value: str) -> str:
    return f"{label}={json.dumps(value, ensure_ascii=False)}"


def _among(label: str, values: Iterable[str]) -> str:
    first, *others = values
    return f"{label}=~{json.dumps('|'.join(map(escape_regex, (first, *others))))}" if others else _is(label, first)


def _route(plan: Plan) -> dict[str, Any]:
    shared, own = plan.spec.receivers, own_receivers(plan.spec)
    teams = [severity_route(plan, receiver.severity, receiver.name, receiver.target) for receiver in own]
    if not shared.page:
        # As for the shared receivers, a page that has nowhere else to go is sent where the tickets are.
        unpaged = (receiver for receiver in own if not plan.spec.targets[receiver.target].receivers.page)
        teams += [severity_route(plan, "page", receiver.name, receiver.target) for receiver in unpaged]
    page = severity_route(plan, "page", "ticket" if shared.ticket and not shared.page else "page")
    ticket = severity_route(plan, "ticket", "ticket")
    watchdog = {
        "receiver": "watchdog",
        "matchers": [_is("alertname", names.WATCHDOG)],
        "group_wait": "0s",
        "group_interval": "1m",
        # Just under group_interval, as Alertmanager repeats only at a tick after this much time.
        "repeat_interval": "50s",
    }
    defaults = {key: value for key, value in ticket.items() if key not in ("matchers", "routes")}
    return {**defaults, "routes": [watchdog, *teams, page, ticket]}


def severity_route(plan: Plan, severity: str, receiver: str, target: str | None = None) -> dict[str, Any]:
    """For the pages or the tickets of one target, or of all."""
    by_alert = ["alertname", *plan.labels.of_target]
    level = _is(names.SEVERITY, getattr(plan.spec.alerting.severity, severity))
    route = {"receiver": receiver, "matchers": [level, _is(names.TARGET, target)] if target else [level]}
    test: dict[str, Any] = {"matchers": [_is("alertname", TEST_ALERT)], "group_wait": "0s", "group_interval": "1s"}
    # Each test is an incident of its own, so that a second one rings too.
    test["group_by"] = [*by_alert, TEST_ID]
    if severity == "ticket":
        waits, routes = {"group_wait": "30s", "group_interval": "5m", "repeat_interval": "1d"}, [test]
    else:
        # The wait is long enough for alerts of one evaluation to arrive and hold each other back.
        waits = {"group_wait": "5s", "group_interval": "30s", "repeat_interval": "4h"}
        routes = [*_outage_routes(plan, [target] if target else sorted(plan.spec.targets)), test]
    return {**route, "group_by": by_alert, **waits, "routes": routes}


def _outage_routes(plan: Plan, targets: Iterable[str]) -> Iterator[dict[str, Any]]:
    """PagerDuty and Opsgenie keep one incident for each group, and a page that joins an open one rings nobody.

    So a group holds the pages of one kind of outage, and one model where a target may have several.
    """
    entries = ((name, plan.spec.targets[name]) for name in targets)
    mixed = [name for name, entry in entries if not entry.model and (entry.selector or len(entry.urls or ()) > 1)]
    for kind in Outage:
        pages = _among("alertname", outage_pages(kind))
        if mixed:
            yield {"matchers": [pages, _among(names.TARGET, mixed)], "group_by": list(plan.labels.of_model)}
        yield {"matchers": [pages], "group_by": list(plan.labels.of_target)}


def _inhibition(source: list[str], target: list[str], equal: Iterable[str]) -> dict[str, Any]:
    return {"source_matchers": source, "target_matchers": target, "equal": list(equal)}


def inhibit_rules(plan: Plan) -> list[dict[str, Any]]:
    page, ticket = (_is(names.SEVERITY, getattr(plan.spec.alerting.severity, name)) for name in ("page", "ticket"))
    rules = [*_outage_inhibitions(plan, [page], ticket), *_slo_inhibitions(plan, plan.targets, page)]
    rules += _layer_inhibitions(plan, page)
    # Where pages become tickets, one outage is still one ticket.
    if unpaged := [target for target in plan.targets if plan.spec.targets[target.name].alerting.tickets_only]:
        rules += _outage_inhibitions(plan, [ticket, _among(names.TARGET, (t.name for t in unpaged))], ticket)
        rules += _slo_inhibitions(plan, unpaged, ticket)
    return rules


def _outage_inhibitions(plan: Plan, page: Sequence[str], ticket: str) -> Iterator[dict[str, Any]]:
    for index, name in enumerate(_OUTAGES[:-1]):
        same = plan.labels.of_target if name in _TARGET_WIDE else plan.labels.of_model
        yield _inhibition([_is("alertname", name), *page], [_among("alertname", _OUTAGES[index + 1 :]), *page], same)
    yield _inhibition(
        [_among("alertname", _TARGET_WIDE), *page], [_among("alertname", _ECHOES), ticket], plan.labels.of_target
    )
    yield _inhibition(
        [_among("alertname", _SLO_PAGES), *page],
        [_is("alertname", slo_burn_slow.name), ticket],
        (*plan.labels.of_model, names.SLO),
    )


def _layer_inhibitions(plan: Plan, page: str) -> Iterator[dict[str, Any]]:
    """The engines' page speaks for what their gateway sees of the same outage."""
    for gateway in (gateway for gateway in plan.gateways if gateway.backends):
        for kind in Outage:
            engines = [_among("alertname", outage_pages(kind)), _among(names.TARGET, gateway.backends), page]
            seen = _among("alertname", symptoms(*(other for other in Outage if other >= kind)))
            yield _inhibition(engines, [seen, _is(names.TARGET, gateway.name), page], plan.labels.group_by)


def _slo_inhibitions(plan: Plan, ranked_in: Iterable[Target], page: str) -> Iterator[dict[str, Any]]:
    """An overload breaks several SLOs at once. The one with the lowest threshold speaks for the rest."""
    sharing = defaultdict(list)
    for target in ranked_in:
        ranked = sorted(target.slos, key=lambda slo: (slo.threshold or 0, slo.name))
        sharing[tuple(slo.name for slo in ranked)].append(target.name)
    for slos, targets in sharing.items():
        for index, slo in enumerate(slos[:-1]):
            yield _inhibition(
                [_among("alertname", _SLO_PAGES), _is(names.SLO, slo), _among(names.TARGET, targets), page],
                [_among(names.SLO, slos[index + 1 :]), page],
                ("alertname", *plan.labels.of_model),
            )


def integrations(role: str, given: Mapping[str, Any], layout: Layout) -> dict[str, list[dict[str, Any]]]:
    """A receiver of the spec with our wording. `role` is page, ticket or watchdog."""
    adapted = layout.adapted(given)
    return {kind: [_over(_wording(kind, role), entry) for entry in entries] for kind, entries in adapted.items()}


def _over(defaults: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    if "text" in given and "html" in defaults:
        defaults = defaults | {"html": ""}  # a mail client would show our HTML instead of the user's text
    merged = given | {key: value for key, value in defaults.items() if key not in given}
    for key in defaults.keys() & given.keys() & {"details", "headers"}:
        own = {name.lower() for name in given[key]}
        merged[key] = given[key] | {name: value for name, value in defaults[key].items() if name.lower() not in own}
    return merged


def _wording(kind: str, receiver: str) -> dict[str, Any]:
    title, text = _template("title"), _template("text")
    wordings: dict[str, dict[str, Any]] = {
        "pagerduty_configs": {
            "description": title,
            "severity": "critical" if receiver == "page" else "warning",
            "details": {"firing": _template("pagerduty.firing"), "resolved": _template("pagerduty.resolved")},
            "links": [
                {"href": _template("runbook_url"), "text": "Runbook"},
                {"href": _template("dashboard_url"), "text": "Dashboard"},
            ],
        },
        "slack_configs": {
            "title": _template("slack.title"),
            "title_link": _template("dashboard_url"),
            "text": _template("slack.text"),
            "fallback": _template("slack.title"),
        },
        "email_configs": {"headers": {"Subject": title}, "text": text, "html": _template("html")},
        "opsgenie_configs": {"message": title, "description": text},
        "pushover_configs": {"title": title, "message": text},
        "discord_configs": {"title": title, "message": text},
        "msteamsv2_configs": {"title": title, "text": text},
    }
    # A dead man's switch would take the Watchdog's resolution for one more heartbeat.
    return {"send_resolved": receiver != "watchdog", **wordings.get(kind, {})}
