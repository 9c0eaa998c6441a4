"""The OpenAI API as inference servers offer it: models, completions and embeddings."""

import math
import re
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from typing import Any, Literal

from tokenpager.clients.http import Http, Reply, redacted
from tokenpager.errors import Unreachable, UserError

Route = Literal["completions", "chat", "embeddings"]
PREFIX = "/v1"
PATHS: Mapping[Route, str] = {
    "completions": "/v1/completions",
    "chat": "/v1/chat/completions",
    "embeddings": "/v1/embeddings",
}
# A refusal is the server's considered answer to this request. Any other failure says nothing about the model.
REFUSALS = (400, 404, 405, 413, 422, 501)
# Servers write "impossible" or "not in the top list" as null, -9999 or the lowest float.
NO_LOGPROB = -9000

_MAX_REPLY_BYTES = 4 * 2**20
# Some releases give a vocabulary entry where others give its text.
_VOCABULARY_MARKS = str.maketrans({"\u2581": " ", "\u0120": " ", "\u010a": "\n"})


@dataclass(frozen=True)
class Message:
    role: str
    content: str


Prompt = tuple[Message, ...]


@dataclass(frozen=True)
class Position:
    """One generated token, and the likeliest tokens in its place with their logprobs."""

    token: str
    top: Mapping[str, float]


@dataclass(frozen=True)
class Answer:
    text: str
    positions: tuple[Position, ...] = ()
    prompt_tokens: int | None = None


@dataclass(frozen=True)
class Model:
    """What /v1/models says."""

    name: str
    engine: str | None = None  # `owned_by`, which most servers set to the engine's name
    parameters: int | None = None
    size_bytes: int | None = None
    source: str | None = None


class OpenAI:
    def __init__(self, http: Http, prefix: str = PREFIX) -> None:
        """`prefix` is what this server has in place of /v1."""
        self.http, self._prefix = http, f"/{prefix.strip('/')}".rstrip("/")

    def send(self, path: str, body: Mapping[str, Any] | None = None, **options: Any) -> Reply:
        if path.startswith(f"{PREFIX}/"):
            path = self._prefix + path.removeprefix(PREFIX)
        return self.http.request("POST" if body else "GET", path, json=body, max_bytes=_MAX_REPLY_BYTES, **options)

    def ask(
        self, route: Route, prompt: Prompt, model: str | None, timeout: float | None = None, **fields: Any
    ) -> Reply:
        return self.send(PATHS[route], question(route, prompt, model) | fields, timeout=timeout)

    def as_openai(self, event: Any) -> Any:
        """One event of a stream, in OpenAI's format."""
        return event

    def models(self, *, or_fail: bool = False) -> list[Model]:
        """Empty when the server does not tell. Adapters come last, as they may have to be loaded first."""
        try:
            reply = checked(self.send("/v1/models"))
            listed = dig(reply.json(), "data") if reply.status == 200 else None
        except UserError:
            if or_fail:
                raise
            return []
        entries = [entry for entry in listed if is_text(dig(entry, "id"))] if isinstance(listed, list) else []
        return [_model(entry) for entry in sorted(entries, key=lambda entry: bool(entry.get("parent")))]


def user(text: str) -> Prompt:
    return (Message("user", text),)


def plain_text(prompt: Prompt) -> str:
    """The prompt as the routes other than chat get it."""
    return "\n".join(message.content for message in prompt)


def question(route: Route, prompt: Prompt, model: str | None) -> dict[str, Any]:
    named = {"model": model} if model else {}
    if route == "chat":
        return {**named, "messages": [asdict(message) for message in prompt]}
    return {**named, "prompt" if route == "completions" else "input": plain_text(prompt)}


def checked(reply: Reply) -> Reply:
    """Raises Unreachable unless the status is 200 or one of REFUSALS."""
    if reply.status == 200 or reply.status in REFUSALS:
        return reply
    # The body is left out: some servers quote the rejected key in it.
    if reply.status in (401, 403):
        fix = "give the server's API key"
    elif reply.status in (429, 503):
        fix = "the server is loading or overloaded; try again later"
    else:
        fix = "use the address that it redirects to" if reply.status // 100 == 3 else "see the server's log"
    raise Unreachable(f"{reply.url}: HTTP {reply.status}; {fix}")


def read_answer(reply: Reply) -> Answer:
    """Raises Unreachable unless the body holds a result. An embedding is an answer without text."""
    body = reply.json()
    try:
        count = int(dig(body, "usage", "prompt_tokens") or 0) or None
        if "data" in body and body["data"][0]["embedding"]:
            return Answer("", (), count)
        choice = body["choices"][0]
        if not body.get("error") and choice.get("finish_reason") not in ("error", "abort"):
            return Answer(_text(choice), _positions(choice.get("logprobs") or {}), count)
    except (LookupError, TypeError, AttributeError, ValueError, OverflowError):
        raise Unreachable(
            f"{reply.url}: the answer is not an OpenAI-style result; check the URL and the server's log"
        ) from None
    raise Unreachable(f"{reply.url}: the server gave up on the request; see its log")


def answer_of(reply: Reply) -> Answer | None:
    """None for a request that failed, whatever its status says."""
    try:
        return read_answer(reply) if reply.status == 200 else None
    except Unreachable:
        return None


def is_corrupt(reply: Reply) -> bool:
    """Whether the model computed NaN. Servers write that as NaN, null or -9999, or fail to write the reply at all."""
    if reply.status != 200:
        # Python's json module, as vLLM passes it on.
        return b"Out of range float values" in reply.body[:1000]
    with suppress(Unreachable, LookupError, TypeError, OverflowError):
        if "data" in (body := reply.json()):
            return any(value is None or not math.isfinite(value) for value in body["data"][0]["embedding"])
        # Some token is always likely, so every position has a usable logprob.
        return any(not position.top for position in read_answer(reply).positions)
    return False


def dig(value: Any, *keys: str) -> Any:
    """What nested JSON objects hold under these keys, or None."""
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def is_text(value: object) -> bool:
    """Not blank, and without the half characters that JSON allows and UTF-8 cannot send."""
    return isinstance(value, str) and bool(value.strip()) and value == encodable(value)


def encodable(text: str) -> str:
    return re.sub("[\ud800-\udfff]", "\ufffd", text)


def _model(entry: dict[str, Any]) -> Model:
    parameters, size = (
        value if type(value := dig(entry, "meta", key)) is int else None for key in ("n_params", "size")
    )
    owner, root = (value if is_text(value := entry.get(key)) else None for key in ("owned_by", "root"))
    return Model(entry["id"], owner, parameters, size, root and redacted(root))


def _text(choice: dict[str, Any]) -> str:
    if "message" not in choice:
        return encodable(choice["text"])
    message = choice["message"]
    return encodable(
        (message.get("reasoning_content") or message.get("reasoning") or "") + (message.get("content") or "")
    )


def _positions(logprobs: dict[str, Any]) -> tuple[Position, ...]:
    if logprobs.get("content"):
        return tuple(
            Position(_entry(item)[0], _top(map(_entry, [*(item.get("top_logprobs") or ()), item])))
            for item in logprobs["content"]
        )
    tokens = logprobs["tokens"] if logprobs.get("token_logprobs") or logprobs.get("top_logprobs") else ()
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
    return encodable(token.removeprefix("bytes:") if "\\x" in token else token).translate(_VOCABULARY_MARKS)


def _top(entries: Iterable[tuple[str, Any]]) -> dict[str, float]:
    """Likeliest first. Where two tokens have one spelling, the likelier stands for both."""
    known = [(name, float(value)) for name, value in entries if value is not None]
    usable = [(name, value) for name, value in known if math.isfinite(value) and value > NO_LOGPROB]
    top: dict[str, float] = {}
    for name, value in sorted(usable, key=lambda entry: -entry[1]):
        top.setdefault(name, round(min(value, 0), 4))
    return top
