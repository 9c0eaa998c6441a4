"""`init` on a real Prometheus that holds a constructed cluster."""

import time
from pathlib import Path

import pytest
import yaml

from tests.check.support import SERVED, check, refusal, run, serving, without
from tests.check.test_exporters import DCGM
from tests.scrapes import constructed
from tests.support.prometheus import running_prometheus, scraped_series
from tests.support.tools import PROMETHEUS_MAJORS

SGLANG = constructed.scrape("sglang", "1.0.1", "sglang")
FEW_EDGES = without(SERVED, r'first_token_seconds_bucket.*le="(?!1\.0|10\.0|\+)')


def load(prometheus, page, interval=30, **labels):
    now = int(time.time())
    prometheus.load(scraped_series([(now - step * interval, page) for step in (2, 1, 0)], **labels))


def initialised(prometheus):
    result = run("init", prometheus.base_url)
    assert result.exit_code == 0, result.output
    return result, yaml.safe_load(Path("tokenpager.yaml").read_text())


@pytest.mark.parametrize("major", PROMETHEUS_MAJORS)
def test_a_cluster_with_one_job_for_every_pod(major):
    with running_prometheus(major, "rule_files: [/etc/rules-of-a-test/*.yml]") as prometheus:
        assert "no current metric of a known engine" in refusal("init", prometheus.base_url)
        assert list(Path().iterdir()) == []
        pods = [
            (FEW_EDGES, "chat", "eu"),
            (FEW_EDGES, "chat", "us"),
            (SGLANG, "code", "eu"),
            ("http_requests_total 7\nrequest_success_total 7\n", "shop", "eu"),
            ('vllm:num_requests_running{server="http://a:8000"} 2\n', "router", "eu"),
        ]
        for index, (page, app, cluster) in enumerate(pods):
            labels = {"instance": f"10.0.0.{index}:8000", "pod": f"{app}-{index}", "a_pod_template_hash": f"f{index}"}
            load(prometheus, page, job="pods", namespace="ai", app=app, cluster=cluster, **labels)
        load(prometheus, DCGM, job="gpus", instance="node:9400")
        result, spec = initialised(prometheus)
        report = check()
        with serving({"/metrics": SERVED}) as engine:
            assert "give that URL alone" in refusal("init", "--spec", "other.yaml", engine, prometheus.base_url)
    where = {"job": "pods", "namespace": "ai"}
    assert spec == {
        "version": 1,
        "prometheus": {"url": prometheus.base_url},
        "scrape_interval": "30s",
        "labels": {"replica": "pod", "group_by": ["cluster"]},
        "targets": {
            "smol": {
                "engine": "vllm",
                "selector": {**where, "app": "chat"},
                "model": "smol",
                "min_replicas": 1,
                "probe": False,
                "buckets": {"time_to_first_token": [1, 10]},
            },
            "demo": {"engine": "sglang", "selector": {**where, "app": "code"}, "model": "demo", "probe": False},
        },
        "gpus": {"selector": {"job": ["gpus"]}},
    }
    assert (report.faults, report.data["deployment"]["uncovered"]) == ([], [])
    assert "hangs while idle" in result.stderr
    assert "(/etc/rules-of-a-test/*.yml)" in result.stdout
    assert run("generate").exit_code == 0
    for pattern in ("alerts/*.yml", "dashboards/recorded/*.json", "stack/alertmanager/", "alerts/runbooks/"):
        assert pattern in result.stdout
        assert list(Path().glob(pattern))
    assert not any("alert: ProbeDown" in path.read_text() for path in Path().glob("alerts/*.yml"))


def test_a_relabelled_model_and_engines_that_only_their_address_tells_apart():
    config = "scrape_configs: [{job_name: podMonitor/ai/llm/0}]"
    with running_prometheus(3, config) as prometheus:
        load(prometheus, SERVED.replace("model_name=", "model="), job='my "llm"', instance="a:1")
        load(prometheus, constructed.tgi(), interval=60, job='my "llm"', instance="b:1")
        result, spec = initialised(prometheus)
        assert check().faults == []
    assert (spec["labels"], spec["scrape_interval"]) == ({"model": "model"}, "1m")
    assert {name: target["selector"] for name, target in spec["targets"].items()} == {
        "smol": {"job": 'my "llm"', "instance": "a:1"},
        "my-llm": {"job": 'my "llm"', "instance": "b:1"},
    }
    assert "only `instance` tells" in result.stderr
    assert "kubectl apply -k kubernetes" in result.stdout
