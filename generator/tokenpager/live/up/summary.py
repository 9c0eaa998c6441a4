"""How each model is doing, as Prometheus has it."""

import math
from dataclasses import dataclass

from tokenpager import names
from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import Unreachable
from tokenpager.plan import Plan
from tokenpager.promql import Expr, any_of, by, equals, select


@dataclass(frozen=True)
class ModelSummary:
    """A figure is None when the engine lacks it, or nothing happened to measure."""

    target: str
    model: str
    requests_per_second: float | None
    tokens_per_second: float | None
    running: float | None
    waiting: float | None
    queue_seconds: float | None
    tokens_per_iteration: float | None


@dataclass(frozen=True, order=True)
class FiringAlert:
    severity: str
    name: str
    target: str


@dataclass(frozen=True)
class Summary:
    models: tuple[ModelSummary, ...] = ()
    alerts: tuple[FiringAlert, ...] = ()
    unknown: str | None = None  # why the lack of alerts means nothing


def read_summary(prometheus: Prometheus, plan: Plan) -> Summary:
    prometheus.warnings.clear()
    try:
        firing = [series.labels for series in prometheus.query(select("ALERTS", equals("alertstate", "firing")))]
        models = _models(prometheus, plan)
    except Unreachable:
        return Summary(unknown="Prometheus is not answering")
    # This Prometheus does not scrape a selector's servers, and sends none of their alerts.
    elsewhere = {name for name, entry in plan.spec.targets.items() if entry.selector}
    alerts = {
        FiringAlert(labels.get(names.SEVERITY, ""), labels["alertname"], labels.get(names.TARGET, ""))
        for labels in firing
        if labels["alertname"] != names.WATCHDOG and labels.get(names.TARGET) not in elsewhere
    }
    is_evaluating = any(labels["alertname"] == names.WATCHDOG for labels in firing)
    has_watchdog = all(override.enabled for name, override in plan.spec.alerts.items() if name == names.WATCHDOG)
    unknown = "the rules have not run yet" if has_watchdog and not is_evaluating else None
    return Summary(models, tuple(sorted(alerts)), "; ".join(prometheus.warnings) or unknown)


def _models(prometheus: Prometheus, plan: Plan) -> tuple[ModelSummary, ...]:
    def total(stem: str) -> Expr:
        return by("sum", (names.TARGET, plan.labels.model), select(names.per_model(stem)))

    def read(expr: Expr) -> dict[tuple[str, str], float]:
        return {
            (series.labels.get(names.TARGET, ""), series.labels.get(plan.labels.model, "")): series.value
            for series in prometheus.query(expr)
            if math.isfinite(series.value)
        }

    figures = {
        # With n above 1, vLLM observes latency for each sequence but n once.
        "requests_per_second": read(any_of(map(total, ("request_n_count", "e2e_latency_count", "responses_total")))),
        "tokens_per_second": read(total("generation_tokens_total")),
        "running": read(total("running")),
        "waiting": read(total("waiting")),
        "queue_seconds": read(total("queue_time_sum") / total("queue_time_count")),
        "tokens_per_iteration": read(total("iteration_tokens_sum") / total("iteration_tokens_count")),
    }
    return tuple(
        ModelSummary(target, model, **{name: values.get((target, model)) for name, values in figures.items()})
        for target, model in sorted({key for values in figures.values() for key in values})
    )
