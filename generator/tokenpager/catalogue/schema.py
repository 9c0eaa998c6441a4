"""The format of catalogue files, which the spec's `signals` share."""

import re
from decimal import Decimal
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, Field, model_validator

from tokenpager.catalogue.api import Api, Path
from tokenpager.catalogue.launch import Launch
from tokenpager.errors import suggest
from tokenpager.fields import Choice, Edges, Filled, LabelName, Number, Regex, Section, Text, invalid, matching
from tokenpager.model import Kind, SignalType
from tokenpager.names import GPU_LABELS

TIMED_BY_THE_PROBE = ("time_to_first_token", "time_per_output_token", "e2e_latency")

Unit = Literal[
    "seconds", "milliseconds", "tokens", "requests", "count", "ratio", "bytes", "watts", "joules", "celsius", "hertz"
]


def _not_a_series_suffix(name: str) -> str:
    if suffix := re.search(r"_(total|sum|count|bucket)$", name):
        raise ValueError(f"{name} would clash with recorded series; drop {suffix[0]} from the signal's name")
    return name


MetricName = Annotated[str, matching(r"[a-zA-Z_][a-zA-Z0-9_:]*", "a metric name; put labels under matchers")]
Prefix = Annotated[
    str, matching(r"([a-zA-Z_][a-zA-Z0-9_:]*)?", "the start of a metric name; use letters, digits, _ and :")
]
OwnLabel = Annotated[
    str, matching(r"(?a)[^\W\d]\w*|[\w-]+\{[^\W\d]\w*\}", "a label name, or text and a label name as in GPU-{uuid}")
]
SignalName = Annotated[
    str,
    matching(r"[a-z][a-z0-9_]{0,62}", "a signal name; use lower-case letters, digits and _"),
    AfterValidator(_not_a_series_suffix),
]


class SourceEntry(Section):
    metric: MetricName = Field(
        description="Its name as scraped; for a histogram, without _bucket. A colon also matches an underscore."
    )
    matchers: dict[LabelName, Regex] = Field({}, description="Read only the series whose labels match.")
    counted: dict[LabelName, Regex] = Field(
        {}, description="Like `matchers`, but it reads 0 while only other series exist. Use it for error codes."
    )
    additive: bool = Field(False, description="The signal is the sum of its sources, which count different events.")
    scale: Number = Field(
        Decimal(1),
        gt=0,
        description="Multiplies values into the signal's unit. A histogram takes no `scale`, `valid` or `counted`.",
    )
    valid: Annotated[list[Number], Field(min_length=2, max_length=2)] | None = Field(
        None, description='The lowest and highest real value, before scale. Others mean "not available".'
    )
    buckets: list[Edges] = Field(
        [], description="A histogram's known lists of edges, newest first. An SLO's threshold must be an edge."
    )
    repeats: list[LabelName] = Field([], description="Labels of ranks that report the same requests.")
    has_model: bool | None = Field(None, description="False when the metric has no model label.")
    breakdown: LabelName | None = Field(None, description="Its name for the label that the signal is split by.")
    since: Text | None = Field(None, description="The first release known to have it.")
    until: Text | None = Field(None, description="The last release known to have it.")
    needs: Text | None = Field(None, description="What must be switched on, or happen, before it appears.")
    optional_until: Text | None = Field(None, description="The last release that some settings leave without it.")
    lazy: bool = Field(False, description="May be absent until a request has finished, and not after.")
    edges_vary: bool = Field(False, description="The server's other settings decide its buckets.")
    streams_only: LabelName | None = Field(None, description="Leave out the series in which this label is `false`.")
    health_checks: bool = Field(False, description="It also counts the health checks that an idle server answers.")
    source_only: bool = Field(False, description="Known from the exporter's source code, and in none of our fixtures.")


Sources = Annotated[list[SourceEntry], Field(min_length=1)]


class SignalEntry(Section):
    """A new signal gets panels and recorded series. `sources` for a built-in signal replace that engine's."""

    type: Annotated[SignalType, Choice] | None = Field(None, description="Its Prometheus type.")
    title: Text | None = Field(None, description="The title of its panel.")
    unit: Annotated[Unit, Choice] | None = Field(None, description="By default, count.")
    description: Text | None = Field(None, description="The description of its panel.")
    combine: Annotated[Literal["sum", "max", "avg"], Choice] | None = Field(
        None,
        description="How a gauge combines over ranks and replicas. By default amounts are summed, and the rest take the"
        " maximum.",
    )
    breakdown: LabelName | None = Field(None, description="A label that it is split by.")
    share_of: SignalName | None = Field(None, description="The counter that this counter is a part of.")
    additive: bool | None = Field(
        None, description="Its sources are added up, rather than being other names for the same thing."
    )
    per_request: bool | None = Field(
        None,
        description="Each finished request is observed once, so the probe's requests are subtracted from its SLOs.",
    )
    sources: dict[Annotated[str, Choice], Sources] = Field(
        {}, description="For each engine, its metrics. Each replica uses the first that it exports."
    )


class SignalsFile(Section):
    signals: dict[SignalName, SignalEntry]
    gateway_signals: dict[SignalName, SignalEntry]
    shared_with_gateways: list[SignalName]
    gpu_signals: dict[SignalName, SignalEntry]


class ExporterFile(Section):
    kind: Annotated[Kind, Choice] = Field("engine", description="What it exports the metrics of.")
    title: Filled | None = Field(None, description="Its name in messages; the file's name by default.")
    prefix: Prefix = Field("", description="What its own metrics' names start with.")
    outer_prefixes: list[Prefix] = Field([], description="What platforms such as Ray put before those names.")
    port: int = Field(8000, ge=1, le=65535, description="Its usual port.")
    metrics_path: Path = Field("/metrics", description="Where it serves its metrics.")
    switch: Filled = Field("turn them on in its settings", description="How its metrics are turned on.")
    has_model: bool = Field(False, description="Whether its metrics have a model label. Not for kind gpu.")
    labels: dict[str, OwnLabel] = Field({}, description="For a label that tokenpager reads, the exporter's name.")
    tenants: dict[Literal["team", "key_alias"], LabelName] = Field(
        {}, description="For kind gateway, its labels that say who sent a request. The first is the default."
    )
    router_label: LabelName | None = Field(None, description="Marks a router that exports the same metric names.")
    rank_label: LabelName | None = Field(None, description="Tells the data-parallel ranks of one server apart.")
    version_routes: dict[str, str] = Field({}, description="For a path, the JSON key that holds the version.")
    api: Api = Field(default_factory=Api, description="What it offers beyond the OpenAI API.")
    launch: Launch = Field(default_factory=Launch, description="How compose and `up` start it.")
    shared: dict[str, object] = Field({}, description="A place for YAML anchors.")
    sources: dict[SignalName, Sources] = Field(min_length=1, description="For each signal, its metrics, best first.")
    lacks: dict[SignalName, Filled] = Field({}, description="For a signal that it does not export, the reason.")
    unused: dict[str, list[str]] = Field({}, description="Metrics of no signal, without the prefix, by first release.")
    advice: dict[str, Text] = Field({}, description="For a cause that `diagnose` finds, the settings that help.")
    retired: dict[str, str] = Field({}, description="For a removed metric without an alias, what to query instead.")
    images: Regex = Field("", description="Matches the image or command of its containers.")

    @model_validator(mode="after")
    def _fits_its_kind(self) -> Self:
        if self.kind == "synthetic" and not self.sources.keys() >= set(TIMED_BY_THE_PROBE):
            raise invalid(("kind",), "the probe decides what it exports; use `engine: openai` with your own `buckets`")
        if self.kind == "gpu" and self.has_model:
            raise invalid(("has_model",), "a GPU exporter knows no served model; remove it")
        if self.kind != "gpu" and "has_model" not in self.model_fields_set:
            raise invalid(("has_model",), "required; write true if the metrics have a model label, or else false")
        known = GPU_LABELS if self.kind == "gpu" else ("model",)
        for label, own in self.labels.items():
            if label not in known:
                raise invalid(("labels", label), f"tokenpager reads no such label; {suggest(label, known)}")
            if self.kind != "gpu" and "{" in own:
                raise invalid(("labels", label), "only a GPU's labels take text before them; give the name alone")
        return self


def source_problem(source: SourceEntry, signal_type: SignalType | None) -> str | None:
    if signal_type == "histogram" and (source.scale != 1 or source.valid or source.counted):
        return "a histogram cannot take scale, valid or counted; remove them"
    if signal_type == "histogram" and source.metric.endswith("_bucket"):
        return "name the histogram itself; remove _bucket"
    if source.valid and source.valid[0] > source.valid[1]:
        return "valid is [lowest, highest]; swap them"
    return None
