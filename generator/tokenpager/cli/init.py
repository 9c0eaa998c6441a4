"""`tokenpager init`."""

from pathlib import Path

import click

from tokenpager.cli.options import KEY_VARIABLE, catalogue_option, key_from_environment
from tokenpager.cli.reporting import printable
from tokenpager.errors import UserError
from tokenpager.live.init import Files, starter_spec
from tokenpager.spec import DEFAULT_PATHS

_FILE = click.Path(path_type=Path)


@click.command()
@click.argument("urls", nargs=-1, metavar="[URL]...")
@click.option("--spec", "spec_path", type=_FILE, help="Where to write it. Default: tokenpager.yaml.")
@catalogue_option
@click.option("--api-key-file", type=_FILE, help=f"A file with the servers' API key.  [default: ${KEY_VARIABLE}]")
@click.option("--ca-file", type=_FILE, help="The certificate of a private CA.")
def command(
    urls: tuple[str, ...],
    spec_path: Path | None,
    catalogue: tuple[Path, ...],
    api_key_file: Path | None,
    ca_file: Path | None,
) -> None:
    """Write a first spec. With URLs, learn the engine, model and buckets from those servers."""
    path = spec_path or DEFAULT_PATHS[0]
    # A new tokenpager.yaml would hide stack/tokenpager.yaml from every other command.
    for existing in filter(Path.exists, [path] if spec_path else DEFAULT_PATHS):
        raise _taken(existing)
    text, notes = starter_spec(urls, path, Files(api_key_file, ca_file, catalogue), key_from_environment())
    _create(path, text)
    for note in notes:
        click.echo(printable(f"Note: {note}"), err=True)
    option = f" --spec {path}" if spec_path else ""
    click.echo(
        f"Wrote {path}. Next: `tokenpager generate{option}`, then `docker compose up` or `tokenpager up{option}`."
    )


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
