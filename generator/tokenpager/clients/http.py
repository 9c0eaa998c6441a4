"""HTTP with bounded size and time, and errors that name the fix and never a secret."""

import ipaddress
import json
import re
import ssl
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self
from urllib.parse import urlsplit

import httpx

from tokenpager.document import read_text
from tokenpager.errors import TimedOut, Unreachable, UserError

MAX_BODY_BYTES = 64 * 2**20


@dataclass(frozen=True)
class Access:
    """What a server needs to let us in."""

    headers: Mapping[str, str] = field(default_factory=dict, repr=False)
    ca_file: Path | None = None
    cert_file: Path | None = None
    key_file: Path | None = None
    server_name: str | None = None  # what its certificate says, when it is reached by another name
    insecure: bool = False


@dataclass(frozen=True)
class Reply:
    url: str
    status: int
    headers: Mapping[str, str]
    body: bytes

    def json(self) -> Any:
        try:
            return json.loads(self.body)
        except (ValueError, RecursionError):
            raise Unreachable(f"{self.url}: HTTP {self.status} with a body that is not JSON; check the URL") from None


def read_secret(path: Path) -> str:
    secret = read_text(path).strip()
    if not secret or not secret.isascii() or not secret.isprintable():
        raise UserError(f"{path}:1: expected the secret alone, on one line of ASCII text")
    return secret


def bearer(token: str | None) -> dict[str, str]:
    return {"Authorization": f"Bearer {token}"} if token else {}


def redacted(url: str) -> str:
    """The URL without its password or query, where tokens live."""
    return re.sub(r"(^|//)[^/]*@", r"\1", url, count=1).partition("?")[0]


class Http:
    """A connection pool for one server. Any HTTP status is a `Reply`; only getting none is an error."""

    def __init__(self, base_url: str, access: Access | None = None, timeout: float = 10) -> None:
        access = access or Access()
        self.base_url = base_url.rstrip("/")
        self.timeout = timeout
        self._extensions = {"sni_hostname": access.server_name} if access.server_name else {}
        try:
            parts = urlsplit(base_url)
            self._client = httpx.Client(
                headers=dict(access.headers),
                verify=_tls(access) if parts.scheme == "https" else False,
                trust_env=not _is_loopback(parts.hostname or ""),
            )
        except ValueError:
            raise UserError(
                f"{redacted(base_url)}: not a URL, or a header is not ASCII; use http://host:port"
            ) from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._client.close()

    def request(
        self,
        method: str,
        path: str,
        *,
        timeout: float | None = None,
        max_bytes: int = MAX_BODY_BYTES,
        on_data: Callable[[bytes], object] = lambda _: None,
        **options: Any,
    ) -> Reply:
        """`on_data` gets each part of the body as it arrives. `options` are httpx's: params, json, data, headers."""
        url, limit = redacted(self.base_url + path), timeout or self.timeout
        too_slow = TimedOut(f"{url}: no complete answer within {limit:g} s; the server is hung or overloaded")
        deadline = time.monotonic() + limit
        body = bytearray()
        try:
            with self._client.stream(
                method, self.base_url + path, timeout=limit, extensions=self._extensions, **options
            ) as response:
                for chunk in response.iter_bytes():
                    on_data(chunk)
                    body += chunk
                    if len(body) > max_bytes:
                        raise Unreachable(f"{url}: the answer is larger than {max_bytes / 2**20:g} MiB; check the URL")
                    # httpx times each read, so a trickle would never end.
                    if time.monotonic() > deadline:
                        raise too_slow
                return Reply(url, response.status_code, response.headers, bytes(body))
        except (httpx.ReadTimeout, httpx.WriteTimeout):
            raise too_slow from None
        except httpx.LocalProtocolError:
            # Its message quotes the header, which may be a secret.
            raise UserError(f"{url}: a header or token has a character that HTTP forbids; remove it") from None
        except (httpx.HTTPError, httpx.InvalidURL, UnicodeError) as error:
            untrusted = "CERTIFICATE_VERIFY_FAILED" in str(error)
            fix = "give its CA file" if untrusted else "check the address and that the server is running"
            raise Unreachable(f"{url}: {error or type(error).__name__}; {fix}") from None


def _tls(access: Access) -> ssl.SSLContext:
    try:
        context = ssl.create_default_context(cafile=access.ca_file)
        if access.cert_file:
            context.load_cert_chain(access.cert_file, access.key_file)
    except OSError as error:
        files = ", ".join(str(path) for path in (access.ca_file, access.cert_file, access.key_file) if path)
        raise UserError(f"{files}: cannot load ({error.strerror}); give readable PEM files") from None
    if access.insecure:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    return context


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
