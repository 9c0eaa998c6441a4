"""`check` on saved scrapes: each fault's cause and fix, and previews of upgrades."""

import re

import pytest
import yaml

from tests.check.support import FRESH, SERVED, check, refusal, run, without
from tests.scrapes import constructed
from tests.support.specs import plan_of
from tokenpager.live.check import check_contract
from tokenpager.live.scrape import MAX_SCRAPE_BYTES, parse_scrape

SPEC = "version: 1\ntargets:\n  chat: {engine: vllm, urls: [gpu:8000], model: smol}\n"
SGLANG = constructed.scrape("sglang", "1.0.1", "sglang")


def test_a_healthy_server(saved):
    report = check(saved(SERVED))
    assert (report.code, report.data["engine"], report.data["findings"]) == (0, "vllm", [])
    idle = {name for name, state in report.states("alerts").items() if state != "ok"}
    assert idle == {"HandoverStuck", "KvTransferFailing", "OutputCorrupted"}
    assert list(report.states("panels").values()).count("ok") >= 25


def test_text_output_from_standard_input():
    result = run("check", "-", input=SERVED.replace("smol", "sm\x07ol [bold]"))
    assert result.exit_code == 0
    assert result.stdout.startswith("standard input: vLLM, model sm?ol [bold]\n")
    assert "KvTransferFailing: needs kv_transfer_failures" in result.stdout


def test_a_fresh_server_is_waiting_not_broken(saved):
    report = check(saved(FRESH))
    assert report.code == 0
    assert "no request has finished" in report.finding("no-requests")["evidence"]
    assert report.states("signals")["queue_time"] == report.states("alerts")["SloBurnFast (queue)"] == "waiting"
    assert report.states("alerts")["EngineStalled"] == "ok"


@pytest.mark.parametrize("text", [without(SERVED, "vllm:"), "", "\ufeff\r\n"], ids=["switched off", "empty", "blank"])
def test_no_engine_metric_names_every_switch(text, saved):
    report = check(saved(text))
    assert ("is empty" in report.finding("metrics-off")["evidence"]) == (len(text) < 5)
    assert (report.code, report.data["engine"]) == (1, None)
    for switch in ("--disable-log-stats", "--enable-metrics", "--metrics", "return_perf_metrics"):
        assert switch in report.finding("metrics-off")["fix"]


@pytest.mark.parametrize(
    ("text", "code"),
    [
        ('# TYPE vllm:num_requests_running gauge\nvllm:num_requests_running{server="http://a:8000"} 2\n', "router"),
        ("megaservice_request_latency_count 4\nprocess_open_fds 9\n", "not-an-engine"),
    ],
)
def test_routers_and_wrappers_are_not_engines(text, code, saved):
    report = check(saved(text))
    assert (report.code, report.data["engine"], report.faults) == (1, None, [(code, "engine metrics")])


def test_the_model_name(saved):
    path = saved(SERVED.replace('"smol"', '"s3://bucket/a.b+c"'))
    assert check(path).code == 0
    for expectation in (["--model", "smol"], ["--spec", saved(SPEC, "spec.yaml")]):
        report = check(path, *expectation)
        assert report.faults == [("model-name", "smol")]
        assert "s3://bucket/a.b+c" in report.finding("model-name")["evidence"]
        assert "--served-model-name smol" in report.finding("model-name")["fix"]


def test_a_spec_in_the_folder_is_not_applied_to_another_source(saved):
    saved(SPEC.replace("smol", "other"), "tokenpager.yaml")
    assert check(saved(SERVED)).code == 0
    assert check("scrape.txt", "--target", "chat").faults == [("model-name", "other")]


def test_a_renamed_model_label_breaks_everything_with_one_finding(saved):
    report = check(saved(SERVED.replace("model_name=", "model=")))
    assert report.faults == [("model-label-missing", "model_name")]
    assert report.states("alerts")["EngineStalled"] == "broken"


def test_a_rename_names_what_it_breaks_and_its_fix_mends_it(saved):
    path = saved(SERVED.replace("request_queue_time_seconds", "request_queued_seconds"))
    report = check(path)
    assert report.faults == [("metric-renamed", "queue_time")]
    broken = {name for name, state in report.states("alerts").items() if state == "broken"}
    assert broken == {f"SloBurn{speed} (queue)" for speed in ("Severe", "Fast", "Slow")}
    assert report.states("panels")["Scheduler and cache / Queue time"] == "broken"
    assert report.states("panels")["Overview / Error budget left"] == "partial"
    assert "SloBurnFast (queue)" in report.finding("metric-renamed")["evidence"]

    spec = saved(SPEC + re.search("`(.*)`", report.finding("metric-renamed")["fix"])[1], "spec.yaml")
    for text in (path, saved(SERVED, "old.txt")):
        mended = check(text, "--spec", spec)
        assert (mended.code, mended.states("alerts")["SloBurnFast (queue)"]) == (0, "ok")


@pytest.mark.parametrize("text", [SERVED, FRESH, SGLANG], ids=["vllm", "fresh vllm", "sglang"])
def test_no_core_metric_goes_or_is_renamed_unnoticed(text):
    healthy = check_contract(parse_scrape(text))
    core = ("running", "waiting", "queue_time", "time_to_first_token", "e2e_latency", "generation_tokens")
    for signal in (*core, "prompt_tokens", "kv_cache_usage", "request_prompt_tokens"):
        (metric,) = healthy.signals[signal].metrics
        own = rf"{metric}(?=(_bucket|_sum|_count)?[{{ ])"
        for changed, code in (
            (without(text, own), "signal-missing"),
            (re.sub(own, metric.replace(":", ":engine_"), text), "metric-renamed"),
        ):
            findings = check_contract(parse_scrape(changed)).findings
            # SGLang's first-token time needs a stream, so the loss shows in the count that every request moves.
            subjects = {signal, "first_tokens"} if signal == "time_to_first_token" else {signal}
            assert subjects & {found.subject for found in findings if (found.code, found.severity) == (code, "error")}


def test_a_per_request_mean_does_not_stand_in_for_the_per_token_latency(saved):
    report = check(saved(without(SERVED, "inter_token_latency")))
    assert report.faults == [("signal-missing", "inter_token_latency")]


def test_dropped_buckets(saved):
    report = check(saved(without(SERVED, "iteration_tokens_total_bucket")))
    assert "no _bucket series" in report.finding("signal-missing")["evidence"]


def test_extra_metrics_are_information(saved):
    report = check(saved(SERVED + 'vllm:warp_factor{model_name="smol"} 9\nnode_load1 3\n'))
    assert (report.code, report.finding("extra-metrics")["evidence"]) == (
        0,
        "the catalogue does not know vllm:warp_factor",
    )


def test_changed_buckets_and_a_lost_slo_edge(saved):
    harmless = check(saved(without(SERVED, 'queue_time_seconds_bucket.*le="5.0"')))
    assert (harmless.code, harmless.finding("buckets-changed")["subject"]) == (0, "queue_time")
    report = check(saved(without(SERVED, 'queue_time_seconds_bucket.*le="2.0"')))
    assert report.faults == [("slo-edge-gone", "queue")]
    assert report.finding("slo-edge-gone")["evidence"].endswith("nearest edges: 1.5, 2.5")
    assert report.states("alerts")["SloBurnSevere (queue)"] == "broken"
    assert report.states("alerts")["SloBurnSevere (first_token)"] == "ok"


def test_buckets_that_differ_from_the_spec_s():
    plan = plan_of({"targets": {"a": {"engine": "vllm", "urls": ["h"], "buckets": {"request_n": [1, 3]}}}})
    (finding,) = check_contract(parse_scrape(SERVED), plan.targets[0], plan).findings
    assert (finding.code, finding.severity) == ("buckets-changed", "warning")
    assert finding.evidence.endswith("lost the edges 3 and gained the edges 2, 5, 10, 20")


def test_le_without_a_decimal_point(saved):
    assert check(saved(re.sub(r'le="([0-9]+)\.0"', r'le="\1"', SERVED))).data["findings"] == []


def test_an_old_release_is_a_fault_only_for_an_slo_that_was_asked_for(saved):
    path = saved(constructed.scrape("vllm", "0.4.2", "V0").replace("demo", "smol"))
    assert (check(path).code, check(path).states("alerts")["SloBurnFast (queue)"]) == (0, "unsupported")
    spec = saved(SPEC + "slos: {wait: {signal: queue_time, under: 1s, objective: 99%}}", "spec.yaml")
    assert check(path, "--spec", spec).faults == [("slo-without-signal", "wait")]


def test_alerts_that_an_engine_cannot_have_are_listed(saved):
    alerts = check(saved(constructed.tgi())).states("alerts")
    assert (alerts["RequestsFailing"], alerts["KvCacheFull"], alerts["EngineStalled"]) == (
        "optional",
        "unsupported",
        "ok",
    )


def test_a_signal_of_the_user_s_own(saved):
    own = {"signals": {"gc_runs": {"type": "counter", "sources": {"vllm": [{"metric": "vllm:gc_total"}]}}}}
    spec = saved(SPEC + yaml.safe_dump(own), "spec.yaml")
    assert check(saved(SERVED), "--spec", spec).faults == [("signal-missing", "gc_runs")]
    assert check(saved(SERVED + 'vllm:gc_total{model_name="smol"} 1\n'), "--spec", spec).code == 0


def test_the_wrong_engine(saved):
    assert check(saved(SGLANG), "--spec", saved(SPEC, "spec.yaml")).faults == [("wrong-engine", "chat")]


def test_bad_sources(saved, tmp_path):
    assert "gone.txt: No such file" in refusal("check", "gone.txt")
    assert "docker:NAME" in refusal("check", "my-container")
    assert "Is a directory" in refusal("check", tmp_path)
    assert "needs a server's own URL" in refusal("check", saved(SERVED), "--exercise", 1)
    assert "hunter2" not in refusal("check", "http://me:hunter2@127.0.0.1:1/metrics")
    with (tmp_path / "big.txt").open("wb") as file:
        file.truncate(MAX_SCRAPE_BYTES + 1)
    assert "32 MiB" in refusal("check", "big.txt")


def test_an_upgrade_across_renames_and_new_buckets(saved):
    old, new = constructed.scrape("vllm", "0.6.4", "V0"), constructed.scrape("vllm", "0.35.0", "V1")
    report = check(saved(old, "old.txt"), saved(new, "new.txt"))
    assert report.faults == [("buckets-changed", "iteration_tokens")]
    assert report.data["findings"][0]["evidence"] == "it lost the edges 8096 and gained the edges 8192, 16384"
    assert {found["subject"] for found in report.findings("alias-changed")} >= {"kv_cache_usage", "inter_token_latency"}
    assert "prefix_cache_hits_total" in report.finding("signal-lost")["fix"]
    assert "vllm:num_requests_swapped" in report.finding("metrics-removed")["evidence"]
    assert ("signal-lost", "time_per_output_token") in check("new.txt", "old.txt").faults


def test_an_upgrade_that_changes_nothing_or_only_the_model_label(saved):
    old = saved(SERVED, "old.txt")
    assert check(old, saved(FRESH, "new.txt")).code == 0
    assert check(old, saved(SERVED.replace('"smol"', '"/models/smol"'), "new.txt")).faults == [("model-name", "smol")]
    assert check(old, saved(without(SERVED, "vllm:"), "new.txt")).faults == [("metrics-off", "engine metrics")]
    assert "nothing to compare" in refusal("check", "new.txt", old)
