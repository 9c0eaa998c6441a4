"""Finding the folder that the dashboards go in."""

import hashlib
from dataclasses import dataclass

from tokenpager.clients.grafana import Grafana
from tokenpager.errors import UserError

DEFAULT_FOLDER = "tokenpager"


@dataclass(frozen=True)
class Folder:
    uid: str  # empty for the top level
    title: str
    exists: bool


def find_folder(grafana: Grafana, name: str) -> Folder:
    """By uid or title. Searched for, since asking for a missing folder gets 403, 404 or 500 by version and role."""
    if not name:
        raise UserError("--folder is empty; give a title or uid")
    if name.lower() == "general":
        return Folder("", "General", exists=True)
    own_uid = name if name == DEFAULT_FOLDER else f"tokenpager-{hashlib.sha256(name.encode()).hexdigest()[:8]}"
    titles = {str(hit.get("uid")): str(hit.get("title")) for hit in grafana.search(type="dash-folder")}
    uids = [uid for uid in (name, own_uid) if uid in titles][:1]
    uids = uids or [uid for uid, title in titles.items() if title.lower() == name.lower()]
    if len(uids) > 1:
        raise UserError(f"{len(uids)} folders are called {name}; give --folder one of their uids: {', '.join(uids)}")
    return Folder(uids[0], titles[uids[0]], exists=True) if uids else Folder(own_uid, name, exists=False)
