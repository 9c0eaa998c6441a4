"""Asking a server every prompt three times: cold, warm and concurrently."""

import math
import re
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from typing import Any, TypeVar

from tokenpager.catalogue import Catalogue, load_catalogue
from tokenpager.catalogue.api import Api
from tokenpager.clients.http import Access, Http, Reply, redacted
from tokenpager.clients.ollama import same_model
from tokenpager.clients.openai import (
    PATHS,
    Answer,
    Model,
    OpenAI,
    Prompt,
    checked,
    dig,
    is_corrupt,
    question,
    read_answer,
    user,
)
from tokenpager.errors import Unreachable, UserError, suggest
from tokenpager.live.canary.prompts import BUILT_IN, OPEN_ENDED
from tokenpager.live.canary.recording import TOP_LOGPROBS, Case, Endpoint, Phase, Recording, Sampling, Suite

DEFAULT_TIMEOUT = 60
_CONCURRENCY = 4
# Sampling defaults show only over many tokens, so those answers are this many times longer.
_SAMPLED_LENGTH = 6
_SAMPLING_KEYS = ("temperature", "top_k", "top_p", "min_p", "repeat_penalty", "presence_penalty", "frequency_penalty")
_CORRUPT = "so its output is corrupt; restart the server, and check its dtype, quantisation and GPU"
_LOGPROBS: Mapping[Endpoint, Mapping[str, Any]] = {
    "chat": {"logprobs": True, "top_logprobs": TOP_LOGPROBS},
    "completions": {"logprobs": TOP_LOGPROBS},
}

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


@dataclass(frozen=True)
class Request:
    """One request that was sent. `generates` is true on the completion routes; `status` is None without an answer."""

    path: str
    generates: bool
    seconds: float
    status: int | None


def record(
    base_url: str,
    access: Access | None = None,
    *,
    suite: Suite = BUILT_IN,
    model: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    on_request: Callable[[Request], None] | None = None,
    catalogue: Catalogue | None = None,
    client_of: Callable[[Http], OpenAI] = OpenAI,
    must_be_listed: bool = True,
) -> Recording:
    """Raises Unreachable rather than return part of a recording.

    `timeout` is for each request. `on_request` is called after each, from several threads but one at a time.
    """
    with Http(base_url, access, timeout) as http:
        client = _CountingClient(client_of(http), on_request)
        served = _find_model(client, model, must_be_listed)
        apis = {each.api.owned_by or name: each.api for name, each in (catalogue or load_catalogue()).engines.items()}
        recorder = _Recorder(client, served.name, apis.get(served.engine or "", Api()), suite)
        # Endpoints alternate so that short prompts share batches with long ones: batch size picks the kernel.
        cases = [recorder.cold_and_warm(endpoint, prompt) for prompt in suite.prompts for endpoint in suite.endpoints]
        if all(case.refused for case in cases):
            raise Unreachable(
                f"{client.url}: refused every prompt (HTTP {cases[0].refused}); "
                "check the URL and the model's name, and that the model generates text"
            )
        # Without logprobs, NaN logits show only as one token over and over: "!" in many vocabularies.
        texts = {answer.text for case in cases for answer in case.answers.values()}
        if len(texts) == 1 and re.fullmatch(r"([^\w\s])\1+", text := texts.pop()):
            raise Unreachable(f"{client.url}: the model answers every prompt with {text[:8]!r}, {_CORRUPT}")
        cases = _concurrently(recorder.again, cases)
        sampling = recorder.sampling(next(case.endpoint for case in cases if not case.refused))
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return Recording(client.url, now, client.requests, served, suite, tuple(cases), sampling)


class _CountingClient(OpenAI):
    def __init__(self, sender: OpenAI, on_request: Callable[[Request], None] | None) -> None:
        super().__init__(sender.http)
        self._sender, self.url, self.requests = sender, redacted(sender.http.base_url), 0
        self._on_request, self._lock = on_request, threading.Lock()
        self._missing: set[str] = set()

    def send(self, path: str, body: Mapping[str, Any] | None = None, **options: Any) -> Reply:
        started, status = time.monotonic(), None
        try:
            reply = self._sender.send(path, body, **options)
            status = reply.status
            return reply
        finally:
            request = Request(path, path in PATHS.values(), time.monotonic() - started, status)
            with self._lock:
                self.requests += 1
                if self._on_request:
                    self._on_request(request)

    def optional(self, path: str | None, body: Mapping[str, Any] | None = None) -> Any:
        """The JSON from a route that a server or a gateway need not have, or else None."""
        if path and path not in self._missing:
            with suppress(Unreachable):
                reply = self.send(path, body)
                if reply.status in (200, 400, 422):
                    return reply.json() if reply.status == 200 else None
            self._missing.add(path)
        return None


def _find_model(client: _CountingClient, wanted: str | None, must_be_listed: bool) -> Model:
    served = {model.name: model for model in client.models(or_fail=True)}
    if not wanted and len(served) != 1:
        offer = f"serves {', '.join(sorted(served))}" if served else "lists no model at /v1/models"
        raise UserError(f"{client.url}: {offer}; check the URL, or name the model with --model")
    name = wanted or next(iter(served))
    found = served.get(name) or next((model for model in served.values() if same_model(model.name, name)), None)
    if served and must_be_listed and not found:
        raise UserError(f"{client.url}: does not serve the model {name}; {suggest(name, served)}")
    return found or Model(name)


class _Recorder:
    def __init__(self, client: _CountingClient, model: str, api: Api, suite: Suite) -> None:
        self._client, self._model, self._api, self._max_tokens = client, model, api, suite.max_tokens
        self._salt = secrets.token_hex(16)
        self._accepted = {endpoint: self._negotiate(endpoint) for endpoint in suite.endpoints}

    def _optional_fields(self, endpoint: Endpoint, phase: Phase) -> dict[str, Any]:
        """A server that has seen these prompts before would never answer cold without the cache's fields."""
        fields = {**_LOGPROBS[endpoint], **(self._api.chat_fields if endpoint == "chat" else {})}
        if self._api.cache_switch:
            fields[self._api.cache_switch] = phase == "warm"
        if self._api.cache_salt:
            fields[self._api.cache_salt] = self._salt + ("-2" if phase == "concurrent" else "-1")
        return fields

    def _negotiate(self, endpoint: Endpoint) -> set[str]:
        """The optional fields that the endpoint takes; old and strict servers refuse those that they do not know."""
        richest, standard = self._optional_fields(endpoint, "warm"), _LOGPROBS[endpoint]
        for fields in (richest, standard) if richest != standard else (standard,):
            if self._send(endpoint, user("Hi"), temperature=0, max_tokens=1, **fields).status == 200:
                return set(fields)
        return set()

    def _send(self, endpoint: Endpoint, prompt: Prompt, **fields: Any) -> Reply:
        reply = self._client.ask(endpoint, prompt, self._model, **fields)
        if is_corrupt(reply):
            raise Unreachable(f"{reply.url}: the model's logprobs are NaN or infinite, {_CORRUPT}")
        return checked(reply)

    def _ask(self, endpoint: Endpoint, prompt: Prompt, phase: Phase, **parameters: Any) -> Answer | int:
        """The answer, or the status of a refusal."""
        fields = {k: v for k, v in self._optional_fields(endpoint, phase).items() if k in self._accepted[endpoint]}
        reply = self._send(endpoint, prompt, **fields | parameters)
        return read_answer(reply) if reply.status == 200 else reply.status

    def cold_and_warm(self, endpoint: Endpoint, prompt: Prompt) -> Case:
        first = self._ask(endpoint, prompt, "cold", temperature=0, max_tokens=self._max_tokens)
        if isinstance(first, int):
            return Case(endpoint, prompt, refused=first)
        case = self.again(Case(endpoint, prompt, {"cold": first}), "warm")
        ids = self._token_ids(endpoint, prompt)
        # The tokenize route can differ from the endpoint in just the special tokens that matter here.
        return replace(case, prompt_ids=ids) if ids and case.prompt_tokens <= {len(ids)} else case

    def again(self, case: Case, phase: Phase = "concurrent") -> Case:
        if case.refused:
            return case
        answer = self._ask(case.endpoint, case.prompt, phase, temperature=0, max_tokens=self._max_tokens)
        if isinstance(answer, int):
            raise Unreachable(
                f"{self._client.url}: HTTP {answer} for a request that it had just answered; "
                "give the address of one replica, once it has settled"
            )
        return replace(case, answers={**case.answers, phase: answer})

    def _token_ids(self, endpoint: Endpoint, prompt: Prompt) -> tuple[int, ...] | None:
        route = self._api.tokenize
        body = question(endpoint, prompt, self._model) | (self._api.chat_fields if endpoint == "chat" else {})
        if route.text_field:
            text = body.get("prompt") or dig(self._client.optional(route.template_path, body), "prompt")
            if not text:
                return None
            body = {route.text_field: text}
        ids = dig(self._client.optional(route.path, body | route.fields), "tokens")
        return tuple(ids) if isinstance(ids, list) and all(type(each) is int for each in ids) else None

    def sampling(self, endpoint: Endpoint) -> Sampling:
        def sample(prompt: Prompt) -> Answer | int:
            return self._ask(endpoint, prompt, "warm", max_tokens=_SAMPLED_LENGTH * self._max_tokens)

        draws = tuple(
            (round(math.exp(best), 4), position.top.get(position.token) == best)
            for answer in _concurrently(sample, OPEN_ENDED if self._accepted[endpoint] else ())
            if isinstance(answer, Answer)
            for position in answer.positions
            if len(position.top) > 1
            for best in [max(position.top.values())]
        )
        route = self._api.sampling_defaults
        settings = dig(self._client.optional(route.path), *route.key.split(".")) if route else None
        values = {key: dig(settings, key) for key in _SAMPLING_KEYS}
        return Sampling({k: round(v, 4) for k, v in values.items() if type(v) in (int, float) and abs(v) < 1e9}, draws)


def _concurrently(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    # After a failure, `map` cancels what has not started.
    with ThreadPoolExecutor(_CONCURRENCY) as pool:
        return list(pool.map(work, items))
