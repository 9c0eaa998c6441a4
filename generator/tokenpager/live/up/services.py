"""What to run for a spec on this host, checked before anything starts."""

import os
import sys
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

from tokenpager.catalogue.launch import Launch
from tokenpager.clients.http import read_secret
from tokenpager.document import Key
from tokenpager.errors import UserError, suggest
from tokenpager.live.up import programs
from tokenpager.live.up.ports import obstacle
from tokenpager.plan import Plan
from tokenpager.render import alertmanager, prometheus, provisioning
from tokenpager.render.compose.secrets import files_by_service
from tokenpager.render.engines import engine_command, gpu_indices
from tokenpager.render.layout import PROBE_SPEC, Layout, port_of, published_port
from tokenpager.spec.passthrough import walk

LOOPBACK = "127.0.0.1"
GPUS, VIEW = "gpu exporter", "dashboards (view)"  # no target can have these names


@dataclass(frozen=True)
class Service:
    name: str
    role: Literal["monitor", "engine", "exporter", "viewer"]
    command: tuple[str, ...]
    address: str
    ready_path: str
    env: Mapping[str, str] = field(default_factory=dict, repr=False)
    hint: str | None = None  # a likely reason if it does not start
    reloads: str | None = None  # if it rereads its files on SIGHUP: the prefix of the metrics that tell of that
    launch: Launch = field(default_factory=Launch, compare=False)

    @property
    def url(self) -> str:
        return f"http://{self.address}"


@dataclass(frozen=True)
class HostLayout(Layout):
    grafana: str = ""
    public: frozenset[str] = frozenset()  # the addresses whose programs listen on every interface

    def listen(self, address: str) -> str:
        return f"0.0.0.0:{port_of(address)}" if address in self.public else address


def host_layout(plan: Plan, root: Path, bundle: Path, public: Collection[str] = ()) -> HostLayout:
    own = {name: f"{LOOPBACK}:{port}" for name, port in plan.spec.stack.ports}
    served = [name for name, entry in sorted(plan.spec.targets.items()) if entry.serve]
    engines = {name: f"{LOOPBACK}:{published_port(plan, name)}" for name in served}
    addresses = own | engines
    for name in sorted(set(public) - set(addresses)):
        raise UserError(f"--public {name}: nothing of that name runs; {suggest(name, addresses)}")
    return HostLayout(
        bundle=str(bundle),
        prometheus=own["prometheus"],
        alertmanager=own["alertmanager"],
        probe=own["probe"],
        engines=engines,
        user_files=root,
        grafana=own["grafana"],
        public=frozenset(addresses[name] for name in public),
    )


def services_of(
    plan: Plan, layout: HostLayout, data: Path, grafana: list[str] | None, running: Mapping[str, str] | None = None
) -> list[Service]:
    """Reports every missing program, missing file and busy port at once. `running` has the addresses that we hold."""
    makers: list[tuple[Callable[..., Service], str, Key]] = [
        (_alertmanager, layout.alertmanager, ("stack", "ports", "alertmanager")),
        (_prometheus, layout.prometheus, ("stack", "ports", "prometheus")),
    ]
    if any(target.probed for target in plan.targets):
        makers.append((_probe, layout.probe, ("stack", "ports", "probe")))
    if layout.gpu_exporter:
        makers.append((_gpu_exporter, layout.gpu_exporter, ("gpus", "urls")))
    if grafana:
        makers.append((partial(_grafana, grafana), layout.grafana, ("stack", "ports", "grafana")))
    makers += [(partial(_engine, name), at, ("targets", name, "serve", "port")) for name, at in layout.engines.items()]

    services, problems = [], list(_missing_files(plan, layout))
    for make, address, port_key in makers:
        try:
            services.append(make(plan, layout, data))
        except UserError as error:
            problems.append(str(error))
        if address in (running or {}).values():
            continue
        if reason := port_obstacle(layout, address):
            fix = f"set `{'.'.join(map(str, port_key))}` to a free one"
            problems.append(f"{plan.document.place(port_key)}: {reason} {fix}")
    if problems:
        raise UserError("\n".join(problems))
    return services


def _missing_files(plan: Plan, layout: Layout) -> Iterator[str]:
    """Alertmanager opens a secret only when it pages, which is too late to learn that it cannot."""
    written = {value: key for key, value in walk(plan.spec.normalised()) if isinstance(value, str)}
    for name in sorted({name for names in files_by_service(plan).values() for name in names}):
        if not (Path(path := layout.file(name)).is_file() and os.access(path, os.R_OK)):
            place = plan.document.place(written.get(name, ()))
            yield f"{place}: {path} is missing or unreadable; create it, or correct its path"


def _prometheus(plan: Plan, layout: HostLayout, data: Path) -> Service:
    program = programs.monitoring_program("prometheus")
    flags = [*prometheus.flags(plan, layout, str(data / "prometheus")), *programs.prometheus_ui_flags(program)]
    return Service("prometheus", "monitor", (program, *flags), layout.prometheus, "/-/ready", reloads="prometheus")


def _alertmanager(plan: Plan, layout: HostLayout, data: Path) -> Service:
    program = programs.monitoring_program("alertmanager")
    flags = alertmanager.flags(plan, layout, str(data / "alertmanager"))
    hint = alertmanager.version_notice(plan)
    return Service(
        "alertmanager", "monitor", (program, *flags), layout.alertmanager, "/-/ready", hint=hint, reloads="alertmanager"
    )


def _probe(plan: Plan, layout: HostLayout, data: Path) -> Service:
    options = ("--spec", layout.path(PROBE_SPEC), "--listen", layout.listen(layout.probe))
    command = (sys.executable, "-P", "-m", "tokenpager", "probe", *options)
    return Service("probe", "monitor", command, layout.probe, "/health", reloads="tokenpager_probe")


def _gpu_exporter(plan: Plan, layout: HostLayout, data: Path) -> Service:
    command = (sys.executable, "-P", "-m", "tokenpager.live.up.nvml", str(layout.gpu_exporter))
    return Service(GPUS, "exporter", command, str(layout.gpu_exporter), "/metrics")


def _grafana(command: list[str], plan: Plan, layout: HostLayout, data: Path) -> Service:
    host, _, port = layout.listen(layout.grafana).rpartition(":")
    env = provisioning.environment(layout, os.environ.get("GRAFANA_ADMIN_PASSWORD")) | {
        "GF_SERVER_HTTP_ADDR": host,
        "GF_SERVER_HTTP_PORT": port,
        "GF_PATHS_DATA": str(data / "grafana"),
        "GF_PATHS_LOGS": str(data / "grafana/log"),
        "GF_PATHS_PLUGINS": str(data / "grafana/plugins"),
        "GF_LOG_MODE": "console",
    }
    return Service("grafana", "viewer", tuple(command), layout.grafana, "/api/health", env)


def view_service(plan: Plan, layout: HostLayout) -> Service:
    """Stands in for Grafana, on its port. It reads the bundle's boards for each page, so it needs no reload."""
    options = ["--dashboards", layout.path("dashboards/recorded"), "--prometheus", f"http://{layout.prometheus}"]
    if linked := urlsplit(plan.spec.alerting.grafana_url or "").hostname:
        options += ["--allow-host", linked]
    command = (sys.executable, "-P", "-m", "tokenpager", "view", *options, "--listen", layout.listen(layout.grafana))
    return Service(VIEW, "viewer", command, layout.grafana, "/api/health")


def port_obstacle(layout: HostLayout, address: str) -> str | None:
    """Why we cannot listen there, as the start of a sentence that the fix completes."""
    reason = obstacle(layout.listen(address).rpartition(":")[0], port_of(address))
    return reason and f"port {port_of(address)} {reason}"


def _engine(name: str, plan: Plan, layout: HostLayout, data: Path) -> Service:
    engine, gpus = engine_command(plan, layout, name), gpu_indices(plan)
    program = programs.engine_program(engine.launch, on_cpu=name not in gpus)
    secrets = {variable: read_secret(Path(path)) for variable, path in engine.secret_env.items()}
    env = {**_own_gpus(name, gpus), **engine.env, **secrets}
    return Service(
        name,
        "engine",
        (*program, *engine.arguments),
        layout.engines[name],
        engine.launch.health_path,
        env,
        launch=engine.launch,
    )


def _own_gpus(name: str, indices: Mapping[str, range]) -> dict[str, str]:
    """Several engines share out the GPUs that we were given, by Slurm for one."""
    if name not in indices or len(indices) == 1:
        return {}
    needed = sum(map(len, indices.values()))
    given = os.environ.get("CUDA_VISIBLE_DEVICES")
    visible = list(map(str, range(needed))) if given is None else given.replace(",", " ").split()
    if indices[name][-1] >= len(visible):
        problem = f"the targets need {needed} GPUs, and CUDA_VISIBLE_DEVICES lists {len(visible)}"
        raise UserError(f"{name}: {problem}; lower `serve.gpus`, or list more")
    return {"CUDA_VISIBLE_DEVICES": ",".join(visible[index] for index in indices[name])}
