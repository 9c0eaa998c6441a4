"""Real Prometheus scraping, writing and alerting with the generated configuration. The servers are mocks."""

from contextlib import ExitStack
from types import SimpleNamespace

import pytest

from tests.stack.programs import laid_out, running_prometheus, write_files
from tests.support.fake_server import FakeServer
from tests.support.specs import plan_of
from tests.support.tools import PROMETHEUS_MAJORS, wait_until

both_versions = pytest.mark.parametrize("major", PROMETHEUS_MAJORS)
PAGES = {
    "/a b/metrics?model=x": 'running{model_name="m $1"} 1\nnoise 1\n',
    "/prometheus/metrics": 'running{model_name="ray",pod="worker-7"} 2\n',
    "/gpu/metrics": 'DCGM_FI_DEV_GPU_TEMP{gpu="0"} 40\n',
    "/metrics": 'tokenpager_probe_state{job="kept",target="chat"} 1\n',
}
RULES = """groups:
  - name: test
    rules:
      - {alert: Ours, expr: group(up), for: 1s, labels: {target: chat}}
      - {alert: Theirs, expr: group(up), for: 1s, labels: {target: fleet}}
"""


def answer(request):
    if "model=x" in request.path and request.headers.get("authorization") != "Bearer k3y":
        return 401, ""
    return 200, PAGES.get(request.path.replace("%20", " "), "")


def spec_for(http):
    scrape = {
        "params": {"model": "x"},
        "metric_relabel_configs": [{"action": "drop", "source_labels": ["__name__"], "regex": "noise"}],
    }
    chat = {"urls": [f"{http.url}/a%20b"], "api_key_file": "key", "labels": {"cluster": "eu"}, "scrape": scrape}
    write = {
        "url": f"{http.url}/write",
        "headers": {"X-Scope-OrgID": 42},
        "queue_config": {"batch_send_deadline": "1s"},
    }
    return {
        "scrape_interval": "1s",
        "labels": {"model": "model", "replica": "pod", "group_by": ["cluster"]},
        "targets": {
            "chat": {"engine": "vllm", **chat},
            "ray": {"engine": "trtllm", "urls": [http.url]},
            "fleet": {"engine": "vllm", "selector": {"job": "vllm"}},
        },
        "gpus": {"urls": [f"{http.url}/gpu"]},
        "remote_write": [write | {"authorization": {"credentials_file": "key"}}],
    }


@pytest.fixture(scope="module")
def stacks(tmp_path_factory):
    """Both versions at once, as each takes five seconds to find its targets."""
    with ExitStack() as running:
        started = {}
        for major in PROMETHEUS_MAJORS:
            folder, http = tmp_path_factory.mktemp("scraping"), running.enter_context(FakeServer(otherwise=answer))
            (folder / "key").write_text("k3y\n")
            write_files(folder, {"alerts/test.yml": RULES, "alerts/runbooks/Ours.md": "Restart it."})
            plan = plan_of(spec_for(http))
            layout = laid_out(plan, folder, probe=http.address, alertmanager=http.address)
            client = running.enter_context(running_prometheus(plan, layout, major))
            started[major] = SimpleNamespace(http=http, client=client)
        yield started


def series(stack, query):
    def ask():
        return stack.client.get("/api/v1/query", params={"query": query}).json()["data"]["result"]

    return [found["metric"] for found in wait_until(ask, 60, query)]


@both_versions
def test_series_get_the_specs_label_names(stacks, major):
    stack = stacks[major]
    replica = f"{stack.http.address}/a%20b"
    assert series(stack, '{job="chat",__name__=~"running|noise"}') == [
        {"__name__": "running", "job": "chat", "instance": replica, "pod": replica, "model": "m $1", "cluster": "eu"}
    ]
    assert series(stack, 'running{job="ray"}') == [
        {"__name__": "running", "job": "ray", "instance": stack.http.address, "pod": "worker-7", "model": "ray"}
    ]


@both_versions
def test_the_stack_scrapes_itself_and_no_selector(stacks, major):
    stack = stacks[major]
    jobs = {found["job"] for found in series(stack, "up == 1 and on () count(up == 1) == 6")}
    assert jobs == {"chat", "ray", *(f"tokenpager-{own}" for own in ("gpus", "probe", "prometheus", "alertmanager"))}
    assert series(stack, 'tokenpager_probe_state{job="kept"}')
    assert series(stack, 'DCGM_FI_DEV_GPU_TEMP{job="tokenpager-gpus"}')
    assert stack.client.get("/user/Ours.md").text.endswith("Restart it.")


@both_versions
def test_samples_are_written_with_tenant_and_token(stacks, major):
    headers = wait_until(lambda: stacks[major].http.asked("/write"), 60, "a remote write")[0].headers
    assert headers["authorization"] == "Bearer k3y"
    # Debian 12's build of 2.42 sends no custom header, whatever its configuration.
    assert headers.get("x-scope-orgid") == "42" or headers["user-agent"] == "Prometheus/2.42.0+ds"


@both_versions
def test_a_target_that_another_prometheus_scrapes_raises_no_alert_here(stacks, major):
    stack = stacks[major]
    series(stack, 'ALERTS{alertname="Theirs",alertstate="firing"}')
    wait_until(lambda: stack.http.asked("/api/v2/alerts"), 90, "an alert")
    series(stack, "timestamp(up) > 2 + scalar(max(ALERTS_FOR_STATE))")
    sent = {alert["labels"]["alertname"] for request in stack.http.asked("/api/v2/alerts") for alert in request.json}
    assert sent == {"Ours"}
