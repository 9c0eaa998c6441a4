"""The requests that the probe sends to one replica, and their counts."""

import logging
import re
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

from tokenpager.clients.dialects import DIALECTS
from tokenpager.clients.http import Access, Http, Reply
from tokenpager.clients.ollama import NotLoaded
from tokenpager.clients.openai import OpenAI, Route, answer_of, dig, is_corrupt, user
from tokenpager.clients.synthetic import SyntheticCheck
from tokenpager.errors import TimedOut, Unreachable, UserError
from tokenpager.live.probe.target import ProbeTarget, Replica
from tokenpager.live.probe.verdict import Outcome, Result
from tokenpager.model import Slo, Target

_SIDE_TIMEOUT = 3
_LOGPROBS_RETRY_SECONDS = 600
_PROMPT = user("Hello")
_PER_SECOND = {"seconds": 1, "milliseconds": 1000}
_ONE_IN_A_PROBE = ("request_generation_tokens", "request_max_tokens", "request_n")
_HINTS = {
    401: "check api_key_file",
    403: "check api_key_file",
    404: "check the target's task, and probe.url or probe.port",
    405: "check probe.url or probe.port",
    429: "the server or a gateway limits requests",
    501: "check the target's task",
}

log = logging.getLogger(__name__)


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
        # Loading the system's authorities takes longer than several scrapes, and a dead replica fails at every one.
        if not self._http or made_from != self._made_from:
            # uvicorn closes an idle connection after 5 s, just as the next scrape would use it.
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


class ReplicaClient:
    def __init__(self, probed: ProbeTarget, replica: Replica) -> None:
        self._probed, self._replica = probed, replica
        self._connection = Connection(probed.api_url(replica), probed.api_access, _SIDE_TIMEOUT)
        self._model: str | None = None
        self._has_sleep_route = True
        self._logprobs_due = 0.0
        self.labelled_models: tuple[str, ...] = ()
        self.counts = RequestCounts(probed.target)

    @property
    def openai(self) -> OpenAI:
        return self.client_of(self._connection.http)

    def client_of(self, http: Http) -> OpenAI:
        return DIALECTS[self._probed.target.engine.api.dialect](http, self._probed.settings.api_path)

    def forget(self) -> None:
        self._connection.forget()
        self._model, self._has_sleep_route = None, True

    def is_asleep(self) -> bool:
        """A server that does not say counts as awake."""
        sleep, params = self._probed.target.engine.api.sleep, self._replica.params
        if sleep and self._has_sleep_route and not self._probed.shares_url:
            with suppress(UserError):
                reply = self.openai.send(sleep.path, params={**params, **sleep.params} if "model" in params else None)
                self._has_sleep_route = reply.status != 404
                if reply.status == 400 and sleep.unloaded:
                    return sleep.unloaded.encode() in reply.body
                return dig(reply.json(), *sleep.key.split(".")) is True
        return False

    def model(self) -> str | None:
        """The metrics' label is only the first served name, and may be a path that the API does not know."""
        if self._model is None:
            wanted = (*self._replica.params.get("model", ()), self._probed.target.model, *self.labelled_models)
            expected, listed = [name for name in wanted if name], [model.name for model in self.openai.models()]
            self._model = next(iter([name for name in expected if name in listed] or listed or expected), None)
        return self._model

    def ask(self, timeout: float) -> Result:
        """Sends the smallest request that makes the engine compute."""
        if self._probed.entry.task == "embed" or self._probed.target.engine.api.embeds:
            return self._send("embeddings", timeout)
        if time.monotonic() < self._logprobs_due:
            return self._send("completions", timeout, max_tokens=1)
        result = self._send("completions", timeout, max_tokens=1, temperature=0, logprobs=1)
        if result.status in (400, 422, 500, 501) and not result.corrupt:
            result = self._send("completions", timeout, max_tokens=1)
            if result.outcome == Outcome.OK:
                log.warning("%s: refuses logprobs, so corrupt output goes unseen", self._replica.name)
                self._logprobs_due = time.monotonic() + _LOGPROBS_RETRY_SECONDS
        return result

    def _send(self, route: Route, timeout: float, **fields: float) -> Result:
        started = time.monotonic()
        try:
            model, started = self.model(), time.monotonic()
            result = _read(self.openai.ask(route, _PROMPT, model, timeout, **fields), time.monotonic() - started)
        except UserError as error:
            result = failure_of(error, time.monotonic() - started)
        return self._counted(result, one_token=True)

    def _counted(self, result: Result, *, one_token: bool) -> Result:
        if result.outcome not in (Outcome.OK, Outcome.TIMEOUT):
            self.forget()
        self.counts.count(result, one_token=one_token)
        return result


class StreamingClient(ReplicaClient):
    """For a server with no metrics, where the answer's timing is all that there is to measure."""

    def __init__(self, probed: ProbeTarget, replica: Replica) -> None:
        super().__init__(probed, replica)
        self._check = SyntheticCheck(self.model(), embeds=probed.entry.task == "embed")

    def model(self) -> str:
        return self._probed.target.model or ""

    def ask(self, timeout: float) -> Result:
        """Raises NotLoaded rather than load a model."""
        started = time.monotonic()
        try:
            timed = self._check.send(self.openai, timeout)
        except NotLoaded:
            raise
        except UserError as error:
            return self._counted(failure_of(error, time.monotonic() - started), one_token=False)
        status, seconds = timed.status, time.monotonic() - started
        if timed.is_complete:
            result = Result(Outcome.OK, seconds, status)
            result = replace(result, first_token=timed.first_token, seconds_per_token=timed.seconds_per_token)
        else:
            outcome = Outcome.ERROR if status in (200, 408) else outcome_of(status)
            result = Result(outcome, seconds, status, timed.problem, retry_after=timed.retry_after)
        return self._counted(result, one_token=False)


def failure_of(error: UserError, seconds: float) -> Result:
    """An error that is not the network's, such as a key file that cannot be read, says nothing against a server."""
    outcome = Outcome.UNREACHABLE if isinstance(error, Unreachable) else Outcome.REJECTED
    return Result(Outcome.TIMEOUT if isinstance(error, TimedOut) else outcome, seconds, detail=str(error))


def outcome_of(status: int) -> Outcome:
    return Outcome.OK if status == 200 else Outcome.ERROR if status >= 500 else Outcome.REJECTED


def _read(reply: Reply, seconds: float) -> Result:
    if is_corrupt(reply):
        return Result(outcome_of(reply.status), seconds, reply.status, "the model computes NaN", corrupt=True)
    if answer := answer_of(reply):
        return Result(Outcome.OK, seconds, 200, prompt_tokens=answer.prompt_tokens)
    # The body is never logged: some servers quote the rejected key in it.
    detail = f"{reply.url}: HTTP {reply.status}"
    if reply.status == 200:
        return Result(Outcome.ERROR, seconds, 200, f"{detail}, but the body holds no result")
    loading = reply.status == 503 and bool(re.search(rb"(?i)\bloading\b", reply.body[:1000]))
    hint = _HINTS.get(reply.status, "the server's log says why")
    return Result(outcome_of(reply.status), seconds, reply.status, f"{detail}; {hint}", loading)


class RequestCounts:
    """The probe's own requests, counted as the engine counts them, so that the rules can take them out again."""

    def __init__(self, target: Target) -> None:
        self._lock = threading.Lock()
        self.outcomes = dict.fromkeys(Outcome, 0)
        self.slo_results: dict[tuple[str, str], int] = {}
        self.follow(target)

    def follow(self, target: Target) -> None:
        """Counts for this target's SLOs from now on."""
        keys = [(slo.name, result) for slo in target.slos for result in ("good", "bad")]
        with self._lock:
            self._target, self.slo_results = target, {key: self.slo_results.get(key, 0) for key in keys}

    def count(self, result: Result, *, one_token: bool) -> None:
        with self._lock:
            self.outcomes[result.outcome] += 1
            for slo in self._target.slos:
                if self._is_observed(slo, result):
                    self.slo_results[slo.name, "good" if _surely_met(slo, result, one_token) else "bad"] += 1

    def _is_observed(self, slo: Slo, result: Result) -> bool:
        if slo.signal.name == "errors":
            return result.outcome != Outcome.UNREACHABLE
        if result.outcome == Outcome.TIMEOUT:
            # vLLM drops an abandoned request from every histogram; an engine that counts aborts may not.
            return slo.signal.per_request and self._target.has("aborts")
        return slo.signal.per_request and (result.corrupt or result.outcome in (Outcome.OK, Outcome.ERROR))


def _surely_met(slo: Slo, result: Result, one_token: bool) -> bool:
    if slo.threshold is None:
        return result.outcome != Outcome.ERROR
    most = _upper_bound(slo, result, one_token)
    return (result.corrupt or result.outcome == Outcome.OK) and most is not None and Decimal(most) <= slo.threshold


def _upper_bound(slo: Slo, result: Result, one_token: bool) -> float | None:
    if slo.signal.unit in _PER_SECOND:
        return result.seconds * _PER_SECOND[slo.signal.unit]
    if slo.signal.name == "request_prompt_tokens":
        return result.prompt_tokens
    return 1 if one_token and slo.signal.name in _ONE_IN_A_PROBE else None
