"""Which SLOs each target has, with thresholds checked against its bucket edges."""

from dataclasses import replace
from decimal import Decimal, InvalidOperation

from tokenpager import units
from tokenpager.catalogue import Catalogue
from tokenpager.document import Key
from tokenpager.errors import suggest
from tokenpager.model import Engine, Signal, Slo
from tokenpager.spec import SpecFile
from tokenpager.spec.schema import SloSpec

DEFAULTS = {
    "queue": {"signal": "queue_time", "under": "2s", "objective": "99%"},
    "first_token": {"signal": "time_to_first_token", "under": "10s", "objective": "99%"},
}
GATEWAY_DEFAULTS = {"availability": {"signal": "errors", "objective": "99.5%"}}
SYNTHETIC_DEFAULTS = {
    "synthetic_availability": {"signal": "errors", "objective": "99%"},
    "synthetic_first_token": DEFAULTS["first_token"],
}
_PER_SECOND = {"seconds": 1, "milliseconds": 1000}


def check_slo_references(file: SpecFile, catalogue: Catalogue) -> None:
    for name, entry in file.spec.slos.items():
        if entry.signal not in catalogue.signals:
            remedy = suggest(entry.signal, catalogue.signals)
            raise file.document.error(("slos", name, "signal"), f"signal: {entry.signal} is unknown; {remedy}")
        for index, target in enumerate(entry.targets or ()):
            if target not in file.spec.targets:
                remedy = suggest(target, file.spec.targets)
                raise file.document.error(("slos", name, "targets", index), f"targets: {target} is unknown; {remedy}")


def slos_of(target: str, engine: Engine, file: SpecFile, catalogue: Catalogue, notes: list[str]) -> tuple[Slo, ...]:
    spec = file.spec
    own = {
        name: _checked_slo(name, entry, engine, file, catalogue.signals[entry.signal], notes)
        for name, entry in sorted(spec.slos.items())
        if (target in entry.targets if entry.targets else target not in spec.gateways)
    }
    # SLOs that name no target are the engines', and leave a gateway its default.
    stated = own if target in spec.gateways else spec.slos
    keeps_defaults = not stated if spec.default_slos is None else spec.default_slos
    defaults = []
    offered = {"gateway": GATEWAY_DEFAULTS, "synthetic": SYNTHETIC_DEFAULTS}.get(engine.kind, DEFAULTS)
    for name in (name for name in offered if name not in own):
        entry = SloSpec.model_validate(offered[name])
        signal = catalogue.signals[entry.signal]
        if not (reason := _unsupported(entry, engine, signal, spec.targets[target].task)):
            defaults.append(_slo(name, entry, signal, units.parse_duration(entry.under) if entry.under else None))
        elif keeps_defaults:
            notes.append(f"target {target} gets no default SLO on {signal.name}: {reason}")
    slos = (*(defaults if keeps_defaults else ()), *own.values())
    if not slos:
        remedy = ": add `default_slos: true` to keep the defaults beside your own SLOs" if defaults else ""
        notes.append(f"target {target} has no SLO, so it has no error budget and no burn-rate alert{remedy}")
    return tuple(map(_of_synthetic_requests, slos)) if engine.kind == "synthetic" else slos


def _of_synthetic_requests(slo: Slo) -> Slo:
    return replace(slo, description=slo.description.replace(" of ", " of synthetic ", 1))


def _unsupported(default: SloSpec, engine: Engine, signal: Signal, task: str) -> str | None:
    if signal.name not in engine.sources:
        return engine.why_lacking(signal.name)
    if signal.name == "time_to_first_token" and task == "embed":
        return "an embedding has no first token"
    if default.under and units.parse_duration(default.under) not in _edges(engine, signal):
        return f"{default.under} is not one of its bucket edges"
    return None


def _checked_slo(name: str, entry: SloSpec, engine: Engine, file: SpecFile, signal: Signal, notes: list[str]) -> Slo:
    key: Key = ("slos", name)
    for needed in filter(None, (signal.name, signal.share_of)):
        if needed not in engine.sources:
            raise file.document.error(
                (*key, "signal"),
                f"signal: {engine.name} lacks {needed} ({engine.why_lacking(needed)}); "
                "choose another signal, or leave that engine out of the SLO's targets",
            )
    if signal.type == "histogram":
        try:
            threshold = _threshold(entry, engine, signal)
        except ValueError as error:
            raise file.document.error((*key, "under"), f"under: {error}") from None
        if threshold != _amount(entry.under, signal):
            notes.append(f"SLO {name}: {entry.under} is rounded down to {_written(threshold, signal)} on {engine.name}")
        return _slo(name, entry, signal, threshold)
    if not signal.share_of or not (signal.custom or signal.name == "errors"):
        raise file.document.error(
            (*key, "signal"),
            f"signal: {signal.name} is a {signal.type}, which cannot tell good requests from bad; "
            "use a histogram, errors, or your own counter of bad events with share_of",
        )
    if entry.under is not None:
        raise file.document.error((*key, "under"), f"under: every event of {signal.name} is bad; remove under")
    return _slo(name, entry, signal, None)


def _threshold(entry: SloSpec, engine: Engine, signal: Signal) -> Decimal:
    if entry.under is None:
        raise ValueError(f"required for the histogram {signal.name}; add it")
    wanted, edges = _amount(entry.under, signal), _edges(engine, signal)
    if not edges:
        raise ValueError(f"the bucket edges of {signal.name} on {engine.name} are unknown; list them under buckets")
    lower = [edge for edge in edges if edge <= wanted][-1:]
    if lower and (lower[0] == wanted or entry.round):
        return lower[0]
    nearest = ", ".join(_written(edge, signal) for edge in lower + [edge for edge in edges if edge > wanted][:1])
    remedy = "Use one of those, or add `round: down`" if lower else "Use that"
    raise ValueError(
        f"{entry.under} is not a bucket edge of {signal.name} on {engine.name}; nearest: {nearest}. {remedy}"
    )


def _edges(engine: Engine, signal: Signal) -> tuple[Decimal, ...]:
    return next((source.layouts[0] for source in engine.sources[signal.name] if source.layouts), ())


def _amount(text: str | None, signal: Signal) -> Decimal:
    if signal.unit in _PER_SECOND:
        return units.parse_duration(text) * _PER_SECOND[signal.unit]
    try:
        if (amount := Decimal(str(text))).is_finite():
            return amount
    except InvalidOperation:
        pass
    raise ValueError(f"{text} is not a number of {signal.unit}; write a plain number, such as 100")


def _written(amount: Decimal, signal: Signal) -> str:
    if signal.unit not in _PER_SECOND:
        return units.number(amount)
    seconds = amount / _PER_SECOND[signal.unit]
    return f"{units.number(seconds)}s" if seconds >= 1 else units.duration(seconds)


def _slo(name: str, entry: SloSpec, signal: Signal, threshold: Decimal | None) -> Slo:
    subject = signal.name.replace("_", " ")
    promise = f"requests without {subject}" if threshold is None else f"{subject} under {_written(threshold, signal)}"
    return Slo(name, signal, threshold, entry.objective, entry.period, f"{units.percent(entry.objective)} of {promise}")


def proposed_slo(
    name: str, signal: Signal, threshold: Decimal | None, objective: Decimal
) -> tuple[Slo, dict[str, str]]:
    """An SLO that no spec holds yet, and the entry that would give it."""
    under = {} if threshold is None else {"under": _written(threshold, signal)}
    entry = {"signal": signal.name, **under, "objective": units.percent(objective)}
    return _slo(name, SloSpec.model_validate(entry), signal, threshold), entry


def is_known_edge(edge: Decimal, engine: Engine, signal: Signal) -> bool:
    return edge in _edges(engine, signal)
