"""The spec's `targets` and `gpus`: what is monitored."""

from decimal import Decimal
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from tokenpager.catalogue.api import Path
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
    enabled: bool = Field(
        True,
        description="`probe: false` says the same. By default it is off for a `role`, and for a `selector` without "
        "`prometheus`.",
    )
    url: ServerUrl | None = Field(None, description="Where requests go, when not to the address of /metrics.")
    port: int | None = Field(None, ge=1, le=65535, description="Each replica's API port, when not that of /metrics.")
    quiet: Seconds = Field(15, ge=1, description="How long a replica may show no progress before it gets a request.")
    patience: Seconds = Field(30, ge=1, description="How long that request may wait, with no progress, before a stall.")
    every: Seconds = Field(300, ge=1, le=3600, description="For a server with no metrics, the time between checks.")
    daily_cap: int = Field(
        600, ge=1, description="For a server with no metrics, the most requests that each URL gets in any 24 hours."
    )
    api_path: Path = Field("/v1", description="What comes between a server's URL and /chat/completions.")

    @model_validator(mode="after")
    def _one_address(self) -> Self:
        if self.url and self.port:
            raise invalid(("port",), "give url or port, not both")
        return self


def _probe_switch(value: Any) -> Any:
    return {"enabled": value} if isinstance(value, bool) else value


class Canary(Section):
    baseline: Filled = Field(description="A file from `tokenpager canary record`.")
    every: Seconds = Field(6 * 3600, ge=60, description="How often the probe compares the answers with it.")


class TargetSpec(Section):
    """A target is a set of replicas of one engine. It has exactly one of `urls`, `serve` and `selector`."""

    engine: Annotated[str, Choice] = Field(description="The name of an engine in the catalogue, such as vllm.")
    urls: Urls | None = Field(
        None,
        description="Servers that the generated Prometheus scrapes, in a job named after the target. `http://`, `/v1` "
        "and `/metrics` are optional.",
    )
    serve: Serve | None = Field(None, description="A server that compose or `up` runs.")
    selector: LabelSelector | None = Field(
        None,
        description="Label values, or lists of them, in a Prometheus that already scrapes the servers. They must match "
        "only engines.",
    )
    api_key_file: Filled | None = Field(
        None,
        description="A file with the key that scrapes and the probe send. A `serve` engine requires it, except SGLang.",
    )
    model: Filled | None = Field(
        None,
        description="The value that the model label should have. It also names the model of an engine that has no such "
        "label.",
    )
    startup_grace: Seconds = Field(
        900, description="How long the target may take to reach `min_replicas` for the first time."
    )
    prefill_allowance: Seconds = Field(
        120,
        ge=30,
        le=3600,
        description="How long a prefill may show no progress before it is taken for a hang, from 30s to 1h. Set it "
        "above your longest prefill.",
    )
    task: Annotated[Literal["generate", "embed"], Choice] = Field(
        "generate", description="Whether it serves text or embeddings."
    )
    role: Annotated[Literal["prefill", "decode"], Choice] | None = Field(
        None, description="For servers that do only one of the two phases."
    )
    min_replicas: int = Field(1, ge=0, description="You are paged when fewer are up. 0 allows scaling to zero.")
    buckets: dict[str, Edges] = Field(
        {}, description="For a signal, the bucket edges that the server uses in place of the engine's."
    )
    labels: dict[LabelName, Filled] = Field(
        {}, description="Added to what is scraped from `urls` or `serve`, such as the values of `labels.group_by`."
    )
    scrape: ScrapeOptions = Field(
        {},
        description="Prometheus's own scrape keys, such as `tls_config` and `params`. Prometheus 2.42 lacks the newest,"
        " such as `http_headers`.",
    )
    probe: Annotated[TargetProbe, BeforeValidator(_probe_switch, json_schema_input_type=bool | TargetProbe)] | None = (
        None
    )
    canary: Canary | None = None
    gpus: LabelSelector | None = Field(
        None,
        description="The labels of the GPUs that serve it, such as {Hostname: node-1, gpu: [0, 1]}, for cost and "
        "energy.",
    )
    gpus_per_replica: Number | None = Field(None, gt=0, description="For cost without GPU metrics. May be a fraction.")
    autoscale: Autoscale | None = Field(None, description="Generates a KEDA ScaledObject for its workload.")
    receivers: TargetReceivers = Field(TargetReceivers(), description="Who is told about this target's alerts.")
    alerting: TargetAlerting = Field(TargetAlerting(), description="The labels and links of this target's alerts.")
    alerts: dict[str, TargetAlertOverride] = Field(
        {}, description="Changes to alerts, by name, for this target alone. Each key wins over the shared `alerts`."
    )

    @property
    def probe_settings(self) -> TargetProbe:
        return self.probe or TargetProbe()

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
    """Where GPU metrics come from, and what a GPU costs."""

    urls: Urls | None = Field(None, description="GPU exporters to scrape.")
    selector: LabelSelector | None = Field(
        None, description="The label values of GPU metrics in an existing Prometheus."
    )
    price_per_hour: Number | None = Field(None, gt=0, description="What one GPU costs for an hour.")
    currency: Filled = Field("USD", description="The currency of that price.")

    @model_validator(mode="after")
    def _not_both(self) -> Self:
        if self.urls and self.selector:
            raise invalid(("selector",), "give urls or selector, not both")
        return self
