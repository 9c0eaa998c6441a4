"""Validated field types for YAML input, and pydantic's errors as file, line and remedy."""

import re
from collections.abc import Callable
from decimal import Decimal, InvalidOperation
from typing import Annotated, Any, TypeVar

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    PlainSerializer,
    ValidationError,
    WithJsonSchema,
    model_validator,
)
from pydantic_core import ErrorDetails, PydanticCustomError

from tokenpager import units
from tokenpager.document import Document, Key
from tokenpager.errors import UserError, suggest

MAX_ERRORS_SHOWN = 10


def invalid(key: Key, message: str) -> PydanticCustomError:
    """For a validator that blames one key below the value it was given."""
    return PydanticCustomError("below", "{message}", {"message": message, "key": key})


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, strict=True, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, data: Any) -> Any:
        if not isinstance(data, dict):
            return data
        known = {field.alias or name: field for name, field in cls.model_fields.items()}
        for key in data:
            if key not in known:
                raise invalid((key,), f"unknown key; {suggest(key, known)}")
        # A key whose entries are all commented out is null, and means the same as leaving it out.
        return {key: value for key, value in data.items() if value is not None or known[key].is_required()}


def matching(pattern: str, what: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(f"{text!r} is not {what}")
        return text

    return AfterValidator(check)


def _text(value: object) -> object:
    if isinstance(value, bool | float):
        raise ValueError(f"YAML read this as {value}, not as text; put it in quotes")
    if isinstance(value, str) and re.search(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]", value.strip("\n")):
        raise ValueError("holds a line break or control character; keep it to one line")
    return str(value).strip("\n") if isinstance(value, int | str) else value


def _regex(text: str) -> str:
    try:
        re.compile(text)
    except re.error as error:
        raise ValueError(f"{text} is not a regular expression ({error.msg}); escape special characters") from None
    if re.search(r"\(\?<?[=!>#(]|\(\?P=|(?<!\\)(\\[1-9Z]|[*+?}]\+)", text):
        raise ValueError(f"{text} uses look-around or a back-reference, which Prometheus lacks; use RE2 syntax")
    return text


def _number(value: object) -> Decimal:
    try:
        number = Decimal(str(value))
        if number.is_finite() and abs(number.adjusted()) < 30:
            return number
    except InvalidOperation:
        pass
    raise ValueError(f"{value} is not a plain number; write one such as 0.5")


def _whole_seconds(value: object) -> int:
    seconds = units.parse_duration(value)
    if seconds % 1:
        raise ValueError(f"{value} is not a whole number of seconds; round it")
    return int(seconds)


def _edges(edges: list[Decimal]) -> list[Decimal]:
    if not edges:
        raise ValueError("no bucket edges; list the `le` values, without +Inf")
    return sorted(set(edges))


def _written_as(parse: Callable[[Any], Any], write: Callable[[Any], Any], *json_types: str) -> tuple[Any, ...]:
    return BeforeValidator(parse), PlainSerializer(write), WithJsonSchema({"type": list(json_types)})


Choice = BeforeValidator(lambda value: value.strip().lower() if isinstance(value, str) else value)
Text = Annotated[str, BeforeValidator(_text), WithJsonSchema({"type": ["string", "integer"]})]
Filled = Annotated[Text, matching(r".*\S.*", "filled in; give a value or remove the key")]
Number = Annotated[Decimal, *_written_as(_number, units.number, "number", "string")]
Seconds = Annotated[int, *_written_as(_whole_seconds, units.duration, "string")]
Percent = Annotated[Decimal, *_written_as(units.parse_percent, units.percent, "string")]
Edges = Annotated[list[Number], AfterValidator(_edges)]
Url = Annotated[str, AfterValidator(units.parse_url)]
ServerUrl = Annotated[str, AfterValidator(units.server_url)]
LabelName = Annotated[str, matching(r"(?!__)[a-zA-Z_][a-zA-Z0-9_]*", "a label name; use letters, digits and _")]
Regex = Annotated[Text, AfterValidator(_regex)]
Variable = Annotated[str, matching(r"[A-Za-z_][A-Za-z0-9_]*", "a variable's name; use letters, digits and _")]
Image = Annotated[Text, matching(r"[A-Za-z0-9][\w.:/@-]*", "an image's name; write one such as name/image:1.2")]

SectionT = TypeVar("SectionT", bound=Section)

_EXPECTED = {
    "string_type": "text",
    "int_type": "a whole number, without quotes",
    "bool_type": "true or false",
    "list_type": "a list, such as [a, b]",
    "dict_type": "keys and values, such as {key: value}",
    "model_type": "keys and values, such as {key: value}",
}


def validate(schema: type[SectionT], document: Document) -> SectionT:
    try:
        return schema.model_validate(document.data)
    except ValidationError as error:
        problems = dict.fromkeys(_explain(detail, document) for detail in error.errors()[:MAX_ERRORS_SHOWN])
        raise UserError("\n".join(problems)) from None


def _explain(detail: ErrorDetails, document: Document) -> str:
    context = detail.get("ctx", {})
    key = (*(part for part in detail["loc"] if part != "[key]"), *context.get("key", ()))
    name = next((part for part in reversed(key) if isinstance(part, str)), "the file")
    # Values stay out of these messages: a misplaced one may be a secret.
    if detail["type"] == "missing":
        problem = "required; add it"
    elif detail["type"] in _EXPECTED:
        problem = f"wrong type; write {_EXPECTED[detail['type']]}"
    elif detail["type"] == "too_short":
        problem = f"too few entries; give at least {context['min_length']}"
    elif detail["type"] == "literal_error":
        problem = f"not a valid choice; use {context['expected']}"
    else:
        problem = detail["msg"].removeprefix("Value error, ").replace("Input should be", "must be")
    return f"{document.place(key)}: {name}: {problem}"
