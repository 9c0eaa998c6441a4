"""`engine: openai`, from the spec to the requests that a constructed server gets."""

import json
import random
import subprocess
from bisect import bisect_left

import pytest
import yaml
from click.testing import CliRunner

from tests.probe.fakes import probing
from tests.support.fake_server import FakeServer
from tests.support.specs import plan_of
from tests.support.tools import monitoring_tool, wait_until
from tokenpager import bundle
from tokenpager.cli import main
from tokenpager.clients.streams import Stream, read_stream
from tokenpager.errors import UserError
from tokenpager.live import canary
from tokenpager.live.probe import schedule
from tokenpager.live.probe.verdict import Outcome, Result

CHAT = "/v1/chat/completions"
OFTEN = {"every": "1s", "daily_cap": 90_000, "quiet": "15s"}
OK, FAILED = Result(Outcome.OK, 1, 200), Result(Outcome.ERROR, 1, 500)


def event(text=None, end=None, key="content", **more):
    return f"data: {json.dumps({'choices': [{'delta': {key: text}, 'finish_reason': end}], **more})}\n\n".encode()


ANSWER = event("1") + event("2") + event(end="length") + b"data: [DONE]\n\n"


def hosted(reply=ANSWER, models=("big", "small")):
    listed = {"data": [{"id": model, "owned_by": "system"} for model in models]}
    return FakeServer({CHAT: reply, "/v1/models": listed})


def target_of(server, **more):
    return {"engine": "openai", "urls": [f"{server.url}/v1"], "model": "small", "probe": OFTEN, **more}


@pytest.mark.parametrize(
    ("arrivals", "expected"),
    [
        ([(0.1, event("")), (0.5, event("a")), (0.7, event("b")), (0.9, event("c", "stop"))], Stream(0.5, 0.2)),
        # Three tokens in each event, by the usage.
        ([(1, event("a")), (2.5, event("b", "stop", usage={"completion_tokens": 6}))], Stream(1, 0.5)),
        ([(1, event("a")[:20]), (2, event("a")[20:].replace(b"\n", b"\r\n")), (3, event(end="stop"))], Stream(2)),
        ([(1, event("hm", key="reasoning_content")), (2, event("a", "stop"))], Stream(1, 1)),
        ([(1, b": waiting\n\n"), (4, event(end="length"))], Stream(4)),
        ([(2, b'{"choices": [{"message": {"content": "a"},\n"finish_reason": "stop"}]}')], Stream(2)),
        ([(1, event("a"))], Stream()),
        ([(1, event("a")), (2, b'data: {"error": {"code": 429}}\n\ndata: [DONE]\n\n')], Stream(error_code=429)),
        ([(1, b"<html>Sign in</html>")], Stream()),
    ],
)
def test_a_stream_is_timed_by_when_its_tokens_arrived(arrivals, expected):
    assert vars(read_stream(arrivals)) == pytest.approx(vars(expected))


@pytest.mark.parametrize("seed", range(3))
def test_no_day_has_more_requests_than_the_cap_and_no_check_is_lost(seed):
    chance, plan, sent, checks = random.Random(seed), schedule.Schedule(every=300, daily_cap=320), [], 0
    for now in range(0, 3 * 86400, 5):
        if plan.wants_request(now):
            checks += (is_check := plan.take_check(now))
            plan.spend(now, is_check=is_check)
            plan.answered(FAILED if chance.random() < 0.6 else OK, now)
            sent.append(now)
    assert max(bisect_left(sent, start + 86400) - index for index, start in enumerate(sent)) == 320
    assert checks == 3 * 288


def test_one_failure_is_no_verdict_and_a_rate_limit_is_never_an_outage():
    plan, limited = schedule.Schedule(300, 600), Result(Outcome.REJECTED, 1, 429, retry_after=900)
    states = []
    for result in (OK, FAILED, OK, limited, limited, limited, OK, FAILED, FAILED, limited):
        plan.answered(result, 0)
        states.append(plan.state)
    assert states == [*["serving"] * 5, "rejected", "serving", "serving", "failing", "rejected"]
    assert (plan.wants_request(899), plan.wants_request(900)) == (False, True)


def test_the_probe_exports_what_it_measured_and_counts_a_rate_limit_apart(tmp_path):
    (tmp_path / "key").write_text("sk-secret\n")
    with hosted() as server, probing(target_of(server, api_key_file="key"), tmp_path) as probe:

        def checks(outcome):
            return probe.value("tokenpager_synthetic_checks_total", outcome=outcome, instance=server.address)

        probe.reaches("serving")
        assert probe.value("tokenpager_synthetic_last_first_token_seconds") > 0
        server.routes[CHAT] = 429, {}
        probe.reaches("rejected")
        assert (checks("rate_limited") >= 3, checks("error"), probe.get("/health/chat").status_code) == (True, 0, 200)
        assert probe.value("tokenpager_synthetic_time_to_first_token_seconds_count") == checks("ok")
        server.routes[CHAT] = event("cut off")
        probe.reaches("failing")
        page = probe.get("/metrics").content
    subprocess.run([monitoring_tool("promtool"), "check", "metrics"], input=page, check=True)
    assert {(each.route, each.headers["Authorization"]) for each in server.received} == {(CHAT, "Bearer sk-secret")}
    assert {(each.json["model"], each.json["max_tokens"]) for each in server.received} == {("small", 16)}


def test_a_model_that_refuses_max_tokens_is_asked_another_way_under_its_own_path():
    def reasoning_model(request):
        return ANSWER if request.json.get("max_completion_tokens") == 16 else (400, {})

    with FakeServer({"/v1beta/openai/chat/completions": reasoning_model}) as server:
        with probing(target_of(server, probe=OFTEN | {"api_path": "/v1beta/openai/"})) as probe:
            probe.reaches("serving")
        assert sum("max_tokens" in each.json for each in server.received) == 1


@pytest.mark.parametrize(("spare", "is_run"), [(1000, True), (30, False)])
def test_the_canary_runs_only_where_the_daily_cap_leaves_room(tmp_path, caplog, spare, is_run):
    def answering(text):
        whole = {"choices": [{"message": {"content": text}, "finish_reason": "stop"}]}
        return lambda request: ANSWER if request.json.get("stream") else whole

    with hosted(answering("before")) as server:
        canary.save(canary.record(server.url, model="small"), tmp_path / "baseline.json", replace=False)
        server.routes[CHAT] = answering("after")
        settings = {"canary": {"baseline": "baseline.json"}, "probe": OFTEN | {"daily_cap": 86400 + spare}}
        with probing(target_of(server, **settings), tmp_path) as probe:
            wait_until(lambda: probe.value("tokenpager_canary_drift") or "daily cap" in caplog.text, 60, "the canary")
            assert probe.value("tokenpager_canary_drift") == is_run


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"model": None}, "add `model`"),
        ({"urls": None, "selector": {"job": "a"}}, "give urls instead"),
        ({"probe": False}, "watched by the probe alone"),
        ({"probe": {"port": 80}}, "port: `engine: openai` is asked at its urls"),
        ({"probe": {"every": "1m"}}, "every: a check every 1m and its retries need 1450 requests a day"),
        ({"probe": {"daily_cap": 100}}, "daily_cap: a check every 5m and its retries need 298"),
        ({"engine": "vllm", "probe": {"every": "1m"}}, "only for `engine: openai` or `ollama`"),
        ({"engine": "olama"}, "did you mean ollama?"),
    ],
)
def test_a_spec_that_cannot_work_is_refused_with_the_remedy(changes, message):
    target = {"engine": "openai", "urls": ["https://api.example"], "model": "m"} | changes
    with pytest.raises(UserError) as refusal:
        plan_of({"targets": {"chat": {key: value for key, value in target.items() if value is not None}}})
    assert message in str(refusal.value)


def test_two_models_of_one_url_get_no_scrape_job_and_pages_that_say_synthetic():
    both = {model: {"engine": "openai", "urls": ["https://api.example/v1"], "model": model} for model in ("a", "b")}
    files = bundle.build(plan_of({"targets": {**both, "own": {"engine": "vllm", "urls": ["own:8000"]}}}))
    jobs = {job["job_name"] for job in yaml.safe_load(files["stack/prometheus/prometheus.yml"])["scrape_configs"]}
    assert jobs & {"a", "b", "own", "tokenpager-probe"} == {"own", "tokenpager-probe"}
    (group,) = yaml.safe_load(files["alerts/target-a.yml"])["groups"]
    pages = [rule["annotations"] for rule in group["rules"] if rule["labels"].get("severity") == "page"]
    assert len(pages) == 4
    assert all("synthetic" in page["summary"].lower() for page in pages)
    assert all("/d/tokenpager-synthetic" in page["dashboard_url"] for page in pages)
    assert "dashboards/synthetic.json" in files


@pytest.mark.parametrize("metrics", [(404, ""), (401, ""), "<html>Welcome</html>"])
def test_init_and_check_spend_nothing_until_asked(tmp_path, metrics):
    def run(*args):
        return CliRunner().invoke(main, [*args, "--spec", str(tmp_path / "tokenpager.yaml")])

    with hosted() as server:
        server.routes["/metrics"] = metrics
        unsure = run("init", server.url)
        assert (unsure.exit_code, "lists big, small; say which to watch with --model" in unsure.output) == (2, True)
        assert run("init", f"{server.url}/v1", "--model", "small").exit_code == 0
        checked = run("check")
        assert (checked.exit_code, "lists small" in checked.output, server.asked(CHAT)) == (0, True, [])
        assert (run("check", "--exercise", "2").exit_code, len(server.asked(CHAT))) == (0, 2)
        server.routes[CHAT] = 503, {}
        failed = run("check", "--exercise", "2")
        assert (failed.exit_code, "HTTP 503" in failed.output, len(server.asked(CHAT))) == (1, True, 3)
