"""The keys of Prometheus's and Alertmanager's own sections, so that a mistake is found here and not at their start."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal

from pydantic import AfterValidator, BeforeValidator, Field, create_model, model_validator

from tokenpager import units
from tokenpager.fields import Choice, Filled, Regex, Section, Text, invalid, matching
from tokenpager.spec.passthrough import refuse_inline_secrets, rewritten


def _duration(value: object) -> str:
    seconds = units.parse_duration(value)
    if seconds * 1000 % 1:
        raise ValueError(f"{value} is finer than a millisecond; round it")
    # Some of these keys are Go durations, which have no days.
    return units.duration(seconds) if seconds % 86400 or not seconds else f"{seconds // 3600}h"


Template = Annotated[str, BeforeValidator(lambda value: str(value) if type(value) in (int, float) else value)]
Count = Annotated[int, Field(ge=0)]
Duration = Annotated[str, BeforeValidator(_duration)]
Address = Annotated[Text, matching(r"https?://[^\s/:][^\s]*", "a URL; write http://host:port/path")]
Texts = Annotated[list[Text], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]
Pairs = dict[str, Template]


def keys(
    title: str,
    texts: str = "",
    *,
    flags: str = "",
    paths: str = "",
    required: str = "",
    one_of: str = "",
    at_most_one: str = "",
    together: str = "",
    **typed: Any,
) -> Any:
    """A section with these keys. Each text argument is a list of names with spaces between."""
    types = dict.fromkeys(texts.split(), Template) | dict.fromkeys(flags.split(), bool) | typed
    types |= dict.fromkeys(paths.split(), Filled)
    fields: dict[str, Any] = {name: (kind, ... if name in required.split() else None) for name, kind in types.items()}

    def check(section: Section) -> Section:
        _check_company(section.model_fields_set, one_of.split(), at_most_one.split(), together.split())
        return section

    validators: dict[str, Any] = {"check": model_validator(mode="after")(check)}
    return create_model(title, __base__=Section, __validators__=validators, **fields)


def _check_company(given: set[str], one_of: Sequence[str], at_most_one: Sequence[str], together: Sequence[str]) -> None:
    for rivals in (one_of, at_most_one):
        if len(both := [name for name in rivals if name in given]) > 1:
            raise invalid((both[1],), f"cannot be used with {both[0]}; keep one")
    if one_of and given.isdisjoint(one_of):
        raise ValueError(f"needs {' or '.join(one_of)}; add it")
    if not given.isdisjoint(together) and not given.issuperset(together):
        raise ValueError(f"{' and '.join(together)} go together; give both")


def list_of(kind: Any) -> Any:
    return list[kind]


def plain(section: Any) -> BeforeValidator:
    """Checks a mapping against `section`, and leaves it plain data."""

    def check(value: Any) -> Any:
        checked = section.model_validate(refuse_inline_secrets(value))
        return rewritten(checked.model_dump(exclude_unset=True), lambda _, leaf: leaf)

    return BeforeValidator(check, json_schema_input_type=section)


_TLS_VERSION = Literal["TLS10", "TLS11", "TLS12", "TLS13"]
TLS = keys(
    "Tls",
    "server_name ca cert",
    flags="insecure_skip_verify",
    paths="ca_file cert_file key_file",
    together="cert_file key_file",
    at_most_one="ca ca_file",
    min_version=_TLS_VERSION,
    max_version=_TLS_VERSION,
)
_PROXY = {
    "proxy_url": Annotated[Text, matching(r"(https?|socks5)://\S+", "a URL; write http://host:port")],
    "no_proxy": Text,
    "proxy_from_environment": bool,
}
_HEADER: Any = keys("HttpHeader", values=Texts, files=Texts)
AUTHENTICATIONS = "authorization basic_auth oauth2 bearer_token_file"
HTTP_CLIENT: dict[str, Any] = {
    "authorization": keys(
        "HttpAuthorization",
        paths="credentials_file",
        required="credentials_file",
        type=Annotated[Text, matching(r"(?i)(?!basic$)\S+", "a scheme that works here; use Bearer, or basic_auth")],
    ),
    "basic_auth": keys(
        "HttpBasicAuth", "username", paths="username_file password_file", one_of="username username_file"
    ),
    "oauth2": keys(
        "OAuth2",
        "client_id",
        paths="client_secret_file",
        required="client_id token_url",
        token_url=Address,
        scopes=Texts,
        endpoint_params=Pairs,
        tls_config=TLS,
        proxy_url=_PROXY["proxy_url"],
    ),
    "bearer_token_file": Filled,
    "tls_config": TLS,
    "follow_redirects": bool,
    "enable_http2": bool,
    "http_headers": dict[str, _HEADER],
    **_PROXY,
}


def _complete_rule(rule: Any) -> Any:
    action, given = rule.action or "replace", rule.model_fields_set
    if action not in ("keep", "drop", "labelmap", "labeldrop", "labelkeep") and not rule.target_label:
        raise ValueError(f"the {action} action needs target_label; add it")
    if action == "hashmod" and not rule.modulus:
        raise ValueError("the hashmod action needs modulus; add it")
    unused = {
        **dict.fromkeys(("labeldrop", "labelkeep"), given - {"action", "regex"}),
        **dict.fromkeys(("keepequal", "dropequal"), given - {"action", "source_labels", "target_label"}),
        **dict.fromkeys(("lowercase", "uppercase"), given & {"replacement"}),
    }
    for name in sorted(unused.get(action, ())):
        raise invalid((name,), f"the {action} action does not take this; remove it")
    return rule


_ACTIONS = Literal[
    "replace", "keep", "drop", "keepequal", "dropequal", "hashmod", "labelmap", "labeldrop", "labelkeep", "lowercase",
    "uppercase",
]  # fmt: skip
_RULE = keys(
    "RelabelRule",
    "separator replacement",
    source_labels=list[Annotated[str, matching(r"[a-zA-Z_]\w*", "a label name; use letters, digits and _")]],
    target_label=Annotated[str, matching(r"(?!\d)[\w${}]+", "a label name; use letters, digits and _")],
    regex=Regex,
    modulus=Count,
    action=Annotated[_ACTIONS, Choice],
)
RELABELLING = list_of(Annotated[_RULE, AfterValidator(_complete_rule)])
