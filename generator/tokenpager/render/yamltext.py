"""YAML for people: keys in the order given, no anchors, and multi-line text as blocks.

PyYAML's emitter would take four fifths of the time of `generate`, so it only quotes the unusual values.
"""

import re
from functools import lru_cache
from typing import Any

import yaml

# Longer than `false` and `null`.
_PLAIN = re.compile(r"[A-Za-z(][ -~]{4,}[!-9;-~]")
# Go's YAML library reads these as numbers or booleans, while PyYAML would write them bare.
_NOT_TEXT_TO_GO = re.compile(
    r"[-+]?(\.?[0-9][0-9_.]*([eE][-+]?[0-9]+)?|0[oOxXbB][0-9a-fA-F_]+)|[yYnN]|[0-9]{4}-[0-9].*"
)


def dump(data: Any) -> str:
    """`data` is a mapping or a list."""
    return _node(data, "\n").lstrip() + "\n"


def _node(value: Any, newline: str) -> str:
    """What follows `key:` or `-`. `newline` ends in the indent of the value's own lines."""
    if isinstance(value, str):
        return _text(value, newline)
    inner = f"{newline}  "
    if isinstance(value, dict):
        return "".join([f"{newline}{_scalar(key)}:{_node(child, inner)}" for key, child in value.items()]) or " {}"
    if isinstance(value, (list, tuple)):
        return "".join([f"{newline}- {_node(child, inner).lstrip()}" for child in value]) or " []"
    return f" {_scalar(value)}"


@lru_cache(maxsize=4096)
def _text(value: str, newline: str) -> str:
    if "\n" not in value or not _fits_a_block(value):
        return f" {_scalar(value)}"
    lines = value.removesuffix("\n").replace("\n", newline).replace(f"{newline}\n", "\n\n")
    return (" |" if value.endswith("\n") else " |-") + newline + lines


def _fits_a_block(text: str) -> bool:
    return text.removesuffix("\n") == text.strip() != "" and text.replace("\n", "").isprintable()


@lru_cache(maxsize=4096, typed=True)
def _scalar(value: Any) -> str:
    """On one line."""
    style = None
    if isinstance(value, str):
        value = str(value)
        if ": " not in value and " #" not in value and _PLAIN.fullmatch(value):
            return str(value)
        if value.isprintable() and (value.startswith("{") or ": " in value):
            return "'" + str(value).replace("'", "''") + "'"
        style = '"' if not value.isprintable() else "'" if _NOT_TEXT_TO_GO.fullmatch(value) else None
    return yaml.safe_dump([value], default_style=style, allow_unicode=True, width=2**30)[2:-1]
