"""`tokenpager init`."""

import shlex
from pathlib import Path

import click

from tokenpager.cli.options import KEY_VARIABLE, catalogue_option, key_from_environment
from tokenpager.cli.reporting import printable
from tokenpager.errors import UserError
from tokenpager.live.init import starter_spec
from tokenpager.live.init.draft import Files
from tokenpager.spec import DEFAULT_PATHS, bundle_root

_FILE = click.Path(path_type=Path)


@click.command()
@click.argument("urls", nargs=-1, metavar="[URL]...")
@click.option("--spec", "spec_path", type=_FILE, help="Where to write it. Default: tokenpager.yaml.")
@catalogue_option
@click.option("--api-key-file", type=_FILE, help=f"A file with the servers' API key.  [default: ${KEY_VARIABLE}]")
@click.option("--ca-file", type=_FILE, help="The certificate of a private CA.")
@click.option("--model", help="The model to watch on a server that has no metrics.  [default: its only one]")
def command(
    urls: tuple[str, ...],
    spec_path: Path | None,
    catalogue: tuple[Path, ...],
    api_key_file: Path | None,
    ca_file: Path | None,
    model: str | None,
) -> None:
    """Write a first spec.

    Give the URL of your Prometheus to find the engines that it scrapes, or the URLs of the servers themselves.
    Without a URL, it writes an example to edit.
    """
    path = spec_path or DEFAULT_PATHS[0]
    # A new tokenpager.yaml would hide stack/tokenpager.yaml from every other command.
    for existing in filter(Path.exists, [path] if spec_path else DEFAULT_PATHS):
        raise _taken(existing)
    files = Files(bundle_root(path), api_key_file, ca_file, catalogue)
    option = f" --spec {shlex.quote(str(path))}" if spec_path else ""
    starter = starter_spec(urls, path, files, key_from_environment(), option, model)
    _create(path, starter.text)
    for note in starter.notes:
        click.echo(printable(f"Note: {note}"), err=True)
    click.echo(printable(f"Wrote {path}. {starter.next_steps}"))


def _create(path: Path, text: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = path.open("x", encoding="utf-8", newline="\n")
    except OSError as error:
        raise _taken(path) if path.is_symlink() or path.exists() else _unwritable(path, error) from None
    try:
        with file:
            file.write(text)
    except OSError as error:
        path.unlink()
        raise _unwritable(path, error) from None


def _taken(path: Path) -> UserError:
    return UserError(f"{path}: already exists; edit it, or choose another file with --spec")


def _unwritable(path: Path, error: OSError) -> UserError:
    return UserError(f"{path}: {error.strerror}; choose a folder that you can write to")
