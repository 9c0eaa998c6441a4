"""Talking to one replica: its metrics, whether it sleeps, and the smallest request that makes it compute."""

import re
import time
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from tokenpager.clients.access import scrape_access
from tokenpager.clients.http import Access, Http, Reply, bearer, read_secret
from tokenpager.errors import TimedOut, UserError
from tokenpager.live.probe.replica import Probed, Replica
from tokenpager.live.probe.verdict import Answer, Outcome

_SIDE_TIMEOUT = 3
_MAX_REPLY_BYTES = 4 * 2**20
_PROMPT = "Hello"
_HINTS = {
    401: "check api_key_file",
    403: "check api_key_file",
    404: "check the target's task, and probe.url or probe.port",
    405: "check probe.url or probe.port",
    429: "the server or a gateway limits requests",
    501: "check the target's task",
}


class Connection:
    """Reads its key and certificates again after `forget`, so that rotating them needs no restart."""

    def __init__(self, url: str, access: Callable[[], Access], timeout: float) -> None:
        self._url, self._access, self._timeout = url, access, timeout
        self._http: Http | None = None
        self._made_from: object = None
        self._is_current = False

    @property
    def http(self) -> Http:
        if self._http and self._is_current:
            return self._http
        access = self._access()
        made_from = access, [modified(file) for file in (access.ca_file, access.cert_file, access.key_file) if file]
        # Loading the system's authorities takes longer than several looks, and a dead replica fails at every one.
        if not self._http or made_from != self._made_from:
            # uvicorn closes an idle connection after 5 s, just as the next look would use it.
            headers = {**access.headers, "Connection": "close"}
            self._http, self._made_from = Http(self._url, replace(access, headers=headers), self._timeout), made_from
        self._is_current = True
        return self._http

    def forget(self) -> None:
        self._is_current = False


def modified(path: Path) -> int | None:
    try:
        return path.stat().st_mtime_ns
    except OSError:
        return None


def metrics_access(probed: Probed) -> Access:
    return scrape_access(probed.entry, probed.root)


def api_access(probed: Probed) -> Access:
    """The API key wins over the scrape's credentials, which are never sent to another address."""
    access, key_file = metrics_access(probed), probed.entry.api_key_file
    inherited = {} if probed.settings.url or probed.settings.port else access.headers
    return replace(access, headers={**inherited, **bearer(read_secret(probed.root / key_file) if key_file else None)})


class Api:
    def __init__(self, probed: Probed, replica: Replica) -> None:
        self._probed, self._replica = probed, replica
        self._connection = Connection(probed.api_url(replica), lambda: api_access(probed), _SIDE_TIMEOUT)
        self._model: str | None = None
        self._has_sleep_route = True
        self.labelled_models: tuple[str, ...] = ()

    @property
    def http(self) -> Http:
        return self._connection.http

    def forget(self) -> None:
        self._connection.forget()
        self._model, self._has_sleep_route = None, True

    def is_asleep(self) -> bool:
        """Asks by a route that does not wake the engine. A server that does not say counts as awake."""
        route = {"vllm": "/is_sleeping", "llamacpp": "/props"}.get(self._probed.target.engine.name)
        if not route or not self._has_sleep_route or self._probed.shares_url:
            return False
        # A llama.cpp router loads the model for any request that does not say otherwise.
        params = {**self._replica.params, "autoload": ["false"]} if "model" in self._replica.params else None
        try:
            reply = self.http.request("GET", route, params=params, max_bytes=_MAX_REPLY_BYTES)
        except UserError:
            return False
        # vLLM has the route only in development mode, which is also the only way to put it to sleep.
        self._has_sleep_route = reply.status != 404
        unloaded = reply.status == 400 and b"not loaded" in reply.body
        return unloaded or _object(reply).get("is_sleeping") is True

    def model(self) -> str | None:
        """The metrics' label is only the first served name, and may be a path that the API does not know."""
        if self._model is None:
            wanted = (*self._replica.params.get("model", ()), self._probed.target.model, *self.labelled_models)
            expected = [name for name in wanted if name]
            listed = self._listed_models()
            self._model = next(iter([name for name in expected if name in listed] or listed or expected), None)
        return self._model

    def _listed_models(self) -> list[str]:
        try:
            reply = self.http.request("GET", "/v1/models", max_bytes=_MAX_REPLY_BYTES)
        except UserError:
            return []
        entries = [entry for entry in _objects(_object(reply).get("data")) if isinstance(entry.get("id"), str)]
        # An adapter has a parent, and may have to be loaded first.
        return [entry["id"] for entry in sorted(entries, key=lambda entry: bool(entry.get("parent")))]

    def ask(self, timeout: float) -> Answer:
        embeds = self._probed.entry.task == "embed"
        body: dict[str, Any] = {"input": _PROMPT} if embeds else {"prompt": _PROMPT, "max_tokens": 1}
        if model := self.model():
            body["model"] = model
        path, started = "/v1/embeddings" if embeds else "/v1/completions", time.monotonic()
        try:
            reply = self.http.request("POST", path, json=body, timeout=timeout, max_bytes=_MAX_REPLY_BYTES)
            answer = _read(reply, embeds, time.monotonic() - started)
        except UserError as error:
            outcome = Outcome.TIMEOUT if isinstance(error, TimedOut) else Outcome.UNREACHABLE
            answer = Answer(outcome, time.monotonic() - started, detail=str(error))
        if answer.outcome not in (Outcome.OK, Outcome.TIMEOUT):
            self.forget()
        return answer


def outcome_of(status: int) -> Outcome:
    return Outcome.OK if status == 200 else Outcome.ERROR if status >= 500 else Outcome.REJECTED


def _read(reply: Reply, embeds: bool, seconds: float) -> Answer:
    # The body is never logged: some servers quote the rejected key in it.
    detail = f"{reply.url}: HTTP {reply.status}"
    if reply.status != 200:
        loading = reply.status == 503 and bool(re.search(rb"(?i)\bloading\b", reply.body[:1000]))
        hint = _HINTS.get(reply.status, "the server's log says why")
        return Answer(outcome_of(reply.status), seconds, reply.status, f"{detail}; {hint}", loading)
    body = _object(reply)
    if body.get("error") or not (_has_embedding(body) if embeds else _has_completion(body)):
        return Answer(Outcome.ERROR, seconds, 200, f"{detail}, but the body holds no result")
    tokens = body["usage"].get("prompt_tokens") if isinstance(body.get("usage"), dict) else None
    return Answer(Outcome.OK, seconds, 200, prompt_tokens=tokens if type(tokens) is int else None)


def _has_completion(body: dict[str, Any]) -> bool:
    """The text may be empty, as the one token may be the end of the sequence."""
    choices = _objects(body.get("choices"))
    return bool(choices) and all(choice.get("finish_reason") not in ("error", "abort") for choice in choices)


def _has_embedding(body: dict[str, Any]) -> bool:
    """NaN, from a broken model, arrives as null."""
    vectors = [entry.get("embedding") for entry in _objects(body.get("data"))]
    return bool(vectors) and all(isinstance(vector, list) and vector and None not in vector for vector in vectors)


def _object(reply: Reply) -> dict[str, Any]:
    try:
        body = reply.json()
    except UserError:
        return {}
    return body if isinstance(body, dict) else {}


def _objects(value: Any) -> list[dict[str, Any]]:
    return [entry for entry in value if isinstance(entry, dict)] if isinstance(value, list) else []
