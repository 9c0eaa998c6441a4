"""Reading users' text and YAML files within limits, remembering the line of every key."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from tokenpager.errors import UserError

MAX_BYTES = 2**20
MAX_DEPTH = 32
MAX_VALUES = 100_000

Key = tuple[str | int, ...]

_TAG = "tag:yaml.org,2002:"
_TOO_DEEP = f"nested deeper than {MAX_DEPTH} levels; flatten it, or remove a looping alias"


def decode(data: bytes, name: str) -> str:
    """Text with LF line ends, from UTF-8 or what Windows tools write."""
    try:
        return data.decode(json.detect_encoding(data)).replace("\r\n", "\n").replace("\r", "\n")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise UserError(f"{name}:{line}: this is not UTF-8 text; save the file as UTF-8") from None


def read_text(path: Path, max_bytes: int = MAX_BYTES) -> str:
    try:
        with path.open("rb") as file:
            data = file.read(max_bytes + 1)
    except OSError as error:
        raise UserError(f"{path}: {error.strerror}; check the path and its permissions") from None
    if len(data) > max_bytes:
        raise UserError(f"{path}:1: larger than the limit of {max_bytes / 2**20:g} MiB; split or shorten it")
    return decode(data, str(path))


@dataclass(frozen=True)
class Document:
    name: str
    data: Any
    lines: Mapping[Key, int]

    def place(self, key: Key) -> str:
        """`file:line` of the key, or of its nearest parent that is written down."""
        while key and key not in self.lines:
            key = key[:-1]
        return f"{self.name}:{self.lines.get(key, 1)}"

    def error(self, key: Key, message: str) -> UserError:
        return UserError(f"{self.place(key)}: {message}")


def parse_yaml(text: str, name: str, is_text: Callable[[Key], bool] = lambda _: False) -> Document:
    """Where `is_text` says so, a value such as 0.70 or `on` stays as it was typed."""
    try:
        return _Reader(text, name, is_text).read()
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark or error.context_mark
        # The parser's own message quotes the line, which may hold a secret.
        problem = ", ".join(filter(None, (error.context, error.problem)))
        remedy = "indent with spaces, close brackets, and quote text that has `: ` or starts with a symbol"
        # libyaml looks ahead over open brackets, and may meet its own limit before we meet ours.
        message = _TOO_DEEP if "nesting depth" in problem else f"not valid YAML ({problem}); {remedy}"
        line = min(mark.line if mark else 0, text.rstrip().count("\n")) + 1  # an open bracket is found past the end
        raise UserError(f"{name}:{line}: {message}") from None
    except yaml.reader.ReaderError as error:
        line = text.encode().count(b"\n", 0, error.position) + 1
        raise UserError(f"{name}:{line}: a control character is not allowed in YAML; remove it") from None


class _Reader(yaml.composer.Composer, yaml.CSafeLoader):
    """libyaml parses, and Python composes, so that the limits hold before a whole file is in memory."""

    def __init__(self, text: str, name: str, is_text: Callable[[Key], bool]) -> None:
        yaml.CSafeLoader.__init__(self, text)
        super().__init__()
        self.file_name, self.is_text = name, is_text
        self.depth = self.written = self.values = 0
        self.lines: dict[Key, int] = {}

    def read(self) -> Document:
        root = self.get_single_node()
        return Document(self.file_name, root and self._value(root, (), 0), self.lines)

    def compose_node(self, parent: yaml.Node | None, index: Any) -> Any:
        event: Any = self.peek_event()
        line = event.start_mark.line + 1
        self.depth += 1
        self._check_depth(self.depth, line)
        self.written += index is not None  # a key has none
        if self.written > MAX_VALUES:
            raise UserError(f"{self.file_name}:{line}: more than {MAX_VALUES:,} values; shorten or split the file")
        node = super().compose_node(parent, index)
        self.depth -= 1
        return node

    def _check_depth(self, depth: int, line: int) -> None:
        if depth > MAX_DEPTH:
            raise UserError(f"{self.file_name}:{line}: {_TOO_DEEP}")

    def _fail(self, node: yaml.Node, message: str) -> UserError:
        return UserError(f"{self.file_name}:{node.start_mark.line + 1}: {message}")

    def _value(self, node: yaml.Node, key: Key, depth: int) -> Any:
        self._check_depth(depth, node.start_mark.line + 1)
        self.values += 1
        if self.values > MAX_VALUES:
            raise self._fail(node, f"more than {MAX_VALUES:,} values once aliases are expanded; use fewer aliases")
        self.lines.setdefault(key, node.start_mark.line + 1)
        if isinstance(node, yaml.MappingNode) and node.tag == _TAG + "map":
            return self._mapping(node, key, depth)
        if isinstance(node, yaml.SequenceNode) and node.tag == _TAG + "seq":
            return [self._value(item, (*key, index), depth + 1) for index, item in enumerate(node.value)]
        is_word = node.tag.removeprefix(_TAG) in ("int", "float", "bool") and isinstance(node, yaml.ScalarNode)
        return node.value if is_word and self.is_text(key) else self._scalar(node)

    def _scalar(self, node: yaml.Node) -> Any:
        kind = node.tag.removeprefix(_TAG)
        if isinstance(node, yaml.ScalarNode):
            # YAML 1.1 reads 010 as 8, 1:30 as 90 and 2026-01-01 as a date; people mean the text.
            if kind in ("str", "timestamp", "value") or (kind in ("int", "float") and _not_decimal(node.value)):
                return node.value
            if kind in ("int", "float", "bool", "null"):
                try:
                    return self.construct_object(node)
                except (ValueError, KeyError, IndexError):
                    raise self._fail(node, f"not a valid {kind}; put it in quotes if it is text") from None
        raise self._fail(node, f"the YAML tag {kind} is not supported; remove it")

    def _mapping(self, node: yaml.MappingNode, key: Key, depth: int) -> dict[str, Any]:
        own: dict[str, Any] = {}
        merges: list[yaml.Node] = []
        for name, value in node.value:
            if name.tag == _TAG + "merge":
                merges += value.value if isinstance(value, yaml.SequenceNode) else [value]
                continue
            if not isinstance(name, yaml.ScalarNode):
                raise self._fail(name, "a key must be plain text; put a value that starts with { or [ in quotes")
            child = (*key, name.value)
            if name.value in own:
                raise self._fail(name, f"duplicate key {name.value}, first on line {self.lines[child]}; keep one")
            self.lines.setdefault(child, name.start_mark.line + 1)
            own[name.value] = self._value(value, child, depth + 1)
        for merge in merges:
            inherited = self._value(merge, key, depth + 1)
            if not isinstance(inherited, dict):
                raise self._fail(merge, "<< merges mappings only; point it at one")
            own = inherited | own
        return own


def _not_decimal(text: str) -> bool:
    return bool(re.match(r"[-+]?0[0-9xb_]", text)) or ":" in text
