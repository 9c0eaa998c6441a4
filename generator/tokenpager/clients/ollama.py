"""Ollama, asked in OpenAI's terms without ever making it load a model.

Its own /v1 routes take no context length, so they reload a model that a client has loaded with another one.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any

from tokenpager.clients.http import Reply
from tokenpager.clients.openai import PATHS, OpenAI, dig, is_text
from tokenpager.errors import Unreachable, UserError

# A model with less time than this left may be gone when a request arrives, and would be loaded again.
EXPIRY_MARGIN = 5

_PS_TIMEOUT = 10
_NATIVE = {PATHS["chat"]: "/api/chat", PATHS["completions"]: "/api/generate", PATHS["embeddings"]: "/api/embed"}


class NotLoaded(UserError):
    """The request was not sent, as it would have loaded the model."""


@dataclass(frozen=True)
class LoadedModel:
    """What /api/ps says."""

    name: str
    size_bytes: int
    gpu_bytes: int
    context_length: int | None
    expires_at: str  # to the nanosecond; it moves whenever the last request in flight ends
    seconds_left: float  # by the server's clock; below 0 while requests keep it past its time

    @property
    def is_leaving(self) -> bool:
        return abs(self.seconds_left) < EXPIRY_MARGIN


def same_model(one: str, other: str) -> bool:
    """Ollama ignores letter case, and the tag `latest` may be left out."""
    return one.lower().removesuffix(":latest") == other.lower().removesuffix(":latest")


class Ollama(OpenAI):
    def loaded_models(self) -> list[LoadedModel]:
        reply = super().send("/api/ps", timeout=_PS_TIMEOUT)
        if reply.status >= 500:
            raise Unreachable(f"{reply.url}: HTTP {reply.status}; see the server's log")
        try:
            date = reply.headers.get("date")
            now = parsedate_to_datetime(date).replace(tzinfo=UTC) if date else datetime.now(UTC)
            return [_loaded(entry, now) for entry in reply.json()["models"] or ()]
        except (Unreachable, LookupError, TypeError, ValueError, OverflowError):
            raise UserError(f"{reply.url}: HTTP {reply.status} without Ollama's list; check the URL and key") from None

    def loaded(self, model: str) -> LoadedModel | None:
        return next((each for each in self.loaded_models() if same_model(each.name, model)), None)

    def send(self, path: str, body: Mapping[str, Any] | None = None, **options: Any) -> Reply:
        """Raises NotLoaded rather than load the model."""
        if not body or path not in _NATIVE:
            return super().send(path, body, **options)
        loaded = self.loaded(body["model"])
        if not loaded or loaded.is_leaving:
            raise NotLoaded(f"{body['model']} is not loaded, and a request would load it")
        reply = super().send(_NATIVE[path], _native(body, loaded), **options)
        if reply.status != 200 or body.get("stream"):
            return reply
        return replace(reply, body=json.dumps(self.as_openai(reply.json())).encode())

    def as_openai(self, event: Any) -> Any:
        if not isinstance(event, dict) or "error" in event:
            return event
        usage = {"prompt_tokens": event.get("prompt_eval_count"), "completion_tokens": event.get("eval_count")}
        if isinstance(event.get("embeddings"), list):
            return {"data": [{"embedding": embedding} for embedding in event["embeddings"]], "usage": usage}
        message = {"content": dig(event, "message", "content"), "reasoning": dig(event, "message", "thinking")}
        choice = {"message": message} if "message" in event else {"text": event.get("response")}
        ending = event.get("done") and (event.get("done_reason") or "stop")
        choice |= {"finish_reason": ending, "logprobs": {"content": event.get("logprobs")}}
        return {"choices": [choice], "usage": usage}


def _native(body: Mapping[str, Any], loaded: LoadedModel) -> dict[str, Any]:
    """As Ollama's /v1 routes translate it. It has no `keep_alive`, which would also apply to clients' next requests."""
    options = {"temperature": body.get("temperature", 1), "top_p": 1}
    sizes = {"num_predict": body.get("max_tokens"), "num_ctx": loaded.context_length}
    kept = ("model", "prompt", "input", "messages", *(("logprobs", "top_logprobs") if "messages" in body else ()))
    return {
        **{key: body[key] for key in kept if key in body},
        "stream": bool(body.get("stream")),
        "options": options | {key: size for key, size in sizes.items() if size},
    }


def _loaded(entry: Mapping[str, Any], now: datetime) -> LoadedModel:
    if not is_text(entry["name"]):
        raise ValueError
    left = (datetime.fromisoformat(entry["expires_at"]) - now).total_seconds()
    size, in_gpu = int(entry["size"]), int(entry.get("size_vram", 0))
    return LoadedModel(entry["name"], size, in_gpu, entry.get("context_length"), entry["expires_at"], left)
