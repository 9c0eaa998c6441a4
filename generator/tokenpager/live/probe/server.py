"""The probe's HTTP server: its metrics, its own liveness, and verdicts for load balancers."""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import parse_qsl, unquote

from prometheus_client import CollectorRegistry, ProcessCollector, generate_latest
from prometheus_client.metrics_core import Metric
from prometheus_client.registry import Collector

from tokenpager import names
from tokenpager.live.canary import CAUSES
from tokenpager.live.probe.fleet import Fleet
from tokenpager.live.probe.target import Sample
from tokenpager.live.probe.watcher import Watcher
from tokenpager.live.server import Handler, Server
from tokenpager.names import ProbeState

_TEXT_FORMAT = "text/plain; version=0.0.4; charset=utf-8"
_ROUTES = "/metrics, /health, /health/TARGET or /health/TARGET/REPLICA"
# Without a verdict the probe knows nothing against a replica, and its own restart must not empty a pool.
_TAKES_TRAFFIC = (ProbeState.SERVING, ProbeState.WAITING, ProbeState.REJECTED, None)

Response = tuple[int, dict[str, Any]]

_HELP = {
    names.PROBE_STATE: "1 for the replica's current state; all 0 while there is no verdict.",
    names.PROBE_REQUESTS: "Completion and embedding requests sent by the probe and its canary.",
    names.PROBE_SLO_REQUESTS: "Those of them that the engine observes in an SLO's signal.",
    names.PROBE_CORRUPT_OUTPUT: "1 while the replica's last answer had NaN logprobs or a NaN embedding.",
    names.PROBE_DURATION: "How long the probe's last request took.",
    names.PROBE_ENGINE_INFO: "The version that the engine reports.",
    names.PROBE_FINDING: "1 while `tokenpager check` would report this finding.",
    names.CANARY_DRIFT: "1 while the answers differ from the baseline, by likely cause.",
    names.CANARY_LAST_SUCCESS: "When a comparison last completed; 0 before the first.",
    names.PROBE_DISCOVERY_OK: "1 while the probe can list the target's replicas.",
}
_SYNTHETIC_HELP = {
    names.SYNTHETIC_CHECKS: "Scheduled checks of a server with no metrics. Retries are not among them.",
    names.SYNTHETIC_UP: "1 while that server can be reached.",
    names.SYNTHETIC_FIRST_TOKEN: "The time to the first token of the last request.",
    names.SYNTHETIC_TOKEN_RATE: "How fast the last request's later tokens came.",
    names.SYNTHETIC_DAILY_REQUESTS: "Requests sent in the last 24 hours, retries and the canary included.",
    names.SYNTHETIC_DAILY_CAP: "The most that may be sent in 24 hours.",
    names.SYNTHETIC_LOADED_MODELS: "How many models Ollama holds in memory.",
    names.SYNTHETIC_MODEL_BYTES: "How much of a loaded model is in the GPUs' memory, and how much in the CPU's.",
}


class Exporter(Collector):
    """Reads the watchers at each scrape, so a replica that has gone leaves no series."""

    def __init__(self, server: "ProbeServer") -> None:
        self._server = server

    def collect(self) -> Iterable[Metric]:
        families = {name: _family(name) for name in _HELP}
        for fleet in self._server.fleets.values():
            target = {names.TARGET: fleet.probed.target.name}
            families[names.PROBE_DISCOVERY_OK].add_sample(names.PROBE_DISCOVERY_OK, target, fleet.discovery_ok)
            for watcher in fleet.watchers.values():
                identity = fleet.probed.labels(watcher.replica)
                for name, labels, value in _samples(watcher):
                    key = name if name in _HELP or name in _SYNTHETIC_HELP else name.rpartition("_")[0]
                    family = families.get(key) or families.setdefault(key, _family(key))
                    family.add_sample(name, identity | labels, value)
        return families.values()


def _family(name: str) -> Metric:
    if text := _HELP.get(name) or _SYNTHETIC_HELP.get(name):
        return Metric(name.removesuffix("_total"), text, "counter" if name.endswith("_total") else "gauge")
    return Metric(name, "Timed on the scheduled checks of a server with no metrics.", "histogram")


def _samples(watcher: Watcher) -> Iterator[Sample]:
    current = watcher.state()
    for state in ProbeState:
        yield names.PROBE_STATE, {"state": state}, state == current
    yield names.PROBE_CORRUPT_OUTPUT, {}, watcher.is_corrupt()
    for outcome, count in watcher.counts.outcomes.items():
        yield names.PROBE_REQUESTS, {"outcome": outcome}, count
    if last := watcher.last_result:
        yield names.PROBE_DURATION, {}, last.seconds
    yield from watcher.samples()
    if watcher.canary:
        for cause in CAUSES:
            yield names.CANARY_DRIFT, {"cause": cause}, cause == watcher.canary.cause
        yield names.CANARY_LAST_SUCCESS, {}, watcher.canary.last_success


class ProbeServer(Server):
    def __init__(self, host: str, port: int, fleets: Sequence[Fleet]) -> None:
        self.fleets = {fleet.probed.target.name: fleet for fleet in fleets}
        self.registry = CollectorRegistry()
        self.registry.register(Exporter(self))
        ProcessCollector(registry=self.registry)
        super().__init__(host, port, _Handler, "--listen or stack.ports.probe")

    def answer(self, path: str, query: Mapping[str, str]) -> Response:
        route, target, replica = [*map(unquote, path.strip("/").split("/", 2)), "", ""][:3]
        if route != "health":
            return 404, {"error": f"no such route; use {_ROUTES}"}
        if not target:
            return self._liveness()
        if target not in self.fleets:
            return 404, {"error": "no probed target has this name", "targets": sorted(self.fleets)}
        return _verdicts(self.fleets[target], replica, query)

    def _liveness(self) -> Response:
        stale = sum(watcher.is_stale() for fleet in self.fleets.values() for watcher in fleet.watchers.values())
        return 503 if stale else 200, {"healthy": not stale, "stale_replicas": stale}


def _verdicts(fleet: Fleet, replica: str, query: Mapping[str, str]) -> Response:
    rows = [
        _row(watcher)
        for watcher in fleet.watchers.values()
        if replica in ("", watcher.replica.name) and all(query.get(k, v) == v for k, v in watcher.replica.group)
    ]
    if replica and not rows and fleet.discovery_ok:
        return 404, {"error": f"no replica has this name; /health/{fleet.probed.target.name} lists them"}
    fit = [row["healthy"] for row in rows]
    healthy = (all(fit) if replica else any(fit)) if rows else not fleet.discovery_ok
    return 200 if healthy else 503, {"healthy": healthy, names.TARGET: fleet.probed.target.name, "replicas": rows}


def _row(watcher: Watcher) -> dict[str, Any]:
    state = watcher.state()
    target = watcher.probed.target
    sleep = target.engine.api.sleep
    wakes = state == ProbeState.SLEEPING and (target.is_synthetic or (sleep and sleep.wakes))
    # Through a shared URL, the corrupt answer may have been another replica's.
    corrupt = watcher.is_corrupt() and not watcher.probed.shares_url
    return {
        "replica": watcher.replica.name,
        "labels": dict(watcher.replica.group),
        "state": state,
        "healthy": (wakes or state in _TAKES_TRAFFIC) and not corrupt,
    }


class _Handler(Handler):
    server: ProbeServer
    timeout = 10

    def do_GET(self) -> None:
        path, _, query = self.path.partition("?")
        if path.rstrip("/") == "/metrics":
            self._send(200, _TEXT_FORMAT, generate_latest(self.server.registry))
        else:
            status, body = self.server.answer(path, dict(parse_qsl(query)))
            self._send(status, "application/json", json.dumps(body).encode() + b"\n")

    do_HEAD = do_OPTIONS = do_GET  # HAProxy checks with OPTIONS by default

    def _send(self, status: int, content_type: str, body: bytes) -> None:
        self.send_response(status)
        self.send_header("Content-Type", content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)
