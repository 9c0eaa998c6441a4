"""What would make an `autoscale` block do nothing, or harm."""

from collections.abc import Iterator

from tokenpager.catalogue import Catalogue
from tokenpager.errors import suggest
from tokenpager.spec import SpecFile
from tokenpager.spec.autoscale import Autoscale
from tokenpager.spec.schema import Spec
from tokenpager.spec.targets import TargetSpec


def namespace_of(target: TargetSpec, block: Autoscale) -> str | None:
    listed = (target.selector or {}).get("namespace", [])
    return block.namespace or (listed[0] if len(listed) == 1 else None)


def prometheus_url_of(spec: Spec, block: Autoscale) -> str | None:
    in_cluster = spec.kubernetes.prometheus_url if spec.kubernetes else None
    return block.prometheus_url or in_cluster or (spec.prometheus.url if spec.prometheus else None)


def check_autoscaling(file: SpecFile, catalogue: Catalogue) -> None:
    owners: dict[tuple[str | None, str, str], str] = {}
    for name, target in file.spec.targets.items():
        if not (block := target.autoscale):
            continue
        problems = list(_problems(file.spec, target, block, catalogue))
        if (owner := owners.setdefault((namespace_of(target, block), block.kind, block.workload), name)) != name:
            problems.append(("workload", f"target {owner} scales it already, and KEDA allows only one; keep one"))
        for key, problem in problems:
            place = ("targets", name, "autoscale", *filter(None, [key]))
            raise file.document.error(place, f"{place[-1]}: {problem}")


def _problems(spec: Spec, target: TargetSpec, block: Autoscale, catalogue: Catalogue) -> Iterator[tuple[str, str]]:
    engine = catalogue.engines[target.engine]
    if not target.selector:
        yield "", "new replicas would not be scraped; find this target by a `selector`, or remove the block"
    for signal in ("e2e_latency", "running"):
        if signal not in engine.sources:
            yield (
                "",
                f"demand needs {signal}, which {engine.name} lacks ({engine.why_lacking(signal)}); remove the block",
            )
    if not target.min_replicas:
        yield "", "with no replica, nothing would report demand and none would start; set min_replicas to 1 or more"
    if block.max_replicas < target.min_replicas:
        yield "max_replicas", f"{block.max_replicas} is below min_replicas, {target.min_replicas}; raise it"
    if not namespace_of(target, block):
        yield "", "add `namespace`, as the selector does not name a single one"
    if not prometheus_url_of(spec, block):
        yield "", "add `prometheus_url`, the address at which KEDA reaches Prometheus"
    for label in sorted(block.group.keys() - set(spec.labels.group_by)):
        remedy = suggest(label, spec.labels.group_by) if spec.labels.group_by else "remove it"
        yield "group", f"{label} is not in labels.group_by; {remedy}"
    store = spec.prometheus
    has_login = store and (store.basic_auth or store.authorization or store.tls_config.cert_file)
    if has_login and not block.authentication and not block.prometheus_url:
        yield "", "Prometheus needs a login; name a KEDA TriggerAuthentication under `authentication`"
