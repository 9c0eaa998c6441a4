"""The CPU stack in real containers: Grafana serves every board with data, and a frozen worker pages."""

import json
import shutil
import subprocess
import time
from types import SimpleNamespace

import httpx
import pytest
import yaml

from tests.support.fake_server import FakeServer
from tests.support.panels import Viewer
from tests.support.specs import plan_of
from tests.support.tools import ROOT, free_port, wait_until
from tokenpager import bundle, output
from tokenpager.clients.grafana import Grafana
from tokenpager.clients.http import Access
from tokenpager.live.demo.traffic import traffic

pytestmark = [pytest.mark.engine, pytest.mark.long]

SOURCE = "tokenpager-prometheus"
# The worker sets its process title. With one GPU there would be no worker, but on a CPU there always is.
FREEZE = """
import psutil
(worker,) = [p for p in psutil.process_iter(["cmdline"]) if " ".join(p.info["cmdline"]).startswith("VLLM::Worker")]
worker.suspend()
"""


def why_no_docker():
    if not shutil.which("docker"):
        return "Docker is not installed"
    for command, problem in (("compose version", "Docker Compose is not installed"), ("info", "no Docker engine runs")):
        if subprocess.run(["docker", *command.split()], capture_output=True, timeout=60).returncode:
            return problem
    return None


def cpu_spec(webhook_port):
    """The CPU variant on free ports, with a receiver, and with the probe built from the bundle's own copy."""
    spec = yaml.safe_load((ROOT / "variants/cpu/stack/tokenpager.yaml").read_text())
    del spec["probe"]
    spec["targets"]["chat"]["serve"]["port"] = free_port()
    spec["stack"] = {"ports": {name: free_port() for name in ("prometheus", "alertmanager", "grafana", "probe")}}
    spec["receivers"] = {"page": {"webhook_configs": [{"url": f"http://localhost:{webhook_port}/page"}]}}
    return spec


@pytest.fixture(scope="module")
def stack(tmp_path_factory):
    if reason := why_no_docker():
        pytest.skip(f"the compose drill starts containers, and {reason}")
    folder = tmp_path_factory.mktemp("compose")

    def compose(*arguments):
        command = ["docker", "compose", "--project-name", f"tokenpager-drill-{webhook.port}", *arguments]
        subprocess.run(command, cwd=folder, check=True, timeout=1800)

    # Containers reach the host at the bridge's address, not on loopback.
    with FakeServer({"/page": ""}, host="0.0.0.0") as webhook:
        spec = cpu_spec(webhook.port)
        output.write(bundle.build(plan_of(spec)), folder)
        engine = f"http://127.0.0.1:{spec['targets']['chat']['serve']['port']}"
        grafana = f"http://127.0.0.1:{spec['stack']['ports']['grafana']}"
        try:
            compose("up", "--wait")
            with traffic(engine, "smol") as outcomes:
                wait_until(lambda: outcomes.count("answered") >= 20, 300, "answers")
                yield SimpleNamespace(folder=folder, compose=compose, webhook=webhook, engine=engine, grafana=grafana)
        finally:
            compose("logs", "--tail", "40")
            compose("down", "--volumes", "--rmi", "local", "--timeout", "5")


def test_grafana_serves_every_board_and_answers_its_queries(stack):
    shipped = [json.loads(file.read_text()) for file in (stack.folder / "dashboards/recorded").glob("*.json")]
    with Grafana(stack.grafana, Access()) as grafana:
        assert {hit["uid"] for hit in grafana.search(type="dash-db")} == {board["uid"] for board in shipped} != set()
        served = {board["uid"]: grafana.dashboard(board["uid"]).model for board in shipped}
    prometheus = f"{stack.grafana}/api/datasources/proxy/uid/{SOURCE}"

    def empty_boards():
        now = time.time()
        return {uid for uid, board in served.items() if not any(Viewer(board, prometheus, now - 900, now).run())}

    wait_until(lambda: empty_boards() <= {"tokenpager-gpus"}, 180, "data on every board but the GPUs'", pause=10)


def test_grafanas_own_prometheus_plugin_runs_a_query(stack):
    """Browsers use this route. The proxy above would work without the plugin."""
    query = {"refId": "A", "datasource": {"uid": SOURCE}, "expr": 'sum(up{job="chat"})', "instant": True}
    body = {"from": "now-5m", "to": "now", "queries": [query]}
    reply = httpx.post(f"{stack.grafana}/api/ds/query", json=body, trust_env=False).raise_for_status()
    (frame,) = reply.json()["results"]["A"]["frames"]
    assert frame["data"]["values"][1] == [1]


def test_a_frozen_worker_pages_while_health_says_200(stack):
    assert stack.webhook.received == []
    stack.compose("exec", "-T", "chat", "python3", "-c", FREEZE)
    (page,) = wait_until(lambda: stack.webhook.asked("/page"), 240, "a page", pause=1)
    assert [alert["labels"]["alertname"] for alert in page.json["alerts"]] == ["EngineStalled"]
    assert httpx.get(f"{stack.engine}/health", trust_env=False).status_code == 200
