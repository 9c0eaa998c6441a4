"""What the spec says about one target's alerts: its own settings over those for every target."""

from collections.abc import Mapping
from dataclasses import dataclass

from tokenpager.document import Key
from tokenpager.spec.alerting import AlertOverride
from tokenpager.spec.schema import Spec
from tokenpager.spec.targets import TargetSpec

_NO_OVERRIDE = AlertOverride()


@dataclass(frozen=True)
class Policy:
    labels: Mapping[str, str]
    overrides: Mapping[str, AlertOverride]
    runbooks: str | None  # the URL of their folder
    tickets_only: bool = False

    def override(self, alert: str) -> AlertOverride:
        return self.overrides.get(alert) or _NO_OVERRIDE


def alerting_sections(spec: Spec) -> list[tuple[Key, Spec | TargetSpec]]:
    """Each place that has `alerting`, `alerts` and `receivers`."""
    return [((), spec), *((("targets", name), entry) for name, entry in spec.targets.items())]


def policy_of(spec: Spec, target: str | None) -> Policy:
    """Without a target, it is that of the alerts about GPUs and the monitoring itself."""
    if target is None:
        return Policy(spec.alerting.labels, spec.alerts, spec.alerting.runbook_url)
    entry = spec.targets[target]
    # A team that publishes its runbooks is sent to those, even where the shared spec links to another.
    unlinked = {"runbook_url": None} if entry.alerting.runbook_url else {}
    overrides = {name: shared.model_copy(update=unlinked) for name, shared in spec.alerts.items()}
    for name, own in entry.alerts.items():
        given = {key: value for key, value in own if value is not None}
        overrides[name] = overrides.get(name, AlertOverride()).model_copy(update=given)
    runbooks = entry.alerting.runbook_url or spec.alerting.runbook_url
    return Policy(spec.alerting.labels | entry.alerting.labels, overrides, runbooks, entry.alerting.tickets_only)
