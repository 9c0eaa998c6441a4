"""Reading a completion, in any of the shapes that OpenAI-compatible servers give logprobs."""

import math
import re
from collections.abc import Iterable
from typing import Any

from tokenpager.clients.http import Reply
from tokenpager.errors import Unreachable
from tokenpager.live.canary.recording import NO_LOGPROB, Answer, Position

# Some releases give a vocabulary entry where others give its text.
_VOCABULARY_MARKS = str.maketrans({"\u2581": " ", "\u0120": " ", "\u010a": "\n"})


def read_answer(reply: Reply) -> Answer:
    body = reply.json()
    try:
        choice = body["choices"][0]
        if choice.get("finish_reason") not in ("error", "abort"):
            count = (body.get("usage") or {}).get("prompt_tokens")
            return Answer(_text(choice), _positions(choice.get("logprobs") or {}), int(count) if count else None)
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError):
        raise Unreachable(
            f"{reply.url}: the answer is not an OpenAI-style completion; check the URL and the server's log"
        ) from None
    raise Unreachable(f"{reply.url}: the server gave up on the request; see its log")


def _text(choice: dict[str, Any]) -> str:
    if "message" not in choice:
        return _encodable(choice["text"])
    message = choice["message"]
    return _encodable(
        (message.get("reasoning_content") or message.get("reasoning") or "") + (message.get("content") or "")
    )


def _positions(logprobs: dict[str, Any]) -> tuple[Position, ...]:
    if logprobs.get("content"):
        return tuple(
            Position(_entry(item)[0], _top(map(_entry, [*(item.get("top_logprobs") or ()), item])))
            for item in logprobs["content"]
        )
    tokens = logprobs.get("tokens") or ()
    own = logprobs.get("token_logprobs") or [None] * len(tokens)
    tops = logprobs.get("top_logprobs") or [None] * len(tokens)
    return tuple(
        Position(_name(token), _top((_name(name), value) for name, value in [*(top or {}).items(), (token, logprob)]))
        for token, logprob, top in zip(tokens, own, tops, strict=True)
    )


def _entry(item: dict[str, Any]) -> tuple[str, Any]:
    raw = item.get("bytes")
    text = bytes(list(raw)).decode(errors="backslashreplace") if raw else item["token"]
    return _name(text), item.get("logprob")


def _name(token: str) -> str:
    r"""One spelling for a token. Bytes that are only part of a character read `\xe2`."""
    if match := re.fullmatch(r"<0x([0-9A-F]{2})>|bytes:((?:\\x[0-9a-fA-F]{2})+)", token):
        return bytes.fromhex(match[1] or match[2].replace("\\x", "")).decode(errors="backslashreplace")
    return _encodable(token.removeprefix("bytes:") if "\\x" in token else token).translate(_VOCABULARY_MARKS)


def _encodable(text: str) -> str:
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _top(entries: Iterable[tuple[str, Any]]) -> dict[str, float]:
    """Likeliest first. Where two tokens have one spelling, the likelier stands for both."""
    known = [(name, float(value)) for name, value in entries if value is not None]
    usable = [(name, value) for name, value in known if math.isfinite(value) and value > NO_LOGPROB]
    top: dict[str, float] = {}
    for name, value in sorted(usable, key=lambda entry: -entry[1]):
        top.setdefault(name, round(min(value, 0), 4))
    return top
