"""The services that every stack has: Prometheus, Alertmanager, Grafana and the probe."""

import posixpath

from tokenpager.plan import Plan
from tokenpager.render import alertmanager, prometheus, provisioning
from tokenpager.render.compose import images, probe_image
from tokenpager.render.compose.reloading import reloading
from tokenpager.render.compose.syntax import (
    Interpolated,
    Service,
    from_bundle,
    healthcheck,
    published,
    python_get,
    shell,
    volume,
)
from tokenpager.render.layout import (
    ALERTMANAGER_CONFIG,
    BOARDS,
    DOCKER_HOST,
    GRAFANA_PROVISIONING,
    PROBE_SPEC,
    PROMETHEUS_CONFIG,
    Layout,
    port_of,
)
from tokenpager.render.services import notices

_GRAFANA_PORT = 3000
_UNPRIVILEGED = {"cap_drop": ["ALL"], "security_opt": ["no-new-privileges:true"]}
# Docker Desktop knows this name by itself; Docker on Linux does not.
_REACHES_HOST = {"extra_hosts": [f"{DOCKER_HOST}:host-gateway"]}


def has_probe(plan: Plan) -> bool:
    return any(target.probed for target in plan.targets)


def services(plan: Plan, layout: Layout) -> dict[str, Service]:
    """None waits for an engine: one that never comes up is what they are there to report."""
    found = {
        "prometheus": _prometheus(plan, layout) | _REACHES_HOST,
        "alertmanager": _alertmanager(plan, layout) | _REACHES_HOST,
        "grafana": _grafana(plan, layout),
        **({"probe": _probe(plan, layout) | _REACHES_HOST} if has_probe(plan) else {}),
    }
    return {name: service | _UNPRIVILEGED for name, service in found.items()}


def _wget(port: int, path: str) -> list[str]:
    """BusyBox's, which all three images have."""
    return ["wget", "-q", "-Y", "off", "-O", "/dev/null", f"http://127.0.0.1:{port}{path}"]


def _prometheus(plan: Plan, layout: Layout) -> Service:
    port = port_of(layout.prometheus)
    return {
        "image": images.PROMETHEUS,
        "entrypoint": [*reloading(layout, PROMETHEUS_CONFIG, "alerts"), "/bin/prometheus"],
        "command": prometheus.flags(plan, layout, "/prometheus"),
        "ports": published("PROMETHEUS_BIND", plan.spec.stack.ports.prometheus, port),
        "volumes": [from_bundle(PROMETHEUS_CONFIG), from_bundle("alerts"), volume("prometheus", "/prometheus")],
        # It is not ready until it has replayed its write-ahead log.
        "healthcheck": healthcheck(_wget(port, "/-/ready"), start_period="5m"),
        "stop_grace_period": "1m",
    }


def _alertmanager(plan: Plan, layout: Layout) -> Service:
    port, said = port_of(layout.alertmanager), "\n".join(f"tokenpager: {notice}" for notice in notices(plan))
    announce = shell('printf "%s\\n" "$1" >&2; shift; exec "$@"', said) if said else []
    return {
        "image": images.ALERTMANAGER,
        "entrypoint": [*announce, *reloading(layout, ALERTMANAGER_CONFIG), "/bin/alertmanager"],
        "command": alertmanager.flags(plan, layout, "/alertmanager"),
        # It reads some secrets relative to its configuration, and others relative to where it runs.
        "working_dir": layout.path(posixpath.dirname(ALERTMANAGER_CONFIG)),
        "ports": published("ALERTMANAGER_BIND", plan.spec.stack.ports.alertmanager, port),
        "volumes": [from_bundle(ALERTMANAGER_CONFIG), volume("alertmanager", "/alertmanager")],
        "healthcheck": healthcheck(_wget(port, "/-/ready")),
    }


def _grafana(plan: Plan, layout: Layout) -> Service:
    allow_admin = f'[ -z "${provisioning.ADMIN_PASSWORD}" ] || export {provisioning.NO_ADMIN}=false; exec "$@"'
    password = {provisioning.ADMIN_PASSWORD: Interpolated("${GRAFANA_ADMIN_PASSWORD:-}")}
    return {
        "image": images.GRAFANA,
        "entrypoint": shell(allow_admin, "/run.sh"),
        "environment": provisioning.environment(layout) | password,
        "ports": published("GRAFANA_BIND", plan.spec.stack.ports.grafana, _GRAFANA_PORT),
        "volumes": [from_bundle(GRAFANA_PROVISIONING), from_bundle(BOARDS), volume("grafana", "/var/lib/grafana")],
        "healthcheck": healthcheck(_wget(_GRAFANA_PORT, "/api/health"), start_period="3m"),
    }


def _probe(plan: Plan, layout: Layout) -> Service:
    port, image = port_of(layout.probe), plan.spec.probe.image
    return {
        "build": probe_image.build(plan),
        # Without a name to pull, build at every start: the cache makes it quick, and an upgrade takes effect.
        **({"image": image} if image else {"pull_policy": "build"}),
        "entrypoint": [*reloading(layout, PROBE_SPEC), "tokenpager"],
        "command": ["probe", "--spec", layout.path(PROBE_SPEC), "--listen", layout.listen(layout.probe)],
        "ports": published("PROBE_BIND", plan.spec.stack.ports.probe, port),
        "volumes": [from_bundle(PROBE_SPEC)],
        "healthcheck": healthcheck(python_get(port)),
    }
