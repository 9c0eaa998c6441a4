"""Installing the dashboards in an existing Grafana."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from tokenpager.clients.grafana import Conflict, Grafana, Json
from tokenpager.errors import Unreachable, UserError
from tokenpager.live.push import stamp
from tokenpager.live.push.changes import Change, change_for, refusals
from tokenpager.live.push.folder import DEFAULT_FOLDER, Folder, find_folder
from tokenpager.model import Finding


@dataclass(frozen=True)
class Push:
    folder: Folder
    changes: tuple[Change, ...]
    refusals: tuple[Finding, ...]
    saved: tuple[str, ...] = ()  # uids

    @property
    def writes(self) -> list[Change]:
        return [change for change in self.changes if change.action != "unchanged"]

    @property
    def creates_folder(self) -> bool:
        return not self.folder.exists and any(change.folder_uid == self.folder.uid for change in self.writes)


def prepare(
    grafana: Grafana, models: Sequence[Json], folder_name: str | None, *, force: bool, ours: Collection[str] = ()
) -> Push:
    """Only reads. Without `folder_name`, a dashboard that someone has moved stays where it is."""
    folder = find_folder(grafana, DEFAULT_FOLDER if folder_name is None else folder_name.strip())
    changes = tuple(change_for(grafana, model, folder, move=folder_name is not None, ours=ours) for model in models)
    return Push(folder, changes, tuple(refusals(grafana, changes, folder, force=force)))


def apply(grafana: Grafana, push: Push, board_set: str) -> Push:
    """Grafana has no transactions, so a failure part of the way says how far it got."""
    if push.refusals:
        return push
    subject = push.folder.title
    try:
        if push.creates_folder:
            grafana.create_folder(push.folder.uid, push.folder.title)
        for change in push.writes:
            subject = change.uid
            model, message = stamp.stamped(change.model, board_set, change.stored.version if change.stored else 0)
            grafana.save(model, change.folder_uid, message)
            push = replace(push, saved=(*push.saved, change.uid))
    except Conflict as error:
        fix = "push again; if this repeats, it clashes with something that the token cannot see"
        return replace(push, refusals=(Finding("conflict", "error", subject, str(error), fix),))
    except UserError as error:
        saved = ", ".join(push.saved) or "no dashboard"
        raise Unreachable(f"{error}\nStopped at {subject}, after saving {saved}. Push again to finish.") from None
    return push
