"""From a spec to one page: `tokenpager up` serves real vLLM, whose worker is then frozen and thawed."""

import time
from contextlib import contextmanager
from datetime import UTC, datetime
from types import SimpleNamespace

import httpx
import pytest

from tests.support.engines import small_model
from tests.support.stack import EMPTY_WITHOUT_A_GPU, running_up, surveys
from tests.support.tools import free_port
from tokenpager.live.demo.spec import vllm_target
from tokenpager.live.demo.traffic import traffic
from tokenpager.live.up.summary import read_summary

pytestmark = pytest.mark.engine

# The only panels that may stay empty, and why.
EXPECTED_EMPTY = {
    "scheduler: Speculative decoding: acceptance": "no draft model is configured",
    "replicas: KV-transfer failures": "one server does both prefill and decode",
    "replicas: Corrupted answers": "vLLM counts them only when told to",
    **EMPTY_WITHOUT_A_GPU,
}
# They need over two minutes of traffic, so they are required only at the end.
SLOW_TO_FILL = {"overview: Error budget left", "replicas: Time per token, against the usual"}
SLOW_GROUP = "tokenpager-slo-budgets"
# With the wait for the resolution, longer than the hold of any page that the thaw's late answers could start.
AFTERMATH_SECONDS = 40


@contextmanager
def timely_traffic(up):
    """Begun between two runs of the two-minute rules, so that the next one sees it and is within the survey's wait."""

    def is_midway():
        (group,) = (found for found in up.prometheus.api("rules", {})["groups"] if found["name"] == SLOW_GROUP)
        return 30 < (datetime.now(UTC) - datetime.fromisoformat(group["lastEvaluation"])).total_seconds() < 90

    up.wait_until(is_midway, 180, "the SLO period's rules to run")
    with traffic(up.url("chat"), "smol") as outcomes:
        yield outcomes


@pytest.fixture(scope="module")
def drill(tmp_path_factory):
    """What was seen at each stage."""
    seen = SimpleNamespace(health=set())
    spec = {"targets": {"chat": vllm_target(free_port(), small_model())}}
    with running_up(tmp_path_factory.mktemp("hang"), spec) as up, timely_traffic(up) as outcomes:
        began = time.time()
        up.wait_until(lambda: outcomes.count("answered") >= 8, 120, "answers")
        seen.before = surveys(up, began, patience=90, excused={*EXPECTED_EMPTY, *SLOW_TO_FILL})
        seen.summary, seen.notified_before = read_summary(up.prometheus, up.plan), up.notified()

        def is_paged():
            seen.health.add(httpx.get(f"{up.url('chat')}/health", verify=False, trust_env=False).status_code)
            return up.inbox.of("page")

        worker = up.descendant("VLLM::Worker")
        worker.suspend()
        seen.frozen_at = time.time()
        seen.page = up.wait_until(is_paged, 180, "a page")[0]
        seen.runbook = httpx.get(seen.page.alerts[0]["annotations"]["runbook_url"], trust_env=False)

        worker.resume()
        seen.thawed_at, answered = time.time(), outcomes.count("answered")
        seen.resolution = up.wait_until(lambda: up.inbox.of("page", "resolved"), 150, "the page to resolve")[0]
        time.sleep(AFTERMATH_SECONDS)
        seen.after = surveys(up, began, patience=30, excused=EXPECTED_EMPTY)
        seen.answered_since = outcomes.count("answered") - answered
        seen.brewing = [series.labels for series in up.prometheus.query('ALERTS{severity="page"}')]
        seen.notified, seen.heartbeats = up.notified(), up.inbox.of("watchdog")
    print(
        f"paged after {seen.page.at - seen.frozen_at:.0f} s, resolved after {seen.resolution.at - seen.thawed_at:.0f} s"
    )
    return seen


@pytest.mark.parametrize("which", ["portable", "recorded"])
def test_every_panel_that_vllm_can_fill_has_data(drill, which):
    assert set(drill.before[which].empty) <= {*EXPECTED_EMPTY, *SLOW_TO_FILL}
    assert len(drill.before[which].filled) >= 25
    assert set(drill.after[which].empty) == set(EXPECTED_EMPTY)


def test_a_healthy_server_is_summarised_and_notifies_nobody(drill):
    (model,) = drill.summary.models
    assert (model.target, model.model) == ("chat", "smol")
    # Two users who each pause for 3 s cannot fill four places in the batch.
    assert 0 < model.requests_per_second < 1
    assert 0 <= model.queue_seconds < 2
    assert model.tokens_per_iteration >= 1
    assert (drill.summary.alerts, drill.summary.unknown, drill.notified_before) == ((), None, [])
    assert drill.heartbeats


def test_the_hang_pages_within_two_minutes_while_health_says_200(drill):
    (alert,) = drill.page.alerts
    assert drill.health == {200}
    assert drill.page.at - drill.frozen_at < 120
    assert [alert["labels"][name] for name in ("alertname", "target", "model_name")] == [
        "EngineStalled",
        "chat",
        "smol",
    ]
    assert all(alert["annotations"][name] for name in ("summary", "value", "dashboard_url"))
    assert (drill.runbook.status_code, "EngineStalled" in drill.runbook.text) == (200, True)


def test_it_resolves_after_the_thaw_and_nothing_else_is_sent(drill):
    assert 0 < drill.resolution.at - drill.thawed_at < 120
    assert drill.answered_since > 0
    assert drill.notified == [("page", "firing", ["EngineStalled"]), ("page", "resolved", ["EngineStalled"])]
    assert drill.brewing == []
