"""Real SGLang under `tokenpager up`: its panels fill, its canary is steady, and a frozen scheduler is one page."""

import time

import pytest

from tests.support.engines import sglang
from tests.support.stack import EMPTY_WITHOUT_A_GPU, running_up, surveys
from tokenpager.live import canary
from tokenpager.live.demo.traffic import traffic

pytestmark = [pytest.mark.engine, pytest.mark.long]

EXPECTED_EMPTY = {
    # These clients do not stream, so SGLang times neither their first token nor the gaps.
    "overview: First token now",
    "overview: Time to first token",
    "requests: Time to first token",
    "requests: Inter-token latency",
    "replicas: Token gap: slowest and median replica",
    *(
        f"replicas: Mean {what} by {each}"
        for what in ("time to first token", "token gap")
        for each in ("replica", "version")
    ),
    # These need an event, a feature or an older release.
    "requests: Abandoned requests",
    "scheduler: Average queue time of the last batch",
    "scheduler: Preemptions",
    "replicas: KV-transfer failures",
    "replicas: Time per token, against the usual",
    *EMPTY_WITHOUT_A_GPU,
}


@pytest.fixture(scope="module")
def engine():
    with sglang() as running:
        yield running


def test_two_recordings_of_its_answers_agree(engine):
    verdict = canary.compare(canary.record(engine.url), canary.record(engine.url))
    print(f"distance {verdict.distance}, resolution {verdict.resolution}")
    assert (verdict.drift, verdict.findings, verdict.answers_compared) == (False, (), 16)


def test_panels_fill_and_a_frozen_scheduler_pages_once(engine, tmp_path):
    spec = {"targets": {"chat": {"engine": "sglang", "urls": [engine.url]}}}
    with running_up(tmp_path, spec) as up, traffic(engine.url, "smol") as outcomes:
        began = time.time()
        up.wait_until(lambda: outcomes.count("answered") >= 8, 300, "answers")
        seen = surveys(up, began, patience=200, excused=EXPECTED_EMPTY)
        assert up.notified() == []

        (scheduler,) = engine.child.descendants("sglang::scheduler")
        scheduler.suspend()
        frozen_at = time.time()
        try:
            up.wait_for("page", "EngineStalled", timeout=240)
            print(f"paged {time.time() - frozen_at:.0f} s after the freeze")
        finally:
            scheduler.resume()
        up.wait_for("page", "EngineStalled", "resolved", timeout=420)
        assert [names for _, status, names in up.notified() if status == "firing"] == [["EngineStalled"]]
    assert {panel for each in seen.values() for panel in each.empty} <= EXPECTED_EMPTY
