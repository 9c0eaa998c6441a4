"""What a target whose servers have no metrics must say, and what it cannot have."""

import math
from collections.abc import Iterator, Sequence

from tokenpager.catalogue import Catalogue
from tokenpager.document import Key
from tokenpager.model import Target
from tokenpager.spec import SpecFile
from tokenpager.spec.schema import DAY, Spec
from tokenpager.spec.targets import TargetProbe, TargetSpec
from tokenpager.units import duration

# A page needs a few of these, so the cap must leave room for them.
FEWEST_RETRIES = 10
# A burn-rate page needs ten bad checks within six hours, and one within the last half hour.
_SLOWEST_FOR_PAGES = 1800
_OF_SYNTHETIC = ("every", "daily_cap")
_OF_SCRAPED = ("url", "port", "quiet")


def check_synthetic(file: SpecFile, catalogue: Catalogue) -> None:
    for name, entry in file.spec.targets.items():
        is_synthetic = catalogue.engines[entry.engine].kind == "synthetic"
        for key, problem in _problems(entry) if is_synthetic else _misplaced(entry):
            raise file.document.error(("targets", name, *key), f"{key[-1]}: {problem}")


def _changed(entry: TargetSpec, keys: Sequence[str]) -> list[str]:
    return [key for key in keys if getattr(entry.probe_settings, key) != getattr(TargetProbe(), key)]


def _misplaced(entry: TargetSpec) -> Iterator[tuple[Key, str]]:
    for key in _changed(entry, _OF_SYNTHETIC):
        yield ("probe", key), "only for `engine: openai` or `ollama`; probe.quiet spaces out this target's requests"


def _problems(entry: TargetSpec) -> Iterator[tuple[Key, str]]:
    probe, kind = entry.probe_settings, f"`engine: {entry.engine}`"
    if not entry.urls:
        yield ("selector" if entry.selector else "serve",), f"{kind} is watched only by its address; give urls instead"
    if not entry.model:
        yield ("engine",), f"{entry.engine} needs to know which model to ask for; add `model`"
    if not probe.enabled:
        yield ("probe",), f"{kind} is watched by the probe alone; remove this, or the whole target"
    if entry.role:
        yield ("role",), f"{kind} must answer requests by itself; remove it"
    if entry.autoscale:
        yield ("autoscale",), f"{kind} does not tell how many requests it serves; remove it"
    for key in _changed(entry, _OF_SCRAPED):
        yield ("probe", key), f"{kind} is asked at its urls, once in each probe.every; remove it"
    if probe.daily_cap < (needed := math.ceil(DAY / probe.every) + FEWEST_RETRIES):
        yield (
            ("probe", "daily_cap" if _changed(entry, ["daily_cap"]) else "every"),
            f"a check every {duration(probe.every)} and its retries need {needed} requests a day, and daily_cap is "
            f"{probe.daily_cap}; raise one of the two",
        )


def synthetic_notes(spec: Spec, targets: Sequence[Target]) -> Iterator[str]:
    for target in (target for target in targets if target.is_synthetic):
        probe = spec.targets[target.name].probe_settings
        yield (
            f"target {target.name} has no metrics, so it gets a synthetic request every {duration(probe.every)}, and "
            f"at most {probe.daily_cap} a day for each URL; these may be billed"
            if target.engine.api.dialect == "openai"
            else f"target {target.name} has no metrics, so it gets a synthetic request only while its model is in use"
        )
        if target.slos and probe.every > _SLOWEST_FOR_PAGES:
            yield (
                f"target {target.name} is checked too seldom for SloBurnFast, so slow answers raise only a ticket: "
                f"set `probe.every` to {duration(_SLOWEST_FOR_PAGES)} or less"
            )
