"""The whole stack as our children, with its bundle, data and logs in one folder."""

import fcntl
import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

from tokenpager import bundle, output
from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import UserError
from tokenpager.live.up import programs
from tokenpager.live.up.children import stop
from tokenpager.live.up.nvml import why_no_gpus
from tokenpager.live.up.ports import free_port
from tokenpager.live.up.services import GPUS, LOOPBACK, Service, host_layout, port_obstacle, services_of, view_service
from tokenpager.live.up.supervisor import Supervised
from tokenpager.plan import Plan
from tokenpager.render import grafana as boards
from tokenpager.render import rules, runbooks
from tokenpager.render.compose.checks import check_stack
from tokenpager.render.engines import gpu_indices
from tokenpager.render.layout import is_on_this_host
from tokenpager.render.services import notices, service_files

STATE_FOLDER = ".tokenpager"
GPUS_PORT = 9478  # or any, when it is taken


@dataclass(frozen=True)
class Setup:
    """What one version of the spec needs on this host."""

    plan: Plan
    files: dict[str, str]
    services: list[Service]
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Host:
    """What stays the same while the spec changes."""

    root: Path  # what the spec's relative paths start from
    folder: Path
    with_grafana: bool
    public: Collection[str]

    @property
    def bundle(self) -> Path:
        return self.folder / "bundle"

    def setup(self, plan: Plan, running: Sequence[Supervised] = ()) -> Setup:
        """Checked, with nothing written or started."""
        addresses = {member.service.name: member.service.address for member in running}
        layout = host_layout(plan, self.root, self.bundle, self.public)
        notes = [*plan.notes, *notices(plan)]
        if _has_unwatched_gpus(plan):
            if not (reason := why_no_gpus()):
                layout = replace(layout, gpu_exporter=addresses.get(GPUS) or f"{LOOPBACK}:{free_port(GPUS_PORT)}")
            elif gpu_indices(plan):
                notes.append(f"GPUs are not watched, as NVML fails ({reason}); list a GPU exporter in `gpus.urls`")
        grafana = programs.grafana_command() if self.with_grafana else None
        check_stack(plan, layout)
        services = services_of(plan, layout, self.folder / "data", grafana, addresses)
        if self.with_grafana and not grafana:
            # A Grafana that we cannot find, such as one in a container, may have the port: no reason not to start.
            if layout.grafana not in addresses.values() and (reason := port_obstacle(layout, layout.grafana)):
                notes.append(f"no dashboards are served, as {reason} set `stack.ports.grafana` to a free one")
            else:
                services.append(view_service(plan, layout))
        texts = rules.files(plan) | runbooks.files() | boards.files(plan) | service_files(plan, layout)
        files = {path: bundle.with_header(path, text) for path, text in texts.items()}
        return Setup(plan, files, services, tuple(notes))


@dataclass
class Stack:
    host: Host
    setup: Setup
    prometheus: Prometheus
    members: list[Supervised] = field(default_factory=list)

    @property
    def plan(self) -> Plan:
        return self.setup.plan

    @property
    def is_ready(self) -> bool:
        return all(member.state != "starting" for member in self.members)

    def start(self, service: Service, *, is_late: bool = False) -> None:
        """One that joins a running stack must not end it by failing."""
        is_vital = service.role in ("monitor", "engine") and not is_late
        self.members.append(Supervised(service, self.host.folder / "logs", self.host.root, is_vital=is_vital))

    def poll(self) -> list[str]:
        return [news for member in self.members if (news := member.poll())]


@contextmanager
def running_stack(
    plan: Plan, root: Path, folder: Path, *, with_grafana: bool = True, public: Collection[str] = ()
) -> Iterator[Stack]:
    """`root` is what the spec's relative paths start from."""
    host = Host(root, folder.absolute(), with_grafana, public)
    if re.search(r"[*?[\\]", str(host.folder)):
        problem = "Prometheus would read *, ?, [ or \\ in this path as a pattern, and find no rules"
        raise UserError(f"{host.folder}: {problem}; choose another folder with --data")
    with (
        _claimed(host.folder),
        Prometheus(f"http://{LOOPBACK}:{plan.spec.stack.ports.prometheus}", timeout=3) as client,
    ):
        stack = Stack(host, host.setup(plan), client)
        output.write(stack.setup.files, host.bundle)
        try:
            for service in stack.setup.services:
                stack.start(service)
            yield stack
        finally:
            stop(member.child for member in stack.members)


@contextmanager
def _claimed(folder: Path) -> Iterator[None]:
    try:
        is_new = not folder.exists()
        folder.mkdir(parents=True, exist_ok=True)
        # Engines may log prompts.
        (folder / "logs").mkdir(mode=0o700, exist_ok=True)
        if is_new:
            (folder / ".gitignore").write_text("*\n")
        lock = (folder / "lock").open("a")
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}; choose another folder with --data") from None
    with lock:
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            fix = "stop it, or give this one its own folder with --data and its own ports"
            raise UserError(f"{folder} is in use by another `tokenpager up`; {fix}") from None
        except OSError as error:
            raise UserError(f"{folder}: cannot lock ({error.strerror}); choose a local disk with --data") from None
        yield


def _has_unwatched_gpus(plan: Plan) -> bool:
    """Whether an engine may use this host's GPUs, while the spec names no exporter for them."""
    gpus = plan.spec.gpus
    is_local = any(is_on_this_host(url) for entry in plan.spec.targets.values() for url in entry.urls or ())
    has_exporter = gpus.selector or any(map(is_on_this_host, gpus.urls or ()))
    return bool(is_local or gpu_indices(plan)) and not has_exporter
