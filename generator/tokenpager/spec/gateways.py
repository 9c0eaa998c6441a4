"""The spec's `gateways`: what stands between clients and targets. In a plan, each is a target too."""

from typing import Annotated, Any

from pydantic import BeforeValidator, ConfigDict, Field, model_validator

from tokenpager.fields import Choice, LabelName, Section, Text, invalid
from tokenpager.spec.targets import TargetSpec

_ENGINES_ONLY = ("serve", "role", "gpus", "gpus_per_replica", "prefill_allowance", "autoscale")


class TenantsSpec(Section):
    enabled: bool = Field(True, description="Set it to false to record nothing about tenants.")
    by: LabelName | None = Field(
        None,
        description="What a tenant is: `team` or `key_alias`, with names that look like a key or an address hidden. "
        "The name of one of the gateway's own labels records its values as they are, personal data included.",
    )
    keep: int = Field(20, ge=1, le=500, description="How many of the largest tenants are recorded by name.")


def _tenants_switch(value: Any) -> Any:
    return {"enabled": value} if isinstance(value, bool) else value


def _without_engine_keys(schema: dict[str, Any]) -> None:
    for key in _ENGINES_ONLY:
        schema["properties"].pop(key, None)


class GatewaySpec(TargetSpec):
    model_config = ConfigDict(json_schema_extra=_without_engine_keys)

    engine: Annotated[str, Choice] = Field(alias="gateway", description="The name of the gateway's catalogue file.")
    targets: list[Text] = Field([], description="The targets that it sends requests to.")
    tenants: Annotated[TenantsSpec, BeforeValidator(_tenants_switch, json_schema_input_type=bool | TenantsSpec)] = (
        Field(TenantsSpec(), description="How its requests are split by tenant, where it labels them.")
    )

    @model_validator(mode="before")
    @classmethod
    def _fits_a_gateway(cls, data: Any) -> Any:
        if isinstance(data, dict):
            for key in (key for key in _ENGINES_ONLY if key in data):
                raise invalid((key,), "only a target has this key; move it there, or remove it")
            if "engine" in data:
                raise invalid(("engine",), "a gateway names its program under `gateway`; rename the key")
            if ("urls" in data) == ("selector" in data):
                raise invalid((), "give exactly one of urls and selector")
        return data
