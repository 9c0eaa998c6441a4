"""How a panel shows one series or column: its `fieldConfig` defaults, with the overrides that match."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal

from tokenpager.live.html import quantity
from tokenpager.live.view.queries import Json

FieldType = Literal["number", "string"]

_MATCHERS: dict[str, Callable[[str, str, FieldType], object]] = {
    "byName": lambda option, name, _: option == name,
    "byType": lambda option, _, kind: option == kind,
    "byRegexp": lambda option, name, _: re.search(option.strip("/"), name),
}
_COLOURS = ("green", "blue", "yellow", "orange", "red", "purple")


def colour_of(name: str) -> str:
    """Our style sheet's name for one of Grafana's colours."""
    return name if name in _COLOURS else "grey"


@dataclass(frozen=True)
class Field:
    config: Json
    name: str = ""
    type: FieldType | None = None

    def setting(self, path: str) -> Any:
        """`path` is as an override names it, such as `custom.lineStyle`."""
        value = self.config["defaults"]
        for key in path.split("."):
            value = value.get(key) if value else None
        for override in self.config["overrides"]:
            matcher = override["matcher"]
            if self.type and _MATCHERS[matcher["id"]](matcher["options"], self.name, self.type):
                value = next((found["value"] for found in override["properties"] if found["id"] == path), value)
        return value

    @property
    def words(self) -> dict[str, tuple[str, str]]:
        """Values that are shown as a word and a colour."""
        return {
            value: (shown.get("text", value), colour_of(shown["color"]))
            for mapping in self.setting("mappings") or ()
            for value, shown in mapping["options"].items()
        }

    @property
    def steps(self) -> list[tuple[float, str]]:
        """The thresholds above the base, each with the colour that holds from it up."""
        return [(step["value"], colour_of(step["color"])) for step in self.setting("thresholds.steps")[1:]]

    def shown(self, value: float | str | None) -> tuple[str, str]:
        """The value's text, and its colour if it has one."""
        if value is None or value == "":
            return self.setting("noValue"), ""
        if word := self.words.get(value if isinstance(value, str) else f"{value:g}"):
            return word
        if isinstance(value, str):
            return value, ""
        reached = [colour for least, colour in (self.steps if self.setting("thresholds") else ()) if value >= least]
        return quantity(value, self.setting("unit"), self.setting("decimals")), reached[-1] if reached else ""
