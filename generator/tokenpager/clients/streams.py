"""Timing a streamed completion from the moments at which its parts arrived."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from tokenpager.clients.openai import dig

Arrival = tuple[float, bytes]  # seconds since the request, and what one read gave
_TEXT_KEYS = ("content", "reasoning_content", "reasoning")


@dataclass(frozen=True)
class Stream:
    """`first_token` is None unless the answer was complete."""

    first_token: float | None = None
    seconds_per_token: float | None = None  # None when the whole answer came at once
    error_code: object = None  # of an error that came after the HTTP 200


def read_stream(arrivals: Sequence[Arrival], as_openai: Callable[[Any], Any] = lambda event: event) -> Stream:
    """Takes server-sent events, JSON lines, or the single object of a server that ignores `stream`."""
    pieces: list[float] = []
    finished, tokens, shows_reasoning = None, 0, False
    for seconds, raw in _events(arrivals):
        event = as_openai(raw)
        choices = dig(event, "choices")
        choice = choices[0] if isinstance(choices, list) and choices else {}
        if dig(event, "error") or dig(choice, "finish_reason") in ("error", "abort"):
            return Stream(error_code=dig(event, "error", "code"))
        message = dig(choice, "delta") or dig(choice, "message")
        content, *reasoning = (dig(message, key) for key in _TEXT_KEYS)
        shows_reasoning |= any(reasoning)
        if content or any(reasoning) or dig(choice, "text"):
            pieces.append(seconds)
        if finished is None and (dig(choice, "finish_reason") or (raw == "[DONE]" and pieces)):
            finished = seconds
        if usage := dig(event, "usage"):
            hidden = 0 if shows_reasoning else _count(usage, "completion_tokens_details", "reasoning_tokens")
            tokens = _count(usage, "completion_tokens") - hidden
    if finished is None:
        return Stream()
    # A model that hides its reasoning may spend every token on it. Its first token came no later than its end.
    first = pieces[0] if pieces else finished
    later = [seconds for seconds in pieces if seconds > first]
    if not later:
        return Stream(first)
    # One event may hold several tokens.
    later_tokens = len(later) * max(tokens / len(pieces), 1)
    return Stream(first, (later[-1] - first) / later_tokens)


def _count(usage: Any, *keys: str) -> int:
    value = dig(usage, *keys)
    return value if type(value) is int and 0 <= value < 10**9 else 0


def _events(arrivals: Sequence[Arrival]) -> Iterator[tuple[float, Any]]:
    if not arrivals:
        return
    if (whole := _parsed(b"".join(data for _, data in arrivals))) is not None:
        yield arrivals[-1][0], whole
        return
    unfinished = b""
    for seconds, data in (*arrivals, (arrivals[-1][0], b"\n")):
        *lines, unfinished = (unfinished + data).split(b"\n")
        for line in lines:
            text = line.removeprefix(b"data:").strip()
            yield seconds, "[DONE]" if text == b"[DONE]" else _parsed(text)


def _parsed(text: bytes) -> Any:
    with suppress(ValueError, RecursionError):
        return json.loads(text)
    return None
