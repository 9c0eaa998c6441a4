"""What a push would do. All of it is worked out before the first write, so that a refusal changes nothing."""

import json
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from difflib import unified_diff
from typing import Literal

from tokenpager.clients.grafana import Grafana, Json, Stored
from tokenpager.live.push import stamp
from tokenpager.live.push.folder import Folder
from tokenpager.model import Finding

Action = Literal["create", "update", "overwrite", "move", "unchanged"]


@dataclass(frozen=True)
class Change:
    model: Json
    stored: Stored | None
    folder_uid: str
    action: Action

    @property
    def uid(self) -> str:
        return str(self.model["uid"])

    @property
    def title(self) -> str:
        return str(self.model["title"])

    def diff(self) -> str:
        if self.action in ("move", "unchanged"):
            return ""
        before = _lines(self.stored.model) if self.stored else []
        return "\n".join(
            unified_diff(before, _lines(self.model), f"grafana/{self.uid}", f"spec/{self.uid}", lineterm="")
        )


def _lines(model: Json) -> list[str]:
    return json.dumps(stamp.content(model), indent=2, sort_keys=True, ensure_ascii=False).split("\n")


def change_for(grafana: Grafana, model: Json, folder: Folder, *, move: bool, ours: Collection[str]) -> Change:
    """`ours` has the digests of the generated files, which someone may have imported without `push`."""
    stored = grafana.dashboard(model["uid"])
    if stored is None:
        return Change(model, None, folder.uid, "create")
    folder_uid = folder.uid if move else stored.folder_uid
    present = stamp.digest(stored.model)
    pushed = present if present in {*ours, stamp.digest(model)} else stamp.pushed_digest(grafana, model["uid"], stored)
    if pushed == stamp.digest(model):
        return Change(model, stored, folder_uid, "unchanged" if folder_uid == stored.folder_uid else "move")
    return Change(model, stored, folder_uid, "update" if pushed else "overwrite")


def refusals(grafana: Grafana, changes: Sequence[Change], folder: Folder, *, force: bool) -> Iterator[Finding]:
    writes = [change for change in changes if change.action != "unchanged"]
    for change in writes:
        if change.stored and (finding := _refusal(change, change.stored, force)):
            yield finding
    arriving = [change for change in writes if not change.stored or change.stored.folder_uid != change.folder_uid]
    if arriving and folder.exists and folder.uid and not grafana.folder_is_writable(folder.uid):
        evidence, fix = "the token may not save in this folder", "give the service account Edit on it, or use --folder"
        yield Finding("read-only", "error", folder.title, evidence, fix)
    yield from _namesakes(grafana, [c for c in writes if c in arriving or _is_retitled(c)])


def _is_retitled(change: Change) -> bool:
    return change.stored is not None and change.stored.model.get("title") != change.title


def _refusal(change: Change, stored: Stored, force: bool) -> Finding | None:
    if stored.provisioned:
        evidence = "Grafana loads this dashboard from a file, and refuses to save it through the API"
        fix = "update that file with `tokenpager generate`, or remove it from provisioning"
        return Finding("provisioned", "error", change.uid, evidence, fix)
    if not stored.writable:
        evidence, fix = "the token may not save this dashboard", "give the service account Edit on it"
        return Finding("read-only", "error", change.uid, evidence, fix)
    if change.action == "overwrite" and not force:
        evidence = f"version {stored.version}, saved by {stored.saved_by}, did not come from `tokenpager push`"
        fix = "see the difference with --dry-run; keep it with Save as copy, then push with --force"
        return Finding("edited", "error", change.uid, evidence, fix)
    return None


def _namesakes(grafana: Grafana, changes: Sequence[Change]) -> Iterator[Finding]:
    """Grafana 10 allows a title once in a folder, and later releases would show two that look alike."""
    places = {(change.folder_uid, change.title.lower()): change for change in changes}
    for hit in grafana.search(type="dash-db") if places else ():
        change = places.get((hit.get("folderUid") or "", str(hit.get("title")).lower()))
        if change and hit.get("uid") != change.uid:
            evidence = f"the folder already has a dashboard called {change.title}, with uid {hit.get('uid')}"
            yield Finding("title-taken", "error", change.uid, evidence, "rename that one, or use another --folder")
