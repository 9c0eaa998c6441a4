"""What would keep the stack from starting, as errors in the spec."""

from tokenpager.document import Key
from tokenpager.plan import Plan
from tokenpager.render.compose.secrets import COPIER
from tokenpager.render.layout import GPU_EXPORTER, Layout, published_port, service_name

_RESERVED = ("prometheus", "alertmanager", "grafana", "probe", "localhost", GPU_EXPORTER, COPIER)


def check_stack(plan: Plan, layout: Layout) -> None:
    served = [name for name, entry in plan.spec.targets.items() if entry.serve]
    _check_names(plan, served)
    _check_ports(plan, served)
    _check_addresses(plan, layout)


def _check_names(plan: Plan, served: list[str]) -> None:
    owners = dict.fromkeys(_RESERVED, "the stack's own")
    for name in served:
        service = service_name(name)
        if service in owners:
            problem = f"its compose service would be {service}, which is {owners[service]}"
            raise plan.document.error(("targets", name), f"{name}: {problem}; rename the target")
        owners[service] = f"target {name}'s"


def _check_ports(plan: Plan, served: list[str]) -> None:
    claims: list[tuple[Key, str, int]] = [
        (("stack", "ports", name), name, port) for name, port in plan.spec.stack.ports
    ]
    claims += [(("targets", name, "serve", "port"), f"target {name}", published_port(plan, name)) for name in served]
    owners: dict[int, str] = {}
    # Defaults first, so that the blame falls on a line that is written down.
    for key, owner, port in sorted(claims, key=lambda claim: claim[0] in plan.document.lines):
        if owners.setdefault(port, owner) != owner:
            setting = ".".join(map(str, key))
            raise plan.document.error(key, f"port {port} is {owners[port]}'s too; set {setting} to a free one")


def _check_addresses(plan: Plan, layout: Layout) -> None:
    """Two spellings of this host are one address from inside a container."""
    owners = {f"http://{address}": name for name, address in layout.engines.items()}
    for name in (target.name for target in plan.scraped_targets):
        for url in plan.spec.targets[name].urls or ():
            if (address := layout.url(url)) in owners:
                problem = f"{url} is a server that target {owners[address]} already has"
                raise plan.document.error(("targets", name, "urls"), f"urls: {problem}; list it once")
            owners[address] = name
