"""`tokenpager canary`: record a model's answers, and compare two recordings or servers."""

import math
import os
import re
from collections.abc import Callable
from dataclasses import asdict, dataclass
from functools import partial
from itertools import count
from pathlib import Path
from typing import Any

import click
from rich.console import Console

from tokenpager.cli.options import KEY_VARIABLE, PATH, key_from_environment
from tokenpager.cli.reporting import json_option, report
from tokenpager.clients.http import Access, bearer, read_secret, redacted
from tokenpager.clients.openai import PREFIX, OpenAI
from tokenpager.errors import UserError
from tokenpager.live import canary
from tokenpager.live.canary.prompts import BUILT_IN, read_prompts
from tokenpager.live.canary.recorder import DEFAULT_TIMEOUT
from tokenpager.live.canary.recording import ENDPOINTS, MAX_TOKENS, Endpoint, Recording, Suite, check_writable
from tokenpager.plan import load_plan
from tokenpager.units import server_url


def _finite(_context: click.Context, _option: click.Parameter, value: float) -> float:
    if not math.isfinite(value):
        raise click.BadParameter("give a number")
    return value


_SERVER_OPTIONS = (
    click.option("--model", help="The served model's name.  [default: the only one]"),
    click.option("--api-key-file", type=PATH, help=f"A file with the API key.  [default: ${KEY_VARIABLE}]"),
    click.option("--api-path", default=PREFIX, show_default=True, help="What comes between URL and /chat/completions."),
    click.option("--ca-file", type=PATH, help="A private CA's certificate, in PEM."),
    click.option(
        "--timeout",
        type=click.FloatRange(0, 3600, min_open=True),
        default=DEFAULT_TIMEOUT,
        show_default=True,
        callback=_finite,
        help="Seconds to wait for each request.",
    ),
    click.option("--prompts", type=PATH, help="Your own prompts: .txt, .yaml, .json or .jsonl."),
    click.option("--endpoint", type=click.Choice(ENDPOINTS, case_sensitive=False), help="Ask only this endpoint."),
    click.option(
        "--max-tokens",
        type=click.IntRange(1, MAX_TOKENS),
        help=f"Tokens in each answer.  [default: {BUILT_IN.max_tokens}]",
    ),
    click.option("--spec", type=PATH, help="A spec whose `catalogue` describes the server's engine."),
    json_option,
)


def _server_options(function: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_SERVER_OPTIONS):
        function = option(function)
    return function


@dataclass(frozen=True)
class _Options:
    model: str | None
    api_key_file: Path | None
    api_path: str
    ca_file: Path | None
    timeout: float
    prompts: Path | None
    endpoint: Endpoint | None
    max_tokens: int | None
    spec: Path | None

    def suite(self) -> Suite:
        return Suite(
            read_prompts(self.prompts) if self.prompts else BUILT_IN.prompts,
            (self.endpoint,) if self.endpoint else ENDPOINTS,
            self.max_tokens or BUILT_IN.max_tokens,
        )

    def record(self, url: str, suite: Suite) -> Recording:
        key = read_secret(self.api_key_file) if self.api_key_file else key_from_environment()
        access = Access(bearer(key), self.ca_file)
        sent = count(1)
        with Console(stderr=True).status("Asking the server") as status:
            return canary.record(
                url,
                access,
                suite=suite,
                model=self.model,
                timeout=self.timeout,
                on_request=lambda _: status.update(f"Asking the server: {next(sent)} requests so far"),
                catalogue=load_plan(self.spec).catalogue if self.spec else None,
                client_of=partial(OpenAI, prefix=self.api_path),
            )


@click.group()
def command() -> None:
    """Notice when a model's answers change."""


@command.command()
@click.argument("url")
@click.option("--out", required=True, type=PATH, help="The baseline file to write.")
@click.option("--force", is_flag=True, help="Replace the file if it exists.")
@_server_options
def record(url: str, out: Path, force: bool, as_json: bool, **given: Any) -> None:
    """Store what the server at URL answers now, and how noisy it is."""
    options = _Options(**given)
    check_writable(out, replace=force)
    recording = options.record(_url(url), options.suite())
    canary.save(recording, out, replace=force)
    own = canary.compare(recording, recording)
    text = (
        f"Wrote {out}: {own.answers_compared} answers of {recording.model.name}, from {recording.requests} requests.\n"
        f"{_sensitivity(own, 'A comparison can see')}"
    )
    fields = {"out": str(out), **_origin(recording), "noise": own.noise_before, "resolution": own.resolution}
    report(own.findings, as_json=as_json, text=text, fields=fields)


@command.command()
@click.argument("a")
@click.argument("b")
@click.option(
    "--tolerance",
    type=click.FloatRange(0),
    default=0,
    callback=_finite,
    help="Accept a mean logprob change of up to this many nats, even on a quiet server.",
)
@_server_options
def compare(a: str, b: str, tolerance: float, as_json: bool, **given: Any) -> None:
    """Compare B with the baseline A. Each is a file or a URL.

    Exits 0 without drift, 1 on drift, and 2 if a server gave no usable answer.
    """
    options = _Options(**given)
    sources = [_source(a), _source(b)]
    stored = [source for source in sources if isinstance(source, Recording)]
    if stored and (options.prompts or options.endpoint or options.max_tokens):
        raise UserError("a baseline brings its own prompts; leave out --prompts, --endpoint and --max-tokens")
    suite = stored[0].suite if stored else options.suite()
    before, after = (options.record(source, suite) if isinstance(source, str) else source for source in sources)
    verdict = canary.compare(before, after, tolerance=tolerance)
    requests = sum(each.requests for each, source in zip((before, after), sources, strict=True) if each is not source)
    fields = {key: value for key, value in asdict(verdict).items() if key != "findings"}
    fields |= {"requests": requests, "before": _origin(before), "after": _origin(after)}
    report(verdict.findings, as_json=as_json, text=_summary(verdict, before, after), fields=fields)


def _source(text: str) -> Recording | str:
    """A file's recording, or a server's URL."""
    names_a_server = "://" in text or re.match(r"(?i)[^/\\]*:\d+(/|$)|localhost(/|$)|[\d.]{7,}(/|$)|[^/]+/v1/?$", text)
    # A mistyped file name must not be taken for a host and sent the API key.
    return _url(text) if names_a_server and not os.path.lexists(text) else canary.load(Path(text))


def _url(text: str) -> str:
    try:
        return server_url(text)
    except ValueError as error:
        raise UserError(f"{redacted(text)}: {error}") from None


def _origin(recording: Recording) -> dict[str, Any]:
    return {
        "url": recording.url,
        "model": recording.model.name,
        "recorded_at": recording.recorded_at,
        "requests": recording.requests,
    }


def _summary(verdict: canary.Verdict, before: Recording, after: Recording) -> str:
    lines = [f"Drift: {verdict.cause}" if verdict.drift else "No drift"]
    lines += [
        f"  {label}: {each.model.name} at {each.url}, {each.recorded_at}"
        for label, each in (("A", before), ("B", after))
    ]
    moved = "" if verdict.distance is None else f" Logprobs moved {verdict.distance:.3f} nats on unchanged prompts."
    ties = f", and {verdict.near_ties} more at a near-tie" if verdict.near_ties else ""
    lines.append(f"{verdict.answers_changed} of {verdict.answers_compared} answers changed{ties}.{moved}")
    return "\n".join([*lines, _sensitivity(verdict, "This comparison could have seen")])


def _sensitivity(verdict: canary.Verdict, lead: str) -> str:
    if verdict.resolution is None:
        return f"{lead} only large changes, as there are no logprobs to compare."
    noise = max(verdict.noise_before or 0, verdict.noise_after or 0)
    return f"{lead} a mean logprob change of {verdict.resolution:.3f} nats or more (repeats differ by {noise:.3f})."
