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
    page: Filled = "page"
    ticket: Filled = "ticket"
    none: Filled = "none"


class AlertingSpec(Section):
    severity: Severities = Severities()
    labels: dict[LabelName, Filled] = Field({}, description="Added to every alert.")
    grafana_url: Url | None = None
    runbook_url: Url | None = Field(None, description="Where alerts/runbooks is published.")


class Receivers(Section):
    page: Receiver | None = None
    ticket: Receiver | None = None
    watchdog: Receiver | None = None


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
