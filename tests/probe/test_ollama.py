"""Real Ollama: the probe neither loads a model nor keeps one loaded, and a freeze is one page."""

import time
from contextlib import contextmanager
from datetime import datetime

import httpx
import pytest
from click.testing import CliRunner

from tests.probe.fakes import probing
from tests.support.engines import ollama
from tests.support.stack import EMPTY_WITHOUT_A_GPU, running_up, surveys
from tests.support.tools import wait_until
from tokenpager.cli import main
from tokenpager.live import canary
from tokenpager.live.demo.traffic import Users, traffic

pytestmark = pytest.mark.engine

OFTEN = {"every": "1s", "daily_cap": 90_000, "quiet": "15s"}


@pytest.fixture
def server():
    with ollama() as running:
        yield running


def target_of(server, **more):
    return {"engine": "ollama", "urls": [server.url], "model": "smol", "probe": OFTEN, **more}


def loaded(server):
    return httpx.get(f"{server.url}/api/ps", trust_env=False, timeout=60).json()["models"]


def client_asks(server, keep_alive):
    """With a context length of its own, which a request through /v1 would reload the model to undo."""
    body = {"model": "smol", "prompt": "Hi", "keep_alive": keep_alive, "options": {"num_predict": 1, "num_ctx": 512}}
    httpx.post(f"{server.url}/api/generate", json=body, trust_env=False, timeout=120).raise_for_status()


def use_until(server, keep_alive, condition):
    wait_until(lambda: client_asks(server, keep_alive) or time.sleep(1) or condition(), 240, "the probe to follow")


@contextmanager
def in_use(server, folder):
    """`tokenpager up`, and the outcomes of one client's requests."""
    spec = {"targets": {"chat": target_of(server, probe={"every": "15s", "daily_cap": 6000})}}
    with running_up(folder, spec) as up, traffic(server.url, "smol", Users(count=1, max_tokens=4)) as outcomes:
        yield up, outcomes


def test_the_probe_asks_only_after_a_client_and_lets_the_model_expire(server, tmp_path):
    with probing(target_of(server)) as probe:

        def sent():
            return probe.value("tokenpager_synthetic_daily_requests")

        def checks():
            return probe.value("tokenpager_synthetic_checks_total", outcome="ok")

        wait_until(lambda: checks() >= 2, 60, "checks of the idle server")
        spec = ["--spec", str(tmp_path / "tokenpager.yaml")]
        assert CliRunner().invoke(main, ["init", server.url, *spec]).exit_code == 0
        assert "would load it" in CliRunner().invoke(main, ["check", "--exercise", "1", *spec]).output
        assert (loaded(server), sent(), probe.get("/health/chat").status_code) == ([], 0, 200)

        use_until(server, "10s", lambda: probe.value("tokenpager_synthetic_time_to_first_token_seconds_count"))
        assert probe.value("tokenpager_ollama_model_bytes", memory="cpu") == loaded(server)[0]["size"]
        assert loaded(server)[0]["context_length"] == 512
        left_at, before = time.time(), sent()
        # It is due a request in every second, any one of which would restart the ten.
        wait_until(lambda: not loaded(server), 60, "the model to expire")
        print(f"unloaded {time.time() - left_at:.1f} s after the last client, with a keep-alive of 10 s")
        assert sent() <= before + 1

        idle, before = checks(), sent()
        wait_until(lambda: checks() >= idle + 2, 60, "checks of the idle server")
        assert (loaded(server), sent(), list(probe.states().values())) == ([], before, ["sleeping"])


@pytest.mark.long
def test_the_canary_agrees_with_a_baseline_from_v1_and_then_leaves_the_model_alone(server, tmp_path):
    canary.save(canary.record(server.url, model="smol"), tmp_path / "baseline.json", replace=False)
    with probing(target_of(server, canary={"baseline": "baseline.json", "every": "1m"}), tmp_path) as probe:
        use_until(server, "90s", lambda: probe.value("tokenpager_probe_requests_total") > 20)
        wait_until(lambda: probe.value("tokenpager_canary_last_success_timestamp_seconds"), 300, "the comparison")
        assert probe.value("tokenpager_canary_drift") == 0
        expiry = datetime.fromisoformat(loaded(server)[0]["expires_at"]).timestamp()
        wait_until(lambda: not loaded(server), expiry - time.time() + 30, "the model to expire")


@pytest.mark.long
def test_a_frozen_server_is_one_page_that_says_synthetic(server, tmp_path):
    with in_use(server, tmp_path) as (up, _):
        seen = surveys(up, time.time(), patience=200, excused=EMPTY_WITHOUT_A_GPU)
        assert up.notified() == []

        process = server.main_process()
        process.suspend()
        frozen_at = time.time()
        try:
            page = up.wait_for("page", "SyntheticChecksFailing", timeout=300)
            print(f"paged {page.at - frozen_at:.0f} s after the freeze: {page.alerts[0]['annotations']}")
        finally:
            process.resume()
        up.wait_for("page", "SyntheticChecksFailing", "resolved", timeout=420)
        assert [names for _, status, names in up.notified() if status == "firing"] == [["SyntheticChecksFailing"]]
    assert {panel for each in seen.values() for panel in each.empty} <= set(EMPTY_WITHOUT_A_GPU)


@pytest.mark.long
def test_ollama_replaces_a_frozen_runner_and_nobody_is_paged(server, tmp_path):
    with in_use(server, tmp_path) as (up, outcomes):
        up.wait_until(lambda: outcomes.count("answered") >= 3, 120, "answers")
        (runner,) = server.main_process().children()
        runner.suspend()
        frozen_at, answered = time.time(), outcomes.count("answered")
        up.wait_until(lambda: not runner.is_running(), 180, "Ollama to end the runner")
        print(f"replaced after {time.time() - frozen_at:.0f} s")
        up.wait_until(lambda: outcomes.count("answered") >= answered + 12, 240, "answers")
        assert up.notified() == []
