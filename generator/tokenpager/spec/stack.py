"""The spec's `serve`, `stack` and `probe`: the programs that compose and `up` run."""

import json
import re
import shlex
from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, WithJsonSchema, model_validator

from tokenpager.fields import Filled, Image, Seconds, Section, Text, Variable, invalid

Port = Annotated[int, Field(ge=1, le=65535)]

_SECRET_VARIABLES = re.compile(r"(?i)(.*_)?(token|secret|password|(api|access|secret)_?key)")
_SET_BY_THE_STACK = {
    "--host": "the stack chooses the address; remove it",
    "--port": "remove it, and set `port` beside args",
    **dict.fromkeys(("--served-model-name", "--alias"), "remove it, and set the target's `model`"),
    **dict.fromkeys(("--model", "--model-path"), "remove it, and set `model` beside args"),
    **dict.fromkeys(("--api-key", "--admin-api-key"), "a secret must not be in the spec; use api_key_file"),
    "--hf-token": "a secret must not be in the spec; export HF_TOKEN before you start the stack",
}


def _flag(argument: str) -> str:
    return argument.partition("=")[0].replace("_", "-")


def _words(value: Any) -> Any:
    """From a list, where a JSON value may be unquoted, or from one line as a shell would split it."""
    if isinstance(value, str):
        try:
            return shlex.split(value.replace("\\\n", ""))
        except ValueError:
            raise ValueError("a quote is not closed; close it, or write a list with one word each") from None
    if isinstance(value, list):
        return [json.dumps(word) if isinstance(word, dict) and not _is_mistyped(word) else word for word in value]
    return value


def _is_mistyped(word: dict[str, Any]) -> bool:
    """`--flag: value` is a mapping to YAML, but not JSON that anybody meant."""
    return any(key.startswith("-") for key in word)


Word = Annotated[Text, WithJsonSchema({"type": ["string", "number", "boolean"]})]
Words = Annotated[list[Text], BeforeValidator(_words), WithJsonSchema({"type": ["array", "string"]})]


class Serve(Section):
    model: Filled = Field(
        description="What the engine loads: a name on a hub, a URL, or a path that starts with /, ./ or ../ or ends in "
        ".gguf. It is served under the target's `model`, or this name."
    )
    gpus: int = Field(
        1,
        ge=0,
        le=64,
        description="0 runs on the CPU. Several mean tensor parallelism, unless `args` chooses another kind. Targets "
        "get different GPUs, in the order of their names.",
    )
    port: Port | None = Field(None, description="On the host; the engine's usual port by default.")
    image: Image | None = Field(None, description="For compose, in place of the pinned image.")
    args: Words = Field([], description="More arguments for the engine: a list of words, or one line.")
    env: dict[Variable, Word] = Field({}, description="For the engine. No secrets.")
    pass_env: list[Variable] = Field([], description="Variables taken from the shell at start, as HF_TOKEN is.")

    @property
    def is_local(self) -> bool:
        """Whether `model` is a path, rather than a name on a hub or a URL."""
        return self.model.startswith(("/", "./", "../")) or (self.model.endswith(".gguf") and ":" not in self.model)

    @property
    def flags(self) -> list[str]:
        return [_flag(argument) for argument in self.args if argument.startswith("-")]

    @model_validator(mode="after")
    def _startable_and_free_of_secrets(self) -> Self:
        if self.model.startswith(("-", "~")):
            raise invalid(("model",), f"cannot start with {self.model[0]}; write a path that starts with / or ./")
        for index, argument in enumerate(self.args):
            flag = _flag(argument.partition(" ")[0])
            if flag in _SET_BY_THE_STACK:
                raise invalid(("args", index), f"{flag}: {_SET_BY_THE_STACK[flag]}")
            if re.match(r"--?[\w-]+ ", argument):
                raise invalid(("args", index), f"{flag} and its value are one word here; list them as two")
        for name in filter(_SECRET_VARIABLES.fullmatch, self.env):
            raise invalid(("env", name), "a secret must not be in the spec; list its name under pass_env and export it")
        return self


class Ports(Section):
    grafana: Port = Field(3000, description="Of Grafana, or of `view` in its place.")
    prometheus: Port = Field(9090, description="Of Prometheus.")
    alertmanager: Port = Field(9093, description="Of Alertmanager.")
    probe: Port = Field(9477, description="Of the probe.")


class StackSpec(Section):
    """The programs that compose and `up` run."""

    ports: Ports = Ports()
    retention: Seconds | None = Field(
        None, ge=3600, description="How long Prometheus keeps data. By default, the longest SLO period and two days."
    )


class ProbeSpec(Section):
    """The probe's container image. By default it is built from a copy of tokenpager inside the bundle."""

    image: Image | None = Field(
        None, description="The name of the probe's image: compose builds it, and Kubernetes pulls it."
    )
    source: Filled | None = Field(None, description="A checkout of tokenpager to build from, relative to the bundle.")
