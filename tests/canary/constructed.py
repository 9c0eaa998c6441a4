"""Constructed recordings, for changes and servers that no real recording has."""

from dataclasses import replace

from tokenpager.clients.openai import Answer, Model, Position, user
from tokenpager.live.canary.recording import Case, Recording, Suite

TOP = {"a": -0.5, "b": -1.5, "c": -2.5, "d": -3.5, "e": -4.5}


def answer(*tops, count=10):
    """Greedy: each position takes its likeliest token."""
    positions = tuple(Position(max(top, key=top.get), top) for top in tops)
    return Answer("".join(position.token for position in positions), positions, count)


def shifted(by, top=TOP):
    return {token: value - by for token, value in top.items()}


def case(endpoint, prompt, *answers, ids=None):
    return Case(endpoint, user(prompt), dict(zip(("cold", "warm", "concurrent"), answers * 3, strict=False)), ids)


def recording(*cases):
    suite = Suite(tuple(dict.fromkeys(c.prompt for c in cases)), tuple(dict.fromkeys(c.endpoint for c in cases)))
    return Recording("http://constructed", "2026-01-01T00:00:00Z", 0, Model("m"), suite, cases)


def uniform(*answers, chat=None, prompts=8):
    """Every prompt has these repeats; on the chat endpoint, `chat` if given."""
    return recording(
        *(case("chat", f"p{index}", *(chat or answers)) for index in range(prompts)),
        *(case("completions", f"p{index}", *answers) for index in range(prompts)),
    )


def with_answers(original, change):
    cases = (replace(c, answers={phase: change(each) for phase, each in c.answers.items()}) for c in original.cases)
    return replace(original, cases=tuple(cases))
