"""The queries in other people's dashboards and rule files."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenpager.document import Key, parse_yaml, read_text
from tokenpager.errors import UserError

MAX_FILE_BYTES = 16 * 2**20

_EXPR_KEY = re.compile(r'(?<!\\)"(expr|query)"\s*:\s*"')
_VARIABLE_QUERY = re.compile(r"\s*(?:label_values\((.+),\s*[\w.]+\s*\)|query_result\((.+)\))\s*", re.DOTALL)


@dataclass(frozen=True)
class UserQuery:
    place: str  # file:line
    title: str  # of its panel, variable or rule
    text: str
    records: str | None = None


def read_queries(path: Path) -> list[UserQuery]:
    """From Grafana's JSON, Prometheus rules, a PrometheusRule, or a ConfigMap that holds any of them."""
    queries = list(_queries(read_text(path, MAX_FILE_BYTES), str(path)))
    if not queries:
        raise UserError(f"{path}:1: no `expr` in it; give a Grafana dashboard's JSON or a Prometheus rule file")
    return queries


def _queries(text: str, name: str) -> Iterator[UserQuery]:
    return _from_json(text, name) if text.lstrip().startswith(("{", "[")) else _from_yaml(text, name)


def _from_json(text: str, name: str) -> Iterator[UserQuery]:
    try:
        found = list(_strings(json.loads(text), (), "", None))
    except json.JSONDecodeError as error:
        raise UserError(f"{name}:{error.lineno}: not valid JSON ({error.msg}); export the dashboard again") from None
    except (RecursionError, ValueError):
        raise UserError(f"{name}:1: nested too deeply, or holds an endless number; export it again") from None
    # The parser keeps no positions, but it keeps the order of the keys.
    places, line, position = _EXPR_KEY.finditer(text), 1, 0
    for key, value, title, records in found:
        if key[-1] in ("expr", "query") and (place := next(places, None)):
            line, position = line + text.count("\n", position, place.start()), place.start()
        yield from _query(key, value, title, records, f"{name}:{line}")


def _from_yaml(text: str, name: str) -> Iterator[UserQuery]:
    lines_before = 0
    for part in re.split(r"(?m)^---(?=\s|$)", text):
        document = parse_yaml("\n" * lines_before + part, name)
        for key, value, title, records in _strings(document.data, (), "", None):
            yield from _query(key, value, title, records, document.place(key))
        lines_before += part.count("\n")


def _query(key: Key, value: str, title: str, records: str | None, place: str) -> Iterator[UserQuery]:
    if key[-1] == "expr" and value.strip():
        yield UserQuery(place, title, value.strip(), records)
    elif key[-1] == "query" and (inner := _VARIABLE_QUERY.fullmatch(value[:10_000])):
        yield UserQuery(place, f"variable {title}", inner[1] or inner[2])
    elif _is_embedded_file(key):
        yield from _queries(value, f"{place}:{key[-1]}")


def _strings(data: Any, key: Key, title: str, records: str | None) -> Iterator[tuple[Key, str, str, str | None]]:
    """The strings that may hold queries, each with the nearest name above it."""
    if isinstance(data, str) and key and (key[-1] in ("expr", "query") or _is_embedded_file(key)):
        yield key, data, title, records
    elif isinstance(data, dict):
        records = data["record"] if isinstance(data.get("record"), str) else None
        own = (data.get(name) for name in ("title", "alert", "record", "name"))
        title = next((name for name in own if isinstance(name, str) and name), title)
        for name, value in data.items():
            yield from _strings(value, (*key, name), title, records)
    elif isinstance(data, list):
        for index, value in enumerate(data):
            yield from _strings(value, (*key, index), title, None)


def _is_embedded_file(key: Key) -> bool:
    return len(key) > 1 and key[-2] == "data" and str(key[-1]).lower().endswith((".json", ".yml", ".yaml", ".rules"))
