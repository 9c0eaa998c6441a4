"""The queries in a user's own dashboards, rules and autoscalers."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from tokenpager.document import Document, Key, parse_yaml, read_text
from tokenpager.errors import UserError

MAX_FILE_BYTES = 16 * 2**20

_QUERY_KEYS = ("expr", "query", "matchers")
_QUERY_KEY_IN_JSON = re.compile(rf'(?<!\\)"(?:{"|".join(_QUERY_KEYS)})"\s*:')
_LABEL_VALUES = re.compile(r"\s*label_values\((.+),\s*([\w.]+)\s*\)\s*", re.DOTALL)
_QUERY_RESULT = re.compile(r"\s*query_result\((.+)\)\s*", re.DOTALL)
# Alert annotations are Go templates too, so `{{` alone is no sign of Helm.
_HELM = re.compile(
    r"\{\{[^{}]{0,200}?(?:(?<!\w)\.(?:Values|Release|Chart|Files)\b|\b(?:include|toYaml)\s)"
    r"|^[ \t]*\{\{-?\s*(?:if|range)",
    re.MULTILINE,
)


@dataclass(frozen=True)
class UserQuery:
    place: str  # file:line
    title: str  # of its panel, variable, rule or autoscaler
    text: str
    records: str | None = None  # the series that its rule writes
    lists: str | None = None  # the label whose values a dashboard variable offers
    thresholds: tuple[str, ...] = ()  # what KEDA compares it with


@dataclass
class UserFile:
    path: Path
    queries: list[UserQuery] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)  # why it, or a file inside it, could not be read


def read_files(paths: Sequence[Path]) -> list[UserFile]:
    """A file that cannot be read does not stop the others. Raises UserError when none has a query."""
    files = [_read(path) for path in dict.fromkeys(paths)]
    if files and not any(file.queries for file in files):
        fix = "give a Grafana or Perses dashboard, Prometheus rules, a ConfigMap of them, or a KEDA ScaledObject"
        reasons = (file.errors or [f"{file.path}:1: no `expr` or Prometheus query in it; {fix}"] for file in files)
        raise UserError("\n".join(reason for listed in reasons for reason in listed))
    return files


def parse_file(text: str, path: Path) -> UserFile:
    file = UserFile(path)
    _add_queries(file, text, str(path))
    return file


def _read(path: Path) -> UserFile:
    try:
        return parse_file(read_text(path, MAX_FILE_BYTES), path)
    except UserError as error:
        return UserFile(path, errors=[str(error)])


def _add_queries(file: UserFile, text: str, name: str) -> None:
    queries: list[UserQuery] = []
    embedded: list[tuple[str, str]] = []
    error = None
    try:
        for document in _documents(text, name):
            for key, owner, title in _entries(document.data, (), ""):
                queries += _queries(document, key, owner, title)
                if _is_embedded_file(key, owner[key[-1]]):
                    embedded.append((owner[key[-1]], f"{document.place(key)}:{key[-1]}"))
    except UserError as caught:
        error = str(caught)
    helm = _HELM.search(text)
    if helm and (error or not (queries or embedded) or any(_HELM.search(query.text) for query in queries)):
        line = text.count("\n", 0, helm.start()) + 1
        error = f"{name}:{line}: this is a Helm template; run `helm template CHART > rendered.yaml` and check that file"
    if error:
        file.errors.append(error)
        return
    file.queries += queries
    for inner_text, inner_name in embedded:
        _add_queries(file, inner_text, inner_name)


def _documents(text: str, name: str) -> Iterator[Document]:
    if text.lstrip().startswith(("{", "[")):
        yield _parse_json(text, name)
        return
    lines_before = 0
    for part in re.split(r"(?m)^---(?=\s|$)", text):
        yield parse_yaml("\n" * lines_before + part, name)
        lines_before += part.count("\n")


def _parse_json(text: str, name: str) -> Document:
    try:
        data = json.loads(text)
        keys = [key for key, _, _ in _entries(data, (), "") if key[-1] in _QUERY_KEYS]
    except json.JSONDecodeError as error:
        raise UserError(f"{name}:{error.lineno}: not valid JSON ({error.msg}); export the dashboard again") from None
    except (RecursionError, ValueError):
        raise UserError(f"{name}:1: nested too deeply, or holds an endless number; export it again") from None
    # The parser keeps no positions, but it keeps the order of the keys.
    lines, line, position = {}, 1, 0
    for key, match in zip(keys, _QUERY_KEY_IN_JSON.finditer(text), strict=False):
        line, position = line + text.count("\n", position, match.start()), match.start()
        lines[key] = line
    return Document(name, data, lines)


def _entries(data: Any, key: Key, title: str) -> Iterator[tuple[Key, Mapping[Any, Any], str]]:
    """Every key in the data, with the mapping that holds it and the nearest name above it."""
    if isinstance(data, dict):
        # Perses names a panel under `display`, and Kubernetes an object under `metadata`.
        named = (data, *(part for name in ("display", "metadata") if isinstance(part := data.get(name), dict)))
        names = (part.get(name) for part in named for name in ("title", "alert", "record", "name"))
        title = next((name for name in names if isinstance(name, str) and name), title)
        for name, value in data.items():
            yield (*key, name), data, title
            yield from _entries(value, (*key, name), title)
    elif isinstance(data, list):
        for index, value in enumerate(data):
            yield from _entries(value, (*key, index), title)


def _queries(document: Document, key: Key, owner: Mapping[Any, Any], title: str) -> Iterator[UserQuery]:
    if key[-1] not in _QUERY_KEYS:
        return
    value, place = owner[key[-1]], document.place(key)
    in_perses_plugin = key[-3:-1] == ("plugin", "spec")
    if key[-1] == "matchers":
        for selector in value if in_perses_plugin and isinstance(value, list) else ():
            yield UserQuery(place, f"variable {title}", str(selector), lists=_text(owner.get("labelName")))
    elif not _text(value):
        return
    elif key[-1] == "expr" or in_perses_plugin:
        yield UserQuery(place, title, value.strip(), records=_text(owner.get("record")))
    elif "serverAddress" in owner or (key[-2:-1] == ("metadata",) and "threshold" in owner):
        thresholds = tuple(str(owner[name]) for name in ("threshold", "activationThreshold") if name in owner)
        yield UserQuery(place, title, value.strip(), thresholds=thresholds)
    elif listing := _LABEL_VALUES.fullmatch(value[:10_000]):
        yield UserQuery(place, f"variable {title}", listing[1], lists=listing[2])
    elif result := _QUERY_RESULT.fullmatch(value[:10_000]):
        yield UserQuery(place, f"variable {title}", result[1])


def _text(value: Any) -> str | None:
    return value if isinstance(value, str) and value.strip() else None


def _is_embedded_file(key: Key, value: Any) -> bool:
    """A ConfigMap's entry, or the Grafana operator's `json`, that holds queries."""
    is_file = key[-2:-1] == ("data",) or key[-2:] == ("spec", "json")
    is_other_format = re.search(r"\.(?!(json|ya?ml|rules?)$)\w+$", str(key[-1]).lower())
    return is_file and not is_other_format and bool(re.search(r'\b(expr|query)"?\s*:', _text(value) or ""))
