"""The spec's `targets` and `gpus`: what is monitored."""

from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tokenpager.fields import Choice, Edges, Filled, LabelName, Number, Seconds, Section, ServerUrl, Text, invalid
from tokenpager.spec.alerting import TargetAlerting, TargetAlertOverride, TargetReceivers
from tokenpager.spec.autoscale import Autoscale
from tokenpager.spec.scrape import ScrapeOptions
from tokenpager.spec.stack import Serve


def _distinct(urls: list[str]) -> list[str]:
    seen = set()
    for index, url in enumerate(urls):
        if (address := url.partition("://")[2]) in seen:
            raise invalid((index,), f"{url} is listed twice; keep one")
        seen.add(address)
    return sorted(urls)


def _listed(value: Any) -> Any:
    return value if isinstance(value, list) else [value]


Urls = Annotated[list[ServerUrl], Field(min_length=1), AfterValidator(_distinct)]
LabelValues = Annotated[
    list[Text], Field(min_length=1), BeforeValidator(_listed, json_schema_input_type=Text | list[Text])
]
LabelSelector = Annotated[dict[LabelName, LabelValues], Field(min_length=1)]


class TargetProbe(Section):
    enabled: bool = True
    url: ServerUrl | None = Field(None, description="Where requests go, when not to the address of /metrics.")
    port: int | None = Field(None, ge=1, le=65535, description="Each replica's API port, when not that of /metrics.")
    quiet: Seconds = Field(15, ge=1, description="How long a replica may show no progress before it gets a request.")
    patience: Seconds = Field(30, ge=1, description="How long that request may wait, with no progress, before a stall.")

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if self.url and self.port:
            raise invalid(("port",), "give url or port, not both")
        return self


def _probe_switch(value: Any) -> Any:
    return {"enabled": value} if isinstance(value, bool) else value


class Canary(Section):
    baseline: Filled = Field(description="A file from `tokenpager canary record`.")
    every: Seconds = Field(6 * 3600, ge=60)


class TargetSpec(Section):
    engine: Annotated[str, Choice]
    urls: Urls | None = Field(None, description="Servers that the generated Prometheus configuration scrapes.")
    serve: Serve | None = Field(None, description="A server that compose or `up` runs.")
    selector: LabelSelector | None = Field(None, description="Exact label values in an existing Prometheus.")
    api_key_file: Filled | None = None
    model: Filled | None = Field(None, description="The model label expected.")
    startup_grace: Seconds = 900
    prefill_allowance: Seconds = Field(
        120, ge=30, le=3600, description="How long a prefill may show no progress before it is taken for a hang."
    )
    task: Annotated[Literal["generate", "embed"], Choice] = "generate"
    role: Annotated[Literal["prefill", "decode"], Choice] | None = None
    min_replicas: int = Field(1, ge=0)
    buckets: dict[str, Edges] = {}
    labels: dict[LabelName, Filled] = Field({}, description="Added to what is scraped from urls or serve.")
    scrape: ScrapeOptions = {}
    probe: Annotated[TargetProbe, BeforeValidator(_probe_switch, json_schema_input_type=bool | TargetProbe)] | None = (
        None
    )
    canary: Canary | None = None
    gpus: LabelSelector | None = Field(None, description="The DCGM label values of the GPUs that serve it.")
    gpus_per_replica: Number | None = Field(None, gt=0, description="For cost without GPU metrics. May be a fraction.")
    autoscale: Autoscale | None = Field(None, description="Generates a KEDA ScaledObject for its workload.")
    receivers: TargetReceivers = Field(TargetReceivers(), description="Who is told about this target's alerts.")
    alerting: TargetAlerting = Field(TargetAlerting(), description="The labels and links of this target's alerts.")
    alerts: dict[str, TargetAlertOverride] = Field(
        {}, description="Changes to alerts, by name, for this target alone. Each key wins over the shared `alerts`."
    )

    @property
    def replica_gpus(self) -> Decimal | None:
        """How many GPUs one replica uses, where the spec says."""
        return self.gpus_per_replica or (Decimal(self.serve.gpus) if self.serve and self.serve.gpus else None)

    @model_validator(mode="after")
    def _no_page_if_tickets_only(self) -> Self:
        pages = [("alerts", name, "severity") for name, own in self.alerts.items() if own.severity == "page"]
        for key in [("receivers", "page")] if self.receivers.page else pages:
            if self.alerting.tickets_only:
                raise invalid(key, "with `tickets_only`, this target never pages; remove one of the two")
        return self

    @model_validator(mode="after")
    def _one_way_to_find_it(self) -> Self:
        given = [key for key in ("urls", "serve", "selector") if getattr(self, key) is not None]
        if len(given) != 1:
            raise invalid(tuple(given[1:2]), "give exactly one of urls, serve and selector")
        listed = len(self.urls) if self.urls else 1
        if not self.selector and self.min_replicas > listed:
            raise invalid(("min_replicas",), f"{self.min_replicas} can never be met by {listed}; lower it or add urls")
        if self.selector and self.labels:
            raise invalid(("labels",), "your Prometheus scrapes a selector target; set its labels there")
        return self


class GpusSpec(Section):
    urls: Urls | None = Field(None, description="DCGM exporters to scrape.")
    selector: LabelSelector | None = Field(None, description="DCGM series in an existing Prometheus.")
    price_per_hour: Number | None = Field(None, gt=0, description="Of one GPU.")
    currency: Filled = "USD"

    @model_validator(mode="after")
    def _not_both(self) -> Self:
        if self.urls and self.selector:
            raise invalid(("selector",), "give urls or selector, not both")
        return self
