"""The spec's `kubernetes` section: how the bundle fits a cluster that runs the Prometheus Operator."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from tokenpager.fields import Filled, LabelName, Section, Text, Url, invalid, matching

_DNS_LABEL = r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?"
_WORD = r"[A-Za-z0-9]([A-Za-z0-9_.-]{0,61}[A-Za-z0-9])?"

Name = Annotated[Text, matching(_DNS_LABEL, "a Kubernetes name; use up to 63 small letters, digits and -")]
Key = Annotated[str, matching(rf"({_DNS_LABEL}(\.{_DNS_LABEL})*/)?{_WORD}", "a Kubernetes key; write one such as app")]
Value = Annotated[Text, matching(f"({_WORD})?", "a Kubernetes label value; use up to 63 letters, digits, -, _ and .")]
Selector = Annotated[dict[Key, Value], Field(min_length=1)]


class Monitor(Section):
    pods: Selector | None = Field(None, description="The labels of the engine's pods, for a PodMonitor.")
    services: Selector | None = Field(None, description="The labels of its Service, for a ServiceMonitor.")
    namespaces: list[Name] = Field([], description="Where to look. By default the selector's `namespace`, or all.")
    port: Name | None = Field(None, description="A port's name or number. By default, the engine's usual number.")

    @model_validator(mode="after")
    def _one_kind_and_a_real_port(self) -> Self:
        if (self.pods is None) == (self.services is None):
            raise invalid((), "give exactly one of pods and services")
        if self.port and self.port.isdigit() and not 0 < int(self.port) < 2**16:
            raise invalid(("port",), f"{self.port} is not a port; use 1 to 65535, or a port's name")
        return self


class Dashboards(Section):
    enabled: bool = Field(True, description="Set it to false if you use `push`.")
    labels: Selector = Field({"grafana_dashboard": "1"}, description="What Grafana's sidecar looks for.")
    annotations: dict[Key, Text] = Field({}, description="Such as the sidecar's folder annotation.")


class KubernetesSpec(Section):
    """With this section, `generate` also writes manifests for the Prometheus Operator."""

    namespace: Name = Field("monitoring", description="The namespace of every object.")
    labels: dict[Key, Value] | None = Field(
        None, description="What your Prometheus selects objects by. By default, release: kube-prometheus-stack."
    )
    monitors: dict[str, Monitor] = Field(
        {},
        description="For each `selector` target that nothing scrapes yet. With a monitor of your own too, it would be "
        "scraped twice.",
    )
    target_labels: dict[LabelName, Filled] = Field({}, description="Added to what the monitors scrape.")
    dashboards: Dashboards = Dashboards()
    secret: Name = Field("tokenpager-secrets", description="The Secret that holds the files that the spec names.")
    prometheus_url: Url | None = Field(None, description="`prometheus.url` as the probe's pod reaches it.")
    image_pull_secrets: list[Name] = Field([], description="For the probe's image.")
