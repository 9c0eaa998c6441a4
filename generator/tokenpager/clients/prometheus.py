"""Querying Prometheus, or any store with its HTTP API, without losing what it says about an incomplete answer."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tokenpager.clients.access import prometheus_access
from tokenpager.clients.http import Http
from tokenpager.errors import Unreachable
from tokenpager.promql import Expr
from tokenpager.spec.schema import Spec
from tokenpager.units import parse_duration

# How Prometheus, VictoriaMetrics, Thanos, Mimir and our own client say that a smaller query might work.
_OVER_A_LIMIT = re.compile(r"too many (samples|points)|exceed|limit|more than|timed out", re.IGNORECASE)


class Denied(Unreachable):
    """The server refuses our credentials, or the query itself. Asking again will not help."""


class TooMuch(Unreachable):
    """The query is over one of the server's limits."""


@dataclass(frozen=True)
class Series:
    labels: Mapping[str, str]
    points: tuple[tuple[float, float], ...]  # (Unix time, value)

    @property
    def value(self) -> float:
        return self.points[-1][1]


class Prometheus(Http):
    """`warnings` collects, once each, what the server said about any answer so far; callers must show them."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.warnings: list[str] = []
        self.has_answered = False  # a failure after this may pass; before it, the address is probably wrong

    def query(self, expr: Expr | str, at: float | None = None) -> list[Series]:
        return self._series("query", {"query": str(expr)} | ({} if at is None else {"time": at}))

    def query_range(self, expr: Expr | str, start: float, end: float, step: float) -> list[Series]:
        return self._series("query_range", {"query": str(expr), "start": start, "end": end, "step": step})

    def retention(self) -> float | None:
        """The seconds for which it keeps samples, if it says. It writes `15d`, `1y`, `512MiB` or `15d or 512MiB`."""
        try:
            years, rest = re.findall(r"^(?:(\d+)y)?(\S*)", self.api("status/runtimeinfo")["storageRetention"])[0]
            return int(years or 0) * 365 * 86400 + float(parse_duration(rest or "0s"))
        except (Unreachable, KeyError, TypeError, ValueError):
            return None

    def api(self, route: str, params: Mapping[str, Any] | None = None, method: str = "GET") -> Any:
        """The `data` of /api/v1/ROUTE."""
        in_url, in_body = (params, None) if method == "GET" else (None, params)
        try:
            reply = self.request(method, f"/api/v1/{route}", params=in_url, data=in_body)
        except Unreachable as error:
            raise (TooMuch(str(error)) if "is larger than" in str(error) else error) from None
        self.has_answered |= reply.status in (429, 500, 502, 503, 504)
        if reply.status in (401, 403):
            fix = "give its credentials and tenant header in the spec's `prometheus` section"
            raise Denied(f"{reply.url}: HTTP {reply.status}; {fix}")
        body = reply.json()
        if not isinstance(body, dict) or body.get("status") != "success":
            problem = body.get("error") if isinstance(body, dict) else None
            kind = Denied if reply.status in (200, 400, 404, 422) else Unreachable
            raise (TooMuch if reply.status != 429 and _OVER_A_LIMIT.search(str(problem)) else kind)(
                f"{reply.url}: HTTP {reply.status}, {problem or 'not a Prometheus answer; check the URL'}"
            )
        self.has_answered = True
        partial = ["some storage nodes did not answer"] if body.get("isPartial") else []
        for warning in map(str, (*(body.get("warnings") or ()), *partial)):
            if warning not in self.warnings:
                self.warnings.append(warning)
        return body.get("data")

    def _series(self, route: str, params: Mapping[str, Any]) -> list[Series]:
        data = self.api(route, params, "POST")
        try:
            results = [{"metric": {}, "value": data["result"]}] if data["resultType"] == "scalar" else data["result"]
            return [
                Series(found["metric"], tuple((float(at), float(value)) for at, value in _points(found)))
                for found in results or ()
            ]
        except (KeyError, TypeError, ValueError):
            raise Unreachable(f"{self.base_url}: the answer to a query is malformed; check the URL") from None


def _points(found: Mapping[str, Any]) -> Any:
    return found["values"] if "values" in found else [found["value"]]


def prometheus_of(spec: Spec, root: Path, timeout: float = 30) -> Prometheus:
    """The spec's own Prometheus, or else the one that compose or `up` runs on this machine."""
    if spec.prometheus:
        return Prometheus(spec.prometheus.url, prometheus_access(spec.prometheus, root), timeout)
    return Prometheus(f"http://127.0.0.1:{spec.stack.ports.prometheus}", timeout=timeout)
