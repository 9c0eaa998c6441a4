"""The built-in prompts, and reading a user's own."""

import json
from pathlib import Path
from typing import Any

from tokenpager.clients.openai import Message, Prompt, is_text, user
from tokenpager.document import parse_yaml, read_text
from tokenpager.errors import UserError
from tokenpager.live.canary.recording import Suite

MAX_PROMPTS = 200

# Short, and each hard on a tokenizer or a template in its own way. A baseline carries its prompts, so these may change.
BUILT_IN = Suite(
    (
        user("3**7=?"),
        user("The three largest cities of Brazil are"),
        user("def mean(values):\n    total = 0\n    for"),
        user("Übersetze ins Englische: Schöne Grüße aus 東京"),
        user("Invoice 20481 totals $1,375.90, so it's"),
        user("red, green, red, green, red,"),
        (Message("system", "Answer briefly."), Message("user", "Why do leaves fall?")),
        (Message("user", "Name a metal."), Message("assistant", "Copper."), Message("user", "What is it used for?")),
    )
)

# Many continuations are likely, so the server's choices show its sampling defaults.
OPEN_ENDED = tuple(user(f"Write a strange story about {topic}.") for topic in ("a door", "rain", "a map", "salt"))

_SHAPE = "a prompt is text, or `messages`: a list of `role` and `content`, both text"


def read_prompts(path: Path) -> tuple[Prompt, ...]:
    """A YAML or JSON list, JSON Lines, or else a prompt on each line."""
    text, kind = read_text(path), path.suffix.lower()
    if kind in (".yaml", ".yml", ".json"):
        entries = _list_entries(text, path)
    else:
        lines = [(f"{path}:{number}", line.rstrip()) for number, line in enumerate(text.split("\n"), 1) if line.strip()]
        entries = [(place, _json(line, place) if kind == ".jsonl" else line) for place, line in lines]
    prompts = tuple(dict.fromkeys(_prompt(entry, place) for place, entry in entries))
    if not 0 < len(prompts) <= MAX_PROMPTS:
        raise UserError(f"{path}:1: {len(prompts)} prompts; give between 1 and {MAX_PROMPTS}")
    return prompts


def _list_entries(text: str, path: Path) -> list[tuple[str, Any]]:
    entries: Any
    if path.suffix.lower() == ".json":
        # YAML is not quite a superset: it takes neither tabs nor the surrogate pairs that JSON writers emit.
        entries = _json(text, str(path), with_line=True)
        places = [f"{path}: prompt {index + 1}" for index in range(len(entries))] if isinstance(entries, list) else []
    else:
        document = parse_yaml(text, str(path))
        entries = document.data
        places = [document.place((index,)) for index in range(len(entries))] if isinstance(entries, list) else []
    if not isinstance(entries, list):
        raise UserError(f"{path}:1: expected a list of prompts; {_SHAPE}")
    return list(zip(places, entries, strict=True))


def _json(text: str, place: str, with_line: bool = False) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line = f":{getattr(error, 'lineno', 1)}" if with_line else ""
        raise UserError(f"{place}{line}: not valid JSON; close its quotes and brackets") from None


def _prompt(entry: Any, place: str) -> Prompt:
    if isinstance(entry, dict) and len(entry) == 1:
        entry = entry.get("messages", entry.get("prompt"))
    messages = [{"role": "user", "content": entry}] if isinstance(entry, str) else entry
    if not isinstance(messages, list) or not messages or not all(map(_is_message, messages)):
        raise UserError(f"{place}: {_SHAPE}; in YAML, quote a number or text that has `: `")
    return tuple(Message(message["role"].lower(), message["content"]) for message in messages)


def _is_message(message: Any) -> bool:
    return isinstance(message, dict) and message.keys() == {"role", "content"} and all(map(is_text, message.values()))
