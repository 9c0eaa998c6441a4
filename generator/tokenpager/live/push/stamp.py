"""Telling what we saved from what a person saved, with no state outside Grafana."""

import hashlib
import json
import re
from typing import Any

from tokenpager.clients.grafana import Grafana, Json, Stored

KEY = "tokenpagerPush"
FORMAT = 1

_SET_BY_GRAFANA = frozenset({"id", "version", "schemaVersion", "iteration"})
_MESSAGE = re.compile(rf"tokenpager push v{FORMAT}: (?P<digest>[0-9a-f]+) as version (?P<version>[0-9]+)")


def content(model: Json) -> Json:
    """The dashboard without our stamp, or anything that Grafana changes when it stores one."""
    return {key: value for key, value in _canonical(model).items() if key not in _SET_BY_GRAFANA and key != KEY}


def _canonical(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _canonical(item) for key, item in value.items() if item is not None}
    if isinstance(value, list):
        return [_canonical(item) for item in value]
    # Go writes 1.0 as 1.
    return int(value) if isinstance(value, float) and value.is_integer() else value


def digest(model: Json) -> str:
    return hashlib.sha256(json.dumps(content(model), sort_keys=True).encode()).hexdigest()[:20]


def stamped(model: Json, board_set: str, over_version: int) -> tuple[Json, str]:
    """What to save, and the message for its history."""
    mark = {"format": FORMAT, "digest": digest(model), "set": board_set}
    message = f"tokenpager push v{FORMAT}: {mark['digest']} as version {over_version + 1}"
    return {**model, "id": None, "version": over_version, KEY: mark}, message


def stamp_of(stored: Stored) -> Json:
    mark = stored.model.get(KEY)
    return mark if isinstance(mark, dict) and mark.get("format") == FORMAT else {}


def pushed_digest(grafana: Grafana, uid: str, stored: Stored) -> str | None:
    """The digest of what we pushed, or None if someone has changed the dashboard since."""
    if stamp_of(stored).get("digest") == (present := digest(stored.model)):
        return present
    # Grafana may migrate what it stores. That adds no version, so the last save is then still ours.
    # The message names its version because some API clients carry a message over to their own save.
    last = grafana.last_save(uid)
    ours = _MESSAGE.fullmatch(str(last.get("message")))
    return ours["digest"] if ours and int(ours["version"]) == last.get("version") == stored.version else None
