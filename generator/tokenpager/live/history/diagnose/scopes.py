"""Where to look: the spec's targets, or without a spec every engine in the catalogue."""

from dataclasses import dataclass

from tokenpager.catalogue import Catalogue, load_catalogue
from tokenpager.errors import UserError, suggest
from tokenpager.model import Engine, Labels, Slo
from tokenpager.plan import Plan, matchers_of
from tokenpager.promql import Matcher, equals

_USUAL_LABELS = Labels(model="model_name", replica="instance", group_by=("cluster",))


@dataclass(frozen=True)
class Scope:
    catalogue: Catalogue
    engine: Engine
    labels: Labels
    matchers: tuple[Matcher, ...]
    target: str | None = None  # None: each job is a target
    model: str | None = None  # for an engine that has no model label
    slos: tuple[Slo, ...] = ()
    gpu_matchers: tuple[Matcher, ...] = ()
    gpus_are_mapped: bool = False
    scales_to_zero: bool = False

    @property
    def apart(self) -> tuple[str, ...]:
        """Labels whose values never mix."""
        return self.labels.group_by if self.target else (*self.labels.group_by, "namespace", "job")


def scopes(plan: Plan | None, target: str | None, model: str | None) -> list[Scope]:
    if plan is None:
        catalogue, job = load_catalogue(), (equals("job", target),) if target else ()
        return [
            Scope(catalogue, engine, _USUAL_LABELS, (*job, *_of_model(engine, _USUAL_LABELS, model)))
            for engine in catalogue.engines.values()
            if engine.has_model or target or not model
        ]
    if target and target not in plan.spec.targets:
        raise UserError(f"--target {target} is not in the spec; {suggest(target, plan.spec.targets)}")
    return [
        Scope(
            catalogue=plan.catalogue,
            engine=each.engine,
            labels=plan.labels,
            matchers=(*each.matchers, *_of_model(each.engine, plan.labels, model)),
            target=each.name,
            model=each.model,
            slos=tuple(slo for slo in each.slos if slo.threshold is not None),
            gpu_matchers=(*plan.gpu_matchers, *matchers_of(plan.spec.targets[each.name].gpus)),
            gpus_are_mapped=bool(plan.spec.targets[each.name].gpus),
            scales_to_zero=each.min_replicas == 0,
        )
        for each in plan.targets
        if each.name == target or (not target and (each.engine.has_model or model in (None, each.model, each.name)))
    ]


def _of_model(engine: Engine, labels: Labels, model: str | None) -> tuple[Matcher, ...]:
    return (equals(labels.model, model),) if model and engine.has_model else ()
