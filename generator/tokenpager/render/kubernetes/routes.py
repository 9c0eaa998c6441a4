"""A target's own routes and receivers, as the Prometheus Operator spells them."""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from tokenpager.document import Key
from tokenpager.render import alertmanager
from tokenpager.render.kubernetes.cluster import Cluster, Object
from tokenpager.render.kubernetes.scrape_options import NO_EQUIVALENT, camel, tls_config

# What operator 0.80 takes besides secrets, send_resolved and http_config.
_KEYS = {
    "pagerduty_configs": "class client client_url component description details group severity source url",
    "slack_configs": "channel color fallback footer icon_emoji icon_url link_names pretext text title title_link "
    "username",
    "webhook_configs": "max_alerts url",
    "email_configs": "auth_identity auth_username from headers hello html require_tls smarthost text tls_config to",
    "opsgenie_configs": "actions api_url description details entity message note priority responders source tags "
    "update_alerts",
}
_SECRETS = {
    "routing_key_file": "routingKey",
    "service_key_file": "serviceKey",
    "api_url_file": "apiURL",
    "url_file": "urlSecret",
    "auth_password_file": "authPassword",
    "auth_secret_file": "authSecret",
    "api_key_file": "apiKey",
}
# The operator may validate these as URLs, and would skip the whole object for a template. The text has both links.
_TEMPLATED_LINKS = ("links", "title_link")
_DEFINITION = re.compile(r'(?ms)^\{\{ define "([^"]+)".*?(?=\s*(?:^\{\{ define |^\{\{/\*|\Z))')
_USE = re.compile(r'template "(tokenpager\.[^"]+)"')


def objects(cluster: Cluster) -> Iterator[tuple[str, Object]]:
    """One AlertmanagerConfig for each receiver of a target, with the receiver's name."""
    definitions = {found[1]: found[0] for found in _DEFINITION.finditer(alertmanager.templates(cluster.plan))}
    for own in alertmanager.own_receivers(cluster.plan.spec):
        receiver: Object = {"name": own.name}
        for kind, entries in alertmanager.integrations(own.severity, own.given, cluster.layout).items():
            place = ("targets", own.target, "receivers", own.severity, kind)
            if kind not in _KEYS:
                raise cluster.error(place, f"in Kubernetes, a target's receiver is one of {', '.join(_KEYS)}; use one")
            receiver[camel(kind)] = [
                _integration(cluster, _self_contained(entry, given, definitions), kind, (*place, index))
                for index, (entry, given) in enumerate(zip(entries, own.given[kind], strict=True))
            ]
        route = _route(alertmanager.severity_route(cluster.plan, own.severity, own.name, own.target))
        yield own.name, cluster.object("AlertmanagerConfig", own.name, spec={"route": route, "receivers": [receiver]})


def matcher(text: str) -> Object:
    name, operator, value = re.split(r"(=~|!~|!=|=)", text, maxsplit=1)
    return {"name": name, "matchType": operator, "value": json.loads(value)}


def _route(route: Mapping[str, Any]) -> Object:
    lists: dict[str, Callable[[Any], Object]] = {"matchers": matcher, "routes": _route}
    return {camel(key): list(map(lists[key], value)) if key in lists else value for key, value in route.items()}


def _self_contained(entry: Mapping[str, Any], given: Mapping[str, Any], definitions: Mapping[str, str]) -> Object:
    """An AlertmanagerConfig cannot load a file of templates, so each text defines those that it uses."""

    def defined(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: defined(child) for key, child in value.items()}
        used = _USE.findall(value) if isinstance(value, str) else []
        for name in used:
            used += [other for other in _USE.findall(definitions.get(name, "")) if other not in used]
        return "".join(definitions.get(name, "") for name in dict.fromkeys(used)) + value if used else value

    return {key: defined(value) for key, value in entry.items() if key in given or key not in _TEMPLATED_LINKS}


def _integration(cluster: Cluster, entry: Mapping[str, Any], kind: str, place: Key) -> Object:
    made: Object = {}
    for key, value in entry.items():
        if key in _SECRETS:
            made[_SECRETS[key]] = cluster.secret_key(value)
        elif key == "http_config":
            made["httpConfig"] = _http_config(cluster, value, (*place, key))
        elif key not in (*_KEYS[kind].split(), "send_resolved"):
            raise cluster.error((*place, key), NO_EQUIVALENT)
        elif key in ("details", "headers"):
            made[key] = [{"key": name, "value": text} for name, text in sorted(value.items())]
        elif key == "tls_config":
            made["tlsConfig"] = tls_config(cluster, value, (*place, key))
        else:
            made[re.sub("Url|Tls", lambda word: word[0].upper(), camel(key))] = value
    return made


def _http_config(cluster: Cluster, given: Mapping[str, Any], place: Key) -> Object:
    made: Object = {}
    for key, value in given.items():
        if key == "authorization":
            credentials = cluster.secret_key(value["credentials_file"])
            made[key] = {"type": value.get("type", "Bearer"), "credentials": credentials}
        elif key == "tls_config":
            made["tlsConfig"] = tls_config(cluster, value, (*place, key))
        elif key == "proxy_url":
            made["proxyURL"] = value
        else:
            raise cluster.error((*place, key), NO_EQUIVALENT)
    return made
