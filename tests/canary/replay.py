"""A loopback server that gives a recording's answers again, in a choice of wire formats."""

import json
from collections import Counter
from contextlib import contextmanager
from dataclasses import dataclass, field
from math import log
from pathlib import Path

from tests.support.fake_server import FakeServer
from tokenpager.clients.openai import Answer, Position, plain_text
from tokenpager.live import canary
from tokenpager.live.canary.prompts import OPEN_ENDED
from tokenpager.live.canary.recording import Recording

RECORDINGS = Path(__file__).parent / "recordings"
STANDARD_FIELDS = {"model", "messages", "prompt", "temperature", "max_tokens", "logprobs", "top_logprobs"}


def recorded(name):
    """The first real recording of a server in benchmarks/canary_servers.py, such as `vllm` or `vllm+bos`."""
    return canary.load(min(RECORDINGS.glob(f"{name}.*json")))


@dataclass
class Replay:
    """Its fields may be changed while it serves."""

    recording: Recording
    logprobs: str = "content"  # or legacy, ignored, refused
    tokenize: bool = True
    strict: bool = False  # refuses fields that OpenAI's API lacks
    api_key: str | None = None
    intercept: object = None  # (path, body) -> (status, JSON or bytes), or None to answer as usual
    url: str = ""
    received: list = field(default_factory=list)
    _asked: Counter = field(default_factory=Counter)

    def reply(self, path, body, authorization):
        self.received.append((path, body))
        if self.api_key and authorization != f"Bearer {self.api_key}":
            return 401, {"error": f"wrong key: {authorization}"}
        if self.intercept and (forced := self.intercept(path, body)):
            return forced
        if path == "/v1/models":
            model = self.recording.model
            meta = {"n_params": model.parameters, "size": model.size_bytes}
            return 200, {"data": [{"id": model.name, "owned_by": model.engine, "root": model.source, "meta": meta}]}
        if path in ("/v1/chat/completions", "/v1/completions"):
            return self._complete(body)
        if path == "/props" and self.tokenize:
            return 200, {"default_generation_settings": {"params": self.recording.sampling.declared}}
        if path == "/apply-template" and self.tokenize:
            return 200, {"prompt": json.dumps(body)}
        if path == "/tokenize" and self.tokenize:
            text = body.get("content")
            question = body if text is None else json.loads(text) if text.startswith("{") else {"prompt": text}
            return 200, {"tokens": self._case(question).prompt_ids}
        return 404, {"error": "no such route"}

    def _case(self, body):
        return next((case for case in self.recording.cases if _asks(body, case.prompt) == case.endpoint), None)

    def _complete(self, body):
        if (self.strict and body.keys() - STANDARD_FIELDS) or (self.logprobs == "refused" and "logprobs" in body):
            return 400, {"error": "unknown field"}
        case = self._case(body)
        if case and case.refused:
            return case.refused, {"error": "refused"}
        if case:
            answers = list(case.answers.values())
            answer = answers[self._asked[case.endpoint, case.prompt] % len(answers)]
            self._asked[case.endpoint, case.prompt] += 1
        else:
            draws = self.recording.sampling.draws if _asks(body, OPEN_ENDED[0]) else ()
            answer = Answer("", tuple(Position("a" if hit else "b", {"a": log(p), "b": -20}) for p, hit in draws))
        choice = {"message": {"content": answer.text}} if "messages" in body else {"text": answer.text}
        choice["logprobs"] = _logprobs(answer.positions, self.logprobs) if "logprobs" in body else None
        return 200, {"choices": [choice], "usage": {"prompt_tokens": answer.prompt_tokens}}


def _asks(body, prompt):
    if body.get("messages") == [vars(message) for message in prompt]:
        return "chat"
    return "completions" if body.get("prompt") == plain_text(prompt) else None


def _logprobs(positions, style):
    """Top lists come least likely first, as no reader may count on their order."""
    if style == "legacy":
        return {
            "tokens": [each.token for each in positions],
            "token_logprobs": [each.top.get(each.token) for each in positions],
            "top_logprobs": [dict(reversed(each.top.items())) for each in positions],
        }
    content = [
        {
            "token": each.token,
            "logprob": each.top.get(each.token),
            "top_logprobs": [{"token": token, "logprob": value} for token, value in reversed(each.top.items())],
        }
        for each in positions
    ]
    return {"content": content} if style == "content" else None


@contextmanager
def serving(recording, tls=None, **options):
    """Yields a Replay. `tls` is a server's SSLContext."""
    replay = Replay(recording, **options)

    def answer(request):
        return replay.reply(request.path, request.json or {}, request.headers["Authorization"])

    with FakeServer(otherwise=answer, tls=tls) as server:
        replay.url = server.url
        yield replay
