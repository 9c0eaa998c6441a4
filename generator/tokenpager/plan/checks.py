"""What a spec's sections must agree on, with each other and with the catalogue."""

from tokenpager import names
from tokenpager.catalogue import Catalogue
from tokenpager.catalogue.schema import SignalEntry, source_problem
from tokenpager.document import Key
from tokenpager.errors import suggest
from tokenpager.plan.policy import alerting_sections
from tokenpager.spec import SpecFile


def check_signals(file: SpecFile, built_in: Catalogue) -> None:
    for name, entry in file.spec.signals.items():
        for key, problem in _signal_problems(name, entry, file, built_in):
            raise file.document.error(("signals", name, *key), f"{key[-1] if key else name}: {problem}")


def _signal_problems(name: str, entry: SignalEntry, file: SpecFile, built_in: Catalogue) -> list[tuple[Key, str]]:
    known = built_in.signals.get(name)
    kind = known.type if known else entry.type
    problems: list[tuple[Key, str]] = []
    if name in built_in.gpu_signals:
        problems.append(((), "this is the name of a GPU signal; choose another"))
    if not known and not (entry.type and entry.sources):
        problems.append(((), "a new signal needs a type (counter, gauge or histogram) and sources; add them"))
    if known and entry.type not in (None, known.type):
        problems.append((("type",), f"{name} is a {known.type}; remove type, or give your signal its own name"))
    if entry.share_of:
        whole = built_in.signals.get(entry.share_of) or file.spec.signals.get(entry.share_of)
        if kind != "counter" or whole is None or whole.type != "counter" or entry.share_of == name:
            problems.append((("share_of",), "must join two different counter signals; check both names and types"))
    if entry.breakdown in names.RESERVED_LABELS:
        problems.append((("breakdown",), f"the label {entry.breakdown} already has another job; choose another"))
    for engine, sources in entry.sources.items():
        if engine not in built_in.engines:
            problems.append((("sources", engine), f"unknown engine; {suggest(engine, built_in.engines)}"))
        for index, source in enumerate(sources):
            if problem := source_problem(source, kind):
                problems.append((("sources", engine, index, "metric"), problem))
    return problems


def check_targets(file: SpecFile, catalogue: Catalogue) -> None:
    error = file.document.error
    folded: dict[str, str] = {}
    owners: dict[str, str] = {}
    for name, target in file.spec.targets.items():
        key = ("targets", name)
        if folded.setdefault(name.lower(), name) != name:
            raise error(key, f"{name}: differs from {folded[name.lower()]} only in letter case; rename one")
        if name.lower().startswith("tokenpager-"):
            raise error(key, f"{name}: names that start with tokenpager- are the stack's own; rename it")
        if target.engine in catalogue.gpu_exporters and target.engine not in catalogue.engines:
            raise error((*key, "engine"), f"engine: {target.engine} is a GPU exporter; give its address under `gpus`")
        if target.engine not in catalogue.engines:
            remedy = suggest(target.engine, [*catalogue.engines, *catalogue.synthetic])
            raise error((*key, "engine"), f"engine: {target.engine} is unknown; {remedy}")
        histograms = [s for s in catalogue.engines[target.engine].sources if catalogue.signals[s].type == "histogram"]
        for signal in target.buckets:
            if signal not in histograms:
                problem = f"buckets: {signal} is not a histogram signal of {target.engine}"
                raise error((*key, "buckets", signal), f"{problem}; {suggest(signal, histograms)}")
        # One server with no metrics may be a target for each of its models.
        for url in target.urls or () if catalogue.engines[target.engine].kind != "synthetic" else ():
            if owners.setdefault(url, name) != name:
                raise error((*key, "urls"), f"urls: {url} is also in target {owners[url]}; keep it in one")
        for label in sorted(set(target.labels) & {*names.RESERVED_LABELS, "job", "instance", file.spec.labels.replica}):
            raise error((*key, "labels", label), f"{label}: this label already has another job; choose another")


def check_alerts(file: SpecFile) -> None:
    spec, error = file.spec, file.document.error
    known = names.runbooks()
    taken = {*names.RESERVED_LABELS, spec.labels.model, spec.labels.replica, *spec.labels.group_by}
    for key, section in alerting_sections(spec):
        for name in (name for name in section.alerts if name not in known):
            raise error((*key, "alerts", name), f"{name}: unknown alert; {suggest(name, known)}")
        for label in sorted(taken & set(section.alerting.labels)):
            problem = f"{label}: alerts already carry this label; choose another"
            raise error((*key, "alerting", "labels", label), problem)
    severity = spec.alerting.severity
    if len({severity.page, severity.ticket, severity.none}) < 3:
        raise error(("alerting", "severity"), "severity: routing tells page, ticket and none apart by it; vary them")
