"""The constructed fleet on the wall clock: Prometheus scrapes it and evaluates the rules, and so does vmalert."""

import json
import re
import shlex
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import yaml

from tests.stores import fleet, victoria
from tests.support.prometheus import running_prometheus
from tests.support.specs import plan_of
from tests.support.tools import ROOT
from tokenpager.clients.prometheus import Prometheus, prometheus_of
from tokenpager.render import prometheus, rules
from tokenpager.render.layout import Layout

PAGE = (ROOT / "docs/stores.md").read_text()
DOCUMENTED_SPEC = re.search(r"```yaml\n(.*?)```", PAGE, re.DOTALL)[1]
STORE, TENANT, TOKEN = "https://metrics.example.com", "inference", "constructed-token"


@dataclass
class Notice:
    """One alert as a ruler sent it. Times are seconds from the start."""

    labels: dict
    annotations: dict
    fired: float
    resolved: float | None = None


class World(ThreadingHTTPServer):
    """Serves each replica's /metrics and their discovery, and stands in for Alertmanager under /RULER."""

    def __init__(self, timeline, clusters):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.started = time.time()
        self.address = f"127.0.0.1:{self.server_port}"
        self.replicas = {replica.name: replica for replica in fleet.replicas(timeline, self.started, clusters)}
        self.notices = {}
        self.lock = threading.Lock()

    @property
    def second(self):
        return int(time.time() - self.started)

    def discovered(self):
        return [
            {
                "targets": [self.address],
                "labels": {"cluster": replica.cluster, "instance": name, "__metrics_path__": f"/{name}"},
            }
            for name, replica in self.replicas.items()
            if replica.is_listed(self.second)
        ]

    def receive(self, ruler, alerts):
        notices = self.notices.setdefault(ruler, [])
        for alert in alerts:
            labels = {name: value for name, value in alert["labels"].items() if name != "alertgroup"}
            notice = next((n for n in reversed(notices) if n.labels == labels and n.resolved is None), None)
            if datetime.fromisoformat(alert["endsAt"]) > datetime.now(UTC):
                if notice is None:
                    notices.append(Notice(labels, alert["annotations"], self.second))
            elif notice:
                notice.resolved = self.second


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        world = self.server
        with world.lock:
            if self.path == "/targets":
                self._answer(json.dumps(world.discovered()), "application/json")
            else:
                self._answer(world.replicas[self.path[1:]].scrape(world.second), "text/plain; version=0.0.4")

    def do_POST(self):
        alerts = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        with self.server.lock:
            self.server.receive(self.path.split("/")[1], alerts)
        self._answer("", "text/plain")

    def _answer(self, text, content_type):
        self.send_response(503 if text is None else 200)
        self.send_header("Content-Type", content_type)
        self.end_headers()
        self.wfile.write((text or "").encode())

    def log_message(self, *_):
        pass


@contextmanager
def serving(timeline, clusters=fleet.CLUSTERS):
    with World(timeline, clusters) as world:
        threading.Thread(target=world.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield world
        finally:
            world.shutdown()


@dataclass(frozen=True)
class Rulers:
    world: World
    prometheus: Prometheus
    store: Prometheus  # through vmauth, as the spec says
    vmalert: Prometheus


@contextmanager
def side_by_side(folder, spec, timeline, clusters=fleet.CLUSTERS):
    """The set-up of docs/stores.md: its spec and flags, with loopback addresses."""
    (folder / "secrets").mkdir()
    (folder / "secrets/store").write_text(f"{TOKEN}\n")
    with ExitStack() as running:
        store = running.enter_context(victoria.victoria_metrics(folder, documented_flags("victoria-metrics")))
        gate = running.enter_context(victoria.vmauth(folder, store.base_url, TOKEN, TENANT))
        spec = yaml.safe_load(DOCUMENTED_SPEC.replace(STORE, gate)) | spec
        (folder / "tokenpager.yaml").write_text(yaml.safe_dump(spec))
        plan = plan_of(spec)
        for path, text in rules.files(plan).items():
            (folder / path).parent.mkdir(parents=True, exist_ok=True)
            (folder / path).write_text(text)
        world = running.enter_context(serving(timeline, clusters))
        scraper = running.enter_context(running_prometheus(3, _scraper_config(plan, folder, world)))
        addresses = {STORE: gate, "http://alertmanager:9093": f"http://{world.address}/vmalert"}
        ruler = running.enter_context(victoria.running("vmalert", folder, documented_flags("vmalert", addresses)))
        clients = (running.enter_context(client) for client in (prometheus_of(plan.spec, folder), Prometheus(ruler)))
        yield Rulers(world, scraper, *clients)


def documented_flags(program, addresses=None):
    command = re.search(rf"^{program} -.*", PAGE.replace("\\\n", ""), re.MULTILINE)[0]
    for documented, here in (addresses or {}).items():
        command = command.replace(documented, here)
    return shlex.split(command)[1:]


def _scraper_config(plan, folder, world):
    layout = Layout(str(folder), "", "", "", engines={}, user_files=folder)
    discovery = {"url": f"http://{world.address}/targets", "refresh_interval": "5s"}
    alertmanager = {"path_prefix": "/prometheus", "static_configs": [{"targets": [world.address]}]}
    generated = prometheus.config(plan, layout)
    return yaml.safe_dump(
        {
            **{key: generated[key] for key in ("global", "remote_write")},
            "rule_files": [f"{folder}/alerts/*.yml"],
            "scrape_configs": [{"job_name": "vllm", "http_sd_configs": [discovery]}],
            "alerting": {"alertmanagers": [alertmanager]},
        }
    )
