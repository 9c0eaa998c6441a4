"""Recordings of real vLLM, against what `vllm bench serve` measured on the same server afterwards."""

from statistics import fmean

import pytest

from benchmarks.capacity_record import HISTORY_SECONDS, share_of_most
from tests.capacity.recordings import OBJECTIVE, measured_limit, miss_shares, predict, recording, spec_of
from tests.support.specs import plan_of
from tokenpager import names
from tokenpager.live.history.period import Window


@pytest.fixture(scope="module")
def recorded(prometheus):
    found = {name: recording(name) for mix in ("long-prompts", "long-outputs") for name in (f"{mix}-1", f"{mix}-2")}
    for each in found.values():
        prometheus.load(each.series(job=each.name))
    return found


# The server had places for 16 requests, and a budget of 256 tokens for each step.
@pytest.mark.parametrize(("mix", "binds"), [("long-prompts", "token-budget"), ("long-outputs", "sequence-limit")])
def test_the_limit_and_what_binds(prometheus, recorded, mix, binds):
    errors = []
    for run in (recorded[f"{mix}-1"], recorded[f"{mix}-2"]):
        found, measured = predict(prometheus, run), measured_limit(run)
        errors.append(abs(found.limit.estimate / measured - 1))
        assert found.limit.low < measured  # autoscaling goes by this end of the range
        assert found.bottleneck.code == binds
        assert {"prompt": found.mix.prompt, "output": found.mix.output} == pytest.approx(run.data["mix"], rel=0.1)
    assert fmean(errors) < 0.2 and max(errors) < 0.21


def test_a_history_that_ends_before_the_slo_broke_gives_a_load_that_the_load_test_bore(prometheus, recorded):
    run = recorded["long-outputs-2"]
    whole = run.phases["history"]
    found = predict(prometheus, run, window=Window(whole.start, whole.start + whole.seconds / 2))
    assert found.limit.kind == "at least"
    assert found.limit.low <= measured_limit(run)


def test_an_slo_that_broke_at_every_rate_of_the_load_test_gets_no_lower_bound(prometheus, recorded):
    run = recorded["long-prompts-1"]
    assert min(share for _, share in miss_shares(run, under=1)) > 1 - OBJECTIVE
    assert predict(prometheus, run, under=1).limit.kind == "at most"


def test_the_recorded_demand_is_the_rate_that_the_clients_sent(prometheus, recorded):
    each = recorded["long-outputs-1"]
    window, sent = each.phases["history"], each.data["phases"][0]["requests"]
    block = {"workload": "a", "namespace": "a", "requests_per_replica": 4, "max_replicas": 9}
    plan = plan_of(spec_of(each.name, autoscale=block | {"prometheus_url": "http://prometheus:9090"}))
    prometheus.record(plan, window.start, window.end)
    (demand,) = prometheus.query_range(names.TARGET_DEMAND, window.start + 130, window.end, 10)
    scale = sent / sum(map(share_of_most, range(HISTORY_SECONDS)))
    # Demand looks back two minutes.
    due = (scale * share_of_most(at - window.start - ago) for at, _ in demand.points for ago in range(120))
    assert fmean(value for _, value in demand.points) == pytest.approx(fmean(due), rel=0.1)
