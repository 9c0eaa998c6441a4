"""The plain records that the layers hand to each other."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Literal

from tokenpager import names
from tokenpager.promql import Expr, Matcher

if TYPE_CHECKING:
    from tokenpager.catalogue.api import Api
    from tokenpager.catalogue.launch import Launch

RAY = "ray_"

Kind = Literal["engine", "gateway", "gpu", "synthetic"]
SignalType = Literal["counter", "gauge", "histogram"]
Severity = Literal["page", "ticket", "none"]
Layout = tuple[Decimal, ...]


@dataclass(frozen=True)
class Signal:
    """One meaning, whichever engine reports it."""

    name: str
    type: SignalType
    title: str
    unit: str
    description: str
    combine: Literal["sum", "max", "avg"]  # over data-parallel ranks and replicas; gauges only
    breakdown: str | None  # a label that summaries keep
    share_of: str | None  # the counter that this one is a part of
    additive: bool  # its sources count different events, rather than being aliases
    per_request: bool  # observed once for every finished request, however short
    custom: bool  # from the spec
    kinds: tuple[Kind, ...] = ("engine",)  # the exporters that are expected to have it

    @property
    def suffixes(self) -> tuple[str, ...]:
        """What follows a source's metric name in a scrape."""
        return ("_bucket", "_sum", "_count") if self.type == "histogram" else ("",)

    @property
    def operator(self) -> str:
        """What joins its series: counters and histograms always add up."""
        return self.combine if self.type == "gauge" else "sum"

    def stem(self, suffix: str = "") -> str:
        """The part of its recorded series' names that `names.copy` and its siblings take."""
        return self.name + ("_total" if self.type == "counter" else suffix)


@dataclass(frozen=True)
class Source:
    """One metric that carries a signal. Matchers map a label to a regex."""

    metric: str
    matchers: Mapping[str, str]
    counted: Mapping[str, str]  # count only these series, and read 0 while only others exist
    scale: Decimal
    valid: tuple[Decimal, Decimal] | None  # values outside mean "not available"
    layouts: tuple[Layout, ...]  # known bucket edges, newest first
    repeats: tuple[str, ...]  # labels of ranks that report the same requests
    has_model: bool
    breakdown: str | None  # its own name for the signal's breakdown label
    since: str | None
    until: str | None
    needs: str | None  # what must be switched on, or happen, before it appears
    optional_until: str | None = None  # the last release that some settings leave without it
    lazy: bool = False  # may be absent until a request has finished, and not after
    edges_vary: bool = False  # the server's other settings decide its buckets
    additive: bool = False  # makes its signal additive for this exporter
    streams_only: str | None = None  # the label that tells streamed requests; `matchers` leaves out the others
    health_checks: bool = False  # it also counts the health checks that an idle server answers
    source_only: bool = False  # in none of our fixtures
    outer_prefixes: tuple[str, ...] = ()  # its exporter's

    def spellings(self, suffix: str = "") -> tuple[str, ...]:
        """Its names in a scrape: as defined, with the colon folded, then after each outer prefix."""
        return _spellings(self.metric + suffix, self.outer_prefixes)

    def pattern(self, suffix: str = "") -> str:
        """A short regex that covers `spellings`."""
        name = (self.metric + suffix).replace(":", "[:_]")
        if not self.outer_prefixes:
            return name
        ending = "(_total)?" if name.endswith("_total") and ":" in self.metric else ""
        return f"({'|'.join(self.outer_prefixes)})?{name.removesuffix('_total') if ending else name}{ending}"

    def apart(self, suffix: str = "") -> list[tuple[tuple[str, ...], str]]:
        """`spellings` in groups, each with a regex, such that one server never has two names of a group."""
        name = self.metric + suffix
        plain = list(dict.fromkeys((name, name.replace(":", "_"))))
        outer = f"({'|'.join(self.outer_prefixes)})" if self.outer_prefixes else ""
        groups = []
        # Ray may export a counter with and without _total at once, but never with both kinds of separator.
        for own, other in zip(plain, reversed(plain), strict=True):
            listed = [own, *(prefix + own for prefix in self.outer_prefixes)]
            pattern = f"{outer}?{own}" if outer else own
            if RAY in self.outer_prefixes and own != other and other.endswith("_total"):
                listed.append(RAY + other.removesuffix("_total"))
                pattern += f"|{listed[-1]}"
            groups.append((tuple(listed), pattern))
        return groups


@lru_cache(maxsize=1024)
def _spellings(name: str, outer_prefixes: tuple[str, ...]) -> tuple[str, ...]:
    plain = (name, name.replace(":", "_"))
    outer = [prefix + spelling for prefix in outer_prefixes for spelling in plain]
    # Ray's counters may lose _total.
    bare = [spelling.removesuffix("_total") for spelling in outer if ":" in name and spelling.startswith(RAY)]
    return tuple(dict.fromkeys((*plain, *outer, *bare)))


@dataclass(frozen=True)
class Engine:
    """An exporter of any kind, as its catalogue file describes it."""

    name: str
    title: str
    prefix: str
    port: int
    metrics_path: str
    switch: str  # how its metrics are turned on
    has_model: bool
    router_label: str | None  # marks a router that exports the engine's metric names
    version_routes: Mapping[str, str]  # path -> the JSON key that holds the version
    sources: Mapping[str, tuple[Source, ...]]  # signal -> aliases, preferred first
    lacks: Mapping[str, str]  # signal -> why
    api: "Api"
    launch: "Launch"
    unused: Mapping[str, list[str]] = field(default_factory=dict)  # first known release -> metrics of no signal
    advice: Mapping[str, str] = field(default_factory=dict)  # a cause of slowness -> the settings that help
    retired: Mapping[str, str] = field(default_factory=dict)  # a removed metric -> what to query instead
    images: str = ""  # a regex for the image names and commands of its containers
    kind: Kind = "engine"
    rank_label: str | None = None  # tells data-parallel ranks apart
    outer_prefixes: Sequence[str] = ()
    labels: Mapping[str, str] = field(default_factory=dict)  # "model", or one of names.GPU_LABELS -> its own label
    tenants: Mapping[str, str] = field(default_factory=dict)  # of a gateway: "team" or "key_alias" -> its own label

    def why_lacking(self, signal: str) -> str:
        return self.lacks.get(signal, f"{self.title} exports no metric for it")


@dataclass(frozen=True)
class Labels:
    """The label names that identify things in the user's Prometheus."""

    model: str
    replica: str
    group_by: tuple[str, ...]

    @property
    def of_target(self) -> tuple[str, ...]:
        return (names.TARGET, *self.group_by)

    @property
    def of_model(self) -> tuple[str, ...]:
        return (*self.of_target, self.model)

    @property
    def of_host(self) -> tuple[str, ...]:
        """A replica, whichever model it serves."""
        return (*self.of_target, self.replica)

    @property
    def of_replica(self) -> tuple[str, ...]:
        return (*self.of_model, self.replica)


@dataclass(frozen=True)
class Slo:
    name: str
    signal: Signal
    threshold: Decimal | None  # a bucket edge; None when the signal is a share of bad events
    objective: Decimal
    period: int  # seconds
    description: str  # "99% of queue time under 2s"


@dataclass(frozen=True)
class Tenants:
    """How a gateway's requests are told apart by who sent them."""

    label: str  # the gateway's own
    keep: int  # how many of the largest are recorded by name
    hides_private: bool  # names that look like a key, an e-mail address or an IP address


@dataclass(frozen=True)
class Target:
    name: str
    engine: Engine  # with the spec's signals and this target's buckets applied
    matchers: tuple[Matcher, ...]  # selects its raw series
    model: str | None  # the model label expected
    min_replicas: int
    startup_grace: int
    prefill_allowance: int
    probed: bool
    slos: tuple[Slo, ...]
    backends: tuple[str, ...] = ()  # of a gateway: the targets behind it
    gateways: tuple[str, ...] = ()  # those in front of it
    tenants: Tenants | None = None

    @property
    def is_gateway(self) -> bool:
        return self.engine.kind == "gateway"

    @property
    def is_synthetic(self) -> bool:
        """Its servers have no metrics, so the probe exports what its own requests measure."""
        return self.engine.kind == "synthetic"

    def has(self, *signals: str) -> bool:
        return self.engine.sources.keys() >= set(signals)


@dataclass(frozen=True)
class RecordingRule:
    name: str
    expr: Expr
    labels: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class AlertingRule:
    """`summary` and `value` are Prometheus templates; `labels` are plain text."""

    name: str
    severity: Severity
    expr: Expr
    for_: int  # seconds
    summary: str
    value: str
    board: str
    labels: Mapping[str, str] = field(default_factory=dict)
    keep_firing_for: int = 0  # seconds


@dataclass(frozen=True)
class RuleGroup:
    name: str
    interval: int
    rules: tuple[RecordingRule | AlertingRule, ...]


@dataclass(frozen=True)
class Finding:
    """One result of a live command. `code` is also its anchor in the docs; all but `info` make the exit code 1."""

    code: str
    severity: Literal["info", "warning", "error"]
    subject: str
    evidence: str
    fix: str
