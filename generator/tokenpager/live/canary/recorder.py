"""Asking a server every prompt three times: cold, warm and concurrently."""

import math
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from typing import TypeVar

from tokenpager.clients.http import Access, Http
from tokenpager.errors import Unreachable
from tokenpager.live.canary.prompts import BUILT_IN, OPEN_ENDED
from tokenpager.live.canary.recording import Answer, Case, Endpoint, Phase, Prompt, Recording, Sampling, Suite, user
from tokenpager.live.canary.replies import read_answer
from tokenpager.live.canary.server import Dialect, OnRequest, Server

DEFAULT_TIMEOUT = 60
_CONCURRENCY = 4
# Sampling defaults show only over many tokens, so those answers are this many times longer.
_SAMPLED_LENGTH = 6

_Item = TypeVar("_Item")
_Result = TypeVar("_Result")


def record(
    base_url: str,
    access: Access | None = None,
    *,
    suite: Suite = BUILT_IN,
    model: str | None = None,
    timeout: float = DEFAULT_TIMEOUT,
    on_request: OnRequest | None = None,
) -> Recording:
    """Raises Unreachable rather than return part of a recording.

    `timeout` is for each request. `on_request` is called after each, from several threads but one at a time.
    """
    with Http(base_url, access, timeout) as http:
        server = Server(http, model, on_request)
        dialects = {endpoint: _negotiate(server, endpoint) for endpoint in suite.endpoints}
        asker = _Asker(server, dialects, suite.max_tokens)
        # Endpoints alternate so that short prompts share batches with long ones: batch size picks the kernel.
        cases = [asker.cold_and_warm(endpoint, prompt) for prompt in suite.prompts for endpoint in suite.endpoints]
        if all(case.refused for case in cases):
            raise Unreachable(
                f"{server.url}: refused every prompt (HTTP {cases[0].refused}); "
                "check the URL and the model's name, and that the model generates text"
            )
        cases = _concurrently(asker.again, cases)
        sampling = asker.sampling(next(case.endpoint for case in cases if not case.refused))
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        return Recording(server.url, now, server.requests, server.model, suite, tuple(cases), sampling)


def _negotiate(server: Server, endpoint: Endpoint) -> Dialect:
    """The richest request that the endpoint takes; old and strict servers refuse fields that they do not know."""
    richer = [Dialect(True, True)] if server.model.engine else []
    for dialect in (*richer, Dialect(True, False)):
        if server.complete(endpoint, user("Hi"), dialect, temperature=0, max_tokens=1).status == 200:
            return dialect
    return Dialect(False, False)


class _Asker:
    def __init__(self, server: Server, dialects: Mapping[Endpoint, Dialect], max_tokens: int) -> None:
        self.server = server
        self.dialects = dialects
        self.max_tokens = max_tokens

    def cold_and_warm(self, endpoint: Endpoint, prompt: Prompt) -> Case:
        case = Case(endpoint, prompt)
        first = self._greedy(case, "cold")
        if isinstance(first, int):
            return replace(case, refused=first)
        case = self.again(replace(case, answers={"cold": first}), "warm")
        ids = self.server.token_ids(endpoint, prompt)
        # The tokenize route can differ from the endpoint in just the special tokens that matter here.
        return replace(case, prompt_ids=ids) if ids and case.prompt_tokens <= {len(ids)} else case

    def again(self, case: Case, phase: Phase = "concurrent") -> Case:
        if case.refused:
            return case
        answer = self._greedy(case, phase)
        if isinstance(answer, int):
            raise Unreachable(
                f"{self.server.url}: HTTP {answer} for a request that it had just answered; "
                "give the address of one replica, once it has settled"
            )
        return replace(case, answers={**case.answers, phase: answer})

    def sampling(self, endpoint: Endpoint) -> Sampling:
        dialect = self.dialects[endpoint]

        def sample(prompt: Prompt) -> Answer:
            reply = self.server.complete(endpoint, prompt, dialect, max_tokens=_SAMPLED_LENGTH * self.max_tokens)
            return read_answer(reply) if reply.status == 200 else Answer("")

        draws = tuple(
            (round(math.exp(best), 4), position.top.get(position.token) == best)
            for answer in _concurrently(sample, OPEN_ENDED if dialect.logprobs else ())
            for position in answer.positions
            if len(position.top) > 1
            for best in [max(position.top.values())]
        )
        return Sampling(self.server.declared_sampling(), draws)

    def _greedy(self, case: Case, phase: Phase) -> Answer | int:
        dialect = self.dialects[case.endpoint]
        reply = self.server.complete(
            case.endpoint, case.prompt, dialect, phase, temperature=0, max_tokens=self.max_tokens
        )
        return read_answer(reply) if reply.status == 200 else reply.status


def _concurrently(work: Callable[[_Item], _Result], items: Iterable[_Item]) -> list[_Result]:
    # After a failure, `map` cancels what has not started.
    with ThreadPoolExecutor(_CONCURRENCY) as pool:
        return list(pool.map(work, items))
