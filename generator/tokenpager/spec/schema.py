"""The spec's top level, and the sections that say what is promised and how to reach Prometheus."""

from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tokenpager import names
from tokenpager.catalogue.schema import SignalEntry, SignalName
from tokenpager.errors import suggest
from tokenpager.fields import Choice, Filled, LabelName, Percent, Seconds, Section, Text, Url, invalid, matching
from tokenpager.spec.alerting import AlertingSpec, AlertOverride, Receivers
from tokenpager.spec.gateways import GatewaySpec
from tokenpager.spec.kubernetes import KubernetesSpec
from tokenpager.spec.passthrough import refuse_inline_secrets
from tokenpager.spec.scrape import RemoteWrite
from tokenpager.spec.stack import ProbeSpec, StackSpec
from tokenpager.spec.targets import GpusSpec, TargetSpec
from tokenpager.units import duration

VERSION = 1
DAY = 86400


def _between(shortest: int, longest: int) -> AfterValidator:
    def check(seconds: int) -> int:
        if not shortest <= seconds <= longest:
            raise ValueError(f"{duration(seconds)} is out of range; use {duration(shortest)} to {duration(longest)}")
        return seconds

    return AfterValidator(check)


def _objective(share: Decimal) -> Decimal:
    if not Decimal("0.5") <= share < 1:
        raise ValueError("must be at least 50% and leave a budget; use a value below 100%, such as 99%")
    return share


Name = Annotated[
    str, matching(r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,46}[A-Za-z0-9])?", "a name; use up to 48 letters, digits, -, _ and .")
]


class LabelsSpec(Section):
    """What the labels are called in your Prometheus."""

    model: LabelName = Field("model_name", description="The label that names the model.")
    replica: LabelName = Field(
        "instance", description="The label that tells one server process from another. Use WorkerId under Ray Serve."
    )
    group_by: list[LabelName] = Field([], description="Labels, such as cluster, whose values are never added together.")

    @model_validator(mode="after")
    def _distinct_and_free(self) -> Self:
        taken = {*names.RESERVED_LABELS, *names.PROBE_LABELS}
        for key, label in (("model", self.model), ("replica", self.replica), *(("group_by", g) for g in self.group_by)):
            if label in taken:
                raise invalid((key,), f"the label {label} already has another job; choose a different one")
            taken.add(label)
        return self


class BasicAuth(Section):
    username: Filled = Field(description="The user's name.")
    password_file: Filled = Field(description="A file that holds the password.")


class Authorization(Section):
    type: Filled = Field("Bearer", description="The word before the token.")
    credentials_file: Filled = Field(description="A file that holds the token.")


class TlsConfig(Section):
    ca_file: Filled | None = Field(None, description="The certificate of a private CA.")
    cert_file: Filled | None = Field(None, description="A client certificate.")
    key_file: Filled | None = Field(None, description="That certificate's key.")
    insecure_skip_verify: bool = Field(False, description="Accept any certificate.")


class PrometheusSpec(Section):
    """The Prometheus that commands and the probe query. By default it is the local stack's."""

    url: Url = Field(description="Its address, with any sub-path.")
    headers: dict[Annotated[str, matching(r"[A-Za-z0-9_-]+", "a header name; use letters, digits and -")], Filled] = (
        Field({}, description="Sent with each query, such as a tenant's X-Scope-OrgID.")
    )
    basic_auth: BasicAuth | None = None
    authorization: Authorization | None = None
    tls_config: TlsConfig = TlsConfig()


class SloSpec(Section):
    """What you promise. Each model of a target has its own error budget."""

    targets: Annotated[list[Text], Field(min_length=1)] | None = Field(
        None, description="The targets that make this promise. By default, all do."
    )
    signal: Annotated[str, Choice] = Field(
        description="A histogram signal, `errors`, or a counter of your own that has `share_of`."
    )
    under: Annotated[
        str | None,
        BeforeValidator(str, json_schema_input_type=str | float),
        Field(description="For a histogram, one of its bucket edges, such as 2s."),
    ] = None
    round: Annotated[Literal["down"], Choice] | None = Field(
        None, description="Take the next stricter bucket edge if `under` is not one."
    )
    objective: Annotated[Percent, AfterValidator(_objective)] = Field(
        description="The share of requests that must be good, from 50% to below 100%."
    )
    period: Annotated[Seconds, _between(7 * DAY, 90 * DAY)] = Field(
        30 * DAY, description="How long one error budget lasts, from 7d to 90d."
    )


class DashboardsSpec(Section):
    """Which sets are written, besides dashboards/recorded/."""

    portable: bool = Field(True, description="Write dashboards/*.json, the set that needs no recording rule.")
    every_engine: bool = Field(False, description="Also write dashboards/engines/, a portable set for each engine.")


class Spec(Section):
    version: Literal[1] = Field(description="The version of this format.")
    scrape_interval: Annotated[Seconds, _between(1, 120)] = Field(
        15,
        description="From 1s to 2m. The rules' windows follow from it, so with a `selector` it must match your "
        "Prometheus.",
    )
    labels: LabelsSpec = LabelsSpec()
    prometheus: Annotated[PrometheusSpec, BeforeValidator(refuse_inline_secrets)] | None = None
    catalogue: list[Filled] = Field([], description="Files that describe your own exporters, named by their stems.")
    targets: dict[Name, TargetSpec] = Field(min_length=1)
    gateways: dict[Name, GatewaySpec] = Field({}, description="The proxies and routers in front of the targets.")
    gpus: GpusSpec = GpusSpec()
    slos: dict[Name, SloSpec] = {}
    default_slos: bool | None = Field(None, description="Keep the default SLOs. By default, only without `slos`.")
    signals: dict[SignalName, SignalEntry] = {}
    alerts: dict[str, AlertOverride] = {}
    dashboards: DashboardsSpec = DashboardsSpec()
    alerting: AlertingSpec = AlertingSpec()
    receivers: Receivers = Receivers()
    remote_write: list[RemoteWrite] = Field(
        [], description="Where the generated Prometheus sends its samples, in Prometheus's own keys."
    )
    stack: StackSpec = StackSpec()
    probe: ProbeSpec = ProbeSpec()
    kubernetes: KubernetesSpec | None = None

    @model_validator(mode="before")
    @classmethod
    def _readable_version(cls, data: Any) -> Any:
        # Checked first: a later version's new keys would otherwise be reported as typing mistakes.
        version = data.get("version") if isinstance(data, dict) else None
        if type(version) is int and version > VERSION:
            raise invalid(("version",), f"{version} is newer than this release reads ({VERSION}); upgrade tokenpager")
        if version is not None and (type(version) is not int or version < 1):
            raise invalid(("version",), f"not a spec version; write `version: {VERSION}`")
        return data

    @model_validator(mode="after")
    def _gateways_fit_the_targets(self) -> Self:
        for name, gateway in self.gateways.items():
            if name in self.targets:
                raise invalid(("gateways", name), "a target has this name too; rename one")
            for index, target in enumerate(gateway.targets):
                if target not in self.targets:
                    key = ("gateways", name, "targets", index)
                    raise invalid(key, f"{target} is not a target; {suggest(target, self.targets)}")
        return self

    def normalised(self) -> dict[str, Any]:
        """Plain data that reads back as an equal spec."""
        return self.model_dump(by_alias=True, exclude_defaults=True, exclude={"targets": set(self.gateways)})
