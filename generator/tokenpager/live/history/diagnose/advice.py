"""What helps against each cause, from advice.yaml."""

from collections.abc import Mapping
from functools import cache
from importlib.resources import files

from pydantic import Field

from tokenpager.document import parse_yaml
from tokenpager.fields import Section, validate


class Advice(Section):
    title: str
    fix: str
    engines: dict[str, str] = Field(default_factory=dict)

    def for_engine(self, engine: str) -> str:
        return f"{self.fix} {self.engines.get(engine, '')}".strip()


class _AdviceFile(Section):
    causes: dict[str, Advice]


@cache
def load_advice() -> Mapping[str, Advice]:
    text = (files("tokenpager.live.history.diagnose") / "advice.yaml").read_text(encoding="utf-8")
    return validate(_AdviceFile, parse_yaml(text, "advice.yaml")).causes
