"""The compose stack's entrypoints, run here around real Prometheus and Alertmanager while `generate` runs again."""

import time
from contextlib import ExitStack

import httpx
import pytest
import yaml

from tests.support.specs import plan_of
from tests.support.tools import free_port, monitoring_tool, wait_until
from tokenpager import bundle, output
from tokenpager.live.up.children import Child, stop
from tokenpager.render.compose import reloading
from tokenpager.render.layout import CONTAINER_ROOT

PROGRAMS = {"prometheus": ("prometheus", 9090), "alertmanager": ("prometheus-alertmanager", 9093)}


def generate(folder, **spec):
    """With this host's loopback for every container, whose names are unknown here."""
    targets = {"chat": {"engine": "llamacpp", "urls": [f"127.0.0.2:{free_port()}"], "probe": False}}
    files = bundle.build(plan_of({"targets": targets, "scrape_interval": "1s", **spec}))
    config = "stack/prometheus/prometheus.yml"
    for name, (_, port) in PROGRAMS.items():
        files[config] = files[config].replace(f"{name}:{port}", f"127.0.0.1:{free_port()}")
    output.write(files, folder)


def started(name, folder, cleanup):
    service = yaml.safe_load((folder / "docker-compose.yml").read_text())["services"][name]
    (program, port), address = PROGRAMS[name], f"127.0.0.1:{free_port()}"
    swaps = {
        "$$": "$",
        f"/bin/{name}": str(monitoring_tool(program)),
        f"path=/{name}": f"path={folder}/{name}-data",
        CONTAINER_ROOT: str(folder),
        f"0.0.0.0:{port}": address,
        f"sleep {reloading.CHECK_SECONDS}": "sleep 0.2",
    }
    words = service["entrypoint"] + service["command"]
    for old, new in swaps.items():
        words = [word.replace(old, new) for word in words]
    child = Child(words, folder / f"{name}.log", cwd=folder / "stack" / name)
    cleanup.callback(stop, [child])

    def get(path):
        assert child.process.poll() is None, child.log_tail()
        try:
            return httpx.get(f"http://{address}{path}", trust_env=False).raise_for_status().text
        except httpx.HTTPError:
            return ""

    wait_until(lambda: get("/-/ready"), 60, f"{name} to start")
    return child, get


@pytest.fixture
def cleanup():
    with ExitStack() as stack:
        yield stack


def test_prometheus_takes_new_rules_keeps_its_alerts_and_survives_bad_ones(tmp_path, cleanup):
    generate(tmp_path)
    _, get = started("prometheus", tmp_path, cleanup)

    def watchdog_began():
        alerts = yaml.safe_load(get("/api/v1/alerts"))["data"]["alerts"]
        return [alert["activeAt"] for alert in alerts if alert["labels"]["alertname"] == "Watchdog"]

    began = wait_until(watchdog_began, 60, "the Watchdog")
    assert '"name":"GpuOverheating"' in get("/api/v1/rules")
    generate(tmp_path, alerts={"GpuOverheating": {"enabled": False}})
    wait_until(lambda: '"name":"GpuOverheating"' not in get("/api/v1/rules"), 60, "the new rules")
    (tmp_path / "alerts/mine.yml").write_text("groups: [{name: a, rules: [{record: b, expr: '(('}]}]")
    wait_until(lambda: "prometheus_config_last_reload_successful 0" in get("/metrics"), 60, "the refusal")
    assert watchdog_began() == began
    assert '"name":"EngineStalled"' in get("/api/v1/rules")


def test_alertmanager_takes_a_new_receiver_only_once_its_secret_is_there(tmp_path, cleanup):
    generate(tmp_path)
    child, get = started("alertmanager", tmp_path, cleanup)
    generate(tmp_path, receivers={"page": {"webhook_configs": [{"url_file": "secrets/the hook #1"}]}})
    wait_until(lambda: "needs new secrets; run docker compose up -d" in child.log_tail(), 60, "the notice")
    time.sleep(0.5)
    assert "the hook" not in get("/api/v2/status")
    (tmp_path / "secrets/the hook #1").write_text("http://127.0.0.1:1/")
    wait_until(lambda: "the hook" in get("/api/v2/status"), 60, "the new receiver")
