"""The part of Grafana's HTTP API that `push` uses, from version 10 on."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from email.utils import parsedate_to_datetime
from time import sleep, time
from typing import Any, TypeVar
from urllib.parse import quote, urljoin

from tokenpager.clients.http import Access, Http, Reply, redacted
from tokenpager.errors import Unreachable, UserError
from tokenpager.units import parse_url

PAGE_SIZE = 1000
MAX_PAGES = 100
ATTEMPTS = 5
LONGEST_WAIT_SECONDS = 60

Json = dict[str, Any]
_Shape = TypeVar("_Shape", list[Any], Json)


class Conflict(UserError):
    """Grafana refused a write because of what it already holds."""


class Forbidden(Unreachable):
    """The token is valid, but may not do this."""


@dataclass(frozen=True)
class Stored:
    """A dashboard as Grafana holds it."""

    model: Json
    version: int
    folder_uid: str
    provisioned: bool
    writable: bool
    saved_by: str


def grafana_url(text: str) -> str:
    """Grafana's root with its sub-path, from that or from an address copied out of a browser."""
    try:
        url = parse_url(text.partition("?")[0].partition("#")[0])
    except ValueError as error:
        raise UserError(f"Grafana's address: {error}") from None
    return re.sub(r"(?<!/)/(api|login|d/.+|dashboards/f/.+)$", "", url)


class Grafana(Http):
    def __init__(self, base_url: str, access: Access, timeout: float = 30) -> None:
        super().__init__(base_url, access, timeout)
        self._token = access.headers.get("Authorization", "").rpartition(" ")[2]

    def search(self, **filters: str) -> Iterator[Json]:
        for page in range(1, MAX_PAGES + 1):
            reply = self._send("GET", "/api/search", params={**filters, "limit": PAGE_SIZE, "page": page})
            hits = self._objects(reply)
            yield from hits
            if len(hits) < PAGE_SIZE:
                return
        raise Unreachable(f"{self.base_url}/api/search: still more after {MAX_PAGES} pages; check any proxy in between")

    def folder_is_writable(self, uid: str) -> bool:
        return self._body(self._send("GET", f"/api/folders/{_segment(uid)}"), dict).get("canSave") is not False

    def create_folder(self, uid: str, title: str) -> None:
        self._body(self._send("POST", "/api/folders", json={"uid": uid, "title": title}), dict)

    def dashboard(self, uid: str) -> Stored | None:
        reply = self._send("GET", f"/api/dashboards/uid/{_segment(uid)}")
        if reply.status == 404:
            return None
        body = self._body(reply, dict)
        model, meta = body.get("dashboard"), body.get("meta")
        if not isinstance(model, dict) or not isinstance(meta, dict):
            raise self._not_grafana(reply)
        version = model.get("version", meta.get("version"))
        return Stored(
            model=model,
            version=version if isinstance(version, int) else 0,
            folder_uid=meta.get("folderUid") or "",
            provisioned=bool(meta.get("provisioned")),
            writable=meta.get("canSave") is not False,
            saved_by=f"{meta.get('updatedBy') or 'someone'} at {meta.get('updated') or 'an unknown time'}",
        )

    def last_save(self, uid: str) -> Json:
        """The newest entry of the dashboard's history; empty where the token or the server has none."""
        reply = self._send("GET", f"/api/dashboards/uid/{_segment(uid)}/versions", params={"limit": 1})
        if reply.status in (403, 404, 410):
            return {}
        # A bare list at first; later releases wrap it, with a paging token.
        return next(iter(self._objects(reply, wrapped_in="versions")), {})

    def save(self, model: Json, folder_uid: str, message: str) -> None:
        # Never `overwrite`: it would also replace a save made since we looked, and in Grafana 10 a namesake.
        request = {"dashboard": model, "folderUid": folder_uid, "message": message, "overwrite": False}
        self._body(self._send("POST", "/api/dashboards/db", json=request), dict)

    def prometheus_sources(self) -> list[Json]:
        """In the order that a dashboard would pick them."""
        sources = [s for s in self._objects(self._send("GET", "/api/datasources")) if s.get("type") == "prometheus"]
        return sorted(sources, key=lambda source: (not source.get("isDefault"), str(source.get("name"))))

    def label_values(self, source_uid: str, query: str, label: str) -> set[str]:
        """Asked through Grafana, which adds the data source's own credentials and tenant header."""
        path = f"/api/datasources/proxy/uid/{_segment(source_uid)}/api/v1/query"
        reply = self._send("GET", path, params={"query": query})
        try:
            return {found["metric"].get(label, "") for found in self._body(reply, dict)["data"]["result"]}
        except (KeyError, TypeError, AttributeError):
            raise Unreachable(f"{reply.url}: not a Prometheus answer; check the data source") from None

    def _send(self, method: str, path: str, **options: Any) -> Reply:
        for attempt in range(1, ATTEMPTS + 1):
            reply = self.request(method, path, headers={"Accept": "application/json"}, **options)
            if reply.status != 429 or attempt == ATTEMPTS:
                break
            wait = _retry_after(reply.headers, 2.0 ** (attempt - 1))
            if wait > LONGEST_WAIT_SECONDS:
                raise Unreachable(f"{reply.url}: HTTP 429, too many requests; run again in {wait:.0f} s")
            sleep(wait)
        return reply

    def _objects(self, reply: Reply, wrapped_in: str = "") -> list[Json]:
        if wrapped_in and reply.body.lstrip().startswith(b"{"):
            items = self._body(reply, dict).get(wrapped_in) or []
        else:
            items = self._body(reply, list)
        if not isinstance(items, list) or not all(isinstance(item, dict) for item in items):
            raise self._not_grafana(reply)
        return items

    def _body(self, reply: Reply, shape: type[_Shape]) -> _Shape:
        if reply.status != 200:
            raise self._failure(reply)
        if not isinstance(body := _parsed(reply), shape):
            raise self._not_grafana(reply)
        return body

    def _failure(self, reply: Reply) -> UserError:
        body = _parsed(reply)
        message = str(body.get("message", "")) if isinstance(body, dict) else ""
        # A proxy may echo the request's headers.
        message = message.replace(self._token, "<token>") if self._token else message
        said = f"{reply.url}: HTTP {reply.status}" + (f" ({message[:300]!r})" if message else "")
        if 300 <= reply.status < 400:
            there = redacted(urljoin(reply.url, reply.headers.get("location", "")))
            return Unreachable(f"{said}, to {there!r}; give Grafana's final address, with its scheme and sub-path")
        if reply.status == 401:
            return Unreachable(f"{said}; the token is wrong or has expired, so add a new one to the service account")
        if reply.status == 403:
            return Forbidden(f"{said}; give the service account the Editor role and Edit on the folder, or free quota")
        # A stale version is 412 up to Grafana 12, and 409 after it.
        if reply.status in (409, 412):
            return Conflict(said)
        if reply.status == 404:
            return self._not_grafana(reply)
        fixes = {413: "raise the body size limit of the proxy in front of Grafana", 429: "run again later"}
        return Unreachable(f"{said}; {fixes.get(reply.status, 'see the log of Grafana or of its proxy')}")

    @staticmethod
    def _not_grafana(reply: Reply) -> Unreachable:
        return Unreachable(
            f"{reply.url}: HTTP {reply.status}, not an answer from Grafana's API; "
            "give the address with its sub-path, such as https://host/grafana, and check any login proxy"
        )


def _segment(text: str) -> str:
    return quote(text, safe="")


def _parsed(reply: Reply) -> Any:
    try:
        return reply.json()
    except Unreachable:
        return None


def _retry_after(headers: Mapping[str, str], default: float) -> float:
    """The header holds seconds or a date."""
    value = headers.get("retry-after", "").strip()
    try:
        return float(value) if value.isdigit() else max(0, parsedate_to_datetime(value).timestamp() - time())
    except (ValueError, OverflowError):
        return default
