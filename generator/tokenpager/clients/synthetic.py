"""The request that checks a server with no metrics: a short streamed answer, timed as it arrives."""

import random
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from tokenpager.clients.http import Reply
from tokenpager.clients.openai import PATHS, OpenAI, Route, answer_of, is_corrupt, question, user
from tokenpager.clients.streams import Arrival, read_stream

MAX_TOKENS = 16

Wording = tuple[Route, Mapping[str, Any]]
_WITH_USAGE = {"stream": True, "stream_options": {"include_usage": True}}
# Each has a limit, as tokens cost money.
_TO_GENERATE: Sequence[Wording] = (
    ("chat", {"max_tokens": MAX_TOKENS, **_WITH_USAGE}),
    ("chat", {"max_completion_tokens": MAX_TOKENS, **_WITH_USAGE}),  # OpenAI's reasoning models
    ("chat", {"max_tokens": MAX_TOKENS, "stream": True}),  # servers that refuse a field that they do not know
    ("completions", {"max_tokens": MAX_TOKENS, "stream": True}),  # a model without a chat template
)
_WRONG_WORDING = (400, 404, 405, 422, 501)
_HINTS = {
    200: "the answer was an error, or was cut off",
    401: "check api_key_file",
    402: "the account may be out of credit",
    403: "check api_key_file",
    429: "the server limits requests",
} | dict.fromkeys(_WRONG_WORDING, "check the target's model and task, and probe.api_path")


@dataclass(frozen=True)
class Timed:
    url: str
    status: int  # of an error inside a stream, where it has one
    is_complete: bool = False
    first_token: float | None = None
    seconds_per_token: float | None = None
    retry_after: float = 0

    @property
    def problem(self) -> str:
        """Never from the body: some servers quote the rejected key in it."""
        return f"{self.url}: HTTP {self.status}; {_HINTS.get(self.status, 'see its status page or log')}"

    @property
    def refuses_wording(self) -> bool:
        return self.status in _WRONG_WORDING


class SyntheticCheck:
    """Sends one request at a time. After a refusal, the next is worded another way."""

    def __init__(self, model: str, *, embeds: bool) -> None:
        self._model, self._refusals = model, 0
        self.wordings: Sequence[Wording] = (("embeddings", {}),) if embeds else _TO_GENERATE

    def send(self, server: OpenAI, timeout: float) -> Timed:
        route, fields = self.wordings[self._refusals % len(self.wordings)]
        # A gateway's cache could answer a repeated prompt while the model is down.
        first = random.randrange(100, 100_000)
        body = question(route, user(f"Count from {first} to {first + 20}."), self._model) | dict(fields)
        arrivals: list[Arrival] = []
        started = time.monotonic()
        reply = server.send(
            PATHS[route],
            body,
            timeout=timeout,
            on_data=lambda data: arrivals.append((time.monotonic() - started, data)),
        )
        timed = _timed(reply, route, arrivals, server)
        self._refusals += timed.refuses_wording
        return timed


def _timed(reply: Reply, route: Route, arrivals: Sequence[Arrival], server: OpenAI) -> Timed:
    if reply.status != 200:
        wait = reply.headers.get("retry-after", "")
        return Timed(reply.url, reply.status, retry_after=int(wait[:9]) if wait.isascii() and wait.isdigit() else 0)
    if route == "embeddings":
        return Timed(reply.url, 200, answer_of(reply) is not None and not is_corrupt(reply))
    stream = read_stream(arrivals, server.as_openai)
    # Gateways pass on a provider's rate limit after their own 200.
    status = 429 if stream.error_code in (429, "429", "rate_limit_exceeded") else 200
    return Timed(reply.url, status, stream.first_token is not None, stream.first_token, stream.seconds_per_token)
