"""Talking to one server: the OpenAI routes, and the optional ones that vLLM and llama.cpp add."""

import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

from tokenpager.clients.http import Http, Reply, redacted
from tokenpager.errors import Unreachable, UserError, suggest
from tokenpager.live.canary.recording import TOP_LOGPROBS, Endpoint, Model, Phase, Prompt, is_text, plain_text

PATHS: dict[Endpoint, str] = {"chat": "/v1/chat/completions", "completions": "/v1/completions"}
# A refusal is the server's considered answer to this request. Any other failure says nothing about the model.
REFUSALS = (400, 404, 405, 413, 422, 501)

_MAX_REPLY_BYTES = 4 * 2**20
_SAMPLING_KEYS = ("temperature", "top_k", "top_p", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty")
# Llama 3.2's template prints today's date unless it is given one, which would be drift every midnight.
_FIXED_DATE = {"chat_template_kwargs": {"date_string": "26 Jul 2024"}}


@dataclass(frozen=True)
class Request:
    """One request that was sent. `generates` is true on the completion routes; `status` is None without an answer."""

    path: str
    generates: bool
    seconds: float
    status: int | None


OnRequest = Callable[[Request], None]


@dataclass(frozen=True)
class Dialect:
    """Which optional request fields an endpoint takes."""

    logprobs: bool
    extensions: bool


class Server:
    def __init__(self, http: Http, model: str | None, on_request: OnRequest | None) -> None:
        self.url = redacted(http.base_url)
        self.requests = 0
        self._http = http
        self._on_request = on_request
        self._lock = threading.Lock()
        self._salt = secrets.token_hex(16)
        self._missing: set[str] = set()
        self.model = self._find_model(model)

    def complete(
        self, endpoint: Endpoint, prompt: Prompt, dialect: Dialect, phase: Phase = "warm", **parameters: float
    ) -> Reply:
        """A reply with status 200 or one of REFUSALS."""
        body = self._question(endpoint, prompt) | parameters
        if dialect.logprobs:
            body |= (
                {"logprobs": True, "top_logprobs": TOP_LOGPROBS} if endpoint == "chat" else {"logprobs": TOP_LOGPROBS}
            )
        if dialect.extensions:
            body |= self._cache_control(phase) | (_FIXED_DATE if endpoint == "chat" else {})
        return _checked(self._send(PATHS[endpoint], body))

    def token_ids(self, endpoint: Endpoint, prompt: Prompt) -> tuple[int, ...] | None:
        question = self._question(endpoint, prompt) | (_FIXED_DATE if endpoint == "chat" else {})
        if self.model.engine == "llamacpp":
            text = question.get("prompt") or self._optional("/apply-template", question).get("prompt")
            if not text:
                return None
            question = {"content": text, "add_special": True}
        ids = self._optional("/tokenize", question).get("tokens")
        return tuple(ids) if isinstance(ids, list) and ids and all(type(each) is int for each in ids) else None

    def declared_sampling(self) -> dict[str, float]:
        if self.model.engine != "llamacpp":
            return {}
        settings = _dig(self._optional("/props", None), "default_generation_settings", "params")
        values = {key: _dig(settings, key) for key in _SAMPLING_KEYS}
        return {
            key: round(value, 4) for key, value in values.items() if type(value) in (int, float) and abs(value) < 1e9
        }

    def _question(self, endpoint: Endpoint, prompt: Prompt) -> dict[str, Any]:
        if endpoint == "chat":
            return {"model": self.model.name, "messages": [asdict(message) for message in prompt]}
        return {"model": self.model.name, "prompt": plain_text(prompt)}

    def _cache_control(self, phase: Phase) -> dict[str, Any]:
        """A server that has seen these prompts before would otherwise never answer cold."""
        if self.model.engine == "llamacpp":
            return {"cache_prompt": phase == "warm"}
        return {"cache_salt": self._salt + ("-2" if phase == "concurrent" else "-1")}

    def _find_model(self, wanted: str | None) -> Model:
        reply = _checked(self._send("/v1/models", None))
        listed = _dig(reply.json(), "data") if reply.status == 200 else None
        entries = {
            entry["id"]: entry for entry in (listed if isinstance(listed, list) else ()) if is_text(_dig(entry, "id"))
        }
        if not wanted and len(entries) != 1:
            found = f"serves {', '.join(sorted(entries))}" if entries else f"lists no model (HTTP {reply.status})"
            raise UserError(f"{reply.url}: {found}; check the URL, or name the model with --model")
        name = wanted or next(iter(entries))
        if entries and name not in entries:
            raise UserError(f"{reply.url}: does not serve the model {name}; {suggest(name, entries)}")
        engine, meta = _dig(entries, name, "owned_by"), _dig(entries, name, "meta")
        parameters, size = (value if type(value := _dig(meta, key)) is int else None for key in ("n_params", "size"))
        source = redacted(root) if isinstance(root := _dig(entries, name, "root"), str) else None
        return Model(name, engine if engine in ("vllm", "llamacpp") else None, parameters, size, source)

    def _optional(self, path: str, body: dict[str, Any] | None) -> dict[str, Any]:
        """The JSON object from a route that a server or a gateway need not have, or else an empty one."""
        if path in self._missing:
            return {}
        try:
            reply = self._send(path, body)
            if reply.status in (400, 422):
                return {}
            if reply.status == 200 and isinstance(found := reply.json(), dict):
                return found
        except Unreachable:
            pass
        self._missing.add(path)
        return {}

    def _send(self, path: str, body: dict[str, Any] | None) -> Reply:
        started, status = time.monotonic(), None
        try:
            reply = self._http.request("POST" if body else "GET", path, json=body, max_bytes=_MAX_REPLY_BYTES)
            status = reply.status
            return reply
        finally:
            seconds = time.monotonic() - started
            with self._lock:
                self.requests += 1
                if self._on_request:
                    self._on_request(Request(path, path in PATHS.values(), seconds, status))


def _checked(reply: Reply) -> Reply:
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


def _dig(value: Any, *keys: str) -> Any:
    for key in keys:
        value = value.get(key) if isinstance(value, dict) else None
    return value
