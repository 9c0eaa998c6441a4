"""One `tokenpager up` from its first stage on: progress, GPUs through NVML, and edits of the spec."""

import re
from pathlib import Path

import httpx
import pytest
import yaml

from tests.support.stack import running_up, up_environment
from tests.support.tools import free_port
from tests.up import stand_in


@pytest.fixture(scope="module")
def up(tmp_path_factory):
    folder = tmp_path_factory.mktemp("running")
    stand_in.install(folder / "bin/vllm")
    env = up_environment(first_on_path=[folder / "bin"]) | {"PYTHONPATH": str(Path(__file__).with_name("fake_driver"))}
    targets = {
        "chat": {"engine": "vllm", "serve": {"model": "m", "port": free_port(), "args": ["--slow"]}},
        "gone": {"engine": "vllm", "urls": [f"127.0.0.1:{free_port()}"], "startup_grace": "1s"},
    }
    with running_up(folder, {"scrape_interval": "1s", "targets": targets}, env=env, wait=False) as up:
        up.wait_for_output("chat is loading the model, after ")
        (folder / "loaded").touch()
        up.wait_for_output("Running.")
        yield up


def test_start_up_shows_stages_and_then_the_addresses(up):
    started = up.output.partition("Running.")[0]
    assert "gpu_model_runner" not in started
    listed = dict(re.findall(r"(?m)^  (\S+) +(http\S+)$", started.rpartition(" is ready")[2]))
    assert listed == {name: up.url(name) for name in ("alertmanager", "prometheus", "probe", "chat")}


def test_nvml_feeds_the_gpu_signals_and_what_a_card_lacks_is_absent(up):
    def read(signal):
        found = up.prometheus.query(f'{{__name__=~"tokenpager:gpu_{signal}(_total)?"}}')
        return {series.labels["gpu"]: series.value for series in found}

    up.wait_until(lambda: read("last_xid"), 60, "GPU copies")
    expected = {
        "utilisation": {"0": 0.8, "1": 0.3},
        "memory_used": {"0": 3000 * 2**20, "1": 100 * 2**20},
        "memory_free": {"0": 5000 * 2**20, "1": 900 * 2**20},
        "power": {"0": 250.5, "1": 250.5},
        "temperature": {"0": 61, "1": 61},
        "clock": {"0": 1.41e9, "1": 1.41e9},
        "power_throttled": {"0": 2},
        "thermal_throttled": {"0": 3},
        "uncorrectable_errors": {"0": 0},
        "remap_failure": {"0": 0},
        "xid_errors": {"0": 0},
    }
    assert {signal: pytest.approx(read(signal)) for signal in expected} == expected
    up.spec_path.with_name("xid").write_text("79")
    (fault,) = up.wait_until(lambda: up.prometheus.query('ALERTS{alertname="GpuHardwareFault"}'), 60, "the XID")
    assert [fault.labels[name] for name in ("gpu", "UUID", "modelName", "xid")] == ["0", "GPU-0", "Card 0", "79"]


def saved(up, outcome, spec):
    """What `up` says about it."""
    before = len(up.output)
    up.spec_path.write_text(spec if isinstance(spec, str) else yaml.safe_dump(spec))
    up.wait_until(lambda: re.search("Applied|not applied", up.output[before:]), 90, "the spec to be read")
    assert outcome in up.output[before:]
    return up.output[before:]


def test_an_edit_is_applied_without_losing_alerts_and_a_bad_one_changes_nothing(up):
    def get(name, path):
        return httpx.get(up.url(name) + path, trust_env=False)

    def state():
        """When the page began, and the processes."""
        alerts = [alert for alert in up.prometheus.api("alerts")["alerts"] if alert["labels"].get("target") == "gone"]
        began = [alert["activeAt"] for alert in alerts if alert["labels"]["alertname"] == "ReplicasBelowMinimum"]
        return began, {up.descendant(words).pid for words in ("--storage.path", "--storage.tsdb", "stand_in.py")}

    def loaded():
        groups = up.prometheus.api("rules")["groups"]
        slos = {rule.get("labels", {}).get("slo") for group in groups for rule in group["rules"]} - {None}
        probed = set(re.findall(r'probe_slo_requests_total{.*slo="(\w+)"', get("probe", "/metrics").text))
        return slos, probed, re.search(r"repeat_interval: (\w+)", get("alertmanager", "/api/v2/status").text)[1]

    up.wait_until(lambda: state()[0] and get("probe", "/health/gone").status_code == 503, 60, "an alert and a verdict")
    before, spec = state(), yaml.safe_load(up.spec_path.read_text())
    spec["slos"] = {"wait": {"signal": "queue_time", "under": "2s", "objective": "99%"}}
    assert "Alerts added for chat, gone: " in saved(up, "Applied", spec)
    assert (state(), get("probe", "/health/gone").status_code) == (before, 503)
    applied = loaded()
    assert applied[:2] == ({"wait"}, {"wait"})

    other = spec | {"slos": {"other": spec["slos"]["wait"]}}
    moved = other | {"targets": spec["targets"] | {"chat": {"engine": "vllm", "serve": {"model": "m", "port": 1}}}}
    # Only Alertmanager finds that this file holds no certificate.
    hook = {"url": "http://127.0.0.1:1/", "http_config": {"tls_config": {"ca_file": "up.log"}}}
    assert "tokenpager.yaml:1: " in saved(up, "not applied", "version: [")
    assert "needs a restart" in saved(up, "not applied", moved)
    assert "alertmanager refused" in saved(
        up, "not applied", other | {"receivers": {"page": {"webhook_configs": [hook]}}}
    )
    assert (state(), loaded()) == (before, applied)
    assert "slo: other" not in (up.spec_path.parent / ".tokenpager/bundle/alerts/target-chat.yml").read_text()
