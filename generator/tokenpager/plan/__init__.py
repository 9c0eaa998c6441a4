"""A spec joined with the catalogue: everything that the rest of the compiler needs, already cross-checked."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path

from tokenpager import names
from tokenpager.catalogue import Catalogue, load_catalogue
from tokenpager.document import Document
from tokenpager.model import Engine, Labels, Target
from tokenpager.plan.autoscale import check_autoscaling
from tokenpager.plan.checks import check_alerts, check_signals, check_targets
from tokenpager.plan.gateways import tenants_of, with_gateways_as_targets
from tokenpager.plan.notes import spec_notes
from tokenpager.plan.policy import Policy, policy_of
from tokenpager.plan.slos import check_slo_references, slos_of
from tokenpager.plan.synthetic import check_synthetic, synthetic_notes
from tokenpager.plan.timing import Timing
from tokenpager.promql import Matcher, equals, one_of
from tokenpager.spec import SpecFile, read_spec
from tokenpager.spec.gateways import GatewaySpec
from tokenpager.spec.schema import Spec
from tokenpager.spec.targets import TargetSpec


@dataclass(frozen=True)
class Plan:
    spec: Spec  # its `targets` include its gateways
    document: Document  # for errors that name a line of the spec
    catalogue: Catalogue  # with the spec's own files and signals
    labels: Labels
    timing: Timing
    targets: tuple[Target, ...]
    gpu_matchers: tuple[Matcher, ...]
    expects_gpus: bool
    notes: tuple[str, ...]  # what was skipped, rounded or left unprotected, for the user to read
    catalogue_files: tuple[Document, ...] = ()  # the spec's own, for programs that run where the files are not

    def policy(self, target: str | None) -> Policy:
        return policy_of(self.spec, target)

    @property
    def engines(self) -> tuple[Engine, ...]:
        """The engines that the targets use."""
        return tuple(self.catalogue.engines[name] for name in sorted({target.engine.name for target in self.targets}))

    @property
    def gateways(self) -> tuple[Target, ...]:
        return tuple(target for target in self.targets if target.is_gateway)

    @property
    def engine_targets(self) -> tuple[Target, ...]:
        """Sum tokens and cost over these only: a gateway's requests are theirs too."""
        return tuple(target for target in self.targets if target.engine.kind == "engine")

    @property
    def synthetic_targets(self) -> tuple[Target, ...]:
        return tuple(target for target in self.targets if target.is_synthetic)

    @property
    def scraped_targets(self) -> tuple[Target, ...]:
        """Those that have metrics of their own."""
        return tuple(target for target in self.targets if not target.is_synthetic)


def load_plan(path: Path) -> Plan:
    return make_plan(read_spec(path))


def make_plan(file: SpecFile) -> Plan:
    catalogue = load_catalogue().with_files(file.catalogue)
    file = with_gateways_as_targets(file, catalogue)
    spec = file.spec
    catalogue = catalogue.with_synthetic(entry.engine for entry in spec.targets.values())
    check_signals(file, catalogue)
    catalogue = catalogue.extended(spec.signals)
    check_targets(file, catalogue)
    check_synthetic(file, catalogue)
    check_slo_references(file, catalogue)
    check_alerts(file)
    spec = _loading_no_model(spec, catalogue)
    check_autoscaling(file, catalogue)
    notes: list[str] = []
    targets = tuple(_target(name, file, catalogue, notes) for name in sorted(spec.targets))
    serves_on_gpus = any(target.serve and target.serve.gpus for target in spec.targets.values())
    expects_gpus = bool(spec.gpus.urls or spec.gpus.selector or serves_on_gpus)
    notes += (*spec_notes(spec, targets, expects_gpus), *synthetic_notes(spec, targets))
    return Plan(
        spec=spec,
        document=file.document,
        catalogue=catalogue,
        labels=Labels(spec.labels.model, spec.labels.replica, tuple(sorted(spec.labels.group_by))),
        timing=Timing(spec.scrape_interval),
        targets=targets,
        gpu_matchers=(equals("job", names.GPU_JOB),) if spec.gpus.urls else matchers_of(spec.gpus.selector),
        expects_gpus=expects_gpus,
        notes=tuple(dict.fromkeys(notes)),
        catalogue_files=file.catalogue,
    )


def matchers_of(selector: Mapping[str, list[str]] | None) -> tuple[Matcher, ...]:
    return tuple(one_of(label, values) for label, values in sorted((selector or {}).items()))


def replica_name(url: str) -> str:
    """The replica label of a server given by URL: its address, and its path if it is behind a proxy."""
    return url.partition("://")[2]


def _loading_no_model(spec: Spec, catalogue: Catalogue) -> Spec:
    """llama.cpp's router loads the model that a scrape names, and may evict another one for it."""
    targets = dict(spec.targets)
    for name, entry in spec.targets.items():
        sleep, given = catalogue.engines[entry.engine].api.sleep, entry.scrape.get("params", {})
        if sleep and "model" in given:
            params = {key: [value] for key, value in sleep.params.items()} | given
            targets[name] = entry.model_copy(update={"scrape": entry.scrape | {"params": params}})
    return spec.model_copy(update={"targets": targets})


def _target(name: str, file: SpecFile, catalogue: Catalogue, notes: list[str]) -> Target:
    entry = file.spec.targets[name]
    engine = catalogue.engines[entry.engine]
    overridden = {
        signal: tuple(replace(source, layouts=(tuple(edges),)) for source in engine.sources[signal])
        for signal, edges in entry.buckets.items()
    }
    engine = replace(engine, sources={**engine.sources, **overridden})
    return Target(
        name=name,
        engine=engine,
        matchers=matchers_of(entry.selector or {names.TARGET if engine.kind == "synthetic" else "job": [name]}),
        model=entry.model or (entry.serve.model if entry.serve else None),
        min_replicas=entry.min_replicas,
        startup_grace=entry.startup_grace,
        prefill_allowance=entry.prefill_allowance,
        # A request through a gateway needs a key, and may be billed.
        probed=bool(engine.kind != "gateway" or entry.probe or entry.canary) and _is_probed(name, entry, file, notes),
        slos=slos_of(name, engine, file, catalogue, notes),
        backends=tuple(sorted(set(entry.targets))) if isinstance(entry, GatewaySpec) else (),
        gateways=tuple(sorted(own for own, gateway in file.spec.gateways.items() if name in gateway.targets)),
        tenants=tenants_of(name, engine, file),
    )


def _is_probed(name: str, entry: TargetSpec, file: SpecFile, notes: list[str]) -> bool:
    asked = entry.probe.enabled if entry.probe else None
    reason = None
    if asked is False:
        reason = "remove `probe: false`"
    elif entry.selector and not file.spec.prometheus:
        reason = "the probe finds a selector's replicas through the spec's `prometheus`; add that section"
    elif entry.role and not asked:
        reason = f"a {entry.role} server may not answer requests alone; give `probe: {{url: ...}}` or `probe: true`"
    if reason and (asked or entry.canary):
        key = "canary" if entry.canary else "probe"
        raise file.document.error(("targets", name, key), f"{key}: needs the probe: {reason}")
    if reason and asked is None:
        notes.append(f"target {name} is not probed, so a hang while idle goes unseen: {reason}")
    return reason is None
