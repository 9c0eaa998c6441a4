"""Servers with no metrics, of which only the probe's own requests tell anything."""

from collections.abc import Iterator

from tokenpager import names
from tokenpager.monitors.alerts.definition import Alert, Condition, Outage
from tokenpager.monitors.scope import Scope
from tokenpager.names import ProbeState
from tokenpager.promql import Expr, any_of, by, call, equals
from tokenpager.units import duration

GPU_MEMORY = "7d"


def _in_state(scope: Scope, *states: ProbeState) -> Expr:
    """Without the state's label, so that an outage that changes its form stays one alert."""
    return scope.with_model(by("group", scope.host, scope.probe_state(*states)))


@Alert(
    "SyntheticChecksFailing",
    "page",
    names.BOARD_SYNTHETIC,
    kinds=("synthetic",),
    outage=(Outage.DOWN, 45),
    confirm=True,
)
def synthetic_checks_failing(scope: Scope) -> Iterator[Condition]:
    gone = _in_state(scope, ProbeState.UNREACHABLE).and_(scope.own(names.TARGET_MISSING)).on(*scope.group)
    patience = duration(scope.plan.spec.targets[scope.target.name].probe_settings.patience)
    yield Condition(
        any_of([gone, _in_state(scope, ProbeState.FAILING) * 2, _in_state(scope, ProbeState.STALLED) * 3]),
        scope.plan.timing.at_least(30),
        summary=f"Synthetic requests to {scope.target.name} keep failing at {scope.replica_text}",
        value="{{ if eq $value 1.0 }}the probe cannot connect{{ else if eq $value 2.0 }}they get server errors"
        f"{{{{ else }}}}they time out, after at most {patience}{{{{ end }}}}; users' own requests are not measured",
    )


# As for MonitoringBlind, it has no `outage`.
@Alert("SyntheticChecksStopped", "page", names.BOARD_SYNTHETIC, kinds=("synthetic",))
def synthetic_checks_stopped(scope: Scope) -> Iterator[Condition]:
    blind = scope.own(names.TARGET_BLIND) * scope.own(names.TARGET_MODEL)
    # A first verdict may take two requests that time out.
    patience = scope.plan.spec.targets[scope.target.name].probe_settings.patience
    yield Condition(
        blind.on(*scope.group).group_left(scope.model_label),
        max(300, 3 * patience),
        summary=f"The probe reports no synthetic checks of {scope.target.name}, so an outage would go unseen",
        value="the server itself may be healthy",
    )


@Alert("SyntheticChecksRejected", "ticket", names.BOARD_SYNTHETIC, kinds=("synthetic",), confirm=True)
def synthetic_checks_rejected(scope: Scope) -> Iterator[Condition]:
    every = scope.plan.spec.targets[scope.target.name].probe_settings.every
    yield Condition(
        _in_state(scope, ProbeState.REJECTED),
        # Longer than one check, as the very first may meet a rate limit.
        max(600, 2 * every),
        summary=f"{scope.replica_text} refuses or rate-limits the synthetic requests of {scope.target.name}",
        value="its latency and availability are not being measured",
    )


@Alert("ModelSpilledToCpu", "ticket", names.BOARD_SYNTHETIC, kinds=("synthetic",))
def model_spilled_to_cpu(scope: Scope) -> Iterator[Condition]:
    if scope.target.engine.api.dialect != "ollama":
        return
    each, held = (*scope.host, names.LOADED_MODEL), scope.own(names.SYNTHETIC_MODEL_BYTES)
    in_gpu, in_cpu = (held.where(equals(names.MEMORY, memory)) for memory in ("gpu", "cpu"))
    share = by("max", each, in_cpu).above(0) / (by("max", each, in_cpu) + by("max", each, in_gpu))
    # A model that has never had a GPU is where its owner put it.
    had_gpu = by("max", each, call("max_over_time", in_gpu.over(GPU_MEMORY))).above(0)
    yield Condition(
        share.and_(had_gpu),
        # Ollama unloads an idle model after five minutes.
        scope.plan.timing.at_least(60),
        summary=f"Ollama on {scope.replica_text} runs {scope.label(names.LOADED_MODEL)} partly or wholly on the CPU",
        value="{{ $value | humanizePercentage }} of the model is outside the GPU",
        keep_firing_for=3600,
    )
