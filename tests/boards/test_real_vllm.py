"""Every query of both sets on Prometheus 2 and 3, holding twelve minutes of real vLLM."""

import re
import time

import pytest
from pytest import approx

from tests.boards.recording import page_at, real_vllm
from tests.boards.specs import SIMPLE, every_dashboard
from tests.support.panels import SETS, Viewer, survey
from tests.support.prometheus import running_prometheus, scraped_series
from tests.support.specs import plan_of
from tests.support.tools import PROMETHEUS_MAJORS

PLAN = plan_of(SIMPLE)
ZERO = int(time.time()) // 60 * 60 - 1200
END = ZERO + 740
# The first server has served for over two minutes, and no scrape falls on the edge of a window.
STEADY = 335


@pytest.fixture(scope="module", params=PROMETHEUS_MAJORS)
def prometheus(request):
    with running_prometheus(request.param) as server:
        scrapes = [(ZERO + at, page) for at, page in real_vllm()["scrapes"]]
        server.load(scraped_series(scrapes, job="chat", instance="a:8000"))
        server.record(PLAN, ZERO + 5, END)
        yield server


def view(prometheus, which, stem, end, start=0):
    return Viewer(SETS[which][1](PLAN)[stem], prometheus, ZERO + start, ZERO + end)


def value_in(page, name):
    return sum(float(value) for value in re.findall(rf"^vllm:{name}{{.*}} (\S+)$", page, re.MULTILINE))


@pytest.mark.parametrize("which", SETS)
def test_every_panel_that_this_server_can_fill_has_data(prometheus, which):
    found = survey(PLAN, which, prometheus, ZERO, END)
    assert len(found.filled) >= 50
    # The usual speed comes from a rule that reads its own results, which `record` cannot evaluate.
    assert found.empty_of_the_engine - {"replicas: Time per token, against the usual"} == {
        "replicas: Corrupted answers",
        "scheduler: Speculative decoding: acceptance",
        "replicas: KV-transfer failures",
    }
    assert prometheus.warnings == []


@pytest.mark.parametrize("which", SETS)
def test_tiles_agree_with_the_servers_own_counters(prometheus, which):
    times = [at for at, _ in real_vllm()["scrapes"] if STEADY - 120 < at <= STEADY]

    def rise(name):
        return value_in(page_at(times[-1]), name) - value_in(page_at(times[0]), name)

    # Copies carry the time of their rule's evaluation, and these scrapes are 14 or 16 s apart.
    error = 0.06 if which == "recorded" else 1e-6
    overview = view(prometheus, which, "overview", STEADY)
    output = rise("generation_tokens_total") / (times[-1] - times[0])
    assert overview.last("Output now") == approx({"chat smol": output}, rel=error)
    assert overview.last("Waiting now") == {"chat smol": value_in(page_at(STEADY), "num_requests_waiting")}
    (cell,) = [line for line in view(prometheus, which, "replicas", STEADY).lines("Replicas now") if line.ref_id == "G"]
    first_token = rise("time_to_first_token_seconds_sum") / rise("time_to_first_token_seconds_count")
    assert cell.value == approx(first_token, rel=error)


@pytest.mark.parametrize("which", SETS)
def test_the_parts_add_up_to_end_to_end_time(prometheus, which):
    requests = view(prometheus, which, "requests", STEADY)
    parts = requests.last("Parts of end-to-end time")
    assert len(parts) == 3
    # What is left is the API server's own work.
    assert sum(parts.values()) == approx(requests.last("End-to-end latency")["chat smol mean"], rel=0.05)


@pytest.mark.parametrize("which", SETS)
def test_restarts_are_counted(prometheus, which):
    (line,) = view(prometheus, which, "replicas", END - ZERO).lines("Restarts in this time range")
    assert line.value == len(real_vllm()["starts"]) - 1


@pytest.mark.parametrize("which", SETS)
def test_no_tile_keeps_a_dead_servers_gauge_or_status(prometheus, which):
    assert page_at(480) is None
    overview = view(prometheus, which, "overview", 480)
    assert overview.last("Waiting now") == {}
    assert set(overview.last("Replicas up").values()) == {0}
    assert min(overview.last("Status").values()) >= 60


def test_a_restart_with_a_shorter_context_changes_the_buckets_and_the_portable_set_says_so(prometheus):
    assert view(prometheus, "portable", "overview", 515).last("Versions and buckets") == {"vllm": 0}
    assert view(prometheus, "portable", "overview", END - ZERO).last("Versions and buckets") == {"vllm": 1}


# Prometheus 2 accepts less PromQL than 3.
@pytest.mark.parametrize("prometheus", [2], indirect=True)
def test_the_queries_for_every_other_engine_and_label_run(prometheus):
    for path, dashboard in every_dashboard().items():
        if path.startswith("everything") or ("/engines/" in path and "/vllm/" not in path):
            shown = Viewer(dashboard, prometheus, END - 60, END).run()
            assert path.startswith("everything") or not any(shown), f"{path} shows vLLM's data"
