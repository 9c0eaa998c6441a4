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
    model: LabelName = "model_name"
    replica: LabelName = Field("instance", description="Must tell one server process from another.")
    group_by: list[LabelName] = Field([], description="Labels, such as cluster, whose values never mix.")

    @model_validator(mode="after")
    def _distinct_and_free(self) -> Self:
        taken = {*names.RESERVED_LABELS, *names.PROBE_LABELS}
        for key, label in (("model", self.model), ("replica", self.replica), *(("group_by", g) for g in self.group_by)):
            if label in taken:
                raise invalid((key,), f"the label {label} already has another job; choose a different one")
            taken.add(label)
        return self


class BasicAuth(Section):
    username: Filled
    password_file: Filled


class Authorization(Section):
    type: Filled = "Bearer"
    credentials_file: Filled


class TlsConfig(Section):
    ca_file: Filled | None = None
    cert_file: Filled | None = None
    key_file: Filled | None = None
    insecure_skip_verify: bool = False


class PrometheusSpec(Section):
    url: Url
    headers: dict[Annotated[str, matching(r"[A-Za-z0-9_-]+", "a header name; use letters, digits and -")], Filled] = {}
    basic_auth: BasicAuth | None = None
    authorization: Authorization | None = None
    tls_config: TlsConfig = TlsConfig()


class SloSpec(Section):
    targets: Annotated[list[Text], Field(min_length=1)] | None = Field(None, description="All targets by default.")
    signal: Annotated[str, Choice]
    under: Annotated[
        str | None, BeforeValidator(str, json_schema_input_type=str | float), Field(description="A bucket edge.")
    ] = None
    round: Annotated[Literal["down"], Choice] | None = None
    objective: Annotated[Percent, AfterValidator(_objective)]
    period: Annotated[Seconds, _between(7 * DAY, 90 * DAY)] = 30 * DAY


class DashboardsSpec(Section):
    portable: bool = Field(True, description="Write dashboards/*.json, the set that needs no recording rule.")
    every_engine: bool = Field(False, description="Also write dashboards/engines/, a portable set for each engine.")


class Spec(Section):
    version: Literal[1]
    scrape_interval: Annotated[Seconds, _between(1, 120)] = 15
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
    remote_write: list[RemoteWrite] = []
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
