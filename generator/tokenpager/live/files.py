"""Saving one file outside a bundle, such as a report or a baseline."""

import os
import secrets
import shutil
from pathlib import Path


def write_file(path: Path, data: bytes, *, replace: bool) -> None:
    """Whole or not at all. Raises OSError, which is FileExistsError if the file may not be replaced."""
    target = path.resolve()
    draft = target.with_name(f".tokenpager-{secrets.token_hex(8)}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(data)
            file.flush()
            os.fsync(file.fileno())
        if not (replace and target.exists()):
            target.touch(exist_ok=False)  # fails if another process has made the file meanwhile
        shutil.copymode(target, draft)
        draft.replace(target)
    finally:
        draft.unlink(missing_ok=True)
