"""The spec's `alerting`, `alerts` and `receivers`, for every target and for one."""

import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from tokenpager.fields import Choice, Filled, LabelName, Percent, Seconds, Section, Url
from tokenpager.spec.receivers import Receiver
from tokenpager.units import parse_url


def _link(text: str) -> str:
    """Kept as it is written, since a wiki may need the query, the anchor or the last slash."""
    if not re.fullmatch(r'https?://[^\s<>|"]+', text):
        raise ValueError('not a link; write https://host/page, with any space, <, >, | or " percent-encoded')
    parse_url(re.split("[?#]", text)[0])
    return text


class Severities(Section):
    page: Filled = Field("page", description="The value of the severity label on a page.")
    ticket: Filled = Field("ticket", description="Its value on a ticket.")
    none: Filled = Field("none", description="Its value on Watchdog.")


class AlertingSpec(Section):
    """What every alert carries."""

    severity: Severities = Severities()
    labels: dict[LabelName, Filled] = Field({}, description="Added to every alert.")
    grafana_url: Url | None = Field(None, description="Where alerts' dashboard links lead. By default, localhost.")
    runbook_url: Url | None = Field(None, description="Where alerts/runbooks is published.")


class Receivers(Section):
    """Who is notified, in Alertmanager's own keys, such as `pagerduty_configs`. Secrets are named by file."""

    page: Receiver | None = Field(None, description="Gets the alerts that should wake somebody.")
    ticket: Receiver | None = Field(None, description="Gets the alerts that can wait for working hours.")
    watchdog: Receiver | None = Field(
        None, description="A dead man's switch, which should page when Watchdog stops arriving."
    )


class _Override(Section):
    for_: Seconds | None = Field(None, alias="for", description="How long its condition must hold before it fires.")
    severity: Annotated[Literal["page", "ticket"], Choice] | None = Field(
        None, description="Whether it is a page or a ticket."
    )
    threshold: Percent | None = Field(None, description="The share above which it fires, for an alert that has one.")
    runbook_url: Annotated[Filled, AfterValidator(_link)] | None = Field(
        None, description="The address of your own runbook, which the alert links to instead of ours."
    )


class AlertOverride(_Override):
    """Changes to one alert, for every target."""

    enabled: bool = Field(True, description="Set it to false to leave the alert out.")


class TargetAlertOverride(_Override):
    enabled: bool | None = Field(None, description="Turns the alert off or on for this target alone.")


class TargetAlerting(Section):
    labels: dict[LabelName, Filled] = Field({}, description="Added to its alerts, over the shared `alerting.labels`.")
    runbook_url: Url | None = Field(None, description="Where its team publishes a copy of alerts/runbooks.")
    tickets_only: bool = Field(False, description="Set it to true to turn each of its pages into a ticket.")


class TargetReceivers(Section):
    page: Receiver | None = Field(None, description="Gets its pages, instead of the shared `receivers.page`.")
    ticket: Receiver | None = Field(None, description="Gets its tickets, instead of the shared `receivers.ticket`.")
