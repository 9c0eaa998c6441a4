"""A gateway is scraped, probed, given SLOs and paged for as a target is, so the plan makes it one."""

from dataclasses import replace

from tokenpager.catalogue import Catalogue
from tokenpager.errors import suggest
from tokenpager.model import Engine, Tenants
from tokenpager.spec import SpecFile
from tokenpager.spec.gateways import TenantsSpec

_TENANT_KINDS = ("team", "key_alias")


def with_gateways_as_targets(file: SpecFile, catalogue: Catalogue) -> SpecFile:
    """Errors about such a target still name its lines under `gateways`."""
    known = [name for name, exporter in catalogue.engines.items() if exporter.kind == "gateway"]
    for name, entry in file.spec.gateways.items():
        if entry.engine not in known:
            remedy = (
                "list an engine under `targets`" if entry.engine in catalogue.engines else suggest(entry.engine, known)
            )
            raise file.document.error(
                ("gateways", name, "gateway"), f"gateway: {entry.engine} is not a known gateway; {remedy}"
            )
    lines = file.document.lines
    moved = {("targets", *key[1:]): line for key, line in lines.items() if key[:1] == ("gateways",)}
    spec = file.spec.model_copy(update={"targets": {**file.spec.targets, **file.spec.gateways}})
    return replace(file, spec=spec, document=replace(file.document, lines={**moved, **lines}))


def tenants_of(name: str, gateway: Engine, file: SpecFile) -> Tenants | None:
    entry = file.spec.gateways[name].tenants if name in file.spec.gateways else TenantsSpec()
    by = entry.by or next(iter(gateway.tenants), None)
    if not entry.enabled or not by:
        return None
    if by in _TENANT_KINDS and by not in gateway.tenants and gateway.tenants:
        problem = f"by: {gateway.title} has no label for {by}; {suggest(by, gateway.tenants)}"
        raise file.document.error(("gateways", name, "tenants", "by"), problem)
    return Tenants(gateway.tenants.get(by, by), entry.keep, hides_private=by in gateway.tenants)
