"""What the GPUs do, and what a token costs."""

from collections.abc import Callable
from dataclasses import replace
from decimal import Decimal

from tokenpager.monitors.alerts.gpus import identity, presence_signals
from tokenpager.monitors.boards.common import chart, row
from tokenpager.monitors.boards.model import Panel, Query, Row
from tokenpager.monitors.boards.view import GPU_PRICE, GpuQuery, Queries, View, legend, ratio, total_over_range
from tokenpager.promql import Constant, Expr, any_of, by, call
from tokenpager.units import number

NO_EXPORTER = "No GPU metrics: no GPU exporter is running, or it is not scraped"
NO_COUNTER = "No such GPU metric: start the DCGM exporter with tokenpager's counters file"


def rows(view: View) -> tuple[Row, ...]:
    return (row("Cost and energy", *_cost(view)), row("Load", *_load(view)), row("Faults", *_faults(view)))


def _stated_gpus(view: View) -> dict[str, Decimal]:
    """GPUs per replica, by target. A lone served target has every GPU to itself, so its exporter can count them."""
    entries, stated = view.plan.spec.targets, {}
    for name in (target.name for target in view.targets):
        entry = entries[name]
        if entry.replica_gpus and (entry.gpus_per_replica or (len(entries) > 1 and not entry.gpus)):
            stated[name] = entry.replica_gpus
    return stated


def _cost(view: View) -> tuple[Panel, ...]:
    gpus = view.plan.spec.gpus
    if any(target.gpus for target in view.plan.spec.targets.values()):
        whose = "the GPUs that each target's gpus selector names (a shared GPU counts in full for each)"
    else:
        whose = "every GPU that the exporter reports, as the spec maps none to a target"
    stated = _stated_gpus(view)
    price: Expr = Constant(number(gpus.price_per_hour) if gpus.price_per_hour else f"${GPU_PRICE}")
    priced = f"{price} {gpus.currency} a GPU-hour" if gpus.price_per_hour else "the GPU-hour price typed above"
    basis = f"Basis: {whose}, against generated tokens only"
    cost_basis = (
        f"Basis: replicas up times the spec's GPUs per replica, or else {whose}" if stated else f"Basis: {whose}"
    )
    cost_basis += f", at {priced}, against generated tokens only"
    no_data = "Needs GPU metrics or gpus_per_replica, and generated tokens"
    no_data += "" if gpus.price_per_hour else ", and a price typed above"

    def cost(gpu_count: Expr, tokens: Expr) -> Expr:
        return (ratio(gpu_count, tokens) * price * 1_000_000 / 3600).above(0)

    def costs(figure: Callable[[Expr, Expr], Expr]) -> Queries:
        rest = [target for target in view.targets if target.name not in stated]
        measured = (usage for part in (view.narrowed(rest) if stated else (view,)) for usage in part.usage())
        found = [(usage.legend, usage.gpus, usage.tokens) for usage in measured]
        for count in sorted(set(stated.values())):
            for part in view.narrowed([target for target in view.targets if stated.get(target.name) == count]):
                tokens = part.value("generation_tokens", part.model)
                found.append((legend(part.model), part.replicas(part.model) * count, tokens))
        return tuple(Query(figure(gpus, tokens), name, ("generation_tokens",)) for name, gpus, tokens in found)

    panels = (
        Panel(
            "tile",
            "Cost per million tokens in this time range",
            "money",
            f"{cost_basis}, idle time included. When it is high, batches are small: run fewer replicas.",
            costs(lambda gpus, tokens: cost(total_over_range(gpus), total_over_range(tokens.and_(gpus)))),
            no_data,
            width=24,
        ),
        Panel(
            "chart",
            "Cost per million tokens",
            "money",
            f"{cost_basis}. It has gaps while idle. When it peaks in quiet hours, scale down then.",
            costs(cost),
            no_data,
            width=12,
        ),
        Panel(
            "chart",
            "Tokens per joule",
            "tokens/J",
            f"{basis}, and GPU board power without the host or cooling. When it is low, batches are small: run fewer "
            "replicas, or try a lower power limit.",
            tuple(Query(ratio(u.tokens, u.watts), u.legend, ("generation_tokens",)) for u in view.usage()),
            "Needs GPU metrics from a GPU exporter, and the engine's token count",
            width=12,
        ),
    )
    return tuple(replace(panel, origin="gpus") for panel in panels)


def _per_gpu(
    view: View, title: str, unit: str, description: str, lines: Callable[[GpuQuery], dict[str, Expr]], no_data: str = ""
) -> Panel:
    labels = legend((*view.groups, "Hostname", "gpu"))
    every = (line for gpu in view.gpu_queries() for line in lines(gpu).items())
    # The query of an exporter that lacks the signal reads no metric.
    queries = tuple(Query(expr, f"{labels} {name}".strip()) for name, expr in every if expr.metrics())
    return replace(chart(title, unit, description, queries, width=12), origin="gpus", no_data=no_data or NO_EXPORTER)


def _load(view: View) -> tuple[Panel, ...]:
    return (
        _per_gpu(
            view,
            "GPU utilisation",
            "ratio",
            "The share of time in which a kernel ran; one request can fill it. When it is low while requests wait, "
            "the CPU or another rank is holding the GPU back: check those.",
            lambda gpu: {"": gpu("gpu_utilisation")},
        ),
        _per_gpu(
            view,
            "GPU memory in use",
            "ratio",
            "Engines reserve most of it at start, so high is normal and KV-cache use is the pressure to watch. When "
            "it drops, the engine has died; when it creeps up, look for another process.",
            lambda gpu: {"": ratio(gpu("gpu_memory_used"), gpu("gpu_memory_used") + gpu("gpu_memory_free"))},
        ),
        _per_gpu(
            view,
            "GPU power",
            "watts",
            "When it is flat at the board's limit, check throttling. When it is low at full utilisation, the engine "
            "may be stuck waiting for another rank.",
            lambda gpu: {"": gpu("gpu_power")},
        ),
        _per_gpu(
            view,
            "GPU clock",
            "hertz",
            "Of the streaming multiprocessors. When it falls under load, check throttling and temperature.",
            lambda gpu: {"": gpu("gpu_clock")},
        ),
    )


def _reporting(view: View) -> Panel:
    exporter = (*view.groups, "instance")
    each = (gpu(signal) for gpu in view.gpu_queries() for signal in presence_signals(view.plan))
    cards = by("group", identity(view.plan), any_of(expr for expr in each if expr.metrics()))
    return Panel(
        "chart",
        "GPUs that each exporter reports",
        "count",
        "When it drops while the host stays up, a GPU has probably fallen off the bus: follow the GpuVanished runbook.",
        (Query(by("count", exporter, cards), legend(exporter)),),
        NO_EXPORTER,
        "gpus",
        width=12,
    )


def _faults(view: View) -> tuple[Panel, ...]:
    return (
        _reporting(view),
        _per_gpu(
            view,
            "Time throttled",
            "ratio",
            "The share of time at reduced clocks. When heat is the cause, check cooling; when power is, check the "
            "limit with nvidia-smi -q -d POWER.",
            lambda gpu: {"power": gpu("gpu_power_throttled", "rate"), "heat": gpu("gpu_thermal_throttled", "rate")},
            NO_COUNTER,
        ),
        _per_gpu(
            view,
            "GPU temperature",
            "celsius",
            "When one GPU runs hotter than its neighbours at the same load, check its airflow.",
            lambda gpu: {"": gpu("gpu_temperature")},
        ),
        _per_gpu(
            view,
            "XID errors",
            "count",
            "Driver-reported faults within the exporter's window, by code; without our counters file, 1 while the "
            "last code has just changed. When one appears, follow the GpuHardwareFault or GpuApplicationFault runbook.",
            lambda gpu: {
                "XID {{xid}}": gpu("gpu_xid_errors")
                .or_(call("sgn", gpu("gpu_last_xid", "stddev_over_time")))
                .on("UUID", "instance", "gpu")
            },
        ),
        _per_gpu(
            view,
            "Uncorrectable memory errors",
            "count",
            "Double-bit ECC errors since the driver loaded, and 1 for a failed row remapping. When either is above "
            "zero, drain the GPU and reset or replace it.",
            lambda gpu: {"ECC": gpu("gpu_uncorrectable_errors"), "remapping": gpu("gpu_remap_failure")},
        ),
    )
