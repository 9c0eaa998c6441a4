"""Alertmanager's configuration: who is told, in how many notifications, and in what words."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from importlib.resources import files
from typing import Any

from tokenpager import names
from tokenpager.monitors.alerts import ALERTS, Outage, outage_pages
from tokenpager.monitors.alerts.slos import slo_burn_fast, slo_burn_severe, slo_burn_slow
from tokenpager.plan import Plan
from tokenpager.promql import escape_regex
from tokenpager.render.layout import ALERTMANAGER_CONFIG, Layout
from tokenpager.spec.passthrough import walk
from tokenpager.spec.receivers import AFTER_0_25, KINDS_IN_0_25

TEMPLATES = "notifications.tmpl"
TEST_ALERT = "TokenpagerTest"

_OUTAGES = outage_pages()
_TARGET_WIDE = [alert.name for alert in ALERTS.values() if alert.whole_target]
_ECHOES = [alert.name for alert in ALERTS.values() if alert.follows_outage]
_SLO_PAGES = (slo_burn_severe.name, slo_burn_fast.name)


def _template(name: str) -> str:
    return f'{{{{ template "tokenpager.{name}" . }}}}'


def config(plan: Plan, layout: Layout) -> dict[str, Any]:
    return {
        "templates": [TEMPLATES],
        "route": _route(plan),
        "inhibit_rules": [*_outage_inhibitions(plan), *_slo_inhibitions(plan)],
        "receivers": [_receiver(name, plan, layout) for name in ("page", "ticket", "watchdog")],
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
    if receivers.ticket:
        return None if receivers.page else "no page receiver is configured, so pages go to the ticket receiver"
    shown = f"show only at http://localhost:{plan.spec.stack.ports.alertmanager} and on the overview"
    if receivers.page:
        return f"no ticket receiver is configured, so tickets {shown}; add `receivers.ticket` to the spec"
    return f"no receiver is configured, so nobody is paged: alerts {shown}; add `receivers` to the spec"


def version_notice(plan: Plan) -> str | None:
    """Compose's Alertmanager is new enough for every key; one from a distribution may not be."""
    newer = set()
    for key, _ in walk(plan.spec.receivers.model_dump(exclude_none=True)):
        path = [part for part in key[1:] if isinstance(part, str)]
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
    severity, receivers = plan.spec.alerting.severity, plan.spec.receivers
    by_alert = ["alertname", *plan.labels.of_target]
    test = {"matchers": [_is("alertname", TEST_ALERT)], "group_wait": "0s", "group_interval": "1s"}
    page = {
        "receiver": "ticket" if receivers.ticket and not receivers.page else "page",
        "matchers": [_is(names.SEVERITY, severity.page)],
        "group_by": by_alert,
        # Long enough for alerts of one evaluation to arrive and hold each other back.
        "group_wait": "5s",
        "group_interval": "30s",
        "repeat_interval": "4h",
        "routes": [*_outage_routes(plan), test],
    }
    tickets = {"group_by": by_alert, "group_wait": "30s", "group_interval": "5m", "repeat_interval": "1d"}
    ticket = {"receiver": "ticket", "matchers": [_is(names.SEVERITY, severity.ticket)], **tickets, "routes": [test]}
    watchdog = {
        "receiver": "watchdog",
        "matchers": [_is("alertname", names.WATCHDOG)],
        "group_wait": "0s",
        "group_interval": "1m",
        # Just under group_interval, as Alertmanager repeats only at a tick after this much time.
        "repeat_interval": "50s",
    }
    return {"receiver": "ticket", **tickets, "routes": [watchdog, page, ticket]}


def _outage_routes(plan: Plan) -> Iterator[dict[str, Any]]:
    """PagerDuty and Opsgenie keep one incident for each group, and a page that joins an open one rings nobody.

    So a group holds the pages of one kind of outage, and one model where a target may have several.
    """
    mixed = [
        name
        for name, entry in sorted(plan.spec.targets.items())
        if not entry.model and (entry.selector or len(entry.urls or ()) > 1)
    ]
    for kind in Outage:
        pages = _among("alertname", outage_pages(kind))
        if mixed:
            yield {"matchers": [pages, _among(names.TARGET, mixed)], "group_by": list(plan.labels.of_model)}
        yield {"matchers": [pages], "group_by": list(plan.labels.of_target)}


def _inhibition(source: list[str], target: list[str], equal: Iterable[str]) -> dict[str, Any]:
    return {"source_matchers": source, "target_matchers": target, "equal": list(equal)}


def _outage_inhibitions(plan: Plan) -> Iterator[dict[str, Any]]:
    page, ticket = (_is(names.SEVERITY, getattr(plan.spec.alerting.severity, name)) for name in ("page", "ticket"))
    for index, name in enumerate(_OUTAGES[:-1]):
        same = plan.labels.of_target if name in _TARGET_WIDE else plan.labels.of_model
        yield _inhibition([_is("alertname", name), page], [_among("alertname", _OUTAGES[index + 1 :]), page], same)
    yield _inhibition(
        [_among("alertname", _TARGET_WIDE), page], [_among("alertname", _ECHOES), ticket], plan.labels.of_target
    )
    yield _inhibition(
        [_among("alertname", _SLO_PAGES), page],
        [_is("alertname", slo_burn_slow.name), ticket],
        (*plan.labels.of_model, names.SLO),
    )


def _slo_inhibitions(plan: Plan) -> Iterator[dict[str, Any]]:
    """An overload breaks several SLOs at once. The one with the lowest threshold speaks for the rest."""
    page = _is(names.SEVERITY, plan.spec.alerting.severity.page)
    sharing = defaultdict(list)
    for target in plan.targets:
        ranked = sorted(target.slos, key=lambda slo: (slo.threshold or 0, slo.name))
        sharing[tuple(slo.name for slo in ranked)].append(target.name)
    for slos, targets in sharing.items():
        for index, slo in enumerate(slos[:-1]):
            yield _inhibition(
                [_among("alertname", _SLO_PAGES), _is(names.SLO, slo), _among(names.TARGET, targets), page],
                [_among(names.SLO, slos[index + 1 :]), page],
                ("alertname", *plan.labels.of_model),
            )


def _receiver(name: str, plan: Plan, layout: Layout) -> dict[str, Any]:
    given = layout.adapted(getattr(plan.spec.receivers, name) or {})
    return {"name": name} | {
        kind: [_over(_wording(kind, name), entry) for entry in entries] for kind, entries in given.items()
    }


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
