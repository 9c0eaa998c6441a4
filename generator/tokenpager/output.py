"""Writing a bundle: only over files that we own, and all of it or none."""

import os
import shutil
import sys
import tempfile
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath

from tokenpager.bundle import MARKER, SECRETS_IGNORE, header, with_header
from tokenpager.document import decode, read_text
from tokenpager.errors import UserError

MANIFEST = ".tokenpager-files"
_STAGING = ".tokenpager-new-"


@dataclass(frozen=True)
class Changes:
    written: tuple[str, ...]
    removed: tuple[str, ...]
    foreign: tuple[str, ...]  # in the way, and not ours to replace
    previous: Mapping[str, str] = field(default_factory=dict, repr=False)  # the text that is replaced or removed

    def __bool__(self) -> bool:
        return bool(self.written or self.removed or self.foreign)


def compare(files: Mapping[str, str], root: Path) -> Changes:
    """What `write` would do."""
    try:
        return _compare(_with_manifest(files), root)
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}; fix its permissions, or choose another --out") from None


def write(files: Mapping[str, str], root: Path) -> Changes:
    with _locked(root):
        return _write(files, root)


@contextmanager
def _locked(root: Path) -> Iterator[None]:
    """One run at a time, or a second would clear the first one's staging folder. Where there are no locks, go on."""
    with ExitStack() as cleanup:
        if sys.platform != "win32":
            import fcntl

            with suppress(OSError):
                _make_folders(root)
                cleanup.callback(os.close, folder := os.open(root, os.O_RDONLY))
                fcntl.flock(folder, fcntl.LOCK_EX)
        yield


def _write(files: Mapping[str, str], root: Path) -> Changes:
    changes = compare(files, root)
    if changes.foreign:
        remedy = "not written by tokenpager, so nothing was changed; move it away, or choose another --out"
        raise UserError("\n".join(f"{root / path}: {remedy}" for path in changes.foreign))
    if changes:
        try:
            _apply(_with_manifest(files), changes, root)
        except OSError as error:
            raise UserError(
                f"{error.filename2 or error.filename or root}: {error.strerror}, so nothing was changed; "
                "free space or fix its permissions, or choose another --out"
            ) from None
    return changes


def _with_manifest(files: Mapping[str, str]) -> dict[str, str]:
    return {**files, MANIFEST: _manifest(files)}


def _manifest(paths: Iterable[str]) -> str:
    """Without the file in secrets/, which is the user's once it is written."""
    return with_header(MANIFEST, "".join(f"{path}\n" for path in sorted({*paths} - {MANIFEST, SECRETS_IGNORE})))


def _compare(files: Mapping[str, str], root: Path) -> Changes:
    listed = _listed(root)
    written: list[str] = []
    foreign: list[str] = []
    previous: dict[str, str] = {}
    for path, text in files.items():
        if path == SECRETS_IGNORE:
            written += [path] if _can_be_added(root / path) else []
        elif obstacle := _obstacle(root, path):
            foreign.append(obstacle)
        elif (current := _current(root / path)) != text:
            is_ours = current is None or _is_marked(path, current, listed)
            (written if is_ours else foreign).append(path)
            previous[path] = current or ""
    stale = {
        path: text
        for path in sorted(listed - set(files))
        if not _obstacle(root, path) and (text := _current(root / path) or "") and _is_marked(path, text, listed)
    }
    return Changes(tuple(written), (*stale, *_abandoned(root)), tuple(dict.fromkeys(foreign)), previous | stale)


def _can_be_added(file: Path) -> bool:
    """A secrets folder that is read-only, or has its own git file, is left alone."""
    if not os.path.lexists(file.parent):
        return True
    return file.parent.is_dir() and os.access(file.parent, os.W_OK | os.X_OK) and not os.path.lexists(file)


def _abandoned(root: Path) -> list[str]:
    """The staging folders of runs that were killed."""
    folders = (path for path in root.glob(f"{_STAGING}*") if path.is_dir() and not path.is_symlink())
    return sorted(folder.name for folder in folders)


def _listed(root: Path) -> set[str]:
    lines = read_text(root / MANIFEST).splitlines() if (root / MANIFEST).is_file() else []
    if _abandoned(root):  # the first release could be killed with a new target's rules in place, but not yet listed
        lines += [f"alerts/{file.name}" for file in root.glob("alerts/target-*.yml") if _has_its_own_group(file)]
    paths = (PurePosixPath(line) for line in lines if line and not line.startswith("#"))
    return {str(path) for path in paths if not path.is_absolute() and ".." not in path.parts}


def _has_its_own_group(file: Path) -> bool:
    """A user's copy under another name has not."""
    return file.is_file() and f"- name: tokenpager-{file.stem}\n" in (_current(file) or "")


def _is_marked(path: str, text: str, listed: set[str]) -> bool:
    """A file is ours while it keeps our header. JSON has no comments, so it must be listed and say so somewhere."""
    if header(path):
        return any(MARKER in line for line in text.split("\n", 2)[:2])
    return path in listed and MARKER in text


def _obstacle(root: Path, path: str) -> str | None:
    """A link or folder where the file belongs, or a file where one of its folders does."""
    if (root / path).is_symlink() or ((root / path).exists() and not (root / path).is_file()):
        return path
    blocked = (folder for folder in PurePosixPath(path).parents if os.path.lexists(root / folder))
    return next((str(folder) for folder in blocked if not (root / folder).is_dir()), None)


def _current(file: Path) -> str | None:
    """A checkout with CRLF line ends has not drifted."""
    if not file.exists():
        return None
    try:
        return decode(file.read_bytes(), str(file))
    except UserError:
        return "\0"


def _apply(files: Mapping[str, str], changes: Changes, root: Path) -> None:
    """Writes everything aside, then renames it into place, and undoes the renames if one fails.

    Meanwhile the manifest lists both the old files and the new, so that the run after a killed one finds them all.
    """
    _make_folders(root)
    listed, abandoned = _listed(root), _abandoned(root)
    steps: list[tuple[str, str | None]] = [
        (MANIFEST, _manifest({*listed, *files})),
        *((path, files[path]) for path in changes.written if path != MANIFEST),
        *((path, None) for path in changes.removed if path not in abandoned),
        (MANIFEST, files[MANIFEST]),
    ]
    staging = Path(tempfile.mkdtemp(prefix=_STAGING, dir=root))
    done: list[tuple[Path, Path | None]] = []
    try:
        for index, (_, text) in enumerate(steps):
            if text is not None:
                (staging / str(index)).write_bytes(text.encode())
                # Containers read these as their own users, whatever the umask.
                (staging / str(index)).chmod(0o644)
        for index, (path, text) in enumerate(steps):
            file = root / path
            backup = Path(shutil.copy2(file, staging / f"{index}.old")) if file.exists() else None
            _make_folders(file.parent)
            done.append((file, backup))
            if text is None:
                file.unlink()
            else:
                shutil.move(staging / str(index), file)
    except BaseException:
        for file, backup in reversed(done):
            with suppress(OSError):
                shutil.move(backup, file) if backup else file.unlink()
        raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    for name in abandoned:
        shutil.rmtree(root / name, ignore_errors=True)
    for path in listed - set(files):
        for folder in PurePosixPath(path).parents[:-1]:
            with suppress(OSError):  # still holds something
                (root / folder).rmdir()


def _make_folders(folder: Path) -> None:
    if not folder.exists():
        _make_folders(folder.parent)
        folder.mkdir()
        folder.chmod(0o755)
