"""`check` through real Prometheus, and its verdicts against what Prometheus returns."""

import json
import time
from pathlib import Path

import pytest
import yaml

from tests.check.support import SERVED, check, serving, without
from tests.check.test_against import dashboard
from tests.scrapes import constructed
from tests.support.prometheus import running_prometheus, scraped_series
from tests.support.tools import PROMETHEUS_MAJORS, wait_until

ROUTER = 'vllm:num_requests_running{server="http://a:8000"} 2\n'


@pytest.fixture(scope="module", params=PROMETHEUS_MAJORS)
def prometheus(request, tmp_path_factory):
    """It scrapes the job `live` itself, and has loaded a rule group for `ruled` that runs every 30 s."""
    rules = tmp_path_factory.mktemp("rules") / "rules.yml"
    group = {"name": "tokenpager-target-ruled", "interval": "30s", "rules": [{"alert": "A", "expr": "vector(1)"}]}
    rules.write_text(yaml.safe_dump({"groups": [group]}))
    with serving({"/metrics": SERVED}) as url:
        job = {"job_name": "live", "scrape_interval": "5s", "static_configs": [{"targets": [url.partition("//")[2]]}]}
        config = yaml.safe_dump({"rule_files": [str(rules)], "scrape_configs": [job]})
        with running_prometheus(request.param, config) as running:
            assert check(running.base_url, "--spec", _spec(rules.parent, "absent")).faults == [("no-replicas", "chat")]
            _load_fleet(running)
            wait_until(lambda: running.query('up{job="live"} == 1'), 90, "a scrape", pause=0.5)
            yield running


def _load_fleet(prometheus):
    now = int(time.time())

    def load(job, instance, text, interval=15, **labels):
        scrapes = [(now - step * interval, text) for step in (2, 1, 0)]
        prometheus.load(scraped_series(scrapes, job=job, instance=instance, **labels))

    load("mixed", "a", SERVED)
    load("mixed", "b", SERVED)
    load("mixed", "old", constructed.scrape("vllm", "0.6.6", "V0"))
    load("mixed", "renamed", SERVED.replace("num_requests_waiting{", "num_requests_queued{"))
    load("mixed", "off", without(SERVED, "vllm:"))
    load("mixed", "down", None)
    load("mixed", "router", ROUTER)
    load("folded", "a", constructed.scrape("sglang", "1.0.1", "sglang").replace("sglang:", "sglang_"))
    load("slow", "a", SERVED, interval=60)
    load("ruled", "a", SERVED, interval=30)
    load("relabelled", "a", SERVED.replace("model_name=", "model="), pod="p-1", cluster="east")


def _spec(folder, job, **more):
    path = Path(folder, "spec.yaml")
    path.write_text(
        json.dumps({"version": 1, "targets": {"chat": {"engine": "vllm", "selector": {"job": job}}}, **more})
    )
    return path


def test_without_a_spec_every_engine_is_found(prometheus):
    report = check(prometheus.base_url)
    assert {server["engine"] for server in report.data["servers"]} == {"vllm", "sglang"}
    assert {
        (found["code"], found["evidence"].split(":")[0])
        for found in report.data["findings"]
        if found["severity"] != "info"
    } == {
        ("metric-renamed", "on mixed/renamed"),
        ("metrics-off", "on mixed/off"),
        ("scrape-failing", "on mixed/down"),
        ("scrape-interval", "on slow/a"),
        ("model-label-missing", "on relabelled/a"),
    }
    sources = [server["sources"] for server in report.data["servers"]]
    assert ["mixed/old"] in sources
    assert {"mixed/a", "mixed/b", "ruled/a"} <= set(max(sources, key=len))


def test_a_scraped_server_reads_as_it_does_directly(prometheus, saved):
    stored = check("--spec", _spec(".", "live", prometheus={"url": prometheus.base_url}))
    direct = check(saved(SERVED))
    assert stored.faults == []
    assert all(stored.states(kind) == direct.states(kind) for kind in ("signals", "alerts", "panels"))


def test_the_scrape_interval_must_fit_the_spec(prometheus):
    report = check(prometheus.base_url, "--spec", _spec(".", "slow"))
    assert report.faults == [("scrape-interval", "chat")]
    assert "scrape_interval: 1m" in report.finding("scrape-interval")["fix"]
    assert check(prometheus.base_url, "--spec", _spec(".", "slow", scrape_interval="1m")).data["findings"] == []


def test_the_spec_s_own_label_names(prometheus):
    labels = {"model": "model", "replica": "pod", "group_by": ["cluster"]}
    report = check(prometheus.base_url, "--spec", _spec(".", "relabelled", labels=labels), "--model", "smol")
    assert (report.code, report.data["servers"][0]["sources"]) == (0, ["east/relabelled/p-1"])


def test_a_query_is_called_dead_exactly_when_prometheus_returns_nothing(prometheus, saved):
    queries = [
        query.replace("{", '{job="live",')
        for query in (
            "vllm:kv_cache_usage_perc{}",
            "vllm:gpu_cache_usage_perc{}",
            "vllm:gpu_cache_usage_perc{} or vllm:kv_cache_usage_perc{}",
            "vllm:gpu_cache_usage_perc{} + vllm:kv_cache_usage_perc{}",
            "vllm:gpu_cache_usage_perc{} unless vllm:kv_cache_usage_perc{}",
            'vllm:request_queue_time_seconds_bucket{le="1"}',
            'vllm:request_queue_time_seconds_bucket{le=~"1(.0)?"}',
            'vllm:request_queue_time_seconds_bucket{le="3.0"}',
            '{__name__=~"vllm_num_requests_running"}',
            "vllm_num_requests_running{}",
            'vllm:num_requests_running{model="smol"}',
            'vllm:num_requests_running{namespace="a"}',
            'vllm:num_requests_running{instance="a"}',
            'vllm:request_success_total{finished_reason="aborted"}',
            'vllm:request_success_total{finished_reason="abort",team=""}',
            "sum(max_over_time(vllm:prompt_tokens_total{}[1m]))",
        )
    ]
    report = check(prometheus.base_url, "--spec", _spec(".", "live"), "--against", saved(dashboard(*queries), "b.json"))
    empty = [f"P{index}" for index, query in enumerate(queries) if not prometheus.query(query)]
    assert [subject.split()[1] for _, subject in report.faults] == empty
    assert len(empty) == 11


def test_the_spelling_that_prometheus_stores_decides(prometheus, saved):
    board = saved(dashboard("sglang_num_queue_reqs", "sglang:num_queue_reqs"), "b.json")
    report = check(prometheus.base_url, "--against", board)
    assert [(found["subject"][-2:], found["fix"]) for found in report.findings("dead-query")] == [
        ("P1", "write sglang_num_queue_reqs")
    ]
    assert report.findings("query-waiting") == []


def test_an_incomplete_answer_is_reported():
    def query(request):
        result = [{"metric": {}, "value": [0, "1"]}] if b"vector" in request.body else []
        return {
            "status": "success",
            "warnings": ["a store is down"],
            "data": {"resultType": "vector", "result": result},
        }

    with serving({"/api/v1/query": query}) as url:
        assert check(url).faults == [("metrics-off", "engine metrics"), ("incomplete-answer", "Prometheus")]
