"""What `init` has learned, and the spec's text that says it."""

import json
import os
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from tokenpager.model import Engine, Layout
from tokenpager.units import number

_HEAD = """\
# After each edit, run `tokenpager generate`.
version: 1
"""
_EXAMPLE = """\
  chat:
    engine: vllm  # one of: {engines}
    urls: ["http://localhost:8000"]
    # Or, in place of urls:
    # serve: {{model: Qwen/Qwen3-0.6B, gpus: 1}}  # compose or `up` runs the server
    # selector: {{job: vllm}}  # your own Prometheus scrapes it"""
_SLOS = """\
# By default, 99% of requests must queue for under 2s and get a first token in under 10s. To choose your own:
# slos:
#   queue: {signal: queue_time, under: 500ms, round: down, objective: 99%}"""


@dataclass(frozen=True)
class Files:
    """Given on the command line. The spec gets their paths."""

    root: Path  # what the spec's relative paths start from
    api_key: Path | None = None
    ca: Path | None = None
    catalogue: Sequence[Path] = ()

    def in_spec(self, file: Path) -> str:
        path = file.absolute()
        return os.path.relpath(path, self.root) if path.is_relative_to(self.root) else str(path)


@dataclass(frozen=True)
class TargetDraft:
    engine: Engine
    where: str  # its `urls` or `selector` line
    replicas: int
    models: Sequence[str]
    buckets: Mapping[str, Layout]
    settings: Sequence[str] = ()  # more lines
    job: str = ""

    @property
    def model(self) -> str | None:
        """A name that the spec cannot hold is left for the metrics to tell."""
        only = (
            self.models[0] if len(self.models) == 1 and (self.engine.kind != "gateway" or self.engine.has_model) else ""
        )
        return only if only.isprintable() and only.strip() else None


@dataclass
class Draft:
    targets: list[TargetDraft] = field(default_factory=list)
    before: list[str] = field(default_factory=list)  # sections of the spec, above and below the targets
    after: list[str] = field(default_factory=list)
    advice: str = ""  # the last section, commented out
    notes: list[str] = field(default_factory=list)  # for the user to read

    def text(self, files: Files, engines: Sequence[str]) -> str:
        taken: set[str] = set()
        named = {_name(target, taken): target for target in self.targets}
        behind = [name for name, target in named.items() if target.engine.kind != "gateway"]
        # A gateway in front of hosted models is a target like any other.
        behind = behind or list(named)
        lines = [line for name in behind for line in _lines(name, "engine", named[name])]
        sections = ["targets:\n" + ("\n".join(lines) or _EXAMPLE.format(engines=", ".join(engines)))]
        if gateways := [name for name in named if name not in behind]:
            sent_to = f"    targets: {flow(behind)}  # keep those that it sends requests to"
            lines = [line for name in gateways for line in (*_lines(name, "gateway", named[name]), sent_to)]
            sections.append("gateways:\n" + "\n".join(lines))
        own = [f"catalogue: {flow(list(map(files.in_spec, files.catalogue)))}"] if files.catalogue else []
        parts = (*own, *self.before, *sections, *self.after, _SLOS, self.advice)
        return _HEAD + "".join(f"\n{part}\n" for part in parts)


def flow(value: object) -> str:
    """JSON is YAML, and quotes whatever a server calls its model."""
    text = json.dumps(value, ensure_ascii=False)
    return "".join(letter if letter.isprintable() else f"\\U{ord(letter):08x}" for letter in text)


def _name(target: TargetDraft, taken: set[str]) -> str:
    last_parts = (text.rstrip("/").rpartition("/")[2].lower() for text in (target.model or "", target.job))
    stems = (re.sub(r"[^a-z0-9]+", "-", part.removesuffix(".gguf"))[:40].strip("-") for part in last_parts)
    stem = next((stem for stem in stems if re.match(r"(?!tokenpager)[a-z]", stem)), target.engine.name)
    name = next(name for name in (stem, *(f"{stem}-{n}" for n in range(2, len(taken) + 3))) if name not in taken)
    taken.add(name)
    return name


def _lines(name: str, key: str, target: TargetDraft) -> Iterator[str]:
    yield f"  {name}:"
    yield f"    {key}: {target.engine.name}"
    yield f"    {target.where}"
    if target.model:
        yield f"    model: {flow(target.model)}" + ("  # a ticket is raised if it changes" * target.engine.has_model)
    if target.replicas > 1:
        yield f"    min_replicas: 1  # fewer than this pages; there are {target.replicas} now"
    yield from (f"    {line}" for line in target.settings)
    if target.buckets:
        yield "    buckets:  # the server overrides its engine's"
        yield from (f"      {signal}: [{', '.join(map(number, edges))}]" for signal, edges in target.buckets.items())
