"""What a server answered, and its file: versioned JSON, written whole or not at all."""

import json
import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from itertools import product
from pathlib import Path
from typing import Literal

from pydantic import ConfigDict, TypeAdapter, ValidationError

from tokenpager.clients.openai import NO_LOGPROB, Answer, Model, Prompt, is_text, plain_text
from tokenpager.document import read_text
from tokenpager.errors import UserError
from tokenpager.live.files import write_file

Endpoint = Literal["chat", "completions"]
Phase = Literal["cold", "warm", "concurrent"]

ENDPOINTS: tuple[Endpoint, ...] = ("chat", "completions")
TOP_LOGPROBS = 5
MAX_TOKENS = 64
FORMAT = "tokenpager-canary"
# The records below, with Answer, Model and Prompt, are the stored format: a change to them needs a new version.
VERSION = 1

_MAX_BYTES = 64 * 2**20
_AGAIN = "record it again with `tokenpager canary record`"


@dataclass(frozen=True)
class Suite:
    """The questions. Two recordings are comparable where these agree."""

    prompts: tuple[Prompt, ...]
    endpoints: tuple[Endpoint, ...] = ENDPOINTS
    max_tokens: int = 4


@dataclass(frozen=True)
class Case:
    """One prompt on one endpoint: its repeated answers, or the HTTP status with which the server refused it."""

    endpoint: Endpoint
    prompt: Prompt
    answers: Mapping[Phase, Answer] = field(default_factory=dict)
    prompt_ids: tuple[int, ...] | None = None
    refused: int | None = None

    @property
    def prompt_tokens(self) -> frozenset[int]:
        return frozenset(answer.prompt_tokens for answer in self.answers.values() if answer.prompt_tokens)


@dataclass(frozen=True)
class Sampling:
    """How the server picks tokens when a request sets no sampling parameter."""

    declared: Mapping[str, float] = field(default_factory=dict)
    # For each sampled token: the probability of the likeliest one, and whether the server picked that.
    draws: tuple[tuple[float, bool], ...] = ()


@dataclass(frozen=True)
class Recording:
    url: str
    recorded_at: str
    requests: int
    model: Model
    suite: Suite
    cases: tuple[Case, ...]
    sampling: Sampling = Sampling()


# Pydantic takes a config only for a type that is not itself a dataclass.
_READER = TypeAdapter(tuple[Recording], config=ConfigDict(allow_inf_nan=False))


def load(path: Path) -> Recording:
    try:
        data = json.loads(read_text(path, _MAX_BYTES))
    except (ValueError, RecursionError) as error:
        raise UserError(f"{path}:{getattr(error, 'lineno', 1)}: cut off, or not a canary baseline; {_AGAIN}") from None
    if not isinstance(data, dict) or data.get("format") != FORMAT:
        raise UserError(f"{path}:1: not a canary baseline; make one with `tokenpager canary record`")
    if data.get("version") != VERSION:
        raise UserError(
            f"{path}:1: baseline version {data.get('version')!r}, but this release reads {VERSION}; upgrade tokenpager"
        )
    try:
        (recording,) = _READER.validate_python((data,))
    except ValidationError as error:
        first = error.errors()[0]
        key = ".".join(map(str, first["loc"][1:]))
        raise UserError(f"{path}: damaged at {key!r} ({first['msg']}); {_AGAIN}") from None
    if not _is_whole(recording):
        raise UserError(f"{path}: damaged, as its prompts and answers do not fit together; {_AGAIN}")
    return recording


def _is_whole(recording: Recording) -> bool:
    suite, cases = recording.suite, recording.cases
    answers = [answer for case in cases for answer in case.answers.values()]
    logprobs = (logprob for answer in answers for position in answer.positions for logprob in position.top.values())
    return (
        {(case.endpoint, case.prompt) for case in cases} == set(product(suite.endpoints, suite.prompts))
        and 0 < suite.max_tokens <= MAX_TOKENS
        and all(prompt and is_text(plain_text(prompt)) for prompt in suite.prompts)
        and all(NO_LOGPROB < logprob <= 0 for logprob in logprobs)
        and all(bool(case.answers) != bool(case.refused) for case in cases)
        and any(case.answers for case in cases)
        and all(0 <= probability <= 1 for probability, _ in recording.sampling.draws)
    )


def check_writable(path: Path, *, replace: bool) -> None:
    """Fail before the server is asked anything."""
    try:
        if path.exists() and not path.is_file():
            raise UserError(f"{path}: not a regular file; give a file's name")
        if not replace and os.path.lexists(path):
            raise FileExistsError
    except OSError as error:
        raise _unwritable(path, error) from None
    if not path.parent.is_dir() or not os.access(path.parent, os.W_OK):
        raise UserError(f"{path}: its folder is missing or read-only; create it, or choose another")


def save(recording: Recording, path: Path, *, replace: bool = False) -> None:
    check_writable(path, replace=replace)
    try:
        write_file(path, _text(recording).encode(), replace=replace)
    except OSError as error:
        raise _unwritable(path, error) from None


def _text(recording: Recording) -> str:
    """One line for each case, so that a diff shows which prompts moved."""
    data = {"format": FORMAT, "version": VERSION, **asdict(recording)}
    cases = ",\n".join(json.dumps(case, separators=(",", ":")) for case in data.pop("cases"))
    head = "".join(f'"{key}": {json.dumps(value)},\n' for key, value in data.items())
    return f'{{\n{head}"cases": [\n{cases}\n]\n}}\n'


def _unwritable(path: Path, error: OSError) -> UserError:
    if isinstance(error, FileExistsError):
        return UserError(f"{path}: already exists; choose another name, or pass --force to replace it")
    return UserError(f"{path}: {error.strerror}; choose a place that can be written")
