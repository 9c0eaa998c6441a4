"""The whole stack as our children, with its bundle, data and logs in one folder."""

import fcntl
import re
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from tokenpager import bundle, output
from tokenpager.clients.prometheus import Prometheus
from tokenpager.errors import UserError
from tokenpager.live.up import programs
from tokenpager.live.up.children import stop
from tokenpager.live.up.services import host_layout, services_of
from tokenpager.live.up.supervisor import Supervised
from tokenpager.plan import Plan
from tokenpager.render import grafana as boards
from tokenpager.render import rules
from tokenpager.render.compose.checks import check_stack
from tokenpager.render.engines import gpu_indices
from tokenpager.render.services import notices, service_files

STATE_FOLDER = ".tokenpager"


@dataclass(frozen=True)
class Stack:
    plan: Plan
    folder: Path
    members: list[Supervised]
    prometheus: Prometheus
    notes: tuple[str, ...]

    @property
    def is_ready(self) -> bool:
        return all(member.state != "starting" for member in self.members)

    def poll(self) -> list[str]:
        return [news for member in self.members if (news := member.poll())]


@contextmanager
def running_stack(
    plan: Plan, root: Path, folder: Path, *, with_grafana: bool = True, public: Collection[str] = ()
) -> Iterator[Stack]:
    """`root` is what the spec's relative paths start from."""
    folder = folder.absolute()
    if re.search(r"[*?[\\]", str(folder)):
        problem = "Prometheus would read *, ?, [ or \\ in this path as a pattern, and find no rules"
        raise UserError(f"{folder}: {problem}; choose another folder with --data")
    layout = host_layout(plan, root, folder / "bundle", public)
    check_stack(plan, layout)
    texts = rules.files(plan) | boards.files(plan) | service_files(plan, layout)
    files = {path: bundle.with_header(path, text) for path, text in texts.items()}
    grafana = programs.grafana_command() if with_grafana else None
    notes = _notes(plan, lacks_grafana=with_grafana and not grafana)
    members: list[Supervised] = []
    with ExitStack() as cleanup:
        cleanup.enter_context(_claimed(folder))
        services = services_of(plan, layout, folder / "data", grafana)
        output.write(files, Path(layout.bundle))
        prometheus = cleanup.enter_context(Prometheus(f"http://{layout.prometheus}", timeout=3))
        cleanup.callback(lambda: stop(member.child for member in members))
        for service in services:
            members.append(Supervised(service, folder / "logs", root))
        yield Stack(plan, folder, members, prometheus, notes)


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


def _notes(plan: Plan, *, lacks_grafana: bool) -> tuple[str, ...]:
    notes = [*plan.notes, *notices(plan)]
    if gpu_indices(plan) and not plan.spec.gpus.urls:
        notes.append("`up` starts no DCGM exporter, so GPUs are not watched; run one, and list it in `gpus.urls`")
    if lacks_grafana:
        notes.append("no Grafana was found, so dashboard links will not open; put it on PATH, or set GF_PATHS_HOME")
    return tuple(notes)
