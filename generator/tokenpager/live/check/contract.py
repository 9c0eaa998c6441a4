"""Whether one server's scrape gives what the rules and boards read."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tokenpager.catalogue import Catalogue, load_catalogue
from tokenpager.document import Document, parse_yaml, read_text
from tokenpager.live.check.buckets import changed_buckets, layouts_of, listed, lost_slo_edges
from tokenpager.live.check.signals import SignalState, State, has_finished, signal_states, unknown_metrics
from tokenpager.live.scrape import Reading, Scrape, detect_engines, models_of, readings_of
from tokenpager.live.scrape.readings import is_router
from tokenpager.model import Engine, Finding, Layout, Source, Target
from tokenpager.plan import Plan, make_plan
from tokenpager.signals.resolve import own_model_label
from tokenpager.spec import parse_spec
from tokenpager.units import number

# What any Python or Go server exports, which says nothing about whose page this is.
_RUNTIME_PREFIXES = ("python_", "process_", "go_", "promhttp_", "scrape_", "http_", "up")


@dataclass(frozen=True)
class Contract:
    engine: Engine | None  # None when the scrape has no engine's metrics
    findings: tuple[Finding, ...]
    version: str | None = None
    models: tuple[str, ...] = ()
    signals: Mapping[str, SignalState] = field(default_factory=dict)
    layouts: Mapping[str, set[Layout]] = field(default_factory=dict)


def check_contract(
    scrape: Scrape,
    target: Target | None = None,
    plan: Plan | None = None,
    *,
    model: str | None = None,
    version: str | None = None,
) -> Contract:
    """Without a target, the detected engine's defaults are expected. `version` is what the server says it is."""
    catalogue = plan.catalogue if plan else load_catalogue()
    # The target's own catalogue file may describe the same metrics as one of ours.
    expected = detect_engines(scrape, [target.engine]) if target else []
    detected = expected or identify(scrape, catalogue)
    if not detected or (target and detected[0].kind == "gpu"):
        return Contract(None, (_no_engine(scrape, catalogue, target),))
    if target and not expected:
        evidence = f"the spec says {target.engine.title}, and the server exports {detected[0].title}'s metrics"
        section = "gateways" if detected[0].kind == "gateway" else "targets"
        fix = f"list it under `{section}` with `{detected[0].kind}: {detected[0].name}`, or correct the address"
        return Contract(detected[0], (Finding("wrong-engine", "error", target.name, evidence, fix),), version)
    if detected[0].kind == "gpu":
        return Contract(detected[0], (), signals=signal_states(scrape, detected[0], catalogue.gpu_signals, version))
    declared = plan.spec.targets[target.name].buckets if plan and target else {}
    target = target or default_plan(detected[0].name, plan.catalogue_files if plan else ()).targets[0]
    engine = _with_exact_edges(target.engine, declared)
    states = signal_states(scrape, engine, catalogue.signals_of(engine), version)
    layouts = layouts_of(scrape, engine, catalogue.signals)
    models = models_of(scrape, engine)
    label = own_model_label(engine, scrape.model_label)
    unlabelled = _unlabelled(scrape, engine, catalogue, label)
    findings = (
        *_broken_signals(states, engine),
        *_missing_model_label(unlabelled, label),
        *_unexpected_model(models, model or target.model),
        *lost_slo_edges(layouts, target.slos),
        *_slos_without_signal(states, target, is_stated=bool(plan and plan.spec.slos)),
        *changed_buckets(layouts, engine, declared),
        *_information(scrape, engine, catalogue, states),
    )
    states |= dict.fromkeys(unlabelled, SignalState(State.BROKEN, cause=f"it has no {label} label"))
    return Contract(engine, findings, version, models, states, layouts)


def identify(scrape: Scrape, catalogue: Catalogue) -> list[Engine]:
    """The likeliest first. An engine may export GPU metrics too, so GPU exporters come only without one."""
    return detect_engines(scrape, catalogue.engines.values()) or detect_engines(
        scrape, catalogue.gpu_exporters.values()
    )


def default_plan(engine: str = "vllm", catalogue_files: tuple[Document, ...] = ()) -> Plan:
    """The plan of the shortest spec for an engine."""
    file = parse_spec(json.dumps({"version": 1, "targets": {"default": {"engine": engine, "urls": ["host"]}}}))
    return make_plan(replace(file, catalogue=catalogue_files))


def read_catalogue_files(paths: Iterable[Path]) -> tuple[Document, ...]:
    return tuple(parse_yaml(read_text(path), str(path)) for path in paths)


def metrics_off(evidence: str, engines: Iterable[Engine]) -> Finding:
    fix = "; ".join(f"{engine.title}: {engine.switch}" for engine in engines)
    return Finding("metrics-off", "error", "engine metrics", evidence, fix)


def some(names: Sequence[str], most: int = 8) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(name[:200] for name in names[:most]) + more


def _with_exact_edges(engine: Engine, declared: Iterable[str]) -> Engine:
    exact = {signal: tuple(replace(s, edges_vary=False) for s in engine.sources[signal]) for signal in declared}
    return replace(engine, sources={**engine.sources, **exact})


def _no_engine(scrape: Scrape, catalogue: Catalogue, target: Target | None) -> Finding:
    off = metrics_off("there is no engine metric", [target.engine] if target else catalogue.engines.values())
    if engine := next((engine for engine in catalogue.engines.values() if is_router(scrape, engine)), None):
        evidence = f"these are a router's copies of {engine.title}'s names, labelled by {engine.router_label}"
        return Finding("router", "error", off.subject, evidence, f"scrape each engine behind it. There, {off.fix}")
    others = sorted(name for name in scrape.families() if not name.startswith(_RUNTIME_PREFIXES))
    if not scrape.series and not scrape.types:
        fix = f"fetch it again with `curl -fsS URL`, which reports errors. If the page is empty: {off.fix}"
        return replace(off, evidence="the scrape is empty", fix=fix)
    if not others:
        return off
    if exporters := identify(scrape, catalogue):
        evidence, fix = f"this is {exporters[0].title}, which reports GPUs", "list it under the spec's `gpus`"
    else:
        evidence = f"there is no known engine's metric, only {some(others, 3)}: is this a wrapper or a proxy?"
        fix = "scrape the engine's own port, or describe this exporter in a catalogue file and give --catalogue"
    return Finding("not-an-engine", "error", off.subject, evidence, fix)


def _broken_signals(states: Mapping[str, SignalState], engine: Engine) -> Iterator[Finding]:
    for name, found in states.items():
        if found.state != State.BROKEN:
            continue
        if found.renamed_to:
            entry = (
                f"`signals: {{{name}: {{sources: {{{engine.name}: [{_with_alias(engine.sources[name], found)}]}}}}}}`"
            )
            fix = f"if it means the same, add {entry} to the spec and regenerate, or upgrade tokenpager"
            yield Finding("metric-renamed", "error", name, found.cause, fix)
        else:
            fix = "check that the scrape is not cut off or filtered; if it was renamed, name it in the spec's `signals`"
            yield Finding("signal-missing", "error", name, found.cause, fix)


def _with_alias(sources: Sequence[Source], found: SignalState) -> str:
    """A spec's sources replace the catalogue's, so the entry repeats those for the replicas that still have them."""
    old = next(source for source in sources if source.metric == found.renamed_from)
    entries = []
    for metric, source in ((found.renamed_to, old), *((source.metric, source) for source in sources)):
        settings = {key: getattr(source, key) for key in ("matchers", "counted", "repeats", "breakdown", "needs")}
        texts = [f"{key}: {json.dumps(value)}" for key, value in {"metric": metric, **settings}.items() if value]
        texts += [f"scale: {number(source.scale)}"] * (source.scale != 1) + ["has_model: false"] * (
            not source.has_model
        )
        texts += [f"buckets: [[{listed(layout)}]]" for layout in source.layouts[: metric == found.renamed_to]]
        entries.append(f"{{{', '.join(texts)}}}")
    return ", ".join(entries)


def _unlabelled(scrape: Scrape, engine: Engine, catalogue: Catalogue, label: str) -> dict[str, Reading]:
    """The signals that the rules will not select, for want of the model label."""
    return {
        name: reading
        for name, signal in catalogue.signals.items()
        for reading in readings_of(scrape, engine, name, signal.suffixes[-1])[:1]
        if reading.source.has_model and not any(sample.labels.get(label) for sample in reading.samples)
    }


def _missing_model_label(unlabelled: Mapping[str, Reading], label: str) -> Iterator[Finding]:
    for reading in list(unlabelled.values())[:1]:
        evidence = f"{reading.name} has no {label} label; it has: {some(sorted(reading.samples[0].labels)) or 'none'}"
        fix = "set the spec's `labels.model` to the label that names the model"
        yield Finding("model-label-missing", "error", label, evidence, fix)


def _unexpected_model(models: Sequence[str], expected: str | None) -> Iterator[Finding]:
    paths = [model for model in models if "://" in model or model.startswith(("/", "./", "../", "~"))]
    if expected and models and expected not in models:
        why = ", the path that the model was loaded from" if paths else ""
        yield Finding(
            "model-name",
            "error",
            expected,
            f"the model label is {some(models)}{why}, not {expected}",
            f"start the server with `--served-model-name {expected}` (the first name given is the label), "
            "or expect the new name",
        )
    elif paths and not expected:
        evidence = "the model label is a path, so it changes whenever the weights move"
        yield Finding("model-name", "info", paths[0][:200], evidence, "fix it with --served-model-name")


def _slos_without_signal(states: Mapping[str, SignalState], target: Target, is_stated: bool) -> Iterator[Finding]:
    for slo in target.slos:
        found = states[slo.signal.name]
        if found.state == State.UNSUPPORTED:
            evidence = f"this release has no {slo.signal.name}: {found.cause}"
            fix = "upgrade the engine, or give the spec SLOs on other signals"
            yield Finding("slo-without-signal", "error" if is_stated else "info", slo.name, evidence, fix)


def _information(
    scrape: Scrape, engine: Engine, catalogue: Catalogue, states: Mapping[str, SignalState]
) -> Iterator[Finding]:
    is_countable = "completions" not in states or states["completions"].state != State.BROKEN
    if is_countable and not has_finished(scrape, engine, catalogue.signals):
        evidence = "no request has finished yet, so latency and size panels are empty and SLOs have nothing to count"
        yield Finding("no-requests", "info", "requests", evidence, "send one, or run `tokenpager check --exercise 3`")
    renamed = {found.renamed_to for found in states.values()}
    if extra := [name for name in unknown_metrics(scrape, engine) if name not in renamed]:
        evidence = f"the catalogue does not know {some(extra)}"
        yield Finding("extra-metrics", "info", engine.name, evidence, "to chart one, add it to the spec's `signals`")
