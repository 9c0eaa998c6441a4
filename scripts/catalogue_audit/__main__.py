"""The command line."""

import json
import subprocess
import sys
import tempfile
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, replace
from itertools import groupby
from pathlib import Path

import click

from scripts.catalogue_audit.constants import Wheel
from scripts.catalogue_audit.definitions import Definition, definitions
from scripts.catalogue_audit.gaps import gaps
from tokenpager.catalogue import load_catalogue
from tokenpager.live.check.signals import parse_version

# pip takes a wheel only for a platform that it is told of, and these engines have used many.
_PLATFORMS = ("manylinux1", "manylinux2014", *(f"manylinux_2_{minor}" for minor in range(24, 44)))


class _Problem(click.ClickException):
    exit_code = 2


@click.command()
@click.argument("releases", nargs=-1, required=True)
@click.option("--save", type=click.Path(path_type=Path), help="Also write what was read to SAVE/ENGINE.jsonl.")
def main(releases: Sequence[str], save: Path | None) -> None:
    """Report what the catalogue lacks for each release: a .whl file, or a requirement such as vllm==0.35.0 or sglang.

    Wheels are read as text; nothing in them is installed or imported. Exits 1 if anything is lacking.
    """
    read: dict[str, dict[str, list[Definition]]] = {}
    lacking = False
    for release in releases:
        with _wheel_file(release) as path:
            name, version, found = _read(path)
        read.setdefault(name, {})[version] = found
        lines = gaps(load_catalogue().engines[name], version, found)
        click.echo(f"{name} {version}: {len({d.name for d in found})} metrics, {len(lines) or 'no'} gaps")
        for line in lines:
            click.echo(f"  {line}")
        lacking |= bool(lines)
    for name, by_version in read.items() if save else ():
        (Path(save or "") / f"{name}.jsonl").write_text("".join(f"{json.dumps(row)}\n" for row in _rows(by_version)))
    sys.exit(int(lacking))


@contextmanager
def _wheel_file(release: str) -> Iterator[Path]:
    if release.endswith(".whl"):
        yield Path(release)
        return
    with tempfile.TemporaryDirectory() as folder:
        # Only wheels: pip would run a source package's build code.
        command = [sys.executable, "-m", "pip", "download", "--quiet", "--no-deps", "--no-cache-dir"]
        command += ["--only-binary=:all:", f"--dest={folder}", *(f"--platform={tag}_x86_64" for tag in _PLATFORMS)]
        for python in ("3.12", "3.11"):
            done = subprocess.run(
                [*command, f"--python-version={python}", "--", release], capture_output=True, text=True
            )
            if done.returncode == 0:
                yield next(Path(folder).glob("*.whl"))
                return
        raise _Problem(f"{release}: pip found no wheel: {done.stderr.strip().splitlines()[-1]}")


def _read(path: Path) -> tuple[str, str, list[Definition]]:
    name, version, *_ = (*path.name.split("-"), "")
    engine = load_catalogue().engines.get(name)
    if not engine or not parse_version(version):
        raise _Problem(f"{path}: expected a wheel named ENGINE-VERSION-..., for an engine in the catalogue")
    try:
        with zipfile.ZipFile(path) as archive:
            return name, version, definitions(Wheel(archive), engine.prefix)
    except (OSError, zipfile.BadZipFile) as error:
        raise _Problem(f"{path}: {error}") from None


def _rows(by_version: Mapping[str, Sequence[Definition]]) -> Iterator[Mapping[str, object]]:
    """The releases, then one row for the metrics that are defined alike throughout a run of releases."""
    versions = sorted(by_version, key=parse_version)
    yield {"releases": versions}
    having = {version: {replace(d, path="") for d in found} for version, found in by_version.items()}
    rows: dict[tuple[Definition, str, str], list[str]] = {}
    for definition in sorted(set().union(*having.values()), key=repr):
        for present, run in groupby(versions, {version: definition in having[version] for version in versions}.get):
            if present and (releases := list(run)):
                rows.setdefault((replace(definition, name=""), releases[0], releases[-1]), []).append(definition.name)
    for (shape, first, last), names in rows.items():
        yield {
            "from": first,
            "to": last,
            **{key: value for key, value in asdict(shape).items() if value},
            "names": names,
        }


main(prog_name="python -m scripts.catalogue_audit")
