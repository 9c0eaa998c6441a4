"""Rendering a template that extends base.html, and saving the page as one file."""

import re
from base64 import b64encode
from functools import cache
from hashlib import sha256
from importlib.resources import files
from pathlib import Path

from jinja2 import ChoiceLoader, Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from tokenpager.errors import UserError
from tokenpager.live.files import write_file
from tokenpager.live.html.formats import quantity, utc

_OPENING = '<!doctype html>\n<html lang="en"><meta charset="utf-8"><meta name="generator" content="tokenpager '
PLOTLY = "plotly:package_data/plotly.min.js"


def render(package: str, template: str, /, **context: object) -> str:
    """`template` lies in the `templates` folder of `package`. Every value is escaped."""
    return _environment(package).get_template(template).render(context)


@cache
def asset(name: str) -> Markup:
    """An installed script or style sheet, as `package:path`."""
    package, _, path = name.partition(":")
    return Markup(files(package).joinpath(path).read_text(encoding="utf-8"))


@cache
def digest(name: str) -> str:
    """What a content policy lists to allow that script."""
    return f"'sha256-{b64encode(sha256(asset(name).encode()).digest()).decode()}'"


def _with_code(text: str) -> Markup:
    """Sets `quoted` words and --flags as code."""
    return Markup(re.sub(r"`([^`]+)`|(?<![\w-])(--\w[\w-]*)", lambda m: f"<code>{m[1] or m[2]}</code>", escape(text)))


@cache
def _environment(package: str) -> Environment:
    environment = Environment(
        loader=ChoiceLoader([PackageLoader(package), PackageLoader("tokenpager.live.html")]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {"quantity": quantity, "utc": utc, "with_code": _with_code, "digest": digest}
    environment.globals |= {"asset": asset, "PLOTLY": PLOTLY}
    return environment


def check_replaceable(path: Path, option: str = "--html") -> None:
    """Only an earlier page of ours, or an empty file, is written over. `option` is the flag that named the path."""
    try:
        if not path.exists():
            return
        if path.is_file():
            with path.open(encoding="utf-8-sig", errors="replace") as file:
                if file.read(len(_OPENING)) in ("", _OPENING):
                    return
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; choose another {option}") from None
    raise UserError(f"{path}: exists and is not a report of tokenpager's; remove it, or choose another {option}")


def save(page: str, path: Path, option: str = "--html") -> None:
    """Writes the whole page or nothing."""
    check_replaceable(path, option)
    try:
        write_file(path, page.encode(errors="replace"), replace=True)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; create its folder, or choose another {option}") from None
