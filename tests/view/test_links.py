"""`tokenpager up` on a host without Grafana: the links in a real page open in a real browser."""

import re
import socket
from datetime import datetime

import httpx
import pytest

from tests.support.browser import chromium, drawn, opened
from tests.support.fake_server import FakeServer
from tests.support.specs import plan_of
from tests.support.stack import running_up, up_environment
from tests.support.tools import free_port
from tests.view.support import settled
from tokenpager.live.up import programs, stack

pytestmark = pytest.mark.skipif(programs.grafana_command() is not None, reason="an installed Grafana takes the port")


@pytest.mark.long
def test_each_link_in_a_page_opens_the_right_thing(tmp_path):
    spec = {
        "scrape_interval": "1s",
        "targets": {
            "chat": {"engine": "vllm", "urls": [f"127.0.0.1:{free_port()}"], "startup_grace": "1s", "probe": False}
        },
        "alerts": {"ReplicasBelowMinimum": {"for": "1s"}},
    }
    with FakeServer({"/": '{"status": "success"}'}) as pagerduty:
        spec["receivers"] = {"page": {"pagerduty_configs": [{"routing_key_file": "key", "url": f"{pagerduty.url}/"}]}}
        (tmp_path / "key").write_text("key")
        with running_up(tmp_path, spec, "--data", tmp_path / "data") as up, chromium() as browser:
            assert re.search(rf"dashboards \(view\) +{up.url('grafana')}", up.output)
            event = up.wait_until(lambda: pagerduty.received, 90, "a page")[0].json
            links = {link["text"]: link["href"] for link in event["links"]}
            (alert,) = httpx.get(f"{up.url('alertmanager')}/api/v2/alerts?filter=severity=page", trust_env=False).json()

            with opened(browser, links["Dashboard"]) as page:
                assert settled(page).locator(".tabs [aria-current]").inner_text() == "Replicas"
                assert "chat minimum" in drawn(page)["Replicas up"]["legend"]
                assert page.locator("#var-target b").inner_text() == "chat"
                began = datetime.fromisoformat(alert["startsAt"]).timestamp()
                assert page.evaluate("shownRange")[0] == pytest.approx(began - 30 * 60, abs=1)
            with opened(browser, links["Runbook"]) as page:
                assert page.locator(":target h1").inner_text() == "ReplicasBelowMinimum"


def test_a_busy_port_costs_the_dashboards_but_not_the_monitoring(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", up_environment()["PATH"])
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        plan = plan_of(f"""
            targets: {{chat: {{engine: vllm, urls: ["chat:8000"], probe: false}}}}
            stack: {{ports: {{grafana: {port}, prometheus: {free_port()}, alertmanager: {free_port()}}}}}
        """)
        setup = stack.Host(tmp_path, tmp_path, with_grafana=True, public=()).setup(plan)
    assert [service.name for service in setup.services] == ["alertmanager", "prometheus"]
    assert any(f"no dashboards are served, as port {port} is in use" in note for note in setup.notes)
