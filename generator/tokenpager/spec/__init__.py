"""Finding and reading a spec."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tokenpager.catalogue import exporter_name
from tokenpager.document import Document, Key, parse_yaml, read_text
from tokenpager.errors import UserError
from tokenpager.fields import validate
from tokenpager.spec.schema import Spec

DEFAULT_PATHS = (Path("tokenpager.yaml"), Path("stack/tokenpager.yaml"))


@dataclass(frozen=True)
class SpecFile:
    spec: Spec
    document: Document
    catalogue: tuple[Document, ...] = ()  # the files that its `catalogue` lists


def spec_here() -> Path | None:
    return next(filter(Path.exists, DEFAULT_PATHS), None)


def find_spec(given: Path | None) -> Path:
    if not (path := given or spec_here()):
        raise UserError("no tokenpager.yaml here or in stack/; write one with `tokenpager init`, or give --spec")
    return path


def bundle_root(spec_path: Path) -> Path:
    """Where the bundle goes by default, and what the spec's relative paths start from."""
    folder = spec_path.absolute().parent
    return folder.parent if folder.name == "stack" else folder


def read_spec(path: Path) -> SpecFile:
    return parse_spec(read_text(path), str(path))


def parse_spec(text: str, name: str = "tokenpager.yaml") -> SpecFile:
    document = parse_yaml(text, name, _is_for_the_engine)
    if document.data is None:
        raise document.error((), "the spec is empty; it needs `version: 1` and `targets`")
    spec = validate(Spec, document)
    return SpecFile(spec, document, tuple(_catalogue_files(spec, document)))


def _is_for_the_engine(key: Key) -> bool:
    """A word of `serve.args` or a value of `serve.env`, which the engine must get as it was typed."""
    return len(key) == 5 and key[0] == "targets" and key[2:4] in (("serve", "args"), ("serve", "env"))


def _catalogue_files(spec: Spec, document: Document) -> Iterator[Document]:
    stems = [exporter_name(listed) for listed in spec.catalogue]
    for index, (listed, stem) in enumerate(zip(spec.catalogue, stems, strict=True)):
        key, path = ("catalogue", index), bundle_root(Path(document.name)) / listed
        if not re.fullmatch(r"[a-z0-9][a-z0-9_.-]{0,47}", stem):
            remedy = "rename the file, with up to 48 letters, digits, -, _ and ."
            raise document.error(key, f"catalogue: {stem!r} cannot be an exporter's name; {remedy}")
        if stems.index(stem) < index:
            raise document.error(key, f"catalogue: two files are both named {stem}; rename or remove one")
        try:
            text = read_text(path)
        except UserError as error:
            raise document.error(key, f"catalogue: {error}") from None
        yield parse_yaml(text, listed)
