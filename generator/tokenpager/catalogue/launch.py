"""The `launch` section of a catalogue file: how compose and `up` start the server of a `serve` target."""

from typing import Annotated, Literal

from pydantic import Field

from tokenpager.catalogue.api import Path
from tokenpager.fields import Filled, Image, Regex, Section, Text, Variable, matching

Argument = Annotated[
    Text,
    matching(
        r"(?!.*\{(?!(model|name|host|port|gpus)\})\w+\}).*",
        "a known placeholder; use {model}, {name}, {host}, {port} or {gpus}",
    ),
]
Case = Literal["always", "local_model", "hub_model", "gpu", "cpu", "several_gpus"]


class Launch(Section):
    program: list[Filled] = Field([], description="The command on a host. Without one, `serve` is refused.")
    install: Filled = Field("install it", description="What to do when `up` does not find the program.")
    args: dict[Case, list[Argument]] = Field({}, description="Added in this order, each in the case that it names.")
    listen: list[Argument] = Field(
        ["--host", "{host}", "--port", "{port}"], description="The arguments that set its address."
    )
    embed: list[Argument] = Field([], description="Added for `task: embed`.")
    parallel_flags: Regex | None = Field(None, description="With one in the user's args, several_gpus is left out.")
    env: dict[Variable, Text] = Field({}, description="Its environment.")
    cpu_env: dict[Variable, Text] = Field({}, description="Added to that for `gpus: 0`.")
    key_variable: Variable | None = Field(None, description="The variable that gives it an API key.")
    served_names: Regex = Field(".*", description="The names that it can serve a model under.")
    health_path: Path = Field("/health", description="Answers 200 once it is ready.")
    stages: dict[Filled, Regex] = Field({}, description="In order: what it is doing, and the log line that starts it.")
    hints: dict[Regex, Filled] = Field({}, description="For a line in the log of a failed start, what to do.")
    gpu_image: Image | None = Field(None, description="The image for compose.")
    cpu_image: Image | None = Field(None, description="The image for `gpus: 0`.")
    image_program: list[Filled] = Field([], description="The command in the image, where it differs.")
    image_env: dict[Variable, Text] = Field({}, description="Added to the environment in the image.")
    image_has: Literal["python3", "curl"] = Field("python3", description="What the image's health check can run.")
    counters: list[Filled] = Field([], description="For the DCGM exporter: the fields that its pinned image knows.")
