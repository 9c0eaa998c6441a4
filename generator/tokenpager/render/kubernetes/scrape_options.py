"""A Prometheus scrape job's settings, as the Prometheus Operator spells them."""

import re
from collections.abc import Mapping
from typing import Any

from tokenpager.document import Key
from tokenpager.render.kubernetes.cluster import Cluster, Object
from tokenpager.units import duration

_SAME = ("params", "scheme", "scrape_timeout", "honor_labels", "honor_timestamps", "proxy_url")
# A monitor has these beside its endpoints.
LIMITS = (
    "sampleLimit",
    "targetLimit",
    "labelLimit",
    "labelNameLengthLimit",
    "labelValueLengthLimit",
    "scrapeProtocols",
    "fallbackScrapeProtocol",
)
_RELABELLINGS = {"relabel_configs": "relabelings", "metric_relabel_configs": "metricRelabelings"}
NO_EQUIVALENT = "cannot be carried over to the Prometheus Operator; remove it, and patch the object with kustomize"


def translated(cluster: Cluster, job: Mapping[str, Any], place: Key) -> Object:
    """All of the job but its name and servers. `place` is where the spec sets it."""
    options: Object = {"scrapeInterval": duration(cluster.plan.timing.interval)}
    for key, value in job.items():
        if key in (*_SAME, "metrics_path") or camel(key) in LIMITS:
            options[camel(key)] = value
        elif key in _RELABELLINGS:
            options[_RELABELLINGS[key]] = [{camel(name): step[name] for name in step} for step in value]
        elif key == "authorization" and "credentials_file" in value:
            options[key] = {
                "type": value.get("type", "Bearer"),
                "credentials": cluster.secret_key(value["credentials_file"]),
            }
        elif key == "basic_auth" and {"username", "password_file"} <= value.keys():
            # The operator reads even the user's name from a Secret.
            cluster.usernames[f"{job['job_name']}.username"] = str(value["username"])
            username, password = f"{job['job_name']}.username", value["password_file"]
            options["basicAuth"] = {"username": cluster.secret_key(username), "password": cluster.secret_key(password)}
        elif key == "tls_config":
            options["tlsConfig"] = tls_config(cluster, value, (*place, key))
        elif key not in ("job_name", "static_configs"):
            raise cluster.error((*place, key), NO_EQUIVALENT)
    return options


def tls_config(cluster: Cluster, given: Mapping[str, Any], place: Key) -> Object:
    tls: Object = {}
    for key, value in given.items():
        if key in ("ca_file", "cert_file"):
            tls[key.removesuffix("_file")] = {"secret": cluster.secret_key(value)}
        elif key == "key_file":
            tls["keySecret"] = cluster.secret_key(value)
        elif key in ("server_name", "insecure_skip_verify", "min_version", "max_version"):
            tls[camel(key)] = value
        else:
            raise cluster.error((*place, key), NO_EQUIVALENT)
    return tls


def camel(key: str) -> str:
    return re.sub(r"_([a-z])", lambda match: match[1].upper(), key)
