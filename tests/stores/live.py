"""The constructed fleet on the wall clock: Prometheus scrapes it and evaluates the rules, and so does vmalert."""

import re
import shlex
import threading
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime

import yaml

from tests.stores import fleet, victoria
from tests.support.fake_server import FakeServer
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


class World(FakeServer):
    """Serves each replica's /metrics and their discovery, and stands in for Alertmanager under /RULER."""

    def __init__(self, timeline, clusters=fleet.CLUSTERS):
        super().__init__(otherwise=self._answer)
        self.started = time.time()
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

    def _answer(self, request):
        with self.lock:
            if request.method == "POST":
                self.receive(request.route.split("/")[1], request.json)
                return ""
            if request.route == "/targets":
                return self.discovered()
            page = self.replicas[request.route[1:]].scrape(self.second)
            return (503, "") if page is None else page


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
        world = running.enter_context(World(timeline, clusters))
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
