"""docker-compose.yml, and every file that it mounts or builds from."""

from typing import Any

from tokenpager.plan import Plan
from tokenpager.render.compose import gpu_exporter, monitoring, probe_image, secrets
from tokenpager.render.compose.checks import check_stack
from tokenpager.render.compose.inference import engine_services
from tokenpager.render.compose.syntax import escaped
from tokenpager.render.layout import GPU_EXPORTER, Layout, compose_layout
from tokenpager.render.services import service_files
from tokenpager.render.yamltext import dump

_EVERY_SERVICE = {
    "restart": "unless-stopped",
    "logging": {"driver": "json-file", "options": {"max-size": "20m", "max-file": "3"}},
}


def files(plan: Plan) -> dict[str, str]:
    layout = compose_layout(plan)
    check_stack(plan, layout)
    return {
        "docker-compose.yml": dump(escaped(_project(plan, layout))),
        gpu_exporter.COUNTERS: gpu_exporter.counters(),
        **service_files(plan, layout),
        **(probe_image.files(plan) if monitoring.has_probe(plan) else {}),
    }


def _project(plan: Plan, layout: Layout) -> dict[str, Any]:
    services = engine_services(plan, layout)
    if layout.gpu_exporter:
        services[GPU_EXPORTER] = gpu_exporter.service(plan, layout)
    services |= monitoring.services(plan, layout)
    services = secrets.with_copies({name: service | _EVERY_SERVICE for name, service in services.items()}, plan)
    mounts = (mount for service in services.values() for mount in service.get("volumes", ()))
    volumes = sorted({mount["source"] for mount in mounts if mount["type"] == "volume"})
    return {"services": services, "volumes": {name: {} for name in volumes}}
