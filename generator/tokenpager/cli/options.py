"""Options that several verbs share."""

import os
from pathlib import Path

import click

from tokenpager.errors import UserError

KEY_VARIABLE = "TOKENPAGER_API_KEY"

spec_option = click.option(
    "--spec",
    "spec_path",
    type=click.Path(path_type=Path),
    help="The spec. Default: tokenpager.yaml, or stack/tokenpager.yaml.",
)
catalogue_option = click.option(
    "--catalogue",
    type=click.Path(path_type=Path),
    multiple=True,
    help="A catalogue file that describes your own exporter. May be repeated.",
)


def key_from_environment() -> str:
    """The inference servers' API key, or nothing."""
    key = os.environ.get(KEY_VARIABLE, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"{KEY_VARIABLE}: expected the key alone, as one line of ASCII text")
    return key
