"""A few chat users."""

import itertools
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from tokenpager.clients.http import Http
from tokenpager.clients.openai import OpenAI, answer_of, user
from tokenpager.errors import TimedOut, Unreachable

_QUESTIONS = (
    "Why is the sky blue?",
    "Name three rivers.",
    "Is ice colder than steam? Answer in one word.",
    "Write a short poem about being on call at night, with the pager beside the bed.",
)


@dataclass(frozen=True)
class Users:
    """Each waits for its answer, or gives up, and then pauses. The defaults suit vLLM on one CPU core."""

    count: int = 2
    pause: float = 3
    patience: float = 30
    max_tokens: int = 12


@contextmanager
def traffic(url: str, model: str, users: Users | None = None) -> Iterator[list[str]]:
    """Yields a growing list of outcomes: answered, failed, gave up or unreachable."""
    users = users or Users()
    outcomes: list[str] = []
    over = threading.Event()

    def chat(index: int) -> None:
        questions = itertools.islice(itertools.cycle(_QUESTIONS), index, None)
        pause = users.pause * index / users.count
        with Http(url, timeout=users.patience) as http:
            while not over.wait(pause):
                outcomes.append(_ask(http, model, next(questions), users.max_tokens))
                pause = users.pause

    for index in range(users.count):
        threading.Thread(target=chat, args=(index,), daemon=True).start()
    try:
        yield outcomes
    finally:
        over.set()


def _ask(http: Http, model: str, question: str, max_tokens: int) -> str:
    try:
        reply = OpenAI(http).ask("chat", user(question), model, max_tokens=max_tokens)
        return "answered" if answer_of(reply) else "failed"
    except TimedOut:
        return "gave up"
    except Unreachable:
        return "unreachable"
