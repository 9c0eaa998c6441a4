"""`check` and `init` on exporters that only a catalogue file describes: a user's own, and GPU exporters."""

from pathlib import Path

import pytest
import yaml

from tests.check.support import SERVED, check, refusal, run, serving
from tokenpager.catalogue import load_catalogue

OWN_FILES = {
    "two gauges": (
        "has_model: false\nsources: {running: [{metric: jobs_active}], waiting: [{metric: jobs_queued}]}",
        "jobs_active 2\njobs_queued 0\n",
    ),
    "a gateway with its own model label": (
        "kind: gateway\nprefix: gate_\nhas_model: true\nlabels: {model: route}\n"
        "sources: {responses: [{metric: gate_all_total}], errors: [{metric: gate_failed_total}]}",
        'gate_all_total{route="chat"} 9\ngate_failed_total{route="chat"} 0\n',
    ),
    "vLLM's names": (
        "prefix: 'vllm:'\nhas_model: true\n"
        "sources: {running: [{metric: 'vllm:num_requests_running'}], waiting: [{metric: 'vllm:num_requests_waiting'}]}",
        SERVED,
    ),
}
SPEC = "version: 1\ncatalogue: [mine.yaml]\ntargets: {chat: {engine: mine, urls: [host]}}\n"
DCGM = "".join(
    f'DCGM_FI_DEV_{field}{{gpu="0",UUID="GPU-1",modelName="T4",Hostname="a"}} {value}\n'
    for field, value in {"GPU_UTIL": 40, "GPU_TEMP": 51, "POWER_USAGE": 9007199254740992}.items()
)


@pytest.mark.parametrize(("file", "page"), OWN_FILES.values(), ids=OWN_FILES)
def test_an_exporter_with_two_signals(file, page, saved):
    saved(file, "mine.yaml")
    report = check(saved(page), "--spec", saved(SPEC, "spec.yaml"))
    assert (report.faults, report.data["engine"], report.findings("no-requests")) == ([], "mine", [])
    working = {name for name, state in report.states("signals").items() if state == "ok"}
    assert working == set(yaml.safe_load(file)["sources"])
    # What only engines have is not missed in a gateway.
    lacking = None if "kind: gateway" in file else "unsupported"
    assert report.states("alerts").get("KvCacheFull") == lacking
    assert report.states("panels").get("Scheduler and cache / Queue time") == lacking


def test_a_left_out_alert_shows_the_file_s_reason(saved):
    file, page = OWN_FILES["two gauges"]
    saved(f"{file}\nlacks: {{kv_cache_usage: it has no cache}}", "mine.yaml")
    output = run("check", saved(page), "--catalogue", "mine.yaml").stdout
    assert "KvCacheFull: needs kv_cache_usage (it has no cache)" in output


def test_a_lost_metric_of_an_own_exporter(saved):
    saved(OWN_FILES["two gauges"][0], "mine.yaml")
    assert check(saved("jobs_active 2\n"), "--catalogue", "mine.yaml").faults == [("signal-missing", "waiting")]
    assert "--catalogue" in check("scrape.txt").finding("not-an-engine")["fix"]
    assert "bad.yaml:1:" in refusal("check", "scrape.txt", "--catalogue", saved("sources: 3", "bad.yaml"))


def test_a_gpu_exporter(saved):
    report = check(saved(DCGM))
    assert (report.code, report.data["engine"], report.data["servers"][0]["kind"]) == (0, "dcgm", "gpu")
    assert {name for name, state in report.states("signals").items() if state == "ok"} == {
        "gpu_utilisation",
        "gpu_temperature",
    }
    assert (report.states("alerts")["GpuOverheating"], report.states("alerts")["GpuHardwareFault"]) == (
        "ok",
        "optional",
    )
    assert "EngineStalled" not in report.states("alerts")
    saved("version: 1\ntargets: {chat: {engine: vllm, urls: [host]}}", "tokenpager.yaml")
    assert check("scrape.txt", "--spec", "tokenpager.yaml").code == 0
    assert (
        load_catalogue().gpu_exporter.title
        in check("scrape.txt", "--target", "chat").finding("not-an-engine")["evidence"]
    )


def test_init_with_an_own_exporter_and_gpus(saved):
    file, page = OWN_FILES["a gateway with its own model label"]
    with serving({"/metrics": page}) as gateway, serving({"/metrics": DCGM}) as gpus:
        assert run("init", gateway, gpus, "--catalogue", saved(file, "mine.yaml")).exit_code == 0
        assert check().code == 0
    assert yaml.safe_load(Path("tokenpager.yaml").read_text()) == {
        "version": 1,
        "catalogue": ["mine.yaml"],
        "targets": {"chat": {"engine": "mine", "urls": [gateway], "model": "chat"}},
        "gpus": {"urls": [gpus]},
    }
