"""Options that several verbs share."""

import os
from pathlib import Path

import click

from tokenpager.errors import UserError

KEY_VARIABLE = "TOKENPAGER_API_KEY"

PATH = click.Path(path_type=Path)

spec_option = click.option(
    "--spec", "spec_path", type=PATH, help="The spec. Default: tokenpager.yaml, or stack/tokenpager.yaml."
)
catalogue_option = click.option(
    "--catalogue", type=PATH, multiple=True, help="A catalogue file that describes your own exporter. May be repeated."
)


def key_from_environment(variable: str = KEY_VARIABLE) -> str:
    """A secret, or nothing. By default it is the inference servers' API key."""
    key = os.environ.get(variable, "").strip()
    if not (key.isascii() and key.isprintable()):
        raise UserError(f"{variable}: expected the secret alone, on one line of ASCII text")
    return key
