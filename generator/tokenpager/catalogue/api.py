"""A catalogue file's `api` section: what an engine offers beyond the OpenAI API. Every key is optional."""

from typing import Annotated, Literal

from pydantic import Field, JsonValue

from tokenpager.fields import Filled, Section, matching

Path = Annotated[str, matching(r"/[\w./-]*", "a path; write one such as /props")]


class JsonRoute(Section):
    path: Path = Field(description="The route's path.")
    key: Filled = Field(description="Where the value is in the reply's JSON. Dots join nested keys.")


class Sleep(JsonRoute):
    wakes: bool = Field(False, description="A request or a scrape wakes it. Otherwise requests wait while it sleeps.")
    unloaded: Filled | None = Field(None, description="Text in an HTTP 400 reply that also means asleep.")
    params: dict[Filled, Filled] = Field({}, description="Added to the query when the scrape's params name a model.")


class Tokenize(Section):
    path: Path = Field("/tokenize", description="The route's path.")
    text_field: Filled | None = Field(None, description="Set when it takes plain text instead of a completion request.")
    template_path: Path | None = Field(None, description="Turns chat messages into that text, as `prompt`.")
    fields: dict[Filled, JsonValue] = Field({}, description="Added to the request.")


class Api(Section):
    dialect: Literal["openai", "ollama"] = Field("openai", description="For kind synthetic, how the probe asks it.")
    owned_by: Filled | None = Field(None, description="What /v1/models says of its models; the file's name by default.")
    embeds: bool = Field(False, description="It serves only embeddings, so no target needs `task: embed`.")
    sleep: Sleep | None = Field(None, description="A route that gives true while it sleeps, without waking it.")
    tokenize: Tokenize = Field(default_factory=Tokenize, description="A route that gives a prompt's ids, as `tokens`.")
    sampling_defaults: JsonRoute | None = Field(None, description="A route that gives its default temperature, etc.")
    cache_salt: Filled | None = Field(None, description="A request field whose text picks a separate prefix cache.")
    cache_switch: Filled | None = Field(None, description="A request field that turns the prefix cache on or off.")
    chat_fields: dict[Filled, JsonValue] = Field({}, description="Added to the canary's chat requests.")
