"""Credentials and TLS settings from a spec, for the servers that it names."""

from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from tokenpager.clients.http import Access, bearer, read_secret
from tokenpager.spec.schema import PrometheusSpec
from tokenpager.spec.targets import TargetSpec


def prometheus_access(prometheus: PrometheusSpec, root: Path) -> Access:
    return _access(prometheus.model_dump(exclude_none=True), prometheus.headers, root)


def scrape_access(target: TargetSpec, root: Path) -> Access:
    """As Prometheus reaches the target: by its `scrape` settings, or else with its API key."""
    options = target.model_dump(include={"scrape"}, exclude_none=True).get("scrape", {})
    headers = bearer(read_secret(root / target.api_key_file)) if target.api_key_file else {}
    for name, header in options.get("http_headers", {}).items():
        values = [*header.get("values", ()), *(read_secret(root / file) for file in header.get("files", ()))]
        headers[name] = ", ".join(map(str, values))
    return _access(options, headers, root)


def _access(options: Mapping[str, Any], headers: Mapping[str, str], root: Path) -> Access:
    """`options` has the keys of Prometheus's HTTP client settings."""
    headers = dict(headers)
    if basic := options.get("basic_auth"):
        password = read_secret(root / basic["password_file"]) if "password_file" in basic else ""
        headers["Authorization"] = "Basic " + b64encode(f"{basic.get('username', '')}:{password}".encode()).decode()
    if (authorization := options.get("authorization")) and "credentials_file" in authorization:
        secret = read_secret(root / authorization["credentials_file"])
        headers["Authorization"] = f"{authorization.get('type', 'Bearer')} {secret}"
    tls = options.get("tls_config", {})
    files = {key: root / tls[key] for key in ("ca_file", "cert_file", "key_file") if key in tls}
    return Access(headers, server_name=tls.get("server_name"), insecure=bool(tls.get("insecure_skip_verify")), **files)
