"""Every key of the spec and of a catalogue file, from the descriptions of the schema's fields."""

import json
from collections.abc import Iterator
from typing import Annotated, Any, Literal, get_args, get_origin

from pydantic import TypeAdapter
from pydantic.fields import FieldInfo

from scripts.reference.markdown import document, table
from tokenpager.catalogue.schema import ExporterFile
from tokenpager.fields import Section
from tokenpager.spec.schema import Spec

_HEADINGS = ("Key", "Default", "Meaning")


def spec_page() -> str:
    opening = "[The spec](../spec.md) explains how to write one. Below, NAME stands for a name that you choose."
    return document("Reference: the spec's keys", opening, *_blocks(Spec))


def catalogue_page() -> str:
    opening = "[Your own exporter](../own-exporter.md) explains how to write one. NAME stands for a signal's name."
    return document("Reference: the keys of a catalogue file", opening, *_blocks(ExporterFile))


def _blocks(top: type[Section]) -> Iterator[str]:
    """A table of the plain keys, and then one for each section."""
    fields = _fields(top)
    sections = {key: found for key, field in fields.items() if (found := _section(field.annotation))}
    yield table(_HEADINGS, (_row(key, field) for key, field in fields.items() if key not in sections))
    for key, (step, section) in sections.items():
        yield f"## {key}"
        yield " ".join(filter(None, (fields[key].description, section.__doc__)))
        yield table((f"Key in `{key}{step}`", *_HEADINGS[1:]), _rows(section))


def _rows(section: type[Section], prefix: str = "") -> Iterator[tuple[str, str, str]]:
    for key, field in _fields(section).items():
        found = _section(field.annotation)
        if field.description or not found:
            yield _row(prefix + key, field)
        if found:
            yield from _rows(found[1], f"{prefix}{key}{found[0]}.")


def _fields(section: type[Section]) -> dict[str, FieldInfo]:
    return {field.alias or name: field for name, field in section.model_fields.items()}


def _section(kind: Any) -> tuple[str, type[Section]] | None:
    """The section that a type holds, with the part of a key's path that leads to it."""
    if get_origin(kind) is None:
        return ("", kind) if isinstance(kind, type) and issubclass(kind, Section) else None
    step = {dict: ".NAME", list: "[]"}.get(get_origin(kind), "")
    return next(((step + found[0], found[1]) for found in map(_section, get_args(kind)) if found), None)


def _choices(kind: Any) -> list[Any]:
    if get_origin(kind) is Literal:
        return list(get_args(kind))
    return [] if get_origin(kind) in (dict, list) else [each for part in get_args(kind) for each in _choices(part)]


def _row(key: str, field: FieldInfo) -> tuple[str, str, str]:
    meaning = field.description or ""
    if choices := ", ".join(f"`{choice}`" for choice in _choices(field.annotation)):
        meaning += f" Values: {choices}."
    return f"`{key}`", _default(field), meaning


def _default(field: FieldInfo) -> str:
    """As it would be written in the file."""
    if field.is_required():
        return "required"
    value = field.get_default(call_default_factory=True)
    if value in (None, "", [], {}) or isinstance(value, Section):
        return ""
    written = TypeAdapter(Annotated[field.annotation, *field.metadata, None]).dump_python(value, mode="json")
    return f"`{written if isinstance(written, str) else json.dumps(written)}`"
