"""Samples that stop arriving, on real Prometheus and the wall clock. Neither way of stopping leaves a stale marker."""

import signal
import time
from contextlib import ExitStack
from pathlib import Path

import pytest
import yaml

from tests.stack.programs import write_files
from tests.stores import fleet, live
from tests.support.prometheus import running_prometheus, scraped_series
from tests.support.specs import plan_of
from tests.support.tools import PROMETHEUS_MAJORS
from tokenpager.render import rules

INTERVAL, STOPS, RESUMES, END = 15, 60, 195, 240
SPEC = {"targets": {job: {"engine": "vllm", "selector": {"job": job}} for job in ("written", "dropped")}}


def config(folder, world, major):
    job = {"job_name": "dropped", "metrics_path": "/healthy-0", "static_configs": [{"targets": [world.address]}]}
    alertmanager = {"path_prefix": f"/{major}", "static_configs": [{"targets": [world.address]}]}
    return {
        "global": {"scrape_interval": f"{INTERVAL}s"},
        "rule_files": [f"{folder}/alerts/target-*.yml"],
        "scrape_configs": [job],
        "alerting": {"alertmanagers": [alertmanager]},
    }


def drop_scrape_jobs(prometheus):
    (flag,) = (word for word in prometheus.process.cmdline() if word.startswith("--config.file="))
    path = Path(flag.partition("=")[2])
    path.write_text(yaml.safe_dump(yaml.safe_load(path.read_text()) | {"scrape_configs": []}))
    prometheus.process.send_signal(signal.SIGHUP)


@pytest.mark.long
def test_a_pause_in_remote_write_and_a_dropped_job_page_as_blind_monitoring(tmp_path):
    write_files(tmp_path, rules.files(plan_of(SPEC)))
    with live.World(fleet.Timeline(END, END, END), ["healthy"]) as world, ExitStack() as running:
        servers = [
            running.enter_context(running_prometheus(major, yaml.safe_dump(config(tmp_path, world, major))))
            for major in PROMETHEUS_MAJORS
        ]
        for second in range(INTERVAL, END + 1, INTERVAL):
            time.sleep(max(world.started + second - time.time(), 0))
            page = world.replicas["healthy-1"].scrape(second)
            for prometheus in servers:
                if not STOPS < second < RESUMES:
                    prometheus.load(scraped_series([(time.time(), page)], job="written", instance="a"))
                if second == STOPS:
                    drop_scrape_jobs(prometheus)
    for major in PROMETHEUS_MAJORS:
        notices = {(n.labels["target"], n.labels["alertname"]): n for n in world.notices[str(major)]}
        print(f"Prometheus {major}:", {key: notice.fired - STOPS for key, notice in notices.items()})
        assert notices.keys() == {("written", "MonitoringBlind"), ("dropped", "MonitoringBlind")}
        assert all(notice.fired - STOPS <= 120 for notice in notices.values())
        assert notices["written", "MonitoringBlind"].resolved > RESUMES - 1
        assert notices["dropped", "MonitoringBlind"].resolved is None
