"""GPU copies and faults, from any GPU exporter of the catalogue."""

from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal

from tokenpager import names
from tokenpager.model import RecordingRule
from tokenpager.monitors.alerts.definition import Alert, Condition
from tokenpager.plan import Plan, matchers_of
from tokenpager.promql import (
    Constant,
    Selector,
    any_of,
    by,
    call,
    equals,
    one_of,
    quote,
    select,
    select_any,
)
from tokenpager.signals.query import gpu_reader

# From NVIDIA's XID catalogue: faults of the running program. Any other code is taken as the GPU's or the driver's.
APPLICATION_XIDS = ("13", "31", "43", "45", "68")
FAULT_MEMORY = "1h"
HOTTEST_CELSIUS = 88

_GPU = "GPU {{ $labels.gpu }} on {{ or $labels.Hostname $labels.instance }}"


def identity(plan: Plan) -> tuple[str, ...]:
    return (*plan.labels.group_by, "instance", *names.GPU_LABELS)


def _exporter(plan: Plan) -> tuple[str, ...]:
    return (*plan.labels.group_by, "instance")


def _copy(plan: Plan, signal: str) -> Selector:
    return select(names.copy(plan.catalogue.gpu_signals[signal].stem()))


def presence_signals(plan: Plan) -> list[str]:
    """Every reporting GPU has one of these: its temperature, or else its exporter's first signal."""
    exporters = plan.catalogue.gpu_exporters.values()
    return sorted({"gpu_temperature" if "gpu_temperature" in e.sources else next(iter(e.sources)) for e in exporters})


def any_gpu(plan: Plan) -> Selector:
    return select_any([_copy(plan, signal).name for signal in presence_signals(plan)])


def recording_rules(plan: Plan) -> Iterator[RecordingRule]:
    signals, groups = plan.catalogue.gpu_signals, plan.labels.group_by
    for exporter in plan.catalogue.gpu_exporters.values():
        reader = gpu_reader(exporter, signals, groups, plan.gpu_matchers)
        # promtool takes two rules with the same name and labels for a mistake.
        labels = {} if exporter == plan.catalogue.gpu_exporter else {names.PART: exporter.name}
        for signal in (signal for signal in signals.values() if signal.name in exporter.sources):
            yield RecordingRule(names.copy(signal.stem()), reader.gpus(signal.name, labels=identity(plan)), labels)
    for name, target in sorted(plan.spec.targets.items()):
        if target.gpus:
            theirs = (*plan.gpu_matchers, *matchers_of(target.gpus))
            found = (
                gpu_reader(exporter, signals, groups, theirs) for exporter in plan.catalogue.gpu_exporters.values()
            )
            assigned = any_of(reader.gpu_renamed(reader.present(), ("UUID",)) for reader in found)
            yield RecordingRule(names.GPU_ASSIGNED, by("group", (*groups, "UUID"), assigned), {names.TARGET: name})

    # Without our counters file there is only the last code, which never clears: a change is the event.
    last = _copy(plan, "gpu_last_xid")
    # Not `changes`: VictoriaMetrics counts a series' first sample as one.
    changed = last.above(0).and_(call("stddev_over_time", last.over(FAULT_MEMORY)).above(0))
    # The series is absent until a first error. One that came with its GPU may hold an old code.
    samples, gpu_samples = (call("count_over_time", s.over(FAULT_MEMORY)) for s in (last, any_gpu(plan)))
    first = last.above(0).and_((samples + 1).below(by("max", identity(plan), gpu_samples)))
    counted = call("max_over_time", _copy(plan, "gpu_xid_errors").over(FAULT_MEMORY)).above(0)
    yield RecordingRule(
        names.GPU_RECENT_XID,
        counted.or_(by("count_values", identity(plan), Constant(quote("xid")), changed.or_(first))),
    )
    yield RecordingRule(names.GPU_COUNT, by("count", _exporter(plan), any_gpu(plan)))


@Alert("GpuHardwareFault", "ticket", names.BOARD_GPUS, group="gpus")
def gpu_hardware_fault(plan: Plan) -> Iterator[Condition]:
    hardware = select(names.GPU_RECENT_XID, replace(one_of("xid", APPLICATION_XIDS), op="!~"))
    memory = any_of(_copy(plan, signal).above(0) for signal in ("gpu_uncorrectable_errors", "gpu_remap_failure"))
    yield Condition(
        hardware.or_(memory).on(*identity(plan)),
        for_=0,
        summary=f"{_GPU} reports a hardware or driver fault",
        value="{{ with $labels.xid }}XID {{ . }}{{ else }}uncorrectable memory errors{{ end }}",
    )


@Alert("GpuApplicationFault", "ticket", names.BOARD_GPUS, group="gpus")
def gpu_application_fault(plan: Plan) -> Iterator[Condition]:
    yield Condition(
        select(names.GPU_RECENT_XID, one_of("xid", APPLICATION_XIDS)),
        for_=0,
        summary=f"A program on {_GPU} caused a GPU fault",
        value="XID {{ $labels.xid }}",
    )


@Alert("GpuVanished", "ticket", names.BOARD_GPUS, group="gpus")
def gpu_vanished(plan: Plan) -> Iterator[Condition]:
    """The exporter leaves out a GPU that has fallen off the bus. One that was replaced keeps the count whole."""
    exporter, count = _exporter(plan), select(names.GPU_COUNT)
    seen = by("group", identity(plan), call("last_over_time", any_gpu(plan).over(FAULT_MEMORY)))
    gone = seen.unless(any_gpu(plan)).on(*exporter, "UUID")
    fewer = count.below(call("max_over_time", count.over(FAULT_MEMORY)))
    none_left = gone.unless(count).on(*exporter).and_(select("up").equal_to(1)).on(*exporter)
    yield Condition(
        gone.and_(fewer).on(*exporter).or_(none_left),
        for_=plan.timing.at_least(60, steps=2),
        summary=f"{_GPU} has vanished from its exporter",
        value="{{ with $labels.UUID }}{{ . }} is gone, while {{ end }}the exporter still answers",
    )


@Alert("GpuOverheating", "ticket", names.BOARD_GPUS, group="gpus")
def gpu_overheating(plan: Plan) -> Iterator[Condition]:
    temperature = _copy(plan, "gpu_temperature")
    throttled = call("rate", _copy(plan, "gpu_thermal_throttled").over("5m")).above(Decimal("0.1"))
    yield Condition(
        temperature.above(HOTTEST_CELSIUS).or_(temperature.and_(throttled)),
        for_=600,
        summary=f"{_GPU} is too hot to run at full speed",
        value="{{ $value }} C",
    )


@Alert("GpuMetricsMissing", "ticket", names.BOARD_GPUS, group="gpus")
def gpu_metrics_missing(plan: Plan) -> Iterator[Condition]:
    if plan.expects_gpus:
        down = by("group", ("instance",), select("up", equals("job", names.GPU_JOB)).equal_to(0))
        yield Condition(
            down.or_(call("absent", any_gpu(plan))).on(),
            for_=600,
            summary="GPU metrics are missing{{ with $labels.instance }} from {{ . }}{{ end }}",
            value="GPU faults would go unseen",
        )
